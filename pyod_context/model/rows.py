"""The arrays that pass through a `Scorer`, and helpers to process them in chunks.

`Features` makes `Rows` from an encoded table. A model turns those into `Scored`, which each
adjustment then refines.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.tables.columns import UNSEEN

Result = TypeVar("Result", bound=tuple)

_VALUES_PER_CHUNK = 2**18
"""How many numbers a chunk of rows holds: 2 MiB of float64, so that its arrays stay in the
processor's cache."""

_MIN_CHUNK_ROWS = 16
"""The fewest rows in a chunk. With fewer, Python's overhead outweighs the arithmetic."""


class Rows(NamedTuple):
    """A batch of rows as a model sees them. Missing numbers are NaN.

    Attributes
    ----------
    groups : (n, parts) int64
        The context as codes: its categories, then the quantile bin of each continuous column. Each
        column is called a *part*, and the rows that share a code in it are a *group*. Code 0 means
        unknown.
    covariates : (n, continuous context columns) float64
        The context's numbers, scaled.
    codes : (n, discrete content fields) int64
        The content's categories.
    values : (n, continuous content fields) float64
        The content's numbers, scaled.
    segments : (n, `Features.segments`) int64
        The interval of the number line in which each number or time lies.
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
        """Return the rows with these columns of `groups` unknown, and their covariates missing."""
        groups = self.groups.copy()
        groups[:, parts] = UNSEEN
        bins = groups[:, groups.shape[1] - self.covariates.shape[1] :]
        return self._replace(
            groups=groups, covariates=np.where(bins == UNSEEN, np.nan, self.covariates)
        )


class Scored(NamedTuple):
    """Each row's score, (n,), and each cell's contribution, (n, `Features.scored`)."""

    scores: Array
    cells: Array


def chunk_rows(width: int) -> int:
    """Return how many rows to process at a time, if each needs about `width` numbers."""
    return max(_MIN_CHUNK_ROWS, _VALUES_PER_CHUNK // width)


def in_chunks(formula: Callable[..., Result], size: int, *tables: Any) -> Result:
    """Apply `formula` to `size` rows of the tables at a time, and concatenate the results.

    The tables and the result are named tuples of arrays.
    """
    starts = range(0, max(len(tables[0][0]), 1), size)
    chunks = [formula(*(table.take(slice(at, at + size)) for table in tables)) for at in starts]
    return join(chunks)


def join(tables: Sequence[Result]) -> Result:
    """Concatenate named tuples of arrays, field by field."""
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


def fill_missing(values: Array, filler: float | np.ndarray = 0) -> Array:
    return np.where(np.isnan(values), filler, values)
