"""Fit the `RowModel` behind CWAE, CVAE and CMDN.

The detectors call `fit_row_model`, which has three stages:

1. `fit_forecaster` trains the network, and chooses which columns each of its passes hides.
2. `fit_cell_scores` weights each field's views and calibrates its miss, on out-of-fold forecasts.
3. Without a trusted context, `fit_mixtures` adds densities of the row's numbers as one point.

The published models stop after the first stage.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from pyod_context.export.arrays import narrow
from pyod_context.model.counts import Classes, Counts, shrinkage
from pyod_context.model.evidence import EvidenceTables
from pyod_context.model.features import Features
from pyod_context.model.fields import Lookup
from pyod_context.model.forecaster import CONTEXT, OVERALL, ROW, VIEWS, Forecaster, Forecasts
from pyod_context.model.mixtures_fitting import fit_mixtures, overfit
from pyod_context.model.row_model import CellScores, Misses, RowModel, Sides
from pyod_context.model.rows import Rows, in_chunks
from pyod_context.model.settings import Recipe
from pyod_context.model.statistics import Statistics
from pyod_context.model.tails import fit_cell_tails, tail_width
from pyod_context.model.training import FittedModel, Training

_MIN_ROWS_TO_EMBED = 30
"""The fewest rows for a context to get its own embedding. The network would memorise a smaller one,
which its counts serve better."""

_MIN_ROWS_PER_CLASS = 5
"""The fewest rows for a value to get its own output class. Rarer values share one class, divided by
frequency, since the network would memorise them."""

_MAX_EMBEDDED = 2_048
"""The most values of a context column that get their own embedding. Further ones would be seen too
seldom, in the default number of steps, to be learned."""

_PASSES = 3
"""How many forward passes predict a row's cells, each hiding its share of the columns. One pass per
column would see more of the row, but cost far more."""

_PASS_ASSIGNMENTS = 8
"""How many random assignments of columns to passes are compared. Most do as well as the best, but
some hide a column together with the one that predicts it.
"""

_ROWS_TO_COMPARE = 512
"""How many held-out rows are used to compare assignments of columns to forward passes."""

_BASE_VIEW_WEIGHT = 0.02
"""Added to the weight of each of a field's forecasts (views), in squared nats, so that those with
no gain are weighted equally."""

_CONTRAST = 0.5
"""The share of a category's overall -log P(value) that is subtracted from its loss under a named
context. A value that is common elsewhere but not here then outranks one that is rare everywhere."""

_WIDTH_QUANTILE = 0.95
"""A forecast's width counts against its number up to this quantile of the widths in training."""

_WIDTH_QUANTILE_WITH_GAP = 0.05
"""The quantile of training's forecast widths up to which a width counts against its number, in a
row that lacks a number which training always had. The missing number then puts less blame on
related cells."""

_ROWS_TO_CENTRE = 2_000
"""This many rows estimate a field's typical contribution to a few hundredths of a nat."""

_MAX_UNTRUSTED_CHANCE = 0.25
"""The highest probability that an anomaly shows in a field, without a trusted context. With one it
is 1, since a row in the wrong context is odd in every field that the context predicts.
"""

_SWAP_CHANCE = 0.05
"""The probability that a predictable field of an anomalous row holds another row's value, without a
trusted context. With one, the forecasts from the context already show such a value."""

_NUMBER_DISCOUNT = 2.0
"""The nats that are taken off a number's evidence, unless the user named a context. A continuous
tail probability p overstates the evidence by a factor of at least e · log(1 / p) (Sellke, Bayarri
and Berger, 2001), which is 2 nats at p = 7%. A rare category's probability does not."""

_SKEW_AS_GAIN = 0.1
"""The share of a category's gain over a uniform guess that counts as a gain in forecasting, unless
the user named a context. A column with a few common values and many stray ones is then no noise,
though no other column predicts it."""

_HALF_NOISE_GAIN = 0.3
"""A field counts as half noise if its forecasts beat its overall distribution by this many nats."""

_NOISE_CHANCE = 0.5
"""The probability of showing an anomaly that all unpredictable fields share. With 1, twenty of them
would sometimes outrank an error of six deviations in the one field that matters."""

_MIN_NETWORK_WEIGHT = 0.25
"""The network's weight in the raw score, relative to one mixture's, on a table of numbers alone."""

