"""From raw scores to nats that mean the same in every context.

Fit where each context's upper tail lies, by its size and identity, with shrinkage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up
from pyod_context.model.counts import padded, shrinkage
from pyod_context.model.features import Features
from pyod_context.model.rows import Rows, Scored, join
from pyod_context.model.scorer import Adjustment
from pyod_context.model.statistics import Statistics
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN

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
