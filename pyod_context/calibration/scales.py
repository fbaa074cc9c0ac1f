"""The map from raw to calibrated scores: (raw - location) / scale, by the row's context."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.features.effects import Effects, Spread
from pyod_context.features.layout import Layout, Rows
from pyod_context.table.columns import UNSEEN

_SIZE_BANDS = np.array([1, 2, 3, 5, 10, 20, 50, 100])
_LEAST_STRENGTH = 16.0
_ROWS_TO_BLANK = 2_000
_LEAST_SCALE = 0.15


@dataclass(frozen=True)
class Grouping:
    """The calibration groups: the combinations of some columns of `Rows.groups`.

    A combination's key is `codes @ strides`. With one part, or too many combinations for an
    int64, there are no strides and the parts alone calibrate.
    """

    parts: list[int]
    sizes: list[int]
    strides: np.ndarray

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """The categorical context columns, or else the bins of a lone continuous one."""
        parts = list(range(layout.n_categorical or int(len(layout.covariates) == 1)))
        sizes = layout.group_sizes[: len(parts)]
        combine = len(parts) > 1 and math.prod(sizes) < 2**53
        return cls(parts, sizes, np.cumprod([1, *sizes[:-1]]) if combine else np.zeros(0, int))

    @classmethod
    def none(cls) -> Self:
        return cls([], [], np.zeros(0, int))

    def keys(self, groups: np.ndarray) -> np.ndarray:
        return groups[:, self.parts[: len(self.strides)]] @ self.strides

    def tally(self, groups: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row for each calibration group in `groups` or `known`, and its size in `groups`."""
        if not self.parts:
            return groups[:1], np.array([len(groups)])
        both = np.vstack([groups, known])
        members = pd.DataFrame(both[:, self.parts]).groupby(self.parts).ngroup().to_numpy()
        first = np.unique(members, return_index=True)[1]
        return both[first], np.bincount(members[: len(groups)], minlength=len(first))


