"""Weigh each field's forecasts by the evidence for them, and calibrate its miss."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from pyod_context.arrays import softplus
from pyod_context.fitting.tails import fit_cell_tails
from pyod_context.fitting.training import Training
from pyod_context.scoring.features import Features
from pyod_context.scoring.models.forecaster import CONTEXT, OVERALL, ROW, Forecasts
from pyod_context.scoring.models.row_model import CellScores, Misses
from pyod_context.scoring.statistics.counts import shrinkage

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
