"""Scored rows as CSV, JSON Lines or Parquet."""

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
from pyod_context.tables.reading.data import STANDARD
from pyod_context.tables.reading.files import Options, compression_of, format_of

_ADDED = ("score", "label", "reason")
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"[-+][\d.,]+([eE][-+]?\d+)?"


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy a file."""
    taken = [path for path in inputs if path != STANDARD]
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
    """Add score, label and main reason. A column that has one of these names gets "_input"."""
    names = table.column_names
    for place, name in enumerate(names):
        while names[place].lower() in _ADDED or (
            names[place] != name and names.count(names[place]) > 1
        ):
            names[place] += "_input"
    main = pa.array(reasons, pa.string())
    added = [pa.array(scores), pa.array((scores > threshold).astype(np.int64)), main]
    return pa.table([*table.columns, *added], [*names, *_ADDED])


def write(tables: Iterable[pa.Table], path: Path, options: Options) -> None:
    """Write one table or more. A file is written whole or not at all."""
    first = next(rest := iter(tables))
    if format_of(path) == "parquet":
        with (
            replacing(path) as scratch,
            pyarrow.parquet.ParquetWriter(scratch, first.schema) as out,
        ):
            for table in chain([first], rest):
                out.write_table(table)
        return
    with _opened(path) as file:
        for table in chain([first], rest):
            is_json = format_of(path) == "jsonl"
            text = _as_json_lines(table) if is_json else _as_csv(table, options, table is first)
            file.write(text.encode())


def report(text: str, output: Path) -> None:
    """What a command did. That stays out of a pipe's rows."""
    if output == STANDARD:
        print(text, file=sys.stderr)
    else:
        print(f"{text} Wrote {output}")


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    if path == STANDARD:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with replacing(path) as scratch, pa.output_stream(scratch, compression_of(path.name)) as file:
        yield file


class _Lines(io.StringIO):
    """Takes rows that end in CRLF, since a writer quotes a lone CR only then."""

    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def _as_csv(table: pa.Table, options: Options, has_header: bool) -> str:
    """With the input's separator and decimal mark. A list or a struct is JSON."""
    header = has_header and _as_text(pa.array(table.column_names)).to_pylist()
    safe = pa.table([_as_text(_flat(cells)) for cells in table.columns], table.column_names)
    marks = {"sep": options.sep, "decimal": options.decimal, "lineterminator": "\r\n"}
    frame = safe.to_pandas(integer_object_nulls=True)
    frame.to_csv(lines := _Lines(), header=header, index=False, **marks)
    return lines.getvalue()


def _flat(cells: pa.ChunkedArray) -> pa.Array:
    if not pa.types.is_nested(cells.type):
        return cells
    return pa.array([None if v is None else _as_json(v) for v in cells.to_pylist()], pa.string())


def _as_json_lines(table: pa.Table) -> str:
    return "".join(f"{_as_json(row)}\n" for row in table.to_pylist())


def _as_json(value: object) -> str:
    return json.dumps(_plain(value), separators=(",", ":"), ensure_ascii=False)


def _plain(value: object) -> object:
    """In JSON's types. pandas would round a number to 15 decimals."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case dict():
            return {name: _plain(inner) for name, inner in value.items()}
        case list() | tuple():
            return [*map(_plain, value)]
        case datetime():
            local = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
            digits = "nanoseconds" if getattr(value, "nanosecond", 0) else "microseconds"
            return local.isoformat(timespec=digits) + "Z" * bool(value.tzinfo)
        case timedelta():
            return pd.Timedelta(value).isoformat()
    return str(value)


def without_apostrophes(table: pa.Table) -> pa.Table:
    """The cells of a CSV file that we wrote, as they were before."""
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


def _as_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not _is_text(cells):
        return cells
    cells = cells.cast(pa.string())
    risky = pc.and_not(
        pc.match_substring_regex(cells, f"^({_FORMULA})"),
        pc.match_substring_regex(cells, f"^{_NUMBER}$"),
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)
