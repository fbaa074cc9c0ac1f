"""The mutable state of history: count events into their keys' entries, and report their past.

`History` passes batches to `Memory.observe`, which runs a vectorised `Scan` for each track. A
stream passes single records to `Memory.count_one`, which runs the exported graph. Both follow the
rule in `registers`, and keep the entries in the tables of `store`.

A *track* groups events by an actor, or by an actor and a value. Each group has a key, and its
*entry* is the few running numbers that are remembered of it.
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from pyod_context.history.gaps import Pauses
from pyod_context.history.registers import Count, Ever, Lapse, Layout, Past, Register, Step
from pyod_context.history.store import LAST_TIME, OpenTable, Snapshot
from pyod_context.history.tracks import ALL_BITS, NO_KEY
from pyod_context.storage.codec import stored

_EVENTS_BETWEEN_TRIMS = 2**18
"""The number of events between trims of the entry tables to their size limits. A trim copies every
entry, which at this interval costs under a microsecond per event. The interval is a count of
events, so that the batch size does not affect which keys are dropped."""


@stored("fading")
@dataclass(frozen=True)
class Fading:
    """The time constants of a log, in the units of its time column.

    Attributes
    ----------
    spans
        The spans over which counts fade, in rising order.
    streak_span
        The span in which a typical actor has about sixteen events.
    end
        The time at which training ended.
    patience
        How late an event can be. One that is dated further before its key's latest time shows that
        the latest time was a mistake.
    longest_lull
        The longest gap in the log that is not a pause. It is infinite without an actor column.
    usual_lull
        The longest ordinary gap in the log, or 0 if unknown. An event that follows a shorter gap is
        never taken for misdated.
    """

    spans: tuple[float, ...]
    streak_span: float
    end: float
    patience: float
    longest_lull: float = math.inf
    usual_lull: float = 0.0


class Graph(Protocol):
    """An exported graph that applies `registers.advance` to one event.

    The caller fills in `times` and `entries`. The output starts with the updated entries.
    """

    times: np.ndarray
    entries: np.ndarray

    def __call__(self) -> np.ndarray: ...


class Memory:
    """The entries of all keys: a snapshot, which is never changed, and the changes since.

    An event is *late* if it is dated before its key's latest event. It has no past, since the entry
    already holds later events. But late events are also counted in a *late lane*, a second entry
    under the key's bitwise inverse, and they see the counts there. So a delayed burst still shows,
    as does one that follows an event dated in the future. `n_late` counts those on the first track.
    """

    _pauses: Pauses

    def __init__(self, layout: Layout, fading: Fading, snapshot: Snapshot) -> None:
        self._layout = layout
        self._fading = fading
        self.n_late = 0
        self._start_from(snapshot)

    @property
    def latest(self) -> float:
        """The time of the latest event counted."""
        return self._pauses.latest

    def fork(self) -> "Memory":
        """Return a scratch memory that starts from this one and never changes it.

        The fork shares this memory's tables, so it is valid only until this one counts an event.
        """
        fork = copy(self)
        fork._tables = {width: OpenTable(table) for width, table in self._tables.items()}
        fork._n_events = 0
        return fork

    @property
    def room(self) -> int:
        """The most events that the next `observe` may take, which is the number until a trim."""
        return _EVENTS_BETWEEN_TRIMS - self._n_events % _EVENTS_BETWEEN_TRIMS

    def observe(self, keys: np.ndarray, past: Past) -> None:
        """Count events that are in order of time, and fill in their past. `keys` is (tracks, n)."""
        layout = self._layout
        times = past.events.times
        self._record_pauses(times)
        scans = [
            self._scan(track.number, track_keys, times)
            for track, track_keys in zip(layout.tracks, keys, strict=True)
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
            late = scan.rows[scan.is_late]
            if len(late):
                self._observe_late(number, keys[number], late, past)
        self.n_late += int(scans[0].is_late.sum())
        self._tally_and_trim(len(times))

    def latest_time_of(self, key: int) -> float:
        """Return the latest time of a key on the first track, or NaN if the key is unknown."""
        return self._tables[self._layout.entry_widths[0]].recall_one(key).item(LAST_TIME)

    def count_one(self, keys: list[int], time: float, graph: Graph) -> np.ndarray:
        """Count one event, with a key for each track, by running the graph on its entries.

        Return the graph's outputs that follow the entries. An event whose time is NaN is not
        counted.
        """
        has_time = not math.isnan(time)
        entries = graph.entries
        entries.fill(math.nan)
        last_times = [math.nan] * len(keys)
        fetched = []
        for number, key in enumerate(keys if has_time else ()):
            if key != NO_KEY:
                width, columns, late_columns = self._layout.in_graph[number]
                table = self._tables[width]
                slot = table.slot_of(key)
                fetched.append((table, slot, columns))
                entries[columns] = table.recent[slot]
                last_times[number] = last = entries.item(columns.start + LAST_TIME)
                if 0 < last - time <= self._fading.patience:
                    if number == 0:
                        self.n_late += 1
                    slot = table.slot_of(key ^ ALL_BITS)
                    fetched.append((table, slot, late_columns))
                    entries[late_columns] = table.recent[slot]
        if has_time:
            self._pauses = self._pauses.after_one(time, self._fading.end, self._fading.longest_lull)
        graph.times[:] = time, *self._pauses.since(last_times, time)
        outputs = graph()
        for table, slot, columns in fetched:
            table.recent[slot] = outputs[columns]
        if has_time:
            self._tally_and_trim(1)
        return outputs[len(entries) :].copy()

    def snapshot(self) -> Snapshot:
        tables = tuple(table.closed() for table in self._tables.values())
        return Snapshot(tables, self._pauses, self._n_events)

    def settled(self) -> Snapshot:
        """Return a trimmed snapshot with its count of events reset, to be the end of training."""
        return replace(self.snapshot().trimmed(), n_events=0)

    def _start_from(self, snapshot: Snapshot) -> None:
        self._tables = {table.width: OpenTable(table) for table in snapshot.tables}
        self._pauses, self._n_events = snapshot.pauses, snapshot.n_events

    def _record_pauses(self, times: np.ndarray) -> None:
        self._pauses = self._pauses.after(times, self._fading.end, self._fading.longest_lull)

    def _scan(self, track: int, keys: np.ndarray, times: np.ndarray) -> "Scan":
        table = self._tables[self._layout.entry_widths[track]]
        return Scan(table, keys, times, self._fading.patience)

    def _observe_late(self, track: int, keys: np.ndarray, rows: np.ndarray, past: Past) -> None:
        """Count the late `rows` in their late lanes, and fill in the counts found there."""
        lane = self._scan(track, ~keys[rows], past.events.times[rows])
        for register, columns in self._layout.in_entry.items():
            if isinstance(register, Count) and register.track.number == track:
                past[register][rows[lane.rows]] = lane.advance(
                    register, columns, register.step(past)
                )
        lane.close()

    def _tally_and_trim(self, n_events: int) -> None:
        """Add to the count of events, and trim the tables when that is due."""
        self._n_events += n_events
        if not self._n_events % _EVENTS_BETWEEN_TRIMS:
            self._start_from(self.snapshot().trimmed())


class Scan:
    """One track's update for a batch of events in time order, without a loop over events.

    It groups the events by key and fetches each key's entry. Call `advance` for each register, and
    then `close` to store the entries.

    Attributes
    ----------
    rows
        The indices in the batch of the events that have a key, grouped by key.
    before, gaps, is_late
        For each of `rows`: its key's latest time until then, the gap since, and whether it is late.
    """

    def __init__(
        self, table: OpenTable, keys: np.ndarray, times: np.ndarray, patience: float
    ) -> None:
        # Renumbering the keys as small integers lets NumPy use its linear-time radix sort.
        numbers = pd.factorize(keys)[0].astype(np.min_scalar_type(len(keys)))
        order = np.argsort(numbers, kind="stable")
        self.rows = order[keys[order] != NO_KEY]
        keys, times = keys[self.rows], times[self.rows]
        self._firsts = firsts = np.flatnonzero(keys != np.append(np.uint64(NO_KEY), keys[:-1]))
        sizes = np.diff(firsts, append=len(keys))
        self._lasts = firsts + sizes - 1
        self._table = table
        self._slots = table.slots_of(keys[firsts])
        self._entries = table.recent[self._slots].T
        stored_times = self._entries[LAST_TIME].copy()
        is_mistaken = Lapse.of(times[firsts] - stored_times, patience).is_mistaken
        latest_times = np.fmax(times, np.where(is_mistaken, np.nan, stored_times).repeat(sizes))
        self.before = np.roll(latest_times, 1)
        self.before[firsts] = stored_times
        self._entries[LAST_TIME] = latest_times[self._lasts]
        lapse = Lapse.of(times - self.before, patience)
        self.gaps = lapse.gaps(times - self.before)
        self.is_late = lapse.is_late
        # As (n, 1), to broadcast over a register's numbers.
        self._lapse = Lapse(*(part[:, None] for part in lapse))
        self._is_in_order = not (self.is_late.any() or is_mistaken.any())

    def advance(self, register: Register, columns: slice, step: Step) -> np.ndarray:
        """Apply the events' updates to a register, which has these `columns` of the entry.

        Return the value that each of `rows` found, as (n, width). A late event finds 0.
        """
        firsts = self._firsts
        initial = self._entries[columns]
        spans = np.array(register.spans)
        shape = len(spans), len(self.rows)
        keep, add = (x if isinstance(x, float) else x.T.take(self.rows, axis=1).T for x in step)
        if self._is_in_order:  # `Lapse.step` then reduces to this, at a third of the cost.
            rates = -1 / spans[:, None]
            decay = np.exp(rates * self._lapse.length.T).T if rates.any() else np.ones((1, 1))
            keep = decay * keep
        else:
            decay = self._lapse.left([register])
            keep, add = self._lapse.step([register], decay, Step(keep, add))
            decay = decay * ~self._lapse.is_late
        kept, added = (
            np.array(np.broadcast_to(np.transpose(x), shape), order="C") for x in (keep, add)
        )
        # Each key's first event starts from the stored entry, and not from the previous key's sum.
        added[:, firsts] += kept[:, firsts] * initial
        kept[:, firsts] = 0
        sums = running_sums(kept, added)
        past = np.roll(sums, 1, axis=1)
        past[:, firsts] = initial
        self._entries[columns] = sums[:, self._lasts]
        return past.T * decay

    def close(self) -> None:
        """Write the updated entries back to the table."""
        self._table.recent[self._slots] = self._entries.T


def running_sums(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Solve s[i] = kept[i] * s[i - 1] + added[i] along each row, overwriting `added`.

    Two steps compose into one of the same form. So the odd indices are a problem of half the size,
    and the even ones follow from them.
    """
    if kept[:, 1:].any():
        even, odd = np.s_[:, :-1:2], np.s_[:, 1::2]
        added[odd] = running_sums(kept[odd] * kept[even], added[odd] + kept[odd] * added[even])
        added[:, 2::2] += kept[:, 2::2] * added[:, 1:-1:2]
    return added
