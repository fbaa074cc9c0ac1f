"""Which fields a model gets, split into context and content."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.features.fields import Binned, Clock, Discrete, Lookup, Scaled
from pyod_context.table.columns import UNSEEN, WEEKDAYS, Category, Column, Datetime
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema

NumberField: TypeAlias = Callable[[Name, np.ndarray], Scaled | Binned]
"""How a detector wants its numbers: from a column's name and training values to a field."""

_ROWS_IN_A_BIN = 100
_HOURS = tuple(f"{hour:02}:00" for hour in range(24))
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
        return self._replace(
            groups=groups, covariates=np.where(bins == UNSEEN, np.nan, self.covariates)
        )


@dataclass(frozen=True)
class Layout:
    """The field behind each column of `Rows`.

    A context that `is_given` was named by the user, and is never itself a reason for alarm.
    """

    schema: Schema
    context: tuple[Name, ...]
    is_given: bool
    groups: tuple[Discrete, ...]
    covariates: tuple[Scaled, ...]
    codes: tuple[Discrete, ...]
    values: tuple[Scaled, ...]

    @classmethod
    def fit(
        cls,
        schema: Schema,
        rows: Encoded,
        number_field: NumberField,
        context: tuple[Name, ...] = (),
        is_given: bool = False,
    ) -> Self:
        def fields(names: Sequence[Name]) -> tuple[tuple[Discrete, ...], tuple[Scaled, ...]]:
            found = [
                f
                for n in names
                for f in _fields(schema[n], schema.cells(rows, n), number_field, n not in context)
            ]
            discrete = tuple(field for field in found if not isinstance(field, Scaled))
            return discrete, tuple(field for field in found if isinstance(field, Scaled))

        groups, covariates = fields(context)
        n_bins = int(np.clip(len(rows.codes) // _ROWS_IN_A_BIN, 2, _MOST_BINS))
        bins = [
            Binned.fit(f.name, schema.cells(rows, f.name), n_bins, closed=False) for f in covariates
        ]
        content = [column.name for column in schema.columns if column.name not in context]
        return cls(schema, context, is_given, (*groups, *bins), covariates, *fields(content))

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

    @property
    def content(self) -> tuple[Discrete | Scaled, ...]:
        return self.codes + self.values

    @cached_property
    def scored(self) -> tuple[Name, ...]:
        """The columns that count towards the score."""
        names = (column.name for column in self.schema.columns)
        return tuple(name for name in names if not (self.is_given and name in self.context))

    def owners(self, fields: Sequence[Discrete | Scaled]) -> np.ndarray:
        """(fields, scored columns): 1 where a field comes from a column."""
        places = {name: place for place, name in enumerate(self.scored)}
        matrix = np.zeros((len(fields), len(places)))
        matrix[np.arange(len(fields)), [places[field.name] for field in fields]] = 1
        return matrix

    def describe_group(self, part: int, codes: np.ndarray) -> pd.Series:
        """The values behind some codes of one column of `Rows.groups`. None is unknown."""
        field = self.groups[part]
        name = f"{field.name} ({field.unit})" if isinstance(field, Clock) else field.name
        return pd.Series(np.array([None, *field.labels], object)[codes], dtype=object, name=name)

    def __call__(self, rows: Encoded) -> Rows:
        def stack(fields: Sequence[Discrete | Scaled], dtype: type) -> np.ndarray:
            array: np.ndarray = np.empty((len(rows.codes), len(fields)), dtype)
            for place, field in enumerate(fields):
                array[:, place] = field(self.schema.cells(rows, field.name))
            return array

        return Rows(
            stack(self.groups, np.int64),
            stack(self.covariates, np.float64),
            stack(self.codes, np.int64),
            stack(self.values, np.float64),
        )


def group_counts(codes: np.ndarray, size: int) -> np.ndarray:
    """The rows of each group of one column of `Rows.groups`. Unknown rows are no group."""
    return np.bincount(codes[codes != UNSEEN], minlength=size)


def _fields(
    column: Column, cells: np.ndarray, number_field: NumberField, is_content: bool
) -> list[Discrete | Scaled]:
    """A datetime is its hour and weekday. A number with gaps also gets a field for "is missing"."""
    if isinstance(column, Category):
        return [Lookup(column.name, column.vocabulary, _ordinals(column))]
    if isinstance(column, Datetime):
        return [
            Clock(column.name, "hour", 3_600, _HOURS),
            Clock(column.name, "weekday", 86_400, WEEKDAYS),
        ]
    field = number_field(column.name, cells)
    if is_content and isinstance(field, Scaled) and np.isnan(cells).any():
        return [field, Binned(column.name, edges=(), codes=(1,), missing=2)]
    return [field]


def _ordinals(column: Category) -> tuple[float, ...]:
    """Whole-number contexts are categories, but ages and the like should keep their order."""
    words = column.vocabulary
    if not 0 < len(words) <= _MOST_ORDINALS or not all(
        w.removeprefix("-").isdecimal() for w in words
    ):
        return ()
    numbers = np.array(words, float)
    return (0.0, *Scaled.standard(column.name, numbers)(numbers).tolist())
