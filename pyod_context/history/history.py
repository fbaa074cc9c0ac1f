"""What all updates of one fit share, so that a stream can go from one to the next.

All that a detector with `time=` learns of time, and the one way from events to their scores.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array
from pyod_context.history.gaps import Pace
from pyod_context.history.memory import Fading, Memory
from pyod_context.history.registers import Ever, Layout, Past, TailScale
from pyod_context.history.sessions import Sessions
from pyod_context.history.signal import Signal, Wording
from pyod_context.history.signals.counts import Rate
from pyod_context.history.store import Snapshot
from pyod_context.history.tracks import (
    EVERYONE,
    NO_KEY,
    NOBODY,
    Events,
    Track,
    identifiers_in,
    identify,
    identify_all,
    key_of,
)
from pyod_context.review.expectations import Words
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNREADABLE, UNSEEN
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.timeline import Timeline, read_times


@stored("lineage")
@dataclass(frozen=True)
class Lineage:
    """A value that an update learns gets a code, but keeps the id that it had while it was unseen.

    Attributes
    ----------
    digest
        Names the fit. It is empty in a file of an earlier release.
    sizes
        How many codes each category had at the fit.
    aliases
        For each followed category, the ids of its later codes.
    """

    digest: str = ""
    sizes: dict[Name, int] = field(default_factory=dict)
    aliases: dict[Name, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, digest: str, schema: Schema) -> Self:
        return cls(digest, {column.name: column.size for column in schema.categories})

    def following(self, schema: Schema, names: list[Name]) -> Self:
        """With the aliases of a schema that has learned more values."""
        aliases = dict(self.aliases)
        for column in (column for column in schema.categories if column.name in names):
            known = aliases.get(column.name, np.zeros(0, np.int64))
            if new := column.vocabulary[self.sizes[column.name] + len(known) - 1 :]:
                aliases[column.name] = np.append(known, [identify(None, text) for text in new])
        return replace(self, aliases=aliases)

    def ids(self, name: Name | None, ids: np.ndarray) -> np.ndarray:
        """A column of `Events.ids`, as the fit itself would give them."""
        if name is None or (aliases := self.aliases.get(name)) is None:
            return ids
        places = ids - self.sizes[name]
        return np.where(
            (places >= 0) & (places < len(aliases)), aliases.take(places, mode="clip"), ids
        )

    def as_fitted(self, rows: Encoded) -> Encoded:
        """Rows as the fit itself would encode them."""
        sizes = [*self.sizes.values()] or np.inf
        return rows._replace(codes=np.where(rows.codes < sizes, rows.codes, UNSEEN))


_EVENTS_AT_ONCE = 2**15
"""With fewer, a key is fetched more often. With more, their pasts outgrow the processor's cache."""


