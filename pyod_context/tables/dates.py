"""Parse cells as points in time.

One parser knows the layouts of text, and `as_time` applies it to a cell. For a whole column,
`parse_stamps` applies it once to each distinct day, and Arrow casts the resulting ISO 8601.
`columns.Datetime` encodes with both, and `time_formats` uses the predicates here to choose a
column's format. An ambiguous text, such as 01/02/26, is read only if a format is given.

A format is one of `ORDERS`, one of `UNITS`, or a pattern for `strptime`.
"""

import re
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables.arrow_text import as_arrow, empty_as_null, is_arrow_text, lengths_of
from pyod_context.tables.values import as_number, as_text, is_blank

TIME_TYPES = (date, time, np.datetime64, pd.Period)

ORDERS = ("dmy", "mdy", "ymd")
"""The formats for dates such as 01/02/26."""

UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "excel": 86_400.0}
"""The formats for times that are numbers, and the seconds in each one's unit."""

_EXCEL_1970 = 25_569
"""The spreadsheet day number of 1970-01-01. Spreadsheets count days from the end of 1899."""

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NAME = "(?P<month>{})[a-z]*\\.?".format("|".join(month[:3] for month in _MONTHS))
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_CLOCK = (
    r"(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d{1,6})?)?|[0-2]\d)(?:(?<=[.,]\d{6})\d+)?"
    r"(?P<half>[ \u202f]?[ap]m)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
_OPTIONAL_CLOCK = (
    rf"(?:(?:t|:|,? +(?:@ |at )?){_CLOCK}(?: \(\w+\)|(?(zone)(?: [a-z]+|\[[\w/]+\])))?)?"
)
_DAY = r"(?P<day>\d\d?)"
_YEAR = r"(?P<year>\d{4})"
_SHAPES = [
    re.compile(shape, re.IGNORECASE | re.ASCII)
    for shape in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_DAY}{_OPTIONAL_CLOCK}",
        # Web logs and mail:
        rf"\[?{_WEEKDAY}{_DAY}\.?[-/ ]{_MONTH_NAME}[-/ ](?P<year>\d{{4}}|\d\d){_OPTIONAL_CLOCK}\]?",
        rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY},? {_YEAR}{_OPTIONAL_CLOCK}",
        rf"\[?{_WEEKDAY}{_MONTH_NAME} +{_DAY} {_CLOCK} ?\b{_YEAR}\]?",  # C's ctime
        rf"{_DAY}(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{{4}}|\d\d){_OPTIONAL_CLOCK}",
    )
]
"""Regular expressions for the dates that can be read without a `strptime` pattern.

The last is all numbers: its groups `day`, `second` and `year` are just the first, second and third
number, whose meaning depends on the column's order, such as "dmy".
"""

_ISO = re.compile(
    r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:?\d\d)?)?", re.ASCII
)
"""Matches an ISO 8601 time, by far the commonest layout, which needs no rewriting."""

_ISO_BASIC = re.compile(
    r"((?:19|20)\d\d)(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d(?:\.\d{1,9})?)(Z|[+-]\d\d(?:\d\d)?)?", re.ASCII
)
"""ISO 8601 without its separators."""

_LEAP_SECOND = re.compile(r"(?<=:59):60(?!\d)")
_VERSION = re.compile(r"\d+\.\d+\.\d\d")
_HOUR_MINUTE = re.compile(r"([01]?\d|2[0-3]):[0-5]\d", re.ASCII)
_TIME_OF_DAY = re.compile(rf"(?ai){_HOUR_MINUTE.pattern}(?=.)(:[0-5]\d(\.\d+)?)?( ?[ap]m)?")
_STOPWATCH = re.compile(r"(?:(\d{1,6}) days?, )?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
_PERIOD = re.compile(
    r"((?:19|20)\d\d(?:Q[1-4]|-\d\d)?)|(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d", re.ASCII
)
_SYSLOG = re.compile(rf"{_MONTH_NAME} +{_DAY} {_CLOCK}", re.IGNORECASE)
_ANY_DATE_AND_CLOCK = re.compile(r"[\[(]?(?=.*\d{4})\w{2,9}[-/., \w]{4,16}\d\d:\d\d:\d\d.{0,16}")
_ORACLE = re.compile(rf"\d\d-{_MONTH_NAME}-\d{{2,4}} \d\d\.\d\d\.\d\d.{{0,16}}", re.IGNORECASE)
_COMPACT = re.compile(
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:([T_-]?)[0-2]\d[0-5]\d[0-5]\d(Z?))?"
)
_GIVEN_YEAR = re.compile(r"(?P<year>\d{4})(?:-(?P<month>0[1-9]|1[0-2]))? (?P<pattern>.*)")
"""A pattern that has no year, prefixed with one: "2025 %b %d". With a month too, as in
"2025-11 %b %d", the dates lie in the twelve months that begin then."""

