"""The one calibration: from a miss to nats, -log P(a normal row misses by this much)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyod_context.arrays import Array, hinges, look_up, reshape_rows
from pyod_context.state.codec import stored


@stored("tail")
@dataclass(frozen=True)
class Tail:
    """A rising, piecewise linear function for each of some components.

    It has no bound on either side, so a larger miss always gets more nats.

    Attributes
    ----------
    knots : (components, knots)
        The misses at which the slope changes. The first has 0 nats.
    slopes : (components, knots)
        The slope from each knot on. The first also holds below its knot.
    """

    knots: np.ndarray
    slopes: np.ndarray

    def __call__(self, misses: Array) -> Array:
        """Turn misses, (n, components), into nats of the same shape."""
        return hinges(misses, self.knots, self._bends)

    def of_one(self, misses: Array) -> Array:
        """The same for a lone component: (n,) to (n,)."""
        return self(reshape_rows(misses, 1))[:, 0]

    def component(self, place: int) -> "Tail":
        return Tail(self.knots[place : place + 1], self.slopes[place : place + 1])

    def undo(self, nats: np.ndarray) -> np.ndarray:
        """The misses of a lone component that get these nats."""
        (knots,), (slopes,) = self.knots, self.slopes
        at_knots = self.of_one(knots)
        segment = np.searchsorted(at_knots[1:], nats, "right")
        return knots[segment] + (nats - at_knots[segment]) / slopes[segment]

    @cached_property
    def _bends(self) -> np.ndarray:
        return np.diff(self.slopes, prepend=0)


@stored("cell_tails")
@dataclass(frozen=True)
class CellTails:
    """The nats of each cell. A value never seen gets `if_new`, whatever its miss.

    Attributes
    ----------
    is_new : (all codes,)
        Whether no counted row has the value.
    if_new : (discrete fields,)
    """

    tail: Tail
    is_new: np.ndarray
    if_new: np.ndarray

    def __call__(self, misses: Array, places: Array) -> Array:
        """`places` are the codes of the discrete fields, which come first, numbered end to end."""
        nats, n = self.tail(misses), len(self.if_new)
        categories = np.where(look_up(self.is_new, places), self.if_new, nats[:, :n])
        return np.hstack([categories, nats[:, n : len(self.tail.knots)]])


def as_novelty(nats: Array, weight: float) -> Array:
    """Lift the nats of something never seen, by the square of their excess over log 100."""
    return nats + np.maximum(nats - np.log(100), 0) ** 2 * weight
