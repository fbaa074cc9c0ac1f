"""`Streak`, the signal that strengthens an odd row when its actor's recent rows were odd too.

A row's *oddness* is the nats by which its row score exceeds training's 97th percentile, and at most
5. The signal compares an actor's oddness over its recent events with that over the long run.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array, reshape_rows
from pyod_context.history.log import Log
from pyod_context.history.registers import Count, Ever, Past, Register, Step
from pyod_context.history.signal import Phrases, Wording
from pyod_context.history.signals.counts import Peaked, no_peaks
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored

_LONG_RUN_EVENTS = 1024
"""The number of events over which the long-run mean of oddness fades. An odd state that lasts for
longer has become the actor's normal, and makes no streak."""

_MIN_EARLIER_EVENTS = 16
"""A streak counts in full once the actor has this many events before its recent ones. With fewer,
nothing shows that the actor has changed."""

_UPPER_QUARTER = math.log(2)
"""The 75th percentile of row scores, in nats above their median."""

_GAIN = 4.0
"""The most nats that a streak adds for each nat by which a row exceeds the 75th percentile."""

_MAX_NATS = 7.0
"""The most nats that a streak adds to any row, so that it cannot drown other evidence."""


@dataclass(frozen=True)
class Oddness(Register):
    """The sum of the key's oddness, which fades over a `span`."""

    in_order: ClassVar[bool] = False

    span: float

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,)

    def step(self, past: Past) -> Step:
        return Step(1.0, past.oddness)


@dataclass(frozen=True)
class MeanOddness(Register):
    """A key's sum of oddness and its event count, both decayed over about 1,000 events.

    Late events add to both without fading them, so the mean stays right.
    """

    in_order: ClassVar[bool] = False

    @property
    def spans(self) -> tuple[float, ...]:
        return 2 * super().spans

    def step(self, past: Past) -> Step:
        oddness = past.oddness
        return Step(1 - 1 / _LONG_RUN_EVENTS, np.hstack([oddness, 0 * oddness + 1]))

    def mean(self, past: Past) -> Array:
        """Return the actor's long-run mean oddness.

        The sum is divided by at least 1,024 events, so a short history is shrunk towards 0.
        """
        sums = past[self]
        return sums[:, :1] / np.maximum(sums[:, 1:2], _LONG_RUN_EVENTS)


@stored("relative_streak")
@dataclass(frozen=True, kw_only=True)
class Streak(Peaked):
    """An actor's recent rows have had higher row scores than its rows do in the long run.

    The actor's events are counted, and their oddness is summed. Both fade over the `span`, which is
    the one among the log's `spans` in which a typical actor has about 16 events.

        level = log((1 + Σ oddness) / (1 + count × the mean oddness of a training row))
        cap = max(the actor's usual peak, the level that its long-run mean oddness would give)
        miss = max(0, level - cap)

    The level is scaled down for an actor with fewer than 16 events before its recent ones. A
    lasting change stops counting as it raises the cap.

    A streak only strengthens a row's own evidence, by at most 7 nats. It adds nothing unless the
    row's score is in the upper quarter, so ordinary rows after an incident are not flagged.
    """

    kind: ClassVar = "streak"
    slopes: ClassVar = 3.0, 10.0

    spans: tuple[float, ...]
    span: float

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        """Yield one for the first actor. A periodic log of numbers has forecasts instead."""
        spans, span = log.fading.spans, log.fading.streak_span
        if not (log.period and log.readings):
            yield cls(track=log.first, spans=spans, span=span, peaks=no_peaks(log, (span,)))

    @property
    def registers(self) -> tuple[Register, ...]:
        track = self.track
        return Oddness(track, self.span), Count(track, self.spans), MeanOddness(track)

    def levels(self, past: Past) -> Array:
        n_earlier = fill_missing(past[Ever(self.track)]) - self._n_recent(past)
        weight = (n_earlier / _MIN_EARLIER_EVENTS).clip(0, 1)
        return self._level_of(past[Oddness(self.track, self.span)], past) * weight

    def caps(self, past: Past) -> Array:
        steady = MeanOddness(self.track).mean(past) * self._n_recent(past)
        return np.maximum(super().caps(past), self._level_of(steady, past))

    def nats(self, past: Past) -> Array:
        row_nats = reshape_rows(past.scale.nats(past.events.row_scores), 1)
        limit = ((row_nats - _UPPER_QUARTER) * _GAIN).clip(0, _MAX_NATS)
        return np.minimum(super().nats(past), limit)

    def with_accepted(self, past: Past) -> Self:
        """Change nothing, since a streak ends by itself once its rows no longer score as odd."""
        return self

    with_excused = with_accepted

    def describe(self, past: Past, wording: Wording) -> Phrases:
        found = f"several odd events in about {wording.duration(self.span)}"
        n_events = len(past.array)
        return Phrases([found] * n_events, ["usually few"] * n_events)

    def _n_recent(self, past: Past) -> Array:
        return past[Count(self.track, self.spans)][:, [self.spans.index(self.span)]]

    def _level_of(self, oddness: Array, past: Past) -> Array:
        """Return the log ratio of a sum of oddness to its expected value, floored at 0."""
        expected = self._n_recent(past) * past.scale.mean_oddness
        return np.maximum(np.log((oddness + 1) / (expected + 1)), 0)
