"""Jump: a number that keeps near its last value, or counts upwards, has left its course."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.readings import Reading
from pyod_context.scoring.history.registers import Lag, Past
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name

_PERSISTS = 0.5
"""A number persists if its changes vary by less than this share of what it does itself."""

_LONGEST_GAP = 1.5
"""In periods. After a reading that was missed, the change is not judged."""


@stored("jump")
@dataclass(frozen=True, kw_only=True)
class Jump(Reading):
    """The level is the change from the actor's last reading, if that came `within` some time."""

    kind: ClassVar = "jump"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.0, 3.0
    caption: ClassVar = "change"
    words: ClassVar = "changed by", "usually by"

    within: float

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        changes = {name: log.by_actor(log.cells[name]).diff() for name in log.readings}

        def persists(name: Name) -> bool:
            both = changes[name], log.cells[name].where(changes[name].notna())
            change, own = ((x - log.by_actor(x).transform("mean")).abs().mean() for x in both)
            return name not in log.features.scored or change < _PERSISTS * own

        if names := [*filter(persists, changes)]:
            levels = np.column_stack([changes[name] for name in names])
            yield cls.of(log, names, levels, within=_LONGEST_GAP * (log.period or np.inf))

    @property
    def registers(self) -> tuple[Lag]:
        return (Lag(self.track, self.names),)

    def levels(self, past: Past) -> Array:
        (lag,) = self.registers
        now, last = lag.held(past), past[lag]
        is_known = (now != 0) & (last != 0) & (past.gap(self.track) <= self.within)
        return np.where(is_known, now - last, np.nan)
