"""The tables that hold entries by key, within a bounded amount of memory.

An entry is the row of floats that is remembered for one key. This module reads only its first two
numbers. A `Snapshot` is the immutable form that is saved, and a `Pool` is the mutable overlay
through which `Memory` counts events.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.history.gaps import Pauses
from pyod_context.history.tracks import NO_KEY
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
        return self._by_width[width]

    @cached_property
    def _by_width(self) -> dict[int, EntryTable]:
        return {table.width: table for table in self.tables}

    def recall(self, width: int, keys: np.ndarray) -> np.ndarray:
        return self[width].recall(keys)

    def recall_one(self, width: int, key: int) -> np.ndarray:
        return self[width].recall_one(key)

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


NO_ENTRY = 0
"""The offset in a `Pool` that stands for an event without a key. The numbers there are NaN."""


class Pool:
    """A mutable overlay on a snapshot or on another pool, which is itself never changed.

    A key's entry is copied on first use into the flat array `numbers`, where `Engine` updates it in
    place. `address` is that array's address in memory, and changes when the pool grows.

    Attributes
    ----------
    offsets
        For each width of entry, where each key that has been used has its entry in `numbers`.
    """

    def __init__(self, base: "Snapshot | Pool", widths: Iterable[int]) -> None:
        self._base = base
        self.offsets = {width: {NO_KEY: NO_ENTRY} for width in sorted({*widths})}
        self._size = max(self.offsets)
        self.numbers = np.full(self._size, np.nan)
        self.address = self.numbers.ctypes.data

    def offset_of(self, width: int, key: int) -> int:
        """Return the offset of a key's entry, which is copied here on first use."""
        offset = self.offsets[width].get(key)
        if offset is None:
            offset = self.offsets[width][key] = self._append(self._base.recall_one(width, key))
        return offset

    def offsets_of(self, width: int, keys: np.ndarray) -> np.ndarray:
        """Return the `offset_of` each key."""
        indices, distinct = pd.factorize(keys)
        offsets = self._find(width, distinct)
        new = np.flatnonzero(offsets < 0)
        if len(new):
            new = new[np.argsort(distinct[new])]  # Sorted keys are found faster.
            start = self._append(self._base.recall(width, distinct[new]).ravel())
            offsets[new] = start + width * np.arange(len(new))
            pairs = zip(distinct[new].tolist(), offsets[new].tolist(), strict=True)
            self.offsets[width].update(pairs)
        return offsets[indices]

    def recall(self, width: int, keys: np.ndarray) -> np.ndarray:
        """Return a copy of each key's entry."""
        offsets = self._find(width, keys)
        entries = self._base.recall(width, keys)
        entries[offsets >= 0] = self._entries_at(width, offsets[offsets >= 0])
        return entries

    def recall_one(self, width: int, key: int) -> np.ndarray:
        offset = self.offsets[width].get(key)
        if offset is None:
            return self._base.recall_one(width, key)
        return self.numbers[offset : offset + width]

    def tables(self) -> tuple[EntryTable, ...]:
        """Return immutable tables with all the changes so far."""
        base = self._base
        tables = []
        for table in base.tables if isinstance(base, Snapshot) else base.tables():
            offsets = self.offsets[table.width]
            keys = np.fromiter(offsets, np.uint64, len(offsets))
            entries = self._entries_at(table.width, np.fromiter(offsets.values(), np.int64))
            is_counted = ~np.isnan(entries[:, LAST_TIME])
            tables.append(table.updated(keys[is_counted], entries[is_counted]))
        return tuple(tables)

    def _entries_at(self, width: int, offsets: np.ndarray) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(self.numbers, width)[offsets]

    def _append(self, numbers: np.ndarray) -> int:
        """Add some numbers at the end, and return their offset."""
        start = self._size
        self._size += len(numbers)
        if self._size > len(self.numbers):
            grown = np.empty(2 * self._size)
            grown[:start] = self.numbers[:start]
            self.numbers, self.address = grown, grown.ctypes.data
        self.numbers[start : self._size] = numbers
        return start

    def _find(self, width: int, keys: np.ndarray) -> np.ndarray:
        """Return each key's offset, or -1 if it has none yet."""
        offsets = map(self.offsets[width].get, keys.tolist(), repeat(-1))
        return np.fromiter(offsets, np.int64, len(keys))
