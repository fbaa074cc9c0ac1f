"""Write the commands' result tables as CSV, JSON Lines or Parquet.

A command calls `check_outputs` before it does any work, and `write` with its results.
"""

import io
import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from pyod_context.storage.files import check_writable, replacing
from pyod_context.tables.reading.data import STDIO
from pyod_context.tables.reading.files import Options, compression_of, format_of

_ADDED_COLUMNS = ("score", "label", "reason")
_FORMULA = r"\s*[=+\-@]|[\t\r]"
"""Matches the start of text that a spreadsheet would run as a formula."""

_NUMBER = r"[-+][\d.,]+([eE][-+]?\d+)?"
"""Matches a signed number, which starts like a formula but is harmless."""


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Raise if an output cannot be written, or would overwrite an input or another output."""
    taken = [path for path in inputs if path != STDIO]
    for output in filter(None, outputs):
        check_writable(output)
        for other in taken:
            if other.is_dir() and output.resolve().is_relative_to(other.resolve()):
                raise ValueError(
                    f"{output} is inside {other}, which is read. Choose another place."
                )
            if output.resolve() == other.resolve() or (
                output.exists() and other.exists() and output.samefile(other)
            ):
                raise ValueError(f"Writing {output} would overwrite {other}. Choose another name.")
        taken.append(output)


def with_scores(
    table: pa.Table, scores: np.ndarray, threshold: float, reasons: np.ndarray
) -> pa.Table:
    """Append the columns score, label and reason.

    An input column with one of those names gets the suffix "_input", repeated until it is unique.
    """
    names = table.column_names
    for index, name in enumerate(names):
        while names[index].lower() in _ADDED_COLUMNS or (
            names[index] != name and names.count(names[index]) > 1
        ):
            names[index] += "_input"
    labels = (scores > threshold).astype(np.int64)
    added = [pa.array(scores), pa.array(labels), pa.array(reasons, pa.string())]
    return pa.table([*table.columns, *added], [*names, *_ADDED_COLUMNS])


def write(tables: Iterable[pa.Table], path: Path, options: Options) -> None:
    """Write one or more tables to one file, in the format that its name implies.

    The file is written whole or not at all. `options` gives CSV its separator and decimal mark.
    """
    rest = iter(tables)
    first = next(rest)
    if format_of(path) == "parquet":
        with (
            replacing(path) as scratch,
            pyarrow.parquet.ParquetWriter(scratch, first.schema) as out,
        ):
            for table in chain([first], rest):
                out.write_table(table)
        return
    with _open_output(path) as file:
        for table in chain([first], rest):
            is_json = format_of(path) == "jsonl"
            text = _as_json_lines(table) if is_json else _as_csv(table, options, table is first)
            file.write(text.encode())


def print_summary(text: str, output: Path) -> None:
    """Print what a command did. It goes to standard error if the rows go to standard output."""
    if output == STDIO:
        print(text, file=sys.stderr)
    else:
        print(f"{text} Wrote {output}")


@contextmanager
def _open_output(path: Path) -> Iterator[BinaryIO]:
    """Open standard output, or a file that is compressed as its name implies."""
    if path == STDIO:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with replacing(path) as scratch, pa.output_stream(scratch, compression_of(path.name)) as file:
        yield file


class _UnixLines(io.StringIO):
    """A buffer that ends each CSV row with LF in place of CRLF.

    The CSV writer is told to use CRLF, because only then does it quote a cell that holds a lone CR.
    """

    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def _as_csv(table: pa.Table, options: Options, has_header: bool) -> str:
    """Return CSV text with the input's separator and decimal mark. Nested cells become JSON."""
    header = has_header and _escape_formulas(pa.array(table.column_names)).to_pylist()
    safe = pa.table(
        [_escape_formulas(_nested_as_json(cells)) for cells in table.columns], table.column_names
    )
    marks = {"sep": options.sep, "decimal": options.decimal, "lineterminator": "\r\n"}
    frame = safe.to_pandas(integer_object_nulls=True)
    lines = _UnixLines()
    frame.to_csv(lines, header=header, index=False, **marks)
    return lines.getvalue()


def _nested_as_json(cells: pa.ChunkedArray) -> pa.Array:
    if not pa.types.is_nested(cells.type):
        return cells
    return pa.array([None if v is None else _as_json(v) for v in cells.to_pylist()], pa.string())


def _as_json_lines(table: pa.Table) -> str:
    return "".join(f"{_as_json(row)}\n" for row in table.to_pylist())


def _as_json(value: object) -> str:
    return json.dumps(_to_json_types(value), separators=(",", ":"), ensure_ascii=False)


def _to_json_types(value: object) -> object:
    """Convert a value to JSON's types. pandas' own writer would round numbers to 15 decimals."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case dict():
            return {name: _to_json_types(inner) for name, inner in value.items()}
        case list() | tuple():
            return [*map(_to_json_types, value)]
        case datetime():
            naive = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            digits = "nanoseconds" if getattr(value, "nanosecond", 0) else "microseconds"
            return naive.isoformat(timespec=digits) + ("Z" if value.tzinfo else "")
        case timedelta():
            return pd.Timedelta(value).isoformat()
    return str(value)


def unescape_formulas(table: pa.Table) -> pa.Table:
    """Remove the apostrophes that `_escape_formulas` added, from a CSV file that is read back."""
    columns = [
        pc.replace_substring_regex(cells.cast(pa.string()), f"^'({_FORMULA})", r"\1")
        if _is_text(cells)
        else cells
        for cells in table.columns
    ]
    return pa.table(columns, table.column_names)


def _is_text(cells: pa.Array) -> bool:
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _escape_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not _is_text(cells):
        return cells
    cells = cells.cast(pa.string())
    risky = pc.and_not(
        pc.match_substring_regex(cells, f"^({_FORMULA})"),
        pc.match_substring_regex(cells, f"^{_NUMBER}$"),
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)
