"""Scores for cells, laid out for people."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from pyod_context.table.expectations import Expectation
from pyod_context.table.frames import Name
from pyod_context.table.schema import Schema


def top_reasons(
    schema: Schema,
    expectations: Sequence[Expectation],
    frame: pd.DataFrame,
    contributions: np.ndarray,
    top: int,
    weights: Mapping[Name, float],
) -> pd.DataFrame:
    """The `top` cells of each row of a selected frame, the most surprising first.

    `contributions` has a column for each expectation. In the result, `expected` describes the
    row's own group of the column in `given`, or all rows where `given` is None. A column of
    weight 0 is never a reason.
    """
    if top < 1:
        raise ValueError(f"top must be 1 or more, got {top!r}.")
    blamed = np.flatnonzero([weights.get(entry.name, 1) for entry in expectations])
    ranked = blamed[np.argsort(-contributions[:, blamed], axis=1, kind="stable")[:, :top]]
    rows, places = np.repeat(np.arange(len(frame)), ranked.shape[1]), ranked.ravel()
    column, value, expected, given = np.empty((4, len(rows)), object)
    encoded = schema.encode(frame)
    for place in np.unique(places):
        here, entry = places == place, expectations[place]
        column[here] = entry.name
        value[here] = frame[entry.name].iloc[rows[here]].to_numpy(object)
        expected[here], is_specific = entry.expected(schema, encoded.take(rows[here]))
        given[here] = np.array([None, entry.by], object)[is_specific.astype(int)]
    words = {"column": column, "value": value, "expected": expected, "given": given}
    return pd.DataFrame(
        {
            "row": frame.index.to_flat_index()[rows],
            **{name: pd.Series(cells, dtype=object) for name, cells in words.items()},
            "contribution": contributions[rows, places],
        }
    )
