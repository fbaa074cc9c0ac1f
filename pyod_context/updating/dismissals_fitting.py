"""Find the kinds of false alarm that recur among dismissed rows, for `feedback`.

Dismissed alarms are grouped by a column in which they are odd and by one *trait* that they share: a
category such as the user, or nearly the same number in the odd column. A binomial test says how
likely each group's size is by chance. The least likely group becomes a kind if it is significant
after a Bonferroni correction, and the search repeats on the other rows. The result is a
`dismissals.Dismissals`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from pyod_context.model.features import Features
from pyod_context.model.rows import Rows
from pyod_context.tables.columns import Datetime, Position
from pyod_context.updating.dismissals import Dismissals, cells_of, excused_share

_MIN_KIND_ROWS = 3
"""The fewest dismissed rows that make a recurring kind of false alarm."""

_MAX_P_VALUE = 0.01
"""The accepted probability that unrelated dismissals make any kind."""

_MAX_KINDS = 64
"""The most kinds of false alarm that are kept. Each costs every scored row a few comparisons."""

_MIN_ODD_SHARE = 1 / 3
"""A cell is odd if it contributes at least this share of what the row's oddest cell does."""

_MAX_NUMBER_GAP = 0.05
"""The largest gap, in deviations, between sorted numbers of one cluster. A cluster can define a
kind of false alarm if it is at most five such gaps wide."""

_CLUSTER_PROBABILITY = 0.25
"""The assumed chance that an odd number falls in a given cluster. It is high because flagged
numbers crowd just beyond the threshold."""

_RARE_VALUE_BOOST = 20
"""An odd cell is taken to hold a rare value this many times as often as other cells do, up to a
uniform share. Otherwise unrelated travellers to one small country would excuse it for everyone."""

_MAX_CONFIRMED_SHARE = 0.1
"""A kind is dropped if it holds more confirmed anomalies than this for each dismissed row."""

_FULL_ECHO_SHARE = 0.5
"""The share of a row's positive contributions that its excused cells must reach for their indirect
effect on the score (`Dismissals.echoes`) to be removed in full."""

_EXACT_TOLERANCE = 1e-6
"""Half the width of a range that should match only one value."""


class Reviewed(NamedTuple):
    """Rows that have the same verdict, with their row scores and each cell's contribution.

    `first_time_scores` is what history added for values that the actor had never had.
    """

    rows: Rows
    scores: np.ndarray
    contributions: np.ndarray
    first_time_scores: np.ndarray


class _Kind(NamedTuple):
    """A kind of false alarm: a range per column of `cells_of`, and a mask of excused columns."""

    lows: np.ndarray
    highs: np.ndarray
    excused: np.ndarray


def fit_dismissals(
    features: Features, dismissed: Reviewed, confirmed: Reviewed, sample: Rows, centre: float
) -> Dismissals | None:
    """Return the adjustment that excuses recurring false alarms, or None if there are none.

    `dismissed` holds flagged rows, the latest last. `sample` shows how common each category is, and
    `centre` is the median score.
    """
    confirmed_cells = cells_of(confirmed.rows)
    is_odd = _is_odd(confirmed)
    kinds = []
    for members, kind in _find_kinds(features, dismissed, sample):
        is_within = ((confirmed_cells >= kind.lows) & (confirmed_cells <= kind.highs)).all(axis=1)
        n_confirmed = np.sum(is_within & is_odd[:, kind.excused].any(axis=1))
        if n_confirmed <= _MAX_CONFIRMED_SHARE * len(members):
            shares = excused_share(dismissed.contributions[members], kind.excused).clip(
                _MIN_ODD_SHARE
            )
            excess = dismissed.scores[members] - centre
            left_over = excess * (1 - shares) + dismissed.first_time_scores[members]
            # The echo is what must still be removed to bring a typical member to the centre.
            echo = np.median(left_over / np.minimum(shares / _FULL_ECHO_SHARE, 1))
            kinds.append((*kind, echo))
        if len(kinds) == _MAX_KINDS:
            break
    if not kinds:
        return None
    lows, highs, excused, echoes = map(np.array, zip(*kinds, strict=True))
    kind_indices, columns = np.nonzero(np.isfinite(lows))
    ranges = lows[kind_indices, columns], highs[kind_indices, columns]
    return Dismissals(
        kind_indices, columns, *ranges, excused.astype(float), centre, echoes, _FULL_ECHO_SHARE
    )


