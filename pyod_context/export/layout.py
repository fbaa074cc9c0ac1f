"""`Layout` in a graph: from encoded rows to a model's fields, in float64 as in Python."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyod_context.export.arrays import concat, fill_nan, look_up_each, search
from pyod_context.export.graph import Tensor
from pyod_context.export.inputs import EncodedTensors
from pyod_context.features.fields import (
    FARTHEST,
    HUGE,
    LATEST,
    Binned,
    Clock,
    Discrete,
    Lookup,
    Scaled,
)
from pyod_context.features.layout import Layout
from pyod_context.table.schema import Schema


class Numbers(NamedTuple):
    """Scaled numbers with 0 where they are `missing`."""

    values: Tensor
    missing: Tensor


class RowTensors(NamedTuple):
    """`Rows` in a graph. None stands for no columns."""

    groups: Tensor | None
    covariates: Numbers | None
    codes: Tensor | None
    values: Numbers | None


class ScoredTensors(NamedTuple):
    """`Scored` in a graph."""

    raw: Tensor
    cells: Tensor


def convert_layout(layout: Layout, rows: EncodedTensors) -> RowTensors:
    return RowTensors(
        _discrete(layout.groups, layout.schema, rows),
        _scaled(layout.covariates, layout.schema, rows),
        _discrete(layout.codes, layout.schema, rows),
        _scaled(layout.values, layout.schema, rows),
    )


def _source(fields: Sequence[Discrete | Scaled], schema: Schema, rows: EncodedTensors) -> Tensor:
    """The encoded columns behind some fields of one kind."""
    is_code = isinstance(fields[0], Lookup)
    tensor, columns = (
        (rows.codes, schema.categories) if is_code else (rows.numbers, schema.measures)
    )
    assert tensor is not None
    place_of = {column.name: place for place, column in enumerate(columns)}
    places = [place_of[field.name] for field in fields]
    return tensor if places == list(range(len(columns))) else tensor.columns(places)


def _discrete(fields: Sequence[Discrete], schema: Schema, rows: EncodedTensors) -> Tensor | None:
    """All fields of a kind at once, then back into their order."""
    parts, order = [], []
    for kind, convert in ((Lookup, _lookups), (Clock, _clocks), (Binned, _bins)):
        places = [place for place, field in enumerate(fields) if isinstance(field, kind)]
        if places:
            alike: list[Any] = [fields[place] for place in places]
            parts.append(convert(alike, _source(alike, schema, rows)))
            order += places
    if not parts:
        return None
    return concat(parts) if order == sorted(order) else concat(parts).columns(np.argsort(order))


def _lookups(fields: list[Lookup], codes: Tensor) -> Tensor:
    return codes


def _clocks(fields: list[Clock], seconds: Tensor) -> Tensor:
    steps = [len(field.steps) for field in fields]
    step = (fill_nan(seconds).clip(-LATEST, LATEST) / [field.step_seconds for field in fields]).op(
        "Floor"
    )
    place = step - (step / steps).op("Floor") * steps
    return seconds.is_nan().select(steps, place).cast(np.int64) + 1


def _bins(fields: list[Binned], numbers: Tensor) -> Tensor:
    exceeded = search(numbers, [np.array(field.edges) for field in fields], "left")
    codes = look_up_each(exceeded, [np.array(field.codes) for field in fields], np.int64)
    return numbers.is_nan().select([field.missing for field in fields], codes)


def _scaled(fields: Sequence[Scaled], schema: Schema, rows: EncodedTensors) -> Numbers | None:
    if not fields:
        return None
    numbers = _source(fields, schema, rows)
    origin, unit, centre, spread = np.array(
        [(f.origin, f.unit, f.centre, f.spread) for f in fields]
    ).T
    missing = numbers.is_nan()
    units = (missing.select(0, numbers).clip(-HUGE, HUGE) - origin) / unit
    squashed = units.op("Sign") * (units.op("Abs") + 1).op("Log")
    return Numbers(
        missing.select(0, ((squashed - centre) / spread).clip(-FARTHEST, FARTHEST)), missing
    )
