"""Train the model again during an update, and forget the past of actors that have changed.

`update.Update` asks `is_outdated` after it has learned its rows, and if so calls `retrained`. That
trains on the reservoir's sample, with the statistics of all rows. Before any rows are learned,
`with_pasts_faded` discounts the old rows of each actor that `quarantine` found to have changed,
and `with_shared_change` spreads a change that most actors share over the old rows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.history.tracks import EVERYONE
from pyod_context.model.calibration import Calibrated, recalibrate
from pyod_context.model.context_selection import Selection
from pyod_context.model.effects_fitting import recentred
from pyod_context.model.fields import DIRTY_SEGMENT
from pyod_context.model.fitted import FittedState
from pyod_context.model.plan import MIN_ROWS, FitPlan
from pyod_context.model.scorer import Scorer
from pyod_context.model.training import add_rows
from pyod_context.tables.columns import Category
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded
from pyod_context.updating.experience import (
    HELD_OUT,
    LEARNED,
    WAITING,
    Experience,
    Reservoir,
    sample_size,
)
from pyod_context.updating.quarantine import Outcome, actor_codes, first_rows_of_creep, rows_learned
from pyod_context.updating.restating import restated, statistics_of

_GROWTH_TO_RETRAIN = 1 / 12
"""The model is trained again once the learned rows have grown by this share. All trainings together
then cost thirteen times the last."""

_SAMPLES_TO_RETRAIN = 0.5
"""The model is trained again, at the latest, once the learned rows have grown by this many sample
sizes. So it keeps up with a long log."""

_MIN_CHANGED_SHARE = 1 / 3
"""A column of a changed actor counts as changed if its mean contribution is at least this share of
that of the actor's oddest column."""

_MAX_COPIES = 3
"""The most old rows of a changed actor that take cells from one recent row. More copies would
understate the actor's variance."""


def is_outdated(state: FittedState, experience: Experience, changed: Encoded) -> bool:
    """Return whether the model must be trained again.

    It must if the learned rows have grown enough, if a `changed` row has a number outside the
    fitted range, or if the model has memorised the context of such a row. Other contexts reach the
    model only through their statistics, which are up to date.
    """
    features, n_before = state.scorer.features, experience.trained_at
    min_growth = min(_GROWTH_TO_RETRAIN * n_before, _SAMPLES_TO_RETRAIN * sample_size(state.schema))
    has_grown = experience.n_learned - n_before >= min_growth
    rows = features.compute(changed)
    has_left_its_range = any(
        np.take(field.is_odd, segments[segments > DIRTY_SEGMENT]).any()
        for field, segments in zip(features.segments, rows.segments.T, strict=True)
    )
    return has_grown or has_left_its_range or state.scorer.model.memorises(features, rows.groups)


def retrained(
    plan: FitPlan, state: FittedState, experience: Experience, rng: np.random.Generator
) -> tuple[FittedState, Experience]:
    """Train on the learned rows of the reservoir, and give every kept row an out-of-sample score.

    With too few learned rows, nothing changes. History is not fitted again, except for the scale on
    which it adds to the row scores.
    """
    rows, history = experience.reservoir, state.history
    is_learned = rows.status == LEARNED
    if is_learned.sum() < MIN_ROWS:
        return state, experience
    # The rows of a change are spread over all folds. In one fold, they would make the calibration
    # expect such a change at any moment.
    plan = replace(plan, undated=rows.is_change[is_learned])
    new, scores, resolution = refit(
        plan, state, rows.rows.take(is_learned), rng, is_whole=experience.is_whole
    )
    row_scores = np.zeros(rows.size)
    row_scores[is_learned] = scores
    row_scores[~is_learned] = new.scorer.compute(rows.rows.take(~is_learned)).scores
    rows = replace(rows, row_score=row_scores)
    held_out = rows.with_status(HELD_OUT)
    if held_out.size >= MIN_ROWS:
        before = new.scorer
        new = recalibrate(new, held_out.rows)[0]
        rows = rescored(rows, before, new.scorer)
    if new.scorer.features.context != state.scorer.features.context:
        # Another context has other actors, so the per-actor arrays are rebuilt.
        n_known = rows_learned(new, actor_codes(new, rows.rows), experience.n_learned)
        is_suspect = rows.is_suspect.any(axis=1, keepdims=True).repeat(n_known.shape[1], axis=1)
        rows = replace(rows, n_known=n_known, is_suspect=is_suspect)
    experience = replace(
        experience, reservoir=rows, score_resolution=resolution, trained_at=experience.n_learned
    )
    if history:
        history = replace(history, scale=experience.tail_scale())
    return replace(new, history=history), experience


