"""The default calibration: turn raw scores into nats that mean the same in every context.

`TailCalibration` follows the other adjustments that `calibration.py` fits. One `Tail` maps all raw
scores to nats, so that a tenth of all rows lie above `CUT`. Each context is then shifted until
about a tenth of its own rows do. Contexts of similar size, a *band*, also share a shift, and a
scale for what lies above the cut. All terms are shrunk, so a context with few rows is calibrated
mostly on all rows.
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
"""The score, in nats, at which the calibrated upper tail starts: the worst tenth of the rows."""

_TAIL_SHARE = math.exp(-CUT)
"""The share of every context's rows that calibration aims to put above `CUT`."""

SIZE_BANDS = np.array([1, 2, 3, 5, 10, 20, 50])
"""The number of rows at which each band of group sizes begins. Band 0 is for groups without rows.
The last band is open, since larger groups are all estimated about equally well."""

_N_BANDS = len(SIZE_BANDS) + 1
"""The number of bands of group sizes, including band 0 for groups without rows."""

_GROUP_PRIOR_ROWS = 400
"""The prior, in rows, that shrinks a group's score shift: a group this large gets about half of it.
So the odd rows of a small group do little to excuse each other."""

_BAND_PRIOR_CONTEXTS = 3
"""The prior, in contexts, that shrinks a size band's shift and log scale: a band with this many
gets half of each. A few contexts say little about their size."""

_STANDARD_ERRORS = 2.0
"""The standard errors by which a group's share of high scores may be off before it is shifted."""

_BAND_STANDARD_ERRORS = np.where(np.arange(_N_BANDS) == 0, 0.0, _STANDARD_ERRORS)
"""For each size band, the standard errors by which its share of rows above `CUT` may be off before
its scores are shifted. Unknown contexts, in band 0, are always forecast less well, so their shift
needs no test."""

_SCALE_PRIOR_ROWS = 20
"""The prior, in rows above `CUT`, that shrinks a size band's scale towards 1. This many rows
estimate a scale about as well as assuming that it is 1."""

_MIN_SHIFT = -1.0
"""The lowest shift of a context's scores, in nats. A lower one would magnify trivial differences in
a context whose rows are all alike."""

_MAX_SHIFT = 30.0
"""The highest shift of a context's scores, in nats, which bounds the bisection."""

_MIN_SCALE = 0.25
"""The smallest divisor of the part of a score above `CUT`. A smaller one would magnify trivial
differences."""

_MAX_STRETCH = math.log(1_000) - CUT
"""The most nats that a scale below 1 adds to a score. A scale is estimated near the cut, and says
nothing about scores that are rarer than one in a thousand."""


