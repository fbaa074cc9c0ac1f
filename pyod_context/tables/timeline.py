"""The time axis that orders events, and the windows into which it is cut.

A `Timeline` reads the `time=` column for the history. Unlike the wall-clock times that a row's
model sees, it is in UTC wherever the zone is known, so daylight saving time does not distort the
gaps between events. `window_length` and `window_bounds` cut it into windows, such as those of
cases.
"""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.tables.columns import Column, Datetime, Position

_MAX_TIME = 1e30
"""A time of greater magnitude counts as missing, which keeps every gap within float32's range."""

Window: TypeAlias = str | timedelta | np.timedelta64 | float
"""A duration such as "10min"; or a number, where time is a number."""

_CALENDAR_WINDOW = re.compile(
    r"(?P<count>[1-9]\d*)?\s*((?P<weeks>(?i:w|weeks?))|M[SE]?|(?i:months?))"
)
"""Matches a number of calendar weeks or months. To pandas, a lower-case "m" means minutes."""

_MIN_ZONED_TIME = np.datetime64("0001-01-03", "s").astype(float)
"""The earliest time given a zone. Earlier ones are clipped: zones have no rules before year 1."""

_MAX_ZONED_TIME = np.datetime64("9999-12-29", "s").astype(float)
"""The latest time given a zone. Later ones are clipped: zones have no rules after year 9999."""


@dataclass(frozen=True)
class Instant(Datetime):
    """A datetime column with a zone or UTC offsets, encoded as seconds since 1970 in UTC."""

    kind: ClassVar[str] = "instant"
    takes_naive_as_written: ClassVar[bool] = False

    def _wall_clock(self, time: Any) -> Any:
        """Return naive times in UTC. A time without an offset is taken to be in `zone`."""
        if time.tz is None and not np.all(pd.isna(time)):
            if self.zone is None:
                raise ValueError(
                    f"Column {self.name!r} had UTC offsets in training, so a time without one "
                    "cannot be placed. Write it as in 2026-03-31 14:05+02:00."
                )
            # When clocks go back, a time in the repeated hour is read as its first occurrence.
            is_summer = np.ones(len(time), bool) if isinstance(time, pd.Index) else True
            time = time.tz_localize(self.zone, ambiguous=is_summer, nonexistent="shift_forward")
        return time if time.tz is None else time.tz_convert(None)


Timeline: TypeAlias = Instant | Datetime | Position


def timeline_of(column: Column, cells: pd.Series) -> Timeline:
    """Return the timeline for the `time=` column. Times without a zone are taken as written."""
    if not isinstance(column, Datetime):
        return Position(column.name)
    readable = (value for value in cells if np.isfinite(column.encode_one(value)))
    first = column.read(next(readable))
    return column if first.tz is None else Instant(column.name, column.zone, column.format)


def read_times(timeline: Timeline, cells: pd.Series) -> np.ndarray:
    """Return the cells' times on the timeline, with NaN for missing or unreadable ones."""
    return tidy(timeline, timeline.encode(cells))


def times_of(timeline: Timeline | None, frame: pd.DataFrame) -> np.ndarray:
    """Return the times of a frame from `Schema.select`. Without a timeline, all are NaN."""
    return read_times(timeline, frame[timeline.name]) if timeline else np.full(len(frame), np.nan)


def is_in_order(times: np.ndarray) -> bool:
    """Return whether no time is missing, or earlier than the one before it."""
    n_in_order = np.count_nonzero(times[1:] >= times[:-1])
    return not len(times) or bool(n_in_order == len(times) - 1 and not math.isnan(times[0]))


def tidy(timeline: Timeline, times: np.ndarray) -> np.ndarray:
    """Return encoded times with NaN for unusable ones, and datetimes rounded to microseconds.

    The rounding makes a time the same whichever dtype or text it came in.
    """
    times = np.where(np.abs(times) < _MAX_TIME, times, np.nan)
    return times if isinstance(timeline, Position) else np.round(times * 1e6) / 1e6


def normalize_time(timeline: Timeline, time: float) -> float:
    """Return one encoded time as NaN if it is unusable, and a datetime rounded to microseconds."""
    if not abs(time) < _MAX_TIME:
        return np.nan
    return time if isinstance(timeline, Position) else round(time * 1e6) / 1e6


def calendar_window(window: Window | None) -> tuple[int, str] | None:
    """Return a window's number and unit if it is of calendar weeks ("W") or months ("M")."""
    found = isinstance(window, str) and _CALENDAR_WINDOW.fullmatch(window.strip())
    return (int(found["count"] or 1), "W" if found["weeks"] else "M") if found else None


