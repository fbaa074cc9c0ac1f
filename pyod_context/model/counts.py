"""How often each code occurs.

A bound on how many values of a column a model tells apart.

How often each category occurs in each group, smoothed towards a base rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from pyod_context.export.arrays import Array, look_up, look_up_each, look_up_sparse
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN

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


_STRENGTHS = 0.25 * 3.0 ** np.arange(10)[::-1]
"""In rows: from ignoring a group of a thousand, to trusting a group's one row. The strongest comes
first, so that it wins where no group has two rows to give evidence."""


_PAIRS_TO_SMOOTH = 2**20
"""Evenly spread, so many choose the strengths that all would."""


@stored("pairs")
@dataclass(frozen=True)
class Pairs:
    """For one context field: n(c, y) under sorted keys, n(c), and each content field's strength k.

    Only pairs that occur are stored. A key is `group * all codes + offsets + codes`.
    """

    keys: np.ndarray
    counts: np.ndarray
    group_rows: np.ndarray
    strength: np.ndarray

    @classmethod
    def smoothed(
        cls, keys: np.ndarray, counts: np.ndarray, group_rows: np.ndarray, overall: Counts
    ) -> Self:
        """With the strengths that make left-out rows likeliest."""
        some = slice(None, None, len(keys) // _PAIRS_TO_SMOOTH + 1)
        n, (group, field, code) = counts[some], _unpack(keys[some], overall)
        prior = overall.less_one().shares[overall.offsets[field] + code]
        alike, others = less(n, 1), less(group_rows[group], 1)
        fits = [
            np.bincount(field, n * np.log((alike + k * prior) / (others + k)), len(overall.sizes))
            for k in _STRENGTHS
        ]
        return cls(keys, counts, group_rows, _STRENGTHS[np.argmax(np.round(fits, 6), axis=0)])


@stored("frequencies")
@dataclass(frozen=True)
class Frequencies:
    """Counts of categories: overall, and with each of the first few columns of `Rows.groups`."""

    overall: Counts
    parts: tuple[Pairs, ...]

    @classmethod
    def of(
        cls, groups: np.ndarray, n_groups: Sequence[int], codes: np.ndarray, sizes: Sequence[int]
    ) -> Self:
        overall, parts = Counts.of(codes, sizes), []
        for group, size in zip(groups.T, n_groups, strict=True):
            found, counts = _count_pairs(group, codes, overall)
            parts.append(Pairs.smoothed(found, counts, rows_by_group(group, size), overall))
        return cls(overall, tuple(parts))

    def __add__(self, other: Self) -> Self:
        overall, parts = self.overall + other.overall, []
        for ours, theirs in zip(self.parts, other.parts, strict=True):
            keys, more = self._rekeyed(ours, overall), other._rekeyed(theirs, overall)
            places = np.searchsorted(keys, more)
            is_new = places == np.searchsorted(keys, more, "right")
            keys = np.insert(keys, places[is_new], more[is_new])
            counts = np.insert(ours.counts, places[is_new], 0)
            counts[places + np.cumsum(is_new) - is_new] += theirs.counts
            group_rows = add_padded(ours.group_rows, theirs.group_rows)
            parts.append(Pairs.smoothed(keys, counts, group_rows, overall))
        return replace(self, overall=overall, parts=tuple(parts))

    def smoothed(self, like: Self | None = None) -> Self:
        """With the strengths of other counts, or else with those that suit these."""
        if like:
            both = zip(self.parts, like.parts, strict=True)
            return replace(self, parts=tuple(replace(p, strength=old.strength) for p, old in both))
        parts = (Pairs.smoothed(p.keys, p.counts, p.group_rows, self.overall) for p in self.parts)
        return replace(self, parts=tuple(parts))

    def less_one(self) -> Self:
        """The counts as each counted row would find them without itself."""
        parts = (
            replace(pairs, counts=less(pairs.counts, 1), group_rows=less(pairs.group_rows, 1))
            for pairs in self.parts
        )
        return replace(self, overall=self.overall.less_one(), parts=tuple(parts))

    def without(self, groups: np.ndarray, codes: np.ndarray, ratio: float) -> Self:
        """Take out some counted rows, and scale the other rows' counts up by a `ratio`."""
        overall, parts = self.overall, []
        for ours, group in zip(self.parts, groups.T, strict=False):
            keys, own = _count_pairs(group, codes, overall)
            counts = ours.counts.copy()
            counts[np.searchsorted(ours.keys, keys)] -= own
            sizes = less(ours.group_rows, rows_by_group(group, len(ours.group_rows)))
            left = grown(counts.clip(0), ratio), grown(sizes, ratio)
            parts.append(Pairs(ours.keys, *left, ours.strength))
        tables = map(less, overall.tables, Counts.of(codes, overall.sizes).tables)
        overall = replace(overall, tables=tuple(grown(table, ratio) for table in tables))
        return replace(self, overall=overall, parts=tuple(parts))

    def surprise(self, groups: Array, codes: Array, prior: Array) -> Array:
        """-log P(y | c), with P(y | c) = (prior + Σ n(c, y) / k) / (1 + Σ n(c) / k).

        The sums are over the context's fields.
        """
        places, width = codes + self.overall.offsets, sum(self.overall.sizes)
        matches, total = prior, np.ones(1)
        for part, (pairs, weighed) in enumerate(zip(self.parts, self._weighed, strict=True)):
            group = groups[:, part : part + 1]
            together = look_up_sparse(pairs.keys, weighed, group, width, places)
            in_group = look_up(pairs.group_rows, group).astype(prior.dtype)
            matches = matches + together.astype(prior.dtype)
            total = total + in_group @ (1 / pairs.strength[None])
        return np.log(total / matches)

    @cached_property
    def _weighed(self) -> list[np.ndarray]:
        """n(c, y) / k."""
        sizes = self.overall.sizes
        return [p.counts / p.strength.repeat(sizes)[p.keys % sum(sizes)] for p in self.parts]

    def _rekeyed(self, pairs: Pairs, wider: Counts) -> np.ndarray:
        if wider.sizes == self.overall.sizes:
            return pairs.keys
        group, field, code = _unpack(pairs.keys, self.overall)
        return group * sum(wider.sizes) + wider.offsets[field] + code


def _count_pairs(group: np.ndarray, codes: np.ndarray, overall: Counts) -> tuple[np.ndarray, ...]:
    """The sorted keys of the pairs in some rows, and their counts."""
    known = group != UNSEEN
    keys = group[known, None] * sum(overall.sizes) + overall.offsets + codes[known]
    return np.unique(keys, return_counts=True)


def _unpack(keys: np.ndarray, overall: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The group, content field and code of each key."""
    group, place = np.divmod(keys, sum(overall.sizes))
    field = np.searchsorted(overall.offsets, place, side="right") - 1
    return group, field, place - overall.offsets[field]
