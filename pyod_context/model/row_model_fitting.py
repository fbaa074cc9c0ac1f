"""Train a conditional network, and choose the passes by which it forecasts a row's cells.

Weigh each field's forecasts by the evidence for them, and calibrate its miss.

Fit the model behind CWAE, CVAE and CMDN.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from pyod_context.export.arrays import narrow, softplus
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

_ROWS_TO_EMBED, _ROWS_IN_A_CLASS = 30, 5
"""The network would learn a smaller group or a rarer value by heart. Counts serve those better."""

_MOST_EMBEDDED = 2_048
"""In the default number of steps, any further group would be met too seldom to learn."""

_PASSES = 3
"""Each hides its share of the columns. A pass for each column would see more, at far more cost."""

_DEALS, _ROWS_TO_COMPARE = 8, 512
"""Columns are dealt out to the passes in so many ways, which are compared on so many rows.
Most deals do as well as the best, but some hide a column with the one that forecasts it."""


def fit_forecaster(recipe: Recipe, training: Training) -> Forecaster:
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
    everything = np.ones((int(recipe.objective.shown == "all"), len(columns)))
    remainders = tables.content_classes.remainders(statistics.frequencies.overall)
    forecaster = Forecaster(
        tables, network, statistics.frequencies, everything, everything, remainders
    )
    if recipe.objective.shown != "some":
        return forecaster
    return _with_best_passes(forecaster, columns, is_redundant, training)


def _evidence_tables(recipe: Recipe, training: Training) -> EvidenceTables:
    features, learned = training.features, training.rows.take(~training.held_out)
    n, described = features.n_categorical, len(training.statistics.frequencies.parts)
    embedded = (_MOST_EMBEDDED, _ROWS_TO_EMBED) if recipe.statistics else (None, 1)
    classed = recipe.max_categories, _ROWS_IN_A_CLASS if recipe.statistics else 1
    return EvidenceTables(
        Classes.commonest(Counts.of(learned.groups[:, :n], features.group_sizes[:n]), *embedded),
        Classes.commonest(Counts.of(learned.codes, features.code_sizes), *classed),
        training.statistics.effects,
        training.statistics.group_rows[:described],
        tuple(
            np.array(field.ordinals if isinstance(field, Lookup) else ())
            for field in features.groups[:described]
        ),
    )


def _with_best_passes(
    forecaster: Forecaster, columns: np.ndarray, is_redundant: np.ndarray, training: Training
) -> Forecaster:
    """Columns that are hidden together cannot forecast each other, so related ones should part.

    Redundant fields are always hidden, and have a pass of their own that sees all the others.
    """
    rng, dealt_columns = training.rng, np.unique(columns[~is_redundant])
    n_columns = len(dealt_columns)
    places = rng.permutation(np.flatnonzero(training.unlearned))[:_ROWS_TO_COMPARE]
    rows = training.new_rows.take(places)

    def dealt() -> Forecaster:
        turns = np.full(columns.max() + 1, _PASSES)
        turns[dealt_columns] = rng.permutation(n_columns) % _PASSES
        judged = (turns[columns] == np.unique(turns)[:, None]).astype(float)
        return replace(forecaster, visible=(1 - judged) * ~is_redundant, judged=judged)

    def loss(option: Forecaster) -> float:
        return float(in_chunks(lambda x: option(x, ()), 128, rows).row.mean())

    return min((dealt() for _ in range(_DEALS if n_columns > _PASSES else 1)), key=loss)


_LEAST_WEIGHT = 0.02
"""In squared nats. Views that gain next to nothing then share a field equally."""

_CONTRAST = 0.5
"""Under a trusted context, this share of a category's overall surprise is taken off its miss. A
value that is common elsewhere but not here then outranks one that is uncommon everywhere."""

_USUAL_WIDTHS = 0.95, 0.05
"""A forecast's width counts against its number up to this quantile of the training rows' widths;
or beside a gap that training never had, up to that of their narrowest."""

_ROWS_TO_CENTRE = 2_000
"""So many rows give a typical contribution to a few hundredths of a nat."""

_UNTRUSTED_CHANCE = 0.25
"""The most chance that an anomaly shows in a field, without a trusted context. With one it is 1,
since a row in the wrong context is odd in every field that the context predicts."""

_TELLING_GAIN = 0.3
"""In nats. A field whose forecasts gain so much counts as half noise."""

_NOISE_CHANCE = 0.5
"""What the chances of many fields of noise add up to. With 1, twenty of them now and then outrank
a miss of six deviations in the one field that matters."""


def fit_cell_scores(training: Training, forecasts: Forecasts) -> CellScores:
    """The `forecasts` are those of the training rows, out of fold."""
    features, rows = training.features, training.new_rows
    counts = training.statistics.frequencies.overall
    is_known = np.hstack([np.ones(rows.codes.shape, bool), ~np.isnan(rows.values)])
    checked = training.unlearned
    row, context, overall = (_mean(x[checked], is_known[checked]) for x in forecasts.surprises)
    weights = _view_weights(features, context - row, overall - context)

    # A value that is rarer than if all were equally common is no other context's habit.
    uniform = np.log([*counts.sizes, *[1] * len(features.values)])
    misses = Misses(
        weights,
        np.where(weights[OVERALL] < 0, uniform, np.inf),
        np.zeros((2, len(features.values))),
    )
    misses = replace(
        misses, widest=np.quantile(misses.log_widths(forecasts), _USUAL_WIDTHS, axis=0)
    )
    found, places = (
        np.where(is_known, misses(forecasts, np.zeros((1, 1), bool)), np.nan),
        rows.codes + counts.offsets,
    )
    gains = overall - np.minimum(row, context)
    # What is left of a redundant number is rounding, which is noise however well it is forecast.
    gains[len(features.codes) :] *= [
        field.name not in features.redundant for field in features.values
    ]
    tails = fit_cell_tails(
        found,
        places,
        features.new_codes(counts),
        rows.values,
        gains[len(features.codes) :],
        has_named_context=features.trusts_context and not features.is_chosen,
    )

    most = 1.0 if features.trusts_context else _UNTRUSTED_CHANCE
    log_odds = logit(most * _chances(gains))
    some = slice(None, None, rows.size // _ROWS_TO_CENTRE + 1)
    typical = _mean(softplus(tails(found[some], places[some]) + log_odds), is_known[some])
    return CellScores(misses, tails, log_odds, typical)


def _view_weights(features: Features, row_gains: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Each view of a field weighs the square of the nats that it gains over the view below it."""
    weights = np.full((3, len(gains)), _LEAST_WEIGHT)
    weights[[ROW, CONTEXT]] += np.maximum([row_gains, gains], 0) ** 2
    weights[OVERALL] *= not features.trusts_context
    weights /= weights.sum(axis=0)
    weights[OVERALL, : len(features.codes)] -= _CONTRAST * features.trusts_context
    return weights


