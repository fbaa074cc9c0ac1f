"""The reader for CSV files, which `data.open_data` picks, and its checks for common mistakes.

pyarrow parses the rows quickly, but it does not count lines and it accepts a stray quote. So the
standard library's `csv` also reads the file for the header, when a message needs a line number, and
when a cell that spans several lines may have swallowed a row.

A file that is clearly not CSV is an error that names the flag to use. One that may be misread, such
as a file with a row of totals, gives a warning.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import islice, tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyod_context.tables.arrow_text import has_any, has_empty, trimmed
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

_OTHER_FORMATS = {
    "--format zeek": re.compile(r"#separator\b.*"),
    "--format w3c": re.compile(r"#(Software|Version|Fields|Date|Start-Date|Remark):.*"),
    "--format apache": APACHE,
    "--format syslog": SYSLOG,
    "--format jsonl": re.compile(r'\s*\{\s*(".*)?'),
    "--records .": re.compile(r'\s*\[\s*(\{\s*(".*)?)?'),
}
"""The flag that reads each other format, and what that format's first line looks like."""

_EXCEL_SEP_LINE = re.compile(r'"?sep=(.)"?', re.IGNORECASE)
_CLOCK = re.compile(r"\d:\d\d:\d\d")

_MIN_ROWS_TO_WARN = 10
"""The count to exceed before warning of an unlabelled totals row or of thousands separators.

In fewer rows, unusual empty cells, or numbers that all have three decimals, could be chance.
"""

_MAX_ROWS_TO_PROBE = 1_000
"""The most rows searched for points that separate thousands, as in 1.234.

Some of this many real fractions would have fewer than three decimals.
"""

_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum(me)?|gesamt(ergebnis)?)(:| \(.*\))?$"
_SUBTOTAL = r" (Total|Ergebnis)$"
"""Matches the label that Excel gives a group's subtotal, in English or German."""

_MAX_TOTALS_SHARE = 0.2
"""If a larger share of rows is labelled as a total, the label is an ordinary value."""

_OPEN_QUOTE = 'a quote opens a cell, and none closes it. Inside quotes, write one as "".'

_BREAK = re.compile(r"[\r\n]")

_MIN_SHARE_OF_WHOLE_ROWS = 0.8
"""The share of a record's lines that must have a row's number of separators for it to be rows."""

_MAX_COUNTED_SEPARATORS = 100
"""The most separators that a regular expression looks for in a line, which keeps it small."""

_MIN_TELLING_SEPARATORS = 12
"""With fewer separators in all, the lines of an address or a note may look like rows by chance."""


