"""Fit the location and scale of each context's raw scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pyod_context.fitting.effects import fit_effects
from pyod_context.scoring.adjustments.scales import Scales
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.statistics.effects import Spread
from pyod_context.table.columns import UNSEEN

_SIZE_BANDS = np.array([1, 2, 3, 5, 10, 20, 50, 100])
"""In training rows. Small contexts score higher, each doubling of rows by about as much."""

_LEAST_STRENGTH = 16.0
"""In rows. With less, a small context's own anomalies would shift its scale and hide there."""

_LEAST_SCALE = 0.15
"""Of all rows' deviation, so that a group of identical rows does not magnify trifles."""

_ROWS_TO_BLANK = 2_000
"""Enough to place an upper tail's width to about 3%."""

_TAIL = (0.8, 0.85, 0.9, 0.93, 0.95, 0.97)
"""The quantiles that measure a width: near the thresholds that users set, yet below anomalies."""

_ROWS_TO_HALF_TRUST = 50
"""So few reference rows measure a width about as well as taking it for unchanged."""


@dataclass(frozen=True)
class Grouping:
    """The calibration groups: the combinations of the first few columns of `Rows.groups`."""

    sizes: Sequence[int]

    @property
    def strides(self) -> tuple[int, ...]:
        """Empty for one part, or too many combinations to number: the parts alone calibrate."""
        if len(self.sizes) < 2 or math.prod(self.sizes) >= 2**53:
            return ()
        return tuple(math.prod(self.sizes[:part]) for part in range(len(self.sizes)))

    def keys(self, groups: np.ndarray) -> np.ndarray:
        return groups[:, : len(self.strides)] @ np.array(self.strides, np.int64)

    def tally(self, groups: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row for each calibration group in `groups` or `known`, and its size in `groups`."""
        if not self.sizes:
            return groups[:1], np.array([len(groups)])
        both, parts = np.vstack([groups, known]), list(range(len(self.sizes)))
        members = pd.DataFrame(both[:, parts]).groupby(parts).ngroup().to_numpy()
        first = np.unique(members, return_index=True)[1]
        return both[first], np.bincount(members[: len(groups)], minlength=len(first))

    def combining(self, scales: Scales, keys: np.ndarray, entries: np.ndarray) -> Scales:
        """The scales with entries for these combinations, if combinations count."""
        if not self.strides:
            return scales
        return replace(scales, strides=self.strides, keys=keys, combined=entries)


def scales_of_maxima(
    grouping: Grouping, raw: np.ndarray, groups: np.ndarray, resolution: float
) -> Scales:
    """King et al.'s rule: divide by the group's highest score, or an unseen group by all rows'.

    Scores that can be negative, such as log densities, are first measured from the lowest.
    """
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
    return grouping.combining(scales, keys, entries)


def scales_of_spreads(
    grouping: Grouping,
    raw: np.ndarray,
    groups: np.ndarray,
    resolution: float,
    training_rows: Sequence[np.ndarray],
    is_training: np.ndarray,
) -> tuple[Scales, np.ndarray]:
    """Centre and scale each group's scores. Return also each row's left-out calibrated score.

    A group borrows from groups of its size, then from its parts. `training_rows` are the sizes of
    each part's groups. A row that `is_training` was scored with one row fewer.
    """
    n = len(grouping.sizes)
    parts, counts = list(groups.T[:n]), training_rows[:n]
    bands = [_band(rows[codes] - is_training) for rows, codes in zip(counts, parts, strict=True)]
    keys, combination = np.unique(grouping.keys(groups), return_inverse=True)
    levels = np.column_stack([*bands, *parts, (combination + 1) * bool(grouping.strides)])
    sizes = [*[len(_SIZE_BANDS) + 2] * n, *grouping.sizes, len(keys) + 1]
    unit = max(_bulk_deviation(raw), resolution / _LEAST_SCALE)
    effects, left_out = fit_effects(levels, sizes, raw[:, None] / unit, _LEAST_STRENGTH)

    *entries, combined = (np.hstack([p.location * unit, p.log_scale]) for p in effects.parts)
    scales = Scales(
        np.append(effects.centre * unit, effects.log_deviation + np.log(unit)),
        tuple(entries[i][_band(rows)] + entries[n + i] for i, rows in enumerate(counts)),
        least_log_scale=math.log(_LEAST_SCALE * unit),
    )
    log_scale = np.maximum(left_out.log_scale[:, 0], math.log(_LEAST_SCALE))
    scores = Spread(left_out.location[:, 0], log_scale).standardise(raw / unit)
    return grouping.combining(scales, keys, combined[1:]), scores


def with_unknown_contexts(
    scales: Scales, rows: Rows, raw_scores: Callable[[Rows], np.ndarray], known: np.ndarray
) -> Scales:
    """Make rows of unknown context score like the `known` ones, by blanking it in `rows`."""
    rows = rows.take(slice(_ROWS_TO_BLANK))
    centre, width = _centre_and_width(known)

    def correction(so_far: Scales, parts: list[int]) -> np.ndarray:
        blanked = rows.without(parts)
        raw, spread = raw_scores(blanked), so_far.spread(blanked.groups)
        stretch = _centre_and_width(spread.standardise(raw))[1] / width
        offsets = raw - spread.location - centre * stretch * np.exp(spread.log_scale)
        return np.array([np.median(offsets), np.log(stretch)])

    tables = tuple(table.copy() for table in scales.tables)
    for part, table in enumerate(tables):
        table[UNSEEN] += correction(scales, [part])
    kept = scales.keys != UNSEEN
    scales = replace(scales, tables=tables, keys=scales.keys[kept], combined=scales.combined[kept])
    if not scales.strides:
        return scales
    combined = np.vstack([correction(scales, list(range(len(tables)))), scales.combined])
    return replace(scales, keys=np.append(UNSEEN, scales.keys), combined=combined)


def match(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Shift and stretch `scores` to lie like `reference`, as far as its size can tell.

    This is how the scores of rows that a model learned from lose their advantage.
    """
    (centre, width), (goal, goal_width) = _centre_and_width(scores), _centre_and_width(reference)
    trust = len(reference) / (len(reference) + _ROWS_TO_HALF_TRUST)
    return goal + (scores - centre) * (goal_width / width) ** trust


def _centre_and_width(scores: np.ndarray) -> tuple[float, float]:
    """The median, and how far above it the upper tail lies. Ties do not make that zero."""
    centre, *tail = np.quantile(scores, [0.5, *_TAIL])
    return centre, max(np.mean(tail) - centre, _bulk_deviation(scores) / 10, 1e-9)


def _bulk_deviation(scores: np.ndarray) -> float:
    """The standard deviation, which the wildest hundredth of the rows cannot blow up."""
    return float(np.minimum(scores, np.quantile(scores, 0.99, method="lower")).std())


def _band(counts: np.ndarray) -> np.ndarray:
    return np.searchsorted(_SIZE_BANDS, counts, side="right") + 1
