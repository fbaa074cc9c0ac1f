"""Where a time falls in the day, the week and the month."""

from dataclasses import dataclass

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.calendar import is_month_end
from pyod_context.scoring.fields import turn_of
from pyod_context.scoring.rows import fill_missing
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name

HOUR, DAY = 3_600, 86_400

_KINDS_OF_DAY = 8
"""The days of the week, and the last of a month."""


@stored("season")
@dataclass(frozen=True)
class Season:
    """Cuts a day into `n_slots` by a `time` column's wall clock. Days differ if it `is_weekly`."""

    time: Name
    n_slots: int = 1
    is_weekly: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return _KINDS_OF_DAY if self.is_weekly else 1, self.n_slots

    def __call__(self, seconds: Array) -> Array:
        """Each time's place in an array of that `shape`."""
        slots = slot_of(seconds, DAY / self.n_slots, self.n_slots)
        if not self.is_weekly:
            return slots
        return np.where(is_month_end(seconds), 7, slot_of(seconds, DAY, 7)) * self.n_slots + slots


def slot_of(seconds: Array, length: float, n_slots: int) -> Array:
    """From 0. A missing time gets the first."""
    return turn_of(fill_missing(seconds), length, n_slots).astype(np.int64)
