"""Schedule: a burst that is usual for its actor, but not at this time of day."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.peaked import no_peaks
from pyod_context.scoring.history.registers import Past
from pyod_context.scoring.history.seasons import DAY, HOUR, slot_of
from pyod_context.scoring.history.signals.rate import Rate
from pyod_context.scoring.history.wording import Phrases, Wording
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name

_HOURS = 24

_BUSY, _LEAST_DAYS = 8, 4
"""An actor has a schedule if one hour has so many events, and so many times those of its quietest
twelve hours, on so many days."""

_MOST_ACTORS = 2**14
"""Each needs a row for every hour."""


@stored("schedule_of_events")
@dataclass(frozen=True, kw_only=True)
class Schedule(Rate):
    """A rate whose groups are each actor's hours. A job may run an hour early or late."""

    kind: ClassVar = "schedule"

    time: Name
    n_actors: int

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        actors, spans = log.actors[log.first.actor], log.fading.spans
        if not log.is_dated or spans[0] > HOUR or not actors.max() < _MOST_ACTORS:
            return
        hours = log.cells[log.time] // HOUR
        counts = hours.groupby([actors, hours % _HOURS, hours]).size()
        means = counts.groupby(level=[0, 1]).sum().unstack(fill_value=0) * DAY / log.duration
        quiet = means.reindex(columns=pd.Index(range(_HOURS), float), fill_value=0).median(axis=1)
        is_busy = counts >= _BUSY * quiet.clip(lower=1).reindex(counts.index, level=0)
        if is_busy.groupby(level=[0, 1]).sum().max() >= _LEAST_DAYS:
            peaks, size = no_peaks(log, spans[:-1]), int(actors.max()) + 1
            yield cls(track=log.first, spans=spans, peaks=peaks, time=log.time, n_actors=size)

    @property
    def columns(self) -> tuple[Name, ...]:
        return (self.time,)

    @property
    def overlaps(self) -> str:
        return f"{self.track.name}: rate"

    def groups(self, past: Past, size: float = np.inf) -> Array:
        hours = slot_of(past.cells(self.time)[:, 0], HOUR, _HOURS)
        return past.codes(self.track.actor, self.n_actors) * _HOURS + hours

    def caps(self, past: Past) -> Array:
        """Only an actor of training has a schedule, and a long span spills over the hours."""
        codes, is_long = past.cells(self.track.actor), np.array(self.spans[:-1]) > HOUR
        caps = super().caps(past) + np.where(is_long, np.inf, 0)
        return np.where((codes > 0) & (codes < self.n_actors), caps, np.inf)

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        return super().counted(past, groups, self.n_actors * _HOURS)

    def baseline(self) -> np.ndarray:
        usual = super().baseline().reshape(self.n_actors, _HOURS, -1)
        nearby = np.max([np.roll(usual, shift, axis=1) for shift in (-1, 0, 1)], axis=0)
        return nearby.reshape(self.n_actors * _HOURS, -1)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        found, expected = super().describe(past, wording)
        return Phrases(found, [f"{words} at this time of day" for words in expected])
