"""Which fields a model gets, split into context and content."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from pyod_context.features.fields import Binned, Clock, Discrete, Lookup, Scaled
from pyod_context.table.columns import UNSEEN, Category, Column, Datetime
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema

NumberField: TypeAlias = Callable[[Name, np.ndarray], Scaled | Binned]
"""How a detector wants its numbers: from a column's name and training values to a field."""

_ROWS_IN_A_BIN = 100
_MOST_BINS = 16
_MOST_ORDINALS = 256


class Rows(NamedTuple):
    """Rows as a model sees them. Missing numbers are NaN.

    Attributes
    ----------
    groups : (n, parts) int64
        The context as codes: its categories, then each continuous column's bin. 0 is unknown.
    covariates : (n, continuous context columns) float64
    codes : (n, discrete content fields) int64
    values : (n, continuous content fields) float64
    """

    groups: np.ndarray
    covariates: np.ndarray
    codes: np.ndarray
    values: np.ndarray

    @property
    def size(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(*(array[rows] for array in self))

    def join(self, other: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(self, other, strict=True)))

    def without(self, parts: list[int]) -> "Rows":
        """The same rows with some columns of `groups` unknown, and the covariates behind them."""
        groups = self.groups.copy()
        groups[:, parts] = UNSEEN
        bins = groups[:, groups.shape[1] - self.covariates.shape[1] :]
        return self._replace(groups=groups, covariates=np.where(bins == UNSEEN, np.nan, self.covariates))


@dataclass(frozen=True)
class Layout:
    """The field behind each column of `Rows`."""

    schema: Schema
    context: tuple[Name, ...]
    groups: tuple[Discrete, ...]
    covariates: tuple[Scaled, ...]
    codes: tuple[Discrete, ...]
    values: tuple[Scaled, ...]

    @classmethod
    def fit(
        cls, schema: Schema, rows: Encoded, context: tuple[Name, ...], number_field: NumberField
    ) -> Self:
        def fields(names: Sequence[Name]) -> tuple[tuple[Discrete, ...], tuple[Scaled, ...]]:
            found = [f for n in names for f in _fields(schema[n], schema.cells(rows, n), number_field)]
            discrete = tuple(field for field in found if not isinstance(field, Scaled))
            return discrete, tuple(field for field in found if isinstance(field, Scaled))

        groups, covariates = fields(context)
        n_bins = int(np.clip(len(rows.codes) // _ROWS_IN_A_BIN, 2, _MOST_BINS))
        bins = [Binned.fit(f.name, schema.cells(rows, f.name), n_bins, closed=False) for f in covariates]
        content = [column.name for column in schema.columns if column.name not in context]
        return cls(schema, context, (*groups, *bins), covariates, *fields(content))

    @property
    def n_categorical(self) -> int:
        """How many of `groups` are categories, and not the bins of a covariate."""
        return len(self.groups) - len(self.covariates)

    @property
    def group_sizes(self) -> list[int]:
        return [field.size for field in self.groups]

    @property
    def code_sizes(self) -> list[int]:
        return [field.size for field in self.codes]

    @cached_property
    def content(self) -> tuple[Name, ...]:
        return tuple(c.name for c in self.schema.columns if c.name not in self.context)

    @cached_property
    def owners(self) -> np.ndarray:
        """(content fields, content columns): 1 where a field, codes first, is of a column."""
        places = [self.content.index(field.name) for field in self.codes + self.values]
        return np.eye(len(self.content))[places]

    def __call__(self, rows: Encoded) -> Rows:
        def stack(fields: Sequence[Discrete | Scaled], dtype: type) -> np.ndarray:
            array = np.empty((len(rows.codes), len(fields)), dtype)
            for place, field in enumerate(fields):
                array[:, place] = field(self.schema.cells(rows, field.name))
            return array

        return Rows(
            stack(self.groups, np.int64),
            stack(self.covariates, np.float64),
            stack(self.codes, np.int64),
            stack(self.values, np.float64),
        )


def _fields(column: Column, cells: np.ndarray, number_field: NumberField) -> list[Discrete | Scaled]:
    if isinstance(column, Category):
        return [Lookup(column.name, column.size, _ordinals(column))]
    if isinstance(column, Datetime):
        return [Clock(column.name, 3_600, 24), Clock(column.name, 86_400, 7)]
    return [number_field(column.name, cells)]


def _ordinals(column: Category) -> tuple[float, ...]:
    """Whole-number contexts are categories, but ages and the like should keep their order."""
    words = column.vocabulary
    if not 0 < len(words) <= _MOST_ORDINALS or not all(w.removeprefix("-").isdecimal() for w in words):
        return ()
    numbers = np.array(words, float)
    return (0.0, *Scaled.standard(column.name, numbers)(numbers).tolist())
