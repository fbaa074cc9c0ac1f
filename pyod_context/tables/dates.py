"""What instant a cell means. A text that could mean two is read only by a given format.

Parse the commonest shapes of timestamp by the column. `dates.py` reads any that are left.
"""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timezone
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables.values import as_number, as_text, is_blank

TIME_TYPES = (date, time, np.datetime64, pd.Period)

ORDERS = ("dmy", "mdy", "ymd")
"""The formats for dates such as 01/02/26."""

UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "excel": 86_400.0}
"""The formats for times that are numbers, and the seconds in each one's unit."""

_EXCEL_1970 = 25_569
"""Spreadsheets count days from the end of 1899."""

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_NAMED = "(?P<month>{})[a-z]*\\.?".format("|".join(month[:3] for month in _MONTHS))
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_CLOCK = (
    r"(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d{1,6})?)?|[0-2]\d)(?:(?<=[.,]\d{6})\d+)?"
    r"(?P<half>[ \u202f]?[ap]m)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
_THEN = rf"(?:(?:t|:|,? +(?:@ |at )?){_CLOCK}(?: \(\w+\)|(?(zone)(?: [a-z]+|\[[\w/]+\])))?)?"
_DAY, _YEAR = r"(?P<day>\d\d?)", r"(?P<year>\d{4})"
_SHAPES = [
    re.compile(shape, re.IGNORECASE | re.ASCII)
    for shape in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_DAY}{_THEN}",
        # Web logs and mail:
        rf"\[?{_WEEKDAY}{_DAY}\.?[-/ ]{_NAMED}[-/ ](?P<year>\d{{4}}|\d\d){_THEN}\]?",
        rf"{_WEEKDAY}{_NAMED} +{_DAY},? {_YEAR}{_THEN}",
        rf"\[?{_WEEKDAY}{_NAMED} +{_DAY} {_CLOCK} ?\b{_YEAR}\]?",  # C's ctime
        rf"{_DAY}(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{{4}}|\d\d){_THEN}",
    )
]
_ISO = re.compile(
    r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:?\d\d)?)?", re.ASCII
)
"""By far the commonest shape, which needs no rewriting."""

_BASIC = re.compile(
    r"((?:19|20)\d\d)(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d(?:\.\d{1,9})?)(Z|[+-]\d\d(?:\d\d)?)?", re.ASCII
)
"""ISO 8601 without its separators."""

_LEAP_SECOND = re.compile(r"(?<=:59):60(?!\d)")
_VERSION = re.compile(r"\d+\.\d+\.\d\d")
_MINUTE = re.compile(r"([01]?\d|2[0-3]):[0-5]\d", re.ASCII)
_TIME_OF_DAY = re.compile(rf"(?ai){_MINUTE.pattern}(?=.)(:[0-5]\d(\.\d+)?)?( ?[ap]m)?")
_STOPWATCH = re.compile(r"(?:(\d{1,6}) days?, )?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)
_PERIOD = re.compile(
    r"((?:19|20)\d\d(?:Q[1-4]|-\d\d)?)|(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d", re.ASCII
)
_SYSLOG = re.compile(rf"{_NAMED} +{_DAY} {_CLOCK}", re.IGNORECASE)
_ANY_DATE_AND_CLOCK = re.compile(r"[\[(]?(?=.*\d{4})\w{2,9}[-/., \w]{4,16}\d\d:\d\d:\d\d.{0,16}")
_ORACLE = re.compile(rf"\d\d-{_NAMED}-\d{{2,4}} \d\d\.\d\d\.\d\d.{{0,16}}", re.IGNORECASE)
_COMPACT = re.compile(
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:([T_-]?)[0-2]\d[0-5]\d[0-5]\d(Z?))?"
)
_GIVEN_YEAR = re.compile(r"(?P<year>\d{4})(?:-(?P<month>0[1-9]|1[0-2]))? (?P<pattern>.*)")
"""A pattern without a year, after the year or the month in which twelve months of dates begin."""


def as_time(value: Any, format: str | None = None) -> pd.Timestamp:
    """Read a datetime, or text. Raises ValueError for anything else."""
    if is_blank(value):
        return pd.NaT
    if isinstance(value, pd.Period):
        return value.start_time
    if isinstance(value, time):
        return pd.Timestamp.combine(date(1970, 1, 1), value)
    if isinstance(value, date | np.datetime64):
        return pd.Timestamp(value)
    try:
        if format and (found := _by_format(value, format)) is not None:
            return found
        return _from_text(value.strip(), format)
    except (AttributeError, NotImplementedError, OverflowError, TypeError):
        raise ValueError(value) from None


def in_seconds(numbers: Any, unit: str) -> Any:
    """Since 1970."""
    return (numbers - _EXCEL_1970 * (unit == "excel")) * UNITS[unit]