def refit(
    plan: FitPlan,
    state: FittedState,
    rows: Encoded,
    rng: np.random.Generator,
    *,
    is_whole: bool = False,
    validation: Encoded | None = None,
) -> Calibrated:
    """Fit and calibrate a new model on `rows`.

    If they are all the learned rows (`is_whole`), the features and statistics are fitted afresh.
    Otherwise they are a sample, and the state's features and its statistics of all rows are kept.
    """
    features = state.scorer.features
    if is_whole:
        if state.history and plan.choose:  # History is tied to its actors, so the context stays.
            plan = replace(
                plan,
                choose=lambda _: Selection(
                    features.context, state.candidate_losses, features.trusts_context
                ),
            )
        plan = replace(plan, steady=(*features.scored, *features.context))
        return plan.fit_rows(state.schema, rows, None, rng)
    totals = statistics_of(state)
    totals = replace(
        totals, frequencies=totals.frequencies.smoothed(), effects=recentred(totals.effects)
    )
    calibrated = plan.fit_and_calibrate(features, rows, validation, rng, totals)
    groups, group_rows = state.calibration.groups, state.calibration.group_rows
    calibration = replace(calibrated.state.calibration, groups=groups, group_rows=group_rows)
    state = replace(state, scorer=calibrated.state.scorer, calibration=calibration)
    return calibrated._replace(state=restated(state, features, totals))


def rescored(rows: Reservoir, old: Scorer, new: Scorer) -> Reservoir:
    """Shift the stored row scores by the difference between two scorers.

    Both scorers have seen these rows, so scoring them afresh would give in-sample scores.
    """
    change = new.compute(rows.rows).scores - old.compute(rows.rows).scores
    return replace(rows, row_score=rows.row_score + change)


def with_pasts_faded(
    state: FittedState, rows: Reservoir, outcome: Outcome, cutoff: float, rng: np.random.Generator
) -> tuple[FittedState, Reservoir]:
    """Discount the past of each changed actor, in the statistics and in the reservoir.

    `outcome.shares` gives the share of each past to keep. The statistics are multiplied by it, and
    each learned or held-out row is forgotten with the remaining probability. Waiting rows stay.

    Forgetting those rows outright would lose what has not changed: three days of a new limit say
    nothing of the actor's Saturdays. So some of them stay, with the cells of the changed columns
    copied from a recent row of that actor. The recent row must be in the sample, which ends at the
    priority `cutoff`. The first rows of an actor that has crept stay as they are, so that `drift`
    goes on reporting how far it has moved.
    """
    features = state.scorer.features
    is_evidence = first_rows_of_creep(features, rows)
    waiting = rows.with_status(WAITING)
    all_codes = actor_codes(state, rows.rows)
    all_waiting_codes = actor_codes(state, waiting.rows)
    shares = [np.ones(size) for size in (1, *features.group_sizes)]
    contributions = pd.DataFrame(state.scorer.compute(waiting.rows).cells.clip(0))
    is_kept = np.ones(rows.size, bool)
    is_recounted = np.zeros(rows.size, bool)
    for column, (codes, waiting_codes) in enumerate(
        zip(all_codes.T, all_waiting_codes.T, strict=True)
    ):
        np.minimum.at(shares[column], waiting_codes, outcome.shares[:, column])
        first_updates = pd.Series(waiting.update_index).groupby(waiting_codes).min()
        is_since_wait = rows.update_index >= first_updates.reindex(codes).to_numpy()
        is_recent = (rows.status == WAITING) | (is_since_wait & (rows.status == LEARNED))
        is_faded = rng.random(rows.size) >= shares[column][codes]
        is_faded &= np.isin(rows.status, (LEARNED, HELD_OUT)) & ~is_evidence
        # Fading the statistics also discounts the recent learned rows, so those are counted again.
        is_recounted |= is_faded & is_recent

        old = np.flatnonzero(is_faded & ~is_recent)
        donors = _donors(codes, old, np.flatnonzero(is_recent & (rows.priority <= cutoff)), rng)
        has_donor = donors >= 0
        is_kept[old[~has_donor]] = False
        old, donors = old[has_donor], donors[has_donor]
        means = contributions.groupby(waiting_codes).mean().reindex(codes[old]).to_numpy()
        is_changed = means >= _MIN_CHANGED_SHARE * means.max(axis=1, keepdims=True)
        rows = _with_donor_cells(state, rows, old, donors, is_changed)
        is_recounted[old] = True
    recounted = rows.take(is_kept & is_recounted & (rows.status == LEARNED))
    return _faded(state, shares, recounted.rows), rows.take(is_kept)


