"""Count categories, overall and within each group of the context.

`Counts` gives P(y), and `Frequencies` gives P(y | c), smoothed towards a prior. Both can be merged,
and `Frequencies` can have rows taken out, which is how folds and updates avoid counting again. They
are part of `Statistics`. `Classes` limits how many values of a column a network tells apart.

A *table* here is an array indexed by code.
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

_STRENGTHS = 0.25 * 3.0 ** np.arange(10)[::-1]
"""The smoothing strengths that are tried, in rows: from ignoring a group of a thousand to trusting
a group's one row. The strongest is first, so it wins if no group has two rows to give evidence."""

_MAX_PAIRS_TO_SMOOTH = 2**20
"""The most (group, code) pairs used to choose the smoothing strengths. An evenly spaced sample of
this size picks the same ones as all pairs would."""


@stored("counts")
@dataclass(frozen=True)
class Counts:
    """For each field, how many of `n_rows` rows hold each code.

    Concatenating the tables gives the codes of all fields one numbering: `codes + offsets`.
    """

    tables: tuple[np.ndarray, ...]
    n_rows: int

    @classmethod
    def of(cls, codes: np.ndarray, sizes: Sequence[int]) -> Self:
        """Count `codes`, (n, fields), where `sizes` has each field's number of codes."""
        columns = zip(codes.T, sizes, strict=True)
        return cls(tuple(np.bincount(c, minlength=size) for c, size in columns), len(codes))

    def __add__(self, other: Self) -> Self:
        tables = tuple(map(add_padded, self.tables, other.tables))
        return replace(self, tables=tables, n_rows=self.n_rows + other.n_rows)

    def leave_one_out(self) -> Self:
        """Return leave-one-out counts: those that a counted row would find without itself."""
        return replace(self, tables=tuple(subtract_counts(table, 1) for table in self.tables))

    def probability(self, codes: Array) -> Array:
        """Return P(y) for each cell."""
        return look_up(self.shares, codes + self.offsets)

    def surprise(self, codes: Array) -> Array:
        """Return -log P(y) for each cell."""
        return look_up(self._surprises, codes + self.offsets)

    @cached_property
    def sizes(self) -> list[int]:
        return list(map(len, self.tables))

    @cached_property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.sizes)

    @cached_property
    def shares(self) -> np.ndarray:
        """The smoothed P(y) of every code, indexed by `codes + offsets`."""
        return (np.concatenate([np.zeros(0), *self.tables]) + PSEUDO_COUNT) / (self.n_rows + 1)

    @cached_property
    def _surprises(self) -> np.ndarray:
        return -np.log(self.shares)


