"""Score a Spark DataFrame with an exported file."""

import hashlib
import os
import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from pyod_context.runtime.detector import OnnxDetector

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_loaded: dict[str, OnnxDetector] = {}
"""The model that this Python worker used last. Spark reuses workers from task to task."""


def score_spark(
    frame: "DataFrame", path: str | os.PathLike[str], device: str = "cpu"
) -> "DataFrame":
    """Return `frame` with the columns `score` and `label` added.

    The file is read on the driver and broadcast. Each worker loads it once, and needs only the
    serving install of this package.
    """
    from pyspark.sql.types import DoubleType, LongType, StructField, StructType

    for name in frame.columns:
        if name.lower() in ("score", "label"):
            raise ValueError(f"The frame already has a column {name!r}. Rename it first.")
    detector = OnnxDetector(path, "cpu", n_jobs=1)
    # Scoring no rows reports a missing column now, and not from deep inside a job.
    detector.decision_function(pa.table({name: pa.nulls(0) for name in frame.columns}))
    state = pickle.dumps(detector.__getstate__() | {"device": device})
    key = hashlib.sha256(state).hexdigest()
    shared = frame.sparkSession.sparkContext.broadcast(state)

    def score(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        served = _load_once(key, shared.value)
        for batch in batches:
            scores = served.decision_function(batch)
            labels = (scores > served.threshold_).astype("int64")
            arrays = [*batch.columns, pa.array(scores), pa.array(labels)]
            yield pa.RecordBatch.from_arrays(arrays, [*batch.schema.names, "score", "label"])

    added = [StructField("score", DoubleType()), StructField("label", LongType())]
    return frame.mapInArrow(score, StructType([*frame.schema.fields, *added]))


def _load_once(key: str, state: bytes) -> OnnxDetector:
    if key not in _loaded:
        _loaded.clear()
        detector = OnnxDetector.__new__(OnnxDetector)
        detector.__setstate__(pickle.loads(state))
        _loaded[key] = detector
    return _loaded[key]
