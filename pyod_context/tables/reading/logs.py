"""Logs in which one regular expression reads each line: the user's own, Apache's and syslog's.

Logs that name their fields in lines that start with #: Zeek's, and the W3C's extended format.

Such a line may come again anywhere, with other fields, as it does after a restart.
"""

import re
from calendar import isleap
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Self

import numpy as np

from pyod_context.tables.dates import first_month
from pyod_context.tables.errors import quoted, warn
from pyod_context.tables.frames import refuse_repeated
from pyod_context.tables.reading.rows import Numbered, RowReader

_MONTHS = "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"

_QUOTED = r'(?:[^"\\]++|\\.)*+'
APACHE = re.compile(
    rf"""(?P<ip>\S++)\ \S++
    \ (?P<user>(?!-\ (?!\[))(?:[^ ]++|\ (?!\[))*+)
    \ \[(?P<time>\d\d/(?:{"|".join(_MONTHS)})/\d{{4}}:\d\d:\d\d:\d\d\ [+-]\d{{4}})\]
    \ "(?:(?P<method>[A-Z_-]++)\ )?  # A probe's request may be any bytes. They are its url.
    (?P<url>(?:[^"\\ ]++|\\.|\ (?!HTTP/[\d.]++"))*+)(?:\ (?P<protocol>HTTP/[\d.]++))?"
    \ (?P<status>\d{{3}}|-)\ (?P<bytes>\d++|-)
    (?:\ "(?P<referer>{_QUOTED})"\ "(?P<agent>{_QUOTED})")?\ *+""",
    re.VERBOSE,
)
SYSLOG = re.compile(
    rf"""(?:<\d{{1,3}}>(?P<_rfc5424>1\ )?)?
    (?P<time>(?:{"|".join(_MONTHS)})\ {{1,2}}\d\d?\ \d\d:\d\d:\d\d(?:\.\d++)?
        | \d{{4}}-\d\d-\d\dT\S++ | (?(_rfc5424)-|(?!)))
    \ (?P<host>\S++)(?<!:)
    (?:\ (?P<program>(?(_rfc5424)\S++|[^\s:\[]++))
        (?:(?(_rfc5424)\ |\[)(?P<pid>[^\s\]]++)(?(_rfc5424)|\]))?
        (?(_rfc5424)\ \S++\ (?:-|(?:\[(?:[^\]"]++|"{_QUOTED}")*+\])++)|:)
    | (?(_rfc5424)(?!)))
    (?:\ ?\ufeff?(?P<message>.*+))""",
    re.VERBOSE,
)

_NEAR_MONTHS = 3
"""The year turns between two lines that are no further apart. A longer leap gets a warning."""

_MOST_MONTHS = 6
"""After a longer log, a month alone no longer tells whether a file is an old one or a new one."""


