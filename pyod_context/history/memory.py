"""Take many events of one track through their entries at once.

The store as events move it on: many at once, or one by way of a graph.
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from pyod_context.history.gaps import Pauses
from pyod_context.history.registers import Count, Ever, Lapse, Layout, Past, Register, Step
from pyod_context.history.store import LAST, OpenTable, Snapshot
from pyod_context.history.tracks import ALL_BITS, NO_KEY
from pyod_context.storage.codec import stored


class Scan:
    """The events that have a key, which come in order of time. They are held in runs of one key.

    Attributes
    ----------
    rows
        Their places among all events.
    before, gaps, is_late
        For each: its key's latest time until then, and what the `Lapse` from that shows.
    """

    def __init__(
        self, table: OpenTable, keys: np.ndarray, times: np.ndarray, patience: float
    ) -> None:
        # Numbered in few bits, keys sort in linear time.
        numbers = pd.factorize(keys)[0].astype(np.min_scalar_type(len(keys)))
        order = np.argsort(numbers, kind="stable")
        self.rows = order[keys[order] != NO_KEY]
        keys, times = keys[self.rows], times[self.rows]
        self._firsts = firsts = np.flatnonzero(keys != np.append(np.uint64(NO_KEY), keys[:-1]))
        sizes = np.diff(firsts, append=len(keys))
        self._table, self._slots, self._lasts = (
            table,
            table.slots_of(keys[firsts]),
            firsts + sizes - 1,
        )
        self._entries = table.recent[self._slots].T
        known = self._entries[LAST].copy()
        is_mistaken = Lapse.of(times[firsts] - known, patience).is_mistaken
        clock = np.fmax(times, np.where(is_mistaken, np.nan, known).repeat(sizes))
        self.before = np.roll(clock, 1)
        self.before[firsts], self._entries[LAST] = known, clock[self._lasts]
        lapse = Lapse.of(times - self.before, patience)
        self.gaps, self.is_late = lapse.gaps(times - self.before), lapse.is_late
        # As (n, 1), and with each register's numbers along memory.
        self._lapse = Lapse(*(part[:, None] for part in lapse))
        self._is_plain = not (self.is_late.any() or is_mistaken.any())

    def advance(self, register: Register, columns: slice, own: Step) -> np.ndarray:
        """Return the register's past for each of `rows`, (n, its numbers): 0 for a late one."""
        firsts, held, spans = self._firsts, self._entries[columns], np.array(register.spans)
        shape = len(spans), len(self.rows)
        keep, add = (x if isinstance(x, float) else x.T.take(self.rows, axis=1).T for x in own)
        if self._is_plain:  # The rule then comes to this, at a third of the cost.
            rates = -1 / spans[:, None]
            left = np.exp(rates * self._lapse.length.T).T if rates.any() else np.ones((1, 1))
            keep = left * keep
        else:
            left = self._lapse.left([register])
            keep, add = self._lapse.step([register], left, Step(keep, add))
            left = left * ~self._lapse.is_late
        kept, added = (
            np.array(np.broadcast_to(np.transpose(x), shape), order="C") for x in (keep, add)
        )
        added[:, firsts] += kept[:, firsts] * held
        kept[:, firsts] = 0
        sums = running_sums(kept, added)
        past = np.roll(sums, 1, axis=1)
        past[:, firsts] = held
        self._entries[columns] = sums[:, self._lasts]
        return past.T * left

    def close(self) -> None:
        self._table.recent[self._slots] = self._entries.T


