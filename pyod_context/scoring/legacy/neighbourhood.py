"""The further views of earlier releases: k-means centres, weighted mixtures and histograms."""

from dataclasses import dataclass

import numpy as np

from pyod_context.arrays import Array, dense, look_up, look_up_each, narrow, reshape_rows
from pyod_context.scoring.features import ColumnSums
from pyod_context.scoring.models.mixtures import Mixture, Standardised
from pyod_context.scoring.rows import Rows, fill_missing
from pyod_context.state.codec import stored


@stored("prototypes")
@dataclass(frozen=True)
class Prototypes(Standardised):
    """The distance to the nearest of some k-means `centres`, shared out among the numbers."""

    centres: np.ndarray
    weight: float
    columns: ColumnSums

    def __call__(self, rows: Rows) -> Array:
        return self.columns(self.distances(self.points(rows.numbers)) * self.weight)

    def distances(self, points: Array) -> Array:
        closeness = dense(points, self.centres.T, -(self.centres**2).sum(axis=1) / 2)
        squares = (points - narrow(look_up(self.centres, closeness.argmax(axis=1)))) ** 2
        return squares / np.sqrt(squares.sum(axis=1, keepdims=True) + 1e-4)


@stored("neighbourhood")
@dataclass(frozen=True)
class Neighbourhood:
    """A weighted sum of that distance and the mixtures' misses, shared out as the distance is."""

    prototypes: Prototypes
    mixtures: tuple[Mixture, ...]
    weights: np.ndarray
    typical: float

    def __call__(self, rows: Rows) -> Array:
        points, values = self.prototypes.points(rows.numbers), narrow(fill_missing(rows.numbers))
        parts = self.prototypes.distances(points)
        misses = (m.miss(m.distances(points if m.is_linear else values)) for m in self.mixtures)
        measures = np.hstack([reshape_rows(x, 1) for x in (parts.sum(axis=1), *misses)])
        total = narrow(dense(measures, self.weights[:, None], np.array([-self.typical])))
        parts = parts + 1e-3
        return self.prototypes.columns(parts * (total / parts.sum(axis=1, keepdims=True)))


@stored("histograms")
@dataclass(frozen=True)
class Histograms:
    """Each number's entry in a table of 4,000 steps, which lie 0.003 deviations apart."""

    tables: tuple[np.ndarray, ...]
    columns: ColumnSums

    def __call__(self, rows: Rows) -> Array:
        places = (fill_missing(rows.numbers) / 0.003 + 2000.5).clip(0, 3999).astype(np.int64)
        found = narrow(look_up_each(self.tables, places))
        return self.columns(np.where(np.isnan(rows.numbers), 0, found))
