"""Turn a miss into nats: T(m) = -log P(a normal row misses by m or more).

A *miss* is any measure of error for which larger is worse, such as a cell's negative log-likelihood
or a row's raw score. Cells, whole rows and history's signals are all calibrated this way, so their
nats can be compared and added.

T follows the empirical survival function of out-of-sample misses, in straight lines between a few
knots, and continues straight past the last. So it is monotone and unbounded, and the worst rows
never tie. Its slope is bounded, which keeps a trivial difference trivial if all rows are alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pyod_context.export.arrays import Array, hinges, look_up, reshape_rows
from pyod_context.model.counts import PSEUDO_COUNT
from pyod_context.storage.codec import stored

_N_KNOTS = 9
"""The number of knots in a piecewise linear `Tail`. They are evenly spaced in nats, so a tail that
ends at 1% has one every 0.6 nats."""

_OUTLIER_SHARE = 0.01
"""The share of the largest errors that may not shape a fitted tail, since they may be anomalies."""

_MIN_OUTLIERS = 3
"""The fewest errors that are set aside as outliers. A small table may hold a few anomalies, though
`_OUTLIER_SHARE` of it rounds to none."""

_MIN_SLOPE_UNNAMED = 0.5
"""The lower bound on the slope of a number's `Tail` if the user named no context. Nothing then says
that a number's errors matter more than a category's, so its tail follows the data more closely."""

_MIN_GAIN = 0.05
"""A number is noise if its forecast gains fewer nats than this. Its tail then follows the data to
their end, however heavy it is."""

_MIN_ROWS_FOR_NOISE = 1_000
"""The fewest rows in which a low forecast gain shows that a numeric column is noise."""

_TIED_CHANCE = 0.01
"""A number is tied, as a flag, a count or a tariff is, if a typical row shares its value with this
share of the rows. Even a routine value is then far from its narrow forecast, so the lower bound on
the slope of its `Tail` falls in proportion to the ties."""

_MIN_TIED_ROWS = 50
"""The fewest rows that must share a typical value for a number to count as tied. A fifth of a small
table is enough."""


class Limits(NamedTuple):
    """The constraints on the fit of a tail.

    Attributes
    ----------
    min_slope, max_slope
        The bounds on the slope, in nats per unit of miss. The upper bound is also the slope beyond
        the last knot.
    trimmed
        The share of the worst misses that lie beyond the last knot. Unless it is 0, at least
        `_MIN_OUTLIERS` do.
    """

    min_slope: float
    max_slope: float
    trimmed: float


CATEGORY_LIMITS = Limits(0.0, 1.0, trimmed=0.0)
"""The constraints on a category's `Tail`. Its error is a true negative log-probability, and its
rarest values belong to its tail."""

_NUMBER_LIMITS = Limits(2.0, 4.0, trimmed=_OUTLIER_SHARE)
"""The constraints on a number's `Tail`. Its loss comes from Student's t, whose tail is too heavy to
score by: normal errors thin out two to four times as fast. The lower bound keeps anomalies in the
training rows odd, even if they are one row in twenty."""


@stored("tail")
@dataclass(frozen=True)
class Tail:
    """An increasing, piecewise linear map from errors (misses) to nats, for each component.

    Nats are -log P(a normal row errs by as much). The map has no bound on either side, so a larger
    miss gets more nats.

    Attributes
    ----------
    knots : (components, knots)
        The misses at which the slope changes. The first has 0 nats.
    slopes : (components, knots)
        The slope from each knot on. The first also holds below its knot.
    """

    knots: np.ndarray
    slopes: np.ndarray

    def __call__(self, misses: Array) -> Array:
        """Turn errors, (n, components), into nats of the same shape."""
        return hinges(misses, self.knots, self._bends)

    def of_one(self, misses: Array) -> Array:
        """Turn errors, (n,), into nats, (n,), for a tail that has one component."""
        return self(reshape_rows(misses, 1))[:, 0]

    def component(self, place: int) -> "Tail":
        return Tail(self.knots[place : place + 1], self.slopes[place : place + 1])

    def undo(self, nats: np.ndarray) -> np.ndarray:
        """Return the errors that get these nats, for a tail that has one component."""
        (knots,), (slopes,) = self.knots, self.slopes
        at_knots = self.of_one(knots)
        segment = np.searchsorted(at_knots[1:], nats, "right")
        return knots[segment] + (nats - at_knots[segment]) / slopes[segment]

    @cached_property
    def _bends(self) -> np.ndarray:
        return np.diff(self.slopes, prepend=0)


@stored("cell_tails")
@dataclass(frozen=True)
class CellTails:
    """The map from each cell's error (miss) to nats, in which a never-seen value gets fixed nats.

    Attributes
    ----------
    is_new : (all codes,)
        Whether no counted row has the value.
    if_new : (discrete fields,)
        The nats of a new value, whatever its miss.
    """

    tail: Tail
    is_new: np.ndarray
    if_new: np.ndarray

    def __call__(self, misses: Array, places: Array) -> Array:
        """Turn errors, (n, fields) with the discrete fields first, into nats.

        `places` has the discrete fields' codes, numbered as in `Counts`: `codes + offsets`.
        """
        return self.unless_new(self.tail(misses), places, self.if_new)

    def unless_new(self, cells: Array, places: Array, if_new: np.ndarray | float) -> Array:
        """Return `cells`, (n, fields), with `if_new` in place of each never-seen category."""
        n = len(self.if_new)
        categories = np.where(look_up(self.is_new, places), if_new, cells[:, :n])
        return np.hstack([categories, cells[:, n : len(self.tail.knots)]])


def as_novelty(nats: Array, weight: float) -> Array:
    """Raise the nats of something never seen by `weight` × the squared excess over log 100."""
    return nats + np.maximum(nats - np.log(100), 0) ** 2 * weight


def fit_tail(misses: np.ndarray, limits: Sequence[Limits]) -> Tail:
    """Fit a tail to each column of `misses`, within that column's limits. NaN is ignored."""
    columns = map(_knots_and_slopes, misses.T, limits)
    return Tail(*map(np.array, zip(*columns, strict=True)))


