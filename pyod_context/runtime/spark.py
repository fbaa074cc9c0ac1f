"""Spark's columns as Arrow and pandas can take them.

The order of events in a Spark DataFrame, and the pauses among them.

Score a Spark DataFrame with an exported file.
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
if TYPE_CHECKING:
    from pyspark.sql import DataFrame
if TYPE_CHECKING:
    from pyspark.sql import DataFrame


NOT_FOR_ARROW = re.compile(r"interval( (year|month).*)?")
"""Spark cannot hand these types to Python, so they pass as text."""

_OFFSET = re.compile(r"(?:GMT|UTC?)?([+-])(\d\d?):?(\d\d)?(?::?00)?")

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
"""What Java takes these for."""


def numbered(frame: "DataFrame") -> "DataFrame":
    """With plain names for its columns, since Spark takes a dot in one for a path."""
    return frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))


def fields_of(
    plain: "DataFrame", names: list[str], whole: Container[str] = ()
) -> dict[str, "Column"]:
    """The columns of a `numbered` frame by their `names`, and a struct's fields by dotted ones."""

    def within(name: str, column: "Column", kind: Any) -> Iterator[tuple[str, "Column"]]:
        if kind.typeName() == "struct" and name not in whole:
            for inner in kind:
                yield from within(f"{name}.{inner.name}", column[inner.name], inner.dataType)
        else:
            is_odd = NOT_FOR_ARROW.fullmatch(kind.simpleString())
            yield name, column.cast("string") if is_odd else column

    outer = zip(names, plain.schema, strict=True)
    return dict(pair for name, f in outer for pair in within(name, plain[f.name], f.dataType))


def with_known_zones(batch: pa.RecordBatch, names: list[Any]) -> pa.Table:
    """Under these names. A session's zone may have a name that only Java knows."""

    def known(cells: pa.Array) -> pa.Array:
        if not (zone := getattr(cells.type, "tz", None)):
            return cells
        if offset := _OFFSET.fullmatch(zone):
            zone = f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
        return cells.cast(pa.timestamp(cells.type.unit, _SHORT_ZONES.get(zone, zone)))

    return pa.table([*map(known, batch.columns)], [*map(str, names)])


TIME, *ORDER = (f"_pyod_context_{name}" for name in ("time", "file", "block", "row"))
"""Events are sorted by these columns. The last alone tells rows apart."""


def with_order(frame: "DataFrame") -> "DataFrame":
    """With each row's place in the input. Spark itself reads a folder's largest files first."""
    from pyspark.errors import AnalysisException
    from pyspark.sql import functions

    row = functions.monotonically_increasing_id()

    def placed(file: object, block: object) -> "DataFrame":
        columns = *map(functions.lit, (file, block)), row
        return frame.withColumns(dict(zip(ORDER, columns, strict=True)))

    try:
        ordered = placed(functions.input_file_name(), functions.input_file_block_start())
        _ = ordered.schema
    except AnalysisException:  # A row of a join is of no one file.
        return placed("", functions.lit(0).cast("long"))
    return ordered


def pauses_in(frame: "DataFrame", before: Pauses, fading: Fading) -> Pauses:
    """No pause fits within the longest lull, so the first and last time in each such step tell."""
    from pyspark.sql import functions

    time = frame[TIME]
    later = frame.where((time > fading.end) & ~functions.isnan(time))
    steps = later.groupBy(functions.floor(time / fading.longest_lull))
    bounds = [row[1:] for row in steps.agg(functions.min(time), functions.max(time)).collect()]
    return before.after(np.sort(np.ravel(bounds)), fading.end, fading.longest_lull)


Batches: TypeAlias = Iterator[pa.RecordBatch]
Step: TypeAlias = Callable[["_Worker", Batches], Batches]

_UTC = re.compile(r"(Etc/)?(UTC|GMT|UCT|Z|Zulu)?([+-]0+(:?00)?)?")

_ALONE, _LIFT, _ID, _CELL = (f"_pyod_context_{name}" for name in ("alone", "lift", "id", "cell"))
"""The columns that carry events from step to step. `_ID` and `_CELL` are numbered."""

_loaded: dict[str, OnnxDetector] = {}
"""The model that this Python worker used last. Spark reuses workers from task to task."""


class _Worker(NamedTuple):
    """A model, and the place in a batch of each column that it uses."""

    served: OnnxDetector
    places: dict[Name, int]

    def select(self, batch: pa.RecordBatch) -> pd.DataFrame:
        """The other columns pass through, and need not suit pandas."""
        table = with_known_zones(batch.select([*self.places.values()]), [*self.places])
        return as_frame(table).set_axis([*self.places], axis=1)

    @property
    def history(self) -> History:
        assert self.served.metadata.history
        return self.served.metadata.history