def is_time(value: object) -> bool:
    """Whether it has the shape of one that we read, given at most the order of day and month."""
    if not isinstance(value, str):
        return isinstance(value, TIME_TYPES)
    text, shapes = value.strip(), (*_SHAPES, _BASIC, _TIME_OF_DAY)
    return any(shape.fullmatch(text) for shape in shapes) and not _VERSION.fullmatch(text)


def stopwatch(value: object) -> float | None:
    """The seconds in a text such as 0:02:41, if it is one."""
    found = _STOPWATCH.fullmatch(value.strip()) if isinstance(value, str) else None
    return found and float(np.dot([*map(float, found.groups("0"))], [86_400, 3_600, 60, 1]))


def needs_pattern(value: object) -> bool:
    """Whether it looks like a time in a shape that we do not read."""
    shapes = (_SYSLOG, _COMPACT, _MINUTE, _ORACLE, _ANY_DATE_AND_CLOCK)
    text = as_text(value).strip()
    return len(text) > len("1:10") and any(shape.fullmatch(text) for shape in shapes)


def order_of(values: list[Any]) -> str | None:
    """Whether day or month comes first, if a number above 12 tells."""
    texts = (value.strip() for value in values if isinstance(value, str))
    dates = [found for found in map(_SHAPES[-1].fullmatch, texts) if found and found["year"][2:]]
    told = (any(int(found[part]) > 12 for found in dates) for part in ("day", "second"))
    return next((order for order, is_told in zip(ORDERS, told, strict=False) if is_told), None)


def formats_for(value: Any) -> list[str]:
    """Those that a cell which could not be read may be in."""
    text = as_text(value).strip()
    syslog, compact = f"{date.today().year} %b %d %H:%M:%S", _COMPACT.fullmatch(text)
    if _SYSLOG.fullmatch(text):
        known = [syslog + ending for ending in ("", ".%f", ",%f")]
    elif compact and compact[1] is not None:
        known = [f"%Y%m%d{compact[1]}%H%M%S{'%z' * len(compact[2])}"]
    elif compact or _MINUTE.fullmatch(text):
        known = ["%Y%m%d" if compact else "%H:%M"]
    elif _SHAPES[-1].fullmatch(text):
        known = [*ORDERS]
    else:
        return [unit for unit in UNITS if is_recent(pd.to_numeric([text], errors="coerce"), unit)]
    return [format for format in known if is_readable(text, format)]


def is_readable(value: Any, format: str | None) -> bool:
    try:
        as_time(value, format)
    except ValueError:
        return False
    return True


def is_recent(numbers: np.ndarray, unit: str) -> bool:
    """Whether in this unit all lie between 2001 and 2049."""
    return bool(np.all(_are_recent(numbers, unit)))


def in_another_unit(numbers: Any, unit: str) -> bool:
    """Whether any is a recent Unix time, but not in this unit."""
    return any(np.any(_are_recent(numbers, other)) for other in UNITS.keys() - {unit, "excel"})


def check_format(format: object) -> None:
    if not isinstance(format, str) or not (format in (*ORDERS, *UNITS) or "%" in format):
        raise ValueError(
            f"time_format must be {', '.join((*ORDERS, *UNITS))}, or a pattern for strptime such "
            f"as '%d.%m.%Y %H:%M'; got {format!r}."
        )
    if re.search("%[bBm]", format) and not (
        re.search("%[Yy]", format) or _GIVEN_YEAR.match(format)
    ):
        raise ValueError(
            f"time_format {format!r} has no year, so its weekdays are unknown. Put the year "
            f"first, as in '{date.today().year} {format}'."
        )


def with_first_month(format: str | None, values: list[Any]) -> str | None:
    """A format that gives only a year, with the month in which these dates begin."""
    if not (format and (given := _GIVEN_YEAR.fullmatch(format))) or given["month"]:
        return format
    times = (_by_format(value, f"2000 {given['pattern']}") for value in values)
    month = first_month([time.month for time in times if time])
    return f"{given['year']}-{month:02} {given['pattern']}" if month > 1 else format


def first_month(months: list[int]) -> int:
    """Of twelve that hold these: the one after their longest gap, or with room the one before."""
    known = np.unique(months or [1])
    gaps = np.diff(known, prepend=known[-1] - 12)
    return max(int(known[gaps.argmax()]) - (gaps.max() > 2), 1)


def _are_recent(numbers: Any, unit: str) -> Any:
    return abs(numbers * 1.0 - (1.75e9 - in_seconds(0, unit)) / UNITS[unit]) < 0.75e9 / UNITS[unit]


def _by_format(value: Any, format: str) -> pd.Timestamp | None:
    try:
        if format in UNITS:
            if in_another_unit(number := as_number(value), format):
                return None
            micro = round(in_seconds(number, format) * 1e6)
            return pd.Timestamp(np.datetime64(micro, "us"), tz=None if format == "excel" else "UTC")
        text = as_text(value).strip()
        if format.startswith(("%H", "%I")) and not re.search("%[Yy]", format):
            format = f"1970 {format}"  # Where times of day lie.
        if given := _GIVEN_YEAR.fullmatch(format):
            found = datetime.strptime(f"2000 {text}", f"%Y {given['pattern']}")  # A leap year.
            is_next_year = found.month < int(given["month"] or 1)
            return pd.Timestamp(found.replace(int(given["year"]) + is_next_year))
        return None if format in ORDERS else pd.Timestamp(datetime.strptime(text, format))
    except (ValueError, re.error):
        return None


