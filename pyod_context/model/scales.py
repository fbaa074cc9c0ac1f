"""A linear calibration by context, which King et al.'s maxima and earlier releases use.

King et al.'s calibration, by each context's highest score.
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
    """score = (raw - location) / scale. A row's (location, log scale) is a sum of such entries.

    Attributes
    ----------
    overall : (2,)
    tables : (codes, 2) for each of the first few columns of `Rows.groups`
    strides, keys, combined : (tables,), (combinations,) and (combinations, 2)
        The combinations of codes that have an entry of their own, by their sorted keys
        `codes @ strides`. Without strides there are none.
    least_log_scale
        A floor, for stored models that have a scale for each group.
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
        """The location is taken off. The rest is what dividing by the scale then does."""
        stretch = change + self.spread(rows.groups).location
        return {"calibration: location": change - stretch, "calibration: scale": stretch}

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        """Newer codes have the entry of an unknown context."""
        scales = replace(self, tables=tuple(map(padded, self.tables, features.group_sizes)))
        if not self.strides:
            return scales
        grouping = Grouping([len(table) for table in scales.tables])
        codes = self.keys[:, None] // self.strides % [len(table) for table in self.tables]
        return replace(scales, strides=grouping.strides, keys=grouping.keys(codes))

    def spread(self, groups: Array) -> Spread:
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
        """With `overall` in the first, which saves a step for every row."""
        return [table + self.overall * (part == 0) for part, table in enumerate(self.tables)]


def scales_of_maxima(
    features: Features, raw: np.ndarray, groups: np.ndarray, resolution: float
) -> Scales:
    """Divide by the group's highest score, or an unseen group by all rows'.

    Scores that can be negative, such as log densities, are first measured from the lowest.
    """
    grouping = grouping_of(features)
    lowest, is_lone = min(float(raw.min()), 0.0), len(grouping.sizes) == 1
    keys, places = np.unique(
        groups[:, 0] if is_lone else grouping.keys(groups), return_inverse=True
    )
    highest = np.full(len(keys), resolution)
    np.maximum.at(highest, places, raw - lowest)
    entries = np.column_stack([np.zeros(len(keys)), np.log(highest / highest.max())])
    entries[keys == UNSEEN] = 0
    tables = tuple(np.zeros((size, 2)) for size in grouping.sizes)
    if is_lone:
        tables[0][keys] = entries
    scales = Scales(np.array([lowest, np.log(highest.max())]), tables)
    if not grouping.strides:
        return scales
    return replace(scales, strides=grouping.strides, keys=keys, combined=entries)
