"""Sample rows and cells, and scan Parquet data a block at a time.

Type inference judges a column by `sample_values` and `mostly`. File readers and fits on data too
large for memory read through `open_parquet`, `scan` and `in_blocks`, and `RowSampler` keeps a
random sample of the rows that pass.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from pyod_context.tables.columns import distinct
from pyod_context.tables.errors import warn
from pyod_context.tables.values import is_blank

_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
"""Globs that mark the folder of a table format whose Parquet files also hold deleted rows."""

_PARQUET = pyarrow.dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")
"""Reads INT96 timestamps in microseconds, since nanoseconds overflow after the year 2262."""


class RowSampler:
    """A uniform random sample of rows that arrive in batches (reservoir sampling).

    Each row draws a random priority, and the lowest are kept. `table` holds the sample in its
    original order, and `n_rows` counts all the rows seen so far.
    """

    table: pa.Table

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._priorities = np.zeros(0)
        self._cutoff = 1.0  # A row needs a lower priority to enter the sample.
        self.n_rows = 0

    def add(self, rows: pa.Table, max_rows: int) -> None:
        """Offer a batch of rows, and keep at most `max_rows` in the sample."""
        priorities = self._rng.random(len(rows))
        is_candidate = priorities < self._cutoff
        new = rows.filter(is_candidate)
        self.table = pa.concat_tables([self.table, new]) if self.n_rows else new
        self._priorities = np.append(self._priorities, priorities[is_candidate])
        self.n_rows += len(rows)
        if len(self._priorities) > max_rows:
            kept = lowest_indices(self._priorities, max_rows)
            self.table = self.table.take(kept)
            self._priorities = self._priorities[kept]
            self._cutoff = self._priorities.max()


def lowest_indices(priorities: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted indices of the `count` lowest priorities."""
    if len(priorities) <= count:
        return np.arange(len(priorities))
    return np.sort(np.argpartition(priorities, count)[:count])


def sample_values(cells: pd.Series) -> list[Any]:
    """Return up to about 2,000 cells that are not blank, evenly spaced over the column."""
    if cells.dtype.kind in "iufM":
        filled = cells.dropna()
    else:
        indices, values = distinct(cells)
        is_filled = [not is_blank(value) for value in values]
        is_filled.append(False)  # Missing cells have index -1.
        filled = cells[np.array(is_filled)[indices]]
    return filled.iloc[:: max(1, len(filled) // 1000)].tolist()


def mostly(sample: list[Any], test: Callable[[Any], bool]) -> bool:
    """Return whether more than half of the values pass `test`. Stop as soon as they cannot."""
    n_failed = accumulate(n for value, n in Counter(sample).items() if not test(value))
    return bool(sample) and all(2 * n < len(sample) for n in n_failed)


def open_parquet(path: str | os.PathLike[str], label: object) -> pyarrow.dataset.Dataset:
    """Open a Parquet file, or a folder whose files may each lack some columns.

    Partition keys are read as text. `label` names the data in error messages.
    """
    for mark, name in _TABLE_FORMATS.items():
        if any(Path(path).glob(mark)):
            raise ValueError(
                f"{label} is a table of {name}'s, whose files also hold deleted rows. Export its "
                "current rows as plain Parquet."
            )
    try:
        parts = [*pyarrow.dataset.dataset(os.fspath(path), format=_PARQUET).get_fragments()]
        schemas = {part.path: _schema_of(part) for part in parts}
        if not schemas:
            raise ValueError(f"{label} has no Parquet files.")
        schema = pa.unify_schemas([*schemas.values()], promote_options="permissive")
        _warn_of_absent_columns(schema, schemas)
        # Polars keeps a partition's column in its files too.
        keys = [
            pa.field(n, pa.string())
            for n in _partition_keys(path, schemas)
            if n not in schema.names
        ]
        return pyarrow.dataset.dataset(
            os.fspath(path),
            pa.schema([*schema, *keys], schema.metadata),
            _PARQUET,
            partitioning=pyarrow.dataset.partitioning(pa.schema(keys), flavor="hive"),
        )
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ValueError(
            f"{label} is not a Parquet file or a folder of alike ones. Name another format in "
            f"--format, or in Python pass a DataFrame or a pyarrow.dataset. ({error})"
        ) from None


def scan(dataset: pyarrow.dataset.Dataset) -> Iterator[pa.RecordBatch]:
    """Return a dataset's record batches, holding as few in memory as possible.

    By default Arrow reads far ahead, and keeps all that it has read of a Parquet file.
    """
    is_parquet = isinstance(getattr(dataset, "format", None), pyarrow.dataset.ParquetFileFormat)
    options = pyarrow.dataset.ParquetFragmentScanOptions(pre_buffer=False) if is_parquet else None
    return dataset.to_batches(
        batch_readahead=0, fragment_readahead=0, fragment_scan_options=options, use_threads=False
    )


def in_blocks(tables: Iterable[pa.Table], size: Callable[[pa.Table], int]) -> Iterator[pa.Table]:
    """Join small tables and split large ones, to yield blocks of `size(table)` rows.

    The last block may be shorter, or empty.
    """
    pending: list[pa.Table] = []
    n_rows = 0
    for table in tables:
        pending.append(table)
        n_rows += len(table)
        while n_rows > (block_rows := size(table)):
            joined = pa.concat_tables(pending)
            pending = [joined[block_rows:]]
            n_rows -= block_rows
            yield joined[:block_rows]
    if pending:
        yield pa.concat_tables(pending)


def _schema_of(part: pyarrow.dataset.ParquetFileFragment) -> pa.Schema:
    """Return a file's schema with INT96 columns in UTC. Spark and Hive write them with no zone."""
    instants = {column.path for column in part.metadata.schema if column.physical_type == "INT96"}
    schema = part.physical_schema
    utc = pa.timestamp("us", "UTC")
    fields = [field.with_type(utc) if field.name in instants else field for field in schema]
    return pa.schema(fields, schema.metadata)


def _partition_keys(folder: str | os.PathLike[str], files: Iterable[str]) -> list[str]:
    """Return the keys of the partition folders below `folder`, such as "day" for day=3."""
    inner = (name for file in files for name in Path(os.path.relpath(file, folder)).parts[:-1])
    return [*dict.fromkeys(unquote(name.partition("=")[0]) for name in inner if "=" in name)]


def _warn_of_absent_columns(whole: pa.Schema, parts: dict[str, pa.Schema]) -> None:
    for path, schema in parts.items():
        if absent := [n for n in {*whole.names} - {*schema.names} if not n.startswith("__index_")]:
            warn(
                f"{path} has no column {min(absent)!r}, as other files of its folder do. Those "
                "cells count as missing."
            )
            return
