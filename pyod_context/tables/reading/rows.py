"""The base class of the readers that parse a file one row at a time.

The readers of JSON, logs and workbooks yield each row as a dict of text. `RowReader` collects those
rows into the Arrow tables that `data.Data` joins.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables.errors import warn
from pyod_context.tables.reading.files import MAX_FILE_COLUMNS, MAX_ROW_BYTES, File, Options

Row: TypeAlias = Mapping[str, str]
NumberedRows: TypeAlias = Generator[tuple[int, Row], None, None]

_MAX_TABLE_CELLS = 2**18
"""The most cells in one table. It is counted in cells because every row gets every column, even if
few rows have that field.
"""


@dataclass(frozen=True)
class RowReader(ABC):
    """Reads one file as tables of text. A subclass implements `rows`."""

    file: File
    options: Options

    @abstractmethod
    def rows(self) -> NumberedRows:
        """Yield each row with its line or record number. A field that a row lacks is missing."""

    def at(self, number: int) -> str:
        """Return the location, for messages, of the row that `rows` yields with this number."""
        return self.file.line(number)

    @cached_property
    def names(self) -> list[str]:
        return [*self._fields]

    @property
    def types(self) -> list[pa.DataType]:
        return [pa.string()] * len(self.names)

    def tables(self) -> Iterator[pa.Table]:
        """Yield the rows as one or more tables of bounded size. The last may be empty."""
        batch: list[Row] = []
        n_characters = 0
        for _, row in self.rows():
            batch.append(row)
            n_characters += sum(map(len, row.values()))
            if n_characters > MAX_ROW_BYTES or len(batch) * len(self.names) > _MAX_TABLE_CELLS:
                yield self._table(batch)
                batch = []
                n_characters = 0
        yield self._table(batch)

    def locate(self, row: int) -> str:
        """Return the location, for messages, of the row at this index. It reads the file again."""
        with closing(self.rows()) as rows:
            return self.at(next(islice(rows, row, None))[0])

    def lines(self) -> Generator[tuple[int, str], None, None]:
        """Yield the number and text of each line that is neither blank nor within --skip-rows."""
        with closing(self.file.lines(self.options.encoding)) as lines:
            for number, line in enumerate(lines, 1):
                if number > self.options.skip_rows and line.strip():
                    yield number, line.rstrip("\r\n")
                elif line.strip() and self._is_row(line.rstrip("\r\n")):
                    warn(f"{self.at(number)} looks like an event, but --skip-rows leaves it out.")

    def _is_row(self, line: str) -> bool:
        """Return whether a skipped line would have parsed as a row, which deserves a warning."""
        return False

    def _with_decimal_mark(self, number: str) -> str:
        """Rewrite a number that the format itself typed, such as JSON's 1.5, with --decimal.

        Every cell is parsed with that decimal mark later.
        """
        return number.replace(".", self.options.decimal)

    @cached_property
    def _fields(self) -> dict[str, bool]:
        """Each field's name, and whether any row has a value in it.

        Any row may add a field, so this reads the whole file.
        """
        fields = dict[str, bool]()
        for _, row in self.rows():
            fields.update((name, bool(cell)) for name, cell in row.items() if not fields.get(name))
            if len(fields) > MAX_FILE_COLUMNS:
                raise ValueError(
                    f"{self.file} has too many fields; the limit is {MAX_FILE_COLUMNS:,}."
                )
        return fields

    def _table(self, rows: list[Row]) -> pa.Table:
        columns = (pa.array([row.get(n, "") for row in rows], pa.string()) for n in self.names)
        return pa.table([*map(pc.utf8_trim_whitespace, columns)], self.names)
