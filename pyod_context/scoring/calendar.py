"""The end of a month, when amounts may be larger by right."""

from dataclasses import dataclass

import numpy as np

from pyod_context.arrays import Array, look_up, reshape_rows
from pyod_context.scoring.fields import turn_of
from pyod_context.scoring.rows import fill_missing
from pyod_context.state.codec import stored
from pyod_context.table.frames import Name

_DAYS = np.arange("1970", "1974", dtype="datetime64[D]")
_IS_LAST = _DAYS.astype("datetime64[M]") != (_DAYS + 1).astype("datetime64[M]")
"""The months repeat every four years, from 1901 to 2099."""


def is_month_end(seconds: Array) -> Array:
    """Whether each time is on the last day of its month."""
    return look_up(_IS_LAST, turn_of(fill_missing(seconds), 86_400, len(_DAYS)).astype(np.int64))


@stored("month_end")
@dataclass(frozen=True)
class MonthEnd:
    """How much higher each of `Rows.values` is on the last day of a month, by a `time` column."""

    time: Name
    shifts: np.ndarray

    def __call__(self, values: Array, seconds: Array) -> Array:
        """The values as they would be on any other day."""
        return np.where(reshape_rows(is_month_end(seconds), 1), values - self.shifts, values)