@stored("shifts")
@dataclass(frozen=True)
class Shifts:
    """The calibration terms of one column of `Rows.groups`.

    Attributes
    ----------
    by_band, by_group
        What is subtracted from a score for the group's size, and for the group itself.
    log_scales : (bands,)
        The log of how much longer the tail is in groups of each size than in all rows.
    group_rows
        The number of counted rows in each group, which decides its band.
    """

    by_band: np.ndarray
    by_group: np.ndarray
    log_scales: np.ndarray
    group_rows: np.ndarray

    def of(self, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the shift and the log scale, (n, 2), of the groups `codes` at these `sizes`."""
        bands = band_of(sizes)
        return np.column_stack([self.by_band[bands] + self.by_group[codes], self.log_scales[bands]])

    @cached_property
    def table(self) -> np.ndarray:
        """The shift and the log scale of every group, at its counted size."""
        return self.of(np.arange(len(self.group_rows)), self.group_rows)


@stored("tail_calibration")
@dataclass(frozen=True)
class TailCalibration(Adjustment):
    """Computes score = tail(raw) - shift, and divides the part of that above `CUT` by a scale.

    The shift and the log scale are sums over the first few columns of `Rows.groups`. The
    division adds at most `max_stretch` nats.
    """

    calibrates: ClassVar[bool] = True

    tail: Tail
    shifts: tuple[Shifts, ...] = ()
    max_stretch: float = math.inf

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        nats = self.tail.of_one(scored.scores)
        return scored._replace(scores=self.shifted(nats, self._terms(rows)))

    def shifted(self, nats: Array, terms: Sequence[Array]) -> Array:
        """Shift and scale `nats`. `terms` has the rows' `Shifts.of` for each context column."""
        if not terms:
            return nats
        total = sum(terms[1:], terms[0])
        centred = nats - total[:, 0]
        stretched = self._stretched(centred, -total[:, 1])
        if math.isinf(self.max_stretch):
            return stretched
        return np.minimum(stretched, centred + self.max_stretch)

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        shift, log_scale = sum(self._terms(rows), np.zeros((rows.size, 2))).T
        centred = np.maximum(self._stretched(scores, log_scale), scores - self.max_stretch)
        return self.tail.undo(centred + shift)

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
        """Multiply the part of each score above `CUT` by exp(`log_factor`)."""
        return np.minimum(scores, CUT) + np.maximum(scores - CUT, 0) * np.exp(log_factor)

    def _terms(self, rows: Rows) -> list[Array]:
        return [look_up(s.table, rows.groups[:, part]) for part, s in enumerate(self.shifts)]


def band_of(group_rows: np.ndarray) -> np.ndarray:
    """Return the size band, as set by `SIZE_BANDS`, of each group size."""
    return np.searchsorted(SIZE_BANDS, group_rows, side="right")


class Observed(NamedTuple):
    """Out-of-sample rows to fit shifts on: their nats, their groups, and those groups' sizes.

    A size is the number of rows that the group had in the statistics that scored the row.
    """

    nats: np.ndarray
    groups: np.ndarray
    sizes: np.ndarray

    def join(self, other: "Observed") -> "Observed":
        return join([self, other])

    def scores(self, calibration: TailCalibration) -> np.ndarray:
        """Return these rows' calibrated scores, at the group sizes that they were scored with."""
        parts = zip(calibration.shifts, self.groups.T, self.sizes.T, strict=False)
        return calibration.shifted(self.nats, [s.of(codes, sizes) for s, codes, sizes in parts])


def fit_shifts(
    tail: Tail, observed: Observed, group_rows: Sequence[np.ndarray], all_nats: np.ndarray
) -> TailCalibration:
    """Fit the calibration that follows `tail`, whose nats have been `observed`.

    It fits shifts by group, then shifts and scales by size band, each on what is left.

    `all_nats` places the cut. If nearly all rows tie, its upper tenth starts far below `CUT`, and
    no group is then lifted towards the cut.
    """
    empirical_cut = float(np.quantile(all_nats, 1 - _TAIL_SHARE))
    excess = observed.nats - max(empirical_cut, CUT + _MIN_SHIFT)
    lowest = _MIN_SHIFT if empirical_cut > CUT + _MIN_SHIFT else 0.0
    bands_by_part = band_of(observed.sizes.T)
    n_contexts = np.array([*map(_n_contexts, bands_by_part, observed.groups.T)])
    band_weights = shrinkage(n_contexts, _BAND_PRIOR_CONTEXTS)

    by_band, by_group, log_scales = [], [], []
    for sizes, codes in zip(group_rows, observed.groups.T, strict=False):
        is_known = codes != UNSEEN
        by_group.append(
            _solve_shifts(excess[is_known], codes[is_known], len(sizes), _GROUP_PRIOR_ROWS, lowest)
        )
        excess = excess - by_group[-1][codes]
    for bands, weight in zip(bands_by_part, band_weights, strict=True):
        by_band.append(
            weight * _solve_shifts(excess, bands, _N_BANDS, 0, 0.0, _BAND_STANDARD_ERRORS)
        )
        excess = excess - by_band[-1][bands]
    for bands, weight in zip(bands_by_part, band_weights, strict=True):
        log_scales.append(weight * _log_scales(excess, bands))
        excess = excess / np.exp(log_scales[-1][bands])
    shifts = tuple(map(Shifts, by_band, by_group, log_scales, group_rows))
    return TailCalibration(tail, shifts, _MAX_STRETCH)


def _log_scales(excess: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """Estimate each size band's log scale from the upper quartile of its excesses over `CUT`.

    True nats are exponential, so that quartile should be log 4. If less than a tenth of the band
    is above the cut, the quartile is a rarer score, and must be that much higher to show a heavy
    tail.
    """
    log_scales = np.zeros(_N_BANDS)
    for band in np.unique(bands[excess > 0]):
        in_band = excess[(excess > 0) & (bands == band)]
        quartile = np.quantile(in_band, 0.75)
        shortfall = max(_TAIL_SHARE * np.count_nonzero(bands == band) / len(in_band), 1)
        light, heavy = quartile / np.log(4), quartile / np.log(4 * shortfall)
        scale = max(heavy, np.clip(light, _MIN_SCALE, 1))
        log_scales[band] = np.log(scale) * shrinkage(len(in_band), _SCALE_PRIOR_ROWS)
    return log_scales


def _n_contexts(bands: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Count the contexts in each size band. Each row of an unknown context counts as one."""
    keys = np.where(codes == UNSEEN, -np.arange(len(codes)), codes) * _N_BANDS + bands
    return np.bincount(np.unique(keys) % _N_BANDS, minlength=_N_BANDS)


def _solve_shifts(
    excess: np.ndarray,
    levels: np.ndarray,
    n_levels: int,
    prior_rows: int,
    lowest: float,
    n_errors: float | np.ndarray = _STANDARD_ERRORS,
) -> np.ndarray:
    """Return the shift u of each level, which is a group or a band, by bisection.

    It solves: (rows with excess above u) = tail share × (rows + `prior_rows` × u). The two sides
    may differ by `n_errors` standard errors, so that chance alone shifts hardly any level.
    """
    n_rows = np.bincount(levels, minlength=n_levels)
    chance = n_errors * np.sqrt(_TAIL_SHARE * (1 - _TAIL_SHARE) * n_rows)
    low, high = np.full(n_levels, lowest), np.full(n_levels, _MAX_SHIFT)
    for _ in range(16):
        middle = (low + high) / 2
        n_above = np.bincount(levels, excess > middle[levels], n_levels)
        is_low = n_above > _TAIL_SHARE * (n_rows + prior_rows * middle) + np.sign(middle) * chance
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return np.where(n_rows, low, 0)
