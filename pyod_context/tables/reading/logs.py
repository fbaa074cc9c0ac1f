"""The readers for text logs, which `data.open_data` picks.

`Pattern` matches each line with a regular expression: the user's own, or in its subclasses that of
Apache or syslog. `Zeek` and `W3c` read logs that name their fields in directives, the lines that
start with "#". Times become ISO 8601 text, except under the user's own pattern.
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
from pyod_context.tables.reading.rows import NumberedRows, RowReader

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

_MAX_STEP_MONTHS = 3
"""The most months between consecutive syslog lines for which the year may change.

A larger gap is assumed to stay in the same year, with a warning.
"""

_MAX_SPAN_MONTHS = 6
"""The longest log whose year a model remembers.

After a longer log, the month alone cannot tell whether a file is an old one or a new one.
"""


class Pattern(RowReader):
    """Reads a log with a regular expression for a whole line. Each named group is a column."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.options.pattern or "")

    @cached_property
    def names(self) -> list[str]:
        return [*self.pattern.groupindex]

    def rows(self) -> NumberedRows:
        with closing(self.lines()) as lines:
            for number, line in lines:
                found = self.pattern.fullmatch(line)
                if not found:
                    raise ValueError(f"{self.at(number)}: {quoted(line)} {self._mismatch()}")
                yield number, found.groupdict("")

    def _is_row(self, line: str) -> bool:
        return bool(self.pattern.fullmatch(line))

    def _mismatch(self) -> str:
        """Return the end of the error message for a line that does not match."""
        return "does not match --pattern, which must cover the whole line."


class Apache(Pattern):
    """Reads the common and combined log formats. A dash is a missing value, or 0 in `bytes`."""

    pattern = APACHE

    def rows(self) -> NumberedRows:
        for number, found in super().rows():
            row = {name: cell for name, cell in found.items() if cell != "-"}
            t = row["time"]  # Such as 05/Jan/2026:14:30:00 +0100.
            month = _MONTHS.index(t[3:6]) + 1
            time = f"{t[7:11]}-{month:02}-{t[:2]}T{t[12:20]}{t[21:24]}:{t[24:]}"
            yield number, {"bytes": "0", **row, "time": time}

    def _mismatch(self) -> str:
        return "is not in Apache's common or combined format. For another, pass --pattern."


class Syslog(Pattern):
    """Reads RFC 5424, and RFC 3164 with either its traditional times or ISO 8601 times.

    A traditional time, such as "Jan 5 14:30:00", has no year. So `options.year`, as "YYYY-MM",
    starts a twelve-month window that holds the file's first line, and each later line is dated from
    the line before it. A month index here is `12 * year + month`, with January as month 0.
    """

    pattern = SYSLOG
    names = ["time", "host", "program", "pid", "message"]  # noqa: RUF012

    @classmethod
    def with_shared_window(cls, readers: Sequence[Self]) -> list[Self]:
        """Return the readers with one twelve-month window in which all of their files begin."""
        year = readers[0].options.year
        if year is None:
            return [*readers]
        if "-" in str(year):  # Already a window, such as one that a model remembers.
            for reader in readers:
                reader._warn_if_late_in_window()
            return [*readers]
        start = first_month([month for reader in readers for month in reader._first_month()])
        window = f"{year}-{start:02}"
        return [replace(r, options=replace(r.options, year=window)) for r in readers]

    @classmethod
    def next_window(cls, readers: Sequence[Self]) -> str | None:
        """Return the "YYYY-MM" that starts the window for later files, or None if it is unclear."""
        months = {row["time"][:7] for reader in readers for _, row in reader.rows()} - {""}
        indices = [int(month[:4]) * 12 + int(month[5:]) - 1 for month in months]
        if not indices or max(indices) - min(indices) > _MAX_SPAN_MONTHS:
            return None
        year, month = divmod(min(*indices, max(indices) - _MAX_STEP_MONTHS), 12)
        return f"{year}-{month + 1:02}"

    def rows(self) -> NumberedRows:
        index = None
        for number, found in super().rows():
            row = {n: cell for n, cell in found.items() if cell != "-" or n == "message"}
            time = row.get("time", "")
            if time[:3] in _MONTHS:
                name, day, clock = time.split()
                index = self._month_index(number, _MONTHS.index(name), index)
                year, month = divmod(index, 12)
                if (name, day) == ("Feb", "29") and not isleap(year):
                    raise ValueError(f"{self.at(number)}: {year} has no Feb 29. Check --year.")
                row["time"] = f"{year}-{month + 1:02}-{day:0>2}T{clock}"
            yield number, {"time": "", **row}

    def _month_index(self, number: int, month: int, previous: int | None) -> int:
        """Return the month index of line `number`, from its month and the previous line's index."""
        if previous is None:
            start = self._window_start(number)
            return start + (month - start) % 12
        step = (month - previous + 6) % 12 - 6
        if abs(step) <= _MAX_STEP_MONTHS:
            return previous + step
        warn(
            f"{self.file} leaps by months, such as at line {number}. That is taken for "
            f"{_MONTHS[month]} {previous // 12}. If the year turns there, split the file."
        )
        return previous // 12 * 12 + month

    def _warn_if_late_in_window(self) -> None:
        """Warn if the file begins near the end of the window, since it may be a year older."""
        for month in self._first_month():
            index = self._month_index(1, month - 1, None)
            if index - self._window_start(1) >= 12 - _MAX_STEP_MONTHS:
                when = f"{_MONTHS[month - 1]} {index // 12}"
                warn(f"{self.file} is taken to begin in {when}. If it does not, pass --year.")

    def _window_start(self, number: int) -> int:
        """Return the month index at which the window starts. `number` is the line for any error."""
        if self.options.year is None:
            raise ValueError(
                f"{self.at(number)}: its time has no year. Pass that of the first line in --year."
            )
        year, _, month = str(self.options.year).partition("-")
        return int(year) * 12 + int(month or 1) - 1

    def _first_month(self) -> list[int]:
        """Return [the first line's month, 1 to 12], or [] if its time is not traditional."""
        with closing(super().rows()) as rows:
            name = next((row["time"][:3] for _, row in rows), "")
        return [_MONTHS.index(name) + 1] if name in _MONTHS else []

    def _mismatch(self) -> str:
        return "is not syslog, by RFC 3164 or 5424. For another format, pass --pattern."


