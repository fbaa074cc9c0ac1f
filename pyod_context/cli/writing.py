"""Scored rows as CSV or Parquet."""

from argparse import Namespace
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from pyod_context.cli.reading import is_parquet
from pyod_context.runtime.files import check_writable, replacing

_ADDED = ("score", "label", "reason")
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"[-+][\d.,]+([eE][-+]?\d+)?"


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy a file."""
    taken = list(inputs)
    for output in filter(None, outputs):
        check_writable(output)
        for other in taken:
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


def write(tables: Iterable[pa.Table], path: Path, options: Namespace) -> None:
    """Write one table or more, whole or not at all. CSV keeps the input's separator and mark."""
    first = next(rest := iter(tables))
    with replacing(path) as scratch:
        if is_parquet(path):
            with pyarrow.parquet.ParquetWriter(scratch, first.schema) as writer:
                for table in chain([first], rest):
                    writer.write_table(table)
            return
        with scratch.open("w", encoding="utf-8", newline="") as file:
            header = _as_text(pa.array(first.column_names)).to_pylist()
            for table in chain([first], rest):
                frame = pa.table(list(map(_as_text, table.columns)), table.column_names).to_pandas(
                    integer_object_nulls=True
                )
                frame.to_csv(
                    file,
                    sep=options.sep,
                    decimal=options.decimal,
                    header=table is first and header,
                    index=False,
                )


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
