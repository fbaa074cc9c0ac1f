"""Flag every message of a new form, as stored models of format version 5 do.

No fit makes this adjustment: `Novelty` scores a new template by how rare new ones were.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pyod_context.arrays import Array, look_up, reshape_rows
from pyod_context.scoring.rows import Rows, Scored
from pyod_context.scoring.scorer import Adjustment
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name

NEW_FORM = ": new form"

_LEAD = 1.0
"""Over the threshold, so that no rounding takes a row back across it."""


@stored("new_forms")
@dataclass(frozen=True)
class NewForms(Adjustment):
    """Raises such a row above the `threshold`, and keeps the order among them.

    A young log meets new forms at every turn, so its calibration would take them for routine.

    Attributes
    ----------
    place, is_new
        The message's column of `Rows.codes`, and 1 for each of its codes without a learned row.
    blame : (scored columns,)
        1 for the message's column.
    """

    is_on_top: ClassVar[bool] = True

    name: Name
    place: int
    is_new: np.ndarray
    blame: np.ndarray
    threshold: float

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        lift = np.maximum(-scored.scores, 0) + (max(self.threshold, 0) + _LEAD)
        lift = lift * look_up(self.is_new, rows.codes[:, self.place])
        return Scored(scored.scores + lift, scored.cells + reshape_rows(lift, 1) * self.blame)

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {f"{self.name}{NEW_FORM}": change}
