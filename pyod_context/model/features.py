"""Turn encoded rows into a model's inputs. This is the first step of a `Scorer`.

`Features` holds every field of a table, split into context and content, and computes `Rows`. It is
fitted in `feature_fitting.py`. Three helpers go with it: `MonthlyShift` removes a rise on one day
of the month, `ColumnSums` adds the fields' contributions back into the table's columns, and
`Grouping` numbers the groups that `context_thresholds_` lists.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, dense, look_up, look_up_each, reshape_rows
from pyod_context.model.counts import Counts
from pyod_context.model.fields import (
    Clock,
    Discrete,
    Field,
    Lookup,
    Regime,
    Scaled,
    Segments,
    step_in_cycle,
)
from pyod_context.model.rows import Rows, chunk_rows, fill_missing, in_chunks
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN, Category
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema

_DAYS = np.arange("1970", "1974", dtype="datetime64[D]")
"""Four years of days. The lengths of months repeat with that period from 1901 to 2099."""

_IS_LAST_DAY = _DAYS.astype("datetime64[M]") != (_DAYS + 1).astype("datetime64[M]")
"""Whether each day in `_DAYS` is the last of its month."""

LAST_DAY = 30
"""The `day_of_month` of the last day of any month."""

_DAY_OF_MONTH = np.where(
    _IS_LAST_DAY, LAST_DAY, (_DAYS - _DAYS.astype("datetime64[M]")).astype(int)
)
"""The day of the month of each day in `_DAYS`, from 0."""

_SIGNS = {"high": 1.0, "low": -1.0, None: 0.0}
"""The sign of an anomalous deviation, for each `direction`."""


@stored("month_end")
@dataclass(frozen=True)
class MonthlyShift:
    """Subtracts `shifts` from `Rows.values` where column `time` is on this `day_of_month`."""

    time: Name
    shifts: np.ndarray
    day_length: int = 86_400
    day: int = LAST_DAY

    def __call__(self, values: Array, times: Array) -> Array:
        """Return the values as they would be on any other day."""
        is_the_day = reshape_rows(day_of_month(times, self.day_length) == self.day, 1)
        return np.where(is_the_day, values - self.shifts, values)


@stored("column_sums")
@dataclass(frozen=True)
class ColumnSums:
    """A weighted sum of the fields' contributions into the scored columns that they come from.

    Attributes
    ----------
    places : (fields,)
        The index of each field's column, among `n_columns`.
    weights
        Each column's weight.
    shared : (fields,) or None
        The fraction of each field's contribution that goes to column `shared_with` instead.
    """

    places: np.ndarray
    n_columns: int
    weights: np.ndarray | float = 1.0
    shared: np.ndarray | None = None
    shared_with: int = 0

    def __call__(self, fields: Array, cells: Array | None = None) -> Array:
        """Sum (n, fields) into (n, scored columns), and add the result to any `cells`."""
        is_plain = cells is None and self.shared is None
        if is_plain and np.array_equal(self.places, range(self.n_columns)):
            return fields * self.weights
        return dense(fields, self._matrix, cells)

    @cached_property
    def _matrix(self) -> np.ndarray:
        matrix = (self.places[:, None] == np.arange(self.n_columns)) * self.weights
        if self.shared is not None:
            passed_on = matrix.sum(axis=1) * self.shared
            matrix = matrix * (1 - self.shared[:, None])
            matrix[:, self.shared_with] += passed_on
        return matrix


@stored("features", monthly_shift="month_end")
@dataclass(frozen=True)
class Features:
    """The fields of a table. Calling it on encoded rows computes their `Rows`.

    Attributes
    ----------
    context
        The names of the context's columns.
    trusts_context
        Whether rows are compared only within their context. That holds for a named context, and for
        a chosen one that identifies actors. Any other chosen context is scored like the rest of the
        row.
    groups, covariates, codes, values, segments
        The field behind each column of the array of the same name in `Rows`.
    direction, column_weights
        The user's parameters, keyed by column name.
    is_chosen
        Whether "auto" chose the context. Its rarity then counts, even if it is trusted.
    redundant
        The columns that other columns determine.
    witnesses
        The columns that a chosen context determines. If they are odd, the context may be wrong.
    """

    schema: Schema
    context: tuple[Name, ...]
    trusts_context: bool
    groups: tuple[Discrete, ...]
    covariates: tuple[Scaled, ...]
    codes: tuple[Discrete, ...]
    values: tuple[Scaled, ...]
    direction: dict[Name, str] = attribute(default_factory=dict)
    column_weights: dict[Name, float] = attribute(default_factory=dict)
    is_chosen: bool = False
    monthly_shift: MonthlyShift | None = None
    segments: tuple[Segments, ...] = ()
    redundant: tuple[Name, ...] = ()
    witnesses: tuple[Name, ...] = ()

    def __call__(self, rows: Encoded) -> Rows:
        segments = self._read(self.segments, rows, np.int64)
        values = self._read(self.values, rows, np.float64)
        if any(field.segments for field in self.values):
            coverage = [np.array(field.segments) for field in self.values]
            is_covered = look_up_each(coverage, self._segments_of(self.values, segments))
            values = np.where(is_covered, values, np.nan)
        if shift := self.monthly_shift:
            values = shift(values, self.schema.cells(rows, shift.time))
        return Rows(
            self._read(self.groups, rows, np.int64),
            self._read(self.covariates, rows, np.float64),
            self._read(self.codes, rows, np.int64, segments),
            values,
            segments,
        )

    def compute(self, rows: Encoded) -> Rows:
        """Compute the `Rows` of a table of any length, in chunks."""
        return in_chunks(self, chunk_rows(len(self.groups + self.content)), rows)

    def typical_rows(self, groups: np.ndarray) -> Rows:
        """Return a row for each of these contexts, with every number at its mean and codes of 0."""
        n = len(groups)
        return Rows(
            groups,
            np.zeros((n, len(self.covariates))),
            np.zeros((n, len(self.codes)), np.int64),
            np.zeros((n, len(self.values))),
            np.zeros((n, len(self.segments)), np.int64),
        )

    @property
    def n_categorical(self) -> int:
        """How many of `groups` are categories, and not the bins of a covariate."""
        return len(self.groups) - len(self.covariates)

    @property
    def n_calibrated(self) -> int:
        """How many of `groups` scores are calibrated by: the categories, or a lone covariate."""
        return self.n_categorical or int(len(self.covariates) == 1)

    @property
    def group_sizes(self) -> list[int]:
        return [f.size for f in self.groups]

    @property
    def code_sizes(self) -> list[int]:
        return [f.size for f in self.codes]

    @property
    def content(self) -> tuple[Field, ...]:
        return self.codes + self.values

    @property
    def discrete(self) -> tuple[Discrete, ...]:
        return self.groups + self.codes

    @property
    def numbers(self) -> tuple[Scaled, ...]:
        return self.covariates + self.values

    @property
    def has_named_context(self) -> bool:
        """Whether the user named the context, which is then a given and not part of the data."""
        return self.trusts_context and not self.is_chosen

    @property
    def blamed_context(self) -> tuple[Name, ...]:
        """The context's columns if their rarity counts towards the score, or else nothing."""
        return () if self.has_named_context else self.context

    @cached_property
    def scored(self) -> tuple[Name, ...]:
        """The columns that count towards the score."""
        names = {*(f.name for f in self.content), *self.blamed_context}
        return tuple(column.name for column in self.schema.columns if column.name in names)

    def column_sums(self, fields: Sequence[Field]) -> ColumnSums:
        """Return the map from these fields' contributions to the scored columns."""
        indices = {name: index for index, name in enumerate(self.scored)}
        weights = self.weights_of(self.scored) if self.column_weights else 1.0
        sums = ColumnSums(np.array([indices[f.name] for f in fields], int), len(indices), weights)
        is_witness = np.array([field.name in self.witnesses for field in fields])
        if not is_witness.any():
            return sums
        # Each witness passes a share of its contribution to the context. So the context gets the
        # most blame if all its witnesses are odd, and little if only one is.
        shared = is_witness * 1.5 / (len(self.witnesses) + 2)
        return replace(sums, shared=shared, shared_with=indices[self.context[0]])

    def weights_of(self, names: Sequence[Name]) -> np.ndarray:
        return np.array([self.column_weights.get(name, 1.0) for name in names])

    def signs_of(self, names: Sequence[Name]) -> np.ndarray:
        """Return 1 for a column whose anomalies are only high, -1 if only low, and else 0."""
        return np.array([_SIGNS[self.direction.get(name)] for name in names])

    def new_codes(self, counts: Counts) -> np.ndarray:
        """Return whether each content code, numbered as in `Counts`, is a never-seen category.

        A code that stands for a missing cell is never new, nor is a bin, a regime or an hour.
        """
        tables = [np.zeros(0, bool)]
        for field, rows in zip(self.codes, counts.tables, strict=True):
            is_new = (rows == 0) | (np.arange(len(rows)) == UNSEEN)
            is_new &= isinstance(field, Lookup)
            if isinstance(field, Lookup):
                missing_code = self.schema[field.name].encode_one(None)
                if missing_code:
                    is_new[int(missing_code)] = False
            tables.append(is_new)
        return np.concatenate(tables)

    def widened(self, schema: Schema) -> "Features":
        """Return the same fields for a schema whose categories have gained codes."""

        def widen(field: Discrete) -> Discrete:
            column = schema[field.name]
            if not (isinstance(field, Lookup) and isinstance(column, Category)):
                return field
            padding = (0.0,) * (column.size - field.size)
            ordinals = field.ordinals + padding if field.ordinals else ()
            return Lookup(field.name, column.size, ordinals)

        groups, codes = (tuple(map(widen, fields)) for fields in (self.groups, self.codes))
        return replace(self, schema=schema, groups=groups, codes=codes)

    def describe_group(self, part: int, codes: np.ndarray) -> pd.Series:
        """Return the labels of `codes` in column `part` of `Rows.groups`, with None for unknown."""
        field: Any = self.groups[part]
        column: Any = self.schema[field.name]
        labels = column.vocabulary if isinstance(field, Lookup) else field.labels
        name = f"{field.name} ({field.unit})" if isinstance(field, Clock) else field.name
        return pd.Series(np.array([None, *labels], object)[codes], dtype=object, name=name)

    def cells_of(self, alike: Sequence[Field], rows: Encoded) -> Array:
        """Return the encoded cells that some fields of one kind read."""
        return self.schema.columns_of(rows, [field.name for field in alike])

    def _segments_of(self, fields: Sequence[Field], segments: Array) -> Array:
        """Return the column of `Rows.segments` that belongs to each field."""
        indices = {field.name: index for index, field in enumerate(self.segments)}
        return segments[:, [indices[field.name] for field in fields]]

    def _read(
        self, fields: Sequence[Field], rows: Encoded, dtype: type, segments: Any = None
    ) -> Array:
        """Read the fields of each class at once, and return the columns in the fields' order."""
        parts: list[Array] = [rows.codes[:, :0].astype(dtype)]
        order: list[int] = []
        kinds: dict[Any, None] = dict.fromkeys(map(type, fields))
        for kind in kinds:
            indices = [index for index, field in enumerate(fields) if type(field) is kind]
            same_kind: list[Any] = [fields[index] for index in indices]
            is_regime = kind is Regime
            cells = (
                self._segments_of(same_kind, segments)
                if is_regime
                else self.cells_of(same_kind, rows)
            )
            parts.append(kind.read(same_kind, cells))
            order += indices
        stacked = np.hstack(parts)
        return stacked if order == sorted(order) else stacked[:, np.argsort(order)]