_MAX_MISSING_NATS = 5.0
"""Caps what a missing number contributes: more than an ordinary cell, less than an extreme one."""

_RESOLUTION = {"all": 1e-6, "some": 1.0, "none": 1.0}
"""The smallest meaningful score difference in nats, by `Objective.shown`. A network that sees what
it reconstructs has only tiny losses, so tiny differences must count.
"""


def fit_row_model(recipe: Recipe, training: Training) -> FittedModel:
    """Fit the whole model, and return it with the out-of-fold raw scores of the training rows."""
    features, rows = training.features, training.out_of_fold_rows
    numeric_share = _share_of_numbers(features) if recipe.objective.shown == "some" else 0.0
    # Where mixtures do most of the work, they get most of the time.
    n_counted = training.statistics.n_rows
    n_rows_in_all = n_counted if n_counted > rows.size else 0
    schedule = replace(
        recipe.schedule, step_factor=1 - numeric_share / 2, n_rows_in_all=n_rows_in_all
    )
    recipe = replace(recipe, schedule=schedule)
    model = fit_likelihood(recipe, training)

    def forecast(rows: Rows, others: Statistics) -> Forecasts:
        forecaster = model.forecaster.with_statistics(features, others)
        views = VIEWS if recipe.calibrates_cells else model.views
        return in_chunks(lambda x: forecaster(x, views, tabulated=False), model.chunk_rows, rows)

    def raw_scores(model: RowModel) -> np.ndarray:
        return in_chunks(model.score, model.chunk_rows, rows, forecasts).scores

    forecasts = training.out_of_fold(forecast)
    if recipe.calibrates_cells:
        cell_scores = fit_cell_scores(training, forecasts)
        model = replace(model, cell_scores=cell_scores)
        if numeric_share:
            # Dividing by its tail's width puts the network's sum on the scale of one mixture.
            unweighted = replace(model, columns=replace(model.columns, weights=1.0))
            weight = _network_weight(training)
            width = max(tail_width(raw_scores(unweighted)), 1)
            cell_scores = replace(cell_scores, weight=weight / width)
            model = replace(model, cell_scores=cell_scores, mixtures=fit_mixtures(training, weight))
    raw = raw_scores(model) + (overfit(model.mixtures, training) if model.mixtures else 0)
    return FittedModel(model, raw, _RESOLUTION[recipe.objective.shown])


def fit_likelihood(recipe: Recipe, training: Training) -> RowModel:
    """Fit the model that scores by the plain -log P(content | context)."""
    features, rows = training.features, training.rows
    is_complete = ~np.isnan(rows.values).any(axis=0)
    return RowModel(
        fit_forecaster(recipe, training),
        min(np.log(rows.size), _MAX_MISSING_NATS) * is_complete,
        features.column_sums(features.content),
        _sides(features),
    )


def fit_forecaster(recipe: Recipe, training: Training) -> Forecaster:
    """Train the network on out-of-fold inputs, and choose the columns that each pass hides."""
    from pyod_context.model.torch.conditional import train_conditional

    features, statistics = training.features, training.statistics
    tables = _evidence_tables(recipe, training)
    evidence = training.out_of_fold(
        lambda rows, others: tables.with_statistics(features, others)(rows, narrow)
    )
    columns = np.unique(features.column_sums(features.content).places, return_inverse=True)[1]
    is_redundant = np.array([field.name in features.redundant for field in features.content])
    is_redundant &= recipe.objective.shown == "some"
    network = train_conditional(
        recipe, tables, evidence, columns, is_redundant, training.held_out, training.rng
    )
    # One pass that sees and predicts every field, or no pass if the network sees only the context.
    everything = np.ones((int(recipe.objective.shown == "all"), len(columns)))
    remainders = tables.content_classes.remainders(statistics.frequencies.overall)
    forecaster = Forecaster(
        tables, network, statistics.frequencies, everything, everything, remainders
    )
    if recipe.objective.shown != "some":
        return forecaster
    return _with_best_passes(forecaster, columns, is_redundant, training)