@stored("pairs")
@dataclass(frozen=True)
class Pairs:
    """How often each content code y occurs in each group c of one context field.

    Attributes
    ----------
    keys, counts
        The sorted keys of the pairs that occur, and n(c, y) for each. A key is `group * (number of
        codes in all fields) + offset + code`.
    group_rows
        n(c) for each group.
    strength
        For each content field, the weight k of the prior, in rows.
    """

    keys: np.ndarray
    counts: np.ndarray
    group_rows: np.ndarray
    strength: np.ndarray

    @classmethod
    def smoothed(
        cls, keys: np.ndarray, counts: np.ndarray, group_rows: np.ndarray, overall: Counts
    ) -> Self:
        """Build pairs with the prior weights that maximise the leave-one-out likelihood."""
        sample = slice(None, None, len(keys) // _MAX_PAIRS_TO_SMOOTH + 1)
        n = counts[sample]
        group, field, code = _unpack(keys[sample], overall)
        prior = overall.leave_one_out().shares[overall.offsets[field] + code]
        n_pair, n_group = subtract_counts(n, 1), subtract_counts(group_rows[group], 1)
        likelihoods = [
            np.bincount(field, n * np.log((n_pair + k * prior) / (n_group + k)), len(overall.sizes))
            for k in _STRENGTHS
        ]
        return cls(
            keys, counts, group_rows, _STRENGTHS[np.argmax(np.round(likelihoods, 6), axis=0)]
        )


@stored("frequencies")
@dataclass(frozen=True)
class Frequencies:
    """Counts of the content's codes: overall, and by each of the first columns of `Rows.groups`."""

    overall: Counts
    parts: tuple[Pairs, ...]

    @classmethod
    def of(
        cls, groups: np.ndarray, n_groups: Sequence[int], codes: np.ndarray, sizes: Sequence[int]
    ) -> Self:
        """Count rows. `n_groups` and `sizes` have the number of codes in each column."""
        overall = Counts.of(codes, sizes)
        parts = []
        for group, size in zip(groups.T, n_groups, strict=True):
            keys, counts = _count_pairs(group, codes, overall)
            parts.append(Pairs.smoothed(keys, counts, rows_by_group(group, size), overall))
        return cls(overall, tuple(parts))

    def __add__(self, other: Self) -> Self:
        """Merge two sets of counts, and choose the strengths again."""
        overall = self.overall + other.overall
        parts = []
        for ours, theirs in zip(self.parts, other.parts, strict=True):
            keys, other_keys = self._rekeyed(ours, overall), other._rekeyed(theirs, overall)
            indices = np.searchsorted(keys, other_keys)
            is_new = indices == np.searchsorted(keys, other_keys, "right")
            keys = np.insert(keys, indices[is_new], other_keys[is_new])
            counts = np.insert(ours.counts, indices[is_new], 0)
            counts[indices + np.cumsum(is_new) - is_new] += theirs.counts
            group_rows = add_padded(ours.group_rows, theirs.group_rows)
            parts.append(Pairs.smoothed(keys, counts, group_rows, overall))
        return replace(self, overall=overall, parts=tuple(parts))

    def smoothed(self, like: Self | None = None) -> Self:
        """Return these counts with the strengths of `like`, or else with strengths chosen again."""
        if like:
            both = zip(self.parts, like.parts, strict=True)
            return replace(self, parts=tuple(replace(p, strength=old.strength) for p, old in both))
        parts = (Pairs.smoothed(p.keys, p.counts, p.group_rows, self.overall) for p in self.parts)
        return replace(self, parts=tuple(parts))

    def leave_one_out(self) -> Self:
        """Return leave-one-out counts: those that a counted row would find without itself."""
        parts = (
            replace(
                pairs,
                counts=subtract_counts(pairs.counts, 1),
                group_rows=subtract_counts(pairs.group_rows, 1),
            )
            for pairs in self.parts
        )
        return replace(self, overall=self.overall.leave_one_out(), parts=tuple(parts))

    def without(self, groups: np.ndarray, codes: np.ndarray, ratio: float) -> Self:
        """Remove some counted rows, and scale the remaining counts up by `ratio`."""
        overall = self.overall
        parts = []
        for ours, group in zip(self.parts, groups.T, strict=False):
            keys, removed = _count_pairs(group, codes, overall)
            counts = ours.counts.copy()
            counts[np.searchsorted(ours.keys, keys)] -= removed
            sizes = subtract_counts(ours.group_rows, rows_by_group(group, len(ours.group_rows)))
            left = scale_up_counts(counts.clip(0), ratio), scale_up_counts(sizes, ratio)
            parts.append(Pairs(ours.keys, *left, ours.strength))
        tables = map(subtract_counts, overall.tables, Counts.of(codes, overall.sizes).tables)
        overall = replace(overall, tables=tuple(scale_up_counts(table, ratio) for table in tables))
        return replace(self, overall=overall, parts=tuple(parts))

    def surprise(self, groups: Array, codes: Array, prior: Array) -> Array:
        """Return -log P(y | c) for each cell.

        P(y | c) = (prior + Σ n(c, y) / k) / (1 + Σ n(c) / k), summed over the context's fields.
        """
        indices = codes + self.overall.offsets
        width = sum(self.overall.sizes)
        numerator, denominator = prior, np.ones(1)
        for part, (pairs, weighed) in enumerate(zip(self.parts, self._weighed, strict=True)):
            group = groups[:, part : part + 1]
            together = look_up_sparse(pairs.keys, weighed, group, width, indices)
            in_group = look_up(pairs.group_rows, group).astype(prior.dtype)
            numerator = numerator + together.astype(prior.dtype)
            denominator = denominator + in_group @ (1 / pairs.strength[None])
        return np.log(denominator / numerator)

    @cached_property
    def _weighed(self) -> list[np.ndarray]:
        """For each context field, n(c, y) / k of each pair."""
        sizes = self.overall.sizes
        return [p.counts / p.strength.repeat(sizes)[p.keys % sum(sizes)] for p in self.parts]

    def _rekeyed(self, pairs: Pairs, wider: Counts) -> np.ndarray:
        """Return the pairs' keys in the numbering of `wider`, whose fields may have more codes."""
        if wider.sizes == self.overall.sizes:
            return pairs.keys
        group, field, code = _unpack(pairs.keys, self.overall)
        return group * sum(wider.sizes) + wider.offsets[field] + code


@stored("classes")
@dataclass(frozen=True)
class Classes:
    """For each column, a table from code to class. Rare and unseen codes share class 0."""

    tables: tuple[np.ndarray, ...]

    @classmethod
    def commonest(cls, counts: Counts, most: int | None, least_rows: int = 1) -> Self:
        """Give a class to each of the `most` commonest codes that has `least_rows` rows."""
        tables = []
        for rows in counts.tables:
            kept = np.argsort(-rows[1:], kind="stable")[:most] + 1
            kept = kept[rows[kept] >= least_rows]
            table = np.zeros(len(rows), np.int64)
            table[kept] = np.arange(1, len(kept) + 1)
            tables.append(table)
        return cls(tuple(tables))

    @cached_property
    def sizes(self) -> list[int]:
        return [int(table.max()) + 1 for table in self.tables]

    def __call__(self, codes: Array) -> Array:
        return look_up_each(self.tables, codes)

    def widened(self, sizes: Sequence[int]) -> Self:
        """Return the tables extended to these sizes, with the new codes in class 0."""
        return type(self)(tuple(map(padded, self.tables, sizes)))

    def remainders(self, counts: Counts) -> np.ndarray:
        """Return -log P(code | its class), indexed by `codes + counts.offsets`.

        A code without rows is treated as the unseen code.
        """
        parts = []
        for rows, table in zip(counts.tables, self.tables, strict=True):
            is_counted = (rows > 0) | (np.arange(len(rows)) == UNSEEN)
            shares = rows + PSEUDO_COUNT
            totals = np.bincount(table, shares * is_counted)[table]
            parts.append(np.log(np.maximum(totals, PSEUDO_COUNT) / shares))
        return np.concatenate([np.zeros(0), *parts])


def rows_by_group(codes: np.ndarray, size: int) -> np.ndarray:
    """Count the rows of each group in one column of `Rows.groups`, leaving out unknown ones."""
    return np.bincount(codes[codes != UNSEEN], minlength=size)


def offsets_of(sizes: Sequence[int]) -> np.ndarray:
    """Return where each table starts when tables of these sizes are concatenated."""
    return np.cumsum([0, *sizes])[:-1]


def subtract_counts(counts: np.ndarray, some: np.ndarray | int) -> np.ndarray:
    """Subtract counts, stopping at 0. A decayed count may hold fewer rows than are removed."""
    return np.maximum(counts - some, 0)


def scale_up_counts(counts: np.ndarray, ratio: float) -> np.ndarray:
    """Scale counts up by `ratio`, in whole rows. A count of 1 stays 1, and as surprising."""
    return counts + np.floor(subtract_counts(counts, 1) * (ratio - 1)).astype(counts.dtype)


def shrinkage(n: Amount, prior_count: float) -> Amount:
    """Return n / (n + k), the weight of an estimate from n rows against a prior worth k rows."""
    return n / (n + prior_count)


def padded(table: np.ndarray, size: int) -> np.ndarray:
    """Return a copy of a table extended to `size`. The new codes get the unseen code's entry."""
    return np.concatenate([table, table[[UNSEEN] * (size - len(table))]])


def add_padded(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Add two tables. Codes keep their meaning, so the shorter table only lacks newer codes."""
    short, long = sorted((first, second), key=len)
    return np.concatenate([long[: len(short)] + short, long[len(short) :]])


def _count_pairs(group: np.ndarray, codes: np.ndarray, overall: Counts) -> tuple[np.ndarray, ...]:
    """Return the sorted keys of the pairs in some rows, and their counts."""
    known = group != UNSEEN
    keys = group[known, None] * sum(overall.sizes) + overall.offsets + codes[known]
    return np.unique(keys, return_counts=True)


def _unpack(keys: np.ndarray, overall: Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the group, content field and code of each key."""
    group, index = np.divmod(keys, sum(overall.sizes))
    field = np.searchsorted(overall.offsets, index, side="right") - 1
    return group, field, index - overall.offsets[field]
