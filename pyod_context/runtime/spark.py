"""Score a Spark DataFrame with an exported file."""

import hashlib
import os
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from pyod_context.runtime.detector import OnnxDetector
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.tracks import Events
from pyod_context.table.frames import Name, as_frame
from pyod_context.table.time import read_times

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Batches: TypeAlias = Iterator[pa.RecordBatch]
Step: TypeAlias = Callable[[OnnxDetector, Batches], Batches]

_TIME, _ALONE, _LIFT, _ID, _ROW = (
    f"_pyod_context_{name}" for name in ("time", "alone", "lift", "id", "row")
)
"""The columns that carry events from step to step. There is an `_ID` for each of `Events.ids`."""

_loaded: dict[str, OnnxDetector] = {}
"""The model that this Python worker used last. Spark reuses workers from task to task."""


def score_spark(
    frame: "DataFrame", path: str | os.PathLike[str], device: str = "cpu"
) -> "DataFrame":
    """Return `frame` with the columns `score` and `label` added.

    The file is read on the driver and broadcast. Each worker loads it once, and needs only the
    serving install of this package. Events get the scores of one machine: they are shuffled once
    for each actor column, and so come back in another order. Their first time is found at once.
    """
    from pyspark.sql import functions

    for name in frame.columns:
        if name.lower() in ("score", "label"):
            raise ValueError(f"The frame already has a column {name!r}. Rename it first.")
    detector = OnnxDetector(path, "cpu", n_jobs=1)
    # Scoring no rows reports a missing column now, and not from deep inside a job.
    detector.decision_function(pa.table({name: pa.nulls(0) for name in frame.columns}))
    state = pickle.dumps(detector.__getstate__() | {"device": device})
    key = hashlib.sha256(state).hexdigest()
    shared = frame.sparkSession.sparkContext.broadcast(state)

    def through(frame: "DataFrame", step: Step, **added: str) -> "DataFrame":
        columns = {name: functions.lit(None).cast(kind) for name, kind in added.items()}
        return frame.mapInArrow(
            lambda batches: step(_load_once(key, shared.value), batches),
            frame.withColumns(columns).schema,
        )

    if history := detector.metadata.history:
        ids = _id_columns(history)
        carried = dict.fromkeys([_TIME, _ALONE, _LIFT], "double") | dict.fromkeys(ids, "long")
        names, time = detector.metadata.schema.names, history.timeline.name
        place = frame.columns.index(str(time)) if str(time) in frame.columns else names.index(time)
        times = through(frame.select(frame[place]), _with_times, **{_TIME: "double"})
        first = times.where(times[_TIME] > history.fading.end).agg(functions.min(_TIME))
        resumed = first.fillna(np.inf).collect()[0][0]
        # Equal times keep the order of the input.
        frame = frame.withColumn(_ROW, functions.monotonically_increasing_id())
        frame = through(frame, _as_events, **carried, score="double")
        for track, place in zip(history.tracks, history.actor_places, strict=True):
            if track.value is None:
                ordered = frame.repartition(ids[place]).sortWithinPartitions(_TIME, _ROW)
                frame = through(ordered, partial(_add_history, track.actor, resumed))
        frame = frame.drop(_ROW, *carried)
    else:
        frame = through(frame, _score, score="double")
    return frame.withColumn("label", (frame["score"] > detector.threshold_).cast("long"))


def _score(served: OnnxDetector, batches: Batches) -> Batches:
    for batch in batches:
        yield _with(batch, score=served.decision_function(batch))


def _with_times(served: OnnxDetector, batches: Batches) -> Batches:
    """The batches have the time column alone."""
    timeline = _history_of(served).timeline
    for batch in batches:
        yield _with(batch, **{_TIME: read_times(timeline, as_frame(batch).iloc[:, 0])})


def _as_events(served: OnnxDetector, batches: Batches) -> Batches:
    """Each row's score starts as that of its own cells."""
    reviewer, history = served.reviewer, _history_of(served)
    for batch in batches:
        times, ids, alone, lift = reviewer.events(reviewer.schema.select(batch))
        named = dict(zip(_id_columns(history), ids.T, strict=True))
        yield _with(batch, **{_TIME: times, _ALONE: alone, _LIFT: lift}, **named, score=alone)


def _add_history(
    actor: Name | None, resumed: float, served: OnnxDetector, batches: Batches
) -> Batches:
    """A partition has all the events of some values of `actor`, in order of time."""
    history = _history_of(served).of_actor(actor)
    memory = history.memory(replace(history.remembered, resumed=resumed))
    for batch in batches:
        names = [_TIME, _ALONE, _LIFT, "score", *_id_columns(history)]
        times, alone, lift, scores, *ids = (batch[name].to_numpy() for name in names)
        added = history.scores(Events(times, np.column_stack(ids), alone, lift), memory) - alone
        yield _with(batch.drop_columns("score"), score=scores + added)


def _id_columns(history: History) -> list[str]:
    return [f"{_ID}{place}" for place in range(1 + len(history.followed))]


def _history_of(served: OnnxDetector) -> History:
    assert served.metadata.history
    return served.metadata.history


def _with(batch: pa.RecordBatch, **added: np.ndarray) -> pa.RecordBatch:
    arrays = [*batch.columns, *map(pa.array, added.values())]
    return pa.RecordBatch.from_arrays(arrays, [*batch.schema.names, *added])


def _load_once(key: str, state: bytes) -> OnnxDetector:
    if key not in _loaded:
        _loaded.clear()
        detector = OnnxDetector.__new__(OnnxDetector)
        detector.__setstate__(pickle.loads(state))
        _loaded[key] = detector
    return _loaded[key]
