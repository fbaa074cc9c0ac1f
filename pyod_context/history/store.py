"""Entries by key, in bounded memory. It knows only the first two numbers of an entry."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np

from pyod_context.history.gaps import Pauses
from pyod_context.storage.codec import stored

LAST, _N_EVENTS = 0, 1
"""The columns of an entry that hold its latest time, and how many events it has counted."""

MOST_KEYS, MOST_NUMBERS = 2**22, 2**26
"""The keys are enough for a million actors with three pairs each. The numbers take 512 MiB."""


@stored("entries")
@dataclass(frozen=True)
class EntryTable:
    """Sorted uint64 keys, and a row of `entries` for each."""

    keys: np.ndarray
    entries: np.ndarray

    @property
    def width(self) -> int:
        return self.entries.shape[1]

    def recall(self, keys: np.ndarray) -> np.ndarray:
        """Each key's entry. An unknown key has no latest time, and registers of 0."""
        places, is_known = self._find(keys)
        entries = np.tile(self._unknown, (len(keys), 1))
        entries[is_known] = self.entries[places[is_known]]
        return entries

    def recall_one(self, key: int) -> np.ndarray:
        place = self.keys.searchsorted(np.uint64(key))
        is_known = place < len(self.keys) and self.keys.item(place) == key
        return self.entries[place] if is_known else self._unknown

    @cached_property
    def _unknown(self) -> np.ndarray:
        return np.where(np.arange(self.width) == LAST, np.nan, 0)

    def updated(self, keys: np.ndarray, entries: np.ndarray) -> Self:
        order = np.argsort(keys)
        places, is_known = self._find(keys[order])
        is_new = ~is_known
        moved = places + np.cumsum(is_new) - is_new
        merged = np.insert(self.keys, places[is_new], keys[order][is_new])
        origins = np.insert(np.arange(len(self.keys)), places[is_new], 0)
        table = self.entries.take(origins, axis=0) if len(self.keys) else entries.copy()
        table[moved] = entries[order]
        return type(self)(merged, table)

    def merged(self, other: Self) -> Self:
        """With the later entry for each key. Of two as late, that which has counted more events."""
        own, others = self.recall(other.keys), other.entries
        is_later = np.where(
            own[:, LAST] == others[:, LAST],
            own[:, _N_EVENTS] > others[:, _N_EVENTS],
            own[:, LAST] > others[:, LAST],
        )
        return self.updated(other.keys[~is_later], others[~is_later])

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self.keys, keys)
        if not len(self.keys):
            return places, np.zeros(len(keys), bool)
        return places, self.keys.take(places, mode="clip") == keys


@stored("remembered")
@dataclass(frozen=True)
class Snapshot:
    """A table for each width of entry, the narrowest first, after `n_events` since training."""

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
        """With what an update has `learned`, which knows best of the pauses up to its own end."""
        tables = tuple(map(EntryTable.merged, self.tables, learned.tables))
        return replace(self, tables=tables, pauses=learned.pauses.then(self.pauses))

    def trimmed(self) -> Self:
        """Without the keys that have been silent longest, if there are too many."""
        tables, sizes = self.tables, [len(table.keys) for table in self.tables]
        if sum(sizes) > MOST_KEYS or sum(table.entries.size for table in tables) > MOST_NUMBERS:
            lasts = np.concatenate([table.entries[:, LAST] for table in tables])
            latest = np.argsort(-lasts, kind="stable")[:MOST_KEYS]
            widths = np.repeat([table.width for table in tables], sizes)[latest]
            is_kept = np.zeros(len(lasts), bool)
            is_kept[latest[widths.cumsum() <= MOST_NUMBERS]] = True
            masks = zip(tables, np.split(is_kept, np.cumsum(sizes)[:-1]), strict=True)
            tables = tuple(
                EntryTable(table.keys[kept], table.entries[kept]) for table, kept in masks
            )
        return replace(self, tables=tables, pauses=self.pauses.trimmed())


class OpenTable:
    """A table, which it never changes, and the `recent` entries that have been taken from it."""

    def __init__(self, table: "EntryTable | OpenTable") -> None:
        self._settled, self._slots = table, dict[int, int]()
        self.width: int = table.width
        self.recent = np.zeros((0, self.width))

    def recall(self, keys: np.ndarray) -> np.ndarray:
        slots, entries = self._find(keys), self._settled.recall(keys)
        entries[slots >= 0] = self.recent[slots[slots >= 0]]
        return entries

    def slot_of(self, key: int) -> int:
        if (slot := self._slots.get(key)) is None:
            self._make_room((slot := len(self._slots)) + 1)
            self.recent[slot], self._slots[key] = self._settled.recall_one(key), slot
        return slot

    def recall_one(self, key: int) -> np.ndarray:
        slot = self._slots.get(key)
        return self._settled.recall_one(key) if slot is None else self.recent[slot]

    def slots_of(self, keys: np.ndarray) -> np.ndarray:
        """Where distinct keys lie among the recent entries, which any that were not now join."""
        slots = self._find(keys)
        if len(new := keys[slots < 0]):
            start, stop = len(self._slots), len(self._slots) + len(new)
            self._make_room(stop)
            self.recent[start:stop] = self._settled.recall(new)
            self._slots.update(zip(new.tolist(), range(start, stop), strict=True))
            slots[slots < 0] = np.arange(start, stop)
        return slots

    def closed(self) -> EntryTable:
        keys = np.fromiter(self._slots, np.uint64, len(self._slots))
        settled = self._settled if isinstance(self._settled, EntryTable) else self._settled.closed()
        return settled.updated(keys, self.recent[: len(keys)])

    def _make_room(self, n_entries: int) -> None:
        if n_entries > len(self.recent):
            self.recent = np.concatenate([self.recent, np.empty((n_entries, self.width))])

    def _find(self, keys: np.ndarray) -> np.ndarray:
        return np.fromiter(map(self._slots.get, keys.tolist(), repeat(-1)), np.int64, len(keys))
