"""Signals that hold some levels against the highest that are usual for the actor."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.arrays import Array, look_up
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.peaks import Peaks
from pyod_context.scoring.history.registers import Past
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.statistics.counts import padded

_SPANS_IN_A_WINDOW = 4
"""A count has faded to 2% by then, so the peaks of two windows are nearly independent."""

_LEAST_WINDOWS = 16
"""In all of training, so that there are peaks to take a quantile of."""

_EVENTS_TO_ACCEPT = 3
"""A level is accepted once so many events have reached it. One or two may be chance."""


@dataclass(frozen=True, kw_only=True)
class Capped(Signal):
    """The miss is how far the worst of some levels is above its usual. Levels are logarithms.

    Attributes
    ----------
    usual : (groups, levels)
        A group is an actor's code. Code 0 serves unseen actors.
    accepted
        As `usual`: levels that are usual whatever else is learned.
    """

    usual: np.ndarray = field(default_factory=partial(np.zeros, (1, 1)))
    accepted: np.ndarray = field(default_factory=partial(np.zeros, (1, 1)))

    def levels(self, past: Past) -> Array:
        """(n, levels). They are 0 where nothing is known."""
        raise NotImplementedError

    def baseline(self) -> np.ndarray:
        """As `usual`, from the learned events alone."""
        raise NotImplementedError

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        """With these events in what the baseline is drawn from, for so many groups."""
        raise NotImplementedError

    def groups(self, past: Past, size: float = np.inf) -> Array:
        return past.codes(self.track.actor, size)

    def caps(self, past: Past) -> Array:
        return look_up(self.usual, self.groups(past, len(self.usual))).astype(np.float64)

    def miss(self, past: Past) -> Array:
        return self.excess(past)

    def excess(self, past: Past) -> Array:
        return np.maximum((self.levels(past) - self.caps(past)).max(axis=1, keepdims=True), 0)

    def learned(self, past: Past) -> Self:
        groups = self.groups(past)
        grown = self.counted(past, groups, max(len(self.usual), groups.max(initial=0) + 1))
        usual = np.maximum(usual := grown.baseline(), padded(self.accepted, len(usual)))
        return replace(grown, usual=usual.astype(np.float32))

    def accepting(self, past: Past) -> Self:
        return replace(self.excusing(past), accepted=self._raised(self.accepted, past))

    def excusing(self, past: Past) -> Self:
        return replace(self, usual=self._raised(self.usual, past))

    def _raised(self, table: np.ndarray, past: Past) -> np.ndarray:
        groups, levels = self.groups(past), self.levels(past)
        ranks = pd.DataFrame(levels).groupby(groups).rank("first", ascending=False)
        size = max(len(table), len(self.usual), groups.max(initial=0) + 1)
        table = padded(table, size) + np.zeros(levels.shape[1], np.float32)
        np.maximum.at(table, groups, np.where(ranks == _EVENTS_TO_ACCEPT, levels, 0))
        return table


@dataclass(frozen=True, kw_only=True)
class Peaked(Capped):
    """What is usual is the actor's own peak in windows of time, less any incidents."""

    peaks: tuple[Peaks, ...]

    def baseline(self) -> np.ndarray:
        return np.column_stack([peaks.usual() for peaks in self.peaks])

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        both, times = zip(self.peaks, self.levels(past).T, strict=True), past.events.times
        grown = (peaks.with_events(groups, times, x.astype(np.float32), size) for peaks, x in both)
        return replace(self, peaks=tuple(grown))

    def served(self) -> Self:
        return replace(self, peaks=(), accepted=self.accepted[:1])

    def highest(self, past: Past) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each event: the place of its worst level, that level, and its cap."""
        levels, caps = self.levels(past), self.caps(past)
        worst = np.arange(len(levels)), (levels - caps).argmax(axis=1)
        return worst[1], levels[worst], caps[worst]


@dataclass(frozen=True, kw_only=True)
class Bursting(Peaked):
    """For counts. The miss is the squared excess, since many normal windows pass their usual peak
    by a little. Three times that peak is then about to be flagged at 1%."""

    slopes: ClassVar = 3.0, 6.0

    def miss(self, past: Past) -> Array:
        return self.excess(past) ** 2


def no_peaks(log: Log, spans: tuple[float, ...]) -> tuple[Peaks, ...]:
    """For levels that fade over these spans."""
    longest = log.duration / _LEAST_WINDOWS
    return tuple(Peaks(float(min(_SPANS_IN_A_WINDOW * span, longest))) for span in spans)
