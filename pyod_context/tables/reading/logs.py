"""The readers for text logs, which `data.open_data` picks.

`Pattern` matches each line with a regular expression: the user's own, or in its subclasses that of
Apache or syslog. `Zeek` and `W3c` read logs that name their fields in directives, the lines that
start with "#". Times become ISO 8601 text, except under the user's own pattern.

A line that does not parse may continue the event above it, as a stack trace does. Any other is
damaged. If damaged lines are rare, each stays as a row whose cells are missing but for its text.
"""

import re
from abc import abstractmethod
from calendar import isleap
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables.dates import first_month
from pyod_context.tables.errors import quoted, warn
from pyod_context.tables.frames import refuse_repeated
from pyod_context.tables.reading.files import MAX_ROW_BYTES, TOO_LONG
from pyod_context.tables.reading.rows import Block, Damage, NumberedRows, RowReader, blocks_of

_MONTHS = "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"

_QUOTED = r'(?>[^"]*+(?<!\\)|(?:[^"\\]++|\\.)*+)'
"""Matches the text in quotes. The first branch, for text without escaped quotes, is the faster."""

APACHE = re.compile(
    rf"""(?:(?:(?P<host>[^ ]++)(?<!,)\ (?=[^ -][^ ]*+\ -\ (?!\[)))?  # The vhost formats start so.
        (?P<ip>[^ ]++)\ [^ ]++\ (?P<user>(?!-\ (?!\[))(?:[^ ]++|\ (?!\[))*+)\ )?
    \[(?P<time>\d\d/(?:{"|".join(_MONTHS)})/\d{{4}}:\d\d:\d\d:\d\d\ [+-]\d{{4}})\]
    (?(ip)|\ (?P<_client>[^ ]++)\ (?P<tls>[^ ]++)\ (?P<cipher>[^ ]++))  # Apache's ssl_request_log.
    \ "(?:(?P<method>[A-Z_-]++)\ )?  # A probe's request may be any bytes. They are its url.
    (?P<url>(?:[^"\\ ]++|\\.|\ (?!HTTP/[\d.]++"))*+)(?:\ (?P<protocol>HTTP/[\d.]++))?"
    (?(ip)\ (?P<status>\d{{3}}|-))\ (?P<bytes>\d++|-)
    (?:\ "(?P<referer>{_QUOTED})"\ "(?P<agent>{_QUOTED})"
        (?:\ "(?P<forwarded_for>-|[\da-fA-F]*+[.:][\da-fA-F]*+[.:]{_QUOTED}|unknown{_QUOTED})"
        | \ (?P<bytes_in>\d++)\ (?P<bytes_out>\d++)(?!\S))?)?
    # Further fields are kept. A request among them means that two lines have run together.
    (?:\ (?(agent)|(?!"))(?!.*\]\ ")(?P<extra>\S.*+))?\ *+""",
    re.VERBOSE | re.ASCII,
)
SYSLOG = re.compile(
    rf"""(?:<\d{{1,3}}>(?P<_rfc5424>1\ )?)?
    (?P<time>(?:{"|".join(_MONTHS)})\ {{1,2}}\d\d?\ \d\d:\d\d:\d\d(?:\.\d++)?
        | \d{{4}}-\d\d-\d\dT\S++ | (?(_rfc5424)-|(?!)))
    \ (?P<host>\S++)(?<!:)
    (?:\ (?P<program>(?(_rfc5424)\S++|[^\s:\[]++(?:(?:\ [^\s:\[]++){{1,4}}(?=\[\d++\](?::|\ \()))?))
        (?:(?(_rfc5424)\ |\[)(?P<pid>[^\s\]]++)(?(_rfc5424)|\]))?
        (?(_rfc5424)\ (?P<msgid>\S++)\ (?P<structured_data>-|(?:\[(?:[^\]"]++|"{_QUOTED}")*+\])++)
        | (?::|(?<=\])(?=\ \(.*?\):)))  # A note in brackets after the pid starts the message.
    | (?(_rfc5424)(?!)))
    (?:\ ?\ufeff?(?P<message>.*+))""",
    re.VERBOSE,
)

_JOURNAL_MARKER = re.compile(
    r"-- (Boot [\da-f]+|Reboot|No entries|(Logs begin|Journal begins) at .*) --|-- cursor: \S+"
)
"""Matches the lines that journalctl prints between events."""

_MAX_DAMAGED_SHARE = 0.1
"""The largest share of a log's rows that may be damaged. With more, it is in another format."""

_MAX_CONTINUED_SHARE = 0.2
"""The share of events above which continuations that are not indented deserve a warning.

So many are more likely to be events that the pattern fails to match.
"""