@dataclass(frozen=True)
class Grouping:
    """Numbers the calibration groups: the combinations of the first columns of `Rows.groups`.

    `sizes` has the number of codes in each of those columns.
    """

    sizes: Sequence[int]

    @property
    def strides(self) -> tuple[int, ...]:
        """The mixed-radix weight of each column. Empty for one column, or too many combinations."""
        if len(self.sizes) < 2 or math.prod(self.sizes) >= 2**53:
            return ()
        return tuple(math.prod(self.sizes[:part]) for part in range(len(self.sizes)))

    def keys(self, groups: np.ndarray) -> np.ndarray:
        """Return one integer for each row's combination, or zeros if there are no `strides`."""
        return groups[:, : len(self.strides)] @ np.array(self.strides, np.int64)

    def tally(
        self, groups: np.ndarray, known: np.ndarray, known_rows: np.ndarray | int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one row for each calibration group in `groups` or `known`, and its row count.

        Each row of `groups` counts once, and each row of `known` counts `known_rows` times.
        """
        both = np.vstack([groups, known])
        parts = list(range(len(self.sizes)))
        members = np.zeros(len(both), int)
        if parts:
            members = pd.DataFrame(both[:, parts]).groupby(parts).ngroup().to_numpy()
        weights = np.append(np.ones(len(groups)), np.broadcast_to(known_rows, len(known)))
        first = np.unique(members, return_index=True)[1]
        return both[first], np.bincount(members, weights).astype(np.int64)


def grouping_of(features: Features) -> Grouping:
    return Grouping(features.group_sizes[: features.n_calibrated])


def day_of_month(times: Array, day_length: int = 86_400) -> Array:
    """Return each time's day of the month, from 0, with `LAST_DAY` for the last of any month."""
    days = step_in_cycle(fill_missing(times), day_length, len(_DAYS))
    return look_up(_DAY_OF_MONTH, days.astype(np.int64))


def is_month_end(times: Array, day_length: int = 86_400) -> Array:
    """Return whether each time is on the last day of its month. The default unit is seconds."""
    return day_of_month(times, day_length) == LAST_DAY
