"""Decide how the time columns of a training table are read.

`inference` calls this to apply `time_format=`, to build `Datetime` and `Position` columns, and to
warn of columns that look like times but are not read as such. `dates` does the parsing.
"""

import re
from collections.abc import Mapping
from datetime import date, timedelta
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.tables import dates
from pyod_context.tables.columns import (
    SUMMER_TIME,
    Category,
    Column,
    Datetime,
    Number,
    Position,
    distinct,
    refuse_if_misread,
)
from pyod_context.tables.errors import quoted, warn
from pyod_context.tables.frames import Name, names_of, resolve
from pyod_context.tables.sampling import mostly, sample_values
from pyod_context.tables.values import as_number, as_text, is_number

TimeFormat: TypeAlias = str | Mapping[Name, str] | None

_TIME_NAME = re.compile(r"(?i)time|date|epoch|(^|[\W_])(ts|at|when|day|created|updated)$")

_STEP_NAME = re.compile(
    rf"{_TIME_NAME.pattern}|(^|[\W_])(step|tick|seq\w*|second|minute|hour|week|month|period)s?$"
)

_MIN_DISTINCT_STEPS = 10
"""The fewest distinct values for a warning that a sorted number column looks like a time.

A table that is sorted by fewer may well see them all again.
"""

_MIN_RISING_SHARE = 0.95
"""The share of consecutive numbers that must not decrease for them to pass as timestamps.

It is below 1 because a log may be only nearly sorted.
"""

_MIN_DISTINCT_TIMES = 20
"""The fewest distinct values for rising numbers to pass as timestamps.

With fewer, an amount may be in rising order by chance.
"""


def formats_by_column(
    time_format: TimeFormat, frame: pd.DataFrame, time: tuple[Name, ...], others: tuple[Name, ...]
) -> dict[Name, str]:
    """Return the format of each column that `time_format` applies to.

    A mapping names its columns. A single format applies to the `time` column and to every column
    that is written in it, except those in `others`.
    """
    if time_format is None:
        return {}
    names = names_of(frame)
    if isinstance(time_format, Mapping):
        for format in time_format.values():
            dates.check_format(format)
        return {resolve([n], names, "time_format")[0]: f for n, f in time_format.items()}
    dates.check_format(time_format)
    columns = zip(names, frame.items(), strict=True)
    found = [
        name
        for name, (_, cells) in columns
        if name not in others and _format_applies(time_format, name, cells, is_time=name in time)
    ]
    if not found:
        raise ValueError(
            f"time_format: no column is written as {time_format!r}. To name one, pass "
            f"time_format={{'COLUMN': {time_format!r}}}."
        )
    return dict.fromkeys(found, time_format)


def as_datetime(name: Name, cells: pd.Series, format: str | None = None) -> Datetime:
    """Return a datetime column with the format, zone and offsets that the cells show.

    Raises `CellError` if too many of them cannot be read.
    """
    if cells.dtype.kind == "M":
        return Datetime(name, getattr(pa.array(cells.iloc[:1]).type, "tz", None), format)
    sample = sample_values(cells)
    format = dates.with_first_month(format, sample) or dates.order_of(distinct(cells)[1])
    column = Datetime(name, None, format)
    times = [column.read(value) for value in sample if dates.is_readable(value, column.format)]
    if len(times) < len(sample):
        refuse_if_misread(column, cells, column.encode(cells))
    if sample and not times:
        raise column.unreadable_error(sample[0])
    zone = _infer_zone(times, cells)
    return Datetime(name, zone, column.format, () if zone else _infer_offsets(times))


def as_timeline(name: Name, cells: pd.Series) -> Datetime | Position:
    """Return the type of the `time=` column: `Position` for plain numbers, or else `Datetime`."""
    sample = sample_values(cells)
    if not sample:
        raise ValueError(f"time: column {name!r} is empty.")
    if re.fullmatch(r"(?i)\d\d?:[\d:.]+( ?[ap]m)?", str(sample[0])):
        raise ValueError(f"time: column {name!r} has times of day, which need their dates.")
    is_dated = cells.dtype.kind == "M" or mostly(sample, dates.is_time)
    return as_datetime(name, cells) if is_dated or not mostly(sample, is_number) else Position(name)