@stored("history_of_signals")
@dataclass(frozen=True)
class History:
    """A `Memory` is the only thing that its methods change. Without one, events see the end of
    training.

    Attributes
    ----------
    duration
        How long training lasted.
    remembered
        The memory at the end of training.
    value_rows
        For each track: how many training events it had with each code of its value.
    """

    timeline: Timeline
    tracks: tuple[Track, ...]
    signals: tuple[Signal, ...]
    fading: Fading
    scale: TailScale
    duration: float
    remembered: Snapshot
    value_rows: tuple[np.ndarray, ...]
    sessions: Sessions | None = None
    lineage: Lineage = field(default_factory=Lineage)

    @cached_property
    def pace(self) -> Pace:
        return Pace.of(self.timeline, self.duration, self.fading.usual_lull)

    def strays(self, times: np.ndarray) -> np.ndarray:
        """Which of some times are taken for mistakes."""
        return self.pace.strays(times, *self.bounds(times[:0]))

    def bounds(self, times: np.ndarray) -> tuple[float, float]:
        """About when the log began, and when it ends, with these further times."""
        start = self.fading.end - self.duration - np.diff(self.remembered.pauses.bounds).sum()
        return np.fmin.reduce(times, initial=start), np.fmax.reduce(times, initial=self.fading.end)

    def following(self, schema: Schema) -> Self:
        """For a schema that has learned more values."""
        return replace(self, lineage=self.lineage.following(schema, self.followed(schema)))

    @cached_property
    def layout(self) -> Layout:
        registers = [*map(Ever, self.tracks), *(r for s in self.signals for r in s.registers)]
        followed = [name for track in self.tracks for name in (track.actor, track.value)]
        read = [*(t.actor for t in self.tracks), *(n for s in self.signals for n in s.columns)]
        return Layout(
            self.tracks,
            tuple(dict.fromkeys(registers)),
            tuple(dict.fromkeys([None, *followed])),
            tuple(dict.fromkeys(read)),
        )

    def followed(self, schema: Schema) -> list[Name]:
        """The categories behind `Events.ids`: after EVERYONE, and before any identifiers."""
        return [n for n in self.layout.followed if n is not None and n not in schema.identifiers]

    @property
    def names(self) -> list[str]:
        return [signal.name for signal in self.signals]

    @property
    def is_fresh(self) -> np.ndarray:
        """For each signal: whether it takes a fresh chance at every event."""
        return np.array([not signal.is_lasting for signal in self.signals])

    def memory(self, snapshot: Snapshot | None = None) -> Memory:
        return Memory(self.layout, self.fading, self.remembered if snapshot is None else snapshot)

    def cells(self, schema: Schema, rows: Encoded) -> Array:
        """Return the cells as `Events` have them. One that could not be read is missing."""
        flags = rows.codes if schema.categories else np.isnan(rows.numbers)
        everyone = flags[:, :1].astype(np.float64) * 0 + EVERYONE
        columns = (
            everyone if n is None else schema.columns_of(rows, [n]) for n in self.layout.read
        )
        cells = np.hstack([column.astype(np.float64) for column in columns])
        return np.where(cells == UNREADABLE, np.nan, cells)

    def events(self, schema: Schema, frame: pd.DataFrame, own: np.ndarray) -> Events:
        """From a selected frame; and for each of its rows, its `alone`, `lift` and `cells`."""
        ids = [identify_all(schema[name], frame[name]) for name in self.followed(schema)]
        every = np.column_stack(
            [np.full(len(frame), EVERYONE), *ids, identifiers_in(schema, frame)]
        )
        times = read_times(self.timeline, frame[self.timeline.name])
        return Events(times, every, own[:, 2:], own[:, 0], own[:, 1])

    def known_events(
        self,
        schema: Schema,
        rows: Encoded,
        times: np.ndarray,
        alone: np.ndarray,
        identifiers: np.ndarray | None = None,
    ) -> Events:
        """From rows whose values are all in the vocabulary. Kept rows have no `identifiers`."""
        cells = ((schema.cells(rows, n), schema[n].encode_one(None)) for n in self.followed(schema))
        ids = [np.full(len(times), EVERYONE), *(np.where(c == gap, NOBODY, c) for c, gap in cells)]
        if identifiers is None:
            identifiers = np.full((len(times), len(schema.identifiers)), NOBODY)
        return Events(
            times, np.column_stack([*ids, identifiers]), self.cells(schema, rows), alone, 0 * alone
        )

    def nats(self, past: Past) -> Array:
        """What each signal adds: (n, signals)."""
        own = {s.name: s.nats(past).sum(axis=1, keepdims=True) for s in self.signals}
        return np.hstack(
            [
                np.maximum(own[s.name] - own[s.overlaps], 0) if s.overlaps else own[s.name]
                for s in self.signals
            ]
        )

    def total(self, alone: Array, nats: Array) -> Array:
        return alone + nats.sum(axis=1) * self.scale.unit

    def scores(self, events: Events, memory: Memory | None = None, threads: int = 1) -> np.ndarray:
        """Count the events and score them, holding only a few pasts at a time."""
        scores, pasts = events.alone.copy(), self._in_order(events, memory or self.memory())
        if threads > 1 and len(scores) > _EVENTS_AT_ONCE:
            pasts = _counted_ahead(pasts)
        for rows, past in pasts:
            scores[rows] = self.total(past.events.alone, self.nats(past))
        return scores

    def trace(self, events: Events, memory: Memory | None = None) -> "Trace":
        """Count the events, and keep what went before each."""
        past, memory = self._no_past(events).array, memory or self.memory()
        for rows, some in self._in_order(events, memory):
            past[rows] = some.array
        return Trace(self, events, past, memory)

    def n_learned(self, events: Events) -> np.ndarray:
        """How many events each one's keys had at the end of training: (tracks, n)."""
        keys, layout = self.keys(events, is_replay=False), self.layout
        tables = (self.remembered[width] for width in layout.entry_widths)
        both = zip(self.tracks, tables, keys, strict=True)
        return np.array(
            [t.recall(own)[:, layout.in_entry[Ever(track)].start] for track, t, own in both]
        )

    def with_signals(self, change: Callable[[Signal, Past], Signal], trace: "Trace") -> Self:
        """Change each signal, given the events that have a key on its track."""
        pasts = [trace.seen.on(track) for track in self.tracks]
        return replace(self, signals=tuple(change(s, pasts[s.track.number]) for s in self.signals))

    def learned(self, trace: "Trace") -> Self:
        return self.with_signals(lambda signal, past: signal.learned(past), trace)

    def faded(self, shares: Mapping[Name | None, np.ndarray]) -> Self:
        """Given the shares of their pasts to keep, for some actor columns."""
        signals = (
            s.faded(shares[a]) if (a := s.track.actor) in shares else s for s in self.signals
        )
        return replace(self, signals=tuple(signals))

    def watched(self, trace: "Trace") -> Self:
        return self.with_signals(lambda signal, past: signal.watched(past, self.duration), trace)

    def keys(self, events: Events, is_replay: np.ndarray | bool) -> np.ndarray:
        """(tracks, events)."""
        ids, (actors, values) = (
            self.key_ids(events.ids).T.astype(np.uint64),
            np.transpose(self.places),
        )
        numbers = np.arange(len(self.tracks), dtype=np.uint64)[:, None]
        return key_of(numbers, is_replay, ids[actors], ids[values])

    def key_ids(self, ids: np.ndarray) -> np.ndarray:
        """`Events.ids` as keys are made of them."""
        if not self.lineage.aliases:
            return ids
        return np.column_stack([*map(self.lineage.ids, self.layout.followed, ids.T)])

    @cached_property
    def places(self) -> list[tuple[int, int]]:
        """For each track, the columns of `Events.ids` that have its actor and its value."""
        place = self.layout.followed.index
        return [(place(track.actor), place(track.value)) for track in self.tracks]

    def _in_order(self, events: Events, memory: Memory) -> Iterator[tuple[np.ndarray, Past]]:
        """Some rows at a time, in order of time, with their past. A row needs a time for that."""
        order = np.argsort(events.times, kind="stable")
        order = order[: len(order) - np.count_nonzero(np.isnan(events.times))]
        while len(order):
            rows, order = np.split(order, [min(_EVENTS_AT_ONCE, memory.room)])
            past = self._no_past(some := events.take(rows))
            memory.observe(self.keys(some, is_replay=some.times <= self.fading.end), past)
            yield rows, past

    def _no_past(self, events: Events) -> Past:
        array = np.zeros((len(events.times), self.layout.past_width), order="F")
        past = Past(self.layout, self.scale, events, array)
        for track in self.tracks:
            past.gap(track)[:] = past[Ever(track)][:] = np.nan
        return past


