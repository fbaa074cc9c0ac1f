"""ECOD and COPOD, scoring against the training distribution only."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pyod_context.arrays import Array, look_up_each, search_each
from pyod_context.state.codec import stored


def is_tail_detector(detector: object) -> bool:
    """Whether it is PyOD's own ECOD or COPOD. By name, since importing them loads pyplot."""
    return type(detector).__module__ in ("pyod.models.ecod", "pyod.models.copod")


@stored("tails")
@dataclass(frozen=True)
class EmpiricalCdfs:
    """PyOD pools the rows to score with the training rows, so a score depends on its batch.

    This gives what PyOD gives for a batch of one row, but with the training data's skew.

    Attributes
    ----------
    values, counts : a (distinct values,) and a (distinct values + 1,) array for each column
        The sorted values, and how many training rows lie below each.
    is_ecod
        ECOD takes the rarer tail of each column, and COPOD the mean of the two.
    """

    values: tuple[np.ndarray, ...]
    counts: tuple[np.ndarray, ...]
    skew: np.ndarray
    is_ecod: bool

    @classmethod
    def like(cls, detector: object, x: np.ndarray) -> Self:
        """The stand-in for an ECOD or COPOD fitted on `x`."""
        x = np.asarray(x, np.float64)
        values, counts = zip(
            *(np.unique(column, return_counts=True) for column in x.T), strict=True
        )
        skew = np.sign(((x - x.mean(axis=0)) ** 3).mean(axis=0)) * (np.ptp(x, axis=0) > 0)
        return cls(
            values,
            tuple(np.append(0, count.cumsum()) for count in counts),
            skew,
            "ECOD" in {kind.__name__ for kind in type(detector).__mro__},
        )

    def __call__(self, x: Array) -> Array:
        left = look_up_each(self._left, search_each(self.values, x, "right"))
        right = look_up_each(self._right, search_each(self.values, x, "left"))
        skewed = left * (self.skew <= 0) + right * (self.skew >= 0)
        either = np.maximum(left, right) if self.is_ecod else (left + right) / 2
        return np.maximum(skewed, either).sum(axis=1)

    @cached_property
    def _left(self) -> list[np.ndarray]:
        """-log of the left tail, by how many values are at or below x."""
        return [-np.log((below + 1) / (below[-1] + 1)) for below in self.counts]

    @cached_property
    def _right(self) -> list[np.ndarray]:
        """-log of the right tail, by how many values are below x."""
        return [-np.log(1 - below / (below[-1] + 1)) for below in self.counts]
