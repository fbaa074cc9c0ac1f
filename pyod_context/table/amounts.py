"""Read amounts as banks and spreadsheets write them, such as $1,234.50, (12.00) or 7.5%.

A currency or percent sign is dropped, so 7.5% is 7.5. Brackets or a final minus make an amount
negative. Whether a comma is the decimal mark is decided once for a column, by `decimal_mark_of`.
"""

import re
from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

from pyod_context.table.values import MINUS

DecimalMark: TypeAlias = Literal[".", ","]

_SIGN = r"[$£¥฿\u20a0-\u20bf]"
_CODE = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK"
_AMOUNT = re.compile(
    rf"""(?P<before>[-+({MINUS}]?)\s?
    (?P<currency>{_SIGN}|[A-Z]{{1,2}}\$|kr\.?|{_CODE})?\s?
    (?P<between>[-+({MINUS}]?)
    (?P<digits>\d[\d.,'\u2019\s]*\d|\d|[.,]\d+)
    \s?(?P<unit>%|{_SIGN}|kr\.|{_CODE})?
    (?P<after>[)-]?)""",
    re.VERBOSE,
)
_DIGITS = {
    mark: re.compile(
        rf"""(?P<whole>\d*
            | [1-9]\d{{0,2}}(?P<group>[{other}'\u2019\s])(\d{{{least},3}}(?P=group))*\d{{3}})
        ([{mark}](?P<fraction>\d+))?""",
        re.VERBOSE,
    )
    for mark, other, least in ((".", ",", 2), (",", ".", 3))
}
"""For each decimal mark, a number's digits. Groups of two allow for India's lakhs."""


class Amount(NamedTuple):
    """A text's value under each decimal mark that suits it, and whether it has a sign of money."""

    readings: dict[str, float]
    is_marked: bool

    @property
    def is_ambiguous(self) -> bool:
        """Whether the two marks give different values, as they do for 1,234."""
        return len(set(self.readings.values())) > 1


def parse_amount(value: object) -> Amount:
    """Return every reading of a cell. A cell that is no amount has none."""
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
    votes, is_money = Counter[str](), False
    for text, count in texts.items():
        readings, is_marked = parse_amount(text)
        is_money |= is_marked
        if [*readings] == ["."] or ([*readings] == [","] and is_marked):
            votes[next(iter(readings))] += count
    if votes[","] > votes["."]:
        return ","
    return "." if votes["."] or is_money else None
