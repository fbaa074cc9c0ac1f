"""Shift: a regular reading has stayed off its forecast, if only by a little."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.readings import Reading
from pyod_context.scoring.history.registers import Lag, OfCells, Past, Register, Step
from pyod_context.state.codec import stored

RECENT_READINGS = 8
"""The mean fades over so many, which takes its noise down to a quarter."""

_FULL_WEIGHT = RECENT_READINGS + 0.5
"""Of a mean that has missed no reading."""

_LEAST_WEIGHT = 0.7 * _FULL_WEIGHT
"""A mean that lacks more, as after a gap, is not judged."""


@dataclass(frozen=True)
class Smoothed(OfCells):
    """Fading sums of each column's readings, and then of their number.

    A reading counts as the median of the last three, so that one wild one shifts nothing.
    """

    span: float
    bounds: tuple[tuple[float, float], ...]

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,) * (2 * len(self.names))

    def step(self, past: Past) -> Step:
        medians, counts = self.medians(past)
        return Step(1.0, np.hstack([medians * counts, counts]))

    def medians(self, past: Past) -> tuple[Array, Array]:
        """The median of the last three readings, within the bounds; and 1 if none is missing."""
        a, b, c = self.held(past), *(past[Lag(self.track, self.names, lag)] for lag in (1, 2))
        median = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        counts = ((a != 0) & (b != 0) & (c != 0)).astype(np.float64)
        low, high = np.transpose(self.bounds)
        return np.minimum(np.maximum(median, low), high), counts


@stored("shift")
@dataclass(frozen=True, kw_only=True)
class Shift(Reading):
    """The level is a fading mean of the readings, each held within some `bounds`."""

    kind: ClassVar = "shift"
    caption: ClassVar = "recent mean"
    words: ClassVar = "has lately averaged", "expected"

    span: float
    bounds: tuple[tuple[float, float], ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        if log.period and (names := [n for n in log.readings if n in log.features.scored]):
            cells = np.column_stack([log.cells[name] for name in names])
            low, high = np.nanquantile(np.where(np.isinf(cells), np.nan, cells), [0.001, 0.999], 0)
            bounds = tuple(zip((2 * low - high).tolist(), (2 * high - low).tolist(), strict=True))
            yield cls.of(log, names, cells, span=RECENT_READINGS * log.period, bounds=bounds)

    @property
    def registers(self) -> tuple[Register, ...]:
        return *(Lag(self.track, self.names, lag) for lag in (1, 2)), self._smoothed

    def levels(self, past: Past) -> Array:
        sums, weights = self._sums(past)
        return sums / np.where(weights < _LEAST_WEIGHT, np.nan, weights)

    def doubt(self, past: Past) -> Array:
        """The forecast is of a mean that has missed no reading."""
        return np.maximum(1 - self._sums(past)[1] / _FULL_WEIGHT, 0)

    @property
    def _smoothed(self) -> Smoothed:
        return Smoothed(self.track, self.names, self.span, self.bounds)

    def _sums(self, past: Past) -> tuple[Array, Array]:
        smoothed, k = self._smoothed, len(self.names)
        sums = past[smoothed] + smoothed.step(past).add
        return sums[:, :k], sums[:, k : 2 * k]
