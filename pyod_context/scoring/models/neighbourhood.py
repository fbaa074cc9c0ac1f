"""Where a row's numbers lie among the training rows': the local structure that a network blurs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyod_context.arrays import Array, dense, look_up_each, narrow, reshape_rows, sum_of_squares
from pyod_context.scoring.densities import student_of_squares
from pyod_context.scoring.features import ColumnSums
from pyod_context.scoring.models.prototypes import Prototypes
from pyod_context.scoring.rows import Rows, fill_missing
from pyod_context.state.codec import stored

STEP, N_STEPS = 0.003, 4_000
"""A histogram's grid, in deviations: fine enough to tell prices apart, out to 6 on either side."""

_DEGREES = 5
"""Of freedom, for each component. With a Gaussian's tails, one far cell would swamp all views."""

_EVEN_SHARE = 1e-3
"""Added to each number's part of a distance, so that a row on a prototype has shares too."""


@stored("mixture")
@dataclass(frozen=True)
class Mixture:
    """-log of the density of the likeliest component, each a multivariate Student's t.

    Attributes
    ----------
    weight, bias : (numbers, components * width) and (components * width,)
        What whitens a row for every component at once.
    log_peaks : (components,)
        The log of each one's share times its density at its centre.
    is_linear
        Whether it takes plainly standardised numbers, and not the fields' scaled ones.
    """

    weight: np.ndarray
    bias: np.ndarray
    log_peaks: np.ndarray
    is_linear: bool

    def __call__(self, points: Array, values: Array) -> Array:
        z = dense(points if self.is_linear else values, self.weight, self.bias)
        squares = sum_of_squares(reshape_rows(z, len(self.log_peaks), self._width))
        nearest = (squares * self._stretches + _DEGREES * (self._stretches - 1)).min(axis=1)
        # Weighed and added up, surprises reach hundreds, and `typical` then takes nearly all off.
        surprise = student_of_squares(nearest.astype(np.float64), _DEGREES, self._width)
        return surprise - self.log_peaks.max()

    @property
    def _width(self) -> int:
        return len(self.bias) // len(self.log_peaks)

    @cached_property
    def _stretches(self) -> np.ndarray:
        """A lower peak is as a longer way to the highest. That leaves one logarithm for a row."""
        return np.exp((self.log_peaks.max() - self.log_peaks) * 2 / (_DEGREES + self._width))


@stored("neighbourhood")
@dataclass(frozen=True)
class Neighbourhood:
    """The distance to the nearest prototype, and the surprise under a few mixtures.

    Their weighted sum, less its `typical` value, is shared out as the distance is.
    """

    prototypes: Prototypes
    mixtures: tuple[Mixture, ...]
    weights: np.ndarray
    typical: float

    def __call__(self, rows: Rows) -> Array:
        parts, measures = self.measure(rows)
        total = narrow(dense(measures, self.weights[:, None], np.array([-self.typical])))
        parts = parts + _EVEN_SHARE
        return self.prototypes.columns(parts * (total / parts.sum(axis=1, keepdims=True)))

    def measure(self, rows: Rows) -> tuple[Array, Array]:
        """Each number's part of the distance; and the distance, then each mixture's surprise."""
        points, values = self.prototypes.points(rows), narrow(fill_missing(rows.numbers))
        parts = self.prototypes.distances(points)
        measures = [parts.sum(axis=1), *(mixture(points, values) for mixture in self.mixtures)]
        return parts, np.hstack([reshape_rows(measure, 1) for measure in measures])


@stored("histograms")
@dataclass(frozen=True)
class Histograms:
    """How thinly each number's own column is filled around it. That sees round prices and gaps."""

    tables: tuple[np.ndarray, ...]
    columns: ColumnSums

    def __call__(self, rows: Rows) -> Array:
        found = narrow(look_up_each(self.tables, grid_places(rows.numbers)))
        return self.columns(np.where(np.isnan(rows.numbers), 0, found))


def grid_places(numbers: Array) -> Array:
    # The half step keeps a column's centre, where repeated values gather, off an edge.
    places = fill_missing(numbers) / STEP + (N_STEPS + 1) / 2
    return places.clip(0, N_STEPS - 1).astype(np.int64)
