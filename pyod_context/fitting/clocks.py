"""Which cycles of the clock a training span can tell anything about."""

import numpy as np

from pyod_context.scoring.fields import Clock
from pyod_context.table.columns import WEEKDAYS
from pyod_context.table.frames import Name

_HOUR, _DAY = 3_600, 86_400
_HOURS = tuple(f"{hour:02}:00" for hour in range(24))

_LEAST_TURNS = 2
"""A cycle counts once training has gone round it more often than this. Until then, an hour or a
weekday without rows may only be one that has not come yet, and a busy one may be one incident."""


def clocks(name: Name, seconds: np.ndarray) -> list[Clock]:
    """The hour and the weekday, if covered. With neither, a time is only present or missing."""
    cycles = [Clock(name, "hour", _HOUR, _HOURS), Clock(name, "weekday", _DAY, WEEKDAYS)]
    times = np.unique(seconds[np.isfinite(seconds)])
    if _is_time_of_day(times):
        return cycles[:1]
    covered = [cycle for cycle in cycles if _turns(times, cycle) > _LEAST_TURNS]
    return covered or [Clock(name, "any", _DAY, ("any time",))]


def _is_time_of_day(seconds: np.ndarray) -> bool:
    """Times without a date are read as those of 1 January 1970."""
    return not np.any((seconds < 0) | (seconds >= _DAY))


def _turns(times: np.ndarray, cycle: Clock) -> float:
    """A pause counts for one turn at most, so a stray date decades away covers next to nothing."""
    return float(np.minimum(np.diff(times) / (cycle.step_seconds * len(cycle.steps)), 1).sum())
