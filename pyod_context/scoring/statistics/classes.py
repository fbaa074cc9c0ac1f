"""A bound on how many values of a column a model tells apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pyod_context.arrays import Array, look_up_each
from pyod_context.scoring.statistics.counts import PSEUDO_COUNT, Counts, padded
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN


@stored("classes")
@dataclass(frozen=True)
class Classes:
    """For each column, a table from code to class. Rare and unseen codes share class 0."""

    tables: tuple[np.ndarray, ...]

    @classmethod
    def commonest(cls, counts: Counts, most: int | None, least_rows: int = 1) -> Self:
        """Give a class to the `most` commonest codes, if they have `least_rows` rows."""
        tables = []
        for rows in counts.tables:
            kept = np.argsort(-rows[1:], kind="stable")[:most] + 1
            kept = kept[rows[kept] >= least_rows]
            tables.append(np.zeros(len(rows), np.int64))
            tables[-1][kept] = np.arange(1, len(kept) + 1)
        return cls(tuple(tables))

    @cached_property
    def sizes(self) -> list[int]:
        return [int(table.max()) + 1 for table in self.tables]

    def __call__(self, codes: Array) -> Array:
        return look_up_each(self.tables, codes)

    def widened(self, sizes: Sequence[int]) -> Self:
        """Newer codes are in class 0."""
        return type(self)(tuple(map(padded, self.tables, sizes)))

    def remainders(self, counts: Counts) -> np.ndarray:
        """-log P(code | its class), end to end. A code without rows counts as unseen."""
        parts = []
        for rows, table in zip(counts.tables, self.tables, strict=True):
            is_counted = (rows > 0) | (np.arange(len(rows)) == UNSEEN)
            shares = rows + PSEUDO_COUNT
            totals = np.bincount(table, shares * is_counted)[table]
            parts.append(np.log(np.maximum(totals, PSEUDO_COUNT) / shares))
        return np.concatenate([np.zeros(0), *parts])
