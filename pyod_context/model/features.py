"""The end of a month, when amounts may be larger by right.

Which fields a model gets, split into context and content.

The calibration groups, which `context_thresholds_` lists.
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
    turn_of,
)
from pyod_context.model.rows import Rows, chunk_rows, fill_missing, in_chunks
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN, Category
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema

_DAYS = np.arange("1970", "1974", dtype="datetime64[D]")
_IS_LAST = _DAYS.astype("datetime64[M]") != (_DAYS + 1).astype("datetime64[M]")
"""The months repeat every four years, from 1901 to 2099."""


def is_month_end(times: Array, day_length: int = 86_400) -> Array:
    """Whether each time is on the last day of its month. By default, times are in seconds."""
    return look_up(_IS_LAST, turn_of(fill_missing(times), day_length, len(_DAYS)).astype(np.int64))


@stored("month_end")
@dataclass(frozen=True)
class MonthEnd:
    """How much higher each of `Rows.values` is on the last day of a month, by a `time` column."""

    time: Name
    shifts: np.ndarray
    day_length: int = 86_400

    def __call__(self, values: Array, times: Array) -> Array:
        """The values as they would be on any other day."""
        is_last_day = reshape_rows(is_month_end(times, self.day_length), 1)
        return np.where(is_last_day, values - self.shifts, values)


_SIGNS = {"high": 1.0, "low": -1.0, None: 0.0}


@stored("column_sums")
@dataclass(frozen=True)
class ColumnSums:
    """Adds up what each field contributes into the scored column that it comes from, weighed.

    Each field passes its `shared` fraction on to the column `shared_with`.
    """

    places: np.ndarray
    n_columns: int
    weights: np.ndarray | float = 1.0
    shared: np.ndarray | None = None
    shared_with: int = 0

    def __call__(self, fields: Array, cells: Array | None = None) -> Array:
        """From (n, fields) to (n, scored columns), on top of any `cells`."""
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


@stored("features")
@dataclass(frozen=True)
class Features:
    """The field behind each column of `Rows`.

    Attributes
    ----------
    trusts_context
        Whether rows are judged within their context alone. So they are in a named one, and where
        "auto" chose actors. Any other that it chose is data like the rest.
    direction, column_weights
        As the user gave them, by name.
    is_chosen
        Whether "auto" chose the context, whose rarity then counts even if it is trusted.
    segments
        For each number or time, which stretch of its range a cell lies in.
    redundant
        The columns that others determine.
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
    month_end: MonthEnd | None = None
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
        if self.month_end:
            values = self.month_end(values, self.schema.cells(rows, self.month_end.time))
        return Rows(
            self._read(self.groups, rows, np.int64),
            self._read(self.covariates, rows, np.float64),
            self._read(self.codes, rows, np.int64, segments),
            values,
            segments,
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
            np.zeros((n, len(self.segments)), np.int64),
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
    def blamed_context(self) -> tuple[Name, ...]:
        """The context, if its rarity counts."""
        return self.context if self.is_chosen or not self.trusts_context else ()

    @cached_property
    def scored(self) -> tuple[Name, ...]:
        """The columns that count towards the score."""
        names = {*(f.name for f in self.content), *self.blamed_context}
        return tuple(column.name for column in self.schema.columns if column.name in names)

    def column_sums(self, fields: Sequence[Field]) -> ColumnSums:
        places = {name: place for place, name in enumerate(self.scored)}
        weights = self.weights_of(self.scored) if self.column_weights else 1.0
        sums = ColumnSums(np.array([places[f.name] for f in fields], int), len(places), weights)
        is_witness = np.array([field.name in self.witnesses for field in fields])
        if not is_witness.any():
            return sums
        # The context then gets the most blame if all its witnesses are odd, and little if one is.
        shared = is_witness * 1.5 / (len(self.witnesses) + 2)
        return replace(sums, shared=shared, shared_with=places[self.context[0]])

    def weights_of(self, names: Sequence[Name]) -> np.ndarray:
        return np.array([self.column_weights.get(name, 1.0) for name in names])

    def signs_of(self, names: Sequence[Name]) -> np.ndarray:
        """1 where only high values are anomalies, -1 where only low ones are, and else 0."""
        return np.array([_SIGNS[self.direction.get(name)] for name in names])

    def new_codes(self, counts: Counts) -> np.ndarray:
        """For the content's codes, end to end: whether each is a value that has no rows."""
        tables = [np.zeros(0, bool)]
        for field, rows in zip(self.codes, counts.tables, strict=True):
            is_new = (rows == 0) | (np.arange(len(rows)) == UNSEEN)
            tables.append(is_new & isinstance(field, Lookup))
            if isinstance(field, Lookup) and (gap := self.schema[field.name].encode_one(None)):
                tables[-1][int(gap)] = False
        return np.concatenate(tables)

    def widened(self, schema: Schema) -> "Features":
        """The same fields, for a schema that has newer codes."""

        def widen(field: Discrete) -> Discrete:
            if not (isinstance(field, Lookup) and isinstance(own := schema[field.name], Category)):
                return field
            newer = (0.0,) * (own.size - field.size)
            return Lookup(field.name, own.size, field.ordinals and field.ordinals + newer)

        groups, codes = (tuple(map(widen, fields)) for fields in (self.groups, self.codes))
        return replace(self, schema=schema, groups=groups, codes=codes)

    def describe_group(self, part: int, codes: np.ndarray) -> pd.Series:
        """The values behind some codes of one column of `Rows.groups`. None is unknown."""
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
        places = {field.name: place for place, field in enumerate(self.segments)}
        return segments[:, [places[field.name] for field in fields]]

    def _read(
        self, fields: Sequence[Field], rows: Encoded, dtype: type, segments: Any = None
    ) -> Array:
        """All fields of a kind at once, then back into their order."""
        parts: list[Array] = [rows.codes[:, :0].astype(dtype)]
        order: list[int] = []
        kinds: dict[Any, None] = dict.fromkeys(map(type, fields))
        for kind in kinds:
            places = [place for place, field in enumerate(fields) if type(field) is kind]
            alike: list[Any] = [fields[place] for place in places]
            is_regime = kind is Regime
            cells = self._segments_of(alike, segments) if is_regime else self.cells_of(alike, rows)
            parts.append(kind.read(alike, cells))
            order += places
        return (
            np.hstack(parts) if order == sorted(order) else np.hstack(parts)[:, np.argsort(order)]
        )


@dataclass(frozen=True)
class Grouping:
    """A calibration group is a combination of the first few columns of `Rows.groups`."""

    sizes: Sequence[int]

    @property
    def strides(self) -> tuple[int, ...]:
        """What numbers the combinations. It is empty for one part, or for too many to number."""
        if len(self.sizes) < 2 or math.prod(self.sizes) >= 2**53:
            return ()
        return tuple(math.prod(self.sizes[:part]) for part in range(len(self.sizes)))

    def keys(self, groups: np.ndarray) -> np.ndarray:
        return groups[:, : len(self.strides)] @ np.array(self.strides, np.int64)

    def tally(
        self, groups: np.ndarray, known: np.ndarray, known_rows: np.ndarray | int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row for each calibration group in `groups` or `known`, and how many rows it has."""
        both, parts = np.vstack([groups, known]), list(range(len(self.sizes)))
        members = np.zeros(len(both), int)
        if parts:
            members = pd.DataFrame(both[:, parts]).groupby(parts).ngroup().to_numpy()
        weights = np.append(np.ones(len(groups)), np.broadcast_to(known_rows, len(known)))
        first = np.unique(members, return_index=True)[1]
        return both[first], np.bincount(members, weights).astype(np.int64)


def grouping_of(features: Features) -> Grouping:
    return Grouping(features.group_sizes[: features.n_calibrated])
