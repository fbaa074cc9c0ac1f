"""Newcomer: an actor appears in a log where new ones are rare."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array, look_up, reshape_rows
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.registers import Ever, Past
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.rows import fill_missing
from pyod_context.scoring.statistics.counts import PSEUDO_COUNT, padded
from pyod_context.scoring.tail import as_novelty
from pyod_context.state.codec import stored

_RARE = 0.01
"""Of events. With more from newcomers, they alone would fill the queue."""

_NOVELTY = 4.0
"""Where there has been none at all, a newcomer is lifted as a new value in a closed set is."""


@stored("newcomer")
@dataclass(frozen=True, kw_only=True)
class Newcomer(Signal):
    """The miss is -log of the `share` of events that newcomers have, less log n at the nth."""

    kind: ClassVar = "newcomer"
    walks_back: ClassVar = False
    slopes: ClassVar = 0.5, 1.0

    share: float
    novelty: float
    is_known: np.ndarray = field(default_factory=partial(np.zeros, 1, bool))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for track in log.of_actors:
            n_new, n_events = log.newcomers(track)
            share = (n_new + PSEUDO_COUNT) / (n_events + 1)
            if track.actor is not None and share < _RARE:
                yield cls(track=track, share=share, novelty=_NOVELTY * (n_new == 0))

    def miss(self, past: Past) -> Array:
        is_known = look_up(self.is_known, past.codes(self.track.actor, len(self.is_known)))
        ever = past[Ever(self.track)]
        surprise = np.maximum(-np.log(self.share * (fill_missing(ever) + 1)), 0)
        return np.where(
            reshape_rows(is_known, 1) | np.isnan(ever), 0, as_novelty(surprise, self.novelty)
        )

    def watched(self, past: Past, duration: float) -> Self:
        codes = past.codes(self.track.actor)
        is_known = padded(self.is_known, codes.max(initial=0) + 1)
        is_known[codes] = True
        return replace(self, is_known=is_known)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        return Phrases(
            [
                f"event number {n + 1:,.0f}" if n else "first event ever"
                for n in past[Ever(self.track)][:, 0]
            ],
            [f"newcomers usually have under one event in {0.5 / self.share:,.0f}"]
            * len(past.array),
        )
