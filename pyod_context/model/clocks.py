"""Find a table's time column, order the rows by it, and choose the cycles of a time.

`plan.py` and `training.py` use the order to cut folds, and `feature_fitting.py` uses the cycles as
fields. The test for a counter is shared with history's signals.
"""

import numpy as np
import pandas as pd

from pyod_context.history.baselines import DAY, HOUR
from pyod_context.model.fields import Clock
from pyod_context.tables.columns import WEEKDAYS, Datetime
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import Encoded, Schema

N_PERIODS = 8
"""The number of consecutive periods that serve as folds. Each far outlasts a session, and leaving
one out loses few counts."""

WINSORIZED_AT = 0.95
"""Distances are clipped at this quantile before they are averaged, to ignore a few outliers."""

_HOURS = tuple(f"{hour:02}:00" for hour in range(24))
"""The labels of the hours of a day."""

_MIN_CYCLES = 2
"""A cycle is used only if training covers it more than this many times. Until then, an hour or a
weekday without rows may simply not have come yet, and a busy one may be a single incident."""

_MIN_FIXED_SHARE = 0.95
"""A category fixes a time if this share of rows repeat the previous time of their category. Events
in a log often share a second, but not as often as this."""

_MIN_RISES_PER_RESET = 10
"""A column is a counter only if it rises more than this many times for each fall. Even one that is
reset daily does."""

_MIN_RISES = 20
"""A column is a counter only if it rises more than this many times. Fewer may be chance."""


def clock_column(schema: Schema, rows: Encoded) -> Name | None:
    """Return the first datetime column that tells when a row happened, or None.

    A datetime that some category fixes, as a user fixes a birthday, does not count.
    """
    for column in schema.columns:
        times = schema.cells(rows, column.name)
        if isinstance(column, Datetime) and not any(
            _determines_time(codes, times) for codes in rows.codes.T
        ):
            return column.name
    return None


def find_clock(schema: Schema, rows: Encoded) -> np.ndarray | None:
    """Return the cells of the `clock_column`, or None if the table has none."""
    name = clock_column(schema, rows)
    return None if name is None else schema.cells(rows, name)


def ranks_of(times: np.ndarray) -> np.ndarray:
    """Return each row's rank in time. Rows without a time come last."""
    return np.argsort(np.argsort(times, kind="stable"))


def periods_of(ranks: np.ndarray) -> np.ndarray:
    """Return each row's period, among `N_PERIODS` consecutive ones of about equal size."""
    return ranks * N_PERIODS // len(ranks)


def clocks(name: Name, seconds: np.ndarray) -> list[Clock]:
    """Return a time column's fields: the hour and the weekday, if training covers their cycles.

    If it covers neither, the one field tells only whether the time is missing.
    """
    cycles = [Clock(name, "hour", HOUR, _HOURS), Clock(name, "weekday", DAY, WEEKDAYS)]
    times = np.unique(seconds[np.isfinite(seconds)])
    if _is_time_of_day(times):
        return cycles[:1]
    covered = [cycle for cycle in cycles if _cycles_covered(times, cycle) > _MIN_CYCLES]
    return covered or [Clock(name, "any", DAY, ("any time",))]


def is_counter(changes: pd.Series) -> bool:
    """Return whether a number's changes between consecutive readings look like a counter's."""
    return (changes > 0).sum() > max(
        _MIN_RISES_PER_RESET * (changes < 0).sum(), len(changes) / 4, _MIN_RISES
    )


def _is_time_of_day(seconds: np.ndarray) -> bool:
    """Return whether the times have no date. Such times are parsed as on 1 January 1970."""
    return not np.any((seconds < 0) | (seconds >= DAY))


def _cycles_covered(times: np.ndarray, cycle: Clock) -> float:
    """Return how many cycles (days or weeks) the sorted times cover.

    A gap counts as one cycle at most, so a lone date decades away adds next to nothing.
    """
    cycle_seconds = cycle.step_seconds * len(cycle.steps)
    return float(np.minimum(np.diff(times) / cycle_seconds, 1).sum())


def _determines_time(codes: np.ndarray, times: np.ndarray) -> bool:
    """Return whether nearly every row has the same time as the previous row with its code."""
    order = np.argsort(codes, kind="stable")
    later, earlier = order[1:], order[:-1]
    has_both = (codes[later] == codes[earlier]) & ~np.isnan(times[later])
    is_same = times[later] == times[earlier]
    return np.sum(has_both & is_same) > _MIN_FIXED_SHARE * np.sum(has_both)
