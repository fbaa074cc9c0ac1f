"""Silence: an event comes far later than the actor's events ever have.

Early: an actor that keeps to a period has an event too soon.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.history.baselines import Moments
from pyod_context.history.log import Log
from pyod_context.history.registers import Past, Register, Step
from pyod_context.history.signal import Phrases, Signal, Wording
from pyod_context.history.signals.counts import Capped
from pyod_context.model.counts import add_padded, padded
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored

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


_LEAST_SPREAD = 0.02
"""Of a log gap. A clock that kept better time in training may not always."""

_ON_TIME = 0.15
"""Of a log gap. So much jitter is never early, however exact training was."""

_LEAST_GAP = 0.01
"""In periods. A shorter gap is no earlier."""


@dataclass(frozen=True)
class LastGap(Register):
    def step(self, past: Past) -> Step:
        return Step(0.0, fill_missing(past.gap(self.track)))


@stored("early")
@dataclass(frozen=True, kw_only=True)
class Early(Signal):
    """The miss is how far the log gap falls short of the actor's mean, in its spreads.

    An event that is on time but for an intruder before it is judged by the two gaps together.
    One that follows a delay is credited with that.
    """

    kind: ClassVar = "early"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.5, 16.0

    least: float
    moments: Moments
    on_time: float = _ON_TIME

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        if log.period and log.has_beat:
            moments = Moments.of_nothing((1, 1), np.log([log.period]), np.array([_LEAST_SPREAD]))
            yield cls(track=log.first, least=_LEAST_GAP * log.period, moments=moments)

    @property
    def registers(self) -> tuple[LastGap]:
        return (LastGap(self.track),)

    def miss(self, past: Past) -> Array:
        (mean, spread), gap = self._forecast(past), past.gap(self.track)
        known, last = fill_missing(gap), past[LastGap(self.track)]
        alone, before, together = (
            mean - np.log(x + self.least) for x in (known, last, known + last)
        )
        delay = np.maximum(last - np.exp(mean), 0)
        follows_intruder = (np.abs(together) < before / 2) & (before > spread)
        shortfall = np.where(follows_intruder, together, alone)
        shortfall = np.minimum(shortfall, mean - np.log(known + self.least + delay))
        return np.where(np.isnan(gap), np.nan, np.maximum(shortfall - self.on_time, 0) / spread)

    def learned(self, past: Past) -> Self:
        actors, levels = past.codes(self.track.actor), np.log(past.gap(self.track) + self.least)
        return replace(self, moments=self.moments.with_levels(actors, 0 * actors, levels))

    def faded(self, shares: np.ndarray) -> Self:
        return replace(self, moments=self.moments.faded(shares))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        gaps, usual = past.gap(self.track)[:, 0], np.exp(self._forecast(past)[0][:, 0]) - self.least
        return Phrases(
            [
                f"only {wording.duration(gap)} after the last event"
                if gap
                else "at the same time as the last event"
                for gap in gaps
            ],
            [f"usually {wording.duration(gap)} after it" for gap in usual],
        )

    def _forecast(self, past: Past) -> tuple[Array, Array]:
        return self.moments.forecast(past.codes(self.track.actor, self.moments.n_actors), 0)
