"""Tables that are read a block at a time, and more than once.

`opened` wraps a Parquet path, an Arrow dataset or a record batch reader in a `Source`. `fit_source`
then reads it to draw a sample, to count all rows' statistics, and, with `time=`, to sort them
on disk with an `ExternalSorter`.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
from tqdm import tqdm

from pyod_context.history.walking import Stretch, TrainingLog
from pyod_context.model.features import Features, Grouping, grouping_of
from pyod_context.model.fitted import FittedState
from pyod_context.model.statistics import Statistics
from pyod_context.model.training import add_rows
from pyod_context.tables.frames import Table, as_frame
from pyod_context.tables.sampling import RowSampler, in_blocks, open_parquet, scan
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.updating.restating import statistics_of

MAX_ROWS = 2**20
"""The most rows held in memory at a time. A network learns no more from more rows."""

_MAX_CELLS = 2**23
"""The most cells held in memory at a time, so that a fit on a wide table takes about a GiB."""

_MAX_BYTES = 2**28
"""The most bytes of rows held in memory at a time, which limits a table with large cells."""

Encoder: TypeAlias = Callable[[pd.DataFrame, np.random.Generator], Stretch]
"""Turns a block of raw rows into scored events."""


@dataclass(frozen=True)
class Census:
    """The statistics and group sizes of some rows. Those of separate blocks can be added.

    `groups` and `group_rows` are the calibration groups and their sizes, as in `Calibration`.
    """

    statistics: Statistics
    grouping: Grouping
    groups: np.ndarray
    group_rows: np.ndarray

    @classmethod
    def of_no_rows(cls, state: FittedState) -> Self:
        """Return the counts of zero rows, for the features of `state`."""
        statistics = statistics_of(state).emptied()
        grouping = grouping_of(state.scorer.features)
        calibration = state.calibration
        return cls(statistics, grouping, calibration.groups[:0], calibration.group_rows[:0])

    def with_rows(self, features: Features, encoded: Encoded) -> Self:
        rows = features.compute(encoded)
        tally = self.grouping.tally(rows.groups, self.groups, self.group_rows)
        return type(self)(add_rows(self.statistics, features, rows), self.grouping, *tally)

    def __add__(self, other: Self) -> Self:
        groups = np.vstack([self.groups, other.groups])
        group_rows = np.append(self.group_rows, other.group_rows)
        tally = self.grouping.tally(self.groups[:0], groups, group_rows)
        return type(self)(self.statistics + other.statistics, self.grouping, *tally)


@dataclass(frozen=True)
class Source:
    """A table that can be read repeatedly. Each call of `read` yields the same rows, in pieces."""

    read: Callable[[], Iterable[pa.Table]]

    def sample(self, rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
        """Return as many random rows as may be held, in table order, and the table's row count."""
        reservoir = RowSampler(rng)
        for block in self._blocks():
            reservoir.add(block, rows_to_hold(block))
        return as_frame(reservoir.table), reservoir.n_rows

    def frames(self) -> Iterator[pd.DataFrame]:
        """Yield all rows, in blocks that fit in memory."""
        return map(as_frame, self._blocks())

    def count(self, features: Features, census: Census) -> tuple[Features, Census]:
        """Return `features` with codes for all new values, and `census` with all rows added."""
        for frame in self.frames():
            schema, rows = features.schema.learn(features.schema.select(frame), features.context)
            features = features.widened(schema)
            census = census.with_rows(features, rows)
        return features, census

    @contextmanager
    def log(
        self, schema: Schema, encode: Encoder, cuts: np.ndarray, rng: np.random.Generator
    ) -> Iterator[TrainingLog]:
        """Yield all rows as a log of events, in chunks that are divided at the times `cuts`.

        The rows between two cuts must fit in memory.
        """
        with tempfile.TemporaryDirectory() as folder:
            sorter = ExternalSorter(Path(folder), cuts)
            for frame in self.frames():
                sorter.put(encode(frame, rng))
            yield TrainingLog(sorter)

    def _blocks(self) -> Iterator[pa.Table]:
        return in_blocks(self.read(), rows_to_hold)


class ExternalSorter:
    """Partitions a large log by time, with a file in `folder` for each interval between `cuts`.

    Iterating yields one `Stretch` for each interval, in order of time. Within an interval, rows
    keep the order in which they were put.
    """

    def __init__(self, folder: Path, cuts: np.ndarray) -> None:
        self._folder, self._cuts = folder, cuts

    def put(self, stretch: Stretch) -> None:
        """Append each row to the file of its interval. Rows without a time go in the last."""
        intervals = np.searchsorted(self._cuts, stretch.times)
        for interval in np.unique(intervals):
            rows, *others = stretch.take(intervals == interval)
            with (self._folder / f"{interval:09}").open("ab") as file:
                for array in (*rows, *others):
                    np.save(file, array)

    def __iter__(self) -> Iterator[Stretch]:
        for path in sorted(self._folder.iterdir()):
            parts = []
            size = path.stat().st_size
            with path.open("rb") as file:
                while file.tell() < size:
                    rows = Encoded(np.load(file), np.load(file))
                    parts.append(Stretch(rows, *(np.load(file) for _ in Stretch._fields[1:])))
            yield Stretch.join(*parts)


def rows_to_hold(block: pa.Table) -> int:
    """Return how many rows like those of `block` may be held in memory at a time."""
    row_bytes = block.nbytes // max(len(block), 1) + 1
    return min(MAX_ROWS, _MAX_CELLS // max(block.num_columns, 1), _MAX_BYTES // row_bytes + 1)


@contextmanager
def opened(table: Table, verbose: bool) -> Iterator[Source | None]:
    """Yield `table` as a `Source`, or None if it is already in memory.

    A record batch reader can be read only once, so it is first copied to a temporary file.
    """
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
    yield from _with_progress(scan(dataset), dataset.schema, dataset.count_rows(), verbose)


def _read_copy(path: str, verbose: bool) -> Iterator[pa.Table]:
    with pa.OSFile(path) as file, pa.ipc.open_stream(file) as reader:
        yield from _with_progress(reader, reader.schema, None, verbose)


def _with_progress(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, total: int | None, verbose: bool
) -> Iterator[pa.Table]:
    """Yield the batches as tables, after an empty one that carries the schema.

    Unless `verbose`, the progress bar shows only on a terminal, and after two seconds.
    """
    yield schema.empty_table()
    style = {"disable": False} if verbose else {"disable": None, "delay": 2}
    with tqdm(desc="Reading", total=total, unit=" rows", unit_scale=True, **style) as bar:
        for batch in batches:
            yield pa.table(batch)
            bar.update(len(batch))
