"""One pass (a *walk*) through the training events in time order, to learn the baselines.

`fitting.fit_history` builds a `Walk`, and has a `TrainingLog` run it. A log can be walked all at
once, or some actors at a time, as on Spark. `Walk.added` and `Walk.combined` merge the parts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from pyod_context.history.gaps import Density, Pauses
from pyod_context.history.history import History, Trace
from pyod_context.history.signal import Signal
from pyod_context.history.store import Snapshot
from pyod_context.history.tracks import HASHED, NO_KEY, Events
from pyod_context.model.counts import add_padded
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema


class Stretch(NamedTuple):
    """A chunk of training rows.

    Attributes
    ----------
    row_scores
        The row scores.
    is_judged
        Which rows are kept with their past, to calibrate the signals and set the threshold.
    identifiers
        The ids in the schema's identifier columns.
    """

    rows: Encoded
    times: np.ndarray
    row_scores: np.ndarray
    is_judged: np.ndarray
    identifiers: np.ndarray

    def take(self, rows: np.ndarray) -> "Stretch":
        return Stretch(self.rows.take(rows), *(array[rows] for array in self[1:]))

    def join(self, *others: "Stretch") -> "Stretch":
        rows, *arrays = zip(self, *others, strict=True)
        return Stretch(Encoded.join(*rows), *map(np.concatenate, arrays))


class Walked(NamedTuple):
    """The result of a walk.

    Attributes
    ----------
    histories
        Three uncalibrated histories: learned from all events, from those in the first half of
        training, and from those in the second.
    remembered
        The entries after the last event.
    judged, past
        The events that were marked `is_judged`, and the past of each.
    strays
        The times that were left out as mistakes.
    """

    histories: tuple[History, ...]
    remembered: Snapshot
    judged: Events
    past: np.ndarray
    strays: np.ndarray


@dataclass(frozen=True)
class Walk:
    """A callable that counts training events and learns the signals' baselines from them.

    Attributes
    ----------
    blank
        The history to start from, which has learned nothing.
    bounds
        The first and the last time that is not misdated, as far as a sample tells.
    middle
        The time that divides training into halves.
    """

    schema: Schema
    blank: History
    density: Density
    bounds: tuple[float, float]
    middle: float

    def __call__(self, stretches: Iterable[Stretch], pauses: Pauses | None = None) -> Walked:
        """Count and learn these chunks. For part of a log, pass the whole log's `pauses`."""
        whole = early = late = self.blank
        memory = whole.memory(replace(whole.remembered, pauses=pauses or Pauses()))
        start, end = self.bounds
        judged, strays = [], []
        for rows, times, row_scores, is_judged, identifiers in stretches:
            is_stray = self.density.strays(times, start, end)
            strays.extend(times[is_stray])
            times = np.where(is_stray, np.nan, times)
            events = whole.known_events(self.schema, rows, times, row_scores, identifiers)
            trace = whole.trace(events, memory)
            is_early = times < self.middle
            traces = trace, trace.take(is_early), trace.take(~is_early)
            taken = zip((with_values_counted(whole, events), early, late), traces, strict=True)
            whole, early, late = (
                history.with_arrivals(part).learned(part) for history, part in taken
            )
            end = np.nanmax(times, initial=end)
            judged.append((*events.take(is_judged), trace.past[is_judged]))
        *parts, past = map(np.concatenate, zip(*judged, strict=True))
        histories = whole, early, late
        return Walked(histories, memory.settled(), Events(*parts), past, np.array(strays))

    def added(self, first: Walked, second: Walked) -> Walked:
        """Merge two walks over different actors of one column.

        Only the signals whose track has that actor column are valid in the result.
        """

        def both(one: History, other: History) -> History:
            signals = map(_added, self.blank.signals, one.signals, other.signals)
            value_rows = map(add_padded, one.value_rows, other.value_rows)
            summed = replace(one, signals=(*signals,), value_rows=(*value_rows,))
            # Learning no events recomputes each baseline from the summed statistics.
            return summed.learned(Trace(summed, first.judged.take(slice(0)), first.past[:0]))

        return Walked(
            (*map(both, first.histories, second.histories),),
            first.remembered.merged(second.remembered).trimmed(),
            first.judged.join(second.judged),
            np.vstack([first.past, second.past]),
            np.append(first.strays, second.strays),
        )

    def combined(self, by_actor: dict[Name | None, Walked]) -> Walked:
        """Merge one walk for each actor column, taking each track from its own actor's walk.

        All must have the same judged events in the same order.
        """
        first = next(iter(by_actor.values()))
        layout = self.blank.layout
        past = first.past.copy()
        n_tracks = len(layout.tracks)
        for track in layout.tracks:
            slices = (layout.in_past[r] for r in layout.registers if r.track == track)
            columns = np.r_[track.number, n_tracks + track.number, *slices]
            past[:, columns] = by_actor[track.actor].past[:, columns]

        def history(half: int) -> History:
            actors = enumerate(signal.track.actor for signal in self.blank.signals)
            signals = (by_actor[actor].histories[half].signals[index] for index, actor in actors)
            return replace(first.histories[half], signals=(*signals,))

        # Of a key's entries, the one that has counted all its events wins.
        remembered = reduce(Snapshot.merged, (walked.remembered for walked in by_actor.values()))
        histories = map(history, range(len(first.histories)))
        return first._replace(histories=(*histories,), remembered=remembered.trimmed(), past=past)


