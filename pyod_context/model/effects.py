"""The location and scale of each number within each group, shrunk towards those of all rows.

`Effects` is the numeric half of `Statistics`. Models call it to learn what is usual in a row's
context. It holds sums, so that it can be merged, and `effects_fitting.py` computes them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up
from pyod_context.model.counts import add_padded, subtract_counts
from pyod_context.storage.codec import stored

_STRENGTHS = 0.125 * 2.0 ** np.arange(16)
"""The shrinkage strengths that are tried, in rows: from trusting a group's one row to ignoring a
group of a thousand."""

_MIN_SCALE_RATIO = 0.1
"""A floor on a group's scale over that of all rows, so a group of equal values has a width."""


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

    A group's shrunken mean is sum / (n + k). Each column's `strength` k is the one with the lowest
    leave-one-out squared error, among those of at least `least_strength`.
    """

    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray
    least_strength: float
    strength: np.ndarray

    @classmethod
    def shrunk(
        cls, n: np.ndarray, sums: np.ndarray, squares: np.ndarray, min_strength: float
    ) -> Self:
        """Build the sums, and choose each column's strength."""
        # The strongest comes first, so that it wins where there is no evidence either way.
        strengths = _STRENGTHS[min_strength <= _STRENGTHS][::-1]
        # The sum over a group's rows of (x - (sum - x) / (n - 1 + k))², in closed form.
        # That is (k² × squares + k × linear + constant) / (n - 1 + k)². One row alone has no error.
        squared = squares * (n > 1)
        sums_squared = sums**2 * (n > 1)
        linear = 2 * (n * squared - sums_squared)
        constant = n * (n * squared - sums_squared)
        others = subtract_counts(n, 1)
        errors = [
            np.einsum("gc,gc->c", (k * squared + linear) * k + constant, 1 / (others + k) ** 2)
            for k in strengths
        ]
        best = np.argmin(errors, axis=0)
        return cls(n, sums, squares, min_strength, strengths[best])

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
        """Return the sums with `change` applied to all three tables."""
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
        The location and log scale of all rows. The scale is a mean absolute deviation.
    residuals : for each of the first few columns of `Rows.groups`
        Sums of the rows' winsorized distances from the centre. Group 0 is unknown, and has no
        effect.
    excesses : for the same columns
        Sums of |residual| / scale - 1, the share by which a row's deviation exceeds the usual.
    """

    centre: np.ndarray
    log_deviation: np.ndarray
    residuals: tuple[GroupSums, ...]
    excesses: tuple[GroupSums, ...]

    def __call__(self, groups: Array) -> Spread:
        """Return the location and log scale in each row's context."""
        if not self.parts:
            return self.overall
        location, log_scale = self.shift(groups)
        return Spread(location + self.centre, log_scale + self.log_deviation)

    def __add__(self, other: Self) -> Self:
        """Merge the sums. `other` must be measured from the same centre and deviation."""
        return replace(
            self,
            residuals=tuple(map(GroupSums.__add__, self.residuals, other.residuals)),
            excesses=tuple(map(GroupSums.__add__, self.excesses, other.excesses)),
        )

    def shift(self, groups: Array) -> Spread:
        """Return what each row's groups add to the location and log scale of all rows."""
        effects = [
            Spread(*(look_up(table, groups[:, column]) for table in part))
            for column, part in enumerate(self.parts)
        ]
        return Spread(*(sum(others, first) for first, *others in zip(*effects, strict=True)))

    @property
    def overall(self) -> Spread:
        return Spread(self.centre, self.log_deviation)

    @cached_property
    def parts(self) -> list[Spread]:
        """For each context column, every group's effect on the location and the log scale."""
        return [
            Spread(residual.means, log_ratio(excess.means))
            for residual, excess in zip(self.residuals, self.excesses, strict=True)
        ]


def log_ratio(excess: np.ndarray) -> np.ndarray:
    """Return log(1 + `excess`), with a floor: the log of a group's scale over the usual scale."""
    return np.log(np.maximum(1 + excess, _MIN_SCALE_RATIO))
