"""Score a Spark DataFrame with an exported file.

`score_spark` sends the model to the workers, which score Arrow batches. For events, it then
shuffles the rows once for each actor column, and adds that actor's history signals to the scores.

The helpers at the end handle Spark's column names, types, time zones and order of rows.
`model/large/spark.py` uses them too, for `fit_spark`. PySpark is optional, so it is imported only
inside functions.
"""

import hashlib
import os
import pickle
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.history.gaps import Pauses
from pyod_context.history.history import History
from pyod_context.history.memory import Fading
from pyod_context.history.tracks import Events
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.tables.columns import Datetime
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Name, as_frame
from pyod_context.tables.schema import Schema
from pyod_context.tables.timeline import read_times

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

Batches: TypeAlias = Iterator[pa.RecordBatch]

Step: TypeAlias = Callable[["_Worker", Batches], Batches]
"""A function that a worker runs on one partition, to add columns to its batches."""

TIME = "_pyod_context_time"
"""The temporary column of each event's time, as a number."""

ORDER = ["_pyod_context_file", "_pyod_context_block", "_pyod_context_row"]
"""The temporary columns that sort events of equal time as in the input. The last one is unique."""

# The temporary columns that carry the other fields of `Events` from one step to the next.
_ROW_SCORE = "_pyod_context_alone"
_LIFT = "_pyod_context_lift"
_ID_PREFIX = "_pyod_context_id"
_CELL_PREFIX = "_pyod_context_cell"

_NON_ARROW_TYPES = re.compile(r"interval( (year|month).*)?")
"""A pattern for the types that Spark cannot pass to Python. They are cast to text on the way."""

_UTC = re.compile(r"(Etc/)?(UTC|GMT|UCT|Z|Zulu)?([+-]0+(:?00)?)?")
"""A pattern for the names of a Spark session's time zone that mean UTC."""

_OFFSET = re.compile(r"(?:GMT|UTC?)?([+-])(\d\d?):?(\d\d)?(?::?00)?")
"""A pattern for a UTC offset in Java, such as "GMT+8". The groups are sign, hours and minutes."""

_SHORT_ZONES = {
    "ACT": "Australia/Darwin", "AET": "Australia/Sydney", "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo", "AST": "America/Anchorage", "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka", "CAT": "Africa/Harare", "CNT": "America/St_Johns",
    "CST": "America/Chicago", "CTT": "Asia/Shanghai", "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris", "IET": "America/Indiana/Indianapolis", "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo", "MIT": "Pacific/Apia", "NET": "Asia/Yerevan", "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi", "PNT": "America/Phoenix", "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles", "SST": "Pacific/Guadalcanal", "VST": "Asia/Ho_Chi_Minh",
    "EST": "-05:00", "HST": "-10:00", "MST": "-07:00", "UT": "UTC", "Z": "UTC",
}  # fmt: skip
"""The time zone that each of Java's short zone IDs stands for."""

_loaded: dict[str, OnnxDetector] = {}
"""The model that this Python worker used last, by its hash. Spark reuses workers across tasks."""


class _Worker(NamedTuple):
    """A Spark worker's model, and the index in a batch of each of the model's columns."""

    served: OnnxDetector
    positions: dict[Name, int]

    def select(self, batch: pa.RecordBatch) -> pd.DataFrame:
        """Return the model's columns. The others are not converted, so they may have any type."""
        names = list(self.positions)
        table = with_known_zones(batch.select(list(self.positions.values())), names)
        return as_frame(table).set_axis(names, axis=1)

    @property
    def history(self) -> History:
        assert self.served.metadata.history
        return self.served.metadata.history


