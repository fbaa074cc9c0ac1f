"""Find the columns that others determine, such as an amount in a second currency.

Such a column adds no evidence of its own. If the network could see it, the two copies would predict
each other, and a row that is wrong in both would pass. So it is scored only by how well it agrees
with the rest, and is hidden when other columns are predicted.

`feature_fitting.py` records the result in `Features`. `context_selection.py` uses it to keep a
redundant column from being chosen or counted twice.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from pyod_context.tables.columns import Category, Datetime, Position
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema

_MAX_ROWS = 1_000
"""Columns are compared on an evenly spaced sample of at most this many rows."""

_MIN_ROWS = 100
"""The fewest rows in which to look for redundant columns. With fewer, columns may agree by chance.
"""

_MAX_COLUMNS = 64
"""How many leading columns are compared for redundancy. The cost grows with the number of pairs."""

_MAX_UNEXPLAINED = 0.1
"""A column is determined if others explain all but this share of its variation. For two normal
columns, that is a correlation of 0.995."""

_MIN_VARIED_SHARE = 0.1
"""The share of random row pairs that must differ in a column for it to count as determined by
another. A nearly constant column agrees with anything."""


class Redundancy(NamedTuple):
    """The dependencies among a table's columns.

    Attributes
    ----------
    redundant
        The columns that the others determine. Of two copies, only the later is listed.
    determined
        For each column, the other columns that it determines by itself.
    """

    redundant: tuple[Name, ...]
    determined: dict[Name, tuple[Name, ...]]

    def is_copy(self, name: Name) -> bool:
        """Return whether a column is redundant, and it and another determine each other."""
        is_mutual = any(name in self.determined[other] for other in self.determined.get(name, ()))
        return name in self.redundant and is_mutual


def find_redundancy(schema: Schema, rows: Encoded, names: Sequence[Name]) -> Redundancy:
    """Find the dependencies among the named columns, leaving out times and positions."""
    rows = rows.take(slice(None, None, len(rows.codes) // _MAX_ROWS + 1))
    names = [name for name in names if not isinstance(schema[name], Datetime | Position)]
    names = names[:_MAX_COLUMNS]
    if len(rows.codes) < _MIN_ROWS or len(names) < 2:
        return Redundancy((), {})
    cells = np.column_stack([schema.cells(rows, name) for name in names])
    is_category = np.array([isinstance(schema[name], Category) for name in names])
    determines = _unexplained_by_each(cells, is_category) < _MAX_UNEXPLAINED
    np.fill_diagonal(determines, False)
    # Column i makes column j redundant if it determines j, and is earlier or not determined by j.
    outranks = determines & (np.triu(np.ones_like(determines)) | ~determines.T)
    is_redundant = np.zeros(len(names), bool)
    for column in reversed(range(len(names))):
        is_redundant[column] = outranks[~is_redundant, column].any()
    for column in np.flatnonzero(~is_category & ~is_redundant).tolist():
        earlier = np.flatnonzero(~is_category[:column] & ~is_redundant[:column])
        if len(earlier) > 1:
            is_redundant[column] = _is_sum_or_product(cells[:, earlier], cells[:, column])
    determined = {
        name: tuple(compress(names, is_determined))
        for name, is_determined in zip(names, determines, strict=True)
    }
    return Redundancy(tuple(compress(names, is_redundant)), determined)


def _unexplained_by_each(cells: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """Return, at [i, j], one minus Chatterjee's correlation of column j with column i.

    With the rows sorted by column i, that is how much neighbouring rows differ in column j, over
    how much any two rows do. Numbers differ by their ranks, and categories by 0 or 1.
    """
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in cells.T])
    ranks = np.random.default_rng(0).permutation(ranks)  # Ties must not keep the table's order.

    def steps(ordered: np.ndarray) -> np.ndarray:
        differences = np.abs(np.diff(ordered, axis=0))
        return np.where(is_category, differences > 0, differences)

    is_varied = (np.diff(ranks, axis=0) != 0).mean(axis=0) > _MIN_VARIED_SHARE
    by_chance = np.where(is_varied, steps(ranks).mean(axis=0), np.nan)
    unexplained = np.full((len(is_category), len(is_category)), np.nan)
    for index, key in enumerate(ranks.T):
        ordered = ranks[np.argsort(key, kind="stable")]
        # Categories have no order, so only rows with the same one are neighbours.
        are_neighbours = (np.diff(ordered[:, index]) == 0) | ~is_category[index]
        if are_neighbours.mean() > 0.5:
            unexplained[index] = steps(ordered)[are_neighbours].mean(axis=0) / by_chance
    return unexplained


def _is_sum_or_product(others: np.ndarray, numbers: np.ndarray) -> bool:
    """Return whether `numbers` is linear in `others` to within rounding, as is or in logarithms."""
    table = np.column_stack([others, numbers])
    with np.errstate(divide="ignore"):
        logarithms = np.log(np.abs(table))
    for values in (table, logarithms):
        is_usable = (np.abs(values) < 1e100).mean(axis=0) > 0.8
        values = values[:, is_usable]
        values = values[(np.abs(values) < 1e100).all(axis=1)]
        if not is_usable[-1] or len(values) < max(_MIN_ROWS, 5 * values.shape[1]):
            continue
        values = values - values.mean(axis=0)
        x, y = values[:, :-1], values[:, -1]
        residuals = np.abs(y - x @ np.linalg.lstsq(x, y, rcond=None)[0])
        if np.quantile(residuals, 0.9) < _MAX_UNEXPLAINED**2 * np.ptp(np.quantile(y, [0.25, 0.75])):
            return True
    return False