_DAY_CLOCK_ZONE = (
    r"^(?P<day>.*?[ T:])(?P<clock>(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?)"
    r"(?P<zone>(?: ?(?:Z|[+-]\d\d:?\d\d))?)$"
)
"""Matches a text that ends in a 24-hour clock and any UTC offset, whatever its date's layout."""

_BULK_YEARS = range(1900, 2100)
"""The years that are parsed in bulk. A placeholder such as 9999 may lie beyond a zone's rules."""

_MIN_CELLS_FOR_ARROW = 50
"""The fewest cells that `parse_stamps` parses in bulk. Fewer are faster to parse one by one."""


def as_time(value: Any, format: str | None = None) -> pd.Timestamp:
    """Return a datetime, a text or a number in `format` as a Timestamp, or NaT if it is blank.

    Raises ValueError for anything else.
    """
    if is_blank(value):
        return pd.NaT
    if isinstance(value, pd.Period):
        return value.start_time
    if isinstance(value, time):
        return pd.Timestamp.combine(date(1970, 1, 1), value)
    if isinstance(value, date | np.datetime64):
        return pd.Timestamp(value)
    try:
        found = _parse_with_format(value, format) if format else None
        if found is not None:
            return found
        return _parse_text(value.strip(), format)
    except (AttributeError, NotImplementedError, OverflowError, TypeError):
        raise ValueError(value) from None


def parse_stamps(
    cells: pd.Series, format: str | None
) -> Iterator[tuple[np.ndarray, pd.DatetimeIndex]]:
    """Yield the row indices and times of the cells that can be parsed in bulk, per UTC offset.

    Any other cells are left for the caller to read with `as_time`.
    """
    if len(cells) < _MIN_CELLS_FOR_ARROW or format not in (None, *ORDERS):
        return
    if not (is_arrow_text(cells) or pd.api.types.infer_dtype(cells) == "string"):
        return
    texts = as_arrow(cells)
    if (times := parse_iso(texts)) is not None:
        is_filled = times.notna()
        yield np.flatnonzero(is_filled), times[is_filled] if times.hasnans else times
        return
    stamps, zones = rewrite_as_iso(texts, format)
    for zone in zones.unique().drop_null():
        has_zone = pc.equal(zones, zone).fill_null(False)
        if (times := parse_iso(stamps.filter(has_zone))) is not None:
            yield np.flatnonzero(has_zone), times


def rewrite_as_iso(texts: pa.Array, format: str | None = None) -> tuple[pa.Array, pa.Array]:
    """Return a column of times as ISO 8601 text, and the UTC offset in which each text ends.

    The midnight of each distinct day is parsed, and the clocks are copied. Both results are
    null for a cell that is unreadable, or that does not end as `_DAY_CLOCK_ZONE` describes.
    """
    parts = pc.extract_regex(texts.cast(pa.binary()), _DAY_CLOCK_ZONE).flatten()
    days, clocks, zones = (part.view(pa.string()) for part in parts)
    midnights = pc.binary_join_element_wise(days, "00:00:00", zones, "").dictionary_encode()
    written = pa.array(
        [_midnight_as_iso(text, format) for text in midnights.dictionary.to_pylist()], pa.string()
    )
    days = pc.utf8_slice_codeunits(written, 0, len("2026-01-05T")).take(midnights.indices)
    zones = pc.utf8_slice_codeunits(written, len("2026-01-05T00:00:00")).take(midnights.indices)
    return pc.binary_join_element_wise(days, clocks, zones, ""), zones


def parse_iso(texts: pa.Array) -> pd.DatetimeIndex | None:
    """Cast a column of ISO 8601 times that share one UTC offset or have none.

    Empty cells become NaT. The result is None if any cell is something else.
    """
    texts = empty_as_null(texts)
    filled = texts.drop_null() if texts.null_count else texts
    first = _ISO.fullmatch(filled[0].as_py()) if len(filled) else None
    if not first:
        return None
    zone = first[4] or ""
    # Arrow also reads shortened clocks, which `as_time` may not.
    lengths = lengths_of(filled) - len(zone)
    if lengths.min() < len("2026-01-05 10:00:00") and (lengths != len("2026-01-05")).any():
        return None
    if zone and pc.ends_with(filled, zone).false_count:
        return None
    unit = "ns" if lengths.max() > len("2026-01-05 10:00:00.123456") else "us"
    try:
        instants = texts.cast(pa.timestamp(unit, "UTC" if zone else None))
        times = pd.DatetimeIndex(instants.to_numpy(zero_copy_only=False))
        if times.min().year not in _BULK_YEARS or times.max().year not in _BULK_YEARS:
            return None
        return times.tz_localize("UTC").tz_convert(pd.Timestamp(first[0]).tz) if zone else times
    except ValueError:
        return None


