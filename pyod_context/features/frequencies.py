"""How often each category occurs in each group, smoothed towards a base rate."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from pyod_context.table.columns import UNSEEN

_STRENGTHS = 0.25 * 3.0 ** np.arange(10)
_ROWS_TO_TUNE = 5_000


class Evidence(NamedTuple):
    """What a row's groups say of its cells, each (rows, columns), in units of the prior."""

    matches: np.ndarray
    total: np.ndarray

    def probability(self, prior: np.ndarray) -> np.ndarray:
        """P(y | c) = (prior + Σ n(c, y) / k) / (1 + Σ n(c) / k), summed over context columns."""
        return (prior + self.matches) / (1 + self.total)


@dataclass(frozen=True)
class Pairs:
    """For one context column: n(c, y) under sorted keys, n(c), and each column's strength k."""

    keys: np.ndarray
    counts: np.ndarray
    group_counts: np.ndarray
    strength: np.ndarray

    def count(
        self, keys: np.ndarray, group: np.ndarray, own: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        together = np.where(self.keys[places] == keys, self.counts[places], 0)
        return np.maximum(together - own, 0), np.maximum(self.group_counts[group, None] - own, 0)


@dataclass(frozen=True)
class Frequencies:
    """Counts of categories overall and by group. Only pairs that occur are stored.

    All columns' codes share one numbering, `offsets + codes`, and a pair's key is
    `group * len(counts) + offsets + codes`.
    """

    offsets: np.ndarray
    counts: np.ndarray
    n_rows: int
    parts: tuple[Pairs, ...]

    @classmethod
    def of_columns(cls, codes: np.ndarray, sizes: list[int]) -> Self:
        """Count each column's values, with no context yet."""
        bounds = np.cumsum([0, *sizes])
        counts = np.bincount((codes + bounds[:-1]).ravel(), minlength=bounds[-1])
        return cls(bounds[:-1], counts, len(codes), ())

    def by_groups(self, groups: np.ndarray, sizes: list[int], codes: np.ndarray) -> Self:
        """Count the same rows within each part of the context."""
        parts = (
            self._pairs(group, size, codes) for group, size in zip(groups.T, sizes, strict=True)
        )
        return replace(self, parts=tuple(parts))

    def overall(self, codes: np.ndarray, *, own: bool = False) -> np.ndarray:
        """P(y). With `own`, the rows are among those counted, and each is left out of its count."""
        return self.share(self.counts[codes + self.offsets] - own)

    def share(self, counts: np.ndarray) -> np.ndarray:
        return (np.maximum(counts, 0) + 0.25) / (self.n_rows + 1)

    def evidence(self, groups: np.ndarray, codes: np.ndarray, *, own: bool = False) -> Evidence:
        matches, total = np.zeros(codes.shape), np.zeros(codes.shape)
        for pairs, group in zip(self.parts, groups.T, strict=True):
            together, size = pairs.count(self._keys(group, codes), group, own)
            matches += together / pairs.strength
            total += size / pairs.strength
        return Evidence(matches, total)

    def _keys(self, group: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return group[:, None] * len(self.counts) + self.offsets + codes

    def _pairs(self, group: np.ndarray, size: int, codes: np.ndarray) -> Pairs:
        """Count pairs, and choose the strengths that make left-out rows likeliest."""
        known = group != UNSEEN
        tally = pd.Series(self._keys(group[known], codes[known]).ravel()).value_counts(sort=False)
        tally = tally.sort_index()
        keys, counts = np.append(-1, tally.index), np.append(0, tally)
        pairs = Pairs(keys, counts, np.bincount(group[known], minlength=size), np.zeros(0))
        sample = slice(None, None, max(1, len(codes) // _ROWS_TO_TUNE))
        group, codes = group[sample], codes[sample]
        together, n = pairs.count(self._keys(group, codes), group, own=True)
        prior = self.overall(codes, own=True)
        fits = [np.log((together + k * prior) / (n + k)).sum(axis=0) for k in _STRENGTHS]
        return replace(pairs, strength=_STRENGTHS[np.argmax(fits, axis=0)])