def score_spark(
    frame: "DataFrame", path: str | os.PathLike[str], device: str = "cpu"
) -> "DataFrame":
    """Score a Spark DataFrame with an exported file.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame
        The rows to score. A dotted name in the model, such as `user.id`, may be a field of a
        struct. Columns that the model does not use pass through.
    path : str or path-like
        The file that `to_onnx` wrote. It is read on the driver, and sent with the job.
    device : {"cpu", "auto", "cuda", "webgpu"}, default "cpu"
        Where the workers score, as in `OnnxDetector`.

    Returns
    -------
    pyspark.sql.DataFrame
        The columns of `frame`, followed by `score` (double) and `label` (long, 1 for an anomaly).
        If the model has `time`, the rows come back in another order.

    Raises
    ------
    ValueError
        If `frame` lacks a column that the model needs, or already has a `score` or a `label`.

    Notes
    -----
    The driver needs the `spark` extra, and the workers need only the serving install of this
    package. Each worker loads the model once. Spark Connect works too.

    **Events** get the same scores as on one machine, and each call starts from the end of training.
    The rows are shuffled once for each actor column, so the events of one actor are one task. They
    are sorted by time. Equal times keep the order of the input, and of the file names in a folder.
    The call runs one job at once, to find long gaps in the events, and the rest is lazy. Each
    partition applies the memory limit of a `Stream` by itself, so it forgets less than one machine.

    **Time zones.** A Spark `timestamp` is an instant. A model that was fitted on times with a zone
    reads it in that zone. Any other reads it in the session's zone, and warns unless that is UTC.
    Set `spark.sql.session.timeZone` to the zone of training, or pass `timestamp_ntz`.

    Examples
    --------
    >>> from pyod_context import score_spark
    >>> scored = score_spark(spark.read.parquet("payments"), "model.onnx")  # doctest: +SKIP
    >>> scored.where("label = 1").write.parquet("alerts")  # doctest: +SKIP
    """
    from pyspark.sql import functions

    names = frame.columns
    for name in names:
        if name.lower() in ("score", "label"):
            raise ValueError(f"The frame already has a column {name!r}. Rename it first.")
    detector = OnnxDetector(path, "cpu", n_jobs=1)
    schema = detector.metadata.schema
    frame = with_numbered_columns(frame)
    input_columns = frame.columns

    # Append any fields of structs that the model reads, as columns of their own.
    wanted = {*map(str, (*schema.sources.values(), *schema.identifiers))} - {*names}
    nested = {
        name: field for name, field in flattened_columns(frame, names).items() if name in wanted
    }
    frame = with_numbered_columns(frame.select("*", *nested.values()))

    # Find the model's columns by selecting from a row that holds each column's index. This also
    # reports a missing column here, and not from deep inside a job.
    indices = pd.DataFrame([range(len(frame.columns))], columns=[*names, *nested])
    positions = {name: int(index) for name, index in schema.select(indices).iloc[0].items()}
    _warn_of_zones(frame, schema, positions)

    state = pickle.dumps(detector.__getstate__() | {"device": device})
    key = hashlib.sha256(state).hexdigest()
    non_arrow = {name: kind for name, kind in frame.dtypes if _NON_ARROW_TYPES.fullmatch(kind)}
    if non_arrow:
        frame = frame.withColumns({name: frame[name].cast("string") for name in non_arrow})

    def apply(frame: "DataFrame", step: Step, **added: str) -> "DataFrame":
        """Run `step` on each partition. `added` has the type of each column that it appends."""
        columns = (functions.lit(None).cast(kind).alias(name) for name, kind in added.items())
        return frame.mapInArrow(
            lambda batches: step(_Worker(_load_once(key, state), positions), batches),
            frame.select("*", *columns).schema,
        )

    history = detector.metadata.history
    if history:
        # Pauses are found among all events. A partition has only some of them, so it must not take
        # its own gaps for pauses, which `latest=np.inf` prevents.
        times = frame.select(frame[positions[history.timeline.name]])
        times = apply(times, _add_times, **{TIME: "double"})
        pauses = replace(
            find_pauses(times, history.remembered.pauses, history.fading), latest=np.inf
        )

        ids, cells = _id_and_cell_columns(history)
        event_columns = (TIME, _ROW_SCORE, _LIFT, *ids, *cells)
        types = {name: "long" if name in ids else "double" for name in event_columns}
        frame = apply(with_order(frame), _add_event_columns, **types, score="double")
        for track, (actor_index, _) in zip(history.tracks, history.layout.places, strict=True):
            if track.value is None:  # The step for an actor also covers its pairs.
                ordered = frame.repartition(ids[actor_index]).sortWithinPartitions(TIME, *ORDER)
                frame = apply(ordered, partial(_add_history, track.actor, pauses))
    else:
        frame = apply(frame, _add_scores, score="double")

    label = (functions.col("score") > detector.threshold_).cast("long")
    restored = {name: frame[name].cast(kind) for name, kind in non_arrow.items()}
    frame = frame.withColumns({"label": label} | restored)
    return frame.select(*input_columns, "score", "label").toDF(*names, "score", "label")


