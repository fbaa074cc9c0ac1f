"""What a cell is forgiven: noise, gaps, and the side that the user does not care about."""

from dataclasses import dataclass

import numpy as np

from pyod_context.arrays import Array, look_up, softplus
from pyod_context.state.codec import stored

GAP_SURPRISE = 5.0
"""In nats, the most that a missing cell gets: as much as a value six deviations out."""

_BEYOND_CEILING = 0.1
"""The share of its further surprise that a cell keeps, so that such cells do not all tie."""


@stored("sides")
@dataclass(frozen=True)
class Sides:
    """For each scored column: its place among the numbers, and `Features.signs_of` it."""

    places: np.ndarray
    signs: np.ndarray

    def __call__(self, cells: Array, offsets: Array) -> Array:
        """A number that is off to the harmless side is at most typical."""
        return np.where(offsets[:, self.places] * self.signs < 0, np.minimum(cells, 0), cells)


@stored("leniency")
@dataclass(frozen=True)
class Leniency:
    """A field counts as softplus(surprise - allowance), less what a typical cell would.

    Well below its allowance a field adds next to nothing, however many such fields there are. Well
    above, it adds its nats.

    Attributes
    ----------
    allowances : (fields,)
    ceilings : (all codes,)
        The surprise beyond which a code's counts for only a little.
    seldom_missing : (continuous fields, 1)
        1 where gaps are too rare for the network to have learned what to expect beside one.
    row_gains : (fields,)
        How much less surprising a field typically is in the row view than in the context view.
    """

    allowances: np.ndarray
    ceilings: np.ndarray
    seldom_missing: np.ndarray
    row_gains: np.ndarray

    def __call__(self, fields: Array) -> Array:
        return softplus(fields - self.allowances) - softplus(-self.allowances)

    def capped(self, categories: Array, places: Array) -> Array:
        """`places` are the cells' codes, numbered end to end."""
        ceilings = look_up(self.ceilings * (1 - _BEYOND_CEILING), places).astype(categories.dtype)
        return np.minimum(categories, categories * _BEYOND_CEILING + ceilings)

    def has_odd_gap(self, present: Array) -> Array:
        """(n, 1). Such a row's cells are not held against each other."""
        return present @ self.seldom_missing < self.seldom_missing.sum()