def _find_kinds(
    features: Features, dismissed: Reviewed, sample: Rows
) -> Iterator[tuple[np.ndarray, _Kind]]:
    """Yield the row indices and definition of each kind of false alarm, most significant first.

    A row belongs to one kind at most. A kind excuses the columns that are odd in most of its rows,
    and has conditions on those, on the context and on the shared trait.
    """
    cells = cells_of(dismissed.rows)
    is_odd = _is_odd(dismissed)
    index_by_name = {name: place for place, name in enumerate(features.scored)}
    scored_index = np.array(
        [index_by_name.get(f.name, -1) for f in (*features.discrete, *features.values)]
    )
    traits = _traits(cells, is_odd, scored_index, sample)
    is_remaining = np.ones(len(cells), bool)
    for _ in range(2 * _MAX_KINDS):
        remaining = traits[is_remaining[traits["row"]]]
        groups = remaining.groupby(["odd", "column", "value"])
        n_rows = groups["row"].transform("size")
        n_odd = is_odd[is_remaining].sum(axis=0)[remaining["odd"]]
        # Adding 1 to its p-value rules out a group that is too small.
        p_values = binom.sf(n_rows - 1, n_odd, remaining["share"]) + (n_rows < _MIN_KIND_ROWS)
        if not len(remaining) or p_values.min() * groups.ngroups > _MAX_P_VALUE:
            break
        best = remaining.iloc[np.argmin(p_values)]
        members = groups.get_group((best["odd"], best["column"], best["value"]))["row"].to_numpy()
        is_remaining[members] = False
        excused = is_odd[members].mean(axis=0) > 0.5
        is_constrained = np.append(excused, False)[scored_index]
        is_constrained[[*range(len(features.groups)), int(best["column"])]] = True
        lows, highs = _ranges(cells[members], is_constrained, len(features.discrete))
        yield members, _Kind(lows, highs, excused)
    # Without a time, a row that comes again cannot be told from the one that was dismissed. So each
    # remaining row is a kind that matches only its exact copies.
    if not any(isinstance(column, Datetime | Position) for column in features.schema.columns):
        for row in np.flatnonzero(is_remaining)[::-1]:
            yield (
                np.array([row]),
                _Kind(cells[row] - _EXACT_TOLERANCE, cells[row] + _EXACT_TOLERANCE, is_odd[row]),
            )


def _traits(
    cells: np.ndarray, is_odd: np.ndarray, scored_index: np.ndarray, sample: Rows
) -> pd.DataFrame:
    """Return a table with a line for each odd cell and each trait of its row.

    `row` and `odd` locate the cell among the scored columns. A trait is something that rows can
    share. It is a `value`, a code or a cluster's number, in a `column` of `cells`. `share` is its
    probability by chance. `scored_index` maps each column of `cells` to its scored column, or to
    -1.
    """
    rows, odd = np.nonzero(is_odd)
    parts = []
    for column, codes in enumerate(sample.discrete.T):
        values = cells[rows, column].astype(int)
        shares = (np.bincount(codes, minlength=values.max(initial=0) + 1) + 1) / (len(codes) + 1)
        if_odd = np.maximum(
            shares, np.minimum(shares * _RARE_VALUE_BOOST, 1 / len(np.unique(codes)))
        )
        by_chance = np.where(odd == scored_index[column], if_odd[values], shares[values])
        parts.append((rows, odd, column, values, by_chance))
    for column in range(len(parts), len(scored_index)):
        odd_rows = rows[odd == scored_index[column]]
        odd_rows = odd_rows[np.argsort(cells[odd_rows, column])]
        numbers = pd.Series(cells[odd_rows, column])
        clusters = (numbers.diff() > _MAX_NUMBER_GAP).cumsum()
        is_tight = numbers.groupby(clusters).transform(np.ptp) <= 5 * _MAX_NUMBER_GAP
        parts.append(
            (
                odd_rows[is_tight],
                scored_index[column],
                column,
                clusters[is_tight],
                _CLUSTER_PROBABILITY,
            )
        )
    names = ["row", "odd", "column", "value", "share"]
    frames = (pd.DataFrame(dict(zip(names, part, strict=True))) for part in parts)
    return pd.concat(frames, ignore_index=True).astype(dict.fromkeys(names[:4], int))


def _ranges(
    cells: np.ndarray, is_constrained: np.ndarray, n_discrete: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lows and highs of a kind's conditions. They are infinite where it has none.

    A constrained category makes a condition only if all the rows agree on it. A constrained number
    gets the rows' range, widened by its own width on each side.
    """
    low, high = cells.min(axis=0), cells.max(axis=0)
    is_number = np.arange(len(low)) >= n_discrete
    margin = np.where(
        is_constrained & (is_number | (low == high)), high - low + _MAX_NUMBER_GAP, np.inf
    )
    return low - margin, high + margin


def _is_odd(reviewed: Reviewed) -> np.ndarray:
    """Return a mask of the odd cells, with shape (n, scored columns)."""
    cells = reviewed.contributions
    return (cells > 0) & (cells >= _MIN_ODD_SHARE * cells.max(axis=1, keepdims=True))