def _evidence_tables(recipe: Recipe, training: Training) -> EvidenceTables:
    """Choose which contexts get an embedding, and which values get a class of their own."""
    features = training.features
    train_rows = training.rows.take(~training.held_out)
    n = features.n_categorical
    group_counts = Counts.of(train_rows.groups[:, :n], features.group_sizes[:n])
    code_counts = Counts.of(train_rows.codes, features.code_sizes)
    if recipe.statistics:
        group_classes = Classes.commonest(group_counts, _MAX_EMBEDDED, _MIN_ROWS_TO_EMBED)
        content_classes = Classes.commonest(code_counts, recipe.max_categories, _MIN_ROWS_PER_CLASS)
    else:
        group_classes = Classes.commonest(group_counts, None, 1)
        content_classes = Classes.commonest(code_counts, recipe.max_categories, 1)
    n_with_statistics = len(training.statistics.frequencies.parts)
    return EvidenceTables(
        group_classes,
        content_classes,
        training.statistics.effects,
        training.statistics.group_rows[:n_with_statistics],
        tuple(
            np.array(field.ordinals if isinstance(field, Lookup) else ())
            for field in features.groups[:n_with_statistics]
        ),
    )


def _with_best_passes(
    forecaster: Forecaster, columns: np.ndarray, is_redundant: np.ndarray, training: Training
) -> Forecaster:
    """Return the forecaster with the best of a few random assignments of columns to passes.

    Columns that are hidden together cannot predict each other, so related ones belong in different
    passes. Redundant fields are always hidden, and are predicted by an extra pass that sees all the
    others. `columns` has the column number of each field.
    """
    rng = training.rng
    assigned = np.unique(columns[~is_redundant])
    n_columns = len(assigned)
    indices = rng.permutation(np.flatnonzero(training.evaluation_mask))[:_ROWS_TO_COMPARE]
    rows = training.out_of_fold_rows.take(indices)

    def random_option() -> Forecaster:
        pass_of_column = np.full(columns.max() + 1, _PASSES)
        pass_of_column[assigned] = rng.permutation(n_columns) % _PASSES
        judged = (pass_of_column[columns] == np.unique(pass_of_column)[:, None]).astype(float)
        return replace(forecaster, visible=(1 - judged) * ~is_redundant, judged=judged)

    def loss(option: Forecaster) -> float:
        return float(in_chunks(lambda x: option(x, ()), 128, rows).row.mean())

    n_options = _PASS_ASSIGNMENTS if n_columns > _PASSES else 1
    return min((random_option() for _ in range(n_options)), key=loss)


