"""How often each code occurs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from pyod_context.arrays import Array, look_up
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN

Amount = TypeVar("Amount", float, np.ndarray)

PSEUDO_COUNT = 0.25
"""Added to every count, so that an unseen value is five times as unlikely as one seen once."""


@stored("counts")
@dataclass(frozen=True)
class Counts:
    """For each field, how many of `n_rows` rows hold each code.

    End to end, the tables give all fields' codes one numbering: `codes + offsets`.
    """

    tables: tuple[np.ndarray, ...]
    n_rows: int

    @classmethod
    def of(cls, codes: np.ndarray, sizes: Sequence[int]) -> Self:
        columns = zip(codes.T, sizes, strict=True)
        return cls(tuple(np.bincount(c, minlength=size) for c, size in columns), len(codes))

    def __add__(self, other: Self) -> Self:
        tables = tuple(map(add_padded, self.tables, other.tables))
        return replace(self, tables=tables, n_rows=self.n_rows + other.n_rows)

    def less_one(self) -> Self:
        """The counts as each counted row would find them without itself."""
        return replace(self, tables=tuple(less(table, 1) for table in self.tables))

    def probability(self, codes: Array) -> Array:
        """P(y), for each cell."""
        return look_up(self.shares, codes + self.offsets)

    def surprise(self, codes: Array) -> Array:
        """-log P(y), for each cell."""
        return look_up(self._surprises, codes + self.offsets)

    @cached_property
    def sizes(self) -> list[int]:
        return list(map(len, self.tables))

    @cached_property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.sizes)

    @cached_property
    def shares(self) -> np.ndarray:
        return (np.concatenate([np.zeros(0), *self.tables]) + PSEUDO_COUNT) / (self.n_rows + 1)

    @cached_property
    def _surprises(self) -> np.ndarray:
        return -np.log(self.shares)


def rows_by_group(codes: np.ndarray, size: int) -> np.ndarray:
    """The rows of each group of one column of `Rows.groups`. Unknown rows are no group."""
    return np.bincount(codes[codes != UNSEEN], minlength=size)


def offsets_of(sizes: Sequence[int]) -> np.ndarray:
    """Where each table starts, when tables of these sizes lie end to end."""
    return np.cumsum([0, *sizes])[:-1]


def less(counts: np.ndarray, some: np.ndarray | int) -> np.ndarray:
    """No count goes below 0. One that has faded may hold fewer rows than are taken out of it."""
    return np.maximum(counts - some, 0)


def grown(counts: np.ndarray, ratio: float) -> np.ndarray:
    """Scale counts up by whole rows. A value seen once stays so, and is as surprising as it was."""
    return counts + np.floor(less(counts, 1) * (ratio - 1)).astype(counts.dtype)


def shrinkage(n: Amount, prior_count: float) -> Amount:
    """n / (n + k): how far an estimate from n observations is trusted over a prior worth k."""
    return n / (n + prior_count)


def padded(table: np.ndarray, size: int) -> np.ndarray:
    """A copy of a table by code, in which the newer codes have the entry of an unseen value."""
    return np.concatenate([table, table[[UNSEEN] * (size - len(table))]])


def add_padded(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Add two tables by code. A code keeps its meaning, so the shorter only lacks newer ones."""
    short, long = sorted((first, second), key=len)
    return np.concatenate([long[: len(short)] + short, long[len(short) :]])
