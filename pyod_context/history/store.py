"""The tables that hold entries by key, within a bounded amount of memory.

An entry is the row of floats that is remembered for one key. This module reads only its first two
numbers. A `Snapshot` is the immutable form that is saved, and an `OpenTable` is the mutable overlay
through which `Memory` counts events.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np

from pyod_context.history.gaps import Pauses
from pyod_context.storage.codec import stored

LAST_TIME = 0
"""The column of an entry that holds the time of the key's latest event."""

_N_EVENTS = 1
"""The column of an entry that holds how many events it has counted (the `Ever` register)."""

MAX_KEYS = 2**22
"""The most keys that `Snapshot.trimmed` keeps: enough for a million actors with three pairs
each."""

MAX_NUMBERS = 2**26
"""The most floats that `Snapshot.trimmed` keeps in all entries. They take 512 MiB."""


@stored("entries")
@dataclass(frozen=True)
class EntryTable:
    """An immutable table of sorted uint64 `keys`, with a row of `entries` for each."""

    keys: np.ndarray
    entries: np.ndarray

    @property
    def width(self) -> int:
        return self.entries.shape[1]

    def recall(self, keys: np.ndarray) -> np.ndarray:
        """Return a copy of each key's entry. An unknown key has a NaN time, and registers of 0."""
        indices, is_known = self._find(keys)
        entries = np.tile(self._unknown, (len(keys), 1))
        entries[is_known] = self.entries[indices[is_known]]
        return entries

    def recall_one(self, key: int) -> np.ndarray:
        index = self.keys.searchsorted(np.uint64(key))
        is_known = index < len(self.keys) and self.keys.item(index) == key
        return self.entries[index] if is_known else self._unknown

    @cached_property
    def _unknown(self) -> np.ndarray:
        return np.where(np.arange(self.width) == LAST_TIME, np.nan, 0)

    def updated(self, keys: np.ndarray, entries: np.ndarray) -> Self:
        """Return a copy in which these distinct keys have these entries, whether new or not."""
        order = np.argsort(keys)
        indices, is_known = self._find(keys[order])
        is_new = ~is_known
        new_indices = indices + np.cumsum(is_new) - is_new
        merged = np.insert(self.keys, indices[is_new], keys[order][is_new])
        origins = np.insert(np.arange(len(self.keys)), indices[is_new], 0)
        table = self.entries.take(origins, axis=0) if len(self.keys) else entries.copy()
        table[new_indices] = entries[order]
        return type(self)(merged, table)

    def merged(self, other: Self) -> Self:
        """Merge two tables. For each key the later entry wins, and then that with more events."""
        ours = self.recall(other.keys)
        theirs = other.entries
        keeps_ours = np.where(
            ours[:, LAST_TIME] == theirs[:, LAST_TIME],
            ours[:, _N_EVENTS] > theirs[:, _N_EVENTS],
            ours[:, LAST_TIME] > theirs[:, LAST_TIME],
        )
        return self.updated(other.keys[~keeps_ours], theirs[~keeps_ours])

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each key's insertion index, and whether the key is there."""
        indices = np.searchsorted(self.keys, keys)
        if not len(self.keys):
            return indices, np.zeros(len(keys), bool)
        return indices, self.keys.take(indices, mode="clip") == keys


@stored("remembered")
@dataclass(frozen=True)
class Snapshot:
    """The state of a `Memory` at one moment.

    Attributes
    ----------
    tables
        One table for each width of entry, narrowest first. Tracks of equal width share a table.
    n_events
        How many events have been counted since training.
    """

    tables: tuple[EntryTable, ...]
    pauses: Pauses = field(default_factory=Pauses)
    n_events: int = 0

    @classmethod
    def empty(cls, widths: Iterable[int]) -> Self:
        return cls(
            tuple(EntryTable(np.zeros(0, np.uint64), np.zeros((0, w))) for w in sorted({*widths}))
        )

    def __getitem__(self, width: int) -> EntryTable:
        return next(table for table in self.tables if table.width == width)

    @property
    def n_keys(self) -> int:
        return sum(len(table.keys) for table in self.tables)

    def merged(self, learned: "Snapshot") -> Self:
        """Merge in the state that an update has `learned`, whose pauses prevail up to its end."""
        tables = tuple(map(EntryTable.merged, self.tables, learned.tables))
        return replace(self, tables=tables, pauses=learned.pauses.followed_by(self.pauses))

    def trimmed(self) -> Self:
        """Return a copy within the size limits, dropping the keys that were silent longest."""
        tables = self.tables
        sizes = [len(table.keys) for table in tables]
        if sum(sizes) > MAX_KEYS or sum(table.entries.size for table in tables) > MAX_NUMBERS:
            last_times = np.concatenate([table.entries[:, LAST_TIME] for table in tables])
            latest = np.argsort(-last_times, kind="stable")[:MAX_KEYS]
            widths = np.repeat([table.width for table in tables], sizes)[latest]
            is_kept = np.zeros(len(last_times), bool)
            is_kept[latest[widths.cumsum() <= MAX_NUMBERS]] = True
            masks = zip(tables, np.split(is_kept, np.cumsum(sizes)[:-1]), strict=True)
            tables = tuple(
                EntryTable(table.keys[kept], table.entries[kept]) for table, kept in masks
            )
        return replace(self, tables=tables, pauses=self.pauses.trimmed())


class OpenTable:
    """A mutable overlay on a table, which is itself never changed.

    A key's entry is copied on first use into a row (a *slot*) of `recent`, where callers update it
    in place.
    """

    def __init__(self, table: "EntryTable | OpenTable") -> None:
        self._settled = table
        self._slots: dict[int, int] = {}
        self.width: int = table.width
        self.recent = np.zeros((0, self.width))

    def recall(self, keys: np.ndarray) -> np.ndarray:
        slots = self._find(keys)
        entries = self._settled.recall(keys)
        entries[slots >= 0] = self.recent[slots[slots >= 0]]
        return entries

    def slot_of(self, key: int) -> int:
        """Return a key's row in `recent`, copying its entry there on first use."""
        slot = self._slots.get(key)
        if slot is None:
            slot = len(self._slots)
            self._make_room(slot + 1)
            self.recent[slot] = self._settled.recall_one(key)
            self._slots[key] = slot
        return slot

    def recall_one(self, key: int) -> np.ndarray:
        slot = self._slots.get(key)
        return self._settled.recall_one(key) if slot is None else self.recent[slot]

    def slots_of(self, keys: np.ndarray) -> np.ndarray:
        """Return the `slot_of` each of some distinct keys."""
        slots = self._find(keys)
        new = keys[slots < 0]
        if len(new):
            start, stop = len(self._slots), len(self._slots) + len(new)
            self._make_room(stop)
            self.recent[start:stop] = self._settled.recall(new)
            self._slots.update(zip(new.tolist(), range(start, stop), strict=True))
            slots[slots < 0] = np.arange(start, stop)
        return slots

    def closed(self) -> EntryTable:
        """Return an immutable table with all the changes so far."""
        keys = np.fromiter(self._slots, np.uint64, len(self._slots))
        settled = self._settled if isinstance(self._settled, EntryTable) else self._settled.closed()
        return settled.updated(keys, self.recent[: len(keys)])

    def _make_room(self, n_entries: int) -> None:
        if n_entries > len(self.recent):
            self.recent = np.concatenate([self.recent, np.empty((n_entries, self.width))])

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """Return each key's slot, or -1 if it has none yet."""
        return np.fromiter(map(self._slots.get, keys.tolist(), repeat(-1)), np.int64, len(keys))