@dataclass(frozen=True)
class Csv:
    """Reads one delimited text file that has a header, as tables of text."""

    file: File
    options: Options

    @cached_property
    def names(self) -> list[str]:
        """The column names. A separator at the end of each line adds no column."""
        header = self._header
        width = len(header)
        if not header[-1]:
            with closing(self._records()) as records:
                width = max(len(_unpadded(cells)) for _, cells in islice(records, 1_000))
        return [name or f"column {number}" for number, name in enumerate(header[:width], 1)]

    @property
    def types(self) -> list[pa.DataType]:
        return [pa.string()] * len(self.names)

    def tables(self) -> Iterator[pa.Table]:
        """Yield the rows in batches, and warn of any that may be misread."""
        width = len(self.names)
        # pyarrow returns the header as a row, unless it has another width and is skipped.
        has_header = len(self._header) == self._width
        n_rows = 0
        for columns in self._columns():
            table = pa.table(columns, [*map(str, range(len(columns)))])
            if all(map(has_empty, columns)):  # Spreadsheets save a blank line as empty cells.
                table = table.filter(pc.not_equal(pc.binary_join_element_wise(*columns, ""), ""))
            if has_header and len(table):
                table = table[1:]
                has_header = False
            for extra in table.columns[width:]:
                row = pc.index(pc.not_equal(extra, ""), True).as_py()
                if row >= 0:
                    raise ValueError(f"{self.locate(n_rows + row)}: a cell has no header above it.")
            table = table.select(range(width)).rename_columns(self.names)
            yield table
            for row, warning in _suspicious_rows(
                table, self._has_default_number_format and not n_rows
            ):
                warn(f"{self.locate(n_rows + row)} {warning}")
            n_rows += len(table)

    def locate(self, row: int) -> str:
        """Return the file and line, for messages, of the row at this index."""
        with closing(self._records()) as records:
            return self.file.line(next(islice(records, row + 1, None))[0])

    @cached_property
    def _header(self) -> list[str]:
        """The cells of the first record. Raises if they cannot be a header."""
        _refuse_other_formats(self.file, self.options)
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
            sep = _sep_argument(other[0])
            raise ValueError(f"{self.file} reads as one wide column. Pass --sep {sep}")
        # A line that fills at most half as many cells as the next is a title.
        if sum(map(bool, names)) <= sum(map(bool, below)) / 2:
            raise ValueError(
                f"{self.file} starts with {quoted(next(filter(None, names)))}, not a header. Skip "
                "a title with --skip-rows."
            )
        if _looks_like_a_row(names, below):
            warn(f"{self.file} starts with what looks like a row, and that is taken as its header.")
        return names

    @cached_property
    def _width(self) -> int:
        """The number of cells in each data row, including trailing empty ones."""
        with closing(self._records()) as records:
            return len([*islice(records, 2)][-1][1])

    def _columns(self) -> Iterator[list[pa.Array]]:
        """Yield each batch that pyarrow parses as columns of trimmed text, the header included."""
        options = self.options
        names = [*map(str, range(self._width))]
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
                    columns = batch.columns
                    if any(has_any(cells, "\r\n") for cells in columns):
                        columns = self._with_swallowed_rows(columns)
                    yield [*map(trimmed, columns)]
        except (OSError, pa.ArrowInvalid, UnicodeError) as error:
            _ = self._validated
            raise ValueError(f"Cannot read {self.file}: {quoted(str(error))}") from None

    def _with_swallowed_rows(self, columns: list[pa.Array]) -> list[pa.Array]:
        """Return a batch in which rows that lay between two stray quotes are rows again.

        Raises if a quote is never closed.
        """
        sep = self.options.sep
        width = len(columns)
        other = rf"[^\x{{{ord(sep):x}}}\r\n]*"
        cell = rf"(?:{other}\x{{{ord(sep):x}}})"
        # A swallowed cell starts with the rest of its own row, and ends with the start of another.
        suspects = set[int]()
        for index, cells in enumerate(columns):
            if has_any(cells, "\r\n"):
                after = min(width - 1 - index, _MAX_COUNTED_SEPARATORS)
                before = min(index // 2, _MAX_COUNTED_SEPARATORS)  # Some may be in the next quotes.
                shape = rf"^{cell}{{{after}}}[^\r\n]*[\r\n](?s:.*[\r\n])?{cell}{{{before}}}"
                suspects.update(np.flatnonzero(pc.match_substring_regex(cells, shape)).tolist())
                if any(text.endswith(("\r", "\n")) for text in cells[-1:].to_pylist()):
                    suspects.add(len(cells) - 1)  # An open quote takes the file's last line break.
        if not suspects:
            return columns
        _ = self._has_balanced_quotes or self._validated
        indices = pa.array(sorted(suspects), pa.int64())
        cells_of_suspects = zip(
            *(cells.take(indices).to_pylist() for cells in columns), strict=True
        )
        records = dict(zip(sorted(suspects), cells_of_suspects, strict=True))
        if any(_holds_rows(record, sep) for record in records.values()):
            _ = self._validated
        found = {n: rows for n, record in records.items() if (rows := _swallowed_rows(record, sep))}
        if not found:
            return columns
        whole = enumerate(zip(*(cells.to_pylist() for cells in columns), strict=True))
        restored = [row for n, record in whole for row in found.get(n, {0: record}).values()]
        return [pa.array(cells, pa.string()) for cells in zip(*restored, strict=True)]

    @cached_property
    def _has_balanced_quotes(self) -> bool:
        """Whether the whole file passes a strict parse, which is faster than `_validated`."""
        previous_limit = csv.field_size_limit(MAX_ROW_BYTES)
        try:
            with io.TextIOWrapper(self.file.open(), self.options.encoding, newline="") as text:
                lines = iter(partial(text.readline, MAX_ROW_BYTES), "")
                rest = islice(lines, self.options.skip_rows, None)
                deque(csv.reader(rest, delimiter=self.options.sep, strict=True), 0)
        except (csv.Error, OSError, UnicodeError):
            return False
        finally:
            csv.field_size_limit(previous_limit)
        return True

    @cached_property
    def _validated(self) -> None:
        """Parse the whole file with `csv`, and raise at the first broken line.

        It also warns if stray quotes seem to have swallowed rows. Being cached, it runs once.
        """
        sep = self.options.sep
        first_lines = dict[bool, int]()
        for line, cells in self._quoted_records():
            if _holds_rows(cells, sep):
                first_lines.setdefault(bool(_swallowed_rows(cells, sep)), line)
        for are_restored, line in first_lines.items():
            outcome = "so they are read as rows" if are_restored else "which are not read as such"
            warn(
                f"{self.file.line(line)}: a quoted cell holds what look like whole rows, "
                f'{outcome}. Inside quotes, write a quote as "".'
            )

    def _records(self) -> Generator[tuple[int, list[str]], None, None]:
        """Yield the line number and cells of the header and of each row that `tables` yields."""
        with closing(self._quoted_records()) as records:
            for line, cells in records:
                rows = _swallowed_rows(cells, self.options.sep) or {0: cells}
                yield from ((line + offset, row) for offset, row in rows.items())

    def _quoted_records(self) -> Generator[tuple[int, list[str]], None, None]:
        """Yield the first line number and the cells of each non-blank record, the header included.

        Raises at a record with the wrong number of cells or an unclosed quote. Only the header may
        have a different number of trailing separators.
        """
        sep = self.options.sep
        previous_limit = csv.field_size_limit(MAX_ROW_BYTES)
        header: list[str] = []
        width = 0
        line = self.options.skip_rows + 1
        lines = self.file.lines(self.options.encoding)
        to_parse, unparsed = tee(islice(lines, self.options.skip_rows, None))
        reader = csv.reader(to_parse, delimiter=sep)
        try:
            for cells in reader:
                raw_lines = [*islice(unparsed, self.options.skip_rows + reader.line_num + 1 - line)]
                if _BREAK.search("".join(cells)):  # A strict parse raises on a stray quote.
                    next(csv.reader(raw_lines, delimiter=sep, strict=True))
                if any(map(str.strip, cells)):
                    if header and not width:
                        is_padding = len(_unpadded(cells)) <= len(_unpadded(header)) <= len(cells)
                        width = len(cells) if is_padding else len(header)
                        first = line
                    if len(cells) == len(header) != width:  # Then the first row was the wrong one.
                        raise ValueError(f"{self.file.line(first)}: {_mismatch(width, len(cells))}")
                    if header and len(cells) != width:
                        raise ValueError(f"{self.file.line(line)}: {_mismatch(len(cells), width)}")
                    header = header or cells
                    yield line, cells
                line += len(raw_lines)
        except csv.Error as error:
            fault = f"{TOO_LONG} Is a quote left open?" if "limit" in str(error) else _OPEN_QUOTE
            raise ValueError(f"{self.file.line(line)}: {fault}") from None
        finally:
            csv.field_size_limit(previous_limit)
            lines.close()

    @property
    def _has_default_number_format(self) -> bool:
        return self.options.decimal == "." and not self.options.thousands

    def _skip_or_refuse(self, row: pyarrow.csv.InvalidRow) -> str:
        """Tell pyarrow to skip a row of the wrong width if it is blank or the header."""
        is_header = row.actual_columns == len(self._header) and all(
            name.replace('"', '""') in row.text for name in self._header
        )
        return "skip" if is_header or not row.text.strip(f' \t"{self.options.sep}') else "error"


def _holds_rows(cells: Sequence[str], sep: str) -> bool:
    """Return whether several lines of a record each have as many separators as a whole row."""
    lines = _BREAK.split(sep.join(cells))
    return len(cells) > 1 and sum(line.count(sep) == len(cells) - 1 for line in lines) > 1


def _swallowed_rows(cells: Sequence[str], sep: str) -> dict[int, list[str]]:
    """Return the rows that two stray quotes have made into one record, by their line within it.

    The result is empty for a record that merely has line breaks in a cell. The lines are rows if
    nearly all have a row's number of separators, and those are many or have digits in like places.
    """
    width = len(cells)
    if not _holds_rows(cells, sep):
        return {}
    text = sep.join(f'"{cell}"' if _BREAK.search(cell) else cell for cell in cells)
    numbered = enumerate(re.split(r"\r\n?|\n", text))
    lines = {offset: line for offset, line in numbered if line.strip(f" \t{sep}")}
    whole = [line.split(sep) for line in lines.values() if line.count(sep) == width - 1]
    if len(whole) < _MIN_SHARE_OF_WHOLE_ROWS * len(lines):
        return {}
    digits = {tuple(cell.strip('" -')[:1].isdigit() for cell in row) for row in whole}
    is_alike = len(digits) == 1 and any(digits.pop())
    if not is_alike and len(whole) * (width - 1) < _MIN_TELLING_SEPARATORS:
        return {}
    return {n: (line.split(sep, width - 1) + [""] * width)[:width] for n, line in lines.items()}


def _unpadded(cells: list[str]) -> list[str]:
    """Return the cells without trailing blank ones."""
    width = max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)
    return cells[:width]


