"""Refuse a file that was to be CSV, and starts with no header. Each error names the right flag.

What a CSV file may mean otherwise than it reads. Each doubt is a warning.

CSV, read by pyarrow. That counts no lines and forgives a stray quote, so where a line is wanted
or a cell spans several, the standard library goes through the file as well.
"""

import csv
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import islice, tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyod_context.tables.dates import is_time
from pyod_context.tables.errors import quoted, warn
from pyod_context.tables.reading.files import (
    MAX_FILE_COLUMNS,
    MAX_ROW_BYTES,
    TOO_LONG,
    File,
    Options,
)
from pyod_context.tables.reading.logs import APACHE, SYSLOG
from pyod_context.tables.values import as_number, is_number

_STARTS = {
    "--format zeek": re.compile(r"#separator\b.*"),
    "--format w3c": re.compile(r"#(Software|Version|Fields|Date|Start-Date|Remark):.*"),
    "--format apache": APACHE,
    "--format syslog": SYSLOG,
    "--format jsonl": re.compile(r'\s*\{\s*(".*)?'),
    "--records .": re.compile(r'\s*\[\s*(\{\s*(".*)?)?'),
}
_EXCELS_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
_CLOCK = re.compile(r"\d:\d\d:\d\d")


def refuse_other_starts(file: File, options: Options) -> None:
    with closing(file.lines(options.encoding)) as lines:
        numbered = islice(enumerate(lines, 1), options.skip_rows, None)
        filled = ((n, line.rstrip("\r\n")) for n, line in numbered if line.strip())
        number, first = next(filled, (0, ""))
        second = next(filled, (0, ""))[1] if _CLOCK.search(first) else ""
    if hint := _EXCELS_HINT.fullmatch(first):
        raise ValueError(
            f"{file.line(number)}: {first} is a hint for Excel, and no header. Pass "
            f"--sep {as_typed(hint[1])} --skip-rows {number}"
        )
    if options.format:
        return
    for flag, start in _STARTS.items():
        if start.fullmatch(first):
            raise ValueError(f"{file} has no header, so it is not CSV. Pass {flag}")
    clocks = [
        [line.count(options.sep, 0, c.start()) for c in _CLOCK.finditer(line)]
        for line in (first, second)
    ]
    if clocks[0] and clocks[0] == clocks[1]:
        raise ValueError(
            f"{file} has no header: line {number} has a time where the next does. Add one to a CSV "
            "file, or read a log with --format or --pattern."
        )


def as_typed(sep: str) -> str:
    return "tab" if sep == "\t" else repr(sep)


_ROWS_TO_TELL = 10
"""Among fewer, a row with gaps of its own is nothing special, nor are three decimals."""

_ROWS_TO_PROBE = 1_000
"""Among so many true fractions, some would have fewer than three decimals."""

_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum(me)?|gesamt(ergebnis)?)(:| \(.*\))?$"
_SUBTOTAL = r" (Total|Ergebnis)$"
"""As Excel labels a group's."""

_MOST_TOTALS = 0.2
"""Of the rows. A label that is more common is a value."""


def doubts(table: pa.Table, checks_points: bool) -> Iterator[tuple[int, str]]:
    """The first row of each kind, and what to say of it."""
    if not len(table):
        return
    for row in np.flatnonzero(_are_totals(table))[:1].tolist():
        yield row, "looks like a total, and is taken as a row. If it is one, delete it."
    for row in np.flatnonzero(_are_headers(table))[:1].tolist():
        yield (
            row,
            "repeats the header, and is taken as a row. Name the files, and do not join them.",
        )
    for name, cells in zip(table.column_names, table.columns, strict=True) if checks_points else ():
        if (row := _first_thousand(cells[:_ROWS_TO_PROBE])) is not None:
            yield (
                row,
                f"has {cells[row]} in column {name!r}, which is read as a fraction. If points mark "
                "thousands, pass --decimal , and if not, --thousands ,",
            )


def looks_like_a_row(names: list[str], below: list[str]) -> bool:
    """Whether a header has a time above a time; or fractions that are no scale, such as a
    spectrum's, and numbers above all numbers.
    """
    pairs = [(name, cell.strip()) for name, cell in zip(names, below, strict=False) if name]
    is_alike = all(is_number(name) == is_number(cell) for name, cell in pairs if cell)
    fractions = [as_number(name) for name in names if "." in name and is_number(name)]
    is_scale = len(fractions) > 2 and fractions == sorted(fractions)
    has_time = any(is_time(name) and is_time(cell) for name, cell in pairs)
    return has_time or bool(pairs and is_alike and fractions and not is_scale)


