"""One sheet of an Excel workbook, read by openpyxl. A formula counts as its last result."""

import warnings
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import date, time
from functools import cached_property
from typing import Any

from pyod_context.tables.errors import quoted, warn
from pyod_context.tables.reading.rows import Numbered, RowReader
from pyod_context.tables.values import as_text

MAX_WORKBOOK_BYTES = 2**29
"""Unpacked. All of a workbook's distinct texts are held in memory."""


class Workbook(RowReader):
    @cached_property
    def names(self) -> list[str]:
        with closing(self._filled()) as rows:
            header, below = (next(rows, (0, []))[1] for _ in range(2))
        if sum(map(bool, header)) <= sum(map(bool, below)) / 2:
            if not header:
                raise ValueError(f"{self.file} is empty.")
            raise ValueError(
                f"{self.file} starts with {quoted(next(filter(None, header)))}, not a header. Skip "
                "a title with --skip-rows."
            )
        return [name or f"column {place}" for place, name in enumerate(header, 1)]

    def rows(self) -> Numbered:
        with closing(self._filled()) as rows:
            next(rows)
            for number, cells in rows:
                if len(cells) > len(self.names):
                    raise ValueError(f"{self.at(number)}: a cell has no header above it.")
                yield number, dict(zip(self.names, cells, strict=False))

    def at(self, number: int) -> str:
        return f"{self.file}, row {number}"

    def _filled(self) -> Generator[tuple[int, list[str]], None, None]:
        """Without blank rows, or blank cells at a row's end."""
        for number, values in enumerate(self._values(), 1):
            cells = [self._marked(as_text(v)) if type(v) is float else _as_text(v) for v in values]
            while cells and not cells[-1]:
                cells.pop()
            if cells and number > self.options.skip_rows:
                yield number, cells

    def _values(self) -> Iterator[tuple[Any, ...]]:
        import openpyxl  # It takes a quarter of a second.

        with self.file.path.open("rb") as file:
            try:
                n_bytes = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
                with warnings.catch_warnings(action="ignore"):  # Of styles, which we do not read.
                    is_small = n_bytes <= MAX_WORKBOOK_BYTES
                    book = is_small and openpyxl.load_workbook(file, read_only=True, data_only=True)
                sheets = {sheet.title: sheet for sheet in book.worksheets} if book else {}
                if sheet := sheets.get(self.options.sheet or next(iter(sheets), None)):
                    sheet.reset_dimensions()  # Some programs state too few rows.
                    self._warn_of_others([*sheets])
                    yield from sheet.iter_rows(values_only=True)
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

    def _warn_of_others(self, titles: list[str]) -> None:
        if len(titles) > 1 and self.options.sheet is None:
            warn(f"Of the sheets {titles} in {self.file}, the first is read. Choose in --sheet.")


def _as_text(value: object) -> str:
    return value.isoformat() if isinstance(value, date | time) else as_text(value).strip()
