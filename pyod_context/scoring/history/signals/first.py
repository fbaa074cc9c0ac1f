"""First: an actor that seldom meets a new value meets one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.peaked import Capped
from pyod_context.scoring.history.registers import Ever, Past
from pyod_context.scoring.history.tracks import Track
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.rows import fill_missing
from pyod_context.scoring.statistics.counts import add_padded, shrinkage
from pyod_context.state.codec import stored

_PRIOR_EVENTS = 20
"""An actor with fewer is taken to meet new values about as often as all do."""

_ROUTINE = 1.0
"""In nats. A first time is no miss for an actor who has one in every three events."""


@stored("first")
@dataclass(frozen=True, kw_only=True)
class First(Capped):
    """At a pair's first event, the level is log(1 + the events of its `owner` so far).

    What is usual is log(1 + the values that the actor had once). By Good and Turing, the
    difference is -log of the chance that its next value is new.
    """

    kind: ClassVar = "first"
    slopes: ClassVar = 0.5, 3.0
    walks_back: ClassVar = False

    owner: Track
    routine: float = _ROUTINE
    n_events: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    n_once: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for pair in log.pairs:
            if not log.is_short_lived(owner := log.track_of(pair.actor)):
                yield cls(track=pair, owner=owner)

    def levels(self, past: Past) -> Array:
        so_far = fill_missing(past[Ever(self.owner)])
        return np.where(past[Ever(self.track)] == 0, np.log1p(so_far), 0)

    def miss(self, past: Past) -> Array:
        return np.maximum(self.excess(past) - self.routine, 0)

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        ever = past[Ever(self.track)][:, 0].round()
        firsts, seconds = (np.bincount(groups[ever == n], minlength=size) for n in (0, 1))
        n_events = add_padded(self.n_events, np.bincount(groups, minlength=size))
        return replace(self, n_events=n_events, n_once=add_padded(self.n_once, firsts - seconds))

    def baseline(self) -> np.ndarray:
        once = self.n_once.clip(0)
        typical = once.sum() / max(np.count_nonzero(self.n_events), 1)
        return np.log1p(once + typical * (1 - shrinkage(self.n_events, _PRIOR_EVENTS)))[:, None]

    def served(self) -> Self:
        none = self.n_events[:1]
        return replace(self, n_events=none, n_once=none, accepted=self.accepted[:1])

    def describe(self, past: Past, wording: Wording) -> Phrases:
        odds = np.exp(self.excess(past)[:, 0])
        return Phrases(
            ["first time"] * len(odds), [f"expected once in {n:,.0f} events" for n in odds]
        )
