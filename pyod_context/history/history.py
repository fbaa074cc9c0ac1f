"""`History`: all that a detector with `time=` has learned about time, and how it scores events.

`fitting.fit_history` builds it. To score, it turns rows into `Events`, has a `Memory` count them
and fill in their `Past`, and adds its signals' nats to their row scores. A `Trace` keeps those
pasts for reasons and for learning. `Lineage` keeps keys the same from one update to the next.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array
from pyod_context.history.engine import SignalKernel
from pyod_context.history.gaps import Density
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
from pyod_context.tables.threads import map_ahead
from pyod_context.tables.timeline import Timeline, is_in_order, tidy


@stored("lineage")
@dataclass(frozen=True)
class Lineage:
    """What all updates of one fit share, so that a stream's state stays valid across them.

    An unseen value's id is a hash. When an update learns the value it gets a code, but its keys
    must still be made from that hash.

    Attributes
    ----------
    digest
        Identifies the fit. It is empty in a file of an earlier release.
    sizes
        How many codes each category had at the fit.
    aliases
        For each category that a track groups by, the hashed ids of the codes added since the fit.
    """

    digest: str = ""
    sizes: dict[Name, int] = field(default_factory=dict)
    aliases: dict[Name, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, digest: str, schema: Schema) -> Self:
        return cls(digest, {column.name: column.size for column in schema.categories})

    def with_schema(self, schema: Schema, names: list[Name]) -> Self:
        """Return a copy with aliases for the values that `schema` has added to these columns."""
        aliases = dict(self.aliases)
        for column in schema.categories:
            if column.name not in names:
                continue
            known = aliases.get(column.name, np.zeros(0, np.int64))
            if new := column.vocabulary[self.sizes[column.name] + len(known) - 1 :]:
                aliases[column.name] = np.append(known, [identify(None, text) for text in new])
        return replace(self, aliases=aliases)

    def ids(self, name: Name | None, ids: np.ndarray) -> np.ndarray:
        """Return a column of `Events.ids` with aliases for the codes added since the fit."""
        if name is None or name not in self.aliases:
            return ids
        aliases = self.aliases[name]
        offsets = ids - self.sizes[name]
        has_alias = (offsets >= 0) & (offsets < len(aliases))
        return np.where(has_alias, aliases.take(offsets, mode="clip"), ids)

    def aliases_by_code(self, name: Name) -> dict[int, int]:
        """Return the alias of each code that was added to a category since the fit."""
        return dict(enumerate(self.aliases[name].tolist(), self.sizes[name]))

    def as_fitted(self, rows: Encoded) -> Encoded:
        """Return the rows with each code added since the fit replaced by UNSEEN."""
        sizes = [*self.sizes.values()] or np.inf
        return rows._replace(codes=np.where(rows.codes < sizes, rows.codes, UNSEEN))


_Counted = tuple[np.ndarray | slice, Past]
"""The positions of a batch of events in their table, and the past that they found."""

EVENTS_AT_ONCE = 2**14
"""The batch size. Larger ones outgrow the CPU's cache, and keep threads waiting for each other."""


