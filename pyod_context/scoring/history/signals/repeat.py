"""Repeat: an actor brings an ID again that none ever did, as when an invoice is paid twice."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.registers import Ever, Past
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.statistics.counts import PSEUDO_COUNT
from pyod_context.state.codec import stored


@stored("repeat")
@dataclass(frozen=True, kw_only=True)
class Repeat(Signal):
    """The miss is -log of the share of training's `n_events` that repeated their pair.

    It goes by the actor too, so that numbering which starts afresh in each file seldom collides.
    """

    kind: ClassVar = "repeat"
    is_lasting: ClassVar = False
    slopes: ClassVar = 1.0, 2.0

    n_events: int = 0
    n_repeats: int = 0

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        return (cls(track=track) for track in log.of_identifiers)

    def miss(self, past: Past) -> Array:
        surprise = -np.log((self.n_repeats + PSEUDO_COUNT) / (self.n_events + 1))
        return np.where(past[Ever(self.track)] > 0, surprise, 0.0)

    def learned(self, past: Past) -> Self:
        n_repeats = self.n_repeats + int(np.sum(past[Ever(self.track)] > 0))
        return replace(self, n_events=self.n_events + len(past.array), n_repeats=n_repeats)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        gaps = past.gap(self.track)[:, 0]
        return Phrases(
            [f"again after {wording.duration(gap)}" if gap > 0 else "again" for gap in gaps],
            [f"{self.n_repeats or 'none'} of {self.n_events:,} came twice before"] * len(gaps),
        )