class Pattern(RowReader):
    """Each named group is a column."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.options.pattern or "")

    @cached_property
    def names(self) -> list[str]:
        return [*self.pattern.groupindex]

    def rows(self) -> Numbered:
        with closing(self.lines()) as lines:
            for number, line in lines:
                if not (found := self.pattern.fullmatch(line)):
                    raise ValueError(f"{self.at(number)}: {quoted(line)} {self._mismatch()}")
                yield number, found.groupdict("")

    def _is_row(self, line: str) -> bool:
        return bool(self.pattern.fullmatch(line))

    def _mismatch(self) -> str:
        return "does not match --pattern, which must cover the whole line."


class Apache(Pattern):
    """The common and the combined format. A dash is missing, or no bytes."""

    pattern = APACHE

    def rows(self) -> Numbered:
        for number, found in super().rows():
            row = {name: cell for name, cell in found.items() if cell != "-"}
            t = row["time"]
            time = f"{t[7:11]}-{_MONTHS.index(t[3:6]) + 1:02}-{t[:2]}T{t[12:20]}{t[21:24]}:{t[24:]}"
            yield number, {"bytes": "0", **row, "time": time}

    def _mismatch(self) -> str:
        return "is not in Apache's common or combined format. For another, pass --pattern."


class Syslog(Pattern):
    """RFC 5424, and RFC 3164 with its own times or ISO 8601's. Its own have no year."""

    pattern = SYSLOG
    names = ["time", "host", "program", "pid", "message"]  # noqa: RUF012

    @classmethod
    def dated(cls, parts: Sequence[Self]) -> list[Self]:
        """With the twelve months in which all of these files begin, as their one calendar."""
        year = parts[0].options.year
        if year is None or "-" in str(year):
            for part in parts if year else ():
                part._warn_if_far()
            return [*parts]
        start = first_month([month for part in parts for month in part._first_month()])
        return [replace(p, options=replace(p.options, year=f"{year}-{start:02}")) for p in parts]

    @classmethod
    def next_year(cls, parts: Sequence[Self]) -> str | None:
        """The twelve months in which the next files will begin, if these files can tell."""
        months = {row["time"][:7] for part in parts for _, row in part.rows()} - {""}
        counts = [int(month[:4]) * 12 + int(month[5:]) - 1 for month in months]
        if not counts or max(counts) - min(counts) > _MOST_MONTHS:
            return None
        year, month = divmod(min(*counts, max(counts) - _NEAR_MONTHS), 12)
        return f"{year}-{month + 1:02}"

    def rows(self) -> Numbered:
        count = None
        for number, found in super().rows():
            row = {n: cell for n, cell in found.items() if cell != "-" or n == "message"}
            if (time := row.get("time", ""))[:3] in _MONTHS:
                name, day, clock = time.split()
                count = self._months(number, _MONTHS.index(name), count)
                if (name, day) == ("Feb", "29") and not isleap(count // 12):
                    raise ValueError(
                        f"{self.at(number)}: {count // 12} has no Feb 29. Check --year."
                    )
                row["time"] = f"{count // 12}-{count % 12 + 1:02}-{day:0>2}T{clock}"
            yield number, {"time": "", **row}

    def _months(self, number: int, month: int, before: int | None) -> int:
        """Since the year 0, for a line in this `month` from 0, after one in the month `before`."""
        if before is None:
            return (start := self._start(number)) + (month - start) % 12
        if abs(step := (month - before + 6) % 12 - 6) <= _NEAR_MONTHS:
            return before + step
        warn(
            f"{self.file} leaps by months, such as at line {number}. That is taken for "
            f"{_MONTHS[month]} {before // 12}. If the year turns there, split the file."
        )
        return before // 12 * 12 + month

    def _warn_if_far(self) -> None:
        """Near the end of its twelve months, a file may as well be an old one."""
        for month in self._first_month():
            if (count := self._months(1, month - 1, None)) - self._start(1) >= 12 - _NEAR_MONTHS:
                when = f"{_MONTHS[month - 1]} {count // 12}"
                warn(f"{self.file} is taken to begin in {when}. If it does not, pass --year.")

    def _start(self, number: int) -> int:
        """In months since the year 0."""
        if self.options.year is None:
            raise ValueError(
                f"{self.at(number)}: its time has no year. Pass that of the first line in --year."
            )
        year, _, month = str(self.options.year).partition("-")
        return int(year) * 12 + int(month or 1) - 1

    def _first_month(self) -> list[int]:
        with closing(super().rows()) as rows:
            name = next((row["time"][:3] for _, row in rows), "")
        return [_MONTHS.index(name) + 1] if name in _MONTHS else []

    def _mismatch(self) -> str:
        return "is not syslog, by RFC 3164 or 5424. For another format, pass --pattern."


_UNIX_TIME = re.compile(r"\d{1,11}(\.\d{1,9})?", re.ASCII)
_STRING = re.compile(r'"(?:[^"]++|"")*+"')
_W3C_CELL = re.compile(rf"{_STRING.pattern}(?!\S)|\S++")


class _Directed(RowReader):
    def _paired(self, number: int, names: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
        if not names:
            raise ValueError(f"{self.at(number)}: no line above it names the fields.")
        if len(cells) != len(names):
            raise ValueError(f"{self.at(number)}: Expected {len(names)} fields, got {len(cells)}.")
        return dict(zip(names, cells, strict=True))


class Zeek(_Directed):
    """Separated by tabs. A field of the type time becomes an instant."""

    def rows(self) -> Numbered:
        said = {"fields": [], "types": [], "unset_field": ["-"], "empty_field": ["(empty)"]}
        with closing(self.lines()) as lines:
            for number, line in lines:
                cells = line.split("\t")
                if cells[0][:1] == "#" and (cells[0][1:] in said or len(cells) <= 2):
                    said[cells[0][1:]] = cells[1:]
                    refuse_repeated(said["fields"])
                    continue
                gaps = *said["unset_field"], *said["empty_field"]
                row = self._paired(number, said["fields"], [c * (c not in gaps) for c in cells])
                for name, kind in zip(said["fields"], said["types"], strict=False):
                    if kind == "time" and row[name]:
                        row[name] = self._instant(number, row[name])
                yield number, row

    def _instant(self, number: int, seconds: str) -> str:
        if not _UNIX_TIME.fullmatch(seconds):
            raise ValueError(f"{self.at(number)}: {quoted(seconds)} is not a Unix time.")
        since = timedelta(microseconds=int(Decimal(seconds) * 10**6))
        return (datetime(1970, 1, 1, tzinfo=UTC) + since).isoformat()


class W3c(_Directed):
    """As IIS and CloudFront write it. Its date and time are in UTC, and become one column."""

    def rows(self) -> Numbered:
        names, date, clock = list[str](), "", ""
        with closing(self.lines()) as lines:
            for number, line in lines:
                if line.startswith("#"):
                    directive, _, text = line.partition(":")
                    if directive.lower() == "#fields":
                        refuse_repeated(names := text.split())
                    elif directive.lower() == "#date":
                        date, clock = "".join(re.findall(r"^\s*(\d{4}-\d\d-\d\d)", text)), ""
                    continue
                cells = line.split("\t" if "\t" in line else None)
                if len(cells) != len(names):  # A string in quotes may have spaces.
                    cells = _W3C_CELL.findall(line)
                row = self._paired(number, names, [*map(_unquoted, cells)])
                if "time" in row:
                    if date and "date" not in row and "" < row["time"] < "06" and clock > "18":
                        date = str(np.datetime64(date) + 1)  # Past midnight.
                    day, clock = row.pop("date", date), row["time"] or clock
                    row["time"] = f"{day}T{row['time']}Z" if day and row["time"] else row["time"]
                yield number, row


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _STRING.fullmatch(cell) else cell * (cell != "-")
