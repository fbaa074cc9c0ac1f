"""Verdicts as users give them, and as reasons speak of them."""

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

_TELLING_SHARE = 0.25
"""A category is named in a reason if at least this share of its verdicts were anomalies."""


def read_verdicts(given: Any, rows: pd.Index) -> np.ndarray:
    """1, 0 or NaN for each of the rows, in their order."""
    if np.ndim(given) != 1 or len(given) != len(rows):
        raise ValueError(
            f"There are {len(rows):,} rows, so verdicts must be a list or a column of as many; "
            f"got shape {np.shape(given)}. A row that was not reviewed takes NaN."
        )
    is_labelled = isinstance(given, pd.Series)
    if is_labelled and not given.index.equals(rows) and given.index.isin(rows).all():
        raise ValueError(
            "The verdicts have the rows' index in another order. Pass verdicts[rows.index] to go "
            "by the index, or verdicts.to_numpy() to go by position."
        )
    cells = pd.Series(given.to_numpy() if hasattr(given, "to_numpy") else given)
    return map_distinct(cells, _read_verdict, np.float64)


def _read_verdict(value: object) -> float:
    try:
        if (number := Number("").encode_one(value)) in (0, 1) or np.isnan(number):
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
    """The `codes` of a column that recent verdicts speak against, and those verdicts."""

    name: Name
    codes: Sequence[int]
    anomalies: Sequence[int]
    totals: Sequence[int]

    @classmethod
    def of(cls, name: Name, counts: np.ndarray) -> Self:
        """From each code's anomalies and normal rows."""
        anomalies, totals = counts[:, 0].round().astype(int), counts.sum(axis=1).round().astype(int)
        codes = np.flatnonzero((anomalies > 0) & (anomalies >= _TELLING_SHARE * totals))
        codes = codes[codes != UNSEEN]
        return cls(name, codes.tolist(), anomalies[codes].tolist(), totals[codes].tolist())


def like_confirmed(tallies: Sequence[Tally], schema: Schema, rows: Encoded) -> np.ndarray:
    """For each row, the category that has the worst record; "" if none has one."""
    words, worst = np.full(len(rows.codes), "", object), np.zeros(len(rows.codes))
    for tally in tallies:
        places = pd.Index(tally.codes).get_indexer(codes := schema.cells(rows, tally.name))
        anomalies, totals = (np.append(n, 0)[places] for n in (tally.anomalies, tally.totals))
        column: Any = schema[tally.name]
        for row in np.flatnonzero(anomalies / (totals + 1) > worst):
            words[row] = (
                f"{anomalies[row]:,} of about {totals[row]:,} recent verdicts on "
                f"{show_name(tally.name)} {column.vocabulary[codes[row] - 1] or 'missing'}"
            )
        worst = np.maximum(worst, anomalies / (totals + 1))
    return words
