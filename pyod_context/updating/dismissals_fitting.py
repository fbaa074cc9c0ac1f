"""Find the kinds of false alarm that recur among dismissed rows.

A kind is rows that are odd in one column, and alike in more than chance would make them: in a
category, such as the user, or in that column's own number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from pyod_context.model.features import Features
from pyod_context.model.rows import Rows
from pyod_context.tables.columns import Datetime, Position
from pyod_context.updating.dismissals import Dismissals, cells_of, share_of

_LEAST_ROWS, _BY_CHANCE = 3, 0.01
"""Of a kind; and how likely it may be that unrelated dismissals would make any."""

_MOST_KINDS = 64
"""Each costs every row a few comparisons."""

_ODD = 1 / 3
"""A cell is odd if it contributes this share of what the row's oddest does."""

_NEAR, _NEAR_BY_CHANCE = 0.05, 0.25
"""Numbers within so many deviations of a neighbour are one amount, up to five such steps. Flagged
numbers crowd just beyond the threshold, so chance puts many of them that near."""

_READIER = 20
"""An odd cell holds a rare value so many times more readily than any cell does, up to an even share
of the values. Otherwise unrelated travellers to one small country would excuse it for all."""

_CONFIRMED_SHARE = 0.1
"""With more confirmed anomalies than this for each dismissal, a kind is no false alarm."""

_FULL_ECHO_SHARE = 0.5
"""Excused cells that are most of what is odd in a row account for all of their echo."""

_EXACT = 1e-6


class Reviewed(NamedTuple):
    """Rows with one verdict, scored by themselves. History added `firsts` for first times."""

    rows: Rows
    scores: np.ndarray
    contributions: np.ndarray
    firsts: np.ndarray


class _Kind(NamedTuple):
    """A range for each column of `cells_of`, and a mask of the scored columns."""

    lows: np.ndarray
    highs: np.ndarray
    excused: np.ndarray


def fit_dismissals(
    features: Features, dismissed: Reviewed, confirmed: Reviewed, sample: Rows, centre: float
) -> Dismissals | None:
    """The `dismissed` rows were flagged, and the latest is last. None, if they make no kind."""
    known, is_odd, kinds = cells_of(confirmed.rows), _is_odd(confirmed), []
    for members, kind in _kinds(features, dismissed, sample):
        is_within = ((known >= kind.lows) & (known <= kind.highs)).all(axis=1)
        n_confirmed = np.sum(is_within & is_odd[:, kind.excused].any(axis=1))
        if n_confirmed <= _CONFIRMED_SHARE * len(members):
            shares = share_of(dismissed.contributions[members], kind.excused).clip(_ODD)
            leads = dismissed.scores[members] - centre
            left_over = leads * (1 - shares) + dismissed.firsts[members]
            kinds.append((*kind, np.median(left_over / np.minimum(shares / _FULL_ECHO_SHARE, 1))))
        if len(kinds) == _MOST_KINDS:
            break
    if not kinds:
        return None
    lows, highs, excused, echoes = map(np.array, zip(*kinds, strict=True))
    numbers, columns = np.nonzero(np.isfinite(lows))
    ranges = lows[numbers, columns], highs[numbers, columns]
    return Dismissals(
        numbers, columns, *ranges, excused.astype(float), centre, echoes, _FULL_ECHO_SHARE
    )


def _kinds(
    features: Features, dismissed: Reviewed, sample: Rows
) -> Iterator[tuple[np.ndarray, _Kind]]:
    """Each with its rows, the surest first. A row belongs to one."""
    cells, is_odd = cells_of(dismissed.rows), _is_odd(dismissed)
    places = {name: place for place, name in enumerate(features.scored)}
    owners = np.array([places.get(f.name, -1) for f in (*features.discrete, *features.values)])
    traits = _traits(cells, is_odd, owners, sample)
    is_left = np.ones(len(cells), bool)
    for _ in range(2 * _MOST_KINDS):
        left = traits[is_left[traits["row"]]]
        groups = left.groupby(["odd", "column", "value"])
        n_rows, n_odd = groups["row"].transform("size"), is_odd[is_left].sum(axis=0)[left["odd"]]
        chances = binom.sf(n_rows - 1, n_odd, left["share"]) + (n_rows < _LEAST_ROWS)
        if not len(left) or chances.min() * groups.ngroups > _BY_CHANCE:
            break
        best = left.iloc[np.argmin(chances)]
        members = groups.get_group((best["odd"], best["column"], best["value"]))["row"].to_numpy()
        is_left[members] = False
        excused = is_odd[members].mean(axis=0) > 0.5
        is_bound = np.append(excused, False)[owners]
        is_bound[[*range(len(features.groups)), int(best["column"])]] = True
        yield members, _Kind(*_ranges(cells[members], is_bound, len(features.discrete)), excused)
    # Without a time, a row that comes again cannot be told from the one that was dismissed.
    if not any(isinstance(column, Datetime | Position) for column in features.schema.columns):
        for row in np.flatnonzero(is_left)[::-1]:
            yield np.array([row]), _Kind(cells[row] - _EXACT, cells[row] + _EXACT, is_odd[row])


def _traits(
    cells: np.ndarray, is_odd: np.ndarray, owners: np.ndarray, sample: Rows
) -> pd.DataFrame:
    """For each `row` and `odd` cell: the `value` of a `column`, and the `share` of rows with it."""
    rows, odd = np.nonzero(is_odd)
    parts = []
    for column, codes in enumerate(sample.discrete.T):
        values = cells[rows, column].astype(int)
        shares = (np.bincount(codes, minlength=values.max(initial=0) + 1) + 1) / (len(codes) + 1)
        if_odd = np.maximum(shares, np.minimum(shares * _READIER, 1 / len(np.unique(codes))))
        by_chance = np.where(odd == owners[column], if_odd[values], shares[values])
        parts.append((rows, odd, column, values, by_chance))
    for column in range(len(parts), len(owners)):
        own = rows[odd == owners[column]]
        own = own[np.argsort(cells[own, column])]
        numbers = pd.Series(cells[own, column])
        runs = (numbers.diff() > _NEAR).cumsum()
        is_tight = numbers.groupby(runs).transform(np.ptp) <= 5 * _NEAR
        parts.append((own[is_tight], owners[column], column, runs[is_tight], _NEAR_BY_CHANCE))
    names = ["row", "odd", "column", "value", "share"]
    frames = (pd.DataFrame(dict(zip(names, part, strict=True))) for part in parts)
    return pd.concat(frames, ignore_index=True).astype(dict.fromkeys(names[:4], int))


def _ranges(
    cells: np.ndarray, is_bound: np.ndarray, n_discrete: int
) -> tuple[np.ndarray, np.ndarray]:
    """A category binds if all rows agree on it. A number gets as much room again as they take."""
    low, high = cells.min(axis=0), cells.max(axis=0)
    is_number = np.arange(len(low)) >= n_discrete
    room = np.where(is_bound & (is_number | (low == high)), high - low + _NEAR, np.inf)
    return low - room, high + room


def _is_odd(reviewed: Reviewed) -> np.ndarray:
    cells = reviewed.contributions
    return (cells > 0) & (cells >= _ODD * cells.max(axis=1, keepdims=True))
