"""A random sample of rows that come a few at a time: reservoir sampling by random priority.

Arrow data a block at a time.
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


class RowSampler:
    """`table` has the sampled rows in their own order, out of `n_rows` so far."""

    table: pa.Table

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._priorities, self._bar, self.n_rows = rng, np.zeros(0), 1.0, 0

    def add(self, rows: pa.Table, most: int) -> None:
        priorities = self._rng.random(len(rows))
        new = rows.filter(priorities < self._bar)
        self.table = pa.concat_tables([self.table, new]) if self.n_rows else new
        self._priorities = np.append(self._priorities, priorities[priorities < self._bar])
        self.n_rows += len(rows)
        if len(self._priorities) > most:
            places = lowest(self._priorities, most)
            self.table, self._priorities = self.table.take(places), self._priorities[places]
            self._bar = self._priorities.max()


def lowest(priorities: np.ndarray, most: int) -> np.ndarray:
    """The places of the lowest few, in their own order."""
    return (
        np.sort(np.argpartition(priorities, most)[:most])
        if len(priorities) > most
        else np.arange(len(priorities))
    )


def some_values(cells: pd.Series) -> list[Any]:
    """Up to about 2,000 cells that hold a value, spread over the column."""
    if cells.dtype.kind in "iufM":
        filled = cells.dropna()
    else:
        places, values = distinct(cells)
        filled = cells[np.array([*(not is_blank(value) for value in values), False])[places]]
    return filled.iloc[:: max(1, len(filled) // 1000)].tolist()


def mostly(sample: list[Any], test: Callable[[Any], bool]) -> bool:
    """Whether most values pass. It stops testing once they cannot."""
    n_failed = accumulate(n for value, n in Counter(sample).items() if not test(value))
    return bool(sample) and all(2 * n < len(sample) for n in n_failed)


_TABLE_FORMATS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
"""What marks the folder of a table whose files also hold rows that have been deleted."""

_PARQUET = pyarrow.dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")
"""Nanoseconds would overflow after the year 2262."""


def open_parquet(path: str | os.PathLike[str], label: object) -> pyarrow.dataset.Dataset:
    """A file, or a folder whose files may each lack some columns. Partitions stay text."""
    for mark, name in _TABLE_FORMATS.items():
        if any(Path(path).glob(mark)):
            raise ValueError(
                f"{label} is a table of {name}'s, whose files also hold deleted rows. Export its "
                "current rows as plain Parquet."
            )
    try:
        parts = [*pyarrow.dataset.dataset(os.fspath(path), format=_PARQUET).get_fragments()]
        if not (own := {part.path: _schema_of(part) for part in parts}):
            raise ValueError(f"{label} has no Parquet files.")
        schema = pa.unify_schemas([*own.values()], promote_options="permissive")
        _warn_of_absent_columns(schema, own)
        # Polars keeps a partition's column in its files too.
        keys = [pa.field(n, pa.string()) for n in _keys_of(path, own) if n not in schema.names]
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
    """Arrow reads far ahead by default, and holds all that it has read of a Parquet file."""
    is_parquet = isinstance(getattr(dataset, "format", None), pyarrow.dataset.ParquetFileFormat)
    lean = pyarrow.dataset.ParquetFragmentScanOptions(pre_buffer=False) if is_parquet else None
    return dataset.to_batches(
        batch_readahead=0, fragment_readahead=0, fragment_scan_options=lean, use_threads=False
    )


def in_blocks(tables: Iterable[pa.Table], size: Callable[[pa.Table], int]) -> Iterator[pa.Table]:
    """Small tables are joined, and large ones cut, to the `size` for such rows. The last may have
    none.
    """
    waiting, n_rows = list[pa.Table](), 0
    for table in tables:
        waiting.append(table)
        n_rows += len(table)
        while n_rows > (most := size(table)):
            joined = pa.concat_tables(waiting)
            waiting, n_rows = [joined[most:]], n_rows - most
            yield joined[:most]
    if waiting:
        yield pa.concat_tables(waiting)


def _schema_of(part: pyarrow.dataset.ParquetFileFragment) -> pa.Schema:
    """Spark and Hive write instants as INT96, which names no zone."""
    instants = {column.path for column in part.metadata.schema if column.physical_type == "INT96"}
    own, utc = part.physical_schema, pa.timestamp("us", "UTC")
    return pa.schema([f.with_type(utc) if f.name in instants else f for f in own], own.metadata)


def _keys_of(folder: str | os.PathLike[str], files: Iterable[str]) -> list[str]:
    """The names in folders such as day=3, below this one."""
    inner = (name for file in files for name in Path(os.path.relpath(file, folder)).parts[:-1])
    return [*dict.fromkeys(unquote(name.partition("=")[0]) for name in inner if "=" in name)]


def _warn_of_absent_columns(whole: pa.Schema, parts: dict[str, pa.Schema]) -> None:
    for path, own in parts.items():
        if absent := [n for n in {*whole.names} - {*own.names} if not n.startswith("__index_")]:
            warn(
                f"{path} has no column {min(absent)!r}, as other files of its folder do. Those "
                "cells count as missing."
            )
            return
