"""The reader for Excel workbooks (--format xlsx), which `data.open_data` picks."""

import warnings
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import date, time, timedelta
from functools import cached_property
from typing import Any

import pandas as pd

from pyod_context.tables.errors import quoted, warn
from pyod_context.tables.reading.rows import Block, NumberedRows, RowReader, blocks_of
from pyod_context.tables.values import as_text

MAX_WORKBOOK_BYTES = 2**29
"""The largest unpacked size, because openpyxl holds all of a workbook's distinct strings in memory.
"""


class Workbook(RowReader):
    """Reads one sheet, whose first row is the header. A formula gives its last saved result."""

    @cached_property
    def names(self) -> list[str]:
        with closing(self._text_rows()) as rows:
            _, header = next(rows, (0, []))
            _, first_row = next(rows, (0, []))
        # A line that fills at most half as many cells as the next is a title.
        if sum(map(bool, header)) <= sum(map(bool, first_row)) / 2:
            if not header:
                raise ValueError(f"{self.file} is empty.")
            raise ValueError(
                f"{self.file} starts with {quoted(next(filter(None, header)))}, not a header. Skip "
                "a title with --skip-rows."
            )
        return [name or f"column {number}" for number, name in enumerate(header, 1)]

    def blocks(self) -> Iterator[Block]:
        return blocks_of(self._rows())

    def _rows(self) -> NumberedRows:
        with closing(self._text_rows()) as rows:
            next(rows)
            for number, cells in rows:
                if len(cells) > len(self.names):
                    raise ValueError(f"{self.at(number)}: a cell has no header above it.")
                yield number, dict(zip(self.names, cells, strict=False))

    def at(self, number: int) -> str:
        return f"{self.file}, row {number}"

    def _text_rows(self) -> Generator[tuple[int, list[str]], None, None]:
        """Yield the number and text cells of each non-blank row, without trailing blank cells."""
        for number, values in enumerate(self._values(), 1):
            cells = [
                self._with_decimal_mark(as_text(v)) if type(v) is float else _as_text(v)
                for v in values
            ]
            while cells and not cells[-1]:
                cells.pop()
            if cells and number > self.options.skip_rows:
                yield number, cells

    def _values(self) -> Iterator[tuple[Any, ...]]:
        """Yield each row of the chosen sheet as the Python values that openpyxl gives."""
        import openpyxl  # Imported here because the import takes a quarter of a second.

        with self.file.path.open("rb") as file:
            try:
                n_bytes = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
                is_small = n_bytes <= MAX_WORKBOOK_BYTES
                # openpyxl warns about styles, which are not read.
                with warnings.catch_warnings(action="ignore"):
                    book = is_small and openpyxl.load_workbook(file, read_only=True, data_only=True)
                sheets = {sheet.title: sheet for sheet in book.worksheets} if book else {}
                title = self.options.sheet or next(iter(sheets), None)
                if sheet := sheets.get(title):
                    sheet.reset_dimensions()  # Some programs state too few rows.
                    self._warn_of_other_sheets([*sheets])
                    yield from self._results(sheet)
                    return
            except Warning:
                raise
            except Exception as error:  # A damaged archive fails in many ways.
                raise ValueError(
                    f"{self.file} is not an .xlsx workbook, or is damaged: {quoted(str(error))}"
                ) from None
        if not is_small:
            raise ValueError(
                f"{self.file} unpacks to over {MAX_WORKBOOK_BYTES // 2**20} MiB, the limit for a "
                "workbook. Save it as CSV."
            )
        raise ValueError(f"{self.file} has no sheet {self.options.sheet!r}, only {[*sheets]}.")

    def _results(self, sheet: Any) -> Iterator[tuple[Any, ...]]:
        """Yield the values of each row, and warn of the first formula that has no saved result.

        Such a formula looks like a formatted blank cell, so the formulas are read only if there
        is one of those.
        """
        from openpyxl.cell.read_only import EMPTY_CELL

        has_warned = False
        with closing(self._formulas(sheet.title)) as formulas:
            for number, cells in enumerate(sheet.iter_rows(), 1):
                blank = [
                    cell
                    for cell in cells
                    if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n"
                ]
                if blank and not has_warned and number > self.options.skip_rows:
                    written = next(row for n, row in formulas if n == number)
                    for cell in [c for c in blank if written[c.column - 1] is not None][:1]:
                        has_warned = True
                        warn(
                            f"{self.file}, cell {cell.coordinate}: a formula has no saved result, "
                            "and counts as missing. Open the workbook in a spreadsheet and save it."
                        )
                yield tuple(cell.value for cell in cells)

    def _formulas(self, title: str) -> Generator[tuple[int, tuple[Any, ...]], None, None]:
        """Yield the number and the cells of each row of a sheet, with formulas as written."""
        import openpyxl

        with self.file.path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):
                sheet = openpyxl.load_workbook(file, read_only=True)[title]
            sheet.reset_dimensions()
            yield from enumerate(sheet.iter_rows(values_only=True), 1)

    def _warn_of_other_sheets(self, titles: list[str]) -> None:
        if len(titles) > 1 and self.options.sheet is None:
            warn(f"Of the sheets {titles} in {self.file}, the first is read. Choose in sheet=.")


def _as_text(value: object) -> str:
    """Return a cell as text. A duration names its days, so that it is not a time of day."""
    if isinstance(value, timedelta):
        return str(pd.Timedelta(value))
    return value.isoformat() if isinstance(value, date | time) else as_text(value).strip()
