"""The one calibration: from a miss to nats, -log P(a normal row misses by this much).

Fit the `Tail` of some out-of-sample misses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pyod_context.export.arrays import Array, hinges, look_up, reshape_rows
from pyod_context.model.counts import PSEUDO_COUNT
from pyod_context.storage.codec import stored


@stored("tail")
@dataclass(frozen=True)
class Tail:
    """A rising, piecewise linear function for each of some components.

    It has no bound on either side, so a larger miss always gets more nats.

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
        """Turn misses, (n, components), into nats of the same shape."""
        return hinges(misses, self.knots, self._bends)

    def of_one(self, misses: Array) -> Array:
        """The same for a lone component: (n,) to (n,)."""
        return self(reshape_rows(misses, 1))[:, 0]

    def component(self, place: int) -> "Tail":
        return Tail(self.knots[place : place + 1], self.slopes[place : place + 1])

    def undo(self, nats: np.ndarray) -> np.ndarray:
        """The misses of a lone component that get these nats."""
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
    """The nats of each cell. A value never seen gets `if_new`, whatever its miss.

    Attributes
    ----------
    is_new : (all codes,)
        Whether no counted row has the value.
    if_new : (discrete fields,)
    """

    tail: Tail
    is_new: np.ndarray
    if_new: np.ndarray

    def __call__(self, misses: Array, places: Array) -> Array:
        """`places` are the codes of the discrete fields, which come first, numbered end to end."""
        nats, n = self.tail(misses), len(self.if_new)
        categories = np.where(look_up(self.is_new, places), self.if_new, nats[:, :n])
        return np.hstack([categories, nats[:, n : len(self.tail.knots)]])


def as_novelty(nats: Array, weight: float) -> Array:
    """Lift the nats of something never seen, by the square of their excess over log 100."""
    return nats + np.maximum(nats - np.log(100), 0) ** 2 * weight


_KNOTS = 9
"""They lie evenly in nats, so a tail that ends at 1% has one at each 0.6 nats."""

_OUTLIER_SHARE, _LEAST_OUTLIERS = 0.01, 3
"""The worst misses may be anomalies, and must not teach that so large a miss is normal."""


class Limits(NamedTuple):
    """The bounds on a tail's slope, in nats for a unit of miss.

    The upper bound keeps trivial differences trivial. It is also the slope beyond the last knot.
    That knot leaves out the `trimmed` share of the worst misses, and then three at least.
    """

    least_slope: float
    most_slope: float
    trimmed: float


COUNTED = Limits(0.0, 1.0, trimmed=0.0)
"""A category's surprise is a true log-probability. Its rarest values are part of its tail."""

_MEASURED = Limits(2.0, 4.0, trimmed=_OUTLIER_SHARE)
"""A number's surprise comes from Student's t, whose tail is too heavy to judge by: normal errors
thin out two to four times as fast. The lower bound holds even with anomalies in training."""

_LEAST_SLOPE_UNNAMED = 0.5
"""The lower bound where the user named no context. Nothing then says that a number's errors matter
more than a category's, so its tail follows the data more closely, even if they are heavy-tailed."""

_LEAST_GAIN, _ROWS_FOR_NOISE = 0.05, 1_000
"""A number is noise if its forecast gains fewer nats, in a table of so many rows or more. Its tail
then follows the data to their end, however heavy it is."""

_TIED_CHANCE, _TIED_ROWS = 0.01, 50
"""A number is tied, as a flag, a count or a tariff is, if a typical row shares it with this share
of the rows, and with so many or a fifth of all. Even a routine value then misses its narrow
forecast by far, so the least slope falls in proportion."""


def fit_tail(misses: np.ndarray, limits: Sequence[Limits]) -> Tail:
    """Follow each column's empirical survival function. A row without a miss has NaN."""
    columns = map(_knots_and_slopes, misses.T, limits)
    return Tail(*map(np.array, zip(*columns, strict=True)))


def fit_score_tail(scores: np.ndarray, resolution: float) -> Tail:
    """Fit the tail of one component in any units. No less than `resolution` counts as a nat."""
    most_slope = 1 / max(tail_width(scores) / 2, resolution)
    return fit_tail(scores[:, None], [Limits(0.0, most_slope, _OUTLIER_SHARE)])


def fit_cell_tails(
    misses: np.ndarray,
    places: np.ndarray,
    is_new: np.ndarray,
    numbers: np.ndarray,
    gains: np.ndarray,
    has_named_context: bool = True,
) -> CellTails:
    """The arguments are as for `CellTails`, of rows out of fold, and the rows' `numbers`.

    `gains` has the nats that each number's forecast gains over knowing nothing of its row.

    New values count in a tail too. Where they are routine, a rare value is then no odder than one.
    """
    is_noise = (gains < _LEAST_GAIN) & (len(numbers) >= _ROWS_FOR_NOISE)
    least_slope = _MEASURED.least_slope if has_named_context else _LEAST_SLOPE_UNNAMED
    limits = [COUNTED] * places.shape[1]
    for values, is_own_noise in zip(numbers.T, is_noise, strict=True):
        limits.append(_limits_of_number(values, is_own_noise, least_slope))
    if_new = nats_of_share(is_new[places].sum(axis=0), len(places))
    return CellTails(fit_tail(misses, limits), is_new, if_new)


def nats_of_share(counts: np.ndarray, n_rows: int) -> np.ndarray:
    """Return -log of how often something happened in `n_rows`, which is finite even for never.

    For the values that were new out of fold, this is Good and Turing's estimate.
    """
    return -np.log((counts + PSEUDO_COUNT) / n_rows)


def tail_width(scores: np.ndarray) -> float:
    """The mean excess over the median, with the outliers winsorized."""
    ordered, middle = np.sort(scores), len(scores) // 2
    highest = ordered[max(len(scores) - 1 - _n_outliers(len(scores)), middle)]
    return float(ordered[middle:].clip(max=highest).mean() - ordered[middle])


def _limits_of_number(values: np.ndarray, is_noise: bool, least_slope: float) -> Limits:
    """Return the limits of a number's tail. Noise has no least slope, and a tied number little."""
    if is_noise:
        return _MEASURED._replace(least_slope=0.0, trimmed=1 / len(values))
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    n_sharing = counts @ counts / max(counts.sum(), 1)
    n_if_tied = max(_TIED_CHANCE * counts.sum(), min(_TIED_ROWS, counts.sum() / 5), 1)
    relief = float(n_if_tied / max(n_sharing, n_if_tied))
    return _MEASURED._replace(least_slope=least_slope * relief)


def _knots_and_slopes(misses: np.ndarray, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
    known = np.zeros(1) if np.isnan(misses).all() else np.sort(misses[~np.isnan(misses)])
    n = len(known)
    rows_from_knot = np.geomspace(n, min(1 + _n_outliers(n, limits.trimmed), n), _KNOTS)
    knots = known[n - rows_from_knot.round().astype(int)]
    wanted = np.log(n / (n - np.searchsorted(known, knots)))
    slopes, reached = np.full(_KNOTS, limits.most_slope), 0.0
    # A segment makes up for the nats that the bounds have kept from the earlier ones.
    for place, run in enumerate(np.diff(knots)):
        if (rise := wanted[place + 1] - reached) < run * limits.most_slope:
            slopes[place] = max(rise / run if run else 0.0, limits.least_slope)
        reached += slopes[place] * run
    return knots, slopes


def _n_outliers(n_rows: int, share: float = _OUTLIER_SHARE) -> int:
    return max(round(share * n_rows), _LEAST_OUTLIERS) if share else 0
