"""The tables that hold entries by key, within a bounded amount of memory.

An entry is the row of floats that is remembered for one key. This module reads only its first two
numbers. A `Snapshot` is the immutable form that is saved, and a `Pool` is the mutable overlay
through which `Memory` counts events.
"""

import math
from collections.abc import Iterable
from ctypes import POINTER, Structure, c_double, c_uint64, pointer
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pyod_context.history.gaps import Pauses
from pyod_context.history.tracks import NO_KEY
from pyod_context.runtime.compiler.procedures import grown, pointer_to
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

    @cached_property
    def directory(self) -> np.ndarray:
        """An index into the sorted keys, by their leading bits, that shortens a binary search.

        Item i is the position of the first key whose leading bits are i or more, and the last item
        is the number of keys. Keys are hashes, so up to about eight share their leading bits.
        """
        n_bits = max(len(self.keys) // 8, 1).bit_length()
        first_keys = np.arange(2**n_bits, dtype=np.uint64) << np.uint64(64 - n_bits)
        # The maximum keeps the indices in order even if a damaged file's keys are not.
        starts = np.maximum.accumulate(np.searchsorted(self.keys, first_keys))
        return np.append(starts, len(self.keys)).astype(np.uint64)

    def recall(self, keys: np.ndarray) -> np.ndarray:
        """Return a copy of each key's entry. An unknown key has a NaN time, and registers of 0."""
        indices, is_known = self._find(keys)
        entries = np.zeros((len(keys), self.width))
        entries[:, LAST_TIME] = np.nan
        entries[is_known] = self.entries[indices[is_known]]
        return entries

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
        blank = (EntryTable(np.zeros(0, np.uint64), np.zeros((0, w))) for w in sorted({*widths}))
        return cls(tuple(blank))

    def __getitem__(self, width: int) -> EntryTable:
        return {table.width: table for table in self.tables}[width]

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


class SortedKeys(Structure):
    """An `EntryTable` as the engine reads it."""

    _fields_ = (
        ("width", c_uint64),
        ("n_keys", c_uint64),
        ("keys", POINTER(c_uint64)),
        ("entries", POINTER(c_double)),
        ("directory", POINTER(c_uint64)),
        ("n_trailing_bits", c_uint64),
    )

    def __init__(self, table: EntryTable) -> None:
        if len(table.keys) != len(table.entries):
            raise ValueError("The model is damaged: its keys and entries differ in number.")
        keys = pointer_to(np.ascontiguousarray(table.keys, np.uint64), c_uint64)
        entries = pointer_to(np.ascontiguousarray(table.entries, float), c_double)
        directory = pointer_to(table.directory, c_uint64)
        n_trailing_bits = 65 - len(table.directory).bit_length()
        super().__init__(table.width, len(table.keys), keys, entries, directory, n_trailing_bits)

    def index_of(self, key: int) -> int:
        """Return a key's index by a binary search, or `n_keys` if the key is unknown."""
        leading_bits = key >> self.n_trailing_bits
        index = self.directory[leading_bits]
        n_left = self.directory[leading_bits + 1] - index
        while n_left > 1:
            half = n_left >> 1
            index += half * (self.keys[index + half] <= key)
            n_left -= half
        return index if n_left and self.keys[index] == key else self.n_keys


class _Node(Structure):
    """A key in a `Pool`, its entry's width and offset, and the `next` node of its bucket or 0."""

    _fields_ = ("key", c_uint64), ("width", c_uint64), ("offset", c_uint64), ("next", c_uint64)


class Pool(Structure):
    """A mutable overlay on a snapshot, and on any `parent` pool. Neither of those is changed.

    A key's entry is copied on first use into the flat array `numbers`, where `Engine` updates it in
    place. A hash table with chaining finds it there. Node 0 ends each chain, and has the offset
    `NO_ENTRY`. The engine compiles `offset_of` and `find`.
    """

    mask: int  # The number of buckets, less 1.

    def __init__(self, max_width: int, parent: "Pool | None" = None) -> None:
        super().__init__(size=max_width, n_nodes=1, parent=parent and pointer(parent))
        self._parent = parent
        self._nodes = np.zeros((1, 4), np.uint64)
        self._array = np.full(max_width, np.nan)

    def reserve(self, n_keys: int, n_numbers: int) -> None:
        """Make room for this many more keys, whose entries have `n_numbers` in all."""
        self._array = grown(self._array, self.size, n_numbers)
        self.numbers = pointer_to(self._array, c_double)
        self.capacity = len(self._array)
        self._nodes = grown(self._nodes, self.n_nodes, n_keys)
        self.nodes = pointer_to(self._nodes, _Node)
        if len(self._nodes) > self.mask:
            self.mask = 2 ** len(self._nodes).bit_length() - 1
            self.buckets = pointer_to(np.zeros(self.mask + 1, np.uint64), c_uint64)
            self.n_linked = 1

    def find(self, width: int, key: int) -> int:
        """Return the offset of a key's entry, or `NO_ENTRY` if it has not been copied here."""
        # Nodes join their buckets here, both when they are new and after the table has grown.
        while self.n_linked < self.n_nodes:
            node = self.nodes[self.n_linked]
            node.next = self.buckets[node.key & self.mask]
            self.buckets[node.key & self.mask] = self.n_linked
            self.n_linked += 1
        index = self.buckets[key & self.mask]
        while index and (self.nodes[index].key != key or self.nodes[index].width != width):
            index = self.nodes[index].next
        return self.nodes[index].offset

    def offset_of(self, table: SortedKeys, key: int) -> int:
        """Return the offset of a key's entry, which is copied here on first use."""
        width = table.width
        offset = self.find(width, key)
        if offset != NO_ENTRY or key == NO_KEY:
            return offset
        offset = self.size
        node = self.nodes[self.n_nodes]
        node.key = key
        node.width = width
        node.offset = offset
        self.n_nodes += 1
        self.size += width
        source = table.entries
        start = self.parent[0].find(width, key) if self.parent else NO_ENTRY
        is_known = start != NO_ENTRY
        if is_known:
            source = self.parent[0].numbers
        else:
            start = table.index_of(key) * width
            is_known = start < table.n_keys * width
        for column in range(width):
            blank = math.nan if column == LAST_TIME else 0.0
            self.numbers[offset + column] = source[start + column] if is_known else blank
        return offset

    def latest_time_of(self, table: SortedKeys, key: int) -> float:
        """Return a key's latest time without copying its entry, or NaN if the key is unknown."""
        if offset := self.find(table.width, key):
            return self.numbers[offset + LAST_TIME]
        if self._parent:
            return self._parent.latest_time_of(table, key)
        index = table.index_of(key)
        return table.entries[index * table.width + LAST_TIME] if index < table.n_keys else math.nan

    def applied_to(self, table: EntryTable) -> EntryTable:
        """Return a copy of one of the snapshot's tables, with all the changes so far."""
        keys, widths, offsets, _ = self._nodes[: self.n_nodes].T
        is_counted = (widths == table.width) & ~np.isnan(self._array[LAST_TIME:][offsets])
        windows = np.lib.stride_tricks.sliding_window_view(self._array, table.width)
        base = self._parent.applied_to(table) if self._parent else table
        return base.updated(keys[is_counted], windows[offsets[is_counted]])


Pool._fields_ = (
    ("numbers", POINTER(c_double)),
    ("size", c_uint64),
    ("capacity", c_uint64),
    ("nodes", POINTER(_Node)),
    ("n_nodes", c_uint64),
    ("n_linked", c_uint64),
    ("buckets", POINTER(c_uint64)),
    ("mask", c_uint64),
    ("parent", POINTER(Pool)),
)
