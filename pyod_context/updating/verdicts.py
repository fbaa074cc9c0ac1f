"""Parse the verdicts that users give, and summarise them for reasons.

`feedback` and the `update` command call `read_verdicts`. `feedback` also builds a `Tally` for each
categorical column, from which `review.reasons` says why a row is like confirmed anomalies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pyod_context.tables.columns import UNSEEN, Number, map_distinct
from pyod_context.tables.errors import CellError, quoted
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name
from pyod_context.tables.schema import Encoded, Schema

_MIN_ANOMALY_SHARE = 0.25
"""A category is named in a reason if at least this share of its verdicts were anomalies."""


def read_verdicts(given: Any, rows: pd.Index) -> np.ndarray:
    """Return 1, 0 or NaN for each row, by position. Raise if `given` does not match `rows`."""
    if np.ndim(given) != 1 or len(given) != len(rows):
        raise ValueError(
            f"There are {len(rows):,} rows, so verdicts must be a list or a column of as many; "
            f"got shape {np.shape(given)}. A row that was not reviewed takes NaN."
        )
    has_index = isinstance(given, pd.Series)
    if has_index and not given.index.equals(rows) and given.index.isin(rows).all():
        raise ValueError(
            "The verdicts have the rows' index in another order. Pass verdicts[rows.index] to go "
            "by the index, or verdicts.to_numpy() to go by position."
        )
    cells = pd.Series(given.to_numpy() if hasattr(given, "to_numpy") else given)
    return map_distinct(cells, _read_verdict, np.float64)


def _read_verdict(value: object) -> float:
    try:
        number = Number("").encode_one(value)
        if number in (0, 1) or np.isnan(number):
            return number
    except ValueError:
        pass
    message = (
        f"{quoted(value)} is no verdict. Give 1 for an anomaly, 0 for a normal row, and nothing or "
        "NaN where it is unknown."
    )
    raise CellError(message, value=value)


@dataclass(frozen=True)
class Tally:
    """The values of the column `name` that were often confirmed as anomalies in recent verdicts.

    For each of the `codes`, `anomalies` counts the confirmed rows and `totals` all reviewed rows.
    """

    name: Name
    codes: Sequence[int]
    anomalies: Sequence[int]
    totals: Sequence[int]

    @classmethod
    def of(cls, name: Name, counts: np.ndarray) -> Self:
        """Build a tally from each code's counts of confirmed and dismissed rows: (codes, 2)."""
        anomalies = counts[:, 0].round().astype(int)
        totals = counts.sum(axis=1).round().astype(int)
        codes = np.flatnonzero((anomalies > 0) & (anomalies >= _MIN_ANOMALY_SHARE * totals))
        codes = codes[codes != UNSEEN]
        return cls(name, codes.tolist(), anomalies[codes].tolist(), totals[codes].tolist())


def describe_worst_tally(tallies: Sequence[Tally], schema: Schema, rows: Encoded) -> np.ndarray:
    """Return a phrase for each row on its category with the highest share of confirmed anomalies.

    The phrase is empty if none of the row's categories is in a tally.
    """
    phrases = np.full(len(rows.codes), "", object)
    worst = np.zeros(len(rows.codes))
    for tally in tallies:
        codes = schema.cells(rows, tally.name)
        indices = pd.Index(tally.codes).get_indexer(codes)
        anomalies, totals = (np.append(n, 0)[indices] for n in (tally.anomalies, tally.totals))
        column: Any = schema[tally.name]
        for row in np.flatnonzero(anomalies / (totals + 1) > worst):
            phrases[row] = (
                f"{anomalies[row]:,} of about {totals[row]:,} recent verdicts on "
                f"{show_name(tally.name)} {column.vocabulary[codes[row] - 1] or 'missing'}"
            )
        worst = np.maximum(worst, anomalies / (totals + 1))
    return phrases
