"""The readers for Zeek and W3C logs, which `data.open_data` picks.

Both formats name their fields in directives, the lines that start with "#". A directive may come
again anywhere with other fields, as it does after a restart. The rows between two directives are
split into whole columns, and their times become ISO 8601 text.

If damaged lines are rare, each stays as a row whose cells are missing but for its text.
"""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables.arrow_text import has_any, nth, replaced, trimmed
from pyod_context.tables.dates import is_readable
from pyod_context.tables.errors import quoted
from pyod_context.tables.frames import refuse_repeated
from pyod_context.tables.reading.logs import MAX_DAMAGED_SHARE, without_dashes
from pyod_context.tables.reading.rows import Block, Damage, RowReader

_ZEEK_DIRECTIVE = r"^#((fields|types|unset_field|empty_field)\t|[^\t]*(\t[^\t]*)?$)"
"""Matches a directive. Any other line that starts with "#" is a row whose first cell does."""

_UNIX_TIME = r"^-?\d{1,12}(\.\d{1,9})?(e[-+]?\d\d?)?$"

_UNIX_TIME_RANGE = np.array(["0001", "10000"], "datetime64[s]").astype(float)
"""The Unix times between which a year has four digits."""

_STRING = r'"(?:[^"]|"")*"'
_W3C_CELL = re.compile(rf"(?>{_STRING})(?!\S)|\S++")


class _DirectiveLog(RowReader):
    """The base class of the two readers. A subclass implements `_blocks`."""

    def blocks(self) -> Iterator[Block]:
        damage = Damage(MAX_DAMAGED_SHARE)
        return damage.checked(self._blocks(damage))

    @abstractmethod
    def _blocks(self, damage: Damage) -> Iterator[Block]:
        """Parse the file, and count its damaged lines in `damage`."""

    def _sections(self, pattern: str) -> Iterator[tuple[list[str], np.ndarray, pa.Array]]:
        """Yield each run of rows: the directives just above it, its line numbers and its lines.

        `pattern` matches a directive.
        """
        directives: list[str] = []
        for numbers, lines in self.lines():
            start = 0
            for end in [*np.flatnonzero(pc.match_substring_regex(lines, pattern)), len(lines)]:
                if start < end:
                    yield directives, numbers[start:end], lines[start:end]
                    directives = []
                directives += lines[end : end + 1].to_pylist()
                start = end + 1

    def _columns(
        self, names: Sequence[str], numbers: np.ndarray, cells: pa.ListArray
    ) -> tuple[dict[str, pa.Array], dict[int, str]]:
        """Return the lines' `cells` by field, and the fault of each row with too few or many."""
        if not names:
            raise ValueError(f"{self.at(numbers[0])}: no line above it names the fields.")
        refuse_repeated(names)
        widths = cells.value_lengths().to_numpy()
        rows = np.flatnonzero(widths != len(names)).tolist()
        faults = {row: f"Expected {len(names)} fields, got {widths[row]}." for row in rows}
        return {name: nth(cells, index) for index, name in enumerate(names)}, faults

    def _block(
        self,
        numbers: np.ndarray,
        lines: pa.Array,
        columns: dict[str, pa.Array],
        faults: dict[int, str],
        damage: Damage,
    ) -> Block:
        """Return a block in which each row with a fault has only its line, in the last column."""
        rows = np.array(sorted(faults), np.intp)
        for row in rows:
            damage.add(f"{self.at(numbers[row])}: {faults[row]}")
        kept = dict.fromkeys(columns, pa.repeat("", len(rows)))
        kept[[*columns][-1]] = lines.take(rows)
        return Block(numbers, {n: replaced(cells, rows, kept[n]) for n, cells in columns.items()})


class Zeek(_DirectiveLog):
    """Reads Zeek's tab-separated logs. Fields of the type "time" become ISO 8601 times in UTC."""

    def _blocks(self, damage: Damage) -> Iterator[Block]:
        declared = {"fields": [], "types": [], "unset_field": ["-"], "empty_field": ["(empty)"]}
        for directives, numbers, lines in self._sections(_ZEEK_DIRECTIVE):
            for directive in directives:
                key, *values = directive[1:].split("\t")
                declared[key] = values
            names = declared["fields"]
            columns, faults = self._columns(names, numbers, pc.split_pattern(lines, "\t"))
            missing = pa.array([*declared["unset_field"], *declared["empty_field"]], pa.string())
            columns = {n: pc.if_else(pc.is_in(c, missing), "", c) for n, c in columns.items()}
            for name, kind in zip(names, declared["types"], strict=False):
                if kind == "time":
                    seconds = columns[name]
                    columns[name] = _unix_times_as_iso(seconds)
                    for row in np.flatnonzero(columns[name].is_null()).tolist():
                        faults.setdefault(
                            row, f"{quoted(seconds[row].as_py())} is not a Unix time."
                        )
            yield self._block(numbers, lines, columns, faults, damage)


