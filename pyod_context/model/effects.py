"""Where numbers lie in each group and how widely they spread, shrunk towards all rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up
from pyod_context.model.counts import add_padded, less
from pyod_context.storage.codec import stored

_STRENGTHS = 0.125 * 2.0 ** np.arange(16)
"""In rows: from trusting a group's one row, to ignoring a group of a thousand."""

_LEAST_RATIO = 0.1
"""Of a group's scale to all rows', so that a group of equal values still has a width."""


class Spread(NamedTuple):
    """A location and the log of a scale, each (rows or groups, columns)."""

    location: Array
    log_scale: Array

    def standardise(self, values: Array) -> Array:
        return (values - self.location) / np.exp(self.log_scale)


@stored("group_sums")
@dataclass(frozen=True)
class GroupSums:
    """The count, sum and sum of squares of some numbers, each (groups, columns).

    A group's mean is sum / (n + k). Each column's `strength` k is the one, of `least_strength` or
    more, that predicts left-out rows best.
    """

    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    least_strength: float
    strength: np.ndarray

    @classmethod
    def shrunk(cls, n: np.ndarray, sums: np.ndarray, squares: np.ndarray, least: float) -> Self:
        # The strongest comes first, so that it wins where there is no evidence either way.
        strengths = _STRENGTHS[least <= _STRENGTHS][::-1]
        errors = [
            np.sum(
                ((n + k) ** 2 * squares - (n + 2 * k) * sums**2) / (less(n, 1) + k) ** 2 * (n > 1),
                axis=0,
            )
            for k in strengths
        ]
        best = np.argmin(errors, axis=0)
        return cls(n, sums, squares, least, strengths[best])

    def __add__(self, other: Self) -> Self:
        return self.shrunk(
            add_padded(self.counts, other.counts),
            add_padded(self.sums, other.sums),
            add_padded(self.squares, other.squares),
            self.least_strength,
        )

    def take(self, groups: np.ndarray) -> Self:
        return self.map(lambda table: table[groups])

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """With the same change to all three tables."""
        return replace(
            self, counts=change(self.counts), sums=change(self.sums), squares=change(self.squares)
        )

    @cached_property
    def means(self) -> np.ndarray:
        return self.sums / (self.counts + self.strength)


@stored("effects")
@dataclass(frozen=True)
class Effects:
    """An additive model: a row's `Spread` is that of all rows, plus an effect of each group.

    Attributes
    ----------
    centre, log_deviation : (columns,)
        Of all rows. The scale is a mean absolute deviation.
    residuals, excesses : for each of the first few columns of `Rows.groups`
        How far the rows lie from the centre, and by what share their deviation exceeds the usual.
        Group 0 is unknown, and has no effect.
    """

    centre: np.ndarray
    log_deviation: np.ndarray
    residuals: tuple[GroupSums, ...]
    excesses: tuple[GroupSums, ...]

    def __call__(self, groups: Array) -> Spread:
        if not self.parts:
            return self.overall
        location, log_scale = self.shift(groups)
        return Spread(location + self.centre, log_scale + self.log_deviation)

    def __add__(self, other: Self) -> Self:
        """`other` is measured from the same centre and deviation."""
        return replace(
            self,
            residuals=tuple(map(GroupSums.__add__, self.residuals, other.residuals)),
            excesses=tuple(map(GroupSums.__add__, self.excesses, other.excesses)),
        )

    def shift(self, groups: Array) -> Spread:
        """What a row's groups add to the spread of all rows."""
        found = [
            Spread(*(look_up(table, groups[:, place]) for table in part))
            for place, part in enumerate(self.parts)
        ]
        return Spread(*(sum(others, first) for first, *others in zip(*found, strict=True)))

    @property
    def overall(self) -> Spread:
        return Spread(self.centre, self.log_deviation)

    @cached_property
    def parts(self) -> list[Spread]:
        """Each group's effect."""
        return [
            Spread(residual.means, log_ratio(excess.means))
            for residual, excess in zip(self.residuals, self.excesses, strict=True)
        ]


def log_ratio(excess: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(1 + excess, _LEAST_RATIO))
