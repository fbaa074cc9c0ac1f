"""Fit the model behind CWAE, CVAE and CMDN."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.models.cells import fit_cell_scores
from pyod_context.fitting.models.forecaster import fit_forecaster
from pyod_context.fitting.models.mixtures import fit_mixtures, overfit
from pyod_context.fitting.settings import Recipe
from pyod_context.fitting.tails import tail_width
from pyod_context.fitting.training import FittedModel, Training
from pyod_context.scoring.features import Features
from pyod_context.scoring.models.forecaster import VIEWS, Forecasts
from pyod_context.scoring.models.row_model import RowModel, Sides
from pyod_context.scoring.rows import Rows, in_chunks
from pyod_context.scoring.statistics.totals import Statistics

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