def _counted_ahead(pasts: Iterator[tuple[np.ndarray, Past]]) -> Iterator[tuple[np.ndarray, Past]]:
    """A second thread counts the next events while the caller scores these."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, pasts, None)
        while counted := coming.result():
            coming = pool.submit(next, pasts, None)
            yield counted


@dataclass(frozen=True)
class Trace:
    """Events, and the `past` of each, as its history lays that out.

    Attributes
    ----------
    memory
        What has counted them, if it is at hand.
    whole, rows
        If these are some of a call's events: all of those, and the places of these.
    """

    history: History
    events: Events
    past: np.ndarray
    memory: Memory | None = None
    whole: "Trace | None" = None
    rows: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        whole, places = self._origin
        return type(self)(
            self.history, self.events.take(rows), self.past[rows], None, whole, places[rows]
        )

    @property
    def seen(self) -> Past:
        return Past(self.history.layout, self.history.scale, self.events, self.past)

    @cached_property
    def nats(self) -> np.ndarray:
        starts = range(0, max(len(self.past), 1), _EVENTS_AT_ONCE)
        parts = (self.seen.take(slice(start, start + _EVENTS_AT_ONCE)) for start in starts)
        return np.vstack([*map(self.history.nats, parts)])

    def of_signal(self, kind: str) -> np.ndarray:
        """Each event's nats from one kind of signal, over all tracks."""
        return self.nats[:, [signal.kind == kind for signal in self.history.signals]].sum(axis=1)

    @property
    def scores(self) -> np.ndarray:
        return self.history.total(self.events.alone, self.nats)

    @property
    def in_incident(self) -> np.ndarray:
        """Whether each is in a burst that no threshold should be set by."""
        rates = (signal for signal in self.history.signals if isinstance(signal, Rate))
        return np.any([rate.is_incident(self.seen) for rate in rates], axis=0)

    @property
    def is_late(self) -> np.ndarray:
        """Whether each came after a later event of its first actor."""
        has_actor = self.history.keys(self.events, is_replay=False)[0] != NO_KEY
        has_no_past = np.isnan(self.seen[Ever(self.history.tracks[0])][:, 0])
        return has_actor & has_no_past & ~np.isnan(self.events.times)

    def describe(self, place: int, schema: Schema, frame: pd.DataFrame) -> Words:
        """The signal at a place, in words. The selected `frame` has these events."""
        history, signal, (whole, rows) = self.history, self.history.signals[place], self._origin
        times, track = whole.events.times, signal.track
        keys = history.keys(whole.events, is_replay=times <= history.fading.end)
        wording = Wording(schema, history.timeline, frame, rows, keys, whole.seen)
        found, expected = signal.describe(self.seen, wording)
        parts = found, wording.naming("with", track.value), wording.naming("for", track.actor)
        return Words(
            [*map("".join, zip(*parts, strict=True))], expected, [track.actor] * len(frame)
        )

    @property
    def _origin(self) -> tuple["Trace", np.ndarray]:
        if self.whole is None or self.rows is None:
            return self, np.arange(len(self.past))
        return self.whole, self.rows