def _are_totals(table: pa.Table) -> np.ndarray:
    """A labelled row with a gap where others have none, or the last. Without a label: the last, if
    half its cells are such gaps.
    """
    is_plain, is_labelled = (
        np.any([pc.match_substring_regex(cells, label) for cells in table.columns[:2]], axis=0)
        for label in (_TOTAL, f"{_TOTAL}|{_SUBTOTAL}")
    )
    gaps = np.column_stack([pc.equal(cells, "") for cells in table.columns])
    odd_gaps = gaps & ~gaps[:-1][~is_labelled[:-1]].any(axis=0)
    is_total = (
        is_labelled & odd_gaps.any(axis=1) & (is_labelled[:-1].sum() <= _MOST_TOTALS * len(gaps))
    )
    is_total[-1] |= is_plain[-1] and not is_plain[:-1].any()
    is_total[-1] |= len(gaps) > _ROWS_TO_TELL and odd_gaps[-1].mean() >= 0.5
    return is_total


def _are_headers(table: pa.Table) -> np.ndarray:
    """By its first few names. A number may well be both a name and a value."""
    names = [name for name in table.column_names if not is_number(name)][:3]
    same = (pc.equal(table.column(table.column_names.index(name)), name) for name in names)
    return np.asarray(reduce(pc.and_, same)) if len(names) > 1 else np.zeros(0)


def _first_thousand(cells: pa.ChunkedArray) -> int | None:
    """Where every point has three digits behind it, and only numbers below 1,000 have none."""
    grouped, small, pointed = (
        np.asarray(pc.match_substring_regex(cells, pattern))
        for pattern in (r"^-?[1-9]\d{0,2}\.\d{3}$", r"^[1-9]\d\d$", r"\.|\d{4}")
    )
    is_likely = grouped.sum() > _ROWS_TO_TELL and small.any() and (grouped == pointed).all()
    return int(grouped.argmax()) if is_likely else None


_OPEN_QUOTE = 'a quote opens a cell, and none closes it. Inside quotes, write one as "".'

_BREAK = re.compile(r"[\r\n]")


