"""Make content relative to its context, and have ordinary detectors fitted on that."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyod_context.fitting.effects import fit_effects
from pyod_context.fitting.tails import fit_cell_tails, fit_score_tail
from pyod_context.fitting.training import FittedModel, Training
from pyod_context.scoring.fields import Clock
from pyod_context.scoring.models.relative import EitherOdd, RelativeFeatures, RelativeModel

_NEGLIGIBLE = 0.1
"""A feature that its own fold moves by less than this keeps the fold in its statistics. New rows
then tie exactly with equal training rows, without which LOF would take them all for outliers."""

_ONE_TURN = np.log(2)
"""In nats. The counts may hold two Mondays or three, so a weekday or an hour that is up to twice as
rare as usual says nothing. A forest ignores scale, and would flag whole days for less."""

_WORST_RESOLUTION = 0.5
"""In nats. Beyond the worst cells of training, each nat then counts up to twice."""


def fit_relative(
    training: Training, fit_members: Callable[[RelativeFeatures, np.ndarray], FittedModel]
) -> FittedModel:
    """`fit_members` gets the training rows' features, out of fold."""
    relative, features = _fit_features(training)
    surprises = relative.surprises(features)
    fitted = fit_members(relative, relative.for_members(features, relative.greatest(surprises)))
    if not training.held_out.any():  # As published.
        return fitted
    counts, rows = relative.frequencies.overall, training.new_rows
    places = rows.codes + counts.offsets
    gains = np.full(rows.values.shape[1], np.inf)
    if training.features.trusts_context:  # Only then is a number that it cannot explain noise.
        without_context = fit_effects(rows.groups[:, :0], [], rows.values)
        gains = without_context.log_deviation - relative.effects.log_deviation
    is_new = training.features.new_codes(counts)
    cells = fit_cell_tails(surprises, places, is_new, rows.values, gains)
    worst = relative.greatest(cells(surprises, places))
    tails = (
        fit_score_tail(fitted.raw, fitted.resolution),
        fit_score_tail(worst[:, 0], _WORST_RESOLUTION),
    )
    raw = (either := EitherOdd(tails[0], cells, tails[1]))(fitted.raw, worst)
    assert isinstance(fitted.model, RelativeModel)
    return FittedModel(replace(fitted.model, either=either), raw, 1.0)


def _fit_features(training: Training) -> tuple[RelativeFeatures, np.ndarray]:
    features, statistics, n = training.features, training.statistics, len(training.features.codes)
    relative = RelativeFeatures(statistics.frequencies, statistics.effects, np.zeros(n))
    relative = replace(relative, widens=bool(training.held_out.any()))
    if features.direction:
        relative = replace(relative, signs=features.signs_of([f.name for f in features.values]))
    if features.column_weights:
        weights = features.weights_of([f.name for f in features.content])
        relative = replace(relative, weights=weights)
    left_out = training.out_of_fold(lambda rows, others: relative.with_statistics(others)(rows))
    relative = replace(relative, mean_surprise=left_out[:, :n].mean(axis=0))
    left_out[:, :n] -= relative.mean_surprise
    slack = np.array([_ONE_TURN * isinstance(field, Clock) for field in features.codes])
    if training.held_out.any():
        # A constant column's surprise varies only by smoothing, and a forest would split on that.
        is_constant = np.ptp(left_out[:, :n], axis=0) < _NEGLIGIBLE
        slack = np.maximum(slack, _NEGLIGIBLE * is_constant)
    if slack.any():
        relative = replace(relative, slack=slack)
        left_out[:, :n] = relative.eased(left_out[:, :n])
    served = relative(training.rows)
    return relative, np.where(np.abs(served - left_out) < _NEGLIGIBLE, served, left_out)