def score_spark(
    frame: "DataFrame", path: str | os.PathLike[str], device: str = "cpu"
) -> "DataFrame":
    """Return `frame` with the columns `score` and `label` added.

    The file is read on the driver and sent with the job. Each worker loads it once, and needs only
    the serving install of this package. Events get the scores of one machine: they are shuffled
    once for each actor column, and so come back in another order. Any pauses in them are found
    at once.
    """
    from pyspark.sql import functions

    for name in (names := frame.columns):
        if name.lower() in ("score", "label"):
            raise ValueError(f"The frame already has a column {name!r}. Rename it first.")
    detector = OnnxDetector(path, "cpu", n_jobs=1)
    frame, schema = numbered(frame), detector.metadata.schema
    wanted = {*map(str, (*schema.sources.values(), *schema.identifiers))} - {*names}
    inner = {name: field for name, field in fields_of(frame, names).items() if name in wanted}
    own, frame = frame.columns, numbered(frame.select("*", *inner.values()))
    # This also reports a missing column now, and not from deep inside a job.
    numbers = schema.select(pd.DataFrame([range(len(frame.columns))], columns=[*names, *inner]))
    places = {name: int(place) for name, place in numbers.iloc[0].items()}
    _warn_of_zones(frame, schema, places)
    state = pickle.dumps(detector.__getstate__() | {"device": device})
    key = hashlib.sha256(state).hexdigest()
    odd = {name: kind for name, kind in frame.dtypes if NOT_FOR_ARROW.fullmatch(kind)}
    frame = frame.withColumns({name: frame[name].cast("string") for name in odd}) if odd else frame

    def through(frame: "DataFrame", step: Step, **added: str) -> "DataFrame":
        columns = (functions.lit(None).cast(kind).alias(name) for name, kind in added.items())
        return frame.mapInArrow(
            lambda batches: step(_Worker(_load_once(key, state), places), batches),
            frame.select("*", *columns).schema,
        )

    if history := detector.metadata.history:
        ids, cells = _numbered_columns(history)
        carried = {n: "long" if n in ids else "double" for n in (TIME, _ALONE, _LIFT, *ids, *cells)}
        times = frame.select(frame[places[history.timeline.name]])
        times = through(times, _with_times, **{TIME: "double"})
        # A partition has only some events, and must take no gap of its own for a pause.
        pauses = replace(pauses_in(times, history.remembered.pauses, history.fading), latest=np.inf)
        # Equal times keep their order.
        frame = with_order(frame)
        frame = through(frame, _as_events, **carried, score="double")
        for track, (place, _) in zip(history.tracks, history.places, strict=True):
            if track.value is None:
                ordered = frame.repartition(ids[place]).sortWithinPartitions(TIME, *ORDER)
                frame = through(ordered, partial(_add_history, track.actor, pauses))
    else:
        frame = through(frame, _score, score="double")
    label = (functions.col("score") > detector.threshold_).cast("long")
    frame = frame.withColumns({"label": label} | {n: frame[n].cast(k) for n, k in odd.items()})
    return frame.select(*own, "score", "label").toDF(*names, "score", "label")


def _warn_of_zones(frame: "DataFrame", schema: Schema, places: dict[Name, int]) -> None:
    """Spark's timestamps are instants. Nothing says what clock a model without a zone was on."""
    zone = frame.sparkSession.conf.get("spark.sql.session.timeZone") or ""
    for column in schema.measures:
        is_instant = frame.dtypes[places[column.name]][1] == "timestamp"
        if (
            is_instant
            and isinstance(column, Datetime)
            and not column.zone
            and not _UTC.fullmatch(zone)
        ):
            warn(
                f"Column {column.name!r} had no time zone in training, and is now read on the "
                f"clock of Spark's session, {zone}. If training was on another, such as UTC, set "
                "spark.sql.session.timeZone to that. If not, cast the column to timestamp_ntz."
            )


def _score(worker: _Worker, batches: Batches) -> Batches:
    for batch in batches:
        yield _with(batch, score=worker.served.reviewer.alone(worker.select(batch)))


def _with_times(worker: _Worker, batches: Batches) -> Batches:
    """The batches have the time column alone."""
    for batch in batches:
        times = read_times(worker.history.timeline, as_frame(with_known_zones(batch, [TIME]))[TIME])
        yield _with(batch, **{TIME: times})


def _as_events(worker: _Worker, batches: Batches) -> Batches:
    """Each row's score starts as that of its own cells."""
    for batch in batches:
        times, ids, cells, alone, lift = worker.served.reviewer.events(worker.select(batch))
        named = dict(
            zip(chain(*_numbered_columns(worker.history)), [*ids.T, *cells.T], strict=True)
        )
        yield _with(batch, **{TIME: times, _ALONE: alone, _LIFT: lift}, **named, score=alone)


def _add_history(actor: Name | None, pauses: Pauses, worker: _Worker, batches: Batches) -> Batches:
    """A partition has all the events of some values of `actor`, so its signals are right there."""
    history = worker.history
    memory = history.memory(replace(history.remembered, pauses=pauses))
    is_own = np.array([signal.track.actor == actor for signal in history.signals])
    for batch in batches:
        times, alone, lift, scores = (batch[n].to_numpy() for n in (TIME, _ALONE, _LIFT, "score"))
        ids, cells = (
            np.column_stack([batch[n] for n in names]) for names in _numbered_columns(history)
        )
        nats = history.trace(Events(times, ids, cells, alone, lift), memory).nats
        yield _with(batch.drop_columns("score"), score=history.total(scores, nats[:, is_own]))


def _numbered_columns(history: History) -> tuple[list[str], list[str]]:
    """For `Events.ids` and `Events.cells`."""
    ids, cells = (range(len(names)) for names in (history.layout.followed, history.layout.read))
    return [f"{_ID}{place}" for place in ids], [f"{_CELL}{place}" for place in cells]


def _with(batch: pa.RecordBatch, **added: np.ndarray) -> pa.RecordBatch:
    for name, cells in added.items():
        batch = batch.append_column(name, pa.array(cells))
    return batch


def _load_once(key: str, state: bytes) -> OnnxDetector:
    if key not in _loaded:
        _loaded.clear()
        detector = OnnxDetector.__new__(OnnxDetector)
        detector.__setstate__(pickle.loads(state))
        _loaded[key] = detector
    return _loaded[key]