def _chances(gains: np.ndarray) -> np.ndarray:
    """The chance that an anomaly shows in each field. All fields of noise share one."""
    noise = 1 - shrinkage(np.maximum(gains, 0), _TELLING_GAIN)
    return 1 - noise * shrinkage(noise.sum(), _NOISE_CHANCE)


def _mean(cells: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Each column's winsorized mean."""
    cells = np.where(is_known, cells, -np.inf)
    cells = np.minimum(cells, np.quantile(cells, 0.99, axis=0, method="lower"))
    is_known = np.isfinite(cells)
    return np.where(is_known, cells, 0).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)


_LEAST_NETWORK_WEIGHT = 0.25
"""On a table of numbers alone, the network counts for this share of one of the mixtures."""

_GAP_NATS = 5.0
"""The most that a missing number contributes: more than an ordinary cell, less than a wild one."""

_RESOLUTION = {"all": 1e-6, "some": 1.0, "none": 1.0}
"""In nats. A network that sees what it reconstructs has tiny losses, and they are all there is."""


def fit_row_model(recipe: Recipe, training: Training) -> FittedModel:
    features, rows = training.features, training.new_rows
    share = _share_of_numbers(features) if recipe.objective.shown == "some" else 0.0
    # Where mixtures do most of the work, they get most of the time.
    schedule, n_in_all = replace(recipe.schedule, effort=1 - share / 2), training.statistics.n_rows
    recipe = replace(
        recipe, schedule=replace(schedule, n_rows_in_all=n_in_all * (n_in_all > rows.size))
    )
    model = fit_likelihood(recipe, training)

    def forecast(rows: Rows, others: Statistics) -> Forecasts:
        forecaster = model.forecaster.with_statistics(features, others)
        views = VIEWS if recipe.calibrates_cells else model.views
        return in_chunks(lambda x: forecaster(x, views, tabulated=False), model.chunk_rows, rows)

    def raw_scores(model: RowModel) -> np.ndarray:
        return in_chunks(model.score, model.chunk_rows, rows, forecasts).scores

    forecasts = training.out_of_fold(forecast)
    if recipe.calibrates_cells:
        model = replace(model, cell_scores=(scores := fit_cell_scores(training, forecasts)))
        if share:
            unweighted = replace(model, columns=replace(model.columns, weights=1.0))
            weight = _network_weight(training)
            width = max(tail_width(raw_scores(unweighted)), 1)
            scores = replace(scores, weight=weight / width)
            model = replace(model, cell_scores=scores, mixtures=fit_mixtures(training, weight))
    raw = raw_scores(model) + (overfit(model.mixtures, training) if model.mixtures else 0)
    return FittedModel(model, raw, _RESOLUTION[recipe.objective.shown])


def fit_likelihood(recipe: Recipe, training: Training) -> RowModel:
    """Fit the model that scores by the plain -log P(content | context)."""
    features, rows = training.features, training.rows
    is_complete = ~np.isnan(rows.values).any(axis=0)
    return RowModel(
        fit_forecaster(recipe, training),
        min(np.log(rows.size), _GAP_NATS) * is_complete,
        features.column_sums(features.content),
        _sides(features),
    )


def _share_of_numbers(features: Features) -> float:
    """It is 0 under a trusted context, or where a harmless cell could take the mixtures' blame."""
    if features.trusts_context or features.direction or 0 in features.column_weights.values():
        return 0.0
    return len(features.numbers) / (len(features.numbers + features.codes) + features.n_categorical)


def _network_weight(training: Training) -> float:
    """Return how many mixtures the network counts for.

    Only the network sees categories, so its weight grows with the information that they hold: their
    entropy in nats, for each of the table's numbers. Many near-constant flags then add little.
    """
    counts = training.statistics.frequencies.overall
    entropy = counts.surprise(training.rows.codes).sum(axis=1).mean()
    return _LEAST_NETWORK_WEIGHT + float(entropy) / len(training.features.numbers)


def _sides(features: Features) -> Sides | None:
    if not features.signs_of(features.scored).any():
        return None
    places = {field.name: place for place, field in reversed([*enumerate(features.values)])}
    numbers = np.array([places.get(name, 0) for name in features.scored])
    return Sides(numbers, features.signs_of(features.scored))
