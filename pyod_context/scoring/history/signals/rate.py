"""Rate: an actor or a pair has far more events of late than it usually does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.peaked import Bursting, no_peaks
from pyod_context.scoring.history.registers import Count, Past, Register
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.state.codec import stored

_INCIDENT = 2.5
"""A log: twelve times an actor's usual peak, which few normal rows reach."""


@stored("rate")
@dataclass(frozen=True, kw_only=True)
class Rate(Bursting):
    """A level is log(1 + the fading count), for each span but the longest.

    The longest gives the actor's steady rate, which is usual too. So an actor who has grown busy
    since training is not in a burst for ever.
    """

    kind: ClassVar = "rate"

    spans: tuple[float, ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        spans = log.fading.spans
        return (cls(track=t, spans=spans, peaks=no_peaks(log, spans[:-1])) for t in log.tracks)

    @property
    def registers(self) -> tuple[Register, ...]:
        return (Count(self.track, self.spans),)

    @property
    def overlaps(self) -> str | None:
        return None if self.track.value is None else f"{self.track.actor_name}: rate"

    def levels(self, past: Past) -> Array:
        return np.log1p(past[Count(self.track, self.spans)][:, : len(self.spans) - 1])

    def caps(self, past: Past) -> Array:
        *spans, longest = self.spans
        steady = past[Count(self.track, self.spans)][:, len(spans) : len(spans) + 1]
        return np.maximum(super().caps(past), np.log1p(steady * (np.array(spans) / longest)))

    def is_incident(self, past: Past) -> np.ndarray:
        """Whether each event is in a burst that no threshold should be set by."""
        return self.excess(past)[:, 0] * bool(self.track.weight) > _INCIDENT

    def describe(self, past: Past, wording: Wording) -> Phrases:
        places, levels, caps = self.highest(past)
        counts, times, stretches = wording.lately(
            self.track, np.exp(levels), np.take(self.spans, places)
        )
        return Phrases(
            [f"{count} events {time}" for count, time in zip(counts, times, strict=True)],
            [f"usually under {peak + 1:,.0f}" for peak in np.exp(caps) * stretches],
        )
