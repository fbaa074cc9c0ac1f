"""Silence: an event comes far later than the actor's events ever have."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.peaked import Capped
from pyod_context.scoring.history.registers import Past
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.rows import fill_missing
from pyod_context.scoring.statistics.counts import add_padded, padded
from pyod_context.state.codec import stored

_MEAN_GAPS = 2.0
"""Among events at random times, one gap in seven is longer than this many mean ones."""

_REGULAR_WEIGHT = 4.0
"""An actor that keeps to a period is never silent by chance."""


@stored("silence")
@dataclass(frozen=True, kw_only=True)
class Silence(Capped):
    """The level is log(1 + the gap in `unit`s), less any pause in all events.

    What is usual is the actor's `longest`. Few events cannot show a long gap, so their mean over
    the `duration` of the learned log sets a floor. Actors `are_expected` back unless they are
    short-lived.
    """

    kind: ClassVar = "silence"
    slopes: ClassVar = 1.0, 3.0

    unit: float
    duration: float
    are_expected: bool = False
    gain: float = 1.0
    n_events: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    longest: np.ndarray = field(default_factory=partial(np.zeros, 1))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for track in log.of_actors:
            yield cls(
                track=track,
                unit=log.fading.spans[0],
                duration=log.duration,
                are_expected=not log.is_short_lived(track),
                gain=_REGULAR_WEIGHT if log.has_beat and track == log.first else 1.0,
            )

    @property
    def weights(self) -> float:
        return self.track.weight * self.gain

    def levels(self, past: Past) -> Array:
        gaps = fill_missing(past.gap(self.track)) - past.paused(self.track)
        return np.log1p(np.maximum(gaps, 0) / self.unit)

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        longest = padded(self.longest, size)
        np.maximum.at(longest, groups, self.levels(past)[:, 0])
        n_events = add_padded(self.n_events, np.bincount(groups, minlength=size))
        return replace(self, n_events=n_events, longest=longest)

    def baseline(self) -> np.ndarray:
        mean_gaps = self.duration / self.unit / np.maximum(self.n_events, 1)
        return np.maximum(np.log1p(_MEAN_GAPS * mean_gaps), self.longest)[:, None]

    def watched(self, past: Past, duration: float) -> Self:
        return replace(self, duration=duration)

    def served(self) -> Self:
        return replace(self, longest=self.longest[:1], accepted=self.accepted[:1])

    def describe(self, past: Past, wording: Wording) -> Phrases:
        longest = self.longest_gaps(self.groups(past, len(self.usual)))
        return Phrases(
            [f"first event in {wording.duration(gap)}" for gap in past.gap(self.track)[:, 0]],
            [f"usually one within {wording.duration(gap)}" for gap in longest],
        )

    def longest_gaps(self, codes: np.ndarray) -> np.ndarray:
        """The longest that is usual for each of some actors."""
        return np.expm1(self.usual[codes, 0].astype(float)) * self.unit
