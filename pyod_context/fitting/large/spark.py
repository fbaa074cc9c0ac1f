"""A Spark DataFrame as a source, whose executors do the counting."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.fitting.large.census import Census
from pyod_context.fitting.large.sources import Source, rows_to_hold
from pyod_context.runtime.spark import numbered
from pyod_context.scoring.features import Features
from pyod_context.table.columns import UNSEEN, Category
from pyod_context.table.frames import Name, as_frame
from pyod_context.table.schema import Schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MANY_CONTEXTS = 1_000
"""With more, each one's rows are brought together: its spread is measured about its own mean,
which a few rows in a partition would not show. Fewer would make a few huge partitions."""

_MERGING_TASKS = (16, 1)
"""In two rounds, so that no task adds up the counts of thousands of partitions."""

_PACKED = "packed binary"


@dataclass(frozen=True)
class SparkSource(Source):
    """The columns of `frame` are `numbered`, and the user knows them by their `names`."""

    frame: "DataFrame"
    names: list[str]

    @classmethod
    def of(cls, frame: "DataFrame") -> Self:
        return cls(partial(_fetch, plain := numbered(frame), frame.columns), plain, frame.columns)

    def sample(self, rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
        if not (n_rows := self.frame.count()):
            return pd.DataFrame(columns=self.names), 0
        most = rows_to_hold(pa.concat_tables(_fetch(self.frame.limit(1_000), self.names)))
        some = self.frame.sample(min(most / n_rows, 1.0), int(rng.integers(2**31)))
        return as_frame(pa.concat_tables(_fetch(some, self.names))), n_rows

    def count(self, features: Features, census: Census) -> tuple[Features, Census]:
        features = features.widened(self._with_all_values(features.schema, features.context))
        names = [*map(str, dict.fromkeys(features.schema.sources.values()))]
        frame = self.frame.select([*map(self._column, names)])
        if features.n_categorical and features.group_sizes[0] > _MANY_CONTEXTS:
            frame = frame.repartition(self._column(features.groups[0].name))

        def count_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            partition = Source(lambda: (pa.table(batch.columns, names) for batch in batches))
            yield _packed(partition.count(features, census)[1])

        counted = frame.mapInArrow(count_partition, _PACKED)
        for n_tasks in _MERGING_TASKS:
            counted = counted.repartition(n_tasks).mapInArrow(_merge, _PACKED)
        return features, pickle.loads(counted.collect()[0].packed)

    def _with_all_values(self, schema: Schema, context: tuple[Name, ...]) -> Schema:
        """Every executor must give a value the same code, so none may meet a new one."""

        def whole(column: Category) -> Category:
            values = self.frame.select(own := self._column(column.name)).distinct().orderBy(own)
            cells = as_frame(pa.concat_tables(_fetch(values, [own])))[own]
            new = cells[column.encode(cells) == UNSEEN]
            return column.extended(new, gaps=column.name not in context)

        columns = (whole(c) if isinstance(c, Category) else c for c in schema.columns)
        return replace(schema, columns=tuple(columns))

    def _column(self, name: Name) -> str:
        return self.frame.columns[self.names.index(str(name))]


def _fetch(frame: "DataFrame", names: list[str]) -> Iterator[pa.Table]:
    """To the driver, a partition at a time, typed as the executors see them."""
    packed = frame.mapInArrow(lambda batches: map(_packed, batches), _PACKED)
    return (pa.table(pickle.loads(row.packed).columns, names) for row in packed.toLocalIterator())


def _merge(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    parts = (pickle.loads(cell.as_py()) for batch in batches for cell in batch["packed"])
    if first := next(parts, None):
        yield _packed(sum(parts, first))


def _packed(value: object) -> pa.RecordBatch:
    return pa.record_batch([pa.array([pickle.dumps(value)])], ["packed"])
