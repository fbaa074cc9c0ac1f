"""Go through training's events in order of time: all at once, or some actors at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from pyod_context.history.gaps import Pace, Pauses
from pyod_context.history.history import History, Trace
from pyod_context.history.signal import Signal
from pyod_context.history.store import Snapshot
from pyod_context.history.tracks import HASHED, NO_KEY, Events
from pyod_context.model.counts import add_padded
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema


class Stretch(NamedTuple):
    """Training rows, with their scores by themselves. Those `is_judged` are wanted with a past."""

    rows: Encoded
    times: np.ndarray
    alone: np.ndarray
    is_judged: np.ndarray
    identifiers: np.ndarray

    def take(self, rows: np.ndarray) -> "Stretch":
        return Stretch(self.rows.take(rows), *(array[rows] for array in self[1:]))

    def join(self, *others: "Stretch") -> "Stretch":
        rows, *arrays = zip(self, *others, strict=True)
        return Stretch(Encoded.join(*rows), *map(np.concatenate, arrays))


class Walked(NamedTuple):
    """What some events have taught.

    Attributes
    ----------
    histories
        From all of them, from those in the first half of training, and from the others.
    judged, past
        The events that were wanted, and what each found.
    strays
        The times that were left out.
    """

    histories: tuple[History, ...]
    remembered: Snapshot
    judged: Events
    past: np.ndarray
    strays: np.ndarray


@dataclass(frozen=True)
class Walk:
    """`bounds` are the first and the last time that is no stray, as far as a sample tells."""

    schema: Schema
    blank: History
    pace: Pace
    bounds: tuple[float, float]
    middle: float

    def __call__(self, stretches: Iterable[Stretch], pauses: Pauses | None = None) -> Walked:
        """Events that are only some of the log's must be told its `pauses`."""
        whole = early = late = self.blank
        memory = whole.memory(replace(whole.remembered, pauses=pauses or Pauses()))
        (start, end), wanted, strays = self.bounds, [], []
        for rows, times, alone, is_judged, identifiers in stretches:
            strays.extend(times[is_stray := self.pace.strays(times, start, end)])
            times = np.where(is_stray, np.nan, times)
            events = whole.known_events(self.schema, rows, times, alone, identifiers)
            trace, is_early = whole.trace(events, memory), times < self.middle
            traces = trace, trace.take(is_early), trace.take(~is_early)
            taken = zip((with_values_counted(whole, events), early, late), traces, strict=True)
            whole, early, late = (history.watched(part).learned(part) for history, part in taken)
            end = np.nanmax(times, initial=end)
            wanted.append((*events.take(is_judged), trace.past[is_judged]))
        *parts, past = map(np.concatenate, zip(*wanted, strict=True))
        return Walked(
            (whole, early, late), memory.settled(), Events(*parts), past, np.array(strays)
        )

    def added(self, first: Walked, second: Walked) -> Walked:
        """Of two that had different values of one actor column. Only its signals are right."""

        def both(one: History, other: History) -> History:
            signals = map(_added, self.blank.signals, one.signals, other.signals)
            value_rows = map(add_padded, one.value_rows, other.value_rows)
            summed = replace(one, signals=(*signals,), value_rows=(*value_rows,))
            return summed.learned(Trace(summed, first.judged.take(slice(0)), first.past[:0]))

        return Walked(
            (*map(both, first.histories, second.histories),),
            first.remembered.merged(second.remembered).trimmed(),
            first.judged.join(second.judged),
            np.vstack([first.past, second.past]),
            np.append(first.strays, second.strays),
        )

    def combined(self, by_actor: dict[Name | None, Walked]) -> Walked:
        """Of one for each actor column, all with the same judged events in the same order."""
        first, layout = next(iter(by_actor.values())), self.blank.layout
        past, n_tracks = first.past.copy(), len(layout.tracks)
        for track in layout.tracks:
            own = (layout.in_past[r] for r in layout.registers if r.track == track)
            columns = np.r_[track.number, n_tracks + track.number, *own]
            past[:, columns] = by_actor[track.actor].past[:, columns]

        def history(half: int) -> History:
            actors = enumerate(signal.track.actor for signal in self.blank.signals)
            signals = (by_actor[actor].histories[half].signals[place] for place, actor in actors)
            return replace(first.histories[half], signals=(*signals,))

        # Of a key's entries, the one that has counted all its events wins.
        remembered = reduce(Snapshot.merged, (walked.remembered for walked in by_actor.values()))
        histories = map(history, range(len(first.histories)))
        return first._replace(histories=(*histories,), remembered=remembered.trimmed(), past=past)


@dataclass(frozen=True)
class TrainingLog:
    """The `stretches` come in order of time, as often as they are asked for."""

    stretches: Iterable[Stretch]

    def first(self) -> Stretch:
        return next(iter(self.stretches))

    def judged(self) -> Stretch:
        """In the order of `Walked.judged`."""
        return Stretch.join(*(stretch.take(stretch.is_judged) for stretch in self.stretches))

    def walked(self, walk: Walk) -> Walked:
        return walk(self.stretches)


def with_values_counted(history: History, events: Events) -> History:
    has_keys = (history.keys(events, is_replay=False) != NO_KEY) & ~np.isnan(events.times)
    ids = (events.ids[own, value] for own, (_, value) in zip(has_keys, history.places, strict=True))
    counts = map(add_padded, history.value_rows, (np.bincount(own[own < HASHED]) for own in ids))
    return replace(history, value_rows=tuple(counts))


def _added(blank: Signal, first: Signal, second: Signal) -> Signal:
    """What a signal learns adds up. Whatever it draws from those sums, `learned` draws again."""
    names = (field.name for field in fields(blank))
    triples = {name: [getattr(own, name) for own in (blank, first, second)] for name in names}
    return replace(first, **{name: _sum(*values) for name, values in triples.items()})


def _sum(blank: Any, first: Any, second: Any) -> Any:
    if isinstance(blank, tuple):
        return (*map(_sum, blank, first, second),)
    if isinstance(blank, np.ndarray):
        return first if blank.any() else add_padded(*_of_one_width(first, second))
    if isinstance(blank, str | float | bool) or not hasattr(blank, "__add__"):
        return first
    return first + second - blank if isinstance(blank, int) else first + second


def _of_one_width(*tables: np.ndarray) -> Sequence[np.ndarray]:
    """One that has learned nothing may still have a single column."""
    shape = np.broadcast_shapes(*(table.shape[1:] for table in tables))
    return [np.broadcast_to(table, (len(table), *shape)) for table in tables]
