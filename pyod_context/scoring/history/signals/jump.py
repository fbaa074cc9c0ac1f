"""Jump: a number that keeps near its last value, or counts upwards, has left its course."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.readings import Band, Reading
from pyod_context.scoring.history.registers import OfCells, Past, Step
from pyod_context.scoring.rows import fill_missing
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN
from pyod_context.table.frames import Name

_PERSISTS = 0.5
"""A number persists if its changes vary by less than this share of what it does itself."""


@dataclass(frozen=True)
class LastKnown(OfCells):
    """The last cell that was not missing, as a `Lag` holds it."""

    def step(self, past: Past) -> Step:
        cells = self.held(past)
        return Step((cells == 0).astype(np.float64), cells)


@dataclass(frozen=True)
class MissingFor(OfCells):
    """The time from that cell to the last event."""

    def step(self, past: Past) -> Step:
        is_missing = (self.held(past) == 0).astype(np.float64)
        return Step(is_missing, is_missing * fill_missing(past.gap(self.track)))


@stored("jump")
@dataclass(frozen=True, kw_only=True)
class Jump(Reading):
    """The level is the change from the actor's last reading, for each `period` since then."""

    kind: ClassVar = "jump"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.0, 3.0
    caption: ClassVar = "change"
    words: ClassVar = "changed by", "usually by"

    period: float

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        changes = {name: log.changes(name) for name in log.readings}

        def persists(name: Name) -> bool:
            both = changes[name], log.cells[name][changes[name].dropna().index]
            change, own = ((x - log.by_actor(x).transform("mean")).abs().mean() for x in both)
            return name not in log.features.scored or change < _PERSISTS * own

        if names := [*filter(persists, changes)]:
            levels = np.column_stack([changes[name].reindex(log.times.index) for name in names])
            yield cls.of(log, names, levels, period=log.period or np.inf)

    @property
    def registers(self) -> tuple[LastKnown, MissingFor]:
        return LastKnown(self.track, self.names), MissingFor(self.track, self.names)

    def levels(self, past: Past) -> Array:
        now, last = self.registers[0].held(past), past[self.registers[0]]
        return np.where((now != 0) & (last != 0), (now - last) / self._periods(past), np.nan)

    def doubt(self, past: Past) -> Array:
        """The forecast is of the last period alone."""
        return np.minimum(self._periods(past) - 1, 1)

    def learned(self, past: Past) -> Self:
        """All changes together serve a new actor, whose wandering numbers nothing else judges."""
        own, levels = super().learned(past), self.levels(past)
        unknown = np.full(len(levels), UNSEEN)
        return replace(own, moments=own.moments.with_levels(unknown, self.slots(past), levels))

    def band(self, past: Past) -> Band:
        return Band(*(part * self._periods(past) for part in super().band(past)))

    def _periods(self, past: Past) -> Array:
        elapsed = past[self.registers[1]] + fill_missing(past.gap(self.track))
        return np.maximum(elapsed / self.period, 1)
