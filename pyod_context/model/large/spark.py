"""Training's events on Spark. Each executor walks through those of some actors.

A Spark DataFrame as a source, whose executors do the counting.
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
    fields_of,
    numbered,
    pauses_in,
    with_known_zones,
    with_order,
)
from pyod_context.tables.columns import UNSEEN, Category
from pyod_context.tables.frames import Name, Names, as_frame, listed
from pyod_context.tables.sampling import in_blocks
from pyod_context.tables.schema import Encoded, Schema

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
if TYPE_CHECKING:
    from pyspark.sql import DataFrame


PACKED = "packed binary"
"""The schema of a frame of pickles."""

_ROW, _JUDGED = ORDER[-1], "judged"
_TYPES = {"codes": "int", "numbers": "double", "identifiers": "long"}


@dataclass(frozen=True)
class SparkLog(TrainingLog):
    """`frame` has what `as_columns` gives, and the `ORDER`. Its first stretch ends at `cut`."""

    frame: "DataFrame"
    schema: Schema
    cut: float

    def first(self) -> Stretch:
        early = self.frame.where(self.frame[TIME] <= self.cut) if self.cut < np.inf else self.frame
        return _as_stretch(early.orderBy(TIME, *ORDER))

    def judged(self) -> Stretch:
        return _as_stretch(self.frame.where(_JUDGED).orderBy(_ROW))

    def walked(self, walk: Walk) -> Walked:
        from pyspark.sql import functions

        margin, (start, end) = walk.pace.long_gap, walk.bounds
        sane = self.frame.where(functions.col(TIME).between(start - margin, end + margin))
        pauses = pauses_in(sane, Pauses(), walk.blank.fading)
        actors = dict.fromkeys(track.actor for track in walk.blank.tracks)
        walked = walk.combined({actor: self._by_actor(actor, walk, pauses) for actor in actors})
        return walked._replace(remembered=replace(walked.remembered, pauses=pauses))

    def _by_actor(self, actor: Name | None, walk: Walk, pauses: Pauses) -> Walked:
        def through(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            tables, rows = in_blocks(map(pa.table, batches), rows_to_hold), list[np.ndarray]()

            def stretch(table: pa.Table) -> Stretch:
                rows.append(table.filter(table[_JUDGED])[_ROW].to_numpy())
                return _from_columns(table)

            if (first := next(tables, None)) is not None:
                # A partition must take no gap of its own for a pause.
                walked = walk(map(stretch, chain([first], tables)), replace(pauses, latest=np.inf))
                yield packed((walked, np.concatenate(rows)))

        by = 1 if actor is None else f"codes{self.schema.place_of(actor)}"
        ordered = self.frame.repartition(by).sortWithinPartitions(TIME, *ORDER)
        walked, rows = reduce(
            lambda sofar, part: (walk.added(sofar[0], part[0]), np.append(sofar[1], part[1])),
            unpacked(ordered.mapInArrow(through, PACKED)),
        )
        order = np.argsort(rows)
        return walked._replace(judged=walked.judged.take(order), past=walked.past[order])


def columns_of(schema: Schema) -> str:
    """Those of `as_columns`, as Spark declares them."""
    groups = schema.categories, schema.measures, schema.identifiers
    wide = (
        f"{name}{place} {kind}"
        for (name, kind), group in zip(_TYPES.items(), groups, strict=True)
        for place in range(len(group))
    )
    return ", ".join([*wide, f"{TIME} double", "alone double", f"{_JUDGED} boolean"])


def as_columns(stretch: Stretch) -> dict[str, np.ndarray]:
    arrays = zip(_TYPES, (*stretch.rows, stretch.identifiers), strict=True)
    wide = {f"{name}{place}": x for name, array in arrays for place, x in enumerate(array.T)}
    return wide | {TIME: stretch.times, "alone": stretch.alone, _JUDGED: stretch.is_judged}


def _as_stretch(frame: "DataFrame") -> Stretch:
    return _from_columns(pa.Table.from_batches([*batches_of(frame)]))


def _from_columns(table: pa.Table) -> Stretch:
    def wide(name: str, dtype: type) -> np.ndarray:
        columns = [table[own].to_numpy() for own in table.column_names if own.startswith(name)]
        return np.array(columns, dtype).reshape(-1, len(table)).T.copy()

    rows = Encoded(wide("codes", np.int32), wide("numbers", np.float64))
    times, alone, is_judged = (table[name].to_numpy() for name in (TIME, "alone", _JUDGED))
    return Stretch(rows, times, alone, is_judged, wide("identifiers", np.int64))


def packed(value: object) -> pa.RecordBatch:
    return pa.record_batch([pa.array([pickle.dumps(value)])], ["packed"])


def batches_of(frame: "DataFrame") -> Iterator[pa.RecordBatch]:
    """On the driver, typed as the executors see them."""
    return unpacked(frame.mapInArrow(lambda batches: map(packed, batches), PACKED))


def unpacked(frame: "DataFrame") -> Iterator[Any]:
    """All partitions are computed side by side, and then come to the driver one at a time."""
    try:
        frame.persist().count()
        yield from (pickle.loads(row.packed) for row in frame.toLocalIterator())
    finally:
        frame.unpersist()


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
