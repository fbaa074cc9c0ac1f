"""What the fit and history's signals both ask of a number over time.

Whether a table has a clock, its periods, and which cycles of it training can tell about.
"""

import numpy as np
import pandas as pd

from pyod_context.history.baselines import DAY, HOUR
from pyod_context.model.fields import Clock
from pyod_context.tables.columns import WEEKDAYS, Datetime
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema

WINSORIZED_AT = 0.95
"""A mean distance is of distances clipped at this quantile, so that a few wild cells set none."""

_RISES, _LEAST_RISES = 10, 20
"""A counter rises ten times for each reset, even if it is reset daily. A few may be chance."""


def counts_upwards(changes: pd.Series) -> bool:
    """Whether these changes of a number, from each reading to the next, are a counter's."""
    return (changes > 0).sum() > max(_RISES * (changes < 0).sum(), len(changes) / 4, _LEAST_RISES)


_HOURS = tuple(f"{hour:02}:00" for hour in range(24))

_LEAST_TURNS = 2
"""A cycle counts once training has gone round it more often than this. Until then, an hour or a
weekday without rows may only be one that has not come yet, and a busy one may be one incident."""

N_PERIODS = 8
"""Each far outlasts a session, and leaving one out costs the counts only an eighth."""

_FIXED_SHARE = 0.95
"""A log's events often share their second with the last one, but not as often as this."""


def clock_column(schema: Schema, rows: Encoded) -> Name | None:
    """The first datetime that is when a row happened, and not such as a birthday."""
    for column in schema.columns:
        times = schema.cells(rows, column.name)
        if isinstance(column, Datetime) and not any(_fixes(codes, times) for codes in rows.codes.T):
            return column.name
    return None


def find_clock(schema: Schema, rows: Encoded) -> np.ndarray | None:
    name = clock_column(schema, rows)
    return None if name is None else schema.cells(rows, name)


def ranks_of(times: np.ndarray) -> np.ndarray:
    """Each row's place in order of time. Rows without a time come last."""
    return np.argsort(np.argsort(times, kind="stable"))


def periods_of(ranks: np.ndarray) -> np.ndarray:
    """Cut ranked rows into consecutive parts of about equal size."""
    return ranks * N_PERIODS // len(ranks)


def clocks(name: Name, seconds: np.ndarray) -> list[Clock]:
    """The hour and the weekday, if covered. With neither, a time is only present or missing."""
    cycles = [Clock(name, "hour", HOUR, _HOURS), Clock(name, "weekday", DAY, WEEKDAYS)]
    times = np.unique(seconds[np.isfinite(seconds)])
    if _is_time_of_day(times):
        return cycles[:1]
    covered = [cycle for cycle in cycles if _turns(times, cycle) > _LEAST_TURNS]
    return covered or [Clock(name, "any", DAY, ("any time",))]


def _is_time_of_day(seconds: np.ndarray) -> bool:
    """Times without a date are read as those of 1 January 1970."""
    return not np.any((seconds < 0) | (seconds >= DAY))


def _turns(times: np.ndarray, cycle: Clock) -> float:
    """A pause counts for one turn at most, so a stray date decades away covers next to nothing."""
    return float(np.minimum(np.diff(times) / (cycle.step_seconds * len(cycle.steps)), 1).sum())


def _fixes(codes: np.ndarray, times: np.ndarray) -> bool:
    """Whether most rows have the same time as the last row before them with their code."""
    order = np.argsort(codes, kind="stable")
    later, earlier = order[1:], order[:-1]
    has_both = (codes[later] == codes[earlier]) & ~np.isnan(times[later])
    is_same = times[later] == times[earlier]
    return np.sum(has_both & is_same) > _FIXED_SHARE * np.sum(has_both)