def fit_cell_scores(training: Training, forecasts: Forecasts) -> CellScores:
    """Fit the map from each field's forecasts to its contribution, on out-of-fold `forecasts`."""
    features, rows = training.features, training.out_of_fold_rows
    counts = training.statistics.frequencies.overall
    n_discrete = len(features.codes)
    is_known = np.hstack([np.ones(rows.codes.shape, bool), ~np.isnan(rows.values)])
    held_out = training.evaluation_mask
    row, context, overall = (
        _winsorized_mean(surprises[held_out], is_known[held_out])
        for surprises in forecasts.surprises
    )
    weights = _view_weights(features, context - row, overall - context)

    # Where the overall view is subtracted, cap it at the surprise of a uniform distribution. A
    # value that is rarer than that is not a habit of other contexts.
    uniform = np.log([*counts.sizes, *[1] * len(features.values)])
    max_overall = np.where(weights[OVERALL] < 0, uniform, np.inf)
    misses = Misses(weights, max_overall, np.zeros((2, len(features.values))))
    quantiles = _WIDTH_QUANTILE, _WIDTH_QUANTILE_WITH_GAP
    misses = replace(misses, widest=np.quantile(misses.log_widths(forecasts), quantiles, axis=0))

    no_gap = np.zeros((1, 1), bool)
    observed = np.where(is_known, misses(forecasts, no_gap), np.nan)
    code_indices = rows.codes + counts.offsets
    gains = overall - np.minimum(row, context)
    # A redundant number's residual is rounding error, which is noise however well it is forecast.
    gains[n_discrete:] *= [field.name not in features.redundant for field in features.values]
    tails = fit_cell_tails(
        observed,
        code_indices,
        features.new_codes(counts),
        rows.values,
        gains[n_discrete:],
        has_named_context=features.has_named_context,
    )

    log_odds, swap_log_odds = _log_odds(features, counts, gains, np.minimum(row, context))
    scores = CellScores(misses, tails, log_odds, np.zeros(len(gains)), swap_log_odds=swap_log_odds)
    sample = slice(None, None, rows.size // _ROWS_TO_CENTRE + 1)
    contributions = scores(forecasts.take(sample), code_indices[sample], no_gap)
    return replace(scores, typical=_winsorized_mean(contributions, is_known[sample]))


def _log_odds(
    features: Features, counts: Counts, gains: np.ndarray, losses: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the `log_odds` and the `swap_log_odds` of `CellScores`.

    `losses` has each field's mean surprise under its best forecast, and `gains` how much lower that
    is than under its overall distribution.
    """
    if features.has_named_context:
        return logit(_chances(gains)), None
    n_discrete = len(features.codes)
    n_seen = np.maximum([np.count_nonzero(table) for table in counts.tables], 1)
    skew = np.zeros(len(gains))
    skew[:n_discrete] = np.log(n_seen) - losses[:n_discrete]
    chances = _chances(np.maximum(gains, _SKEW_AS_GAIN * skew))
    log_odds = logit(chances if features.trusts_context else _MAX_UNTRUSTED_CHANCE * chances)
    log_odds[n_discrete:] -= _NUMBER_DISCOUNT
    return log_odds, None if features.trusts_context else logit(_SWAP_CHANCE * _chances(gains))


def _view_weights(
    features: Features, row_gains: np.ndarray, context_gains: np.ndarray
) -> np.ndarray:
    """Return the weight of each forecast (view) in each field's loss: (views, fields).

    A view weighs `_BASE_VIEW_WEIGHT` + g², normalised to sum to 1, where g is the nats that it
    gains over the next simpler view. Under a named context, the overall view instead weighs 0 for
    a number and -`_CONTRAST` for a category.
    """
    weights = np.full((3, len(context_gains)), _BASE_VIEW_WEIGHT)
    weights[[ROW, CONTEXT]] += np.maximum([row_gains, context_gains], 0) ** 2
    if features.has_named_context:
        weights[OVERALL] = 0
    weights /= weights.sum(axis=0)
    if features.has_named_context:
        weights[OVERALL, : len(features.codes)] -= _CONTRAST
    return weights


def _chances(gains: np.ndarray) -> np.ndarray:
    """Return the probability that an anomaly shows in each field, from its forecasts' gain in nats.

    It is near 1 for a field that can be forecast. Fields with next to no gain are noise and share
    `_NOISE_CHANCE`, so many of them add little, yet an extreme value in one still counts.
    """
    noise = 1 - shrinkage(np.maximum(gains, 0), _HALF_NOISE_GAIN)
    return 1 - noise * shrinkage(noise.sum(), _NOISE_CHANCE)


def _winsorized_mean(cells: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return the mean of each column's known cells, capped at the column's 99th percentile."""
    cells = np.where(is_known, cells, -np.inf)
    cells = np.minimum(cells, np.quantile(cells, 0.99, axis=0, method="lower"))
    is_known = np.isfinite(cells)
    return np.where(is_known, cells, 0).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)


def _share_of_numbers(features: Features) -> float:
    """Return the share of the fields that are numbers, or 0 if no mixtures should be fitted.

    There are none under a trusted context. Nor are there with a direction or a column weight of 0,
    where a cell that should be harmless could still raise the mixtures' score.
    """
    if features.trusts_context or features.direction or 0 in features.column_weights.values():
        return 0.0
    return len(features.numbers) / (len(features.numbers + features.codes) + features.n_categorical)


def _network_weight(training: Training) -> float:
    """Return the network's weight in the raw score, relative to one mixture's.

    Only the network sees categories, so its weight grows with the information that they hold: their
    entropy in nats, for each of the table's numbers. Many near-constant flags then add little.
    """
    counts = training.statistics.frequencies.overall
    entropy = counts.surprise(training.rows.codes).sum(axis=1).mean()
    return _MIN_NETWORK_WEIGHT + float(entropy) / len(training.features.numbers)


def _sides(features: Features) -> Sides | None:
    """Return the `Sides` for `direction=`, or None if no column has a direction."""
    if not features.signs_of(features.scored).any():
        return None
    # Reversed, so that a column with several numbers keeps its first.
    indices = {field.name: index for index, field in reversed([*enumerate(features.values)])}
    numbers = np.array([indices.get(name, 0) for name in features.scored])
    return Sides(numbers, features.signs_of(features.scored))
