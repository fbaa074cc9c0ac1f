"""Decide which fields a model gets from each column."""

from collections.abc import Sequence

import numpy as np

from pyod_context.fitting.clocks import clocks
from pyod_context.fitting.fields import NumberField, quantile_bins, scale, standard
from pyod_context.scoring.features import Features
from pyod_context.scoring.fields import Binned, Discrete, Field, Lookup, Scaled
from pyod_context.table.columns import Category, Column, Datetime, Position
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema

_ROWS_IN_A_BIN, _MOST_BINS = 100, 16
"""A continuous context's bins: 100 rows place a mean to a tenth of a deviation, and 16 steps
follow any smooth curve."""

_MOST_ORDINALS = 256
"""Whole numbers with more values than this are IDs, whose order says nothing."""


def fit_features(
    schema: Schema,
    rows: Encoded,
    number_field: NumberField,
    context: tuple[Name, ...] = (),
    *,
    trusts_context: bool = False,
) -> Features:
    def fields(names: Sequence[Name]) -> tuple[tuple[Discrete, ...], tuple[Scaled, ...]]:
        found = [
            field
            for name in names
            for field in _fields(schema[name], schema.cells(rows, name), number_field, context)
        ]
        discrete = tuple(field for field in found if not isinstance(field, Scaled))
        return discrete, tuple(field for field in found if isinstance(field, Scaled))

    groups, covariates = fields(context)
    n_bins = int(np.clip(len(rows.codes) // _ROWS_IN_A_BIN, 2, _MOST_BINS))
    bins = [
        quantile_bins(f.name, schema.cells(rows, f.name), n_bins, closed=False) for f in covariates
    ]
    content = [column.name for column in schema.columns if column.name not in context]
    # Where nothing else is left to score, a position is only present or missing.
    content = [name for name in content if not isinstance(schema[name], Position)] or content
    return Features(schema, context, trusts_context, (*groups, *bins), covariates, *fields(content))


def presence(name: Name) -> Binned:
    """A field that tells only whether a number or a time is missing."""
    return Binned(name, edges=(), codes=(1,), missing=2)


def _fields(
    column: Column, cells: np.ndarray, number_field: NumberField, context: tuple[Name, ...]
) -> list[Field]:
    """A number with gaps also gets a field for "is missing"."""
    if isinstance(column, Category):
        return [Lookup(column.name, column.size, _ordinals(column))]
    if isinstance(column, Datetime):
        return [*clocks(column.name, cells)]
    is_missing = presence(column.name)
    if isinstance(column, Position):
        return [is_missing]
    field = number_field(column.name, cells)
    if column.name not in context and isinstance(field, Scaled) and np.isnan(cells).any():
        return [field, is_missing]
    return [field]


def _ordinals(column: Category) -> tuple[float, ...]:
    """Whole-number contexts are categories, but ages and the like should keep their order."""
    words = column.vocabulary
    is_few = 0 < len(words) <= _MOST_ORDINALS
    if not (is_few and all(word.removeprefix("-").isdecimal() for word in words)):
        return ()
    numbers = np.array(words, float)
    return (0.0, *scale(standard(column.name, numbers), numbers).tolist())
