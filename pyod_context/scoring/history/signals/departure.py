"""Departure: a regular reading that wanders has left its course, the line through its past."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.arrays import Array, reshape_rows
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.readings import Band
from pyod_context.scoring.history.registers import Past, Register, Step
from pyod_context.scoring.history.signals.shift import RECENT_READINGS, Shift, Smoothed
from pyod_context.scoring.statistics.series import WINSORIZED_AT, counts_upwards
from pyod_context.state.codec import stored

_COURSE_READINGS = 256
"""A course fades over so many readings. A shorter one takes in a fault, and flags its end."""

_LEAST_READINGS = 96
"""A line through fewer follows the daily rhythm, and not the course."""

_REACH = 4
"""The course skips a reading that is so many mean deviations off it, as normal ones seldom are."""

_ROOM = 1_000
"""A reading counts up to so many times the largest in training, so an infinite one soon fades."""


@dataclass(frozen=True)
class Line(Smoothed):
    """The fading sums of 1, t, t², x and tx, which give each column's least-squares line.

    With `reaches` it skips readings so far off the `plain` line, and a fault leaves no long wake.
    x is a reading, and t its time in spans from the `origin`, which keeps t² small.
    """

    origin: float
    reaches: tuple[float, ...] = ()

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,) * (5 * len(self.names))

    @property
    def plain(self) -> Self:
        return replace(self, reaches=())

    def step(self, past: Past) -> Step:
        (x, weights), t = self.medians(past), self._clock(past)
        if self.reaches:
            weights = np.where(np.abs(x - self.plain.at(past)) > np.array(self.reaches), 0, weights)
        return Step(1.0, np.hstack([weights, *(weights * term for term in (t, t * t, x, t * x))]))

    def at(self, past: Past, ago: float = 0.0) -> Array:
        """Its height so long before each event. NaN where it rests on too few readings."""
        sums, k = past[self], len(self.names)
        weights = np.where(sums[:, :k] < _LEAST_READINGS, np.nan, sums[:, :k])
        t, tt, x, tx = (sums[:, place * k : (place + 1) * k] / weights for place in range(1, 5))
        slopes = (tx - t * x) / np.maximum(tt - t * t, 1e-6)
        return x + slopes * (self._clock(past) - ago / self.span - t)

    def _clock(self, past: Past) -> Array:
        return (reshape_rows(past.events.times, 1) - self.origin) / self.span


@stored("departure")
@dataclass(frozen=True, kw_only=True)
class Departure(Shift):
    """The level is the recent mean less the course, at the time that the mean stands for."""

    kind: ClassVar = "departure"
    slopes: ClassVar = 0.0, 3.0

    origin: float
    course_span: float
    reaches: tuple[float, ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        unjudged = [name for name in log.readings if name not in log.features.scored]
        names = [name for name in unjudged if not counts_upwards(log.changes(name))]
        is_long = log.by_actor(log.times).size().median() >= 2 * _COURSE_READINGS
        if not (log.period and names and is_long):
            return
        cells = pd.DataFrame(np.column_stack([log.cells[name] for name in names]), log.times.index)
        cells = cells.where(np.isfinite(cells))
        around = log.by_actor(cells).rolling(_LEAST_READINGS, 1, center=True).median()
        misses = cells - around.droplevel(0).reindex(cells.index)
        deviations = misses.abs().clip(upper=misses.abs().quantile(WINSORIZED_AT), axis=1).mean()
        yield cls.of(
            log,
            names,
            misses.to_numpy(),
            span=RECENT_READINGS * log.period,
            bounds=tuple((-most, most) for most in (_ROOM * cells.abs().max()).tolist()),
            origin=float(log.times.median()),
            course_span=_COURSE_READINGS * log.period,
            reaches=tuple((_REACH * deviations).tolist()),
        )

    @property
    def registers(self) -> tuple[Register, ...]:
        return *super().registers, self._line.plain, self._line

    def levels(self, past: Past) -> Array:
        return super().levels(past) - self._course(past)

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """The course moves with the reading, so its misses do not grow as a level's do."""
        return self.slopes

    def band(self, past: Past) -> Band:
        return Band(*(part + self._course(past) for part in super().band(past)))

    @property
    def _line(self) -> Line:
        return Line(
            self.track, self.names, self.course_span, self.bounds, self.origin, self.reaches
        )

    def _course(self, past: Past) -> Array:
        return self._line.at(past, ago=self.span)
