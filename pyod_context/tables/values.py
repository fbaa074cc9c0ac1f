"""Interpret a single cell, whatever its dtype, as a category's text or as a number.

The column types in `columns` encode with these functions, and `inference` tests cells with them.

`parse_amount` reads amounts as banks and spreadsheets write them, such as $1,234.50, (12.00) or
7.5%. A currency or percent sign is dropped, so 7.5% is 7.5. Brackets or a final minus make an
amount negative. `decimal_mark_of` decides once per column whether a comma is the decimal mark.

`rounded_down` and `coarser_step` allow for numbers that were rounded, to float32 or in an export.
"""

import math
import re
import unicodedata
from collections import Counter
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

NO_NUMBER = frozenset(
    {"", "-", "na", "n/a", "#n/a", "nan", "nat", "none", "null", "<na>", "?", r"\n"}
)
"""Texts that stand for a missing value among numbers or times. In a category they are values."""

FLOAT32_NOISE = 1e-6
"""The largest relative difference that is put down to float32 rounding, and not to the data."""


_DURATION = re.compile(
    r"-?\d+ days( \+?\d\d:\d\d:\d\d(\.\d+)?)?|P0D|-?P(?=.*\d)(-?\d+D)?T(\d+H)?(\d+M)?([\d.]+S)?",
    re.ASCII,
)
"""Durations as pandas and Polars write them."""

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_TYPEWRITER = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,' ]\d{3})+")

_POLARS_TIME = re.compile(
    r"(?:(\d{4}-\d\d-\d\d)[T ])?(\d\d:\d\d:\d\d)(?:\.(\d{0,9}))?(?:([+-]\d\d):?(\d\d))?"
)
_FRACTION = re.compile(r"-?\d{1,7}\.\d+")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
TRUTH = {"true": "1", "false": "0"}
MINUS = "\u2212"
"""The Unicode minus sign, which `float` does not accept."""

_ASCII_MARKS = str.maketrans(f"{MINUS}\uff0d\uff0b\uff0e", "--+.")
"""Replaces `MINUS`, and the full-width signs and point. `float` reads full-width digits itself."""


DecimalMark: TypeAlias = Literal[".", ","]

_CURRENCY_SIGN = r"[$£¥฿\u20a0-\u20bf]"
_CURRENCY_CODE = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK"
_AMOUNT = re.compile(
    rf"""(?P<before>[-+({MINUS}]?)\s?
    (?P<currency>{_CURRENCY_SIGN}|[A-Z]{{1,2}}\$|kr\.?|{_CURRENCY_CODE})?\s?
    (?P<between>[-+({MINUS}]?)
    (?P<digits>\d[\d.,'\u2019\s]*\d|\d|[.,]\d+)
    \s?(?P<unit>%|{_CURRENCY_SIGN}|kr\.|{_CURRENCY_CODE})?
    (?P<after>[)-]?)""",
    re.VERBOSE,
)
_DIGITS = {
    mark: re.compile(
        rf"""(?P<whole>\d*
            | [1-9]\d{{0,2}}(?P<group>[{other}'\u2019\s])(\d{{{shortest},3}}(?P=group))*\d{{3}})
        ([{mark}](?P<fraction>\d+))?""",
        re.VERBOSE,
    )
    for mark, other, shortest in ((".", ",", 2), (",", ".", 3))
}
"""For each decimal mark, the pattern of a number's digits. Groups of two allow for Indian lakhs."""


def is_missing(value: object) -> bool:
    """Return whether a cell is None, NaN, NaT, NA or masked. No text counts as missing."""
    if isinstance(value, Decimal):
        return value.is_nan()
    return value is None or value is pd.NA or value is np.ma.masked or value != value


def is_blank(value: object) -> bool:
    """Return whether a cell in a column of numbers or times is missing, or a text like "n/a"."""
    return value.strip().lower() in NO_NUMBER if isinstance(value, str) else is_missing(value)


