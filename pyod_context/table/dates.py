"""What instant a cell means. A text that could mean two is read only by a given format."""

import re
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.table.values import as_number, is_blank

TIME_TYPES = (date, time, np.datetime64, pd.Period)

ORDERS = ("dmy", "mdy")
"""The formats for dates such as 01/02/2026."""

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
    r"(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d{1,6})?)?)(?:(?<=[.,]\d{6})\d+)?(?P<half> ?[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
_THEN = rf"(?:(?:t|:|,? +){_CLOCK}(?: \(\w+\))?)?"
_DAY, _YEAR = r"(?P<day>\d\d?)", r"(?P<year>\d{4})"
_SHAPES = [
    re.compile(shape, re.IGNORECASE | re.ASCII)
    for shape in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark){_DAY}{_THEN}",
        # Web logs and mail:
        rf"\[?{_WEEKDAY}{_DAY}\.?[-/ ]{_NAMED}[-/ ](?P<year>\d{{4}}|\d\d){_THEN}\]?",
        rf"{_WEEKDAY}{_NAMED} +{_DAY},? {_YEAR}{_THEN}",
        rf"{_WEEKDAY}{_NAMED} +{_DAY} {_CLOCK} ?\b{_YEAR}",  # C's ctime
        rf"{_DAY}(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{{4}}|(?<!\.)\d\d){_THEN}",
    )
]
_ISO = re.compile(
    r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:?\d\d)?)?", re.ASCII
)
"""By far the commonest shape, which needs no rewriting."""

_TIME_OF_DAY = re.compile(r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?", re.ASCII)
_PERIOD = re.compile(
    r"((?:19|20)\d\d(?:Q[1-4]|-\d\d)?)|(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d", re.ASCII
)
_SYSLOG = re.compile(rf"{_NAMED} +{_DAY} {_CLOCK}", re.IGNORECASE)
_ANY_DATE_AND_CLOCK = re.compile(r"[\[(]?(?=.*\d{4})\w{2,9}[-/., \w]{4,16}\d\d:\d\d:\d\d.{0,16}")
_COMPACT = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d([T_-]?)[0-2]\d[0-5]\d[0-5]\d(Z?)")
_GIVEN_YEAR = re.compile(r"(\d{4}) (.*)")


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
    return any(shape.fullmatch(value.strip()) for shape in (*_SHAPES, _TIME_OF_DAY))


def needs_pattern(value: object) -> bool:
    """Whether it looks like a time in a shape that we do not read."""
    shapes = (_SYSLOG, _COMPACT, _ANY_DATE_AND_CLOCK)
    return isinstance(value, str) and any(shape.fullmatch(value.strip()) for shape in shapes)


def order_of(values: list[Any]) -> str | None:
    """Whether day or month comes first, if a number above 12 tells."""
    texts = (value.strip() for value in values if isinstance(value, str))
    dates = [found for found in map(_SHAPES[-1].fullmatch, texts) if found and found["year"][2:]]
    told = (any(int(found[part]) > 12 for found in dates) for part in ("day", "second"))
    return next((order for order, is_told in zip(ORDERS, told, strict=True) if is_told), None)


def formats_for(value: Any) -> list[str]:
    """Those that a cell which could not be read may be in."""
    text = str(value).strip()
    if _SYSLOG.fullmatch(text):
        return [f"{date.today().year} %b %d %H:%M:%S"]
    if compact := _COMPACT.fullmatch(text):
        return [f"%Y%m%d{compact[1]}%H%M%S{'%z' * len(compact[2])}"]
    if _SHAPES[-1].fullmatch(text):
        return [order for order in ORDERS if is_readable(text, order)]
    return [unit for unit in UNITS if is_recent(pd.to_numeric([text], errors="coerce"), unit)]


def is_readable(value: Any, format: str | None) -> bool:
    try:
        as_time(value, format)
    except ValueError:
        return False
    return True


def is_recent(numbers: np.ndarray, unit: str) -> bool:
    """Whether in this unit all lie between 2001 and 2049."""
    with np.errstate(over="ignore"):
        return bool(np.all(np.abs(in_seconds(numbers, unit) - 1.75e9) < 0.75e9))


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


def _by_format(value: Any, format: str) -> pd.Timestamp | None:
    try:
        if format in UNITS:
            micro = round(in_seconds(as_number(value), format) * 1e6)
            return pd.Timestamp(np.datetime64(micro, "us"), tz=None if format == "excel" else "UTC")
        if given := _GIVEN_YEAR.fullmatch(format):
            value, format = f"{given[1]} {value}", f"%Y {given[2]}"
        return None if format in ORDERS else pd.Timestamp(datetime.strptime(value.strip(), format))
    except (ValueError, re.error):
        return None


def _from_text(text: str, order: str | None) -> pd.Timestamp:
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
    day, year = int(parts["day"]), int(parts["year"])
    if "second" not in parts:
        names = [name[:3] for name in _MONTHS]
        month = int(text) if (text := parts["month"]).isdigit() else names.index(text.lower()) + 1
    elif order in ORDERS:
        day, month = (day, int(parts["second"]))[:: 1 if order == "dmy" else -1]
    else:
        month, day = sorted([day, int(parts["second"])])
        if year < 100 or month < day <= 12:
            raise ValueError("It has two readings.")
    if len(parts["year"]) == 2:  # As strptime has it.
        year += 2000 if year < 69 else 1900
    clock = f"{parts['clock'].replace(',', '.')}{parts['half']}"
    zone = "Z" if parts["zone"].isalpha() else parts["zone"]
    return f"{date(year, month, day).isoformat()} {clock} {zone}".strip()