_MAX_STEP_MONTHS = 3
"""The most months between consecutive syslog lines for which the year may change.

A larger gap is assumed to stay in the same year, with a warning.
"""

_MAX_SPAN_MONTHS = 6
"""The longest log whose year a model remembers.

After a longer log, the month alone cannot tell whether a file is an old one or a new one.
"""


@dataclass
class _Events:
    """Consecutive events of a log, before they become columns.

    Attributes
    ----------
    numbers
        The number of each event's first line.
    groups
        The pattern's groups for each event. Those that took no part in the match are None.
    further
        The continuation lines, or the text of a damaged line, by the index of their event.
    open_line
        The first line of the last event, or "" if it is damaged and so cannot be continued.
    last_size
        The number of characters in the last event's further lines.
    """

    numbers: list[int] = field(default_factory=list)
    groups: list[Any] = field(default_factory=list)
    further: dict[int, list[str]] = field(default_factory=dict)
    open_line: str = ""
    last_size: int = 0

    def add(self, number: int, groups: tuple[str | None, ...], open_line: str) -> None:
        self.numbers.append(number)
        self.groups.append(groups)
        self.open_line = open_line
        self.last_size = 0

    def extend_last(self, line: str) -> int:
        """Add a further line to the last event, and return the size of all its further lines."""
        self.further.setdefault(len(self.numbers) - 1, []).append(line)
        self.last_size += len(line)
        return self.last_size


class Pattern(RowReader):
    """Reads a log with a regular expression for a whole line. Each named group is a column."""

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.options.pattern or "")

    @cached_property
    def names(self) -> list[str]:
        return [*self.pattern.groupindex]

    @property
    def text_column(self) -> str:
        """The column that holds a damaged line, or the further lines of an event."""
        return [*self.pattern.groupindex][-1]

    def blocks(self) -> Iterator[Block]:
        damage = Damage(_MAX_DAMAGED_SHARE)
        return damage.checked(self._blocks(damage))

    def _blocks(self, damage: Damage) -> Iterator[Block]:
        """Match every line, and yield the events of each chunk of the file as a block."""
        match = self.pattern.fullmatch
        events = _Events()
        n_events = 0
        doubtful = Damage(_MAX_CONTINUED_SHARE)
        for first, chunk in self.file.chunks(self.options.encoding):
            numbers, lines = self._lines_in(first, chunk)
            matches = [found and found.groups() for found in map(match, lines)]
            is_regular = None not in matches
            is_new_chunk = True
            for number, line, groups in zip(numbers, lines, matches, strict=True):
                if groups is None and self._is_marker(line):
                    continue
                if groups is None and events.open_line and self._continues(events.open_line, line):
                    if len(events.numbers) - 1 not in events.further and not line[0].isspace():
                        doubtful.add(f"{self.at(number)} {self._mismatch()}")
                    if events.extend_last(line) > MAX_ROW_BYTES:
                        raise ValueError(f"{self.at(events.numbers[-1])}: {TOO_LONG}")
                    continue
                # The last chunk's events are complete only now that another event starts.
                if is_new_chunk and events.numbers:
                    n_events += len(events.numbers)
                    yield self._block(events)
                    events = _Events()
                is_new_chunk = False
                if is_regular:
                    events = _Events([*numbers], matches, open_line=lines[-1])
                    break
                events.add(number, groups or (None,) * self.pattern.groups, line if groups else "")
                if groups is None:
                    damage.add(f"{self.at(number)}: {quoted(line)} {self._mismatch()}")
                    events.extend_last(line)
        if events.numbers:
            n_events += len(events.numbers)
            yield self._block(events)
        if doubtful.count > max(1, doubtful.max_share * n_events):
            warn(
                f"{doubtful.first} Such lines are joined to the event above them, in "
                f"{doubtful.count:,} of {n_events:,} events."
            )

    def _block(self, events: _Events) -> Block:
        """Return events as columns, with their further lines added to the `text_column`."""
        kind = pa.struct((str(number), pa.string()) for number in range(self.pattern.groups))
        groups = pa.array(events.groups, kind)
        columns = {name: groups.field(n - 1) for name, n in self.pattern.groupindex.items()}
        if events.further:
            texts = columns[self.text_column].to_pylist()
            for index, lines in events.further.items():
                texts[index] = "\n".join([texts[index] or "", *lines])
            columns[self.text_column] = pa.array(texts, pa.string())
        tidied = self._tidied(columns).items()
        return Block(events.numbers, {n: c.fill_null("") if c.null_count else c for n, c in tidied})

    def _tidied(self, groups: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Return the columns of a block, given each named group of the pattern."""
        return groups

    def _continues(self, previous: str, line: str) -> bool:
        """Return whether a line that does not match belongs to the event that starts as `previous`.

        It does if that event ends in free text, unless the line starts as an event does.
        """
        longer = self.pattern.fullmatch(f"{previous} and, more")
        if not (longer and (longer[self.text_column] or "").endswith("and, more")):
            return False
        start = re.sub(r"\d", "0", line[:4])
        return line[0].isspace() or not re.sub(r"\d", "0", previous[:4]).startswith(start)

    def _is_marker(self, line: str) -> bool:
        """Return whether the format defines this line as something other than an event."""
        return False

    def _is_row(self, line: str) -> bool:
        return bool(self.pattern.fullmatch(line))

    def _mismatch(self) -> str:
        """Return the end of the error message for a line that does not match."""
        return "does not match --pattern, which must cover the whole line."


class Apache(Pattern):
    """Reads the stock access logs of Apache and nginx. A dash is missing, or 0 in `bytes`."""

    pattern = APACHE
    text_column = "url"
    common: ClassVar = (
        *("ip", "user", "time", "method", "url"),
        *("protocol", "status", "bytes", "referer", "agent"),
    )
    """The columns of every access log. The pattern's other groups are columns where they occur."""

    @cached_property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self.common, *self._survey[0]])]

    def _tidied(self, groups: dict[str, pa.Array]) -> dict[str, pa.Array]:
        groups["ip"] = pc.coalesce(groups["ip"], groups.pop("_client"))
        groups["time"] = _web_time_as_iso(groups["time"])
        return {
            name: _without_dashes(cells, "0" if name == "bytes" else "")
            for name, cells in groups.items()
            if name in self.common or cells.null_count < len(cells)
        }

    def _continues(self, previous: str, line: str) -> bool:
        return False

    def _mismatch(self) -> str:
        return "is not in Apache's common or combined format. For another, pass --pattern."


