"""The column that orders events, read as one line of time that no change of clocks bends."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.table.columns import Column, Datetime, Position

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