def in_seconds(numbers: Any, unit: str) -> Any:
    """Convert times in one of `UNITS` to seconds since 1970."""
    epoch = _EXCEL_1970 if unit == "excel" else 0
    return (numbers - epoch) * UNITS[unit]


def is_time(value: object) -> bool:
    """Return whether a cell looks like a time that needs no format, or only one of `ORDERS`."""
    if not isinstance(value, str):
        return isinstance(value, TIME_TYPES)
    text = value.strip()
    shapes = (*_SHAPES, _ISO_BASIC, _TIME_OF_DAY)
    return any(shape.fullmatch(text) for shape in shapes) and not _VERSION.fullmatch(text)


def stopwatch(value: object) -> float | None:
    """Return the seconds in a duration such as 0:02:41, or None if the cell is not one."""
    found = _STOPWATCH.fullmatch(value.strip()) if isinstance(value, str) else None
    if not found:
        return None
    parts = [float(part) for part in found.groups("0")]
    return float(np.dot(parts, [86_400, 3_600, 60, 1]))


def needs_pattern(value: object) -> bool:
    """Return whether a cell looks like a time that only a `strptime` pattern could read."""
    shapes = (_SYSLOG, _COMPACT, _HOUR_MINUTE, _ORACLE, _ANY_DATE_AND_CLOCK)
    text = as_text(value).strip()
    return len(text) > len("1:10") and any(shape.fullmatch(text) for shape in shapes)


def order_of(values: list[Any]) -> str | None:
    """Return "dmy" or "mdy" if a number above 12 shows where the day is, or else None.

    Only dates with a four-digit year count.
    """
    texts = (value.strip() for value in values if isinstance(value, str))
    matches = map(_SHAPES[-1].fullmatch, texts)
    dates = [found for found in matches if found and len(found["year"]) == 4]
    if any(int(found["day"]) > 12 for found in dates):
        return "dmy"
    if any(int(found["second"]) > 12 for found in dates):
        return "mdy"
    return None


def formats_for(value: Any) -> list[str]:
    """Return the formats that would read an unreadable cell, to suggest to the user."""
    text = as_text(value).strip()
    compact = _COMPACT.fullmatch(text)
    if _SYSLOG.fullmatch(text):
        syslog = f"{date.today().year} %b %d %H:%M:%S"
        candidates = [syslog + ending for ending in ("", ".%f", ",%f")]
    elif compact and compact[1] is not None:
        zone = "%z" if compact[2] else ""
        candidates = [f"%Y%m%d{compact[1]}%H%M%S{zone}"]
    elif compact:
        candidates = ["%Y%m%d"]
    elif _HOUR_MINUTE.fullmatch(text):
        candidates = ["%H:%M"]
    elif _SHAPES[-1].fullmatch(text):
        candidates = list(ORDERS)
    else:
        number = pd.to_numeric([text], errors="coerce")
        return [unit for unit in UNITS if is_recent(number, unit)]
    return [format for format in candidates if is_readable(text, format)]


def is_readable(value: Any, format: str | None) -> bool:
    try:
        as_time(value, format)
    except ValueError:
        return False
    return True


def is_recent(numbers: np.ndarray, unit: str) -> bool:
    """Return whether all the numbers, read as times in `unit`, lie between 2001 and 2049."""
    return bool(np.all(_are_recent(numbers, unit)))


def in_another_unit(numbers: Any, unit: str) -> bool:
    """Return whether any number is a recent Unix time in a unit other than `unit`."""
    return any(np.any(_are_recent(numbers, other)) for other in UNITS.keys() - {unit, "excel"})


def check_format(format: object) -> None:
    """Raise ValueError if a `time_format` is unknown, or has a month but no year."""
    if not isinstance(format, str) or not (format in (*ORDERS, *UNITS) or "%" in format):
        raise ValueError(
            f"time_format must be {', '.join((*ORDERS, *UNITS))}, or a pattern for strptime such "
            f"as '%d.%m.%Y %H:%M'; got {format!r}."
        )
    has_year = re.search("%[Yy]", format) or _GIVEN_YEAR.match(format)
    if re.search("%[bBm]", format) and not has_year:
        raise ValueError(
            f"time_format {format!r} has no year, so its weekdays are unknown. Put the year "
            f"first, as in '{date.today().year} {format}'."
        )


def with_first_month(format: str | None, values: list[Any]) -> str | None:
    """Add the month in which `values` begin to a format such as "2025 %b %d".

    Dates in earlier months then fall in the next year. Other formats are returned unchanged.
    """
    given = _GIVEN_YEAR.fullmatch(format) if format else None
    if not given or given["month"]:
        return format
    times = (_parse_with_format(value, f"2000 {given['pattern']}") for value in values)
    month = first_month([time.month for time in times if time])
    return f"{given['year']}-{month:02} {given['pattern']}" if month > 1 else format