class Syslog(Pattern):
    """Reads RFC 5424, and RFC 3164 with either its traditional times or ISO 8601 times.

    A traditional time, such as "Jan 5 14:30:00", has no year. So `options.year`, as "YYYY-MM",
    starts a twelve-month window that holds the file's first line, and each later line is dated from
    the line before it. A month index here is `12 * year + month`, with January as month 0.
    """

    pattern = SYSLOG
    common: ClassVar = "time", "host", "program", "pid", "message"
    """The columns of all syslog. RFC 5424 adds `msgid` and `structured_data` where they occur."""

    @cached_property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self.common, *self._survey[0]])]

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
        times = (table["time"] for reader in readers for table in reader.tables())
        starts = (pc.utf8_slice_codeunits(cells, 0, 7).unique().to_pylist() for cells in times)
        months = set[str]().union(*starts) - {""}
        indices = [int(month[:4]) * 12 + int(month[5:]) - 1 for month in months]
        if not indices or max(indices) - min(indices) > _MAX_SPAN_MONTHS:
            return None
        year, month = divmod(min(*indices, max(indices) - _MAX_STEP_MONTHS), 12)
        return f"{year}-{month + 1:02}"

    def blocks(self) -> Iterator[Block]:
        index = None
        for numbers, columns in super().blocks():
            times = columns["time"].to_pylist()
            for row, time in enumerate(times):
                if time[:3] in _MONTHS:
                    name, day, clock = time.split()
                    index = self._month_index(numbers[row], _MONTHS.index(name), index)
                    year, month = divmod(index, 12)
                    if (name, day) == ("Feb", "29") and not isleap(year):
                        place = self.at(numbers[row])
                        raise ValueError(f"{place}: {year} has no Feb 29. Check --year.")
                    times[row] = f"{year}-{month + 1:02}-{day:0>2}T{clock}"
            yield Block(numbers, {**columns, "time": pa.array(times, pa.string())})

    def _tidied(self, groups: dict[str, pa.Array]) -> dict[str, pa.Array]:
        del groups["_rfc5424"]
        return {
            name: cells if name == "message" else _without_dashes(cells)
            for name, cells in groups.items()
            if name in self.common or cells.null_count < len(cells)
        }

    def _is_marker(self, line: str) -> bool:
        return bool(_JOURNAL_MARKER.fullmatch(line))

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
        with closing(self.lines()) as lines:
            events = (self.pattern.fullmatch(line) for _, line in lines)
            name = next((found["time"][:3] for found in events if found), "")
        return [_MONTHS.index(name) + 1] if name in _MONTHS else []

    def _mismatch(self) -> str:
        return "is not syslog, by RFC 3164 or 5424. For another format, pass --pattern."


