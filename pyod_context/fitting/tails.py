"""Fit the `Tail` of some out-of-sample misses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyod_context.scoring.statistics.counts import PSEUDO_COUNT
from pyod_context.scoring.tail import CellTails, Tail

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
