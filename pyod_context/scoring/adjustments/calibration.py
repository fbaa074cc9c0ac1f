"""From raw scores to nats that mean the same in every context."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pyod_context.arrays import Array, look_up
from pyod_context.scoring.features import Features
from pyod_context.scoring.rows import Rows, Scored
from pyod_context.scoring.scorer import Adjustment
from pyod_context.scoring.statistics.counts import padded
from pyod_context.scoring.statistics.totals import Statistics
from pyod_context.scoring.tail import Tail
from pyod_context.state.codec import stored

CUT = math.log(10)
"""In nats: the upper tail is the worst tenth of the rows."""

SIZE_BANDS = np.array([1, 2, 3, 5, 10, 20, 50])
"""In rows. A band begins at each, after that of no rows. Larger contexts are all known as well."""


@stored("shifts")
@dataclass(frozen=True)
class Shifts:
    """How one column of `Rows.groups` moves the upper tail of scores.

    Attributes
    ----------
    by_band, by_group
        What a group's size takes off a score, and what the group itself does.
    log_scales : (bands,)
        How much longer than all rows' the tail is in groups of each size.
    """

    by_band: np.ndarray
    by_group: np.ndarray
    log_scales: np.ndarray
    group_rows: np.ndarray

    def of(self, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The shift and the log scale, (n, 2), of groups that have so many rows."""
        bands = band_of(sizes)
        return np.column_stack([self.by_band[bands] + self.by_group[codes], self.log_scales[bands]])

    @cached_property
    def table(self) -> np.ndarray:
        return self.of(np.arange(len(self.group_rows)), self.group_rows)


@stored("tail_calibration")
@dataclass(frozen=True)
class TailCalibration(Adjustment):
    """score = tail(raw) - shift, and the part of that above `CUT` is divided by a scale.

    The shift and the log scale are sums over the first few columns of `Rows.groups`.
    """

    calibrates: ClassVar[bool] = True

    tail: Tail
    shifts: tuple[Shifts, ...] = ()

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        nats = self.tail.of_one(scored.scores)
        return scored._replace(scores=self.shifted(nats, self._terms(rows)))

    def shifted(self, nats: Array, terms: Sequence[Array]) -> Array:
        """`terms` has `Shifts.of` the rows, for each column."""
        if not terms:
            return nats
        total = sum(terms[1:], terms[0])
        return self._stretched(nats - total[:, 0], -total[:, 1])

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        shift, log_scale = sum(self._terms(rows), np.zeros((rows.size, 2))).T
        return self.tail.undo(self._stretched(scores, log_scale) + shift)

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        stretch = change + sum(term[:, 0] for term in self._terms(rows))
        return {"calibration: location": change - stretch, "calibration: scale": stretch}

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        shifts = (
            replace(old, by_group=padded(old.by_group, len(sizes)), group_rows=sizes)
            for old, sizes in zip(self.shifts, statistics.group_rows, strict=False)
        )
        return replace(self, shifts=tuple(shifts))

    def _stretched(self, scores: Array, log_factor: Array) -> Array:
        return np.minimum(scores, CUT) + np.maximum(scores - CUT, 0) * np.exp(log_factor)

    def _terms(self, rows: Rows) -> list[Array]:
        return [look_up(s.table, rows.groups[:, part]) for part, s in enumerate(self.shifts)]


def band_of(group_rows: np.ndarray) -> np.ndarray:
    return np.searchsorted(SIZE_BANDS, group_rows, side="right")