class W3c(_DirectiveLog):
    """Reads the W3C extended format of IIS and CloudFront. Date and time become one `time`, in UTC.

    The Windows firewall declares "#Time Format: Local", and its times get no zone.
    Rows without a date field take the date of the last #Date directive, which advances at midnight.
    """

    def _blocks(self, damage: Damage) -> Iterator[Block]:
        declared = {"#fields": "", "#date": "", "#time format": ""}
        last_clock = ""
        for directives, numbers, lines in self._sections("^#"):
            for directive in directives:
                key, _, text = directive.partition(":")
                declared[key.lower()] = text.strip()
                if key.lower() == "#date":
                    last_clock = ""
            names = declared["#fields"].split()
            columns, faults = self._columns(names, numbers, _w3c_cells(lines, len(names)))
            columns = {name: _unquoted(cells) for name, cells in columns.items()}
            if "time" in columns:
                clocks = replaced(columns["time"], np.array([*faults]), pa.repeat("", len(faults)))
                days = columns.pop("date", "")
                date = re.match(r"\d{4}-\d\d-\d\d", declared["#date"])
                if date and "date" not in names and is_readable(date[0], None):
                    days, last_clock = _days_from(date[0], clocks, last_clock)
                    declared["#date"] = days[-1].as_py()
                zone = "" if declared["#time format"].lower() == "local" else "Z"
                times = pc.binary_join_element_wise(days, "T", clocks, zone, "")
                is_partial = pc.or_(pc.equal(days, ""), pc.equal(clocks, ""))
                columns["time"] = pc.if_else(is_partial, clocks, times)
            yield self._block(numbers, lines, columns, faults, damage)


def _unix_times_as_iso(texts: pa.Array) -> pa.Array:
    """Rewrite Unix times as ISO 8601 in UTC. An empty cell stays empty, and any other is null."""
    plain = pc.if_else(pc.match_substring_regex(texts, _UNIX_TIME), texts, None)
    seconds = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_time = (_UNIX_TIME_RANGE[0] <= seconds) & (seconds < _UNIX_TIME_RANGE[1])
    microseconds = np.round(np.where(is_time, seconds, 0) * 1e6).astype("datetime64[us]")
    written = pa.array(microseconds, mask=~is_time).cast(pa.string())
    written = pc.replace_substring(pc.replace_substring(written, " ", "T"), ".000000", "")
    return pc.if_else(pc.equal(texts, ""), "", pc.binary_join_element_wise(written, "+00:00", ""))


def _w3c_cells(lines: pa.Array, width: int) -> pa.ListArray:
    """Split lines at tabs or spaces. If that does not give `width` cells, allow for quotes."""
    if has_any(lines, "\t"):
        cells = pc.split_pattern(lines, "\t")
    else:
        cells = pc.ascii_split_whitespace(trimmed(lines))
    rows = np.flatnonzero(cells.value_lengths().to_numpy() != width)
    others = [
        line.split() if len(line.split()) == width else _W3C_CELL.findall(line)
        for line in lines.take(rows).to_pylist()
    ]
    return replaced(cells, rows, pa.array(others, cells.type))


def _unquoted(cells: pa.Array) -> pa.Array:
    """Return W3C cells without their quotes. A bare dash is a missing value."""
    cells = without_dashes(cells)
    if not has_any(cells, '"'):
        return cells
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(cells, f"^{_STRING}$"), inner, cells)


def _days_from(date: str, clocks: pa.Array, last_clock: str) -> tuple[pa.Array, str]:
    """Return the day of each time of day, and the last time that is not missing.

    `date` is the day of `last_clock`. It advances whenever the small hours follow an evening.
    """
    known = pc.if_else(pc.equal(clocks, ""), None, clocks)
    filled = pc.fill_null_forward(pa.concat_arrays([pa.array([last_clock]), known]))
    is_next_day = pc.and_(pc.greater(filled[:-1], "18"), pc.less(filled[1:], "06"))
    days = np.datetime64(date) + np.cumsum(np.asarray(is_next_day))
    return pa.array(days).cast(pa.string()), filled[-1].as_py()
