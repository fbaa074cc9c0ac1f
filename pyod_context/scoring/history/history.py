"""All that a detector with `time=` learns of time, and the one way from events to their scores."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pyod_context.scoring.history.memory import EVER, NO_KEY, Fading, Memory, Snapshot
from pyod_context.scoring.history.signals import Signals, TailScale
from pyod_context.scoring.history.tracks import (
    EVERYONE,
    Events,
    Track,
    identify,
    key_of,
    read_events,
)
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN
from pyod_context.table.frames import Name
from pyod_context.table.schema import Schema
from pyod_context.table.time import Timeline, tidy

_EVENTS_AT_ONCE = 2**14
"""Their pasts stay in the processor's cache while they are counted and judged."""

_INCIDENT = 2.0
"""In e-folds beyond the margin: twelve times an actor's usual peak, which few normal rows reach."""


@stored("history")
@dataclass(frozen=True)
class History:
    """A `Memory` is the only thing that its methods change. Without one, events see the end of
    training.

    Attributes
    ----------
    followed
        The categories behind `Events.ids`.
    duration
        How long training lasted.
    remembered
        The memory at the end of training.
    """

    timeline: Timeline
    followed: tuple[Name, ...]
    tracks: tuple[Track, ...]
    fading: Fading
    scale: TailScale
    duration: float
    remembered: Snapshot

    def memory(self, snapshot: Snapshot | None = None) -> Memory:
        return Memory(self.fading, self.remembered if snapshot is None else snapshot)

    def events(self, schema: Schema, frame: pd.DataFrame, own: np.ndarray) -> Events:
        return read_events(schema, self.timeline, self.followed, frame, own)

    def score_record(
        self,
        schema: Schema,
        record: Mapping[Any, object],
        memory: Memory | None,
        graph: Callable[[np.ndarray], list[np.ndarray]],
    ) -> tuple[np.ndarray, "Trace"]:
        """Count and score one row. From its past, the `graph` gives `score`, `alone`, `oddness`."""
        ids = [EVERYONE, *(identify(schema[name], record[name]) for name in self.followed)]
        times = np.array([self.timeline.encode_one(record[self.timeline.name])])
        time = (times := tidy(self.timeline, times)).item()
        places = zip(self.tracks, self.actor_places, self.value_places, strict=True)
        is_replay = time <= self.fading.end
        keys = [key_of(track.number, is_replay, ids[a], ids[v]) for track, a, v in places]
        past, count = (memory or self.memory()).meet(keys, time)
        score, alone, oddness = graph(past)
        count(oddness.item())
        return score, Trace(self, Events(times, np.array([ids]), alone, np.zeros(1)), past)

    def scores(self, events: Events, memory: Memory | None = None) -> np.ndarray:
        """Count the events and score them, holding only a few pasts at a time."""
        scores = events.alone.copy()
        for rows, trace in self._in_order(events, memory):
            scores[rows] = trace.scores
        return scores

    def trace(self, events: Events, memory: Memory | None = None) -> "Trace":
        """Count the events, and keep what went before each."""
        past = np.full((len(events.times), self.width), np.nan, np.float32, order="F")
        for rows, some in self._in_order(events, memory):
            past[rows] = some.past
        return Trace(self, events, past)

    def in_training(self, events: Events) -> np.ndarray:
        """The entries of the events' keys at the end of training: (tracks, n, columns)."""
        keys = self.keys(events, is_replay=False)
        return self.remembered.recall(keys.ravel()).reshape(*keys.shape, self.fading.width)

    def actor_codes(self, events: Events) -> np.ndarray:
        """(n, tracks). An id beyond the vocabulary is unseen."""
        ids = events.ids[:, self.actor_places]
        return np.where(ids < [len(track.usual) for track in self.tracks], ids, UNSEEN)

    def of_actor(self, actor: Name | None) -> Self:
        """With one actor's tracks alone. Their signals need no other actor's events."""
        return replace(self, tracks=tuple(t for t in self.tracks if t.actor == actor))

    @cached_property
    def signals(self) -> Signals:
        return Signals(self.tracks, self.fading, self.scale)

    @property
    def width(self) -> int:
        return self.fading.width * len(self.tracks)

    @cached_property
    def actor_places(self) -> list[int]:
        """For each track, the column of `Events.ids` that has its actor."""
        return [[None, *self.followed].index(track.actor) for track in self.tracks]

    @cached_property
    def value_places(self) -> list[int]:
        return [[None, *self.followed].index(track.value) for track in self.tracks]

    def _in_order(
        self, events: Events, memory: Memory | None
    ) -> Iterator[tuple[np.ndarray, "Trace"]]:
        """Some rows at a time, in order of time, with their trace. A row needs a time for that."""
        memory, order = memory or self.memory(), np.argsort(events.times, kind="stable")
        order = order[: len(order) - np.count_nonzero(np.isnan(events.times))]
        for start in range(0, len(order), _EVENTS_AT_ONCE):
            some = events.take(rows := order[start : start + _EVENTS_AT_ONCE])
            keys = self.keys(some, is_replay=some.times <= self.fading.end)
            past = memory.observe(keys, some.times, self.scale.oddness(some.alone - some.lift))
            yield rows, Trace(self, some, past.reshape(self.width, len(rows)).T)

    def keys(self, events: Events, is_replay: np.ndarray | bool) -> np.ndarray:
        """(tracks, events)."""
        ids = events.ids.T.astype(np.uint64)
        numbers = np.array([[track.number] for track in self.tracks], np.uint64)
        return key_of(numbers, is_replay, ids[self.actor_places], ids[self.value_places])


@dataclass(frozen=True)
class Trace:
    """Events, and the `past` of each: the graph's `history` input."""

    history: History
    events: Events
    past: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, events=self.events.take(rows), past=self.past[rows])

    @cached_property
    def nats(self) -> np.ndarray:
        return self.history.signals(self.history.actor_codes(self.events), self.past)

    def of_signal(self, kind: str) -> np.ndarray:
        """Each event's nats from one kind of signal, over all tracks."""
        return self.nats[:, [s.kind == kind for s in self.history.signals.listed]].sum(axis=1)

    @property
    def scores(self) -> np.ndarray:
        return self.history.signals.scores(self.events.alone, self.nats)

    @property
    def in_incident(self) -> np.ndarray:
        """Whether each is in a burst that no threshold should be set by."""
        return self.of_signal("rate") > self.history.scale.of_burst(np.array(_INCIDENT))

    @property
    def is_late(self) -> np.ndarray:
        """Whether each came after a later event of its first actor."""
        has_actor = self.history.keys(self.events, is_replay=False)[0] != NO_KEY
        has_no_past = np.isnan(self.past[:, EVER * len(self.history.tracks)])
        return has_actor & has_no_past & ~np.isnan(self.events.times)
