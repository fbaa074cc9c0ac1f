"""What a single cell means, whatever its dtype."""

import math
import re
import unicodedata
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

NO_NUMBER = frozenset(
    {"", "-", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "<na>", "?", r"\n"}
)
"""Texts that stand for a missing value among numbers or times. In a category they are values."""

_DURATION = re.compile(
    r"-?\d+ days( \+?\d\d:\d\d:\d\d(\.\d+)?)?|P0D|-?P(?=.*\d)(-?\d+D)?T(\d+H)?(\d+M)?([\d.]+S)?",
    re.ASCII,
)
"""As pandas and Polars write them."""

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_POLARS_TIME = re.compile(
    r"(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d:\d\d:\d\d)(?:\.(\d{0,9}))?(?:([+-]\d\d):?(\d\d))?"
)
_FRACTION = re.compile(r"-?\d{1,7}\.\d+")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
TRUTH = {"true": "1", "false": "0"}
MINUS = "\u2212"


def is_missing(value: object) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is None or value is pd.NA or value is np.ma.masked or value != value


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
        is_whole = math.isfinite(value) and value == int(value)
        return str(int(value) if is_whole else float(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def respell(text: str) -> str:
    """One spelling for what other programs and dtypes write in several.

    Those are 7 and 7.0, in a list too; True, TRUE and 1; a date and its midnight; a time with a T
    or with zeros at its end; a fraction and its float32; bytes and their text.
    """
    text = text.strip()
    if time := _POLARS_TIME.fullmatch(text):
        day, clock, fraction, *zone = time.groups("")
        text = f"{day} {clock}.{fraction.rstrip('0')}".strip(" .") + "".join(zone)
    text = text[2:-1] if text[:2] + text[-1:] == "b''" else text.removesuffix(" 00:00:00")
    if text.startswith('["'):
        return re.sub(r'(?<=\d)(?:\.|(\.\d*[1-9]))0+"', r'\1"', text)
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _FRACTION.fullmatch(text) and repr(float(text)) == text:
        return str(np.float32(text))
    return TRUTH.get(text.lower(), text)


def fold(text: str) -> str:
    """Without what a reader overlooks or a spreadsheet changes: letter case, width, composed
    accents, invisible marks, a final stop, and a leading apostrophe or zeros.
    """
    plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).strip()
    plain = plain.removeprefix("'").removesuffix(".").casefold()
    return (plain.lstrip("0") or "0") if plain.isdecimal() else plain or text


def is_duration(value: object) -> bool:
    if isinstance(value, str):
        return bool(_DURATION.fullmatch(value.strip()))
    return isinstance(value, timedelta | np.timedelta64)


def as_number(value: Any) -> float:
    """Read a number, NaN if it is missing. Raises ValueError or TypeError for anything else."""
    if isinstance(value, float):
        return value
    if type(value) is int and abs(value) < 2**63:
        return float(value)
    if is_blank(value):
        return math.nan
    if is_duration(value):
        return pd.Timedelta(value.strip() if isinstance(value, str) else value).total_seconds()
    if isinstance(value, date | np.datetime64):
        return pd.Timestamp(value).timestamp()
    if isinstance(value, str) and "_" in value:  # Python reads 2026_01 as a number.
        raise ValueError(value)
    try:
        return float(value.replace(MINUS, "-") if isinstance(value, str) else value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def is_number(value: object) -> bool:
    try:
        as_number(value)
    except (TypeError, ValueError):
        return False
    return not isinstance(value, bool | np.bool_)