def _mismatch(found: int, width: int) -> str:
    return (
        f"Expected {width} columns, got {found}. Quote any cell that holds the separator. Or check "
        "--sep, and --skip-rows for a title above the header."
    )


def _refuse_other_formats(file: File, options: Options) -> None:
    """Raise if the first line is not a CSV header, and name the flag that would read the file.

    With --format, only Excel's "sep=" line is refused.
    """
    with closing(file.lines(options.encoding)) as lines:
        numbered = islice(enumerate(lines, 1), options.skip_rows, None)
        filled = ((n, line.rstrip("\r\n")) for n, line in numbered if line.strip())
        number, first = next(filled, (0, ""))
        second = next(filled, (0, ""))[1] if _CLOCK.search(first) else ""
    if hint := _EXCEL_SEP_LINE.fullmatch(first):
        raise ValueError(
            f"{file.line(number)}: {first} is a hint for Excel, and no header. Pass "
            f"--sep {_sep_argument(hint[1])} --skip-rows {number}"
        )
    if options.format:
        return
    for flag, start in _OTHER_FORMATS.items():
        if start.fullmatch(first):
            raise ValueError(f"{file} has no header, so it is not CSV. Pass {flag}")
    # If the first two lines have times of day in the same columns, both are rows.
    time_columns = [
        [line.count(options.sep, 0, c.start()) for c in _CLOCK.finditer(line)]
        for line in (first, second)
    ]
    if time_columns[0] and time_columns[0] == time_columns[1]:
        raise ValueError(
            f"{file} has no header: line {number} has a time where the next does. Add one to a CSV "
            "file, or read a log with --format or --pattern."
        )


