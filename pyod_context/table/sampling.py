"""A random sample of rows that come a few at a time: reservoir sampling by random priority."""

from collections import Counter
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.table.columns import distinct
from pyod_context.table.values import is_blank


class Reservoir:
    """`table` has the sampled rows in their own order, out of `n_rows` so far."""

    table: pa.Table

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._priorities, self._bar, self.n_rows = rng, np.zeros(0), 1.0, 0

    def add(self, rows: pa.Table, most: int) -> None:
        priorities = self._rng.random(len(rows))
        new = rows.filter(priorities < self._bar)
        self.table = pa.concat_tables([self.table, new]) if self.n_rows else new
        self._priorities = np.append(self._priorities, priorities[priorities < self._bar])
        self.n_rows += len(rows)
        if len(self._priorities) > most:
            places = lowest(self._priorities, most)
            self.table, self._priorities = self.table.take(places), self._priorities[places]
            self._bar = self._priorities.max()


def lowest(priorities: np.ndarray, most: int) -> np.ndarray:
    """The places of the lowest few, in their own order."""
    return (
        np.sort(np.argpartition(priorities, most)[:most])
        if len(priorities) > most
        else np.arange(len(priorities))
    )


def some_values(cells: pd.Series) -> list[Any]:
    """Up to about 2,000 cells that hold a value, spread over the column."""
    if cells.dtype.kind in "iufM":
        filled = cells.dropna()
    else:
        places, values = distinct(cells)
        filled = cells[np.array([*(not is_blank(value) for value in values), False])[places]]
    return filled.iloc[:: max(1, len(filled) // 1000)].tolist()


def mostly(sample: list[Any], test: Callable[[Any], bool]) -> bool:
    """Whether most values pass. It stops testing once they cannot."""
    n_failed = accumulate(n for value, n in Counter(sample).items() if not test(value))
    return bool(sample) and all(2 * n < len(sample) for n in n_failed)
