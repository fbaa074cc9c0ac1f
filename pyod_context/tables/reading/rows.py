"""What the formats that are read a row at a time share."""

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
Numbered: TypeAlias = Generator[tuple[int, Row], None, None]

_CELLS_AT_ONCE = 2**18
"""A table has a cell for each row in each column that any row has, so it stays small."""


@dataclass(frozen=True)
class RowReader(ABC):
    file: File
    options: Options

    @abstractmethod
    def rows(self) -> Numbered:
        """Each with the number that `at` takes. A cell that a row lacks is missing."""

    def at(self, number: int) -> str:
        return self.file.line(number)

    @cached_property
    def names(self) -> list[str]:
        return [*self._fields]

    @property
    def types(self) -> list[pa.DataType]:
        return [pa.string()] * len(self.names)

    def tables(self) -> Iterator[pa.Table]:
        held, size = list[Row](), 0
        for _, row in self.rows():
            held.append(row)
            size += sum(map(len, row.values()))
            if size > MAX_ROW_BYTES or len(held) * len(self.names) > _CELLS_AT_ONCE:
                yield self._table(held)
                held, size = [], 0
        yield self._table(held)

    def place(self, row: int) -> str:
        with closing(self.rows()) as rows:
            return self.at(next(islice(rows, row, None))[0])

    def lines(self) -> Generator[tuple[int, str], None, None]:
        """Those that are neither skipped nor blank, with their numbers and without their ends."""
        with closing(self.file.lines(self.options.encoding)) as lines:
            for number, line in enumerate(lines, 1):
                if number > self.options.skip_rows and line.strip():
                    yield number, line.rstrip("\r\n")
                elif line.strip() and self._is_row(line.rstrip("\r\n")):
                    warn(f"{self.at(number)} looks like an event, but --skip-rows leaves it out.")

    def _is_row(self, line: str) -> bool:
        return False

    def _marked(self, number: str) -> str:
        """A format's own number, with the decimal mark by which text cells will be read."""
        return number.replace(".", self.options.decimal)

    @cached_property
    def _fields(self) -> dict[str, bool]:
        """Whether each is ever filled. Any row may bring a new one, so this reads them all."""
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