def first_month(months: list[int]) -> int:
    """Return the month that starts a twelve-month period covering dates without a year.

    It is the month after the longest gap in `months`, or one earlier if the gap leaves room.
    """
    known = np.unique(months or [1])
    gaps = np.diff(known, prepend=known[-1] - 12)
    month = int(known[gaps.argmax()])
    if gaps.max() > 2:
        month -= 1
    return max(month, 1)


def _are_recent(numbers: Any, unit: str) -> Any:
    """Return whether each number is a time between 1e9 and 2.5e9 seconds after 1970."""
    centre = (1.75e9 - in_seconds(0, unit)) / UNITS[unit]
    radius = 0.75e9 / UNITS[unit]
    return abs(numbers * 1.0 - centre) < radius


def _parse_with_format(value: Any, format: str) -> pd.Timestamp | None:
    """Return a cell's time by a unit or a pattern, or None if `format` does not read it."""
    try:
        if format in UNITS:
            number = as_number(value)
            if in_another_unit(number, format):
                return None
            micro = round(in_seconds(number, format) * 1e6)
            return pd.Timestamp(np.datetime64(micro, "us"), tz=None if format == "excel" else "UTC")
        text = as_text(value).strip()
        if format.startswith(("%H", "%I")) and not re.search("%[Yy]", format):
            format = f"1970 {format}"  # Times of day are placed on 1970-01-01.
        if given := _GIVEN_YEAR.fullmatch(format):
            found = datetime.strptime(f"2000 {text}", f"%Y {given['pattern']}")  # A leap year.
            is_next_year = found.month < int(given["month"] or 1)
            return pd.Timestamp(found.replace(int(given["year"]) + is_next_year))
        return None if format in ORDERS else pd.Timestamp(datetime.strptime(text, format))
    except (ValueError, re.error):
        return None


def _parse_text(text: str, order: str | None) -> pd.Timestamp:
    """Parse a text in a known layout, or raise ValueError. A leap second is read as second 59."""
    if basic := _ISO_BASIC.fullmatch(text):
        text = "{}-{}-{}T{}:{}:{}{}".format(*basic.groups(""))
    if ":60" in text:
        text = _LEAP_SECOND.sub(":59", text)
    if _ISO.fullmatch(text):
        return pd.Timestamp(text)
    if _TIME_OF_DAY.fullmatch(text):
        return pd.Timestamp(f"1970-01-01 {text}")
    if period := _PERIOD.fullmatch(text):
        return pd.Timestamp(period[1] or period[2])
    for shape in _SHAPES:
        if found := shape.fullmatch(text):
            return pd.Timestamp(_as_iso(found.groupdict(""), order))
    raise ValueError(text)


def _as_iso(parts: dict[str, str], order: str | None) -> str:
    """Rewrite the groups matched by one of `_SHAPES` as a year-first text that pandas can parse.

    Raises ValueError if the date is ambiguous and `order` does not settle it.
    """
    day, year = int(parts["day"]), int(parts["year"])
    if "second" not in parts:
        names = [name[:3] for name in _MONTHS]
        text = parts["month"]
        month = int(text) if text.isdigit() else names.index(text.lower()) + 1
    elif order and order in ORDERS:
        numbers = dict(zip(order, (day, int(parts["second"]), year), strict=True))
        day, month, year = (numbers[part] for part in "dmy")
    elif order and (by_pattern := re.match(r"%([dm]).%([dm]).%[Yy]", order)):
        return _as_iso(parts, f"{by_pattern[1]}{by_pattern[2]}y")
    else:
        month, day = sorted([day, int(parts["second"])])
        if year < 100 or month < day <= 12:
            raise ValueError("It has several readings.")
    if len(parts["year"]) == 2:  # The same pivot year as strptime's.
        year += 2000 if year < 69 else 1900
    clock = parts["clock"]
    if len(clock) == 2:  # An hour without minutes.
        clock += ":00"
    clock = f"{clock.replace(',', '.')}{parts['half'].strip()}"
    zone = "Z" if parts["zone"].isalpha() else parts["zone"]
    return f"{date(year, month, day).isoformat()} {clock} {zone}".strip()


def _midnight_as_iso(text: str, format: str | None) -> str | None:
    """Return a text as ISO 8601, or None unless it is a midnight in one of `_BULK_YEARS`."""
    try:
        found = _parse_text(text.strip(), format)
    except (OverflowError, ValueError):
        return None
    return found.isoformat() if found.year in _BULK_YEARS and found.time() == time.min else None
