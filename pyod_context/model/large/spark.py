"""A Spark DataFrame as a `Source`, so that the passes over all rows run on the executors.

`detectors.spark` passes a `SparkSource` to a detector's `fit`. The executors count their
partitions, and the driver trains on a sample. With `time=`, `SparkLog` partitions the events by
actor, and each executor learns the history of its actors.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.history.gaps import Pauses
from pyod_context.history.walking import Stretch, TrainingLog, Walk, Walked
from pyod_context.model.features import Features
from pyod_context.model.large.sources import Census, Encoder, Source, rows_to_hold
from pyod_context.runtime.spark import (
    ORDER,
    TIME,
    find_pauses,
    flattened_columns,
    with_known_zones,
    with_numbered_columns,
    with_order,
)
from pyod_context.tables.columns import UNSEEN, Category
from pyod_context.tables.frames import Name, Names, as_frame, as_name_list
from pyod_context.tables.sampling import in_blocks
from pyod_context.tables.schema import Encoded, Schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

PACKED = "packed binary"
"""The Spark schema of a frame whose one column holds pickles."""

_ROW = ORDER[-1]
"""The column that identifies each row."""

_JUDGED = "judged"
"""The column that marks the sampled events, whose history is scored too."""

_SPARK_TYPES = {"codes": "int", "numbers": "double", "identifiers": "long"}
"""The type of each 2-D array of a `Stretch`. Its columns are named codes0, codes1 and so on."""

_MANY_CONTEXTS = 1_000
"""With more contexts than this, rows are partitioned by context before counting. A context's spread
is measured about its own mean, which a few rows in each partition would not show. With fewer
contexts, that would make a few huge partitions.
"""

_MERGING_TASKS = (16, 1)
"""The number of tasks in each round of merging counts. With two rounds, no task adds up
thousands."""


@dataclass(frozen=True)
class SparkSource(Source):
    """A source whose rows are counted and sorted by Spark.

    `frame` has had its columns renamed by `with_numbered_columns`, and `names` has the user's names
    for them.
    """

    frame: "DataFrame"
    names: list[str]

    @classmethod
    def of(cls, frame: "DataFrame", ignore: Names) -> Self:
        """Wrap a DataFrame. Ignored columns keep their place, but are blanked to save transfer."""
        from pyspark.sql import functions

        ignored = {*map(str, as_name_list(ignore, tuple(frame.columns)))}
        plain = with_numbered_columns(frame)
        fields = flattened_columns(plain, frame.columns, ignored)
        empty = functions.lit("")
        plain = with_numbered_columns(
            plain.select([empty if n in ignored else c for n, c in fields.items()])
        )
        return cls(partial(_fetch, plain, [*fields]), plain, [*fields])

    def sample(self, rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
        n_rows = self.frame.count()
        if not n_rows:
            return pd.DataFrame(columns=self.names), 0
        max_rows = rows_to_hold(pa.concat_tables(_fetch(self.frame.limit(1_000), self.names)))
        sampled = self.frame.sample(min(max_rows / n_rows, 1.0), int(rng.integers(2**31)))
        return as_frame(pa.concat_tables(_fetch(sampled, self.names))), n_rows

    def count(self, features: Features, census: Census) -> tuple[Features, Census]:
        features = features.widened(self._with_all_categories(features.schema, features.context))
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
    ) -> Iterator["SparkLog"]:
        names = self.names
        seed = int(rng.integers(2**31))

        def encoded(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                frame = as_frame(with_known_zones(batch.drop_columns(ORDER), names))
                batch_rng = np.random.default_rng([seed, batch[_ROW][0].as_py()])
                columns = as_columns(encode(frame, batch_rng))
                yield pa.record_batch(columns | {name: batch[name] for name in ORDER})

        order = ", ".join(map("{} {}".format, ORDER, ("string", "long", "long")))
        events = with_order(self.frame).mapInArrow(encoded, f"{columns_of(schema)}, {order}")
        try:
            yield SparkLog((), events.persist(), schema, np.fmin.reduce(cuts, initial=np.inf))
        finally:
            events.unpersist()

    def _with_all_categories(self, schema: Schema, context: tuple[Name, ...]) -> Schema:
        """Return the schema with a code for every category value in the whole frame.

        All executors must give a value the same code, so none of them may meet a new value.
        """

        def extended(column: Category) -> Category:
            name = self._column(column.name)
            values = self.frame.select(name).distinct().orderBy(name)
            cells = as_frame(pa.concat_tables(_fetch(values, [name])))[name]
            new = cells[column.encode(cells) == UNSEEN]
            return column.extended(new, gaps=column.name not in context)

        columns = (extended(c) if isinstance(c, Category) else c for c in schema.columns)
        return replace(schema, columns=tuple(columns))

    def _column(self, name: Name) -> str:
        """Return the name in `frame` of the user's column `name`."""
        return self.frame.columns[self.names.index(str(name))]


