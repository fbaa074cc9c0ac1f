"""A linear calibration by context: score = (raw - location) / scale.

`calibration.py` uses it for `calibration="max"`, where King et al. divide a score by its context's
highest, and as the identity for `calibration=None`. Models saved by earlier releases use it too.
The default calibration is in `shifts.py`.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up, look_up_sparse
from pyod_context.model.counts import padded
from pyod_context.model.effects import Spread
from pyod_context.model.features import Features, Grouping, grouping_of
from pyod_context.model.rows import Rows, Scored
from pyod_context.model.scorer import Adjustment
from pyod_context.model.statistics import Statistics
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN


@stored("scales")
@dataclass(frozen=True)
class Scales(Adjustment):
    """Standardises raw scores. A row's (location, log scale) is a sum of entries from tables.

    Attributes
    ----------
    overall : (2,)
        The entry that every row gets.
    tables : (codes, 2) for each of the first few columns of `Rows.groups`
        The entry of each group.
    strides, keys, combined : (tables,), (combinations,) and (combinations, 2)
        The combinations of codes that have an entry of their own, by their sorted keys `codes @
        strides`. Without strides there are none.
    least_log_scale
        A floor on the log scale, for stored models that have a scale for each group.
    """

    calibrates: ClassVar[bool] = True

    overall: np.ndarray
    tables: tuple[np.ndarray, ...] = ()
    strides: tuple[int, ...] = ()
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    combined: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))
    least_log_scale: float = -math.inf

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        return scored._replace(scores=self.spread(rows.groups).standardise(scored.scores))

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        location, log_scale = self.spread(rows.groups)
        return location + scores * np.exp(log_scale)

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        """Split the scores' `change` into the parts due to the location and to the scale."""
        stretch = change + self.spread(rows.groups).location
        return {"calibration: location": change - stretch, "calibration: scale": stretch}

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """Extend the tables to any new codes, which get the entry of an unknown context."""
        scales = replace(self, tables=tuple(map(padded, self.tables, features.group_sizes)))
        if not self.strides:
            return scales
        grouping = Grouping([len(table) for table in scales.tables])
        codes = self.keys[:, None] // self.strides % [len(table) for table in self.tables]
        return replace(scales, strides=grouping.strides, keys=grouping.keys(codes))

    def spread(self, groups: Array) -> Spread:
        """Return each row's location and log scale."""
        codes = [groups[:, part] for part in range(len(self.tables))]
        entries = list(map(look_up, self._tables, codes)) or [self.overall[None]]
        if self.strides:
            first, *middle, last = zip(codes, self.strides, strict=True)
            within = sum((code * stride for code, stride in middle), first[0])
            entries.append(look_up_sparse(self.keys, self.combined, *last, within))
        total = sum(entries[1:], entries[0])
        if self.least_log_scale == -math.inf:
            return Spread(total[:, 0], total[:, 1])
        return Spread(total[:, 0], np.maximum(total[:, 1], self.least_log_scale))

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        """The tables with `overall` added into the first, which saves a step for every row."""
        return [table + self.overall * (part == 0) for part, table in enumerate(self.tables)]


def scales_of_maxima(
    features: Features, raw: np.ndarray, groups: np.ndarray, resolution: float
) -> Scales:
    """Fit scales that divide by each group's highest score, or by all rows' for an unseen group.

    Scores that can be negative, such as log densities, are first measured from the lowest.
    """
    grouping = grouping_of(features)
    lowest = min(float(raw.min()), 0.0)
    has_one_column = len(grouping.sizes) == 1
    row_keys = groups[:, 0] if has_one_column else grouping.keys(groups)
    keys, indices = np.unique(row_keys, return_inverse=True)
    highest = np.full(len(keys), resolution)
    np.maximum.at(highest, indices, raw - lowest)
    entries = np.column_stack([np.zeros(len(keys)), np.log(highest / highest.max())])
    entries[keys == UNSEEN] = 0
    tables = tuple(np.zeros((size, 2)) for size in grouping.sizes)
    if has_one_column:
        tables[0][keys] = entries
    scales = Scales(np.array([lowest, np.log(highest.max())]), tables)
    if not grouping.strides:
        return scales
    return replace(scales, strides=grouping.strides, keys=keys, combined=entries)