_UNIX_TIME = re.compile(r"\d{1,11}(\.\d{1,9})?", re.ASCII)
_STRING = re.compile(r'"(?:[^"]++|"")*+"')
_W3C_CELL = re.compile(rf"{_STRING.pattern}(?!\S)|\S++")


class _DirectiveLog(RowReader):
    """A log whose fields are named by a directive.

    The directive may come again anywhere with other fields, as it does after a restart.
    """

    def _as_row(self, number: int, names: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
        """Return the cells of line `number` by field name. Raises if their counts differ."""
        if not names:
            raise ValueError(f"{self.at(number)}: no line above it names the fields.")
        if len(cells) != len(names):
            raise ValueError(f"{self.at(number)}: Expected {len(names)} fields, got {len(cells)}.")
        return dict(zip(names, cells, strict=True))


class Zeek(_DirectiveLog):
    """Reads Zeek's tab-separated logs. Fields of the type "time" become ISO 8601 times in UTC."""

    def rows(self) -> NumberedRows:
        directives = {"fields": [], "types": [], "unset_field": ["-"], "empty_field": ["(empty)"]}
        with closing(self.lines()) as lines:
            for number, line in lines:
                cells = line.split("\t")
                if cells[0][:1] == "#" and (cells[0][1:] in directives or len(cells) <= 2):
                    directives[cells[0][1:]] = cells[1:]
                    refuse_repeated(directives["fields"])
                    continue
                missing = *directives["unset_field"], *directives["empty_field"]
                cells = ["" if cell in missing else cell for cell in cells]
                row = self._as_row(number, directives["fields"], cells)
                for name, kind in zip(directives["fields"], directives["types"], strict=False):
                    if kind == "time" and row[name]:
                        row[name] = self._iso_time(number, row[name])
                yield number, row

    def _iso_time(self, number: int, seconds: str) -> str:
        if not _UNIX_TIME.fullmatch(seconds):
            raise ValueError(f"{self.at(number)}: {quoted(seconds)} is not a Unix time.")
        since = timedelta(microseconds=int(Decimal(seconds) * 10**6))
        return (datetime(1970, 1, 1, tzinfo=UTC) + since).isoformat()


class W3c(_DirectiveLog):
    """Reads the W3C extended format of IIS and CloudFront. Date and time become one `time`, in UTC.

    Rows without a date field take the date of the last #Date directive, which advances at midnight.
    """

    def rows(self) -> NumberedRows:
        names: list[str] = []
        date = ""
        last_time = ""
        with closing(self.lines()) as lines:
            for number, line in lines:
                if line.startswith("#"):
                    directive, _, text = line.partition(":")
                    if directive.lower() == "#fields":
                        names = text.split()
                        refuse_repeated(names)
                    elif directive.lower() == "#date":
                        date = "".join(re.findall(r"^\s*(\d{4}-\d\d-\d\d)", text))
                        last_time = ""
                    continue
                cells = line.split("\t" if "\t" in line else None)
                if len(cells) != len(names):  # A string in quotes may have spaces.
                    cells = _W3C_CELL.findall(line)
                row = self._as_row(number, names, [*map(_unquoted, cells)])
                if "time" in row:
                    if date and "date" not in row and "" < row["time"] < "06" and last_time > "18":
                        date = str(np.datetime64(date) + 1)  # Past midnight.
                    day = row.pop("date", date)
                    last_time = row["time"] or last_time
                    row["time"] = f"{day}T{row['time']}Z" if day and row["time"] else row["time"]
                yield number, row


def _unquoted(cell: str) -> str:
    """Return a W3C cell without its quotes. A bare dash is a missing value."""
    if _STRING.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return "" if cell == "-" else cell
