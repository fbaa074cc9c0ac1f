"""Calibration by context: (score - location) / scale, by the row's group."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pyod_context.arrays import Array, look_up, look_up_sparse
from pyod_context.scoring.rows import Rows, Scored
from pyod_context.scoring.statistics.effects import Spread
from pyod_context.state.codec import stored


@stored("scales")
@dataclass(frozen=True)
class Scales:
    """Each row's location and log scale, as a sum of entries that are (location, log scale) pairs.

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