def _without_dashes(cells: pa.Array, replacement: str = "") -> pa.Array:
    """Return the cells with `replacement` for each that is only a dash."""
    is_dash = pc.equal(cells, "-")
    return pc.if_else(is_dash, replacement, cells) if is_dash.true_count else cells


def _web_time_as_iso(times: pa.Array) -> pa.Array:
    """Rewrite times such as 05/Jan/2026:14:30:00 +0100 as 2026-01-05T14:30:00+01:00."""
    spans = (0, 2), (3, 6), (7, 11), (12, 20), (21, 24), (24, 26)
    day, name, year, clock, hours, minutes = (
        pc.binary_slice(times.view(pa.binary()), *span).view(pa.string()) for span in spans
    )
    months = pa.array([f"-{number:02}-" for number in range(1, 13)])
    month = months.take(pc.index_in(name, pa.array(_MONTHS)))
    return pc.binary_join_element_wise(year, month, day, "T", clock, hours, ":", minutes, "")


_UNIX_TIME = re.compile(r"-?\d{1,12}(\.\d{1,9})?(e[-+]?\d\d?)?", re.ASCII)
_STRING = re.compile(r'"(?:[^"]++|"")*+"')
_W3C_CELL = re.compile(rf"{_STRING.pattern}(?!\S)|\S++")


class _DirectiveLog(RowReader):
    """A log whose fields are named by a directive.

    The directive may come again anywhere with other fields, as it does after a restart.
    """

    def blocks(self) -> Iterator[Block]:
        damage = Damage(_MAX_DAMAGED_SHARE)
        return damage.checked(blocks_of(self._rows(damage)))

    @abstractmethod
    def _rows(self, damage: Damage) -> NumberedRows:
        """Yield each row with its line number. A damaged line's text is in its last field."""

    def _as_row(self, number: int, names: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
        """Return the cells of line `number` by field name. Raises if their counts differ."""
        if not names:
            raise ValueError(f"{self.at(number)}: no line above it names the fields.")
        if len(cells) != len(names):
            raise ValueError(f"{self.at(number)}: Expected {len(names)} fields, got {len(cells)}.")
        return dict(zip(names, cells, strict=True))


class Zeek(_DirectiveLog):
    """Reads Zeek's tab-separated logs. Fields of the type "time" become ISO 8601 times in UTC."""

    def _rows(self, damage: Damage) -> NumberedRows:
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
                names = directives["fields"]
                try:
                    row = self._as_row(number, names, cells)
                    for name, kind in zip(names, directives["types"], strict=False):
                        if kind == "time" and row[name]:
                            row[name] = self._iso_time(number, row[name])
                except ValueError as error:
                    if not names:
                        raise
                    damage.add(str(error))
                    row = dict.fromkeys(names, "") | {names[-1]: line}
                yield number, row

    def _iso_time(self, number: int, seconds: str) -> str:
        if _UNIX_TIME.fullmatch(seconds):
            with suppress(OverflowError):
                since = timedelta(microseconds=int(Decimal(seconds) * 10**6))
                return (datetime(1970, 1, 1, tzinfo=UTC) + since).isoformat()
        raise ValueError(f"{self.at(number)}: {quoted(seconds)} is not a Unix time.")


class W3c(_DirectiveLog):
    """Reads the W3C extended format of IIS and CloudFront. Date and time become one `time`, in UTC.

    The Windows firewall declares "#Time Format: Local", and its times get no zone.
    Rows without a date field take the date of the last #Date directive, which advances at midnight.
    """

    def _rows(self, damage: Damage) -> NumberedRows:
        zone = "Z"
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
                    elif directive.lower() == "#time format":
                        zone = "" if text.strip().lower() == "local" else "Z"
                    continue
                cells = line.split("\t" if "\t" in line else None)
                if len(cells) != len(names):  # A string in quotes may have spaces.
                    cells = _W3C_CELL.findall(line)
                try:
                    row = self._as_row(number, names, [*map(_unquoted, cells)])
                except ValueError as error:
                    if not names:
                        raise
                    damage.add(str(error))
                    yield number, {names[-1]: line}
                    continue
                if "time" in row:
                    if date and "date" not in row and "" < row["time"] < "06" and last_time > "18":
                        date = str(np.datetime64(date) + 1)  # Past midnight.
                    day = row.pop("date", date)
                    last_time = row["time"] or last_time
                    row["time"] = (
                        f"{day}T{row['time']}{zone}" if day and row["time"] else row["time"]
                    )
                yield number, row


def _unquoted(cell: str) -> str:
    """Return a W3C cell without its quotes. A bare dash is a missing value."""
    if _STRING.fullmatch(cell):
        return cell[1:-1].replace('""', '"')
    return "" if cell == "-" else cell
