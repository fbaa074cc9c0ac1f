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


def is_month_end(times: Array, day_length: int = 86_400) -> Array:
    """Whether each time is on the last day of its month. By default, times are in seconds."""
    return look_up(_IS_LAST, turn_of(fill_missing(times), day_length, len(_DAYS)).astype(np.int64))


@stored("month_end")
@dataclass(frozen=True)
class MonthEnd:
    """How much higher each of `Rows.values` is on the last day of a month, by a `time` column."""

    time: Name
    shifts: np.ndarray
    day_length: int = 86_400

    def __call__(self, values: Array, times: Array) -> Array:
        """The values as they would be on any other day."""
        is_last_day = reshape_rows(is_month_end(times, self.day_length), 1)
        return np.where(is_last_day, values - self.shifts, values)
