"""Tables that are read a block at a time, and more than once."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
from tqdm import tqdm

from pyod_context.fitting.history.walking import Stretch, TrainingLog
from pyod_context.fitting.large.census import Census
from pyod_context.fitting.large.shelf import Shelf
from pyod_context.scoring.features import Features
from pyod_context.table.frames import Table, as_frame
from pyod_context.table.sampling import Reservoir
from pyod_context.table.scanning import in_blocks, open_parquet, scan
from pyod_context.table.schema import Schema

MOST_ROWS, _MOST_CELLS, _MOST_BYTES = 2**20, 2**23, 2**28
"""Held at a time. A fit on that much takes about a GiB, and a network learns no more from more."""

Encoder: TypeAlias = Callable[[pd.DataFrame, np.random.Generator], Stretch]


@dataclass(frozen=True)
class Source:
    """Each call of `read` gives the same rows, in one table or more."""

    read: Callable[[], Iterable[pa.Table]]

    def sample(self, rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
        """As many random rows as may be held, in their own order; and the number of all."""
        reservoir = Reservoir(rng)
        for block in self._blocks():
            reservoir.add(block, rows_to_hold(block))
        return as_frame(reservoir.table), reservoir.n_rows

    def frames(self) -> Iterator[pd.DataFrame]:
        return map(as_frame, self._blocks())

    def count(self, features: Features, census: Census) -> tuple[Features, Census]:
        """With codes for all values, and with all rows."""
        for frame in self.frames():
            schema, rows = features.schema.learn(features.schema.select(frame), features.context)
            features = features.widened(schema)
            census = census.with_rows(features, rows)
        return features, census

    @contextmanager
    def log(
        self, schema: Schema, encode: Encoder, cuts: np.ndarray, rng: np.random.Generator
    ) -> Iterator[TrainingLog]:
        """All rows as events. Between two of the `cuts` lie as many as may be held."""
        with tempfile.TemporaryDirectory() as folder:
            shelf = Shelf(Path(folder), cuts)
            for frame in self.frames():
                shelf.put(encode(frame, rng))
            yield TrainingLog(shelf)

    def _blocks(self) -> Iterator[pa.Table]:
        return in_blocks(self.read(), rows_to_hold)


def rows_to_hold(some: pa.Table) -> int:
    row_bytes = some.nbytes // max(len(some), 1) + 1
    return min(MOST_ROWS, _MOST_CELLS // max(some.num_columns, 1), _MOST_BYTES // row_bytes + 1)


@contextmanager
def opened(table: Table, verbose: bool) -> Iterator[Source | None]:
    """None for a table in memory. A reader can be read only once, so it is copied to disk."""
    if isinstance(table, pa.RecordBatchReader):
        with tempfile.TemporaryDirectory() as folder:
            copy = str(Path(folder, "rows.arrows"))
            options = pa.ipc.IpcWriteOptions(compression="lz4")
            with pa.ipc.new_stream(copy, table.schema, options=options) as writer:
                for batch in table:
                    writer.write_batch(batch)
            yield Source(partial(_read_copy, copy, verbose))
        return
    if isinstance(table, str | os.PathLike):
        table = open_parquet(table, table)
    if isinstance(table, pyarrow.dataset.Dataset):
        table = Source(partial(_scan, table, verbose))
    yield table if isinstance(table, Source) else None


def _scan(dataset: pyarrow.dataset.Dataset, verbose: bool) -> Iterator[pa.Table]:
    yield from _shown(scan(dataset), dataset.schema, dataset.count_rows(), verbose)


def _read_copy(path: str, verbose: bool) -> Iterator[pa.Table]:
    with pa.OSFile(path) as file, pa.ipc.open_stream(file) as reader:
        yield from _shown(reader, reader.schema, None, verbose)


def _shown(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, total: int | None, verbose: bool
) -> Iterator[pa.Table]:
    """With a progress bar; unasked, only on a terminal and once it has taken a while."""
    yield schema.empty_table()
    style = {"disable": False} if verbose else {"disable": None, "delay": 2}
    with tqdm(desc="Reading", total=total, unit=" rows", unit_scale=True, **style) as bar:
        for batch in batches:
            yield pa.table(batch)
            bar.update(len(batch))
