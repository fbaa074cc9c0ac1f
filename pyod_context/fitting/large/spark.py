"""A Spark DataFrame as a source, whose executors do the counting."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.fitting.large.census import Census
from pyod_context.fitting.large.sources import Encoder, Source, rows_to_hold
from pyod_context.fitting.large.spark_events import (
    PACKED,
    SparkLog,
    as_columns,
    batches_of,
    columns_of,
    packed,
)
from pyod_context.runtime.spark_order import ORDER, with_order
from pyod_context.runtime.spark_types import fields_of, numbered, with_known_zones
from pyod_context.scoring.features import Features
from pyod_context.table.columns import UNSEEN, Category
from pyod_context.table.frames import Name, Names, as_frame, listed
from pyod_context.table.schema import Schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MANY_CONTEXTS = 1_000
"""With more, each one's rows are brought together: its spread is measured about its own mean,
which a few rows in a partition would not show. Fewer would make a few huge partitions."""

_MERGING_TASKS = (16, 1)
"""In two rounds, so that no task adds up the counts of thousands of partitions."""


@dataclass(frozen=True)
class SparkSource(Source):
    """The columns of `frame` are `numbered`, and the user knows them by their `names`."""

    frame: "DataFrame"
    names: list[str]

    @classmethod
    def of(cls, frame: "DataFrame", ignore: Names) -> Self:
        """Ignored columns keep their place, but are emptied so that they never travel."""
        from pyspark.sql import functions

        ignored = {*map(str, listed(ignore, tuple(frame.columns)))}
        fields, empty = (
            fields_of(plain := numbered(frame), frame.columns, ignored),
            functions.lit(""),
        )
        plain = numbered(plain.select([empty if n in ignored else c for n, c in fields.items()]))
        return cls(partial(_fetch, plain, [*fields]), plain, [*fields])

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
            partition = Source(lambda: (with_known_zones(batch, names) for batch in batches))
            yield packed(partition.count(features, census)[1])

        counted = frame.mapInArrow(count_partition, PACKED)
        for n_tasks in _MERGING_TASKS:
            counted = counted.repartition(n_tasks).mapInArrow(_merge, PACKED)
        return features, pickle.loads(counted.collect()[0].packed)

    @contextmanager
    def log(
        self, schema: Schema, encode: Encoder, cuts: np.ndarray, rng: np.random.Generator
    ) -> Iterator[SparkLog]:
        names, seed = self.names, int(rng.integers(2**31))

        def encoded(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                frame = as_frame(with_known_zones(batch.drop_columns(ORDER), names))
                own = np.random.default_rng([seed, batch[ORDER[-1]][0].as_py()])
                yield pa.record_batch(as_columns(encode(frame, own)) | {n: batch[n] for n in ORDER})

        order = ", ".join(map("{} {}".format, ORDER, ("string", "long", "long")))
        events = with_order(self.frame).mapInArrow(encoded, f"{columns_of(schema)}, {order}")
        try:
            yield SparkLog((), events.persist(), schema, np.fmin.reduce(cuts, initial=np.inf))
        finally:
            events.unpersist()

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
    return (with_known_zones(batch, names) for batch in batches_of(frame))


def _merge(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    parts = (pickle.loads(cell.as_py()) for batch in batches for cell in batch["packed"])
    if first := next(parts, None):
        yield packed(sum(parts, first))