@dataclass(frozen=True)
class SparkLog(TrainingLog):
    """A training log whose events stay on Spark.

    `frame` has the columns of `as_columns` and of `ORDER`. `first` returns the events up to the
    time `cut`.
    """

    frame: "DataFrame"
    schema: Schema
    cut: float

    def first(self) -> Stretch:
        early = self.frame.where(self.frame[TIME] <= self.cut) if self.cut < np.inf else self.frame
        return _collect_stretch(early.orderBy(TIME, *ORDER))

    def judged(self) -> Stretch:
        return _collect_stretch(self.frame.where(_JUDGED).orderBy(_ROW))

    def walked(self, walk: Walk) -> Walked:
        """Run `walk`, the pass that learns the history, per actor column. Merge the results.

        Pauses belong to the whole log, so they are found first, from the events whose times are in
        or near `walk.bounds`.
        """
        from pyspark.sql import functions

        margin = walk.density.long_gap
        start, end = walk.bounds
        in_bounds = self.frame.where(functions.col(TIME).between(start - margin, end + margin))
        pauses = find_pauses(in_bounds, Pauses(), walk.blank.fading)
        actors = dict.fromkeys(track.actor for track in walk.blank.tracks)
        walked = walk.combined({actor: self._by_actor(actor, walk, pauses) for actor in actors})
        return walked._replace(remembered=replace(walked.remembered, pauses=pauses))

    def _by_actor(self, actor: Name | None, walk: Walk, pauses: Pauses) -> Walked:
        """Run `walk` on the events partitioned by one actor column, and add up the partitions."""

        def walk_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            tables = in_blocks(map(pa.table, batches), rows_to_hold)
            row_ids: list[np.ndarray] = []

            def stretch(table: pa.Table) -> Stretch:
                row_ids.append(table.filter(table[_JUDGED])[_ROW].to_numpy())
                return _from_columns(table)

            first = next(tables, None)
            if first is not None:
                # `latest=inf` keeps a gap within this partition from being taken for a pause.
                walked = walk(map(stretch, chain([first], tables)), replace(pauses, latest=np.inf))
                yield packed((walked, np.concatenate(row_ids)))

        key = 1 if actor is None else f"codes{self.schema.index_of(actor)}"
        ordered = self.frame.repartition(key).sortWithinPartitions(TIME, *ORDER)
        walked, row_ids = reduce(
            lambda total, part: (walk.added(total[0], part[0]), np.append(total[1], part[1])),
            unpacked(ordered.mapInArrow(walk_partition, PACKED)),
        )
        order = np.argsort(row_ids)
        return walked._replace(judged=walked.judged.take(order), past=walked.past[order])


def columns_of(schema: Schema) -> str:
    """Return the Spark schema string for the columns of `as_columns`."""
    groups = schema.categories, schema.measures, schema.identifiers
    wide = (
        f"{name}{index} {kind}"
        for (name, kind), group in zip(_SPARK_TYPES.items(), groups, strict=True)
        for index in range(len(group))
    )
    return ", ".join([*wide, f"{TIME} double", "row_scores double", f"{_JUDGED} boolean"])


def as_columns(stretch: Stretch) -> dict[str, np.ndarray]:
    """Flatten a chunk of training rows into named 1-D columns."""
    arrays = zip(_SPARK_TYPES, (*stretch.rows, stretch.identifiers), strict=True)
    wide = {f"{name}{index}": x for name, array in arrays for index, x in enumerate(array.T)}
    return wide | {
        TIME: stretch.times,
        "row_scores": stretch.row_scores,
        _JUDGED: stretch.is_judged,
    }


def _collect_stretch(frame: "DataFrame") -> Stretch:
    return _from_columns(pa.Table.from_batches([*batches_of(frame)]))


def _from_columns(table: pa.Table) -> Stretch:
    """Invert `as_columns`."""

    def wide(name: str, dtype: type) -> np.ndarray:
        columns = [
            table[column].to_numpy() for column in table.column_names if column.startswith(name)
        ]
        return np.array(columns, dtype).reshape(-1, len(table)).T.copy()

    rows = Encoded(wide("codes", np.int32), wide("numbers", np.float64))
    times, row_scores, is_judged = (
        table[name].to_numpy() for name in (TIME, "row_scores", _JUDGED)
    )
    return Stretch(rows, times, row_scores, is_judged, wide("identifiers", np.int64))


def packed(value: object) -> pa.RecordBatch:
    """Return a one-row batch that holds `value` as a pickle."""
    return pa.record_batch([pa.array([pickle.dumps(value)])], ["packed"])


def batches_of(frame: "DataFrame") -> Iterator[pa.RecordBatch]:
    """Fetch a frame to the driver as Arrow batches, with the types that the executors see."""
    return unpacked(frame.mapInArrow(lambda batches: map(packed, batches), PACKED))


def unpacked(frame: "DataFrame") -> Iterator[Any]:
    """Yield the objects in a frame of pickles.

    All partitions are computed in parallel, and then fetched to the driver one at a time.
    """
    try:
        frame.persist().count()
        yield from (pickle.loads(row.packed) for row in frame.toLocalIterator())
    finally:
        frame.unpersist()


def _fetch(frame: "DataFrame", names: list[str]) -> Iterator[pa.Table]:
    """Fetch a frame to the driver as Arrow tables, with the column `names`."""
    return (with_known_zones(batch, names) for batch in batches_of(frame))


def _merge(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Add up a partition's pickled `Census` objects into one."""
    parts = (pickle.loads(cell.as_py()) for batch in batches for cell in batch["packed"])
    if first := next(parts, None):
        yield packed(sum(parts, first))
