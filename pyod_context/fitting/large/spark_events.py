"""Training's events on Spark. Each executor walks through those of some actors."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pyod_context.fitting.history.walking import Stretch, TrainingLog, Walk, Walked
from pyod_context.fitting.large.sources import rows_to_hold
from pyod_context.runtime.spark_order import ORDER, TIME, pauses_in
from pyod_context.scoring.history.pauses import Pauses
from pyod_context.table.frames import Name
from pyod_context.table.scanning import in_blocks
from pyod_context.table.schema import Encoded, Schema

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
