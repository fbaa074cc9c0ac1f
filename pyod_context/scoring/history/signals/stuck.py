"""Stuck: a regular reading that nearly always moves has stopped."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array, look_up
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.registers import Lag, Past, Repeats
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.statistics.counts import add_padded
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name
from pyod_context.table.phrases import show_name

_MOSTLY_MOVES = 0.25
"""A column that repeats itself more often than this, or would if it were rounded, is a state."""


@stored("stuck")
@dataclass(frozen=True, kw_only=True)
class Stuck(Signal):
    """Each miss is -log of the chance of so many repeats in a row, as a Markov chain has it.

    Attributes
    ----------
    counts : (actors, 2, 2, names)
        The readings that followed a change or a repeat, and were a change or a repeat.
    """

    kind: ClassVar = "stuck"
    slopes: ClassVar = 0.0, 1.0

    names: tuple[Name, ...]
    column_weights: np.ndarray
    counts: np.ndarray

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        repeats = {
            name: log.by_actor(log.cells[name]).diff().abs() <= log.rounding(name)
            for name in log.readings
        }
        if log.period and (names := [n for n in repeats if repeats[n].mean() < _MOSTLY_MOVES]):
            weights, none = log.features.weights_of(names), np.zeros((1, 2, 2, len(names)), int)
            yield cls(track=log.first, names=tuple(names), column_weights=weights, counts=none)

    @property
    def registers(self) -> tuple[Lag, Repeats]:
        return Lag(self.track, self.names), Repeats(self.track, self.names)

    @property
    def columns(self) -> tuple[Name, ...]:
        return self.names

    @property
    def weights(self) -> np.ndarray:
        return self.column_weights * self.track.weight

    def miss(self, past: Past) -> Array:
        actors, runs = past.codes(self.track.actor, len(self.counts)), self._runs(past)
        first, further = (look_up(table, actors) for table in self._surprises())
        return np.where(runs > 0, first + (runs - 1) * further, 0)

    def learned(self, past: Past) -> Self:
        actors, places = past.codes(self.track.actor), np.arange(len(self.names))
        were, are = (1 * (runs > 0) for runs in (past[self.registers[1]], self._runs(past)))
        counts = np.zeros((actors.max(initial=0) + 1, *self.counts.shape[1:]), int)
        np.add.at(counts, (actors[:, None], were, are, places), 1)
        return replace(self, counts=add_padded(self.counts, counts))

    def faded(self, shares: np.ndarray) -> Self:
        kept = self.counts * shares[: len(self.counts), None, None, None]
        return replace(self, counts=np.rint(kept).astype(int))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        worst = self.worst(past)
        counts = self.counts[past.codes(self.track.actor, len(self.counts)), :, :, worst[1]]
        shares = counts[:, :, 0].sum(axis=1) / counts.sum(axis=(1, 2)).clip(1)
        both = zip(worst[1], self._runs(past)[worst], strict=True)
        return Phrases(
            [f"{show_name(self.names[k])} the same {n + 1:,.0f} times in a row" for k, n in both],
            [f"it usually changes in {np.floor(100 * share):.0f}% of readings" for share in shares],
        )

    def _runs(self, past: Past) -> Array:
        repeats = self.registers[1]
        return (past[repeats] + 1) * repeats.step(past).add

    def _surprises(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a first repeat, and of a further one, which is taken for likelier until it is seen."""
        repeats, totals = self.counts[:, :, 1], self.counts.sum(axis=2)
        first = (repeats[:, 0] + 1) / (totals[:, 0] + 1)
        return -np.log(first), -np.log((repeats[:, 1] + np.sqrt(first)) / (totals[:, 1] + 1))
