"""A Spark DataFrame as a source, whose executors do the counting."""

import operator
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
from pyod_context.fitting.updating.restating import widened
from pyod_context.scoring.features import Features
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name, as_frame
from pyod_context.table.schema import Schema

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_MANY_CONTEXTS = 1_000
"""With more, each one's rows are brought together: its spread is measured about its own mean,
which a few rows in a partition would not show. Fewer would make a few huge partitions."""


@dataclass(frozen=True)
class SparkSource(Source):
    frame: "DataFrame"

    @classmethod
    def of(cls, frame: "DataFrame") -> Self:
        return cls(partial(_fetch, frame), frame)

    def sample(self, rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
        if not (n_rows := self.frame.count()):
            return pd.DataFrame(columns=self.frame.columns), 0
        share = rows_to_hold(pa.concat_tables(_fetch(self.frame.limit(1_000)))) / n_rows
        some = self.frame.sample(min(share, 1.0), int(rng.integers(2**31)))
        return as_frame(pa.concat_tables(_fetch(some))), n_rows

    def count(self, features: Features, census: Census) -> tuple[Features, Census]:
        features = widened(features, self._with_all_values(features.schema, features.context))
        frame = self.frame.select([self._column(column.name) for column in features.schema.columns])
        if features.n_categorical and features.group_sizes[0] > _MANY_CONTEXTS:
            frame = frame.repartition(self._column(features.groups[0].name))
        shared = frame.sparkSession.sparkContext.broadcast((features, census))

        def count_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield _packed(Source(lambda: map(pa.table, batches)).count(*shared.value)[1])

        counted = frame.mapInArrow(count_partition, "packed binary").rdd
        return features, counted.map(lambda row: pickle.loads(row.packed)).treeReduce(operator.add)

    def _with_all_values(self, schema: Schema, context: tuple[Name, ...]) -> Schema:
        """Every executor must give a value the same code, so none may meet a new one."""

        def whole(column: Category) -> Category:
            values = self.frame.select(self._column(column.name)).distinct()
            cells = as_frame(pa.concat_tables(_fetch(values.orderBy(values[0])))).iloc[:, 0]
            return column.extended(
                cells[column.encode(cells) == 0], gaps=column.name not in context
            )

        columns = (whole(c) if isinstance(c, Category) else c for c in schema.columns)
        return replace(schema, columns=tuple(columns))

    def _column(self, name: Name) -> "Column":
        """Quoted, since Spark takes a dot for a field of a struct."""
        return self.frame["`" + str(name).replace("`", "``") + "`"]


def _fetch(frame: "DataFrame") -> Iterator[pa.Table]:
    """To the driver, a partition at a time, typed as the executors see them."""
    packed = frame.mapInArrow(lambda batches: map(_packed, batches), "packed binary")
    return (pa.table(pickle.loads(row.packed)) for row in packed.toLocalIterator())


def _packed(value: object) -> pa.RecordBatch:
    return pa.record_batch([pa.array([pickle.dumps(value)])], ["packed"])
