"""Scores for cells, laid out for people."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.table.frames import Name


class Words(NamedTuple):
    """For some rows of one column: what they hold, what is usual, and by which context column."""

    value: Sequence[object] | np.ndarray
    expected: Sequence[object] | np.ndarray
    given: Sequence[object] | np.ndarray


def top_reasons(
    names: Sequence[Name],
    contributions: np.ndarray,
    signs: np.ndarray,
    top: int,
    describe: Callable[[int, np.ndarray], Words],
) -> pd.DataFrame:
    """The `top` cells of each row, the most surprising first. `row` is a position.

    `contributions` has a column for each name, and NaN where a cell is never a reason. A column
    of sign -1 ranks by how far it lowers a score. `describe` takes a column's place and some rows.
    """
    if top < 1:
        raise ValueError(f"top must be 1 or more, got {top!r}.")
    ranked = np.argsort(-contributions * signs, axis=1, kind="stable")[:, :top]
    rows, places = np.repeat(np.arange(len(ranked)), ranked.shape[1]), ranked.ravel()
    is_reason = ~np.isnan(contributions[rows, places])
    rows, places = rows[is_reason], places[is_reason]
    column, value, expected, given = np.empty((4, len(rows)), object)
    for place in np.unique(places):
        here = places == place
        column[here] = names[place]
        value[here], expected[here], given[here] = describe(place, rows[here])
    words = {"column": column, "value": value, "expected": expected, "given": given}
    return pd.DataFrame(
        {
            "row": rows,
            **{name: pd.Series(cells, dtype=object) for name, cells in words.items()},
            "contribution": contributions[rows, places],
        }
    )
