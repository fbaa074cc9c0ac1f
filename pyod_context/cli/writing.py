"""Write the commands' result tables as CSV, JSON Lines or Parquet.

A command calls `check_outputs` before it does any work, and `write` with its results.
"""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from pyod_context.storage.files import check_writable, replacing
from pyod_context.tables.arrow_text import (
    contiguous,
    first_bytes,
    floats_as_text,
    has_any,
    utf8_of,
)
from pyod_context.tables.reading.data import STDIO
from pyod_context.tables.reading.files import Options, compression_of, format_of
from pyod_context.tables.spreadsheets import FORMULA, SIGNED_NUMBER
from pyod_context.tables.threads import map_ahead

_ADDED_COLUMNS = ("score", "label", "reason")

_MAY_START_A_FORMULA = np.array([chr(b) in "=+-@" or b <= ord(" ") for b in range(256)])
"""Whether text that starts with each byte could match `FORMULA`."""

_JSON_ESCAPED = '"\\' + "".join(map(chr, range(ord(" "))))
"""The characters that need an escape in a JSON string."""

_MAX_ROWS_AT_ONCE = 2**16
"""The most rows that are rendered as text at a time, which bounds the memory for that text."""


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
        is_json = format_of(path) == "jsonl"
        if not is_json:
            file.write(_as_csv(first[:0], options, has_header=True).encode())
        render = _json_lines if is_json else partial(_csv_lines, options=options)
        for lines in _rendered(chain([first], rest), render):
            file.write(utf8_of(lines).data)


def _rendered(
    tables: Iterable[pa.Table], render: Callable[[pa.Table], pa.Array]
) -> Iterator[pa.Array]:
    """Yield the lines of each block of rows. A thread renders it while the next one is computed."""
    blocks = (
        table[start : start + _MAX_ROWS_AT_ONCE]
        for table in tables
        for start in range(0, len(table), _MAX_ROWS_AT_ONCE)
    )
    return map_ahead(render, blocks, threads=1)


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


def _as_csv(table: pa.Table, options: Options, has_header: bool) -> str:
    """Return CSV text with the input's separator and decimal mark. Nested cells become JSON."""
    names = table.column_names
    parts = [pa.table([[name] for name in names], names), table] if has_header else [table]
    return "".join(utf8_of(_csv_lines(p, options)).tobytes().decode() for p in parts if len(p))


def _csv_lines(table: pa.Table, options: Options) -> pa.Array:
    """Return each row as a line of CSV, with its line feed.

    pyarrow's own writer is not used, because it quotes all text and has no decimal comma.
    """
    columns = [_csv_cells(contiguous(cells), options) for cells in table.columns]
    if len(columns) == 1:  # An empty line would not be read back as a row.
        columns[0] = pc.if_else(pc.equal(columns[0], ""), '""', columns[0])
    columns[-1] = pc.binary_join_element_wise(columns[-1], "\n", "")
    return pc.binary_join_element_wise(*columns, options.sep)


def _csv_cells(cells: pa.Array, options: Options) -> pa.Array:
    """Return a column as CSV text, in quotes where that is needed. A missing cell is empty."""
    if pa.types.is_nested(cells.type):
        cells = pa.array([v if v is None else _as_json(v) for v in cells.to_pylist()], pa.string())
    texts = _escape_formulas(cells) if _is_text(cells) else _as_text(cells, options.decimal)
    texts = texts.fill_null("") if texts.null_count else texts
    special = f'"\r\n{options.sep}'
    if not has_any(texts, special):
        return texts
    pattern = "".join(rf"\x{{{ord(character):x}}}" for character in special)
    quotes = pc.if_else(pc.match_substring_regex(texts, f"[{pattern}]"), '"', "")
    return pc.binary_join_element_wise(quotes, pc.replace_substring(texts, '"', '""'), quotes, "")


def _as_text(cells: pa.Array, decimal: str) -> pa.Array:
    """Return numbers, times or booleans as pandas writes them, with null for missing cells."""
    if pa.types.is_integer(cells.type):
        return cells.cast(pa.string())
    if cells.type == pa.float64():
        texts = floats_as_text(pc.if_else(pc.is_nan(cells), None, cells))
    else:
        values = cells.to_pandas(integer_object_nulls=True)
        written = values.map(str) if values.dtype == object else values.astype(str)
        texts = pa.array(written.to_numpy(object), pa.string(), mask=values.isna().to_numpy())
    is_localized = decimal != "." and pa.types.is_floating(cells.type)
    return pc.replace_substring(texts, ".", decimal) if is_localized else texts


def _json_lines(table: pa.Table) -> pa.Array:
    """Return each row as a JSON object, with a line feed."""
    parts = []
    for index, (name, cells) in enumerate(zip(table.column_names, table.columns, strict=True)):
        parts += [f"{',' if index else '{'}{_as_json(name)}:", _json_cells(contiguous(cells))]
    return pc.binary_join_element_wise(*parts, "}\n", "")


def _json_cells(cells: pa.Array) -> pa.Array:
    """Return each cell of a column as a JSON value."""
    if cells.type == pa.float64():
        texts = floats_as_text(pc.if_else(pc.is_finite(cells), cells, None))
    elif pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        texts = cells.cast(pa.string())
    elif _is_text(cells) and not has_any(cells.cast(pa.string()), _JSON_ESCAPED):
        texts = pc.binary_join_element_wise('"', cells.cast(pa.string()), '"', "")
    else:
        texts = pa.array(map(_as_json, cells.to_pylist()), pa.string())
    return texts.fill_null("null")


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
        pc.replace_substring_regex(cells.cast(pa.string()), f"^'({FORMULA})", r"\1")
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
    if not _MAY_START_A_FORMULA[first_bytes(contiguous(cells))].any():
        return cells
    risky = pc.and_not(
        pc.match_substring_regex(cells, f"^({FORMULA})"),
        pc.match_substring_regex(cells, f"^{SIGNED_NUMBER}$"),
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)
