"""Arrow data a block at a time."""

import os
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.dataset

from pyod_context.table.warnings import warn


def open_parquet(path: str | os.PathLike[str], label: object) -> pyarrow.dataset.Dataset:
    """A file, or a folder whose files may each lack some columns. Partitions stay text."""
    try:
        found = pyarrow.dataset.dataset(os.fspath(path), format="parquet", partitioning="hive")
        if not (own := {part.path: part.physical_schema for part in found.get_fragments()}):
            raise ValueError(f"{label} has no Parquet files.")
        schema = pa.unify_schemas([*own.values()], promote_options="permissive")
        _warn_of_absent_columns(schema, own)
        keys = [pa.field(n, pa.string()) for n in found.schema.names if n not in schema.names]
        return pyarrow.dataset.dataset(
            os.fspath(path),
            pa.schema([*schema, *keys], schema.metadata),
            "parquet",
            partitioning=pyarrow.dataset.partitioning(pa.schema(keys), flavor="hive"),
        )
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise ValueError(
            f"{label} is not a Parquet file or a folder of alike ones. In Python, pass other "
            f"formats as a DataFrame or a pyarrow.dataset. ({error})"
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


def _warn_of_absent_columns(whole: pa.Schema, parts: dict[str, pa.Schema]) -> None:
    for path, own in parts.items():
        if absent := [n for n in {*whole.names} - {*own.names} if not n.startswith("__index_")]:
            warn(
                f"{path} has no column {min(absent)!r}, as other files of its folder do. Those "
                "cells count as missing."
            )
            return
