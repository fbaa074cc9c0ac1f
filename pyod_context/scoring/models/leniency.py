"""What a cell is forgiven: noise, gaps, and the side that the user does not care about."""

from dataclasses import dataclass

import numpy as np

from pyod_context.arrays import Array, softplus
from pyod_context.scoring.rows import Rows
from pyod_context.state.codec import stored

GAP_SURPRISE = 5.0
"""In nats, the most that a missing cell gets: as much as a value six deviations out."""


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
    gap_codes : (discrete fields,)
        The code of a missing cell, or -1.
    seldom_missing : (continuous fields, 1)
        1 where gaps are too rare for the network to have learned what to expect beside one.
    row_gains : (fields,)
        How much less surprising a field typically is in the row view than in the context view.
    """

    allowances: np.ndarray
    gap_codes: np.ndarray
    seldom_missing: np.ndarray
    row_gains: np.ndarray

    def __call__(self, fields: Array, rows: Rows) -> Array:
        if (self.gap_codes >= 0).any():
            is_gap = np.hstack([rows.codes == self.gap_codes, np.isnan(rows.values)])
            fields = np.where(is_gap, np.minimum(fields, GAP_SURPRISE), fields)
        return softplus(fields - self.allowances) - softplus(-self.allowances)

    def has_odd_gap(self, present: Array) -> Array:
        """(n, 1). Such a row's cells are not held against each other."""
        return present @ self.seldom_missing < self.seldom_missing.sum()
