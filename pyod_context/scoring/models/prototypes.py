"""Distance to the nearest of a few typical rows: the local structure that KNN sees, for less."""

from dataclasses import dataclass

import numpy as np

from pyod_context.arrays import Array, dense, look_up, narrow
from pyod_context.scoring.features import ColumnSums
from pyod_context.scoring.fields import FARTHEST, in_units
from pyod_context.scoring.rows import Rows
from pyod_context.state.codec import stored

_SOFTENING = 1e-4
"""Added to a squared distance, so that a row on a prototype is not divided by zero."""


@stored("prototypes")
@dataclass(frozen=True)
class Prototypes:
    """The k-means `centres` of all numbers, context included. A missing number is its mean.

    Distances are between plainly standardised numbers, so `field_centre` and `field_spread` first
    undo the fields' logarithms, under which a far value would look near.
    """

    field_centre: np.ndarray
    field_spread: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    centres: np.ndarray
    weight: float
    columns: ColumnSums

    def __call__(self, rows: Rows) -> Array:
        return self.columns(self.distances(self.points(rows)) * self.weight)

    def distances(self, points: Array) -> Array:
        """Each number's part of the distance, (n, covariates + values). The parts sum to it."""
        closeness = dense(points, self.centres.T, -(self.centres**2).sum(axis=1) / 2)
        squares = (points - narrow(look_up(self.centres, closeness.argmax(axis=1)))) ** 2
        return squares / np.sqrt(squares.sum(axis=1, keepdims=True) + _SOFTENING)

    def points(self, rows: Rows) -> Array:
        values = rows.numbers
        units = in_units(values, self.field_centre, self.field_spread)
        points = ((units - self.mean) / self.deviation).clip(-FARTHEST, FARTHEST)
        return narrow(np.where(np.isnan(values), 0, points))
