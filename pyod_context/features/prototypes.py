"""Distance to the nearest of a few typical rows: the local structure that KNN sees, for less."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.features.fields import FARTHEST
from pyod_context.features.layout import Layout, Rows

SOFTENING = 1e-4
"""Added to a squared distance, so that a row on a prototype is not divided by zero."""

LARGEST_LOG = 50.0

_MOST_PROTOTYPES = 256
_MOST_ROWS = 8_000
_ROUNDS = 5


@dataclass(frozen=True)
class Prototypes:
    """The k-means centres of all numbers, context included. A missing number is its mean.

    Distances are between plainly standardised numbers, so `spread` and `centre` first undo the
    fields' logarithms, under which a far value would look near.
    """

    spread: np.ndarray
    centre: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    rows: np.ndarray

    @classmethod
    def fit(cls, layout: Layout, rows: Rows, rng: np.random.Generator) -> Self:
        """Centres with one row are dropped: they would shelter an anomaly, and give a row away."""
        rows = rows.take(rng.permutation(rows.size)[:_MOST_ROWS])
        fields = layout.covariates + layout.values
        spread, centre = np.array([(field.spread, field.centre) for field in fields]).T
        prototypes = cls(spread, centre, np.zeros(1), np.ones(1), np.zeros(0))
        units = prototypes._units(np.nan_to_num(_numbers(rows)))
        units = units.clip(*np.quantile(units, [0.001, 0.999], axis=0, method="nearest"))
        deviation = np.where(
            np.ptp(units, axis=0), units.std(axis=0), spread + 1e-6 * np.abs(units[0])
        )
        prototypes = replace(prototypes, mean=units.mean(axis=0), deviation=deviation)

        points = prototypes._points(rows)
        prototypes = replace(prototypes, rows=points[: min(_MOST_PROTOTYPES, len(points) // 3)])
        for _ in range(_ROUNDS):
            nearest = prototypes._nearest(points)
            counts, sums = np.bincount(nearest), np.zeros((nearest.max() + 1, points.shape[1]))
            np.add.at(sums, nearest, points)
            prototypes = replace(prototypes, rows=sums[counts > 1] / counts[counts > 1, None])
        return prototypes

    def __call__(self, rows: Rows) -> np.ndarray:
        """Each number's part of the distance, (n, covariates + values). The parts sum to it."""
        points = self._points(rows)
        squares = (points - self.rows[self._nearest(points)]) ** 2
        return squares / np.sqrt(squares.sum(axis=1, keepdims=True) + SOFTENING)

    def _units(self, values: np.ndarray) -> np.ndarray:
        squashed = values * self.spread + self.centre
        return np.sign(squashed) * np.expm1(np.minimum(np.abs(squashed), LARGEST_LOG))

    def _points(self, rows: Rows) -> np.ndarray:
        points = (self._units(_numbers(rows)) - self.mean) / self.deviation
        return np.nan_to_num(points.clip(-FARTHEST, FARTHEST))

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        return np.argmax(points @ self.rows.T - (self.rows**2).sum(axis=1) / 2, axis=1)


def _numbers(rows: Rows) -> np.ndarray:
    return np.hstack([rows.covariates, rows.values])
