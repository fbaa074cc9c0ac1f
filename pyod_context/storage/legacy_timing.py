"""Retired signals of the gaps between events, kept so that stored models still open.

They score, explain and learn as they always did. `Pace` has replaced both.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.history.baselines import Moments
from pyod_context.history.registers import Past, Register, Step
from pyod_context.history.signal import Phrases, Signal, Wording
from pyod_context.history.signals.counts import Capped
from pyod_context.model.counts import add_padded, padded
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored

_MEAN_GAPS = 2.0
"""The multiple of an actor's mean gap that is always usual."""


@stored("silence")
@dataclass(frozen=True, kw_only=True)
class Silence(Capped):
    """An event ends a gap that is far longer than any that its actor has had.

        level = log(1 + gap / unit)
        cap = the level of max(the actor's longest gap, 2 × duration / its number of events)
        miss = max(0, level - cap)

    The gap leaves out any pause in the whole log. A few events cannot show how long an actor's gaps
    get, so twice its mean gap is a floor under the cap. It follows the first actor, and `cases`
    uses its caps to find the actors that are still silent.

    Attributes
    ----------
    unit
        The shortest span.
    duration
        The length of the log so far.
    are_expected
        Whether actors are expected to return, which short-lived ones are not.
    gain
        A factor on the nats: 4 for an actor that keeps to a period, and otherwise 1.
    n_events, longest
        By actor code: the number of learned events, and the level of the longest gap.
    """

    kind: ClassVar = "silence"
    slopes: ClassVar = 1.0, 3.0

    unit: float
    duration: float
    are_expected: bool = False
    gain: float = 1.0
    n_events: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    longest: np.ndarray = field(default_factory=partial(np.zeros, 1))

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

    def with_arrivals(self, past: Past, duration: float) -> Self:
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
        """Return the longest usual gap of each of these actors, in units of time."""
        return np.expm1(self.usual[codes, 0].astype(float)) * self.unit


_JITTER_ALLOWANCE = 0.15
"""The shortfall in a log gap that still counts as on time, however exact training was."""


@dataclass(frozen=True)
class LastGap(Register):
    """The gap that came before the key's latest event."""

    def step(self, past: Past) -> Step:
        return Step(0.0, fill_missing(past.gap(self.track)))


@stored("early")
@dataclass(frozen=True, kw_only=True)
class Early(Signal):
    """An actor that keeps to a period has an event too soon.

    With the mean and the spread of the actor's log gaps:

        miss = max(0, mean - log gap - 0.15) / spread

    Two allowances keep a punctual event from being blamed for the one before it. If that one was an
    intruder, which split a normal gap in two, the gaps are judged by their sum. If it was delayed,
    its delay is added to this gap.

    Attributes
    ----------
    least
        What is added to every gap before its logarithm is taken.
    on_time
        The allowance for jitter, 0.15.
    """

    kind: ClassVar = "early"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.5, 16.0

    least: float
    moments: Moments
    on_time: float = _JITTER_ALLOWANCE

    @property
    def registers(self) -> tuple[LastGap]:
        return (LastGap(self.track),)

    def miss(self, past: Past) -> Array:
        mean, spread = self._forecast(past)
        gap = past.gap(self.track)
        known = fill_missing(gap)
        last = past[LastGap(self.track)]
        # How far this gap, the last gap, and their sum each fall short of the mean log gap.
        of_this, of_last, of_sum = (
            mean - np.log(x + self.least) for x in (known, last, known + last)
        )
        delay = np.maximum(last - np.exp(mean), 0)
        follows_intruder = (np.abs(of_sum) < of_last / 2) & (of_last > spread)
        shortfall = np.where(follows_intruder, of_sum, of_this)
        shortfall = np.minimum(shortfall, mean - np.log(known + self.least + delay))
        return np.where(np.isnan(gap), np.nan, np.maximum(shortfall - self.on_time, 0) / spread)

    def learned(self, past: Past) -> Self:
        actors = past.codes(self.track.actor)
        levels = np.log(past.gap(self.track) + self.least)
        return replace(self, moments=self.moments.with_levels(actors, 0 * actors, levels))

    def decayed(self, shares: np.ndarray) -> Self:
        return replace(self, moments=self.moments.decayed(shares))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        gaps = past.gap(self.track)[:, 0]
        usual = np.exp(self._forecast(past)[0][:, 0]) - self.least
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
        """Return the mean and the spread of the log gaps of each event's actor."""
        return self.moments.forecast(past.codes(self.track.actor, self.moments.n_actors), 0)