def _warn_of_zones(frame: "DataFrame", schema: Schema, positions: dict[Name, int]) -> None:
    """Warn of timestamps that were learned without a zone, unless the session's zone is UTC.

    Spark's timestamps are instants, and such a model does not know which zone training was in.
    """
    zone = frame.sparkSession.conf.get("spark.sql.session.timeZone") or ""
    for column in schema.measures:
        is_instant = frame.dtypes[positions[column.name]][1] == "timestamp"
        has_no_zone = isinstance(column, Datetime) and not column.zone
        if is_instant and has_no_zone and not _UTC.fullmatch(zone):
            warn(
                f"Column {column.name!r} had no time zone in training, and is now read on the "
                f"clock of Spark's session, {zone}. If training was on another, such as UTC, set "
                "spark.sql.session.timeZone to that. If not, cast the column to timestamp_ntz."
            )


def _add_scores(worker: _Worker, batches: Batches) -> Batches:
    """Append the scores of a model that has no history."""
    for batch in batches:
        yield _with_columns(batch, score=worker.served.reviewer.row_scores(worker.select(batch)))


def _add_times(worker: _Worker, batches: Batches) -> Batches:
    """Append `TIME` to batches whose only column is the model's time column."""
    for batch in batches:
        column = as_frame(with_known_zones(batch, [TIME]))[TIME]
        yield _with_columns(batch, **{TIME: read_times(worker.history.timeline, column)})


def _add_event_columns(worker: _Worker, batches: Batches) -> Batches:
    """Append the fields of `Events`, and a `score` that starts as the score without history."""
    for batch in batches:
        times, ids, cells, row_scores, lift = worker.served.reviewer.events(worker.select(batch))
        names = chain(*_id_and_cell_columns(worker.history))
        columns = {TIME: times, _ROW_SCORE: row_scores, _LIFT: lift}
        columns.update(zip(names, [*ids.T, *cells.T], strict=True))
        yield _with_columns(batch, **columns, score=row_scores)


def _add_history(actor: Name | None, pauses: Pauses, worker: _Worker, batches: Batches) -> Batches:
    """Add the history signals of the column `actor` to `score`.

    The partition must hold all events of its values of `actor`, in order of time. It holds only
    some events of other actors, so their signals would be wrong here, and are left out.
    """
    history = worker.history
    memory = history.memory(replace(history.remembered, pauses=pauses))
    is_of_actor = np.array([signal.track.actor == actor for signal in history.signals])
    id_names, cell_names = _id_and_cell_columns(history)
    for batch in batches:
        events = Events(
            batch[TIME].to_numpy(),
            np.column_stack([batch[name] for name in id_names]),
            np.column_stack([batch[name] for name in cell_names]),
            batch[_ROW_SCORE].to_numpy(),
            batch[_LIFT].to_numpy(),
        )
        nats = history.trace(events, memory).nats
        scores = history.total(batch["score"].to_numpy(), nats[:, is_of_actor])
        yield _with_columns(batch.drop_columns("score"), score=scores)


def _id_and_cell_columns(history: History) -> tuple[list[str], list[str]]:
    """Return the names of the temporary columns for `Events.ids`, and for `Events.cells`."""
    ids = [f"{_ID_PREFIX}{index}" for index in range(len(history.layout.followed))]
    cells = [f"{_CELL_PREFIX}{index}" for index in range(len(history.layout.read))]
    return ids, cells


