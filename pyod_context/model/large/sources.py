"""All that is counted of a large table.

Bring a large log into order of time, by way of the disk.

Tables that are read a block at a time, and more than once.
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


@dataclass(frozen=True)
class Census:
    """The `statistics` of some rows, and their calibration groups as in `Calibration`."""

    statistics: Statistics
    grouping: Grouping
    groups: np.ndarray
    group_rows: np.ndarray

    @classmethod
    def of_no_rows(cls, state: FittedState) -> Self:
        none = state.calibration.groups[:0], state.calibration.group_rows[:0]
        return cls(statistics_of(state).emptied(), grouping_of(state.scorer.features), *none)

    def with_rows(self, features: Features, encoded: Encoded) -> Self:
        rows = features.compute(encoded)
        tally = self.grouping.tally(rows.groups, self.groups, self.group_rows)
        return type(self)(add_rows(self.statistics, features, rows), self.grouping, *tally)

    def __add__(self, other: Self) -> Self:
        both = np.vstack([self.groups, other.groups]), np.append(self.group_rows, other.group_rows)
        tally = self.grouping.tally(self.groups[:0], *both)
        return type(self)(self.statistics + other.statistics, self.grouping, *tally)


class ExternalSorter:
    """Stretches of a log, cut at some times, each in a file of the `folder`."""

    def __init__(self, folder: Path, cuts: np.ndarray) -> None:
        self._folder, self._cuts = folder, cuts

    def put(self, stretch: Stretch) -> None:
        """Rows without a time go with the last."""
        places = np.searchsorted(self._cuts, stretch.times)
        for place in np.unique(places):
            rows, *others = stretch.take(places == place)
            with (self._folder / f"{place:09}").open("ab") as file:
                for array in (*rows, *others):
                    np.save(file, array)

    def __iter__(self) -> Iterator[Stretch]:
        for path in sorted(self._folder.iterdir()):
            parts, size = [], path.stat().st_size
            with path.open("rb") as file:
                while file.tell() < size:
                    rows = Encoded(np.load(file), np.load(file))
                    parts.append(Stretch(rows, *(np.load(file) for _ in Stretch._fields[1:])))
            yield Stretch.join(*parts)


MOST_ROWS, _MOST_CELLS, _MOST_BYTES = 2**20, 2**23, 2**28
"""Held at a time. A fit on that much takes about a GiB, and a network learns no more from more."""

Encoder: TypeAlias = Callable[[pd.DataFrame, np.random.Generator], Stretch]


@dataclass(frozen=True)
class Source:
    """Each call of `read` gives the same rows, in one table or more."""

    read: Callable[[], Iterable[pa.Table]]

    def sample(self, rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
        """As many random rows as may be held, in their own order; and the number of all."""
        reservoir = RowSampler(rng)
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
            shelf = ExternalSorter(Path(folder), cuts)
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