def _sep_argument(sep: str) -> str:
    """Return a separator as the user would type it after --sep."""
    return "tab" if sep == "\t" else repr(sep)


def _suspicious_rows(table: pa.Table, checks_points: bool) -> Iterator[tuple[int, str]]:
    """Yield (row index, warning) for the first row of totals and the first repeated header.

    With `checks_points`, also do so for each column's first point that seems to separate thousands.
    """
    if not len(table):
        return
    for row in np.flatnonzero(_are_totals(table))[:1].tolist():
        yield row, "looks like a total, and is taken as a row. If it is one, delete it."
    for row in np.flatnonzero(_are_headers(table))[:1].tolist():
        yield (
            row,
            "repeats the header, and is taken as a row. Name the files, and do not join them.",
        )
    if not checks_points:
        return
    for name, cells in zip(table.column_names, table.columns, strict=True):
        row = _first_thousands_point(cells[:_MAX_ROWS_TO_PROBE])
        if row is not None:
            yield (
                row,
                f"has {cells[row]} in column {name!r}, which is read as a fraction. If points mark "
                "thousands, pass --decimal , and if not, --thousands ,",
            )


def _looks_like_a_row(names: list[str], below: list[str]) -> bool:
    """Return whether the header `names` looks like data, given the row `below` it.

    It does if a column has a time in both rows. It also does if both rows have numbers in the same
    columns and the header has fractions, unless those ascend like the wavelengths of a spectrum.
    """
    pairs = [(name, cell.strip()) for name, cell in zip(names, below, strict=False) if name]
    is_alike = all(is_number(name) == is_number(cell) for name, cell in pairs if cell)
    fractions = [as_number(name) for name in names if "." in name and is_number(name)]
    is_ascending = len(fractions) > 2 and fractions == sorted(fractions)
    has_time = any(is_time(name) and is_time(cell) for name, cell in pairs)
    return has_time or bool(pairs and is_alike and fractions and not is_ascending)


