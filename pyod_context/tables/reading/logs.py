"""The readers for logs whose lines follow a pattern, which `data.open_data` picks.

`Pattern` matches each line with a regular expression: the user's own, or in its subclasses that of
Apache or syslog. Times become ISO 8601 text, except under the user's own pattern.

A line that does not parse may continue the event above it, as a stack trace does. Any other is
damaged. If damaged lines are rare, each stays as a row whose cells are missing but for its text.
"""

import re
from calendar import isleap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from io import StringIO
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables.arrow_text import nth, replaced
from pyod_context.tables.dates import first_month, rewrite_as_iso
from pyod_context.tables.errors import quoted, warn
from pyod_context.tables.reading.files import MAX_ROW_BYTES, TOO_LONG
from pyod_context.tables.reading.rows import Block, Damage, RowReader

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
_PLAIN_APACHE = (
    rf'^[^ "]+ - [^ "]+ \[\d\d/(?:{"|".join(_MONTHS)})/\d{{4}}:\d\d:\d\d:\d\d [+-]\d{{4}}\] '
    r'"[A-Z]+ [^ "\\]+ HTTP/[\d.]+" \d{3} (\d+|-)'
    r'( "[^"\\]*" "[^"\\]*"( "(-|\d+\.\d+\.[\d., ]*)")?)?$'
)
"""Matches the usual lines among those of `APACHE`, whose fields quotes and spaces alone delimit."""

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

_PLAIN_SYSLOG = (
    rf"^(?:(?:{'|'.join(_MONTHS)}) [ \d]\d \d\d:\d\d:\d\d|\d{{4}}-\d\d-\d\dT[\d:.+Z-]{{8,}}) "
    r"[\w.-]+ [\w./()-]+(?:\[\d+\])?: [^\x{FEFF}]"
)
"""Matches the usual lines among those of `SYSLOG`, whose fields spaces and brackets delimit."""

_TRADITIONAL_TIME_BYTES = len("Jan  5 14:30:00")

_JOURNAL_MARKER = re.compile(
    r"-- (Boot [\da-f]+|Reboot|No entries|(Logs begin|Journal begins) at .*) --|-- cursor: \S+"
)
"""Matches the lines that journalctl prints between events."""

MAX_DAMAGED_SHARE = 0.1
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