def running_sums(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """s[i] = kept[i] * s[i - 1] + added[i] along each row, in place of `added`.

    Two steps make one of the same form. So the odd places are a problem of half the size, and the
    even ones follow from them.
    """
    if kept[:, 1:].any():
        even, odd = np.s_[:, :-1:2], np.s_[:, 1::2]
        added[odd] = running_sums(kept[odd] * kept[even], added[odd] + kept[odd] * added[even])
        added[:, 2::2] += kept[:, 2::2] * added[:, 1:-1:2]
    return added


_EVENTS_BETWEEN_TRIMS = 2**18
"""A trim copies every entry, which then costs an event under a microsecond. It goes by the count
of events, so that batches of any size forget alike."""


@stored("fading")
@dataclass(frozen=True)
class Fading:
    """The log's measures of time.

    Attributes
    ----------
    spans
        Rising. Counts fade over each.
    streak_span
        The one of them in which a typical actor has some sixteen events.
    end
        Of training.
    patience
        An event that is later in coming than this shows that its key's latest time was a mistake.
    longest_lull
        A longer time without any event is a pause. Without actors, none is.
    usual_lull
        A shorter time without any event makes no stray of the next. It is 0 if unknown.
    """

    spans: tuple[float, ...]
    streak_span: float
    end: float
    patience: float
    longest_lull: float = math.inf
    usual_lull: float = 0.0


class Graph(Protocol):
    """It follows `rule.advance` for the event in its arrays, and gives the new entries first."""

    times: np.ndarray
    entries: np.ndarray

    def __call__(self) -> np.ndarray: ...


class Memory:
    """A snapshot, which it never changes, and the entries that events have changed since.

    A late event has no past, since its key's entry holds later events by then. But late events are
    also counted apart, in a lane under the key's inverse, and see those counts. So a delayed burst
    still shows, and so does one that follows an event dated in the future.
    """

    _pauses: Pauses

    def __init__(self, layout: Layout, fading: Fading, snapshot: Snapshot) -> None:
        self._layout, self._fading, self.n_late = layout, fading, 0
        self._start_from(snapshot)

    @property
    def latest(self) -> float:
        return self._pauses.latest

    def fork(self) -> "Memory":
        """One that starts from here and leaves this one as it is, for as long as this one rests."""
        fork = copy(self)
        fork._tables = {width: OpenTable(table) for width, table in self._tables.items()}
        fork._n_events = 0
        return fork

    @property
    def room(self) -> int:
        """How many events may be observed at once."""
        return _EVENTS_BETWEEN_TRIMS - self._n_events % _EVENTS_BETWEEN_TRIMS

    def observe(self, keys: np.ndarray, past: Past) -> None:
        """Count events that are in order of time, and fill in their past. `keys` is (tracks, n)."""
        layout, times = self._layout, past.events.times
        self._note(times)
        scans = [
            self._scan(track.number, own, times)
            for track, own in zip(layout.tracks, keys, strict=True)
        ]
        for track, scan in zip(layout.tracks, scans, strict=True):
            past.gap(track)[scan.rows, 0] = scan.gaps
            past.paused(track)[scan.rows, 0] = self._pauses.between(scan.before, times[scan.rows])
        for register in layout.registers:
            scan = scans[register.track.number]
            found = scan.advance(register, layout.in_entry[register], register.step(past))
            if isinstance(register, Ever):
                found[scan.is_late] = np.nan
            for column, values in zip(past[register].T, found.T, strict=True):
                column[scan.rows] = values
        for number, scan in enumerate(scans):
            scan.close()
            if len(late := scan.rows[scan.is_late]):
                self._observe_late(number, keys[number], late, past)
        self.n_late += int(scans[0].is_late.sum())
        self._pass(len(times))

    def last_of(self, key: int) -> float:
        """The latest time of a key on the first track."""
        return self._tables[self._layout.entry_widths[0]].recall_one(key).item(LAST)

    def meet(self, keys: list[int], time: float, graph: Graph) -> np.ndarray:
        """Count one event, and return the graph's other outputs."""
        entries, lasts, places = graph.entries, [math.nan] * len(keys), []
        entries.fill(math.nan)
        for number, key in enumerate(keys if time == time else ()):
            if key != NO_KEY:
                width, columns, late_columns = self._layout.in_graph[number]
                table = self._tables[width]
                places.append((table, slot := table.slot_of(key), columns))
                entries[columns] = table.recent[slot]
                lasts[number] = last = entries.item(columns.start + LAST)
                if 0 < last - time <= self._fading.patience:
                    self.n_late += not number
                    places.append((table, slot := table.slot_of(key ^ ALL_BITS), late_columns))
                    entries[late_columns] = table.recent[slot]
        if time == time:
            self._pauses = self._pauses.after_one(time, self._fading.end, self._fading.longest_lull)
        graph.times[:] = time, *self._pauses.since(lasts, time)
        outputs = graph()
        for table, slot, columns in places:
            table.recent[slot] = outputs[columns]
        if time == time:
            self._pass(1)
        return outputs[len(entries) :].copy()

    def snapshot(self) -> Snapshot:
        tables = tuple(table.closed() for table in self._tables.values())
        return Snapshot(tables, self._pauses, self._n_events)

    def settled(self) -> Snapshot:
        """As the end of training: nothing has come since."""
        return replace(self.snapshot().trimmed(), n_events=0)

    def _start_from(self, snapshot: Snapshot) -> None:
        self._tables = {table.width: OpenTable(table) for table in snapshot.tables}
        self._pauses, self._n_events = snapshot.pauses, snapshot.n_events

    def _note(self, times: np.ndarray) -> None:
        self._pauses = self._pauses.after(times, self._fading.end, self._fading.longest_lull)

    def _scan(self, track: int, keys: np.ndarray, times: np.ndarray) -> Scan:
        table = self._tables[self._layout.entry_widths[track]]
        return Scan(table, keys, times, self._fading.patience)

    def _observe_late(self, track: int, keys: np.ndarray, rows: np.ndarray, past: Past) -> None:
        lane = self._scan(track, ~keys[rows], past.events.times[rows])
        for register, columns in self._layout.in_entry.items():
            if isinstance(register, Count) and register.track.number == track:
                past[register][rows[lane.rows]] = lane.advance(
                    register, columns, register.step(past)
                )
        lane.close()

    def _pass(self, n_events: int) -> None:
        self._n_events += n_events
        if not self._n_events % _EVENTS_BETWEEN_TRIMS:
            self._start_from(self.snapshot().trimmed())