def _are_totals(table: pa.Table) -> np.ndarray:
    """Return a mask of the rows that look like totals or subtotals.

    Such a row has a label like "Total" in its first two columns, and an empty cell where ordinary
    rows have none. The last row needs only one sign: the table's only "Total" label, or such empty
    cells in half of its columns.
    """

    def has_label(pattern: str) -> np.ndarray:
        matches = [pc.match_substring_regex(cells, pattern) for cells in table.columns[:2]]
        return np.any(matches, axis=0)

    last_labels = (cells[-1].as_py() for cells in table.columns[:2])
    if not any(map(has_empty, table.columns)) and not any(re.match(_TOTAL, t) for t in last_labels):
        return np.zeros(0)
    says_total = has_label(_TOTAL)
    is_labelled = has_label(f"{_TOTAL}|{_SUBTOTAL}")
    is_empty = np.column_stack([pc.equal(cells, "") for cells in table.columns])
    is_always_filled = ~is_empty[:-1][~is_labelled[:-1]].any(axis=0)
    is_unusual = is_empty & is_always_filled
    labels_are_rare = is_labelled[:-1].sum() <= _MAX_TOTALS_SHARE * len(table)
    is_total = is_labelled & is_unusual.any(axis=1) & labels_are_rare
    is_total[-1] |= says_total[-1] and not says_total[:-1].any()
    is_total[-1] |= len(table) > _MIN_ROWS_TO_WARN and is_unusual[-1].mean() >= 0.5
    return is_total


def _are_headers(table: pa.Table) -> np.ndarray:
    """Return a mask of the rows that repeat the header's first three non-numeric names.

    Numeric names are skipped, because a number may well be both a name and a value.
    """
    names = [name for name in table.column_names if not is_number(name)][:3]
    if (
        len(names) < 2
        or pc.index(table.column(table.column_names.index(names[0])), names[0]).as_py() < 0
    ):
        return np.zeros(0)
    same = (pc.equal(table.column(table.column_names.index(name)), name) for name in names)
    return np.asarray(reduce(pc.and_, same))


def _first_thousands_point(cells: pa.ChunkedArray) -> int | None:
    """Return the first row like "1.234" if the column's points seem to mark thousands, or None.

    They do if every point has exactly three digits after it, no cell has four digits in a row, and
    some cells are three-digit integers.
    """
    if not any(has_any(chunk, ".") for chunk in cells.chunks):
        return None
    if not all(re.fullmatch(r"[^.]*(\.\d{3})?", text) for text in cells[:8].to_pylist()):
        return None
    grouped, small, pointed = (
        np.asarray(pc.match_substring_regex(cells, pattern))
        for pattern in (r"^-?[1-9]\d{0,2}\.\d{3}$", r"^[1-9]\d\d$", r"\.|\d{4}")
    )
    is_likely = grouped.sum() > _MIN_ROWS_TO_WARN and small.any() and (grouped == pointed).all()
    return int(grouped.argmax()) if is_likely else None
