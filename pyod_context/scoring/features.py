"""Which fields a model gets, split into context and content."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.arrays import Array, dense
from pyod_context.scoring.fields import Binned, Clock, Discrete, Field, Lookup, Scaled
from pyod_context.scoring.rows import Rows, chunk_rows, in_chunks
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema


@stored("column_sums")
@dataclass(frozen=True)
class ColumnSums:
    """Adds up what each field contributes into the scored column that it comes from."""

    places: np.ndarray
    n_columns: int

    def __call__(self, fields: Array, cells: Array | None = None) -> Array:
        """From (n, fields) to (n, scored columns), on top of any `cells`."""
        if cells is None and np.array_equal(self.places, range(self.n_columns)):
            return fields
        return dense(fields, self._matrix, cells)

    @cached_property
    def _matrix(self) -> np.ndarray:
        return (self.places[:, None] == np.arange(self.n_columns)).astype(float)


@stored("features")
@dataclass(frozen=True)
class Features:
    """The field behind each column of `Rows`.

    Attributes
    ----------
    trusts_context
        Whether the context is taken as a fact, and is never itself a reason for alarm. A named
        context is. One that "auto" chose is data like the rest.
    """

    schema: Schema
    context: tuple[Name, ...]
    trusts_context: bool
    groups: tuple[Discrete, ...]
    covariates: tuple[Scaled, ...]
    codes: tuple[Discrete, ...]
    values: tuple[Scaled, ...]

    def __call__(self, rows: Encoded) -> Rows:
        return Rows(
            self._read(self.groups, rows, np.int64),
            self._read(self.covariates, rows, np.float64),
            self._read(self.codes, rows, np.int64),
            self._read(self.values, rows, np.float64),
        )

    def compute(self, rows: Encoded) -> Rows:
        """The same for a table of any length."""
        return in_chunks(self, chunk_rows(len(self.groups + self.content)), rows)

    def typical_rows(self, groups: np.ndarray) -> Rows:
        """A row for each of these contexts, with every number at its mean."""
        n = len(groups)
        return Rows(
            groups,
            np.zeros((n, len(self.covariates))),
            np.zeros((n, len(self.codes)), np.int64),
            np.zeros((n, len(self.values))),
        )

    @property
    def n_categorical(self) -> int:
        """How many of `groups` are categories, and not the bins of a covariate."""
        return len(self.groups) - len(self.covariates)

    @property
    def n_calibrated(self) -> int:
        """How many of `groups` make a calibration group: the categories, or a lone covariate."""
        return self.n_categorical or int(len(self.covariates) == 1)

    @property
    def group_sizes(self) -> list[int]:
        return [field.size for field in self.groups]

    @property
    def code_sizes(self) -> list[int]:
        return [field.size for field in self.codes]

    @property
    def content(self) -> tuple[Field, ...]:
        return self.codes + self.values

    @cached_property
    def scored(self) -> tuple[Name, ...]:
        """The columns that count towards the score."""
        names = (column.name for column in self.schema.columns)
        return tuple(name for name in names if not (self.trusts_context and name in self.context))

    def column_sums(self, fields: Sequence[Field]) -> ColumnSums:
        places = {name: place for place, name in enumerate(self.scored)}
        return ColumnSums(np.array([places[field.name] for field in fields], int), len(places))

    def describe_group(self, part: int, codes: np.ndarray) -> pd.Series:
        """The values behind some codes of one column of `Rows.groups`. None is unknown."""
        field = self.groups[part]
        column: Any = self.schema[field.name]
        labels = column.vocabulary if isinstance(field, Lookup) else field.labels
        name = f"{field.name} ({field.unit})" if isinstance(field, Clock) else field.name
        return pd.Series(np.array([None, *labels], object)[codes], dtype=object, name=name)

    def _read(self, fields: Sequence[Field], rows: Encoded, dtype: type) -> Array:
        """All fields of a kind at once, then back into their order."""
        parts: list[Array] = [rows.codes[:, :0].astype(dtype)]
        order: list[int] = []
        for kind in (Lookup, Clock, Binned, Scaled):
            places = [place for place, field in enumerate(fields) if isinstance(field, kind)]
            if places:
                alike: list[Any] = [fields[place] for place in places]
                parts.append(
                    kind.read(alike, self.schema.columns_of(rows, [f.name for f in alike]))
                )
                order += places
        return (
            np.hstack(parts) if order == sorted(order) else np.hstack(parts)[:, np.argsort(order)]
        )
