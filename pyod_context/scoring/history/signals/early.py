"""Early: an actor that keeps to a period has an event too soon."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.moments import Moments
from pyod_context.scoring.history.registers import Past, Register, Step
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.rows import fill_missing
from pyod_context.state.codec import stored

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