@stored("history_of_signals")
@dataclass(frozen=True)
class History:
    """The fitted tracks and signals, and the entries as they were at the end of training.

    It is immutable: scoring changes only the `Memory` that is passed in. Without one, each call
    starts from the end of training.

    Attributes
    ----------
    timeline
        The time column, and how to read it.
    fading
        The spans, and the other time constants.
    scale
        The conversion between nats and row scores.
    duration
        How long training lasted.
    remembered
        The entries at the end of training.
    value_rows
        For each track: how many training events had each code of its `value` column.
    sessions
        The model of whole sessions, if the log has any.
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
    def density(self) -> Density:
        return Density.of(self.timeline, self.duration, self.fading.usual_lull)

    def strays(self, times: np.ndarray) -> np.ndarray:
        """Return which times are so far from the training log that they count as mistakes."""
        return self.density.strays(times, *self.bounds(times[:0]))

    def bounds(self, times: np.ndarray) -> tuple[float, float]:
        """Return the approximate start and the end of the log, widened to cover `times`."""
        start = self.fading.end - self.duration - np.diff(self.remembered.pauses.bounds).sum()
        return np.fmin.reduce(times, initial=start), np.fmax.reduce(times, initial=self.fading.end)

    def with_schema(self, schema: Schema) -> Self:
        """Return a copy whose keys stay the same under a schema that has learned more values."""
        return replace(self, lineage=self.lineage.with_schema(schema, self.followed(schema)))

    @cached_property
    def layout(self) -> Layout:
        """The layout of the tracks' `Ever` counts and of the signals' registers, each kept once."""
        registers = [*map(Ever, self.tracks), *(r for s in self.signals for r in s.registers)]
        followed = [name for track in self.tracks for name in (track.actor, track.value)]
        read = [*(t.actor for t in self.tracks), *(n for s in self.signals for n in s.columns)]
        return Layout(
            self.tracks,
            tuple(dict.fromkeys(registers)),
            tuple(dict.fromkeys([None, *followed])),
            tuple(dict.fromkeys(read)),
            self.fading.late_by_arrival,
        )

    def followed(self, schema: Schema) -> list[Name]:
        """Return the categories in `Events.ids`, which lie between EVERYONE and any identifiers."""
        return [n for n in self.layout.followed if n is not None and n not in schema.identifiers]

    @property
    def names(self) -> list[str]:
        """The name of each signal."""
        return [signal.name for signal in self.signals]

    @property
    def is_independent(self) -> np.ndarray:
        """For each signal, whether successive events are independent trials: not `is_lasting`."""
        return np.array([not signal.is_lasting for signal in self.signals])

    def memory(self, snapshot: Snapshot | None = None, *, compiles: bool = True) -> Memory:
        """Return a new memory that starts from `snapshot`, or from the end of training."""
        snapshot = self.remembered if snapshot is None else snapshot
        return Memory(self.layout, self.fading, snapshot, compiles=compiles)

    def cells(self, schema: Schema, rows: Encoded) -> Array:
        """Return the columns that signals read, as `Events.cells`. Unreadable cells are NaN."""

        def column(name: Name | None) -> Array:
            if name is not None:
                return schema.columns_of(rows, [name]).astype(np.float64)
            # The constant column is derived from an input, so that a graph knows its length.
            template = rows.codes if schema.categories else np.isnan(rows.numbers)
            return template[:, :1].astype(np.float64) * 0 + EVERYONE

        cells = np.hstack([*map(column, self.layout.read)])
        return np.where(cells == UNREADABLE, np.nan, cells)

    def shares_times_with(self, schema: Schema) -> bool:
        """Return whether the schema encodes the time as the timeline does, so once is enough."""
        return self.timeline == schema[self.timeline.name]

    def events(
        self,
        schema: Schema,
        frame: pd.DataFrame,
        rows: Encoded,
        row_scores: np.ndarray,
        lift: np.ndarray,
    ) -> Events:
        """Build events from a selected frame, and from its encoded `rows`."""
        followed = self.followed(schema)
        ids = np.empty((len(row_scores), 1 + len(followed) + len(schema.identifiers)), np.int64)
        ids[:, 0] = EVERYONE
        for index, name in enumerate(followed, 1):
            ids[:, index] = identify_all(schema[name], frame, schema.cells(rows, name))
        if schema.identifiers:
            ids[:, 1 + len(followed) :] = identifiers_in(schema, frame)
        if self.shares_times_with(schema):
            times = rows.numbers[:, schema.index_of(self.timeline.name)]
        else:
            times = self.timeline.encode(frame[self.timeline.name])
        return Events(tidy(self.timeline, times), ids, self.cells(schema, rows), row_scores, lift)

    def known_events(
        self,
        schema: Schema,
        rows: Encoded,
        times: np.ndarray,
        row_scores: np.ndarray,
        identifiers: np.ndarray | None = None,
    ) -> Events:
        """Build events from encoded rows whose values are all in the vocabulary.

        Rows that were kept for updates have no `identifiers`, so they get NOBODY.
        """
        ids = [np.full(len(times), EVERYONE)]
        for name in self.followed(schema):
            codes = schema.cells(rows, name)
            is_missing = codes == schema[name].encode_one(None)
            ids.append(np.where(is_missing, NOBODY, codes))
        if identifiers is None:
            identifiers = np.full((len(times), len(schema.identifiers)), NOBODY)
        all_ids = np.column_stack([*ids, identifiers])
        return Events(times, all_ids, self.cells(schema, rows), row_scores, 0 * row_scores)

    def nats(self, past: Past) -> Array:
        """Return the nats that each signal adds to each event, as (n, signals).

        A signal that `overlaps` another adds only what it has beyond that one.
        """
        raw = {s.name: s.nats(past).sum(axis=1, keepdims=True) for s in self.signals}
        added = [
            s.beyond(raw[s.name], raw[s.overlaps]) if s.overlaps else raw[s.name]
            for s in self.signals
        ]
        return np.hstack(added)

    def nats_for(self, past: Past, memory: Memory | None) -> np.ndarray:
        """Return the `nats` of events that `memory` counted, by machine code if it allows that."""
        found = self._signal_kernel(self.nats, past) if memory and memory.compiles else None
        if found is not None:
            return found
        by_column = np.asfortranarray(past.array)  # Signals read whole columns.
        return self.nats(replace(past, array=by_column))

    @cached_property
    def _signal_kernel(self) -> SignalKernel:
        return SignalKernel()

    def total(self, row_scores: Array, nats: Array) -> Array:
        """Return the final scores: the row scores plus the signals' nats in score units."""
        return row_scores + nats.sum(axis=1) * self.scale.unit

    def scores(self, events: Events, memory: Memory | None = None) -> np.ndarray:
        """Count the events into `memory` and return their scores, keeping one batch at a time."""
        memory = memory or self.memory()
        return self._scores_of(events, self._count_batches(events, memory), memory)

    def scores_of_blocks(self, blocks: Iterable[Events], memory: Memory) -> np.ndarray:
        """Return the `scores` of blocks that follow each other in time, counted on a new thread."""

        def count(events: Events) -> tuple[Events, list[_Counted]]:
            return events, [*self._count_batches(events, memory)]

        counted = map_ahead(count, blocks, threads=1)
        return np.concatenate([self._scores_of(*block, memory) for block in counted])

    def trace(self, events: Events, memory: Memory | None = None) -> "Trace":
        """Count the events into `memory`, and return them with the past of each."""
        array = np.zeros((len(events.times), self.layout.past_width), order="F")
        past = Past(self.layout, self.scale, events, array)
        for track in self.tracks:  # An event without a time keeps this blank past.
            past.gap(track)[:] = past[Ever(track)][:] = np.nan
        memory = memory or self.memory()
        for rows, batch in self._count_batches(events, memory):
            array[rows] = batch.array
        return Trace(self, events, array, memory)

    def n_learned(self, events: Events) -> np.ndarray:
        """Return how many events each event's keys had at the end of training, as (tracks, n)."""
        counts = []
        for track, keys in zip(self.tracks, self.keys(events, is_replay=False), strict=True):
            indices, distinct = pd.factorize(keys)
            entries = self.remembered[self.layout.entry_widths[track.number]].recall(distinct)
            counts.append(entries[indices, self.layout.in_entry[Ever(track)].start])
        return np.array(counts)

    def with_signals(self, change: Callable[[Signal, Past], Signal], trace: "Trace") -> Self:
        """Replace each signal by `change(signal, past)`, given the events on its track."""
        pasts = [trace.as_past.on(track) for track in self.tracks]
        return replace(self, signals=tuple(change(s, pasts[s.track.number]) for s in self.signals))

    def learned(self, trace: "Trace") -> Self:
        """Return a copy with these events added to every signal's baseline."""
        return self.with_signals(lambda signal, past: signal.learned(past), trace)

    def decayed(self, shares: Mapping[Name | None, np.ndarray]) -> Self:
        """Return a copy that down-weights what it has learned of some actors.

        `shares` maps an actor column to the share to keep for each of its codes.
        """
        signals = (
            s.decayed(shares[s.track.actor]) if s.track.actor in shares else s for s in self.signals
        )
        return replace(self, signals=tuple(signals))

    def with_arrivals(self, trace: "Trace") -> Self:
        """Return a copy with `Signal.with_arrivals` applied to every signal, for these events."""
        return self.with_signals(
            lambda signal, past: signal.with_arrivals(past, self.duration), trace
        )

    def keys(self, events: Events, is_replay: np.ndarray | bool) -> np.ndarray:
        """Return each event's key on each track, as (tracks, n). `key_of` explains replays."""
        ids = self.key_ids(events.ids).T.astype(np.uint64)
        actors, values = np.transpose(self.layout.places)
        numbers = np.arange(len(self.tracks), dtype=np.uint64)[:, None]
        return key_of(numbers, is_replay, ids[actors], ids[values])

    def key_ids(self, ids: np.ndarray) -> np.ndarray:
        """Return `Events.ids` with the lineage's aliases applied, ready to be hashed into keys."""
        if not self.lineage.aliases:
            return ids
        return np.column_stack([*map(self.lineage.ids, self.layout.followed, ids.T)])

    def _scores_of(self, events: Events, batches: Iterable[_Counted], memory: Memory) -> np.ndarray:
        scores = events.row_scores.copy()
        for rows, past in batches:
            scores[rows] = self.total(past.events.row_scores, self.nats_for(past, memory))
        return scores

    def _count_batches(self, events: Events, memory: Memory) -> Iterator[_Counted]:
        """Count the events in time order, and yield the rows and the past of each batch.

        Events without a time are skipped.
        """
        times = events.times
        order = None if is_in_order(times) else np.argsort(times, kind="stable")
        n_timed = len(times) if order is None else int(np.count_nonzero(~np.isnan(times)))
        start = 0
        while start < n_timed:
            stop = min(start + EVENTS_AT_ONCE, start + memory.room, n_timed)
            rows = slice(start, stop) if order is None else order[start:stop]
            batch = events.take(rows)
            yield rows, memory.observe(self.key_ids(batch.ids), batch, self.scale)
            start = stop


