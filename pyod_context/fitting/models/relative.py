"""Make content relative to its context, and have ordinary detectors fitted on that."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyod_context.fitting.leaving_out import leave_out
from pyod_context.fitting.lesson import FittedModel, Lesson
from pyod_context.scoring.fields import Clock
from pyod_context.scoring.models.relative import RelativeFeatures, RelativeModel
from pyod_context.scoring.statistics.effects import Spread

_NEGLIGIBLE = 0.1
"""A row that moves its own feature by less than this stays in its statistics. New rows then tie
exactly with equal training rows, without which LOF would take them all for outliers."""

_ONE_TURN = np.log(2)
"""In nats. The counts may hold two Mondays or three, so a weekday or an hour that is up to twice as
rare as usual says nothing. A forest ignores scale, and would flag whole days for less."""

_REACH = 0.99
"""The quantile of the training rows beyond which members have too few to tell rows apart by."""

_NATS_IN_A_RANGE = 4.0
"""Beyond their reach, so many nats lift a score by the members' whole range up to it. That is about
what they make of as many nats below it."""


def fit_relative(
    lesson: Lesson, fit_members: Callable[[RelativeFeatures, np.ndarray], FittedModel]
) -> FittedModel:
    """`fit_members` gets the training rows' features, each left out of its own statistics."""
    relative, features = _fit_features(lesson)
    greatest = relative.greatest(relative.in_nats(features))
    fitted = fit_members(relative, relative.for_members(features, greatest))
    if not lesson.held_out.any():
        return fitted
    reach = np.quantile(greatest, _REACH, method="lower")
    extent = np.ptp(np.quantile(fitted.raw, [1 - _REACH, _REACH], method="lower"))
    slope = max(extent, _NATS_IN_A_RANGE * fitted.resolution) / _NATS_IN_A_RANGE
    assert isinstance(fitted.model, RelativeModel)
    model = replace(fitted.model, reach=float(reach), slope=float(slope))
    return fitted._replace(model=model, raw=fitted.raw + model.beyond(greatest))


def _fit_features(lesson: Lesson) -> tuple[RelativeFeatures, np.ndarray]:
    features, rows, n = lesson.features, lesson.rows, len(lesson.features.codes)
    statistics, spread = lesson.statistics(len(features.groups))
    relative = RelativeFeatures(statistics.frequencies, statistics.effects, np.zeros(n))
    relative = replace(relative, widens=bool(lesson.held_out.any()))
    spread = relative.widened(spread, rows.groups, own_rows=1)
    if features.direction:
        relative = replace(relative, signs=features.signs_of([f.name for f in features.values]))
    if features.column_weights:
        relative = replace(
            relative, weights=features.weights_of([f.name for f in features.content])
        )
    left_out = np.empty((rows.size, relative.width))
    for chosen, others in leave_out(statistics.frequencies, rows, lesson.periods):
        own = Spread(*(np.broadcast_to(part, rows.values.shape)[chosen] for part in spread))
        left_out[chosen] = replace(relative, frequencies=others)(rows.take(chosen), own)
    relative = replace(relative, mean_surprise=left_out[:, :n].mean(axis=0))
    left_out[:, :n] -= relative.mean_surprise
    if any(is_clock := [isinstance(field, Clock) for field in features.codes]):
        relative = replace(relative, slack=np.where(is_clock, _ONE_TURN, 0))
        left_out[:, :n] = relative.eased(left_out[:, :n])
    served = relative(rows)
    return relative, np.where(np.abs(served - left_out) < _NEGLIGIBLE, served, left_out)
