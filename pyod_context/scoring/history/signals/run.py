"""Run: a value changes after far more repeats than its actor has, as when a guess succeeds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.peaked import Bursting, no_peaks
from pyod_context.scoring.history.registers import Lag, Past, Register, Repeats
from pyod_context.scoring.history.signal import OfColumn
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.state.codec import stored
from pyod_context.table.phrases import show_name

_MOST_VALUES, _MOST_COLUMNS = 12, 2
"""An outcome or a state has few values. The columns with the fewest are followed."""

_MOSTLY_REPEATS = 0.5
"""Of events. A column that changes more often has no runs to speak of."""


@dataclass(frozen=True)
class RecentRepeats(Repeats):
    """They fade, or a habit that never changes would make an ever longer run."""

    span: float

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,)


@stored("run")
@dataclass(frozen=True, kw_only=True)
class Run(OfColumn, Bursting):
    """The level is log(1 + the recent repeats in `column`). It is judged when the run ends."""

    kind: ClassVar = "run"
    is_lasting: ClassVar = False

    span: float

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        columns, span = sorted(log.values(_MOST_VALUES), key=lambda c: c.size), log.fading.spans[-2]
        changes = {c.name: log.by_actor(log.cells[c.name]).diff().dropna() != 0 for c in columns}
        names = [
            name
            for name in changes
            if changes[name].mean() < _MOSTLY_REPEATS and log.cells[name].nunique() > 1
        ]
        for name in names[:_MOST_COLUMNS]:
            weight, peaks = log.features.column_weights.get(name, 1.0), no_peaks(log, (span,))
            yield cls(track=log.first, column=name, weight=weight, span=span, peaks=peaks)

    @property
    def registers(self) -> tuple[Register, Register, Register]:
        own = self.track, self.columns
        return Lag(*own), Repeats(*own), RecentRepeats(*own, self.span)

    def levels(self, past: Past) -> Array:
        return np.log1p(past[self.registers[2]])

    def miss(self, past: Past) -> Array:
        return super().miss(past) * (1 - self.registers[1].step(past).keep)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        lasts, repeats = (past[register][:, 0] for register in self.registers[:2])
        name = show_name(self.column)
        found = [
            f"{name} {cell} after {wording.value(self.column, last)} {n + 1:,.0f} times in a row"
            for cell, last, n in zip(wording.cells(self.column), lasts, repeats, strict=True)
        ]
        usual, within = np.exp(self.caps(past)[:, 0]), wording.duration(self.span)
        return Phrases(found, [f"usually under {n + 1:,.0f} in {within}" for n in usual])
