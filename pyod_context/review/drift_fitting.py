"""Build the `drift.Profile` of each column from the rows that a detector keeps.

The detector calls `fit_profiles` when it is asked for drift, and when it is exported.
"""

from dataclasses import replace

import numpy as np

from pyod_context.model.clocks import find_clock, periods_of, ranks_of
from pyod_context.model.features import Features
from pyod_context.model.fields import quantile_bins
from pyod_context.review.drift import NEW, OTHER, Profile, gap_code, typical_size
from pyod_context.review.expectations import MIN_GROUP_ROWS
from pyod_context.tables.columns import UNSEEN, Category, Column, Number
from pyod_context.updating.experience import LEARNED, Reservoir
from pyod_context.updating.quarantine import find_creep

_MAX_MARKS = 40
"""The most common values, or quantile bins, in a column's profile. Edges then lie 2.5% of the rows
apart, and no value with a greater share goes unnamed."""


def fit_profiles(features: Features, sample: Reservoir) -> tuple[Profile, ...]:
    """Return a profile of each column. Suspect and refused rows are left out: they may be drift."""
    schema = features.schema
    learned = sample.with_status(LEARNED)
    sample = sample.take(~sample.is_doubted)
    times = find_clock(schema, sample.rows) if np.isnan(sample.times).all() else sample.times
    periods = np.zeros(sample.size, int) if times is None else periods_of(ranks_of(times))
    profiles = (_profile(c, schema.cells(sample.rows, c.name), periods) for c in schema.columns)
    return tuple(replace(p, creep=find_creep(features, learned, p.name)) for p in profiles)


def _profile(column: Column, cells: np.ndarray, periods: np.ndarray) -> Profile:
    """Profile one column's encoded cells. `periods` gives each row's period of training.

    A log's shares swing with every busy actor. So each share's range over the periods is recorded,
    and later tables may swing as far.
    """
    profile = Profile(column.name, len(cells), ())
    is_new = np.zeros(len(cells), bool)
    if isinstance(column, Category):
        cells = np.where(cells == UNSEEN, gap_code(column), cells)
        counts = np.bincount(cells, minlength=column.size + 1)
        counts[gap_code(column)] = 0
        commonest = np.argsort(-counts, kind="stable")[:_MAX_MARKS]
        profile = replace(profile, marks=commonest[counts[commonest] >= MIN_GROUP_ROWS].tolist())
        # Good-Turing: new values will be as common as those that only one row or period has.
        parts = periods if periods.any() else np.arange(len(cells))
        some_part = np.zeros(len(counts), int)
        some_part[cells] = parts
        is_shared = np.bincount(cells, some_part[cells] != parts, len(counts)) > 0
        is_new = ~is_shared[cells] & (counts[cells] > 0)
    elif type(column) is Number:
        profile = replace(profile, marks=_edges(column, cells), size=typical_size(cells))

    def shares_of(rows: np.ndarray | slice) -> np.ndarray:
        shares = profile.measure(column, cells[rows])[0]
        shares[NEW] = is_new[rows].mean()
        return shares

    profile = replace(profile, shares=_rounded(shares_of(slice(None))))
    by_period = np.array([shares_of(periods == period) for period in np.unique(periods)])
    lows, highs = by_period.min(axis=0), by_period.max(axis=0)
    # The sample may be a small part of training, so fewer values may be new than it suggests.
    lows[NEW] = 0
    highs[OTHER] = min(highs[OTHER] + _selection_bias(profile, column), 1)
    return replace(profile, lows=_rounded(lows), highs=_rounded(highs))


def _selection_bias(profile: Profile, column: Column) -> float:
    """Return how far the sample may understate the share of a category's uncommon values.

    The commonest values were picked partly for their luck, by up to three standard errors each.
    """
    common = np.array(profile.shares[OTHER + 1 :]) * isinstance(column, Category)
    return min(3 * float(np.sqrt(common / profile.n_rows).sum()), profile.shares[OTHER])


def _edges(column: Number, cells: np.ndarray) -> tuple[float, ...]:
    """Return quantile edges that leave a few rows beyond them, so none reveals an extreme value."""
    ordered = np.sort(cells[np.isfinite(cells)])
    n_beyond = max(MIN_GROUP_ROWS, len(ordered) // 200)
    if len(ordered) <= 2 * n_beyond:
        return ()
    n_bins = min(len(ordered) // MIN_GROUP_ROWS, _MAX_MARKS)
    return quantile_bins(column.name, ordered[n_beyond:-n_beyond], n_bins, closed=True).edges


def _rounded(shares: np.ndarray) -> list[float]:
    return shares.round(6).tolist()