@dataclass(frozen=True)
class TrainingLog:
    """The training rows, as `stretches` in time order that can be iterated more than once."""

    stretches: Iterable[Stretch]

    def first(self) -> Stretch:
        return next(iter(self.stretches))

    def judged(self) -> Stretch:
        """Return the rows that are marked `is_judged`, in the order of `Walked.judged`."""
        return Stretch.join(*(stretch.take(stretch.is_judged) for stretch in self.stretches))

    def walked(self, walk: Walk) -> Walked:
        """Run `walk` over all the chunks of training rows."""
        return walk(self.stretches)


def with_values_counted(history: History, events: Events) -> History:
    """Return the history with these events added to its `value_rows`."""
    has_keys = (history.keys(events, is_replay=False) != NO_KEY) & ~np.isnan(events.times)
    counts = []
    for has_key, (_, value_column) in zip(has_keys, history.layout.places, strict=True):
        ids = events.ids[has_key, value_column]
        counts.append(np.bincount(ids[ids < HASHED]))
    return replace(history, value_rows=tuple(map(add_padded, history.value_rows, counts)))


def _added(blank: Signal, first: Signal, second: Signal) -> Signal:
    """Add up, field by field, what two copies of the `blank` signal have learned.

    Fields that are derived from others are wrong until `learned` is called on the result.
    """
    names = (field.name for field in fields(blank))
    triples = {name: [getattr(signal, name) for signal in (blank, first, second)] for name in names}
    return replace(first, **{name: _sum(*values) for name, values in triples.items()})


def _sum(blank: Any, first: Any, second: Any) -> Any:
    """Add two values of a signal's field if it is a statistic. For a setting, return the first.

    The value in the `blank` signal tells which: strings, floats, flags, arrays that start non-zero
    and objects without `+` are settings. Of an integer, only the changes are added.
    """
    if isinstance(blank, tuple):
        return (*map(_sum, blank, first, second),)
    if isinstance(blank, np.ndarray):
        return first if blank.any() else add_padded(*_of_one_width(first, second))
    if isinstance(blank, str | float | bool) or not hasattr(blank, "__add__"):
        return first
    return first + second - blank if isinstance(blank, int) else first + second


def _of_one_width(*tables: np.ndarray) -> Sequence[np.ndarray]:
    """Broadcast tables to the same width. One that has learned nothing may have one column."""
    shape = np.broadcast_shapes(*(table.shape[1:] for table in tables))
    return [np.broadcast_to(table, (len(table), *shape)) for table in tables]
