"""Breadth: an actor has met far more distinct partners of late than it usually does."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.peaked import Bursting, no_peaks
from pyod_context.scoring.history.registers import Ever, Past, Register, Step
from pyod_context.scoring.history.tracks import Track
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.scoring.rows import fill_missing
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name
from pyod_context.table.phrases import show_name


@dataclass(frozen=True)
class Partners(Register):
    """A fading count in which each `pair` counts once, from its latest event."""

    pair: Track
    over: tuple[float, ...]

    @property
    def spans(self) -> tuple[float, ...]:
        return self.over

    def step(self, past: Past) -> Step:
        gap = past.gap(self.pair)
        faded = 1 - np.exp(fill_missing(gap) * (-1 / np.array(self.over)))
        return Step(1.0, np.where(past[Ever(self.pair)] == 0, 1.0, faded))

    def others(self, past: Past) -> Array:
        """The count with this event's partner, less one."""
        return np.maximum(past[self] + self.step(past).add - 1, 0)


@stored("breadth")
@dataclass(frozen=True, kw_only=True)
class Breadth(Bursting):
    """A level is the log of the fading count of partners in the `other` column."""

    kind: ClassVar = "breadth"

    pair: Track
    other: Name
    spans: tuple[float, ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        spans = log.fading.spans[:-1]
        for track in filterfalse(log.is_short_lived, log.of_actors):
            for pair, other in log.partners_of(track):
                peaks = no_peaks(log, spans)
                yield cls(track=track, pair=pair, other=other, spans=spans, peaks=peaks)

    @property
    def registers(self) -> tuple[Partners]:
        return (Partners(self.track, self.pair, self.spans),)

    @property
    def name(self) -> str:
        return f"{super().name} of {self.other}"

    @property
    def weights(self) -> float:
        return self.pair.weight

    @property
    def overlaps(self) -> str:
        return f"{self.track.name}: rate"

    def levels(self, past: Past) -> Array:
        return np.log1p(self.registers[0].others(past))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        places, levels, caps = self.highest(past)
        spans, other = np.take(self.spans, places), show_name(self.other)
        counts, times, stretches = wording.lately(self.track, np.exp(levels), spans, self.pair)
        return Phrases(
            [f"{n} values of {other} {time}" for n, time in zip(counts, times, strict=True)],
            [f"usually under {peak + 1:,.0f}" for peak in np.exp(caps) * stretches],
        )
