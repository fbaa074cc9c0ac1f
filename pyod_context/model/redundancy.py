"""Find the columns that others determine, such as an amount in a second currency.

Such a column adds no evidence of its own. If the network could see it, the two copies would
forecast each other, and a row that is wrong in both would pass. So it is judged only by how well it
agrees with the rest, and is shown to no other column's forecast.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from pyod_context.tables.columns import Category, Datetime, Position
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema

_ROWS, _LEAST_ROWS, _MOST_COLUMNS = 1_000, 100, 64
"""Columns are compared on a sample. Each pair has a cost, so only the first so many are."""

_MOST_UNEXPLAINED = 0.1
"""A column is determined if others explain all but this share of its variation. For two normal
columns, that is a correlation of 0.995."""

_LEAST_VARIED = 0.1
"""Two rows must differ at least so often. A nearly constant column agrees with anything."""


class Redundancy(NamedTuple):
    """Which columns others determine.

    Attributes
    ----------
    redundant
        The columns that the rest determine. Of two copies, it has the later.
    determined
        For each column, the others that it alone determines.
    """

    redundant: tuple[Name, ...]
    determined: dict[Name, tuple[Name, ...]]

    def is_copy(self, name: Name) -> bool:
        """Whether a column is redundant, and in turn determines a column that determines it."""
        is_mutual = any(name in self.determined[other] for other in self.determined.get(name, ()))
        return name in self.redundant and is_mutual


def find_redundancy(schema: Schema, rows: Encoded, names: Sequence[Name]) -> Redundancy:
    """Compare the named columns with each other, but for any times."""
    rows = rows.take(slice(None, None, len(rows.codes) // _ROWS + 1))
    names = [name for name in names if not isinstance(schema[name], Datetime | Position)]
    names = names[:_MOST_COLUMNS]
    if len(rows.codes) < _LEAST_ROWS or len(names) < 2:
        return Redundancy((), {})
    cells = np.column_stack([schema.cells(rows, name) for name in names])
    is_category = np.array([isinstance(schema[name], Category) for name in names])
    determines = _unexplained_by_each(cells, is_category) < _MOST_UNEXPLAINED
    np.fill_diagonal(determines, False)
    # A column gives way to an earlier one, and to a later one that it does not itself determine.
    outranks = determines & (np.triu(np.ones_like(determines)) | ~determines.T)
    is_redundant = np.zeros(len(names), bool)
    for place in reversed(range(len(names))):
        is_redundant[place] = outranks[~is_redundant, place].any()
    for place in np.flatnonzero(~is_category & ~is_redundant).tolist():
        earlier = np.flatnonzero(~is_category[:place] & ~is_redundant[:place])
        if len(earlier) > 1:
            is_redundant[place] = _is_sum_or_product(cells[:, earlier], cells[:, place])
    determined = {
        name: tuple(compress(names, own)) for name, own in zip(names, determines, strict=True)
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

    is_varied = (np.diff(ranks, axis=0) != 0).mean(axis=0) > _LEAST_VARIED
    by_chance = np.where(is_varied, steps(ranks).mean(axis=0), np.nan)
    unexplained = np.full((len(is_category), len(is_category)), np.nan)
    for place, key in enumerate(ranks.T):
        ordered = ranks[np.argsort(key, kind="stable")]
        # Categories have no order, so only rows with the same one are neighbours.
        are_neighbours = (np.diff(ordered[:, place]) == 0) | ~is_category[place]
        if are_neighbours.mean() > 0.5:
            unexplained[place] = steps(ordered)[are_neighbours].mean(axis=0) / by_chance
    return unexplained


def _is_sum_or_product(others: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether numbers are linear in the others, or their logarithms are, to within rounding."""
    table = np.column_stack([others, numbers])
    with np.errstate(divide="ignore"):
        logarithms = np.log(np.abs(table))
    for values in (table, logarithms):
        is_usable = (np.abs(values) < 1e100).mean(axis=0) > 0.8
        values = values[:, is_usable]
        values = values[(np.abs(values) < 1e100).all(axis=1)]
        if not is_usable[-1] or len(values) < max(_LEAST_ROWS, 5 * values.shape[1]):
            continue
        values = values - values.mean(axis=0)
        x, y = values[:, :-1], values[:, -1]
        misses = np.abs(y - x @ np.linalg.lstsq(x, y, rcond=None)[0])
        if np.quantile(misses, 0.9) < _MOST_UNEXPLAINED**2 * np.ptp(np.quantile(y, [0.25, 0.75])):
            return True
    return False