def warn_if_clock(name: Name, cells: pd.Series, column: Column | None) -> bool:
    """Warn if a column looks like times but is not read as such. Return whether it warned."""
    if isinstance(column, Datetime):
        return False
    sample = sample_values(cells)
    if not sample:
        return False
    if mostly(sample, dates.needs_pattern):
        pattern = next(iter(dates.formats_for(sample[0])), "<its pattern for strptime>")
        looks = f"times, such as {quoted(sample[0])}"
        other = "numeric" if is_number(sample[0]) else "ignore"
    elif not isinstance(column, Category) and (pattern := unit_of(name, sample)):
        looks = "a spreadsheet's dates" if pattern == "excel" else f"Unix time in {pattern}"
        other = "numeric"
    else:
        return _warn_if_steps(name, cells, column)
    warn(
        f"Column {name!r} looks like a clock: {looks}. To read it as one, pass "
        f"time_format={{{name!r}: {pattern!r}}}. To silence this, name it in {other}=."
    )
    return True


def unit_of(name: Name, sample: list[Any]) -> str:
    """Return the unit in which a column's numbers are timestamps, or "" if they are not.

    They must all be recent times in that unit. Also, either the column's name must suggest a time,
    or they must mostly rise, and not by a constant step as a counter does.
    """
    first = np.array([as_number(value) for value in sample[:1] if is_number(value)])
    if not (any(dates.is_recent(first, unit) for unit in dates.UNITS) and len(first)):
        return ""
    if not all(map(is_number, sample)):
        return ""
    numbers = np.array([*map(as_number, sample)])
    unit = next((unit for unit in dates.UNITS if dates.is_recent(numbers, unit)), "")
    steps = np.diff(numbers)
    is_varied = len(np.unique(numbers)) >= _MIN_DISTINCT_TIMES
    rises = is_varied and np.mean(steps >= 0) > _MIN_RISING_SHARE
    is_counter = len(numbers) > 1 and np.ptp(steps) == 0
    return unit if _TIME_NAME.search(str(name)) or (rises and not is_counter) else ""


def _warn_if_steps(name: Name, cells: pd.Series, column: Column | None) -> bool:
    """Warn if a number column is named like a time and never falls. Return whether it warned."""
    if type(column) is not Number or column.is_timed or not _STEP_NAME.search(str(name)):
        return False
    numbers = pd.Series(column.encode(cells)).dropna()
    is_rising = numbers.is_monotonic_increasing and numbers.nunique() >= _MIN_DISTINCT_STEPS
    if is_rising:
        warn(
            f"Column {name!r} only rises, so every later row will look odd in it. If it orders the "
            f"rows, name it in time=; if not, in ignore=, or in numeric= to silence this."
        )
    return bool(is_rising)


def _format_applies(format: str, name: Name, cells: pd.Series, *, is_time: bool) -> bool:
    """Return whether a column is the `time=` column, or is mostly written in `format`."""
    if is_time:
        return True
    sample = sample_values(cells)
    if format in dates.UNITS:
        return unit_of(name, sample) == format
    if format in dates.ORDERS:
        sample = [value if dates.is_time(value) else "no date" for value in sample]
    texts = [as_text(value) for value in sample if not isinstance(value, dates.TIME_TYPES)]
    return mostly(texts, partial(_is_written_as, format))


def _is_written_as(format: str, text: str) -> bool:
    """Return whether `format` reads a text.

    A plain number must have all of the pattern's digits, since strptime would read 15 as 01:05.
    """
    if not dates.is_readable(text, format):
        return False
    return not is_number(text) or dates.as_time(text, format).strftime(format) == text.strip()


def _infer_zone(times: list[Any], cells: pd.Series) -> str | None:
    """Return the zone of a column's parsed `times`, or None to keep their wall clock.

    Datetime objects carry a zone. Text has only offsets, which give a zone only if all are UTC's.
    """
    if times and isinstance(cells.dropna().iloc[0], date):
        return pa.scalar(times[0]).type.tz
    return "UTC" if times and all(time.utcoffset() == timedelta(0) for time in times) else None


def _infer_offsets(times: list[Any]) -> tuple[float, ...]:
    """Return the distinct UTC offsets in seconds, with the most recently seen last.

    The result is empty if they are too far apart to be from one zone.
    """
    offsets = [time.utcoffset().total_seconds() for time in reversed(times) if time.tz]
    is_one_zone = offsets and np.ptp(offsets) <= SUMMER_TIME
    return (*reversed(dict.fromkeys(offsets)),) if is_one_zone else ()