def _from_text(text: str, order: str | None) -> pd.Timestamp:
    """A leap second is read as the second before it."""
    if basic := _BASIC.fullmatch(text):
        text = "{}-{}-{}T{}:{}:{}{}".format(*basic.groups(""))
    if _ISO.fullmatch(text := _LEAP_SECOND.sub(":59", text) if ":60" in text else text):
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
    day, year = int(parts["day"]), int(parts["year"])
    if "second" not in parts:
        names = [name[:3] for name in _MONTHS]
        month = int(text) if (text := parts["month"]).isdigit() else names.index(text.lower()) + 1
    elif order and order in ORDERS:
        numbers = dict(zip(order, (day, int(parts["second"]), year), strict=True))
        day, month, year = (numbers[part] for part in "dmy")
    elif order and (by_pattern := re.match(r"%([dm]).%([dm]).%[Yy]", order)):
        return _as_iso(parts, f"{by_pattern[1]}{by_pattern[2]}y")
    else:
        month, day = sorted([day, int(parts["second"])])
        if year < 100 or month < day <= 12:
            raise ValueError("It has several readings.")
    if len(parts["year"]) == 2:  # As strptime has it.
        year += 2000 if year < 69 else 1900
    clock = parts["clock"] + ":00" * (len(parts["clock"]) == 2)
    clock = f"{clock.replace(',', '.')}{parts['half'].strip()}"
    zone = "Z" if parts["zone"].isalpha() else parts["zone"]
    return f"{date(year, month, day).isoformat()} {clock} {zone}".strip()


_STAMP_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d"
_ZONED = r"^(?P<local>.*:\d\d(?:\.\d+)?) ?(?P<zone>Z|[+-](?:[01]\d):?[0-5]\d)$"
_STAMP_YEAR = r"(19|20)\d\d"
_LAYOUTS = {
    None: {
        "ISO8601": rf"{_STAMP_YEAR}-\d\d-\d\d([T ]{_STAMP_CLOCK}(\.\d{{1,9}})?)?",
        "%Y/%m/%d %H:%M:%S": rf"{_STAMP_YEAR}/\d\d/\d\d {_STAMP_CLOCK}",
        "%d/%b/%Y:%H:%M:%S": rf"\d\d/[A-Z][a-z][a-z]/{_STAMP_YEAR}:{_STAMP_CLOCK}",
    },
    "dmy": {"%d/%m/%Y %H:%M:%S": rf"\d\d/\d\d/{_STAMP_YEAR} {_STAMP_CLOCK}"},
    "mdy": {"%m/%d/%Y %H:%M:%S": rf"\d\d/\d\d/{_STAMP_YEAR} {_STAMP_CLOCK}"},
}
"""By a column's format: patterns for pandas, and exactly which texts each may take."""

_LEAST_CELLS = 50
"""Fewer are read sooner one by one."""


def parse_stamps(
    cells: pd.Series, format: str | None
) -> Iterator[tuple[np.ndarray, pd.DatetimeIndex]]:
    """The places and the times of some cells, for each UTC offset among them."""
    is_text = len(cells) >= _LEAST_CELLS and pd.api.types.infer_dtype(cells) == "string"
    if not is_text or format not in _LAYOUTS:
        return
    texts = pa.array(cells, pa.string(), from_pandas=True).fill_null("")
    local, zones = texts, pa.repeat("", len(texts))
    if pc.any(pc.match_substring_regex(texts, r"(Z|[+-]\d\d:?\d\d)$")).as_py():
        parts = pc.extract_regex(texts, _ZONED)
        local = pc.coalesce(pc.struct_field(parts, "local"), texts)
        zones = pc.struct_field(parts, "zone").fill_null("")
    is_left = np.ones(len(texts), bool)
    for pattern, shape in (_LAYOUTS[None] | _LAYOUTS[format]).items():
        fits = (
            np.asarray(pc.match_substring_regex(local, f"^{shape}$")) if is_left.any() else is_left
        )
        is_left = is_left & ~fits
        for zone in pc.unique(zones.filter(pa.array(fits))).to_pylist():
            places = np.flatnonzero(fits & np.asarray(pc.equal(zones, zone)))
            some = local.take(places).to_numpy(zero_copy_only=False)
            times = pd.to_datetime(some, format=pattern, errors="coerce", cache=False)
            yield places[times.notna()], times.dropna().tz_localize(_zone(zone))


def _zone(text: str) -> timezone | None:
    return pd.Timestamp(f"2000-01-01T00:00:00{text}").tz
