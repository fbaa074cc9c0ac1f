"""Kinds of false alarm that analysts keep dismissing."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.model.rows import Rows, Scored, fill_missing
from pyod_context.model.scorer import Adjustment
from pyod_context.storage.codec import stored

DISMISSED = "verdicts: dismissed"

_SOFTENING = 0.01
"""In nats, so that a row with no odd cell is not divided by zero."""

_FLOAT32_SLACK = 1e-5
"""A 32-bit graph widens each range by this, so that rounding takes no dismissed row out of it."""


@stored("dismissals")
@dataclass(frozen=True)
class Dismissals(Adjustment):
    """A row of a dismissed kind loses the part of its score that the kind's odd cells explain.

    So it is still flagged for anything else that is wrong with it.

    Attributes
    ----------
    kinds, columns, lows, highs : (conditions,)
        A row is of a kind if each of its conditions holds: a column of `cells_of` lies in a range.
    excused : (kinds, scored columns)
        1 for the odd cells.
    centre
        The score of an ordinary row.
    echoes : (kinds,)
        What the odd cells also add by way of other cells, and as first times in history.
    full_echo_share
        The echo is taken off in full where the excused cells have this share of what is odd in a
        row, and in proportion below that. So it never hides a greater anomaly.
    """

    is_from_verdicts: ClassVar[bool] = True

    kinds: np.ndarray
    columns: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    excused: np.ndarray
    centre: float
    echoes: np.ndarray
    full_echo_share: float = 1.0

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        matches = self.matches(rows)
        share = share_of(scored.cells, np.minimum(matches @ self.excused, 1))
        lead = np.maximum(scored.scores - self.centre, 0) * share
        echo = (matches * self.echoes).max(axis=1) * np.minimum(share / self.full_echo_share, 1)
        return scored._replace(scores=scored.scores - lead - echo)

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {DISMISSED: change}

    def matches(self, rows: Rows) -> Array:
        """(n, kinds): 1 where a row is of a kind."""
        cells = cells_of(rows)[:, self.columns]
        slack = _FLOAT32_SLACK * (cells.dtype == np.float32)
        is_outside = (cells < self.lows - slack) | (cells > self.highs + slack)
        misses = is_outside.astype(np.float64) @ self._members
        return (misses == 0).astype(np.float64)

    @cached_property
    def _members(self) -> np.ndarray:
        return (self.kinds[:, None] == np.arange(len(self.excused))).astype(float)


def share_of(contributions: Array, is_excused: Array) -> Array:
    """How much of what is odd in each row lies in its excused cells."""
    odd = np.maximum(contributions.astype(np.float64), 0)
    return (odd * is_excused).sum(axis=1) / (odd.sum(axis=1) + _SOFTENING)


def cells_of(rows: Rows) -> Array:
    """`Rows.discrete` and then the content's numbers, in which a gap lies beyond all values."""
    return np.hstack([rows.discrete.astype(np.float64), fill_missing(rows.values, 1e6)])
