"""Give a cell of a kind that training hardly had a score in proportion to that evidence."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pyod_context.arrays import Array, look_up_each, reshape_rows, softplus
from pyod_context.scoring.features import ColumnSums, Features
from pyod_context.scoring.rows import Rows, Scored
from pyod_context.scoring.scorer import Adjustment
from pyod_context.scoring.statistics.totals import Statistics
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN

NEVER_SEEN = "never seen"

NO_FLOOR = -1e30
"""The floor of an ordinary cell."""


@stored("novelty")
@dataclass(frozen=True)
class Novelty(Adjustment):
    """Raises a row's raw score to the highest floor among its cells, and blames that cell.

    A new value, a dirty cell, or a number outside the known range has a floor. If one normal row in
    m has such a cell in that column, the floor is the raw score that one normal row in m exceeds.
    So the row scores about log m nats, however wide the table is.

    Attributes
    ----------
    places : (categories,)
        The columns of `Rows.discrete` in which a value can be new.
    if_new, is_new
        Each such column's floor, and which of its codes have no counted row.
    by_segment
        For each column of `Rows.segments`, the floor of each segment.
    softness
        The width of the smooth maximum, which keeps the order among raised rows.
    """

    places: np.ndarray
    if_new: np.ndarray
    is_new: tuple[np.ndarray, ...]
    by_segment: tuple[np.ndarray, ...]
    softness: float
    columns: ColumnSums

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        floors = self.floors(rows)
        highest = floors.max(axis=1, keepdims=True)
        lift = softplus((highest[:, 0] - scored.scores) / self.softness) * self.softness
        lift = np.where(highest[:, 0] > NO_FLOOR / 2, lift, 0)
        is_blamed = (floors == highest).astype(scored.cells.dtype)
        each = reshape_rows(lift, 1).astype(is_blamed.dtype) / is_blamed.sum(axis=1, keepdims=True)
        return Scored(scored.scores + lift, self.columns(is_blamed * each, scored.cells))

    def floors(self, rows: Rows) -> Array:
        """Return each cell's floor: the categories', and then the segments'."""
        return look_up_each(self._tables, np.hstack([rows.discrete[:, self.places], rows.segments]))

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {NEVER_SEEN: change}

    def for_ordinary_rows(self) -> Adjustment | None:
        return None

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        return replace(self, is_new=new_codes_in(self.places, features, statistics))

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        both = zip(self.is_new, self.if_new, strict=True)
        return [*(np.where(is_new, floor, NO_FLOOR) for is_new, floor in both), *self.by_segment]


def new_codes_in(
    places: np.ndarray, features: Features, statistics: Statistics
) -> tuple[np.ndarray, ...]:
    """Return which codes have no counted row, for some columns of `Rows.discrete`."""
    counts = statistics.frequencies.overall
    in_content = np.split(features.new_codes(counts), counts.offsets[1:])
    in_context = [(rows == 0) | (np.arange(len(rows)) == UNSEEN) for rows in statistics.group_rows]
    return tuple([*in_context, *in_content][place] for place in places)
