"""JSON Lines, as text cells under dotted names.

The readers of pandas and pyarrow guess types: they round long IDs and drop UTC offsets. So lines
are parsed with their numbers as written, and pandas flattens them.
"""

import json
import re
from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import pandas as pd
import pyarrow as pa

from pyod_context.cli.inputs.delimited import MAX_FILE_COLUMNS
from pyod_context.cli.inputs.files import MAX_ROW_BYTES, File
from pyod_context.table.nesting import as_cell
from pyod_context.table.values import as_text

_LINES_AT_ONCE = 2**12
"""A table has a cell for each of them in each column that any has, so it stays small."""

_parse = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


@dataclass(frozen=True)
class JsonLines:
    file: File
    options: Namespace

    @cached_property
    def names(self) -> list[str]:
        """Any line may bring a new field, so this reads them all. A null in place of an object is
        no field of its own.
        """
        names, filled = dict[str, None](), set[str]()
        for frame in self._frames():
            names |= dict.fromkeys(frame.columns)
            filled.update(frame.columns[frame.notna().any()])
            if len(names) > MAX_FILE_COLUMNS:
                raise ValueError(
                    f"{self.file} has too many fields; the limit is {MAX_FILE_COLUMNS:,}."
                )
        outer = {name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)}
        return [name for name in names if name in filled or name not in outer]

    @property
    def types(self) -> list[pa.DataType]:
        return [pa.string()] * len(self.names)

    def tables(self) -> Iterator[pa.Table]:
        for frame in self._frames():
            cells = {name: pa.array([*map(_as_text, c.tolist())]) for name, c in frame.items()}
            absent = pa.array([""] * len(frame))
            yield pa.table({name: cells.get(name, absent) for name in self.names})

    def place(self, row: int) -> str:
        with closing(self._lines()) as lines:
            return self.file.line(next(islice(lines, row, None))[0])

    def _frames(self) -> Iterator[pd.DataFrame]:
        records, size = list[dict](), 0
        for number, line in self._lines():
            records.append(self._record(number, line))
            if (size := size + len(line)) > MAX_ROW_BYTES or len(records) == _LINES_AT_ONCE:
                yield pd.json_normalize(records)
                records, size = [], 0
        if records:
            yield pd.json_normalize(records)

    def _lines(self) -> Generator[tuple[int, str], None, None]:
        with closing(self.file.lines(self.options.encoding)) as lines:
            for number, line in enumerate(lines, 1):
                if number > self.options.skip_rows and line.strip():
                    yield number, line

    def _record(self, number: int, line: str) -> dict:
        try:
            if not isinstance(record := _parse(line), dict):
                raise ValueError("each line must be one JSON object")
        except json.JSONDecodeError as error:
            fault = f"{error.msg} at character {error.pos + 1}; each line must be one JSON object"
            raise ValueError(f"{self.file.line(number)}: {fault}.") from None
        except (RecursionError, ValueError) as error:
            raise ValueError(f"{self.file.line(number)}: {error}.") from None
        return record


def _as_text(value: object) -> str:
    """A list stays whole, as JSON. An absent field comes as NaN."""
    text = json.dumps(value) if isinstance(value, bool) else as_text(as_cell(value))
    return text.strip().encode(errors="backslashreplace").decode()
