"""ECOD and COPOD, scoring against the training distribution only."""

from dataclasses import dataclass
from typing import Self

import numpy as np


def is_tail_detector(detector: object) -> bool:
    """Whether it is PyOD's own ECOD or COPOD. By name, since importing them loads pyplot."""
    return type(detector).__module__ in ("pyod.models.ecod", "pyod.models.copod")


@dataclass(frozen=True)
class Tails:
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
            type(detector).__name__ == "ECOD",
        )

    def surprises(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """-log of the left tail by values at or below x, and of the right tail by values below."""
        counts = self.counts[column]
        total = counts[-1] + 1
        return -np.log((counts + 1) / total), -np.log((total - counts) / total)

    def decision_function(self, x: np.ndarray) -> np.ndarray:
        left, right = np.empty((2, *x.shape))
        for column, values in enumerate(self.values):
            lefts, rights = self.surprises(column)
            left[:, column] = lefts[np.searchsorted(values, x[:, column], side="right")]
            right[:, column] = rights[np.searchsorted(values, x[:, column], side="left")]
        skewed = left * (self.skew <= 0) + right * (self.skew >= 0)
        either = np.maximum(left, right) if self.is_ecod else (left + right) / 2
        return np.maximum(skewed, either).sum(axis=1)
