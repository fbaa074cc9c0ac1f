"""All the counts and sums of a set of rows, as one value that can be merged and decayed.

`training.py` computes `Statistics` from rows. Models and adjustments take them in through their
`with_statistics` methods, which is how they follow an update without being trained again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.model.counts import Counts, Frequencies, add_padded
from pyod_context.model.effects import Effects, GroupSums


@dataclass(frozen=True)
class Statistics:
    """The size of every group, and the content's distribution within groups.

    Attributes
    ----------
    group_rows
        For each column of `Rows.groups`, the number of rows in each group.
    frequencies, effects
        The statistics of categories and of numbers, by the first few of those columns.
    """

    group_rows: tuple[np.ndarray, ...]
    frequencies: Frequencies
    effects: Effects

    @property
    def n_rows(self) -> int:
        return self.frequencies.overall.n_rows

    @property
    def group_counts(self) -> Counts:
        """The groups' sizes as `Counts`, with the rows of unknown context under code 0."""
        unknown = (max(self.n_rows - rows.sum(), 0) for rows in self.group_rows)
        tables = (np.append(n, rows[1:]) for n, rows in zip(unknown, self.group_rows, strict=True))
        return Counts(tuple(tables), self.n_rows)

    def __add__(self, other: Self) -> Self:
        """Merge two statistics. Both must have grown from the same `emptied` statistics."""
        return type(self)(
            tuple(map(add_padded, self.group_rows, other.group_rows)),
            self.frequencies + other.frequencies,
            self.effects + other.effects,
        )

    def emptied(self) -> Self:
        """Return the statistics of no rows, measured from the same centre and deviation."""
        zeroed = self.decayed([np.zeros(len(rows)) for rows in self.group_rows], 0.0)
        return zeroed.of_groups(np.zeros((0, len(self.group_rows)), int))

    def decayed(self, shares: Sequence[np.ndarray], overall: float) -> Self:
        """Decay the statistics: keep `shares` of each group's rows, and `overall` of all rows."""

        def fade(counts: np.ndarray, share: np.ndarray | float) -> np.ndarray:
            return np.rint(counts * share).astype(counts.dtype)

        def fade_sums(sums: GroupSums, share: np.ndarray) -> GroupSums:
            return sums.map(lambda table: table * share[:, None])

        counts, effects = self.frequencies.overall, self.effects
        parts = (
            replace(
                pairs,
                counts=fade(pairs.counts, share[pairs.keys // sum(counts.sizes)]),
                group_rows=fade(pairs.group_rows, share),
            )
            for pairs, share in zip(self.frequencies.parts, shares, strict=False)
        )
        tables = tuple(fade(table, overall) for table in counts.tables)
        return type(self)(
            tuple(map(fade, self.group_rows, shares)),
            Frequencies(Counts(tables, round(counts.n_rows * overall)), tuple(parts)),
            replace(
                effects,
                residuals=tuple(map(fade_sums, effects.residuals, shares)),
                excesses=tuple(map(fade_sums, effects.excesses, shares)),
            ),
        )

    def of_groups(self, groups: np.ndarray) -> Self:
        """Return the statistics with (group, value) counts for only `groups`, to save memory."""
        parts = []
        width = sum(self.frequencies.overall.sizes)
        for pairs, codes in zip(self.frequencies.parts, groups.T, strict=False):
            is_wanted = np.bincount(codes, minlength=len(pairs.group_rows)) > 0
            bounds = np.searchsorted(pairs.keys, np.arange(len(is_wanted) + 1) * width)
            kept = is_wanted.repeat(np.diff(bounds))
            parts.append(replace(pairs, keys=pairs.keys[kept], counts=pairs.counts[kept]))
        return replace(self, frequencies=replace(self.frequencies, parts=tuple(parts)))
