"""How often each category occurs in each group, smoothed towards a base rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pyod_context.arrays import Array, look_up, look_up_sparse
from pyod_context.scoring.statistics.counts import Counts, add_padded, grown, less, rows_by_group
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN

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
