"""Adapt a model for export with `inputs="float32"`, where the client preprocesses the numbers.

float32 cannot hold a Unix time, or a reading with a large offset. So the client first applies a
`Reduction` to each number in float64, such as subtracting a centre or taking a logarithm. This
module chooses those rules for `subjects.py`, and rewrites the model's first step to match.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.export.graph import Graph
from pyod_context.export.pyod_models import convert_iforest
from pyod_context.export.tensor import Operand, Tensor
from pyod_context.model.features import Features
from pyod_context.model.fields import Binned, Clock, Field, Scaled
from pyod_context.model.forest import MassForest
from pyod_context.model.relative import Estimator, RelativeModel
from pyod_context.model.scorer import Scorer
from pyod_context.runtime.reductions import HOUR, Reduction
from pyod_context.tables.columns import UNREADABLE, Datetime
from pyod_context.tables.schema import Encoded, Schema


def reductions_for(features: Features) -> tuple[Reduction, ...]:
    """Return the `Reduction` rules that the fields need: one per measure in order, then others."""
    schema = features.schema
    needed = [_reduction_for(field, schema) for field in _fields_of_measures(features)]
    first = []
    for index, column in enumerate(schema.measures):
        if isinstance(column, Datetime):
            first.append(Reduction("hours", index))
        else:
            of_column = (rule for rule in needed if rule.place == index)
            first.append(next(of_column, Reduction("linear", index)))
    return tuple(dict.fromkeys([*first, *needed]))


def on_reduced_rows(features: Features, rows: Encoded) -> tuple[Features, Encoded]:
    """Return equivalent features that read reduced numbers, and the `rows` to give them.

    Times move to the middle of their hour, so that a GPU's inexact division cannot change a day.
    """
    reductions = reductions_for(features)
    inputs = {}

    def adapt(field: Field) -> Any:
        if not isinstance(field, Scaled | Clock | Binned):
            return field
        adapted = _adapt_field(field)
        inputs[id(adapted)] = reductions.index(_reduction_for(field, features.schema))
        return adapted

    changes: dict[str, Any] = {
        kind: tuple(map(adapt, getattr(features, kind)))
        for kind in ("groups", "covariates", "codes", "values", "segments")
    }
    if features.monthly_shift:
        changes["monthly_shift"] = replace(features.monthly_shift, day_length=24)
    given = {attribute.name: getattr(features, attribute.name) for attribute in fields(features)}
    adapted = _ReducedFeatures(**given | changes, inputs=inputs)
    half_hours = np.array([0.5 * (rule.kind == "hours") for rule in reductions])
    if half_hours.any():
        rows = rows._replace(numbers=rows.numbers + half_hours)
    return adapted, rows


class Centred(Tensor):
    """A plain PyOD model's input x, of which the graph receives only `deviations` = x - `centre`.

    Subtracting a constant from x uses the deviations directly, and so keeps their precision. Any
    other use adds the centre back. `subtracted` lists the constants that have been subtracted.
    """

    def __init__(self, deviations: Tensor, centre: np.ndarray) -> None:
        whole = deviations + centre if centre.any() else deviations
        super().__init__(whole.graph, whole.name, whole.dtype)
        self.deviations = deviations
        self.centre = centre
        self.subtracted: list[np.ndarray] = []

    def __sub__(self, other: Operand) -> Any:
        if isinstance(other, Tensor):
            return super().__sub__(other)
        self.subtracted.append(np.broadcast_to(other, self.centre.shape).astype(float))
        return self.deviations - (other - self.centre)


def centre_of(convert: Callable[[Tensor], Tensor], width: int) -> np.ndarray:
    """Return the first constant that a converter subtracts from its input, or else zeros."""
    x = Centred(Graph(portable=True).input("x", np.float64, width), np.zeros(width))
    convert(x)
    return x.subtracted[0] if x.subtracted else x.centre


class _AlreadyLogarithmic(Scaled):
    """A `Scaled` field whose signed logarithm the client has taken."""

    @classmethod
    def logarithms(cls, fields: Sequence[Self], numbers: Array) -> Array:
        return numbers


@dataclass(frozen=True, kw_only=True)
class _ReducedFeatures(Features):
    """Features that read reduced numbers. `inputs` maps each field's `id` to its input column."""

    inputs: dict[int, int]

    def cells_of(self, alike: Sequence[Field], rows: Encoded) -> Array:
        if id(alike[0]) not in self.inputs:
            return super().cells_of(alike, rows)
        return rows.numbers[:, [self.inputs[id(field)] for field in alike]]


def _fields_of_measures(features: Features) -> list[Scaled | Clock | Binned]:
    every = features.numbers + features.discrete + features.segments
    return [field for field in every if isinstance(field, Scaled | Clock | Binned)]


def _reduction_for(field: Scaled | Clock | Binned, schema: Schema) -> Reduction:
    """Return the `Reduction` for the part of a field's transformation that needs float64."""
    place = schema.index_of(field.name)
    if isinstance(field, Scaled):
        kind: Any = "log_of_size" if field.is_absolute else "log"
        return Reduction(kind, place, field.origin, field.unit)
    if isinstance(field, Binned):
        return Reduction("rank", place, edges=tuple(e for e in field.edges if e != UNREADABLE))
    return Reduction("hours", place)


def _adapt_field(field: Scaled | Clock | Binned) -> Field:
    """Return a field that computes the same result from the reduced number."""
    if isinstance(field, Scaled):
        return _AlreadyLogarithmic(**vars(field))
    if isinstance(field, Binned):
        first_rank = -field.edges.count(UNREADABLE)
        return replace(field, edges=tuple(first_rank + 0.5 + np.arange(len(field.edges))))
    return replace(field, step_seconds=field.step_seconds // HOUR)


def with_splits_cleared(scorer: Scorer, known: Encoded) -> Scorer:
    """Return a scorer whose isolation forests have no split right beside a `known` row's value."""
    model = scorer.model
    if not isinstance(model, RelativeModel):
        return scorer
    relative_features = model.features(scorer.features.compute(known))
    inputs = model.features.prepare(relative_features).for_members

    def cleared(member: Any) -> Any:
        if isinstance(member, MassForest):
            return MassForest(member.forest.clear_of(inputs))
        if isinstance(member, Estimator) and type(member.detector).__name__ == "IForest":
            return lambda x: convert_iforest(member.detector, x, inputs).astype(x.dtype)
        return member

    return replace(scorer, model=replace(model, members=tuple(map(cleared, model.members))))