@dataclass(frozen=True)
class Trace:
    """Events that have been counted, with the past of each, for reasons and for learning.

    Attributes
    ----------
    past : (n, `Layout.past_width`)
        The bare array. `as_past` wraps it as a `Past`.
    memory
        The memory that counted them, if it is available.
    whole, rows
        For a subset made by `take`: the trace of the whole call, and these events' indices in it.
    """

    history: History
    events: Events
    past: np.ndarray
    memory: Memory | None = None
    whole: "Trace | None" = None
    rows: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        whole, indices = self._origin
        events = self.events.take(rows)
        return type(self)(self.history, events, self.past[rows], None, whole, indices[rows])

    @property
    def as_past(self) -> Past:
        """The events' `Past`, as signals read it."""
        return Past(self.history.layout, self.history.scale, self.events, self.past)

    @cached_property
    def nats(self) -> np.ndarray:
        """The nats that each signal adds to each event, as (n, signals)."""
        starts = range(0, max(len(self.past), 1), EVENTS_AT_ONCE)
        parts = (self.as_past.take(slice(start, start + EVENTS_AT_ONCE)) for start in starts)
        return np.vstack([self.history.nats_for(part, self.memory) for part in parts])

    def of_signal(self, kind: str) -> np.ndarray:
        """Return each event's nats from one kind of signal, summed over all tracks."""
        return self.nats[:, [signal.kind == kind for signal in self.history.signals]].sum(axis=1)

    @property
    def scores(self) -> np.ndarray:
        return self.history.total(self.events.row_scores, self.nats)

    @property
    def in_incident(self) -> np.ndarray:
        """Whether each event is in a burst so large that the threshold should ignore it."""
        rates = (signal for signal in self.history.signals if isinstance(signal, Rate))
        return np.any([rate.is_incident(self.as_past) for rate in rates], axis=0)

    @property
    def is_late(self) -> np.ndarray:
        """Whether each event arrived after a later-dated event of its first actor."""
        has_actor = self.history.keys(self.events, is_replay=False)[0] != NO_KEY
        has_no_past = np.isnan(self.as_past[Ever(self.history.tracks[0])][:, 0])
        return has_actor & has_no_past & ~np.isnan(self.events.times)

    def describe(
        self, index: int, schema: Schema, values_of: Callable[[Name], np.ndarray]
    ) -> Words:
        """Describe what signal `index` found in each event. `values_of` is as in `Wording`."""
        history = self.history
        signal = history.signals[index]
        track = signal.track
        whole, rows = self._origin
        wording = Wording(schema, history.timeline, values_of, rows, whole._keys, whole.as_past)
        found, expected = signal.describe(self.as_past, wording)
        parts = found, wording.naming("with", track.value), wording.naming("for", track.actor)
        sentences = [*map("".join, zip(*parts, strict=True))]
        return Words(sentences, expected, [track.actor] * len(rows))

    @cached_property
    def _keys(self) -> np.ndarray:
        """The key under which each event was counted on each track, as (tracks, n)."""
        history = self.history
        return history.keys(self.events, is_replay=self.events.times <= history.fading.end)

    @property
    def _origin(self) -> tuple["Trace", np.ndarray]:
        """The trace of the whole call, and these events' indices in it."""
        if self.whole is None or self.rows is None:
            return self, np.arange(len(self.past))
        return self.whole, self.rows
