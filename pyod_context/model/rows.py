"""What goes into a model, and what comes out."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.tables.columns import UNSEEN

Result = TypeVar("Result", bound=tuple)

_NUMBERS_IN_A_CHUNK = 2**18
"""2 MiB of float64, so that a formula's arrays stay in the processor's cache."""

_LEAST_CHUNK_ROWS = 16
"""With fewer, the time goes to Python and not to arithmetic."""


class Rows(NamedTuple):
    """Rows as a model sees them. Missing numbers are NaN.

    Attributes
    ----------
    groups : (n, parts) int64
        The context as codes: its categories, then each continuous column's bin. 0 is unknown.
    covariates : (n, continuous context columns) float64
    codes : (n, discrete content fields) int64
    values : (n, continuous content fields) float64
    segments : (n, `Features.segments`) int64
    """

    groups: Array
    covariates: Array
    codes: Array
    values: Array
    segments: Array

    @property
    def size(self) -> int:
        return len(self.codes)

    @property
    def numbers(self) -> Array:
        return np.hstack([self.covariates, self.values])

    @property
    def discrete(self) -> Array:
        return np.hstack([self.groups, self.codes])

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(*(array[rows] for array in self))

    def join(self, other: "Rows") -> "Rows":
        return join([self, other])

    def without(self, parts: list[int]) -> "Rows":
        """The same rows with some columns of `groups` unknown, and the covariates behind them."""
        groups = self.groups.copy()
        groups[:, parts] = UNSEEN
        bins = groups[:, groups.shape[1] - self.covariates.shape[1] :]
        return self._replace(
            groups=groups, covariates=np.where(bins == UNSEEN, np.nan, self.covariates)
        )


class Scored(NamedTuple):
    """Scores (n,), and how surprising each cell is (n, `Features.scored`)."""

    scores: Array
    cells: Array


def chunk_rows(width: int) -> int:
    """How many rows to work on at a time, when each needs arrays of about `width` numbers."""
    return max(_LEAST_CHUNK_ROWS, _NUMBERS_IN_A_CHUNK // width)


def in_chunks(formula: Callable[..., Result], size: int, *tables: Any) -> Result:
    """Compute a formula on `size` rows of its tables at a time. All are named tuples of arrays."""
    starts = range(0, max(len(tables[0][0]), 1), size)
    chunks = [formula(*(table.take(slice(at, at + size)) for table in tables)) for at in starts]
    return join(chunks)


def join(tables: Sequence[Result]) -> Result:
    """Put named tuples of arrays end to end."""
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


def fill_missing(values: Array, filler: float | np.ndarray = 0) -> Array:
    return np.where(np.isnan(values), filler, values)