def _with_columns(batch: pa.RecordBatch, **added: np.ndarray) -> pa.RecordBatch:
    for name, cells in added.items():
        batch = batch.append_column(name, pa.array(cells))
    return batch


def _load_once(key: str, state: bytes) -> OnnxDetector:
    """Return the detector that has this pickled `state`, reusing the last if its `key` is equal."""
    if key not in _loaded:
        _loaded.clear()
        detector = OnnxDetector.__new__(OnnxDetector)
        detector.__setstate__(pickle.loads(state))
        _loaded[key] = detector
    return _loaded[key]


def with_numbered_columns(frame: "DataFrame") -> "DataFrame":
    """Rename the columns to c0, c1 and so on, because Spark takes a dot in a name for a path."""
    return frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))


def flattened_columns(
    plain: "DataFrame", names: list[str], whole: Container[str] = ()
) -> dict[str, "Column"]:
    """Return the columns of a `with_numbered_columns` frame under their original `names`.

    A struct is replaced by its fields, under dotted names, unless it is named in `whole`. Types
    that Spark cannot pass to Python are cast to text.
    """

    def flatten(name: str, column: "Column", kind: Any) -> Iterator[tuple[str, "Column"]]:
        if kind.typeName() == "struct" and name not in whole:
            for inner in kind:
                yield from flatten(f"{name}.{inner.name}", column[inner.name], inner.dataType)
        else:
            needs_cast = _NON_ARROW_TYPES.fullmatch(kind.simpleString())
            yield name, column.cast("string") if needs_cast else column

    columns: dict[str, Column] = {}
    for name, field in zip(names, plain.schema, strict=True):
        columns.update(flatten(name, plain[field.name], field.dataType))
    return columns


def with_known_zones(batch: pa.RecordBatch, names: list[Any]) -> pa.Table:
    """Return the batch as a table with these column names, and time zones that Arrow knows.

    Timestamps carry the zone of Spark's session, which may have a name that only Java knows.
    """

    def with_known_zone(cells: pa.Array) -> pa.Array:
        zone = getattr(cells.type, "tz", None)
        if not zone:
            return cells
        offset = _OFFSET.fullmatch(zone)
        if offset:
            sign, hours, minutes = offset.groups()
            zone = f"{sign}{hours:0>2}:{minutes or '00'}"
        return cells.cast(pa.timestamp(cells.type.unit, _SHORT_ZONES.get(zone, zone)))

    return pa.table([*map(with_known_zone, batch.columns)], [*map(str, names)])


def with_order(frame: "DataFrame") -> "DataFrame":
    """Add the `ORDER` columns, which give each row's position in the input.

    Row numbers alone would not do, because Spark reads the largest files of a folder first.
    """
    from pyspark.errors import AnalysisException
    from pyspark.sql import functions

    row = functions.monotonically_increasing_id()

    def with_position(file: object, block: object) -> "DataFrame":
        columns = functions.lit(file), functions.lit(block), row
        return frame.withColumns(dict(zip(ORDER, columns, strict=True)))

    try:
        ordered = with_position(functions.input_file_name(), functions.input_file_block_start())
        _ = ordered.schema  # Spark Connect analyses the plan only when asked.
    except AnalysisException:  # A row of a join does not come from a single file.
        return with_position("", functions.lit(0).cast("long"))
    return ordered


def find_pauses(frame: "DataFrame", before: Pauses, fading: Fading) -> Pauses:
    """Find the pauses in the frame's events after training, and return them added to `before`.

    A pause is a gap in all events that is longer than `fading.longest_lull`. So none fits inside a
    bucket of that length, and the first and last `TIME` of each bucket are enough to find them all.
    """
    from pyspark.sql import functions

    time = frame[TIME]
    later = frame.where((time > fading.end) & ~functions.isnan(time))
    buckets = later.groupBy(functions.floor(time / fading.longest_lull))
    bounds = [row[1:] for row in buckets.agg(functions.min(time), functions.max(time)).collect()]
    return before.after(np.sort(np.ravel(bounds)), fading.end, fading.longest_lull)
