"""Fit the `Tail` of some out-of-sample misses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyod_context.scoring.statistics.counts import PSEUDO_COUNT
from pyod_context.scoring.tail import CellTails, Tail, as_novelty

_KNOTS = 9
"""They lie evenly in nats, so a tail that ends at 1% has one at each 0.6 nats."""

_OUTLIER_SHARE, _LEAST_OUTLIERS = 0.01, 3
"""The worst misses may be anomalies, and must not teach that so large a miss is normal."""

_NOVELTY = 4.0
"""With less, a new value in a closed set can lose to the mixtures' unbounded nats."""


class Limits(NamedTuple):
    """The bounds on a tail's slope, in nats for a unit of miss, and whether it `trims` outliers.

    The upper bound keeps trivial differences trivial. It is also the slope beyond the last knot.
    """

    least_slope: float
    most_slope: float
    trims: bool


COUNTED = Limits(0.0, 1.0, trims=False)
"""A category's surprise is a true log-probability. Its rarest values are part of its tail."""

_MEASURED = Limits(2.0, 4.0, trims=True)
"""A number's surprise comes from Student's t, whose tail is too heavy to judge by: normal errors
thin out two to four times as fast. The lower bound holds even with anomalies in training."""

_TIED_CHANCE = 0.2
"""If two rows have the same number so often, it is a flag, a small code, a count or mostly zero.
Its forecast is then so narrow that even a routine value misses it by far."""


def fit_tail(misses: np.ndarray, limits: Sequence[Limits]) -> Tail:
    """Follow each column's empirical survival function. A row without a miss has NaN."""
    columns = map(_knots_and_slopes, misses.T, limits)
    return Tail(*map(np.array, zip(*columns, strict=True)))


def fit_score_tail(scores: np.ndarray, resolution: float) -> Tail:
    """Fit the tail of one component in any units. No less than `resolution` counts as a nat."""
    most_slope = 1 / max(tail_width(scores) / 2, resolution)
    return fit_tail(scores[:, None], [Limits(0.0, most_slope, trims=True)])


def fit_cell_tails(
    misses: np.ndarray, places: np.ndarray, is_new: np.ndarray, numbers: np.ndarray
) -> CellTails:
    """The arguments are as for `CellTails`, of rows out of fold, and the rows' `numbers`.

    New values count in a tail too. Where they are routine, a rare value is then no odder than one.
    """
    limits = [COUNTED] * places.shape[1] + [*map(_limits_of_number, numbers.T)]
    return CellTails(fit_tail(misses, limits), is_new, nats_if_new(is_new[places], len(limits)))


def nats_if_new(were_new: np.ndarray, n_fields: int) -> np.ndarray:
    """-log of how often each column's values were new, which is Good and Turing's estimate.

    It is lifted for each other field of the row. In a closed set, a new value then outranks a row
    that is odd in every cell.
    """
    nats = -np.log((were_new.sum(axis=0) + PSEUDO_COUNT) / len(were_new))
    return as_novelty(nats, _NOVELTY * (n_fields - 1))


def tail_width(scores: np.ndarray) -> float:
    """The mean excess over the median, with the outliers winsorized."""
    ordered, middle = np.sort(scores), len(scores) // 2
    highest = ordered[max(len(scores) - 1 - _n_outliers(len(scores)), middle)]
    return float(ordered[middle:].clip(max=highest).mean() - ordered[middle])


def _limits_of_number(values: np.ndarray) -> Limits:
    """A tied number's tail has no least slope, like a category's."""
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    is_tied = counts @ counts > _TIED_CHANCE * counts.sum() ** 2
    return _MEASURED._replace(least_slope=0.0) if is_tied else _MEASURED


def _knots_and_slopes(misses: np.ndarray, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
    known = np.zeros(1) if np.isnan(misses).all() else np.sort(misses[~np.isnan(misses)])
    n = len(known)
    rows_from_knot = np.geomspace(n, min(1 + limits.trims * _n_outliers(n), n), _KNOTS)
    knots = known[n - rows_from_knot.round().astype(int)]
    wanted = np.log(n / (n - np.searchsorted(known, knots)))
    slopes, reached = np.full(_KNOTS, limits.most_slope), 0.0
    # A segment makes up for the nats that the bounds have kept from the earlier ones.
    for place, run in enumerate(np.diff(knots)):
        if (rise := wanted[place + 1] - reached) < run * limits.most_slope:
            slopes[place] = max(rise / run if run else 0.0, limits.least_slope)
        reached += slopes[place] * run
    return knots, slopes


def _n_outliers(n_rows: int) -> int:
    return max(round(_OUTLIER_SHARE * n_rows), _LEAST_OUTLIERS)
