"""The column that orders events, read as one line of time that no change of clocks bends.

Cut time into windows that start at multiples of their length.
"""

import re
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.tables.columns import Column, Datetime, Position

_FARTHEST = 1e30
"""A time beyond this is taken for missing, which keeps every gap within float32."""


@dataclass(frozen=True)
class Instant(Datetime):
    """Times with a zone or an offset, as seconds since 1970 in UTC."""

    kind: ClassVar[str] = "instant"

    def _wall_clock(self, time: Any) -> Any:
        if time.tz is None and not np.all(pd.isna(time)):
            if self.zone is None:
                raise ValueError(
                    f"Column {self.name!r} had UTC offsets in training, so a time without one "
                    "cannot be placed. Write it as in 2026-03-31 14:05+02:00."
                )
            # The hour that clocks repeat is taken for its first pass.
            is_summer = np.ones(len(time), bool) if isinstance(time, pd.Index) else True
            time = time.tz_localize(self.zone, ambiguous=is_summer, nonexistent="shift_forward")
        return time if time.tz is None else time.tz_convert(None)


Timeline: TypeAlias = Instant | Datetime | Position


def timeline_of(column: Column, cells: pd.Series) -> Timeline:
    """Times that came without a zone are taken as written."""
    if not isinstance(column, Datetime):
        return Position(column.name)
    first = column.read(next(value for value in cells if np.isfinite(column.encode_one(value))))
    return column if first.tz is None else Instant(column.name, column.zone, column.format)


def read_times(timeline: Timeline, cells: pd.Series) -> np.ndarray:
    return tidy(timeline, timeline.encode(cells))


def times_of(timeline: Timeline | None, frame: pd.DataFrame) -> np.ndarray:
    """Of a selected frame. Without a timeline, all are missing."""
    return read_times(timeline, frame[timeline.name]) if timeline else np.full(len(frame), np.nan)


def tidy(timeline: Timeline, times: np.ndarray) -> np.ndarray:
    """Encoded times, NaN if missing. Datetimes go by the microsecond, whichever way they came."""
    times = np.where(np.abs(times) < _FARTHEST, times, np.nan)
    return times if isinstance(timeline, Position) else np.round(times * 1e6) / 1e6


def tidy_one(timeline: Timeline, time: float) -> float:
    if not abs(time) < _FARTHEST:
        return np.nan
    return time if isinstance(timeline, Position) else round(time * 1e6) / 1e6


Window: TypeAlias = str | timedelta | np.timedelta64 | float
"""A duration such as "10min"; or a number, where time is a number."""

_FIRST, _LAST = (np.datetime64(day, "s").astype(float) for day in ("0001-01-03", "9999-12-29"))
"""A zone has rules only between these. A time beyond, such as 9999-12-31, counts as the last."""


def length_of(window: Window, timeline: Timeline, parameter: str = "window") -> float:
    """In the timeline's units."""
    is_number = isinstance(timeline, Position)
    given: Any = window
    try:
        if isinstance(window, str) and not any(map(str.isalpha, window)) and ":" not in window:
            given = float(window)
        if is_number != (isinstance(given, Real) and not isinstance(given, np.timedelta64)):
            raise ValueError
        length = float(given) if is_number else pd.Timedelta(_spelled(given)).total_seconds()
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


def bounds_of(
    times: np.ndarray, length: float, timeline: Timeline
) -> tuple[np.ndarray, np.ndarray]:
    """The start and the end of each time's window.

    In a zone, one starts whenever its clocks show a multiple of the length. So a day runs from
    midnight to midnight, and the hour that they repeat has windows of its own.
    """
    if not (isinstance(timeline, Instant) and timeline.zone):
        starts = _floor(times, length)
        return starts, _floor(starts + 1.5 * length, length)
    times = times.clip(_FIRST + length, _LAST - 2 * length)
    local = as_given(np.append(times, times + length), timeline).tz_localize(None).dropna()
    # In nanoseconds, which pandas 2 would take, time ends in 2262.
    step = pd.Timedelta(np.timedelta64(max(round(length * 1e6), 1), "us"))
    marks = local.floor(step).unique()
    marks = marks.union(marks + step)
    passes = (
        marks.tz_localize(timeline.zone, np.full(len(marks), is_summer), "shift_forward")
        for is_summer in (True, False)
    )
    edges = np.concatenate([read_times(timeline, zoned.to_series()) for zoned in passes])
    edges = np.append(np.unique(edges), np.nan)
    after = np.searchsorted(edges, times, side="right")
    return edges[after - 1], edges.take(after, mode="clip")


def as_given(times: np.ndarray, timeline: Timeline) -> pd.Index:
    """Encoded times as the user's column had them."""
    if isinstance(timeline, Position):
        is_whole = np.all(times % 1 == 0) and np.all(np.abs(times) < 2**63)
        return pd.Index(times.astype(np.int64) if is_whole else times)
    if isinstance(timeline, Instant):
        times = times.clip(_FIRST, _LAST)
    index = pd.DatetimeIndex(np.round(times * 1e6).astype("datetime64[us]"))
    if not isinstance(timeline, Instant):
        return index
    return index.tz_localize("UTC").tz_convert(timeline.zone or "UTC")


def _floor(times: np.ndarray, length: float) -> np.ndarray:
    """0.3 is in the window of 0.1 that starts there, although 0.3 / 0.1 is just under 3."""
    turns = times / length
    return np.floor(turns + 2 * np.abs(np.spacing(turns))) * length


def _spelled(window: Any) -> Any:
    """pandas wants "1D" and "1h", and warns of "1d" and "1H", which people type as often."""
    if not isinstance(window, str):
        return window
    if re.search(r"\d\s*M[SE]?\b", window):
        raise ValueError("To pandas that is months, which have no one length.")
    return re.sub(r"(?<![a-z])[dw]\b", lambda unit: unit[0].upper(), window.lower())
