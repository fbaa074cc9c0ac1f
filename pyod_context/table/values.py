"""What a single cell means, whatever its dtype."""

import math
import re
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

NO_NUMBER = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "<na>", "?", r"\n"})
"""Texts that stand for a missing value among numbers or times. In a category they are values."""

ISO_TIME = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d?:\d\d(:\d\d([.,]\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?"
)
TIME_TYPES = (date, time, np.datetime64, pd.Period)

_FRACTION = re.compile(r"-?\d{1,7}\.\d+")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
TRUTH = {"true": "1", "false": "0"}


def is_missing(value: object) -> bool:
    return value is None or value is pd.NA or value != value


def is_blank(value: object) -> bool:
    """Whether a cell in a column of numbers or times holds no value."""
    return value.strip().lower() in NO_NUMBER if isinstance(value, str) else is_missing(value)


def as_text(value: Any) -> str:
    """Spell a category: 7 and 7.0 are "7", and a missing value is ""."""
    if isinstance(value, str):
        return str(value)
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value)) if math.isfinite(value) and value % 1 == 0 else str(float(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def respell(text: str) -> str:
    """One spelling for what other programs and dtypes write in several.

    Those are 7 and 7.0; True, TRUE and 1; a date and its midnight; a fraction and its float32.
    """
    text = text.strip().removesuffix(" 00:00:00")
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _FRACTION.fullmatch(text) and repr(float(text)) == text:
        return str(np.float32(text))
    return TRUTH.get(text.lower(), text)


def as_number(value: Any) -> float:
    """Read a number, NaN if it is missing. Raises ValueError or TypeError for anything else."""
    if isinstance(value, float):
        return value
    if is_blank(value):
        return math.nan
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value).total_seconds()
    if isinstance(value, date | np.datetime64):
        return pd.Timestamp(value).timestamp()
    return float(value)


def as_time(value: Any) -> pd.Timestamp:
    """Read a datetime, or ISO 8601 text. Raises ValueError for anything else."""
    if is_blank(value):
        return pd.NaT
    if isinstance(value, pd.Period):
        return value.start_time
    if isinstance(value, time):
        return pd.Timestamp.combine(date(1970, 1, 1), value)
    if isinstance(value, date | np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, str) and ISO_TIME.fullmatch(value.strip()):
        return pd.Timestamp(value)
    raise ValueError(value)
