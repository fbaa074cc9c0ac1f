"""Fit where each context's upper tail lies, by its size and identity, with shrinkage."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyod_context.scoring.adjustments.calibration import (
    CUT,
    SIZE_BANDS,
    Shifts,
    TailCalibration,
    band_of,
)
from pyod_context.scoring.rows import join
from pyod_context.scoring.statistics.counts import shrinkage
from pyod_context.table.columns import UNSEEN

_SHARE = math.exp(-CUT)
"""The shifts give every context about this share of its rows above `CUT`."""

_GROUP_PRIOR_ROWS = 400
"""With so many rows, a group gets about half of its shift. A context with few rows is
calibrated mostly on all rows, so its own odd ones excuse little."""

_BAND_PRIOR_CONTEXTS = 3
"""A band's terms are shrunk by its number of contexts, since a few say little of their size."""

_N_BANDS = len(SIZE_BANDS) + 1

_BAND_ERRORS = np.where(np.arange(_N_BANDS) == 0, 0.0, 2.0)
"""The standard errors by which a band's share may stray before it is shifted. Unknown contexts,
the first band, are always forecast less well, so their shift needs no proof."""

_SCALE_PRIOR_ROWS = 20
"""So many rows above the cut measure a scale about as well as taking it for 1 does."""

_LOWEST, _HIGHEST, _LEAST_SCALE = -1.0, 30.0, 0.5
"""In nats. A lower shift or scale would magnify trivial differences in a dull context."""


class Observed(NamedTuple):
    """The nats of out-of-sample rows, their groups, and the rows that those groups then had."""

    nats: np.ndarray
    groups: np.ndarray
    sizes: np.ndarray

    def join(self, other: "Observed") -> "Observed":
        return join([self, other])

    def scores(self, calibration: TailCalibration) -> np.ndarray:
        parts = zip(calibration.shifts, self.groups.T, self.sizes.T, strict=False)
        return calibration.shifted(self.nats, [s.of(codes, sizes) for s, codes, sizes in parts])


def fit_shifts(
    observed: Observed, group_rows: Sequence[np.ndarray], every: np.ndarray
) -> tuple[Shifts, ...]:
    """Fit each term on what the earlier ones leave: the groups, the sizes, and then the scales.

    Where nearly all rows tie, the nats of `every` row fall far short of `CUT`. No group is then
    lifted towards it.
    """
    found = float(np.quantile(every, 1 - _SHARE))
    excess, by_band, by_group, log_scales = observed.nats - max(found, CUT + _LOWEST), [], [], []
    lowest = _LOWEST if found > CUT + _LOWEST else 0.0
    every_band = band_of(observed.sizes.T)
    trusts = shrinkage(
        np.array([*map(_n_contexts, every_band, observed.groups.T)]), _BAND_PRIOR_CONTEXTS
    )
    for sizes, codes in zip(group_rows, observed.groups.T, strict=False):
        is_known = codes != UNSEEN
        by_group.append(
            _solve(excess[is_known], codes[is_known], len(sizes), _GROUP_PRIOR_ROWS, lowest)
        )
        excess = excess - by_group[-1][codes]
    for bands, trust in zip(every_band, trusts, strict=True):
        by_band.append(trust * _solve(excess, bands, _N_BANDS, 0, 0.0, _BAND_ERRORS))
        excess = excess - by_band[-1][bands]
    for bands, trust in zip(every_band, trusts, strict=True):
        log_scales.append(trust * _log_scales(excess, bands))
        excess = excess / np.exp(log_scales[-1][bands])
    return tuple(map(Shifts, by_band, by_group, log_scales, group_rows))


def _log_scales(excess: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """By the upper quartile of each band's excess over the cut, which is log 4 for true nats."""
    log_scales = np.zeros(_N_BANDS)
    for band in np.unique(bands[excess > 0]):
        own = excess[(excess > 0) & (bands == band)]
        scale = max(np.quantile(own, 0.75) / np.log(4), _LEAST_SCALE)
        log_scales[band] = np.log(scale) * shrinkage(len(own), _SCALE_PRIOR_ROWS)
    return log_scales


def _n_contexts(bands: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """How many contexts each band has. Each row of an unknown one counts as its own."""
    keys = np.where(codes == UNSEEN, -np.arange(len(codes)), codes) * _N_BANDS + bands
    return np.bincount(np.unique(keys) % _N_BANDS, minlength=_N_BANDS)


def _solve(
    excess: np.ndarray,
    levels: np.ndarray,
    n_levels: int,
    prior_rows: int,
    lowest: float,
    n_errors: float | np.ndarray = 2.0,
) -> np.ndarray:
    """Bisect for each level's u: its rows with excess above u = share * (rows + prior rows * u).

    The two sides may differ by `n_errors` standard errors, so that chance shifts next to no level.
    """
    n_rows = np.bincount(levels, minlength=n_levels)
    chance = n_errors * np.sqrt(_SHARE * (1 - _SHARE) * n_rows)
    low, high = np.full(n_levels, lowest), np.full(n_levels, _HIGHEST)
    for _ in range(16):
        middle = (low + high) / 2
        n_above = np.bincount(levels, excess > middle[levels], n_levels)
        is_low = n_above > _SHARE * (n_rows + prior_rows * middle) + np.sign(middle) * chance
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return np.where(n_rows, low, 0)