class Pattern(RowReader):
    """Reads a log with a regular expression for a whole line. Each named group is a column."""

    plain: ClassVar[str | None] = None
    """Matches the usual lines of a known format. `_split` finds their groups, and much faster."""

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
        damage = Damage(MAX_DAMAGED_SHARE)
        return damage.checked(self._blocks(damage))

    def _blocks(self, damage: Damage) -> Iterator[Block]:
        """Match every line, and yield the events of each block of lines.

        A block is held until the next event starts, since its last event may still be continued.
        """
        held = None
        further = defaultdict[int, StringIO](StringIO)  # By the number of the event's first line.
        start, opening = 0, ""  # The latest event's first line. A damaged one cannot be continued.
        doubtful = Damage(_MAX_CONTINUED_SHARE)
        n_events = 0
        for numbers, lines in self.lines():
            groups = self._match(lines)
            is_matched = np.asarray(groups.is_valid())
            is_event = is_matched.copy()
            for row in np.flatnonzero(~is_matched).tolist():
                if row and is_matched[row - 1]:
                    start, opening = numbers[row - 1], lines[row - 1].as_py()
                line = lines[row].as_py()
                if self._is_marker(line):
                    continue
                if not (opening and self._continues(opening, line)):
                    damage.add(f"{self.at(numbers[row])}: {quoted(line)} {self._mismatch()}")
                    start, opening = numbers[row], ""
                    is_event[row] = True
                elif start not in further and not line[0].isspace():
                    doubtful.add(f"{self.at(numbers[row])} {self._mismatch()}")
                further[start].write(f"\n{line}")
                if further[start].tell() > MAX_ROW_BYTES:
                    raise ValueError(f"{self.at(start)}: {TOO_LONG}")
            if is_matched[-1]:
                start, opening = numbers[-1], lines[-1].as_py()
            if is_event.any():
                if held:
                    yield self._block(*held, further)
                held = numbers[is_event], groups if is_event.all() else groups.filter(is_event)
                n_events += int(is_event.sum())
        if held:
            yield self._block(*held, further)
        if doubtful.count > max(1, doubtful.max_share * n_events):
            warn(
                f"{doubtful.first} Such lines are joined to the event above them, in "
                f"{doubtful.count:,} of {n_events:,} events."
            )

    def _match(self, lines: pa.Array) -> pa.StructArray:
        """Return the pattern's groups for each line, or null for a line that does not match."""
        if self.plain is None:
            return self._match_each(lines)
        rows = np.flatnonzero(pc.invert(pc.match_substring_regex(lines, self.plain)))
        others = self._match_each(lines.take(rows))
        if len(others) == len(lines):
            return others
        found = self._split(lines)
        absent = pa.nulls(len(lines), pa.string())
        columns = [found.get(field.name, absent) for field in others.type]
        return replaced(pa.StructArray.from_arrays(columns, fields=others.type), rows, others)

    def _split(self, lines: pa.Array) -> dict[str, pa.Array]:
        """Split lines at their delimiters, and return a column for each of the pattern's groups.

        The cells are valid only for lines that match `plain`. `_match` replaces the others.
        """
        raise NotImplementedError

    def _match_each(self, lines: pa.Array) -> pa.StructArray:
        """Return `_match(lines)`, by trying the pattern on one line after another."""
        names = {number: name for name, number in self.pattern.groupindex.items()}
        numbers = range(1, self.pattern.groups + 1)
        kind = pa.struct((names.get(number, str(number)), pa.string()) for number in numbers)
        matches = map(self.pattern.fullmatch, lines.to_numpy(zero_copy_only=False))
        return pa.array([found and found.groups() for found in matches], kind)

    def _block(
        self, numbers: np.ndarray, groups: pa.StructArray, further: dict[int, StringIO]
    ) -> Block:
        """Return events as columns. Their lines are moved from `further` to the `text_column`."""
        columns = {name: pc.struct_field(groups, name) for name in self.pattern.groupindex}
        texts = columns[self.text_column]
        rows = np.searchsorted(numbers, [number for number in further if number <= numbers[-1]])
        joined = [(texts[r].as_py() or "") + further.pop(numbers[r]).getvalue() for r in rows]
        columns[self.text_column] = replaced(texts, rows, pa.array(joined, pa.string()))
        tidied = self._tidied(columns).items()
        return Block(numbers, {n: c.fill_null("") if c.null_count else c for n, c in tidied})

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
        return "does not match pattern=, which must cover the whole line."


class Apache(Pattern):
    """Reads the stock access logs of Apache and nginx. A dash is missing, or 0 in `bytes`."""

    pattern = APACHE
    plain = _PLAIN_APACHE
    text_column = "url"
    common: ClassVar = (
        *("ip", "user", "time", "method", "url"),
        *("protocol", "status", "bytes", "referer", "agent"),
    )
    """The columns of every access log. The pattern's other groups are columns where they occur."""

    @cached_property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self.common, *self._survey[0]])]

    def _split(self, lines: pa.Array) -> dict[str, pa.Array]:
        parts = pc.split_pattern(lines, '"')
        head = nth(parts, 0).view(pa.binary())
        # The head ends in a time of fixed width, as in " [05/Jan/2026:14:30:00 +0100] ".
        client, time = (pc.binary_slice(head, *s).view(pa.string()) for s in ((0, -30), (-28, -2)))
        client, request, response = (
            pc.split_pattern(cells, " ") for cells in (client, nth(parts, 1), nth(parts, 2))
        )
        return {
            "ip": nth(client, 0),
            "user": nth(client, 2),
            "time": time,
            "method": nth(request, 0),
            "url": nth(request, 1),
            "protocol": nth(request, 2),
            "status": nth(response, 1),
            "bytes": nth(response, 2),
            "referer": nth(parts, 3),
            "agent": nth(parts, 5),
            "forwarded_for": nth(parts, 7),
        }

    def _tidied(self, groups: dict[str, pa.Array]) -> dict[str, pa.Array]:
        groups["ip"] = pc.coalesce(groups["ip"], groups.pop("_client"))
        times = groups["time"].dictionary_encode()  # Many requests share their second.
        written, _ = rewrite_as_iso(times.dictionary)
        groups["time"] = pc.coalesce(written, times.dictionary).take(times.indices)
        return {
            name: without_dashes(cells, "0" if name == "bytes" else "")
            for name, cells in groups.items()
            if name in self.common or cells.null_count < len(cells)
        }

    def _continues(self, previous: str, line: str) -> bool:
        return False

    def _mismatch(self) -> str:
        return "is not in Apache's common or combined format. For another, pass pattern=."


