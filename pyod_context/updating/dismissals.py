"""Lower the scores of rows that match a kind of false alarm that analysts keep dismissing.

`dismissals_fitting` finds the kinds. `Dismissals` is one of the scorer's adjustments, so it runs
both on NumPy arrays and while the ONNX graph is recorded.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.model.rows import Rows, Scored, fill_missing
from pyod_context.model.scorer import Adjustment
from pyod_context.storage.codec import stored

DISMISSED = "verdicts: dismissed"
"""The name of this adjustment's column in `score_parts`."""

_EPSILON = 0.01
"""The nats added to the denominator of `excused_share`, to avoid a division by zero."""

_FLOAT32_SLACK = 1e-5
"""How far a 32-bit graph widens each condition's range, so that rounding takes no dismissed row out
of it."""


@stored("dismissals")
@dataclass(frozen=True)
class Dismissals(Adjustment):
    """A score adjustment that lowers the rows that match a recurring kind of false alarm.

    A kind's *excused* cells are those that were odd in its dismissed rows. With s the share of the
    row's positive contributions that lies in those cells,

        score -= s * max(score - centre, 0) + echo * min(s / full_echo_share, 1)

    So the row is still flagged for anything else that is wrong with it.

    Attributes
    ----------
    kinds, columns, lows, highs : (conditions,)
        Each condition belongs to a kind, and requires a column of `cells_of` to lie in a range. A
        row matches a kind if it meets all of that kind's conditions.
    excused : (kinds, scored columns)
        1 for the cells that are odd in that kind, and 0 for the others.
    centre
        The median score.
    echoes : (kinds,)
        What the excused cells add indirectly: by making other cells surprising, and as first-time
        values in history. Removing it brings the kind's typical row down to `centre`.
    full_echo_share
        The share s from which the echo is removed in full. It is removed in proportion below that,
        so that it never hides a greater anomaly.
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
        share = excused_share(scored.cells, np.minimum(matches @ self.excused, 1))
        explained = np.maximum(scored.scores - self.centre, 0) * share
        echo = (matches * self.echoes).max(axis=1) * np.minimum(share / self.full_echo_share, 1)
        return scored._replace(scores=scored.scores - explained - echo)

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {DISMISSED: change}

    def matches(self, rows: Rows) -> Array:
        """Return an array of shape (n, kinds) that is 1 where a row matches a kind."""
        cells = cells_of(rows)[:, self.columns]
        slack = _FLOAT32_SLACK * (cells.dtype == np.float32)
        is_outside = (cells < self.lows - slack) | (cells > self.highs + slack)
        misses = is_outside.astype(np.float64) @ self._condition_to_kind
        return (misses == 0).astype(np.float64)

    @cached_property
    def _condition_to_kind(self) -> np.ndarray:
        """A one-hot matrix of shape (conditions, kinds)."""
        return (self.kinds[:, None] == np.arange(len(self.excused))).astype(float)


def excused_share(contributions: Array, is_excused: Array) -> Array:
    """Return the share of each row's positive contributions that lies in its excused cells."""
    odd = np.maximum(contributions.astype(np.float64), 0)
    return (odd * is_excused).sum(axis=1) / (odd.sum(axis=1) + _EPSILON)


def cells_of(rows: Rows) -> Array:
    """Return the columns by which dismissals match a row: `Rows.discrete`, then `Rows.values`.

    A missing number is replaced by one far above all real values.
    """
    return np.hstack([rows.discrete.astype(np.float64), fill_missing(rows.values, 1e6)])
