"""Distance to the nearest of a few typical rows: the local structure that KNN sees, for less."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyod_context.features.layout import Rows

SOFTENING = 1e-4
"""Added to a squared distance, so that a row on a centre is not divided by zero."""

_MOST_PROTOTYPES = 256
_MOST_ROWS = 8_000
_ROUNDS = 6


@dataclass(frozen=True)
class Prototypes:
    """The k-means centres of all numbers, context included. A missing number is its mean."""

    centres: np.ndarray

    @classmethod
    def fit(cls, rows: Rows, rng: np.random.Generator) -> Self:
        """Centres with one row are dropped: they would shelter an anomaly, and give a row away."""
        points = _points(rows.take(rng.permutation(rows.size)[:_MOST_ROWS]))
        prototypes = cls(points[: min(_MOST_PROTOTYPES, len(points) // 3)])
        for _ in range(_ROUNDS):
            nearest = prototypes._nearest(points)
            counts, sums = np.bincount(nearest), np.zeros((nearest.max() + 1, points.shape[1]))
            np.add.at(sums, nearest, points)
            prototypes = cls(sums[counts > 1] / counts[counts > 1, None])
        return prototypes

    def __call__(self, rows: Rows) -> np.ndarray:
        """Each number's part of the distance, (n, covariates + values). A row's parts sum to it."""
        points = _points(rows)
        squares = (points - self.centres[self._nearest(points)]) ** 2
        return squares / np.sqrt(squares.sum(axis=1, keepdims=True) + SOFTENING)

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        return np.argmax(points @ self.centres.T - (self.centres**2).sum(axis=1) / 2, axis=1)


def _points(rows: Rows) -> np.ndarray:
    return np.nan_to_num(np.hstack([rows.covariates, rows.values]))
