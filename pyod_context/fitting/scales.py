"""Fit the location and scale of each context's raw scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from pyod_context.fitting.effects import fit_effects
from pyod_context.fitting.tails import bulk, correction
from pyod_context.scoring.adjustments.scales import Scales
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.statistics.counts import padded
from pyod_context.scoring.statistics.effects import Spread
from pyod_context.table.columns import UNSEEN

_SIZE_BANDS = np.array([1, 2, 3, 5, 10, 20, 50, 100])
"""In training rows. Small contexts score higher, each doubling of rows by about as much."""

_NO_ROWS, _N_BANDS = 1, len(_SIZE_BANDS) + 2

_LEAST_STRENGTH = 512.0
"""In rows. With less, a quiet context's few odd rows would shift its location and excuse more."""

_CONTEXTS_TO_HALF_TRUST = 2
"""A band of fewer contexts shows their own ways, and not what their size does."""

_SHIFT_FOR_A_CONTEXT = 0.1
"""In scales: how far each of a band's contexts can raise its location. Six quiet hosts with a wild
tail would otherwise have any attack on them excused."""

_ROWS_TO_HALF_TRUST = 300
"""A smaller band's tail is a handful of rows, which may be the very anomalies."""

UNKNOWN_ROWS = 1_000
"""Enough to place the rate of false alarms in unknown contexts to about a tenth."""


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

    def tally(
        self, groups: np.ndarray, known: np.ndarray, known_rows: np.ndarray | int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row for each calibration group in `groups` or `known`, and how many rows it has."""
        both, parts = np.vstack([groups, known]), list(range(len(self.sizes)))
        members = np.zeros(len(both), int)
        if parts:
            members = pd.DataFrame(both[:, parts]).groupby(parts).ngroup().to_numpy()
        weights = np.append(np.ones(len(groups)), np.broadcast_to(known_rows, len(known)))
        first = np.unique(members, return_index=True)[1]
        return both[first], np.bincount(members, weights).astype(np.int64)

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
) -> tuple[Scales, Spread]:
    """A location for each group, and a scale for each size of group. Return also each row's own.

    A scale for each group would magnify trifles in a dull context, and in a varied one would damp
    even a value never seen anywhere. `training_rows` are the sizes of each part's groups. A row
    that `is_training` was scored with one row fewer, and has no say in its own location.
    """
    n = len(grouping.sizes)
    parts, counts = list(groups.T[:n]), training_rows[:n]
    bands = [_band(rows[codes] - is_training) for rows, codes in zip(counts, parts, strict=True)]
    keys, combination = np.unique(grouping.keys(groups), return_inverse=True)
    levels = np.column_stack([*bands, *parts, (combination + 1) * bool(grouping.strides)])
    sizes = [*[_N_BANDS] * n, *grouping.sizes, len(keys) + 1]
    centre, unit = np.median(raw), max(bulk(raw).std(), resolution)
    effects, left_out = fit_effects(levels, sizes, (raw[:, None] - centre) / unit, _LEAST_STRENGTH)
    *entries, combined = (
        np.column_stack([p.location * unit, 0 * p.location]) for p in effects.parts
    )
    scale = max(unit * np.exp(effects.log_deviation.item()), resolution)
    overall = np.append(centre + effects.centre * unit, np.log(scale))
    own = np.column_stack([centre + left_out.location * unit, np.full(len(raw), np.log(scale))])

    for part, band in product(range(n), range(_N_BANDS)):
        if (members := bands[part] == band).any():
            goal = Spread(*own.T).standardise(raw)
            change = partial(correction, raw[members], Spread(*own[members].T), goal)
            trust = _trust(parts[part][members])
            # The entry for no rows is a whole estimate, which `with_unknown_contexts` then weighs.
            most = [_SHIFT_FOR_A_CONTEXT * scale * len(np.unique(parts[part][members])), np.inf]
            entries[part][band] += np.minimum(change(1.0 if band == _NO_ROWS else trust), most)
            own[members] += np.minimum(change(trust), most)
    tables = tuple(entries[i][_band(rows)] + entries[n + i] for i, rows in enumerate(counts))
    return grouping.combining(Scales(overall, tables), keys, combined[1:]), Spread(*own.T)


def with_unknown_contexts(
    scales: Scales,
    pool: Rows,
    raw_scores: Callable[[Rows], np.ndarray],
    goal: np.ndarray,
    training_rows: Sequence[np.ndarray],
) -> Scales:
    """Make rows of unknown context score like `goal`, by blanking it in rows of `pool`.

    A context's only training row was scored as unknown, so such rows have set its entry already.
    Blanked rows make up for too few. They come from the smallest contexts, as the most like new.
    """

    def change(so_far: Scales, rows: Rows, parts: list[int], trust: float) -> np.ndarray:
        blanked = rows.without(parts)
        return correction(raw_scores(blanked), so_far.spread(blanked.groups), goal, trust)

    tables = tuple(table.copy() for table in scales.tables)
    for part, (table, sizes) in enumerate(zip(tables, training_rows, strict=False)):
        smallest = np.argsort(
            np.where(sizes > 1, sizes, np.inf)[pool.groups[:, part]], kind="stable"
        )
        trust = 1 - _trust(np.flatnonzero(sizes == 1))
        table[sizes == 0] += change(scales, pool.take(smallest[:UNKNOWN_ROWS]), [part], trust)
    kept = scales.keys != UNSEEN
    scales = replace(scales, tables=tables, keys=scales.keys[kept], combined=scales.combined[kept])
    if not scales.strides:
        return scales
    entry = change(scales, pool.take(slice(UNKNOWN_ROWS)), list(range(len(tables))), 1.0)
    combined = np.vstack([entry, scales.combined])
    return replace(scales, keys=np.append(UNSEEN, scales.keys), combined=combined)


def for_new_sizes(
    scales: Scales, before: Sequence[np.ndarray], after: Sequence[np.ndarray]
) -> Scales:
    """Once groups have other numbers of rows: each moves by as much as the bands differ.

    A band that has no groups lies between its neighbours.
    """
    tables = []
    for table, old, new in zip(scales.tables, before, after, strict=False):
        bands = pd.DataFrame(table).groupby(_band(old)).mean().reindex(range(_N_BANDS))
        entries = bands.interpolate().to_numpy()
        move = entries[_band(new)] - entries[_band(padded(old, len(new)))]
        tables.append(padded(table, len(new)) + move)
    scales, grouping = replace(scales, tables=tuple(tables)), Grouping(list(map(len, tables)))
    if not scales.strides:
        return scales
    codes = scales.keys[:, None] // scales.strides % list(map(len, before[: len(tables)]))
    return grouping.combining(
        Scales(scales.overall, scales.tables), grouping.keys(codes), scales.combined
    )


def _trust(contexts: np.ndarray) -> float:
    """From 0 to 1, how far the tail of some rows, given by their `contexts`, is their band's."""
    n_contexts, n_rows = len(np.unique(contexts)), len(contexts)
    by_rows = n_rows**2 / (n_rows**2 + _ROWS_TO_HALF_TRUST**2)
    return by_rows * n_contexts / (n_contexts + _CONTEXTS_TO_HALF_TRUST)


def _band(counts: np.ndarray) -> np.ndarray:
    return np.searchsorted(_SIZE_BANDS, counts, side="right") + _NO_ROWS