def calendar_bounds(
    times: np.ndarray, count: int, unit: str, timeline: Timeline
) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the end of each time's window of `count` weeks or months.

    They follow the local clock. Weeks start on Mondays, and months are counted from January 1970.
    """
    if isinstance(timeline, Position):
        raise ValueError(f"window must be a number, since column {timeline.name!r} holds numbers.")
    local = decode_times(times, timeline).tz_localize(None).to_numpy("datetime64[us]")
    # NumPy's weeks start on Thursdays.
    shift = np.timedelta64(3 if unit == "W" else 0, "D")
    numbers = (local + shift).astype(f"datetime64[{unit}]").astype(np.int64) // count * count
    bounds = []
    for offset in (0, count):
        days = (numbers * ~np.isnat(local) + offset).astype(f"datetime64[{unit}]") - shift
        edges = pd.Series(days.astype("datetime64[s]"))
        if isinstance(timeline, Instant) and not timeline.zone:
            edges = edges.dt.tz_localize("UTC")
        bounds.append(np.where(np.isnat(local), np.nan, read_times(timeline, edges)))
    return bounds[0], bounds[1]


def window_length(window: Window, timeline: Timeline, parameter: str = "window") -> float:
    """Return a window's length in the timeline's units, which are seconds for datetimes.

    Raises ValueError, naming `parameter`, unless it is positive and of the timeline's kind.
    """
    is_number = isinstance(timeline, Position)
    given: Any = window
    try:
        if isinstance(window, str) and not any(map(str.isalpha, window)) and ":" not in window:
            given = float(window)
        if is_number != (isinstance(given, Real) and not isinstance(given, np.timedelta64)):
            raise ValueError
        length = (
            float(given) if is_number else pd.Timedelta(_normalize_units(given)).total_seconds()
        )
    except (ValueError, OverflowError):
        length = np.nan
    if not 0 < length < np.inf:
        wanted = "a number above 0" if is_number else 'a duration, such as "10min", "1h" or "1D"'
        holds = "numbers" if is_number else "datetimes"
        raise ValueError(
            f"{parameter} must be {wanted}, since column {timeline.name!r} holds {holds}; "
            f"got {window!r}."
        )
    return length


def window_bounds(
    times: np.ndarray, length: float, timeline: Timeline
) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the end of each time's window. Windows start at multiples of `length`.

    In a time zone, the multiples are those of the local clock. So a day runs from midnight to
    midnight, and the hour that repeats when clocks go back has windows of its own.
    """
    if not (isinstance(timeline, Instant) and timeline.zone):
        starts = _floor_to_multiple(times, length)
        return starts, _floor_to_multiple(starts + 1.5 * length, length)
    times = times.clip(_MIN_ZONED_TIME + length, _MAX_ZONED_TIME - 2 * length)
    local = decode_times(np.append(times, times + length), timeline).tz_localize(None).dropna()
    # Use microseconds: pandas 2 defaults to nanoseconds, which overflow after the year 2262.
    step = pd.Timedelta(np.timedelta64(max(round(length * 1e6), 1), "us"))
    multiples = local.floor(step).unique()
    multiples = multiples.union(multiples + step)
    occurrences = (
        multiples.tz_localize(timeline.zone, np.full(len(multiples), is_summer), "shift_forward")
        for is_summer in (True, False)
    )
    edges = np.concatenate([read_times(timeline, zoned.to_series()) for zoned in occurrences])
    edges = np.append(np.unique(edges), np.nan)
    after = np.searchsorted(edges, times, side="right")
    return edges[after - 1], edges.take(after, mode="clip")


def decode_times(times: np.ndarray, timeline: Timeline) -> pd.Index:
    """Convert encoded times back to the type of the user's column: numbers or datetimes."""
    if isinstance(timeline, Position):
        is_whole = np.all(times % 1 == 0) and np.all(np.abs(times) < 2**63)
        return pd.Index(times.astype(np.int64) if is_whole else times)
    if isinstance(timeline, Instant):
        times = times.clip(_MIN_ZONED_TIME, _MAX_ZONED_TIME)
    index = pd.DatetimeIndex(np.round(times * 1e6).astype("datetime64[us]"))
    if not isinstance(timeline, Instant):
        return index
    return index.tz_localize("UTC").tz_convert(timeline.zone or "UTC")


def _floor_to_multiple(times: np.ndarray, length: float) -> np.ndarray:
    """Round times down to a multiple of `length`, allowing for floating-point error.

    So 0.3 is in the window of length 0.1 that starts there, although 0.3 / 0.1 is just under 3.
    """
    quotient = times / length
    return np.floor(quotient + 2 * np.abs(np.spacing(quotient))) * length


def _normalize_units(window: Any) -> Any:
    """Return a duration with its units in the letter case that pandas expects.

    pandas wants "1D" and "1h", and warns of "1d" and "1H", which people type as often.
    """
    if not isinstance(window, str):
        return window
    if re.search(r"\d\s*M[SE]?\b", window):
        raise ValueError("To pandas that is months, which have no one length.")
    return re.sub(r"(?<![a-z])[dw]\b", lambda unit: unit[0].upper(), window.lower())