@dataclass(frozen=True)
class Csv:
    file: File
    options: Options

    @cached_property
    def names(self) -> list[str]:
        """A separator at the end of each line adds no column."""
        header = self._header
        with closing(self._records()) as records:
            width = max(len(_unpadded(cells)) for _, cells in islice(records, 1_000))
        return [name or f"column {place}" for place, name in enumerate(header[:width], 1)]

    @property
    def types(self) -> list[pa.DataType]:
        return [pa.string()] * len(self.names)

    def tables(self) -> Iterator[pa.Table]:
        # The header comes as row -1, unless it has another width and is skipped.
        width, n_rows = len(self.names), -1 if len(self._header) == self._width else 0
        for columns in self._columns():
            # Spreadsheets save a blank line as a row of empty cells.
            is_filled = pc.not_equal(pc.binary_join_element_wise(*columns, ""), "")
            table = pa.table(columns, [*map(str, range(len(columns)))]).filter(is_filled)
            table, n_rows = table[n_rows < 0 :], max(n_rows, -(len(table) == 0))
            for beyond in table.columns[width:]:
                if (row := pc.index(pc.not_equal(beyond, ""), True).as_py()) >= 0:
                    raise ValueError(f"{self.place(n_rows + row)}: a cell has no header above it.")
            yield (table := table.select(range(width)).rename_columns(self.names))
            for row, doubt in doubts(table, self._has_plain_marks and not n_rows):
                warn(f"{self.place(n_rows + row)} {doubt}")
            n_rows += len(table)

    def place(self, row: int) -> str:
        with closing(self._records()) as records:
            return self.file.line(next(islice(records, row + 1, None))[0])

    @cached_property
    def _header(self) -> list[str]:
        refuse_other_starts(self.file, self.options)
        with closing(self._records()) as records:
            names = [name.strip() for name in next(records, (0, []))[1]]
            is_table = 1 < len(names) <= MAX_FILE_COLUMNS
            below = next(records, (0, []))[1] if is_table else []
        if not names:
            raise ValueError(f"{self.file} is empty.")
        if len(names) > MAX_FILE_COLUMNS:
            raise ValueError(
                f"{self.file} has too many columns; the limit is {MAX_FILE_COLUMNS:,}."
            )
        if len(names) == 1 and (other := re.search(r"[;,\t|]", names[0])):
            sep = as_typed(other[0])
            raise ValueError(f"{self.file} reads as one wide column. Pass --sep {sep}")
        if sum(map(bool, names)) <= sum(map(bool, below)) / 2:
            raise ValueError(
                f"{self.file} starts with {quoted(next(filter(None, names)))}, not a header. Skip "
                "a title with --skip-rows."
            )
        if looks_like_a_row(names, below):
            warn(f"{self.file} starts with what looks like a row, and that is taken as its header.")
        return names

    @cached_property
    def _width(self) -> int:
        """Of the rows, with any empty cells at their ends."""
        with closing(self._records()) as records:
            return len([*islice(records, 2)][-1][1])

    def _columns(self) -> Iterator[list[pa.Array]]:
        """Every line as trimmed text, the header too."""
        options, names = self.options, [*map(str, range(self._width))]
        try:
            with self.file.open() as stream:
                for batch in pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        column_names=names,
                        block_size=MAX_ROW_BYTES,
                        encoding=options.encoding,
                        skip_rows=options.skip_rows,
                        use_threads=False,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=options.sep,
                        newlines_in_values=True,
                        invalid_row_handler=self._skip_or_refuse,
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                ):
                    if any(
                        pc.any(pc.match_substring_regex(c, _BREAK.pattern)).as_py()
                        for c in batch.columns
                    ):
                        _ = self._checked
                    yield [pc.utf8_trim_whitespace(column) for column in batch.columns]
        except (OSError, pa.ArrowInvalid, UnicodeError) as error:
            _ = self._checked
            raise ValueError(f"Cannot read {self.file}: {quoted(str(error))}") from None

    @cached_property
    def _checked(self) -> None:
        """Raises at the first line that is broken."""
        sep, width = self.options.sep, self._width
        doubted = (
            line
            for line, cells in self._records()
            if sum(part.count(sep) == width - 1 for part in _BREAK.split(sep.join(cells))) > 1
        )
        if (first := min(doubted, default=None)) and width > 1:
            warn(
                f"{self.file.line(first)}: a quoted cell holds what look like whole rows, which "
                'are not read as such. Inside quotes, write a quote as "".'
            )

    def _records(self) -> Generator[tuple[int, list[str]], None, None]:
        """The line on which each starts, and its cells. Blank ones are left out. The header alone
        may differ in the separators at its end.
        """
        sep, limit = self.options.sep, csv.field_size_limit(MAX_ROW_BYTES)
        header, width = list[str](), 0
        line, lines = self.options.skip_rows + 1, self.file.lines(self.options.encoding)
        ahead, behind = tee(islice(lines, self.options.skip_rows, None))
        reader = csv.reader(ahead, delimiter=sep)
        try:
            for cells in reader:
                own = [*islice(behind, self.options.skip_rows + reader.line_num + 1 - line)]
                if _BREAK.search("".join(cells)):
                    next(csv.reader(own, delimiter=sep, strict=True))
                if any(map(str.strip, cells)):
                    if header and not width:
                        is_padding = len(_unpadded(cells)) <= len(_unpadded(header)) <= len(cells)
                        width, first = len(cells) if is_padding else len(header), line
                    if len(cells) == len(header) != width:  # Then the first row was the odd one.
                        raise ValueError(f"{self.file.line(first)}: {_mismatch(width, len(cells))}")
                    if header and len(cells) != width:
                        raise ValueError(f"{self.file.line(line)}: {_mismatch(len(cells), width)}")
                    header = header or cells
                    yield line, cells
                line += len(own)
        except csv.Error as error:
            fault = f"{TOO_LONG} Is a quote left open?" if "limit" in str(error) else _OPEN_QUOTE
            raise ValueError(f"{self.file.line(line)}: {fault}") from None
        finally:
            csv.field_size_limit(limit)
            lines.close()

    @property
    def _has_plain_marks(self) -> bool:
        return self.options.decimal == "." and not self.options.thousands

    def _skip_or_refuse(self, row: pyarrow.csv.InvalidRow) -> str:
        """A blank line is skipped, and so is a header with more or fewer separators at its end."""
        is_header = row.actual_columns == len(self._header) and all(
            name.replace('"', '""') in row.text for name in self._header
        )
        return "skip" if is_header or not row.text.strip(f' \t"{self.options.sep}') else "error"


def _unpadded(cells: list[str]) -> list[str]:
    return cells[: max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)]


def _mismatch(found: int, width: int) -> str:
    return (
        f"Expected {width} columns, got {found}. Quote any cell that holds the separator. Or check "
        "--sep, and --skip-rows for a title above the header."
    )
