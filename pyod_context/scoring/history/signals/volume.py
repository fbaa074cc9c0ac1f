"""Volume: a short-lived actor has had more events or partners than nearly all others do.

Where actors come and go, few have a usual peak of their own. So each is held against all.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array, look_up, reshape_rows
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.registers import Count, Past, Register
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.history.signals.breadth import Partners
from pyod_context.scoring.history.tracks import Track
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.statistics.counts import add_padded
from pyod_context.scoring.tail import Tail
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name
from pyod_context.table.phrases import show_name

_ADDING_SHARE = 0.25
"""Of events. Where most actors come once, a second visit is evidence already."""


@stored("volume")
@dataclass(frozen=True, kw_only=True)
class Volume(Signal):
    """The misses are the logs of counts over the longest span: of events, and of each kind of
    partner. They mostly rise together, so k of them count as √k.

    The first actor is the context, so its own mean count in training is usual for it. An entity
    has no such excuse.

    Attributes
    ----------
    partners
        Each of the actor's pairs, and the other actor's column in it.
    n_events, duration
        Each actor's learned events, and the time that they took.
    """

    kind: ClassVar = "volume"
    slopes: ClassVar = 1.0, 4.0

    spans: tuple[float, ...]
    partners: tuple[tuple[Track, Name], ...]
    duration: float
    n_events: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for track in filter(log.is_short_lived, log.of_actors):
            if partners := tuple(log.partners_of(track)):
                yield cls(
                    track=track, spans=log.fading.spans, partners=partners, duration=log.duration
                )

    @property
    def registers(self) -> tuple[Register, ...]:
        return Count(self.track, self.spans), *self._partners

    @property
    def weights(self) -> np.ndarray:
        weights = np.array([self.track.weight, *(pair.weight for pair, _ in self.partners)])
        return weights / np.sqrt(len(weights))

    def miss(self, past: Past) -> Array:
        return np.maximum(np.log(self._counts(past) / self._usual(past)), 0)

    def learned(self, past: Past) -> Self:
        if self.track.number:
            return self
        return replace(
            self, n_events=add_padded(self.n_events, np.bincount(past.codes(self.track.actor)))
        )

    def watched(self, past: Past, duration: float) -> Self:
        return replace(self, duration=duration)

    def calibrated(self, tail: Tail) -> Self:
        return replace(self, tail=tail, free=float(-np.log(_ADDING_SHARE)))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        faded, usual, options = self._counts(past), self._usual(past) * np.exp(self.tolerances), []
        spans, (rows, worst) = np.full(len(faded), self.spans[-1]), self.worst(past)
        for place, (pair, other) in enumerate([(None, None), *self.partners]):
            what = "events" if other is None else f"values of {show_name(other)}"
            counts, times, stretches = wording.lately(self.track, faded[:, place], spans, pair)
            found = [f"{n} {what} {time}" for n, time in zip(counts, times, strict=True)]
            bounds = np.floor(usual[:, place] * stretches) + 1
            options.append([found, [f"usually under {n:,.0f}" for n in bounds]])
        found, expected = np.array(options, object)[worst, :, rows].T.tolist()
        return Phrases(found, expected)

    @property
    def _partners(self) -> list[Partners]:
        return [Partners(self.track, pair, self.spans[-1:]) for pair, _ in self.partners]

    def _counts(self, past: Past) -> Array:
        """With this event."""
        events = past[Count(self.track, self.spans)][:, [len(self.spans) - 1]]
        return np.hstack([events, *(register.others(past) for register in self._partners)]) + 1

    def _usual(self, past: Past) -> Array:
        means = self.n_events * self.spans[-1] / self.duration + 1
        return reshape_rows(look_up(means, past.codes(self.track.actor, len(means))), 1)
