"""Departure: a regular reading that wanders has left the course that it had taken."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log, counts_upwards
from pyod_context.scoring.history.readings import Band
from pyod_context.scoring.history.registers import Past, Register, Step
from pyod_context.scoring.history.signals.shift import (
    RECENT_READINGS,
    Shift,
    Smoothed,
    widened_ranges,
)
from pyod_context.state.codec import stored

_COURSE_READINGS = 128
"""A shorter course takes in a fault and then flags its end. A longer one lags behind growth."""

_ROOM = 20
"""A number may wander by so many times its range in training. Beyond that it counts as wild."""

_REACH = 4
"""In mean deviations from the course. Normal readings seldom lie so far off."""


@dataclass(frozen=True)
class Course(Smoothed):
    """Readings far from the plain mean do not count, so a fault leaves no long wake."""

    reaches: tuple[float, ...]

    @property
    def plain(self) -> Smoothed:
        return Smoothed(self.track, self.names, self.span, self.bounds)

    def step(self, past: Past) -> Step:
        distances = np.abs(self.medians(past)[0] - self.plain.means(past))
        is_near = (distances < np.array(self.reaches)).astype(np.float64)
        return Step(1.0, self.plain.step(past).add * np.hstack([is_near, is_near]))


@stored("departure")
@dataclass(frozen=True, kw_only=True)
class Departure(Shift):
    """The level is the recent mean less the course."""

    kind: ClassVar = "departure"
    slopes: ClassVar = 0.0, 3.0

    course_span: float
    reaches: tuple[float, ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        unjudged = [name for name in log.readings if name not in log.features.scored]
        names = [name for name in unjudged if not counts_upwards(log.changes(name))]
        if not (log.period and names):
            return
        cells = pd.DataFrame(np.column_stack([log.cells[name] for name in names]), log.times.index)
        cells = cells.where(np.isfinite(cells))
        recent, course = (
            log.by_actor(cells).ewm(com=n).mean().droplevel(0).reindex(cells.index)
            for n in (RECENT_READINGS, _COURSE_READINGS)
        )
        deviations = (cells - course).abs()
        yield cls.of(
            log,
            names,
            (recent - course).to_numpy(),
            span=RECENT_READINGS * log.period,
            course_span=_COURSE_READINGS * log.period,
            bounds=widened_ranges(cells.to_numpy(), _ROOM),
            reaches=tuple((_REACH * deviations.mean()).tolist()),
        )

    @property
    def course(self) -> Course:
        return Course(self.track, self.names, self.course_span, self.bounds, self.reaches)

    @property
    def registers(self) -> tuple[Register, ...]:
        return *super().registers, self.course.plain, self.course

    def levels(self, past: Past) -> Array:
        return super().levels(past) - self.course.means(past)

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """The course follows any drift, so the misses out of sample are like the later ones."""
        return self.slopes

    def band(self, past: Past) -> Band:
        return Band(*(part + self.course.means(past) for part in super().band(past)))
