"""The base class of the readers of JSON, logs and workbooks, whose rows may differ in fields.

A reader parses its file into blocks, each with the columns that its own rows have. `RowReader`
gives all blocks the same columns, for `data.Data` to join. `Damage` decides whether the lines that
a reader could not parse are rare enough to stay as rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables.arrow_text import lengths_of, trimmed, utf8_of
from pyod_context.tables.errors import warn
from pyod_context.tables.reading.files import MAX_FILE_COLUMNS, MAX_ROW_BYTES, File, Options

Row: TypeAlias = Mapping[str, str]
NumberedRows: TypeAlias = Generator[tuple[int, Row], None, None]

_MAX_TABLE_CELLS = 2**20
"""The most cells in one table. It is counted in cells because every row gets every column, even if
few rows have that field.
"""

_MIN_LINES_TO_JUDGE = 10_000
"""The number of lines after which too many damaged ones refuse a file before its end is read."""


class Block(NamedTuple):
    """Consecutive rows of a file: their line or record numbers, and their text by column."""

    numbers: Sequence[int] | np.ndarray
    columns: Mapping[str, pa.Array]


@dataclass
class Damage:
    """A count of a file's damaged lines, which may be at most `max_share` of its rows.

    More than that means that the file has another format. `first` describes the first such line.
    """

    max_share: float
    count: int = 0
    first: str = ""

    def add(self, message: str) -> None:
        """Count a damaged line. `message` gives its place and its fault."""
        self.count += 1
        self.first = self.first or message

    def checked(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield the blocks. Raise if damaged lines are common, and warn if they are rare."""
        n_rows = 0
        for block in blocks:
            n_rows += len(block.numbers)
            if self.count > self.max_share * max(n_rows, _MIN_LINES_TO_JUDGE):
                raise ValueError(self.first)
            yield block
        if self.count > self.max_share * n_rows:
            raise ValueError(self.first)
        if self.count:
            lines = "That line is" if self.count == 1 else f"{self.count:,} such lines are each"
            warn(f"{self.first} {lines} kept as a row with missing cells.")


@dataclass(frozen=True)
class RowReader(ABC):
    """Reads one file as tables of text. A subclass implements `blocks`.

    Any row may add a field, so the whole file is parsed to find its `names`. If the result takes at
    most `max_held_bytes`, it is kept, and the file is parsed only that once.
    """

    file: File
    options: Options
    max_held_bytes: float = 0

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Parse the file, and yield its rows in blocks of bounded size."""

    def at(self, number: int) -> str:
        """Return the location, for messages, of the row that has this number in its block."""
        return self.file.line(number)

    @cached_property
    def names(self) -> list[str]:
        return [*self._survey[0]]

    @property
    def types(self) -> list[pa.DataType]:
        return [pa.string()] * len(self.names)

    def tables(self) -> Iterator[pa.Table]:
        """Yield an empty table with the columns, and then the rows in tables of bounded size."""
        names = self.names
        yield pa.table([pa.array([], pa.string())] * len(names), names)
        n_rows = _MAX_TABLE_CELLS // (len(names) + 1) + 1
        for numbers, columns in self._parsed_blocks():
            empty = pa.repeat("", len(numbers))
            table = pa.table([trimmed(columns[n]) if n in columns else empty for n in names], names)
            yield from (table[start : start + n_rows] for start in range(0, len(table), n_rows))

    def locate(self, row: int) -> str:
        """Return the location, for messages, of the row at this index."""
        for numbers, _ in self._parsed_blocks():
            if row < len(numbers):
                return self.at(numbers[row])
            row -= len(numbers)
        return str(self.file)

    def lines(self) -> Generator[tuple[np.ndarray, pa.Array], None, None]:
        """Yield the numbers and texts of the lines, in blocks of bounded size.

        Blank lines are left out, and so are those within --skip-rows.
        """
        for first, chunk in self.file.chunks(self.options.encoding):
            numbers, lines = self._lines_in(first, chunk)
            if len(lines):
                yield numbers, lines

    def _lines_in(self, first: int, chunk: bytes) -> tuple[np.ndarray, pa.Array]:
        """Return the numbers and texts of the `lines` in a chunk that starts at line `first`."""
        if not chunk.isascii():  # Files that were joined may each have had a byte-order mark.
            chunk = chunk.replace("\n\ufeff".encode(), b"\n")
        lines = pc.split_pattern(pa.array([chunk]).view(pa.string()), "\n").values[:-1]
        numbers = np.arange(first, first + len(lines))
        is_kept = lengths_of(trimmed(lines)) > 0
        for row in np.flatnonzero(is_kept & (numbers <= self.options.skip_rows)):
            is_kept[row] = False
            if self._is_row(lines[row].as_py()):
                warn(f"{self.at(numbers[row])} looks like an event, but skip_rows= leaves it out.")
        return numbers[is_kept], lines if is_kept.all() else lines.filter(is_kept)

    def _is_row(self, line: str) -> bool:
        """Return whether a skipped line would have parsed as a row, which deserves a warning."""
        return False

    def _with_decimal_mark(self, number: str) -> str:
        """Rewrite a number that the format itself typed, such as JSON's 1.5, with --decimal.

        Every cell is parsed with that decimal mark later.
        """
        return number.replace(".", self.options.decimal)

    def _parsed_blocks(self) -> Iterable[Block]:
        held = self._survey[1]
        return self.blocks() if held is None else held

    @cached_property
    def _survey(self) -> tuple[dict[str, bool], list[Block] | None]:
        """Whether each field has a value in any row, and the blocks unless they are too large."""
        fields = dict[str, bool]()
        held = []
        n_bytes = 0
        for block in self.blocks():
            for name, cells in block.columns.items():
                fields[name] = fields.get(name) or bool(len(utf8_of(cells)))
                n_bytes += cells.nbytes
            if len(fields) > MAX_FILE_COLUMNS:
                raise ValueError(
                    f"{self.file} has too many fields; the limit is {MAX_FILE_COLUMNS:,}."
                )
            held.append(block)
            if n_bytes > self.max_held_bytes:
                held.clear()
        return fields, held if n_bytes <= self.max_held_bytes else None


def blocks_of(rows: Iterable[tuple[int, Row]]) -> Iterator[Block]:
    """Collect numbered rows into blocks of bounded size. A field that a row lacks is empty."""
    batch: dict[int, Row] = {}
    names: dict[str, str] = {}
    n_characters = 0
    for number, row in rows:
        batch[number] = row
        names.update(row)
        n_characters += sum(map(len, row.values()))
        if n_characters > MAX_ROW_BYTES or len(batch) * (len(names) + 8) > _MAX_TABLE_CELLS // 4:
            yield _as_block(batch, names)
            batch, names, n_characters = {}, {}, 0
    if batch:
        yield _as_block(batch, names)


def _as_block(rows: Mapping[int, Row], names: Iterable[str]) -> Block:
    columns = {n: pa.array([row.get(n, "") for row in rows.values()], pa.string()) for n in names}
    return Block([*rows], columns)
