"""Mixture densities of a row's numbers as one point. They see the clusters that a network blurs."""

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
from pyod_context.model.fields import FARTHEST, in_units
from pyod_context.model.network import student_of_squares
from pyod_context.model.rows import Rows, fill_missing
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored

_DEGREES = 5
"""Each component's degrees of freedom. With a Gaussian's, one far cell would swamp all else."""

_EVEN_SHARE = 1e-3
"""Added to each number's squared distance, so that a row on a centre has shares too."""


@stored("standardised")
@dataclass(frozen=True)
class Standardised:
    """Plainly standardised numbers, from the fields' scaled ones. A missing number is its mean.

    `field_centre` and `field_spread` undo the logarithms, under which a far value looks near.
    """

    field_centre: np.ndarray
    field_spread: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    def points(self, numbers: Array) -> Array:
        units = in_units(numbers, self.field_centre, self.field_spread)
        points = ((units - self.mean) / self.deviation).clip(-FARTHEST, FARTHEST)
        return narrow(np.where(np.isnan(numbers), 0, points))


@stored("mixture")
@dataclass(frozen=True)
class Mixture:
    """A point's miss is min (-log peak + (v + d) / 2 · log(1 + D² / v)) over the components.

    That is Student's t in d dimensions, where D is the Mahalanobis distance.

    Attributes
    ----------
    weight, bias : (numbers, components * width) and (components * width,)
        They whiten a point for every component at once.
    log_peaks : (components,)
        The log of each one's weight, such as its number of rows.
    is_linear
        Whether it takes `Standardised` numbers, and not the fields' scaled ones.
    """

    weight: np.ndarray
    bias: np.ndarray
    log_peaks: np.ndarray
    is_linear: bool

    def distances(self, x: Array) -> Array:
        """The squared distance to each component, (n, components). A lower peak adds to it."""
        z = dense(x, self.weight, self.bias)
        squares = sum_of_squares(reshape_rows(z, len(self.log_peaks), self._width))
        return squares * self._stretches + _DEGREES * (self._stretches - 1)

    def miss(self, distances: Array) -> Array:
        nearest = distances.min(axis=1).astype(np.float64)
        return student_of_squares(nearest, _DEGREES, self._width) - self.log_peaks.max()

    def shares(self, x: Array, distances: Array) -> Array:
        """Each number's share of the miss: its squared z-score in the likeliest component."""
        nearest = first_minimum(distances, len(self.log_peaks))
        centre, deviation = (narrow(look_up(table, nearest)) for table in self._marginals)
        squares = ((x - centre) / deviation) ** 2 + _EVEN_SHARE
        return squares / squares.sum(axis=1, keepdims=True)

    @property
    def _width(self) -> int:
        return len(self.bias) // len(self.log_peaks)

    @cached_property
    def _stretches(self) -> np.ndarray:
        """Factors that fold the peaks into the distances, so that a row needs one logarithm."""
        return np.exp((self.log_peaks.max() - self.log_peaks) * 2 / (_DEGREES + self._width))

    @cached_property
    def _marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each component's centre and deviations."""
        roots = np.linalg.inv(self.weight.T.reshape(-1, self._width, self._width))
        centres = -np.einsum("kij,kj->ki", roots, self.bias.reshape(-1, self._width))
        return centres, np.linalg.norm(roots, axis=2)


@stored("mixtures", network_factor="stand_in")
@dataclass(frozen=True)
class Mixtures:
    """Each mixture's nats, shared out among the row's numbers.

    Attributes
    ----------
    tails
        One for each mixture.
    is_complete : (numbers, 1)
        1 for a number that training seldom lacked. The mixtures do not judge a row that lacks it.
    network_factor
        What multiplies the network's contributions in such a row, to make up for them.
    typical
        The mean nats of a normal row in a mixture, which are taken off its contribution.
    """

    standardised: Standardised
    members: tuple[Mixture, ...]
    tails: tuple[Tail, ...]
    is_complete: np.ndarray
    columns: ColumnSums
    network_factor: float
    typical: float = 1.0

    def __call__(self, rows: Rows) -> Array:
        """The contributions to each scored column. A typical row gets 0."""
        numbers, parts = rows.numbers, []
        for member, tail in zip(self.members, self.tails, strict=True):
            distances = member.distances(x := self.points(numbers, member.is_linear))
            nats = narrow(tail(reshape_rows(member.miss(distances), 1)) - self.typical)
            parts.append(member.shares(x, distances) * nats)
        return self.columns(np.where(self.skips(rows), 0, sum(parts[1:], parts[0])))

    def skips(self, rows: Rows) -> Array:
        """(n, 1): whether each row lacks a number that the mixtures need."""
        return narrow(np.isnan(rows.numbers)) @ self.is_complete > 0

    def points(self, numbers: Array, is_linear: bool) -> Array:
        return self.standardised.points(numbers) if is_linear else narrow(fill_missing(numbers))

    @property
    def width(self) -> int:
        return max(len(member.bias) for member in self.members)