def with_shared_change(
    state: FittedState, rows: Reservoir, is_shared: np.ndarray, rng: np.random.Generator
) -> tuple[FittedState, Reservoir]:
    """Rewrite part of the past, so that a change that most actors share is routine at once.

    `is_shared` marks the waiting rows that show the change. One update's rows would be too few to
    outweigh the past, and fading the past would lose every actor's habits in the other columns. So
    some old rows take the changed columns' cells from a recent row, and are counted again. A
    changed column that now has one value, such as a year, takes it in half of all old rows.
    """
    features = state.scorer.features
    recent = np.flatnonzero(rows.status == WAITING)[is_shared]
    recent_rows = rows.rows.take(recent)
    means = state.scorer.compute(recent_rows).cells.clip(0).mean(axis=0)
    is_changed = means >= _MIN_CHANGED_SHARE * means.max()
    changed_names = [name for name, is_in in zip(features.scored, is_changed, strict=True) if is_in]
    old = np.flatnonzero((rows.status == LEARNED) & ~rows.is_change)
    if all(
        pd.Series(state.schema.cells(recent_rows, name)).nunique() <= 1 for name in changed_names
    ):
        donors = np.where(rng.random(len(old)) < 1 / 2, recent[0], -1)
    else:
        donors = _donors(actor_codes(state, rows.rows)[:, 1], old, recent, rng)
    old, donors = old[donors >= 0], donors[donors >= 0]
    rows = _with_donor_cells(state, rows, old, donors, np.tile(is_changed, (len(old), 1)))
    statistics = add_rows(statistics_of(state), features, features.compute(rows.rows.take(old)))
    if history := state.history:
        halves = np.full(features.group_sizes[0], 1 / 2)
        state = replace(state, history=history.decayed({features.groups[0].name: halves}))
    return restated(state, features, statistics), rows


def _donors(
    codes: np.ndarray, old: np.ndarray, recent: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Pair each `old` row with a random `recent` row of its actor, or -1 once those are used up."""

    def shuffled(indices: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"code": codes[indices], "row": indices})
        table = table.sample(frac=1, random_state=rng)
        return table.assign(rank=table.groupby("code").cumcount())

    pairs = shuffled(old).merge(shuffled(recent.repeat(_MAX_COPIES)), on=["code", "rank"])
    return pairs.set_index("row_x")["row_y"].reindex(old, fill_value=-1).to_numpy()


def _with_donor_cells(
    state: FittedState, rows: Reservoir, old: np.ndarray, donors: np.ndarray, is_changed: np.ndarray
) -> Reservoir:
    """Copy cells from the `donors` to the `old` rows where `is_changed`, (old, scored columns)."""
    changed = Encoded(rows.codes.copy(), rows.numbers.copy())
    for name, is_copied in zip(state.scorer.features.scored, is_changed.T, strict=True):
        array = changed.codes if isinstance(state.schema[name], Category) else changed.numbers
        column = array[:, state.schema.index_of(name)]
        column[old[is_copied]] = column[donors[is_copied]]
    return replace(rows, codes=changed.codes, numbers=changed.numbers)


def _faded(state: FittedState, shares: list[np.ndarray], recounted: Encoded) -> FittedState:
    """Scale the statistics and history by `shares`, then add `recounted` rows to the statistics.

    The first array of `shares` has one share for all rows. The others have one for each group of a
    context column.
    """
    features = state.scorer.features
    [overall] = shares[0]
    by_group = [overall * group_shares for group_shares in shares[1:]]
    statistics = statistics_of(state).decayed(by_group, overall)
    statistics = add_rows(statistics, features, features.compute(recounted))
    if history := state.history:
        names = (field.name for field in features.groups[: features.n_categorical])
        by_name: dict[Name | None, np.ndarray] = dict(zip(names, by_group, strict=False))
        by_name[None] = np.full(EVERYONE + 1, overall)
        state = replace(state, history=history.decayed(by_name))
    return restated(state, features, statistics)