def as_text(value: Any) -> str:
    """Return a cell as a category's text: 7 and 7.0 are both "7", and a missing value is empty."""
    if isinstance(value, str):
        return str(value)
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating | Decimal):
        is_whole = math.isfinite(value) and value == int(value)
        return str(int(value) if is_whole else float(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def canonical_spelling(text: str) -> str:
    """Return a canonical spelling for a value that programs and dtypes write in different ways.

    It unifies 7 and 7.0, in a list too; True, TRUE and 1; a date and its midnight; a time with a T
    or with trailing zeros; a fraction and its float32; bytes and their text; and an accent that is
    composed with its letter or follows it.
    """
    text = unicodedata.normalize("NFC", text.strip())
    if "." not in text and ":" not in text and "'" not in text:  # Most IDs and names end here.
        return TRUTH.get(text.lower(), text)
    if time := _POLARS_TIME.fullmatch(text):
        day, clock, fraction, *zone = time.groups("")
        text = f"{day} {clock}.{fraction.rstrip('0')}".strip(" .") + "".join(zone)
    is_bytes_repr = text.startswith("b'") and text.endswith("'")
    text = text[2:-1] if is_bytes_repr else text.removesuffix(" 00:00:00")
    if text.startswith('["'):
        return re.sub(r'(?<=\d)(?:\.|(\.\d*[1-9]))0+"', r'\1"', text)
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _FRACTION.fullmatch(text) and repr(float(text)) == text:
        return str(np.float32(text))
    return TRUTH.get(text.lower(), text)


def fold(text: str) -> str:
    """Return a text without the differences that a reader overlooks or a spreadsheet introduces.

    Those are letter case, character width, composed accents, invisible marks, typographic quotes
    and dashes, a final full stop, a leading apostrophe or zeros, and thousands separators.
    """
    plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).strip().translate(_TYPEWRITER)
    if _GROUPED.fullmatch(plain):
        plain = re.sub(r"\D", "", plain)
    plain = plain.removeprefix("'").removesuffix(".").casefold()
    if plain.isdecimal():
        return plain.lstrip("0") or "0"
    return plain or text


def is_duration(value: object) -> bool:
    if isinstance(value, str):
        return bool(_DURATION.fullmatch(value.strip()))
    return isinstance(value, timedelta | np.timedelta64)


def as_number(value: Any) -> float:
    """Return a cell as a float, or NaN if it is blank. Durations and dates become seconds.

    Raises ValueError or TypeError for anything else.
    """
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
    if isinstance(value, str) and not value.isascii():
        value = value.translate(_ASCII_MARKS)
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def is_number(value: object) -> bool:
    """Return whether `as_number` reads a cell that is not a boolean. Blank cells pass."""
    try:
        as_number(value)
    except (TypeError, ValueError):
        return False
    return not isinstance(value, bool | np.bool_)


class Amount(NamedTuple):
    """The possible values of a text such as $1,234.

    `readings` maps each decimal mark that suits the text to the value under that mark. `is_marked`
    says whether the text has a currency, a percent sign or an accountant's brackets.
    """

    readings: dict[str, float]
    is_marked: bool

    @property
    def is_ambiguous(self) -> bool:
        """Whether the two marks give different values, as they do for 1,234."""
        return len(set(self.readings.values())) > 1


def parse_amount(value: object) -> Amount:
    """Return every reading of a cell as an amount. A cell that is not an amount has none."""
    found = _AMOUNT.fullmatch(value.strip()) if isinstance(value, str) else None
    if not found:
        return Amount({}, False)
    signs = (found["before"] + found["between"] + found["after"]).replace(MINUS, "-")
    if signs not in ("", "+", "-", "()"):
        return Amount({}, False)
    readings = {}
    for mark, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(found["digits"]):
            whole = re.sub(r"\D", "", digits["whole"])
            size = float(f"{whole}.{digits['fraction'] or 0}")
            readings[mark] = -size if signs in ("-", "()") else size
    return Amount(readings, bool(found["currency"] or found["unit"] or signs == "()"))


def decimal_mark_of(texts: Counter[str]) -> DecimalMark | None:
    """Decide a column's decimal mark from its texts and their counts. None if they do not tell.

    A comma is taken only from amounts with a sign of money: a bare 1,5 may be a list or a code.
    """
    votes = Counter[str]()
    is_money = False
    for text, count in texts.items():
        readings, is_marked = parse_amount(text)
        is_money |= is_marked
        marks = list(readings)
        if marks == ["."] or (marks == [","] and is_marked):
            votes[marks[0]] += count
    if votes[","] > votes["."]:
        return ","
    return "." if votes["."] or is_money else None


def rounded_down(numbers: np.ndarray | float) -> np.ndarray:
    """Round thresholds down to float32. Every float32 then compares with them as it did before."""
    nearest = np.asarray(numbers, np.float32)
    is_above = nearest.astype(np.float64) > numbers
    return np.where(is_above, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def coarser_step(numbers: np.ndarray, median: float) -> float:
    """Return the precision, such as 0.01, to which another export might round these numbers.

    An export may keep only two decimals, or three significant digits if the `median` is below 1.
    The result is 0 if the numbers are already that round.
    """
    decimals = int(np.clip(2 - np.floor(np.log10(abs(median))), 2, 30)) if median else 30
    is_finer = not np.allclose(numbers, numbers.round(decimals), rtol=FLOAT32_NOISE, atol=0)
    return 10.0**-decimals if is_finer else 0.0
