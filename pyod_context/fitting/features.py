"""Decide which fields a model gets from each column."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyod_context.fitting.clocks import clocks
from pyod_context.fitting.fields import NumberField, quantile_bins, scale, standard
from pyod_context.fitting.numbers import Surroundings, fit_number, presence_segments
from pyod_context.fitting.redundancy import find_redundancy
from pyod_context.scoring.features import Features
from pyod_context.scoring.fields import Binned, Discrete, Field, Lookup, Scaled, Segments
from pyod_context.table.columns import Category, Column, Datetime, Position
from pyod_context.table.frames import Name
from pyod_context.table.sampling import lowest
from pyod_context.table.schema import Encoded, Schema

_ROWS_IN_A_BIN, _MOST_BINS = 100, 16
"""A continuous context's bins: 100 rows place a mean to a tenth of a deviation, and 16 steps
follow any smooth curve."""

_CELLS_TO_COMPARE, _ROWS_TO_COMPARE, _ROWS_IN_A_GROUP = 20_000, (1_000, 10_000), 10
"""The forms of all numbers are compared on about so many cells, within these bounds on the rows.
If a random sample would leave a group under ten rows, whole groups are drawn."""

_LATE_SHARE = 0.15
"""The last rows show whether a number is moving out of its range."""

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
    """Give each number one field by `number_field`, as the published methods do."""

    def fields(names: Sequence[Name]) -> list[Field]:
        return [
            field
            for name in names
            for field in _fields(schema[name], schema.cells(rows, name), number_field, context)
        ]

    groups, covariates = _by_kind(fields(context))
    n_bins = int(np.clip(len(rows.codes) // _ROWS_IN_A_BIN, 2, _MOST_BINS))
    bins = [
        quantile_bins(f.name, schema.cells(rows, f.name), n_bins, closed=False) for f in covariates
    ]
    content = [column.name for column in schema.columns if column.name not in context]
    # Where nothing else is left to score, a position is only present or missing.
    content = [name for name in content if not isinstance(schema[name], Position)] or content
    return Features(
        schema, context, trusts_context, (*groups, *bins), covariates, *_by_kind(fields(content))
    )


def with_shapes(
    features: Features, rows: Encoded, ranks: np.ndarray, *, reshapes: bool
) -> Features:
    """Return features that know each number's shape, and which columns others determine.

    `ranks` has each row's place in time. Unless it `reshapes`, the fields stay as they are, and the
    shape only tells which cells are odd in themselves.
    """
    schema, names = features.schema, [*dict.fromkeys(field.name for field in features.content)]
    around = _surroundings(features, rows, ranks)
    segments, own_fields = dict[Name, Segments](), dict[Name, list[Field]]()
    for name in dict.fromkeys(field.name for field in features.values):
        segments[name], own_fields[name] = fit_number(
            name,
            schema.cells(rows, name),
            around,
            features.direction.get(name),
            splits=features.trusts_context and reshapes,
        )
    for name in (*features.context, *names):
        if name not in segments and not isinstance(schema[name], Category):
            segments[name] = presence_segments(name)
    features = replace(features, segments=tuple(segments.values()))
    if reshapes:
        kept = [field for field in features.content if field.name not in own_fields]
        codes, values = _by_kind([*kept, *(f for own in own_fields.values() for f in own)])
        features = replace(features, codes=codes, values=values)
    content = [name for name in features.scored if name in names]
    features = replace(features, redundant=find_redundancy(schema, rows, content).redundant)
    if not features.is_chosen:
        return features
    determined = find_redundancy(schema, rows, [*features.context, *content]).determined
    return replace(features, witnesses=determined.get(features.context[0], ()))


def _surroundings(features: Features, rows: Encoded, ranks: np.ndarray) -> Surroundings:
    """Sample whole groups of the context, since a few rows of each would not show their spread."""
    groups = replace(features, codes=(), values=(), segments=())(rows).groups
    sizes = features.group_sizes
    n_rows = int(np.clip(_CELLS_TO_COMPARE // max(len(features.values), 1), *_ROWS_TO_COMPARE))
    rng = np.random.default_rng(0)
    priorities = rng.random(len(ranks))
    if max(sizes, default=0) > n_rows / _ROWS_IN_A_GROUP:
        codes = groups[:, np.argmax(sizes)]
        priorities = (
            rng.random(codes.max() + 1)[codes] + priorities * np.bincount(codes)[codes] / n_rows
        )
    sample = lowest(priorities, n_rows)
    is_late = ranks >= (1 - _LATE_SHARE) * len(ranks)
    return Surroundings(is_late, sample, groups[sample], sizes)


def _by_kind(fields: Sequence[Field]) -> tuple[tuple[Discrete, ...], tuple[Scaled, ...]]:
    discrete = tuple(field for field in fields if not isinstance(field, Scaled))
    return discrete, tuple(field for field in fields if isinstance(field, Scaled))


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
