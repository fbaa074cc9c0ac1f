"""Profile each column of the rows that a detector has learned, for `drift`."""

from dataclasses import replace

import numpy as np

from pyod_context.model.clocks import find_clock, periods_of, ranks_of
from pyod_context.model.features import Features
from pyod_context.model.fields import quantile_bins
from pyod_context.review.drift import NEW, OTHER, Profile, gap_code, typical_size
from pyod_context.review.expectations import LEAST_ROWS
from pyod_context.tables.columns import UNSEEN, Category, Column, Number
from pyod_context.updating.experience import LEARNED, Reservoir
from pyod_context.updating.quarantine import find_creep

_MOST_MARKS = 40
"""Edges then lie 2.5% of the rows apart, and no value with a greater share goes unnamed."""


def fit_profiles(features: Features, sample: Reservoir) -> tuple[Profile, ...]:
    """Doubted rows may be the very drift."""
    schema, learned = features.schema, sample.having(LEARNED)
    sample = sample.take(~sample.is_doubted)
    times = find_clock(schema, sample.rows) if np.isnan(sample.times).all() else sample.times
    periods = np.zeros(sample.size, int) if times is None else periods_of(ranks_of(times))
    profiles = (_profile(c, schema.cells(sample.rows, c.name), periods) for c in schema.columns)
    return tuple(replace(p, creep=find_creep(features, learned, p.name)) for p in profiles)


def _profile(column: Column, cells: np.ndarray, periods: np.ndarray) -> Profile:
    """A log's shares swing with every busy actor, so they may swing as far again."""
    profile, is_new = Profile(column.name, len(cells), ()), np.zeros(len(cells), bool)
    if isinstance(column, Category):
        cells = np.where(cells == UNSEEN, gap_code(column), cells)
        counts = np.bincount(cells, minlength=column.size + 1)
        counts[gap_code(column)] = 0
        commonest = np.argsort(-counts, kind="stable")[:_MOST_MARKS]
        profile = replace(profile, marks=commonest[counts[commonest] >= LEAST_ROWS].tolist())
        # By Good and Turing, new values will be as common as those that only one row or period has.
        parts = periods if periods.any() else np.arange(len(cells))
        owners = np.zeros(len(counts), int)
        owners[cells] = parts
        is_shared = np.bincount(cells, owners[cells] != parts, len(counts)) > 0
        is_new = ~is_shared[cells] & (counts[cells] > 0)
    elif type(column) is Number:
        profile = replace(profile, marks=_edges(column, cells), size=typical_size(cells))

    def shares_of(rows: np.ndarray | slice) -> np.ndarray:
        shares = profile.measure(column, cells[rows])[0]
        shares[NEW] = is_new[rows].mean()
        return shares

    profile = replace(profile, shares=_rounded(shares_of(slice(None))))
    ranging = np.array([shares_of(periods == period) for period in np.unique(periods)])
    lows, highs = ranging.min(axis=0), ranging.max(axis=0)
    # The sample may be a small part of training, so fewer values may be new than it suggests. And
    # the commonest were picked for their luck, which the other values then lack.
    lows[NEW], highs[OTHER] = 0, min(highs[OTHER] + _luck(profile, column), 1)
    return replace(profile, lows=_rounded(lows), highs=_rounded(highs))


def _luck(profile: Profile, column: Column) -> float:
    """Up to three standard errors of each common value's share."""
    common = np.array(profile.shares[OTHER + 1 :]) * isinstance(column, Category)
    return min(3 * float(np.sqrt(common / profile.n_rows).sum()), profile.shares[OTHER])


def _edges(column: Number, cells: np.ndarray) -> tuple[float, ...]:
    """They leave a few rows beyond, so that none gives an extreme row's value away."""
    ordered = np.sort(cells[np.isfinite(cells)])
    if len(ordered) <= 2 * (beyond := max(LEAST_ROWS, len(ordered) // 200)):
        return ()
    n_bins = min(len(ordered) // LEAST_ROWS, _MOST_MARKS)
    return quantile_bins(column.name, ordered[beyond:-beyond], n_bins, closed=True).edges


def _rounded(shares: np.ndarray) -> list[float]:
    return shares.round(6).tolist()
