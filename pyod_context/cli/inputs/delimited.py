"""CSV, read by pyarrow. That counts no lines and forgives a stray quote, so where a line is wanted
or a cell spans several, the standard library goes through the file as well.
"""

import csv
import re
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import islice, tee

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyod_context.cli.inputs.files import MAX_ROW_BYTES, TOO_LONG, File
from pyod_context.table.errors import quoted
from pyod_context.table.frames import MAX_COLUMNS
from pyod_context.table.warnings import warn

MAX_FILE_COLUMNS = 10 * MAX_COLUMNS
"""Most of a file's columns may go unused."""

_OPEN_QUOTE = 'a quote opens a cell, and none closes it. Inside quotes, write one as "".'

_ROWS_TO_TELL = 10
"""Among fewer, a row with gaps of its own is nothing special."""

_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum(me)?|gesamt)(:| \(.*\))?$"
_BREAK = re.compile(r"[\r\n]")


@dataclass(frozen=True)
class Csv:
    file: File
    options: Namespace

    @cached_property
    def names(self) -> list[str]:
        """A separator at the end of each line adds no column."""
        named = max(place for place, name in enumerate(self._header, 1) if name)
        with closing(self._records()) as records:
            rows = [cells for _, cells in islice(records, 1, 1_000)]
        filled = (place for cells in rows for place, cell in enumerate(cells, 1) if cell.strip())
        kept = self._header[: max(named, max(filled, default=0))]
        return [name or f"column {place}" for place, name in enumerate(kept, 1)]

    def tables(self) -> Iterator[pa.Table]:
        width, n_rows = len(self.names), -1
        for columns in self._columns():
            # Spreadsheets save a blank line as a row of empty cells.
            is_filled = pc.not_equal(pc.binary_join_element_wise(*columns, ""), "")
            table = pa.table(columns, [*map(str, range(len(columns)))]).filter(is_filled)
            table, n_rows = table[n_rows < 0 :], max(n_rows, -(len(table) == 0))
            for beyond in table.columns[width:]:
                if (row := pc.index(pc.not_equal(beyond, ""), True).as_py()) >= 0:
                    raise ValueError(f"{self.place(n_rows + row)}: a cell has no header above it.")
            yield (table := table.select(range(width)).rename_columns(self.names))
            self._warn_of_totals(table, n_rows)
            n_rows += len(table)

    def place(self, row: int) -> str:
        with closing(self._records()) as records:
            return self.file.line(next(islice(records, row + 1, None))[0])

    @cached_property
    def _header(self) -> list[str]:
        with closing(self._records()) as records:
            names = [name.strip() for name in next(records, (0, []))[1]]
            below = next(records, (0, []))[1] if 1 < len(names) <= MAX_FILE_COLUMNS else []
        if not names:
            raise ValueError(f"{self.file} is empty.")
        if len(names) > MAX_FILE_COLUMNS:
            raise ValueError(
                f"{self.file} has too many columns; the limit is {MAX_FILE_COLUMNS:,}."
            )
        if len(names) == 1 and (other := re.search(r"[;,\t|]", names[0])):
            sep = "tab" if other[0] == "\t" else repr(other[0])
            raise ValueError(f"{self.file} reads as one wide column. Pass --sep {sep}")
        if sum(map(bool, names)) <= sum(map(bool, below)) / 2:
            raise ValueError(
                f"{self.file} starts with {quoted(next(filter(None, names)))}, not a header. Skip "
                "a title with --skip-rows."
            )
        return names

    def _columns(self) -> Iterator[list[pa.Array]]:
        """Every line as trimmed text, the header too."""
        options, names = self.options, [*map(str, range(len(self._header)))]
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
                        invalid_row_handler=partial(_skip_if_blank, options.sep),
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
        sep, width = self.options.sep, len(self._header)
        for line, cells in self._records():
            for cell in (cell for cell in cells if _BREAK.search(cell) and width > 2):
                if any(inner.count(sep) == width - 1 for inner in cell.splitlines()[1:-1]):
                    warn(f"{self.file.line(line)}: a quoted cell holds what look like whole rows.")

    def _records(self) -> Generator[tuple[int, list[str]], None, None]:
        """The line on which each starts, and its cells. Blank ones are left out."""
        sep, limit, width = self.options.sep, csv.field_size_limit(MAX_ROW_BYTES), 0
        line, lines = self.options.skip_rows + 1, self.file.lines(self.options.encoding)
        ahead, behind = tee(islice(lines, self.options.skip_rows, None))
        reader = csv.reader(ahead, delimiter=sep)
        try:
            for cells in reader:
                own = [*islice(behind, self.options.skip_rows + reader.line_num + 1 - line)]
                if _BREAK.search("".join(cells)):
                    next(csv.reader(own, delimiter=sep, strict=True))
                if any(map(str.strip, cells)):
                    if len(cells) != (width := width or len(cells)):
                        raise ValueError(f"{self.file.line(line)}: {_mismatch(len(cells), width)}")
                    yield line, cells
                line += len(own)
        except csv.Error as error:
            fault = f"{TOO_LONG} Is a quote left open?" if "limit" in str(error) else _OPEN_QUOTE
            raise ValueError(f"{self.file.line(line)}: {fault}") from None
        finally:
            csv.field_size_limit(limit)
            lines.close()

    def _warn_of_totals(self, table: pa.Table, first: int) -> None:
        is_named = reduce(pc.or_, (pc.match_substring_regex(c, _TOTAL) for c in table.columns[:2]))
        gaps = np.column_stack([pc.equal(cells, "") for cells in table.columns])
        is_total = np.asarray(is_named) & gaps.any(axis=1)
        # Without a label: the last row, if half its cells are empty where no other row's are.
        is_total[-1:] |= (
            len(gaps) > _ROWS_TO_TELL and np.mean(gaps[-1] & ~gaps[:-1].any(axis=0)) >= 0.5
        )
        for row in np.flatnonzero(is_total)[:1].tolist():
            warn(f"{self.place(first + row)} looks like a total, and is taken as a row. Delete it.")


def _skip_if_blank(sep: str, row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(f' \t"{sep}') else "skip"


def _mismatch(found: int, width: int) -> str:
    return (
        f"Expected {width} columns, got {found}. Quote any cell that holds the separator. Or check "
        "--sep, and --skip-rows for a title above the header."
    )
