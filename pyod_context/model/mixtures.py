"""Score a row's numbers as one point, under several mixture densities.

Mixtures resolve clusters that a network blurs, and on a table of numbers alone they do most of the
work. `RowModel` adds their contributions where there is no trusted context. `mixtures_fitting` fits
them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyod_context.export.arrays import (
    Array,
    dense,
    first_minimum,
    look_up,
    narrow,
    reshape_rows,
    sum_of_squares,
)
from pyod_context.model.features import ColumnSums
from pyod_context.model.fields import MAX_SCALED_VALUE, in_units
from pyod_context.model.network import student_of_squares
from pyod_context.model.rows import Rows, fill_missing
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored

_DEGREES = 5
"""Each component's degrees of freedom. With Gaussian tails, one far cell would swamp all else."""

_SHARE_SMOOTHING = 1e-3
"""Added to each squared z-score, so that the shares are defined for a row exactly on a centre."""


@stored("standardised")
@dataclass(frozen=True)
class Standardised:
    """Converts the fields' scaled numbers to z-scores on a linear scale.

    `field_centre` and `field_spread` undo a field's logarithm, under which a far value looks near.
    `mean` and `deviation` then standardise the result.
    """

    field_centre: np.ndarray
    field_spread: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    def points(self, numbers: Array) -> Array:
        """Return the z-scores, with 0 for a missing number."""
        units = in_units(numbers, self.field_centre, self.field_spread)
        points = ((units - self.mean) / self.deviation).clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
        return narrow(np.where(np.isnan(numbers), 0, points))


@stored("mixture")
@dataclass(frozen=True)
class Mixture:
    """A mixture of multivariate Student's t components, of which only the likeliest counts.

    A point's score, `miss`, is the minimum over components of (v + d) / 2 · log(1 + D² / v) - log
    peak, for v degrees of freedom, d dimensions and Mahalanobis distance D.

    Attributes
    ----------
    weight, bias : (numbers, components * numbers) and (components * numbers,)
        The affine map that whitens a point for every component at once.
    log_peaks : (components,)
        The log of each component's height at its centre, such as its number of rows.
    is_linear
        Whether it takes `Standardised` numbers, instead of the fields' scaled ones.
    """

    weight: np.ndarray
    bias: np.ndarray
    log_peaks: np.ndarray
    is_linear: bool

    def distances(self, x: Array) -> Array:
        """Return the squared distance to each component, (n, components).

        The distance to a component with a lower peak is inflated, so the nearest is the likeliest.
        """
        z = dense(x, self.weight, self.bias)
        squares = sum_of_squares(reshape_rows(z, len(self.log_peaks), self._width))
        return squares * self._peak_factors + _DEGREES * (self._peak_factors - 1)

    def miss(self, distances: Array) -> Array:
        """Return each point's negative log-density up to a constant, (n,), from its `distances`."""
        nearest = distances.min(axis=1).astype(np.float64)
        return student_of_squares(nearest, _DEGREES, self._width) - self.log_peaks.max()

    def shares(self, x: Array, distances: Array) -> Array:
        """Return each number's share of a point's squared z-scores in the nearest component."""
        nearest = first_minimum(distances, len(self.log_peaks))
        centre, deviation = (narrow(look_up(table, nearest)) for table in self._marginals)
        squares = ((x - centre) / deviation) ** 2 + _SHARE_SMOOTHING
        return squares / squares.sum(axis=1, keepdims=True)

    @property
    def _width(self) -> int:
        return len(self.bias) // len(self.log_peaks)

    @cached_property
    def _peak_factors(self) -> np.ndarray:
        """Factors that fold the peaks into the distances, so that a row needs one logarithm."""
        return np.exp((self.log_peaks.max() - self.log_peaks) * 2 / (_DEGREES + self._width))

    @cached_property
    def _marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each component's centre and marginal standard deviations."""
        roots = np.linalg.inv(self.weight.T.reshape(-1, self._width, self._width))
        centres = -np.einsum("kij,kj->ki", roots, self.bias.reshape(-1, self._width))
        return centres, np.linalg.norm(roots, axis=2)


@stored("mixtures", network_factor="stand_in")
@dataclass(frozen=True)
class Mixtures:
    """Scores a row's numbers under several mixtures, and divides the scores among those numbers.

    Attributes
    ----------
    tails
        For each member, the map from `Mixture.miss` to nats, -log of its tail probability.
    is_complete : (numbers, 1)
        1 for a number that was seldom missing in training. The mixtures skip a row that lacks it.
    network_factor
        Multiplies the network's contributions in a skipped row, so that it counts as one mixture.
    typical
        The mean nats of a normal row in one mixture, which are subtracted from its contribution.
    """

    standardised: Standardised
    members: tuple[Mixture, ...]
    tails: tuple[Tail, ...]
    is_complete: np.ndarray
    columns: ColumnSums
    network_factor: float
    typical: float = 1.0

    def __call__(self, rows: Rows) -> Array:
        """Return the contribution to each scored column. A typical row gets about 0."""
        numbers = rows.numbers
        parts = []
        for member, tail in zip(self.members, self.tails, strict=True):
            x = self.points(numbers, member.is_linear)
            distances = member.distances(x)
            nats = narrow(tail(reshape_rows(member.miss(distances), 1)) - self.typical)
            parts.append(member.shares(x, distances) * nats)
        return self.columns(np.where(self.skips(rows), 0, sum(parts[1:], parts[0])))

    def skips(self, rows: Rows) -> Array:
        """Return whether each row lacks a number that the mixtures need: (n, 1)."""
        return narrow(np.isnan(rows.numbers)) @ self.is_complete > 0

    def points(self, numbers: Array, is_linear: bool) -> Array:
        """Return the input of a member: z-scores if it `is_linear`, or else the scaled numbers."""
        return self.standardised.points(numbers) if is_linear else narrow(fill_missing(numbers))

    @property
    def width(self) -> int:
        """About how many floats one row needs at a time, which sets the size of a chunk."""
        return max(len(member.bias) for member in self.members)