@dataclass(frozen=True)
class Scales:
    """Each row's location and log scale, as a sum of entries that are (location, log scale) pairs.

    Attributes
    ----------
    overall : (2,)
    tables : (codes, 2) for each part
    keys, combined : (combinations,) and (combinations, 2)
        The combinations that have an entry of their own, sorted. The first key matches no row.
    least_log_scale
        A floor, so that a group of identical rows does not magnify trifles.
    """

    grouping: Grouping
    overall: np.ndarray
    tables: tuple[np.ndarray, ...]
    keys: np.ndarray
    combined: np.ndarray
    least_log_scale: float = -math.inf

    def __call__(self, raw: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return self.spread(groups).standardise(raw)

    def spread(self, groups: np.ndarray) -> Spread:
        keys = self.grouping.keys(groups)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        total = self.overall + self.combined[np.where(self.keys[places] == keys, places, 0)]
        for part, table in zip(self.grouping.parts, self.tables, strict=True):
            total += table[groups[:, part]]
        return Spread(total[:, 0], np.maximum(total[:, 1], self.least_log_scale))

    @classmethod
    def identity(cls) -> Self:
        return cls(Grouping.none(), np.zeros(2), (), np.array([-1]), np.zeros((1, 2)))

    @classmethod
    def of_maxima(
        cls, grouping: Grouping, raw: np.ndarray, groups: np.ndarray, resolution: float
    ) -> Self:
        """King et al.'s rule: divide by the group's highest score, or an unseen group by all rows'.

        Scores that can be negative, such as log densities, are first measured from the lowest.
        """
        lowest = min(float(raw.min()), 0.0)
        lone = len(grouping.parts) == 1
        keys, places = np.unique(
            groups[:, 0] if lone else grouping.keys(groups), return_inverse=True
        )
        highest = np.full(len(keys), resolution)
        np.maximum.at(highest, places, raw - lowest)
        entries = np.column_stack([np.zeros(len(keys)), np.log(highest / highest.max())])
        entries[keys == UNSEEN] = 0
        overall = np.array([lowest, np.log(highest.max())])
        tables = tuple(np.zeros((size, 2)) for size in grouping.sizes)
        if not lone:
            return cls(grouping, overall, tables, np.append(-1, keys), np.vstack([[0, 0], entries]))
        tables[0][keys] = entries
        return replace(cls.identity(), grouping=grouping, overall=overall, tables=tables)

    @classmethod
    def of_spreads(
        cls,
        grouping: Grouping,
        raw: np.ndarray,
        groups: np.ndarray,
        resolution: float,
        learned: list[np.ndarray],
        is_own: np.ndarray,
    ) -> tuple[Self, np.ndarray]:
        """Centre and scale each group's scores. Return also each row's left-out calibrated score.

        A group borrows from groups of its size, then from its parts. `learned` counts the training
        rows of each part's groups, and `is_own` marks those rows, which see one row fewer.
        """
        parts = [groups[:, part] for part in grouping.parts]
        bands = [
            _band(counts[codes] - is_own) for counts, codes in zip(learned, parts, strict=True)
        ]
        keys, combination = np.unique(grouping.keys(groups), return_inverse=True)
        levels = [*bands, *parts, (combination + 1) * bool(len(grouping.strides))]
        sizes = [len(_SIZE_BANDS) + 2] * len(parts) + grouping.sizes + [len(keys) + 1]
        unit = max(_bulk_deviation(raw), resolution / _LEAST_SCALE)
        effects, own = Effects.fit(
            np.column_stack(levels), sizes, raw[:, None] / unit, _LEAST_STRENGTH
        )

        *entries, combined = (np.hstack([p.location * unit, p.log_scale]) for p in effects.parts)
        tables = tuple(
            entries[i][_band(counts)] + entries[len(parts) + i] for i, counts in enumerate(learned)
        )
        overall = np.append(
            effects.overall.location * unit, effects.overall.log_scale + np.log(unit)
        )
        scales = cls(
            grouping, overall, tables, np.append(-1, keys), combined, math.log(_LEAST_SCALE * unit)
        )
        own = Spread(own.location[:, 0], np.maximum(own.log_scale[:, 0], math.log(_LEAST_SCALE)))
        return scales, own.standardise(raw / unit)

    def with_unknown(
        self, rows: Rows, raw_score: Callable[[Rows], np.ndarray], known: np.ndarray
    ) -> Self:
        """Make rows of unknown context score like the `known` ones, by blanking it in `rows`."""
        rows = rows.take(slice(_ROWS_TO_BLANK))
        centre, width = _centre_and_width(known)

        def correction(scales: Scales, parts: list[int]) -> np.ndarray:
            blanked = rows.without(parts)
            raw, spread = raw_score(blanked), scales.spread(blanked.groups)
            stretch = _centre_and_width(spread.standardise(raw))[1] / width
            offsets = raw - spread.location - centre * stretch * np.exp(spread.log_scale)
            return np.array([np.median(offsets), np.log(stretch)])

        tables = tuple(table.copy() for table in self.tables)
        for part, table in zip(self.grouping.parts, tables, strict=True):
            table[UNSEEN] += correction(self, [part])
        scales = replace(self, tables=tables)
        if not len(self.grouping.strides):
            return scales
        kept = self.keys != UNSEEN
        scales = replace(scales, keys=self.keys[kept], combined=self.combined[kept])
        combined = np.insert(scales.combined, 1, correction(scales, self.grouping.parts), axis=0)
        return replace(scales, keys=np.insert(scales.keys, 1, UNSEEN), combined=combined)


def match(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Shift and stretch `scores` to lie like `reference`, as far as its size can tell.

    This is how the scores of rows that a model learned from lose their advantage.
    """
    (centre, width), (goal, goal_width) = _centre_and_width(scores), _centre_and_width(reference)
    stretch = (goal_width / width) ** (len(reference) / (len(reference) + 50))
    return goal + (scores - centre) * stretch


def _centre_and_width(scores: np.ndarray) -> tuple[float, float]:
    """The median, and how far above it the upper tail lies: at its 80th to 97th percentiles."""
    centre, *tail = np.quantile(scores, [0.5, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97])
    return centre, max(np.mean(tail) - centre, 0.1 * _bulk_deviation(scores), 1e-9)


def _bulk_deviation(scores: np.ndarray) -> float:
    """The standard deviation, which a few wild rows cannot blow up."""
    return float(np.minimum(scores, np.quantile(scores, 0.99, method="lower")).std())


def _band(counts: np.ndarray) -> np.ndarray:
    return np.searchsorted(_SIZE_BANDS, counts, side="right") + 1