def fit_score_tail(scores: np.ndarray, resolution: float) -> Tail:
    """Fit a one-component tail to scores in any unit.

    One nat takes at least `resolution`, and at least half the scores' `tail_width`.
    """
    max_slope = 1 / max(tail_width(scores) / 2, resolution)
    return fit_tail(scores[:, None], [Limits(0.0, max_slope, _OUTLIER_SHARE)])


def fit_cell_tails(
    misses: np.ndarray,
    places: np.ndarray,
    is_new: np.ndarray,
    numbers: np.ndarray,
    gains: np.ndarray,
    has_named_context: bool = True,
) -> CellTails:
    """Fit each field's tail on out-of-fold rows.

    `misses`, `places` and `is_new` are as in `CellTails`. `numbers` has the rows' numeric values,
    and `gains` the nats by which each number's forecast beats knowing nothing of its row.

    The misses of new values count in a tail too. So if new values are routine, a rare value is no
    odder than a new one.
    """
    is_noise = (gains < _MIN_GAIN) & (len(numbers) >= _MIN_ROWS_FOR_NOISE)
    min_slope = _NUMBER_LIMITS.min_slope if has_named_context else _MIN_SLOPE_UNNAMED
    limits = [CATEGORY_LIMITS] * places.shape[1]
    for values, column_is_noise in zip(numbers.T, is_noise, strict=True):
        limits.append(_limits_of_number(values, column_is_noise, min_slope))
    if_new = nats_of_share(is_new[places].sum(axis=0), len(places))
    return CellTails(fit_tail(misses, limits), is_new, if_new)


def nats_of_share(counts: np.ndarray, n_rows: int) -> np.ndarray:
    """Return -log of how often something happened in `n_rows`, which is finite even for never.

    For the values that were new out of fold, this is Good and Turing's estimate.
    """
    return -np.log((counts + PSEUDO_COUNT) / n_rows)


def tail_width(scores: np.ndarray) -> float:
    """Return the mean excess of the upper half over the median, with the outliers winsorized."""
    ordered = np.sort(scores)
    middle = len(scores) // 2
    highest = ordered[max(len(scores) - 1 - _n_outliers(len(scores)), middle)]
    return float(ordered[middle:].clip(max=highest).mean() - ordered[middle])


def _limits_of_number(values: np.ndarray, is_noise: bool, min_slope: float) -> Limits:
    """Return a number's tail limits. The minimum slope is 0 for noise, and falls as ties grow."""
    if is_noise:
        return _NUMBER_LIMITS._replace(min_slope=0.0, trimmed=1 / len(values))
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    n_sharing = counts @ counts / max(counts.sum(), 1)
    n_if_tied = max(_TIED_CHANCE * counts.sum(), min(_MIN_TIED_ROWS, counts.sum() / 5), 1)
    relief = float(n_if_tied / max(n_sharing, n_if_tied))
    return _NUMBER_LIMITS._replace(min_slope=min_slope * relief)


def _knots_and_slopes(misses: np.ndarray, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
    """Fit one tail's knots, at quantiles, and its slopes, to -log survival within the limits."""
    known = np.zeros(1) if np.isnan(misses).all() else np.sort(misses[~np.isnan(misses)])
    n = len(known)
    rows_from_knot = np.geomspace(n, min(1 + _n_outliers(n, limits.trimmed), n), _N_KNOTS)
    knots = known[n - rows_from_knot.round().astype(int)]
    target_nats = np.log(n / (n - np.searchsorted(known, knots)))
    slopes = np.full(_N_KNOTS, limits.max_slope)
    reached = 0.0
    # A segment makes up for the nats that the bounds have kept from the earlier ones.
    for segment, run in enumerate(np.diff(knots)):
        rise = target_nats[segment + 1] - reached
        if rise < run * limits.max_slope:
            slopes[segment] = max(rise / run if run else 0.0, limits.min_slope)
        reached += slopes[segment] * run
    return knots, slopes


def _n_outliers(n_rows: int, share: float = _OUTLIER_SHARE) -> int:
    return max(round(share * n_rows), _MIN_OUTLIERS) if share else 0
