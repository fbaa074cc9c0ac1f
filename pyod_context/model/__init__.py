"""Fit and apply the model that scores one row within its context.

The *context* is the columns that a row is judged by, such as its user. The *content* is the other
columns. A *miss* measures how badly something was predicted, and *nats* are -log of the probability
that a normal row misses by as much. Start with `plan.py` for fitting and `scorer.py` for scoring:

    table -> Schema.encode -> Features -> Model -> Adjustments -> score
             (Encoded)        (Rows)      (raw score)

A module named `*_fitting` fits what its namesake scores with.

The flow
    plan                The steps of a fit, in order
    scorer              The steps of scoring, and the `Model` and `Adjustment` interfaces
    rows                The arrays that pass between the steps
    fitted              Everything that a fitted detector stores

From columns to model inputs
    fields              How one column becomes a code or a scaled value
    features            All fields of a table, split into context and content
    shapes              A numeric column's placeholders, signs, modes and edges
    clocks              The time column, and the cycles that it covers
    redundancy          Columns that other columns determine
    context_selection   The choice of a context when the user names none

Statistics by context
    counts              Smoothed frequencies of categories
    effects             Shrunken locations and scales of numbers
    statistics          Both together, as one value that can be merged
    training            The training rows, their folds and the held-out rows

Models, which give the raw score
    row_model           CWAE, CVAE and CMDN, built from the next four modules
    evidence, network   The network's inputs, and its forward pass
    forecaster          The predictions of each cell
    mixtures            The joint density of a row's numbers
    relative, forest    ContextWrapper and CADI
    reconstruction      NPSAE
    settings, torch/    The networks' hyperparameters and training

From raw scores to scores and labels
    tails               The map from a miss to nats
    calibration         The fit of the next five modules' adjustments
    novelty             A floor under the score of a row with a never-seen cell
    leave_one_out       What an odd training row gains from its own counts
    rarity              The rarity of a context that was chosen automatically
    shifts              The default calibration by context
    scales              The published calibration by each context's maximum
    thresholds          The rules behind `contamination`

`large/` fits tables that do not fit in memory.
"""