class Syslog(Pattern):
    """Reads RFC 5424, and RFC 3164 with either its traditional times or ISO 8601 times.

    A traditional time, such as "Jan 5 14:30:00", has no year. So `options.year`, as "YYYY-MM",
    starts a twelve-month window that holds the file's first line, and each later line is dated from
    the line before it. A month index here is `12 * year + month`, with January as month 0.
    """

    pattern = SYSLOG
    plain = _PLAIN_SYSLOG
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
        """Yield the blocks with ISO times. Each run of lines from one day is dated at once."""
        index = None
        for numbers, columns in super().blocks():
            rows = np.flatnonzero(pc.match_substring_regex(columns["time"], "^[A-Z]"))
            parts = pc.ascii_split_whitespace(columns["time"].take(rows))
            days = pc.run_end_encode(pc.binary_join_element_wise(nth(parts, 0), nth(parts, 1), " "))
            starts = np.append(0, days.run_ends)
            dates = []
            for start, text in zip(starts, days.values.to_pylist(), strict=False):
                name, day = text.split()
                number = numbers[rows[start]]
                index = self._month_index(number, _MONTHS.index(name), index)
                year, month = divmod(index, 12)
                if (name, day) == ("Feb", "29") and not isleap(year):
                    raise ValueError(f"{self.at(number)}: {year} has no Feb 29. Check --year.")
                dates.append(f"{year}-{month + 1:02}-{day:0>2}")
            runs = np.arange(len(dates)).repeat(np.diff(starts))
            date_of_each = pa.array(dates, pa.string()).take(runs)
            times = pc.binary_join_element_wise(date_of_each, nth(parts, 2), "T")
            yield Block(numbers, {**columns, "time": replaced(columns["time"], rows, times)})

    def _split(self, lines: pa.Array) -> dict[str, pa.Array]:
        # A traditional time has spaces, so the first bytes are set aside before the split.
        content = lines.view(pa.binary())
        start = pc.binary_slice(content, 0, _TRADITIONAL_TIME_BYTES)
        rest = pc.binary_slice(content, _TRADITIONAL_TIME_BYTES, MAX_ROW_BYTES)
        parts = pc.split_pattern(rest, " ", max_splits=3)
        end, host, tag, message = (nth(parts, index).view(pa.string()) for index in range(4))
        program_and_pid = pc.split_pattern(pc.ascii_rtrim(tag, "]:"), "[")
        return {
            "time": pc.binary_join_element_wise(start.view(pa.string()), end, ""),
            "host": host,
            "program": nth(program_and_pid, 0),
            "pid": nth(program_and_pid, 1),
            "message": message,
        }

    def _tidied(self, groups: dict[str, pa.Array]) -> dict[str, pa.Array]:
        del groups["_rfc5424"]
        return {
            name: cells if name == "message" else without_dashes(cells)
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
                warn(f"{self.file} is taken to begin in {when}. If it does not, pass year=.")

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
        with closing(self.lines()) as blocks:
            events = (self.pattern.fullmatch(line.as_py()) for _, lines in blocks for line in lines)
            name = next((found["time"][:3] for found in events if found), "")
        return [_MONTHS.index(name) + 1] if name in _MONTHS else []

    def _mismatch(self) -> str:
        return "is not syslog, by RFC 3164 or 5424. For another format, pass pattern=."


def without_dashes(cells: pa.Array, replacement: str = "") -> pa.Array:
    """Return the cells with `replacement` for each that is only a dash."""
    is_dash = pc.equal(cells, "-")
    return pc.if_else(is_dash, replacement, cells) if is_dash.true_count else cells
