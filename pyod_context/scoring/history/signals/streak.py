"""Streak: an actor's recent rows are odd by their own cells, one after another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array, reshape_rows
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.peaked import Peaked, no_peaks
from pyod_context.scoring.history.registers import Count, Past, Register, Step
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.state.codec import stored

_LEAST_CAP, _CAP_SLOPE = 2.2, 4.0
"""A streak adds at most the first to an ordinary row, which then stays below the usual threshold.
From the top tenth of rows on, each nat of the row's own lets it add the second."""

_EPISODE_WEIGHT = 3.0
"""Among regular readings a fault is an episode. There a streak says more than a row does."""

_TOP_TENTH = math.log(5)
"""In nats above the median."""


@dataclass(frozen=True)
class Oddness(Register):
    """The fading sum of `TailScale.oddness`."""

    in_order: ClassVar[bool] = False

    span: float

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,)

    def step(self, past: Past) -> Step:
        return Step(1.0, past.oddness)


@stored("streak")
@dataclass(frozen=True, kw_only=True)
class Streak(Peaked):
    """The level is log (1 + oddness) / (1 + what as many normal rows would have)."""

    kind: ClassVar = "streak"
    slopes: ClassVar = 2.0, 4.0

    spans: tuple[float, ...]
    span: float
    least_cap: float = _LEAST_CAP
    cap_slope: float = _CAP_SLOPE
    gain: float = 1.0

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        spans, span, is_episodic = (
            log.fading.spans,
            log.fading.streak_span,
            log.period and log.readings,
        )
        for track in log.of_actors:
            own = cls(track=track, spans=spans, span=span, peaks=no_peaks(log, (span,)))
            yield replace(own, least_cap=math.inf, gain=_EPISODE_WEIGHT) if is_episodic else own

    @property
    def registers(self) -> tuple[Register, ...]:
        return Oddness(self.track, self.span), Count(self.track, self.spans)

    def levels(self, past: Past) -> Array:
        oddness, counts = (past[register] for register in self.registers)
        rows = counts[:, [self.spans.index(self.span)]]
        return np.log((oddness + 1) / (rows * past.scale.mean_oddness + 1))

    def nats(self, past: Past) -> Array:
        own = reshape_rows(past.scale.nats(past.events.alone), 1)
        return np.minimum(
            super().nats(past) * self.gain,
            np.maximum(own - _TOP_TENTH, 0) * self.cap_slope + self.least_cap,
        )

    def accepting(self, past: Past) -> Self:
        """A streak ends by itself, once the rows behind it are not odd."""
        return self

    excusing = accepting

    def describe(self, past: Past, wording: Wording) -> Phrases:
        _, levels, caps = self.highest(past)
        return Phrases(
            [f"lately {times:,.1f} times as odd as normal" for times in np.exp(levels)],
            [f"usually at most {times:,.1f} times" for times in np.exp(caps)],
        )
