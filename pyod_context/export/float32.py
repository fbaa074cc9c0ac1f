"""Adapt a model to the float32 form, whose numbers arrive already reduced.

The client applies a `Reduction` to each column, in float64. This module chooses those rules, and
restates the model's first step so that it takes the reduced numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.arrays.graph import Graph
from pyod_context.arrays.tensor import Operand, Tensor
from pyod_context.runtime.reductions import HOUR, Reduction, reduce_numbers
from pyod_context.scoring.features import Features
from pyod_context.scoring.fields import Binned, Clock, Field, Scaled
from pyod_context.table.columns import Datetime, Number
from pyod_context.table.schema import Encoded


def reductions_for(features: Features) -> tuple[Reduction, ...]:
    """Choose a rule for each of the schema's numbers and datetimes."""
    fields = features.discrete + features.numbers
    return tuple(
        _reduction_for(column, [field for field in fields if field.name == column.name])
        for column in features.schema.measures
    )


def on_reduced_rows(features: Features, rows: Encoded) -> tuple[Features, Encoded]:
    """Return features that read reduced `rows` as the given ones read whole rows; and their input.

    Times move to the middle of their hour, so that a GPU's inexact division cannot change a day.
    """
    reductions = reductions_for(features)

    def restate(field: Field) -> Any:
        if isinstance(field, Scaled):
            return _AlreadyLogarithmic(**vars(field))
        if isinstance(field, Clock):
            return replace(field, step_seconds=field.step_seconds // HOUR)
        if isinstance(field, Binned):
            rule = reductions[features.schema.place_of(field.name)]
            edges = reduce_numbers([rule], np.array(field.edges)[:, None])
            return replace(field, edges=tuple(edges.ravel().tolist()))
        return field

    restated = replace(
        features,
        groups=tuple(map(restate, features.groups)),
        covariates=tuple(map(restate, features.covariates)),
        codes=tuple(map(restate, features.codes)),
        values=tuple(map(restate, features.values)),
        month_end=features.month_end and replace(features.month_end, day_length=24),
    )
    half_hours = np.array([0.5 * (rule.kind == "hours") for rule in reductions])
    return restated, rows._replace(numbers=rows.numbers + half_hours) if half_hours.any() else rows


class Centred(Tensor):
    """A plain model's input, of which the graph gets `cells` = input - `centre`.

    Subtracting a constant from it uses the cells directly, and so keeps their digits. Any other
    use adds the centre back. `subtracted` lists those constants.
    """

    def __init__(self, cells: Tensor, centre: np.ndarray) -> None:
        whole = cells + centre if centre.any() else cells
        super().__init__(whole.graph, whole.name, whole.dtype)
        self.cells, self.centre, self.subtracted = cells, centre, list[np.ndarray]()

    def __sub__(self, other: Operand) -> Any:
        if isinstance(other, Tensor):
            return super().__sub__(other)
        self.subtracted.append(np.broadcast_to(other, self.centre.shape).astype(float))
        return self.cells - (other - self.centre)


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


def _reduction_for(column: Number | Datetime, fields: Sequence[Field]) -> Reduction:
    if isinstance(column, Datetime):
        return Reduction("hours")
    for field in fields:
        if isinstance(field, Scaled):
            return Reduction("log", field.origin, field.unit)
    edges = [edge for field in fields if isinstance(field, Binned) for edge in field.edges]
    return Reduction("linear", float(np.median(edges)) if edges else 0.0)
