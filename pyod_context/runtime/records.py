"""Score one record at a time, with low latency.

`OnnxDetector.score_record` calls `score_record`, and a stream's `Feed` uses `EventScorer` and
`EventBuffer`. Both return a `ScoredRecord`. This path builds no DataFrame, and works on plain
Python numbers where it can, because each call to NumPy adds latency.
"""

import struct
import threading
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.history.engine import Engine, Run
from pyod_context.history.history import History, Trace
from pyod_context.history.memory import Memory
from pyod_context.history.tracks import EVERYONE, Events, identify, key_of
from pyod_context.review.reasons import Explainer, Review, not_finite_error
from pyod_context.runtime.format import CODES, ENTRIES, MEASURES, TIMES
from pyod_context.runtime.sessions import Session
from pyod_context.tables.frames import Name, as_cell
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.timeline import normalize_time

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


Row: TypeAlias = tuple[list[int], list[float]]
"""An encoded record without history: its category codes and its numbers."""

Event: TypeAlias = tuple[list[int], list[float], float, list[int]]
"""An encoded record: its category codes, its numbers, and its time and ids as in `Events`."""


class CountedEvent(NamedTuple):
    """An event that was scored and added to the history, with the outputs that explain it.

    `outputs` is one flat array of the graph's outputs: the score, the score without history, the
    nats of each signal, the cells that the signals read, and the values that describe the event's
    past.
    """

    event: Event
    outputs: np.ndarray

    def nats(self, history: History) -> np.ndarray:
        """Return what each signal added to the event's score, with shape (1, signals)."""
        return self.outputs[None, 2 : 2 + len(history.signals)]

    def trace(self, history: History) -> Trace:
        """Return the event as a `Trace` of one row, from which reasons are worded."""
        past_start = len(self.outputs) - history.layout.past_width
        cells = self.outputs[None, 2 + len(history.signals) : past_start]
        _, _, time, ids = self.event
        no_lift = np.zeros(1)
        events = Events(np.array([time]), np.array([ids]), cells, self.outputs[1:2], no_lift)
        return Trace(history, events, self.outputs[None, past_start:])


class EventScorer:
    """Encode and score single events, with a graph that also updates their history state.

    It does for one record what `History.events` and `History.trace` do for a table.
    """

    def __init__(self, schema: Schema, history: History, session: Session) -> None:
        self._schema = schema
        self._history = history
        self._session = session
        self._engine = Engine(history.layout, session.run_in_order, session.row_kernel)
        self._thread_local = threading.local()
        # Each column whose values have a history, its index in an encoded row, and the codes that
        # are not ids. A column of numbers has no codes.
        self._followed = [
            (column, schema.index_of(column.name), getattr(column, "unseen_or_blank_codes", None))
            for column in map(schema.__getitem__, history.followed(schema))
        ]
        is_encoded = history.shares_times_with(schema)
        self._time_index = schema.index_of(history.timeline.name) if is_encoded else None
        self._n_ids = 1 + len(self._followed) + len(schema.identifiers)
        # For each column of ids in which updates have added codes: the alias of each of those.
        self._aliases = [
            (history.layout.followed.index(name), history.lineage.aliases_by_code(name))
            for name in history.lineage.aliases
        ]

    def read(self, record: Mapping[Any, object]) -> Event:
        """Encode a record that `Schema.select_record` returned."""
        schema = self._schema
        timeline = self._history.timeline
        codes, numbers = schema.encode_record(record)
        ids = [EVERYONE]
        for column, index, other_codes in self._followed:
            if other_codes is None or codes[index] in other_codes:
                ids.append(identify(column, record[column.name]))
            else:
                ids.append(codes[index])
        for name in schema.identifiers:
            ids.append(identify(None, record.get(name)))
        if self._time_index is None:
            time = timeline.encode_one(record[timeline.name])
        else:
            time = numbers[self._time_index]
        return codes, numbers, normalize_time(timeline, time), ids

    def count(self, event: Event, memory: Memory) -> np.ndarray:
        """Score an event against `memory`, add it there, and return `CountedEvent.outputs`."""
        write, run, results = getattr(self._thread_local, "bound", None) or self._bind()
        codes, numbers, time, ids = event
        write(*(self._key_ids(ids) if self._aliases else ids), *numbers, time, *codes)
        memory.count(run, time == time)  # The time is NaN if it is missing.
        return results.copy()

    def score_alone(self, event: Event) -> np.ndarray:
        """Score an event against the end of training, and remember nothing of it."""
        return self.count(event, self._trained.fork())

    def lead(self, event: Event, memory: Memory) -> float:
        """Return how long after its actor's latest event this one is, by the first actor column.

        The result is NaN for a new actor, and for an event from the training period.
        """
        _, _, time, ids = event
        if not time > self._history.fading.end:
            return np.nan
        actor, value = map(self._key_ids(ids).__getitem__, self._history.layout.places[0])
        return time - memory.latest_time_of(key_of(0, False, actor, value))

    @cached_property
    def _trained(self) -> Memory:
        """A memory that stays at the end of training."""
        return self._history.memory()

    def _key_ids(self, ids: list[int]) -> list[int]:
        """Return `History.key_ids` for one event."""
        key_ids = list(ids)
        for index, aliases in self._aliases:
            key_ids[index] = aliases.get(ids[index], ids[index])
        return key_ids

    def _bind(self) -> tuple[Callable[..., None], Run, np.ndarray]:
        """Bind the engine to new arrays for this thread, and return how to use them.

        That is a function that writes an event's ids, numbers, time and codes, the engine's
        function, and the array of results. The inputs share a buffer, so that one call fills them.
        """
        layout = self._history.layout
        n_tracks = len(layout.tracks)
        n_numbers = len(self._schema.measures)
        n_codes = len(self._schema.categories)
        packer = struct.Struct(f"{self._n_ids}q {n_numbers}d d {8 * n_tracks}x {n_codes}i")
        buffer = np.zeros((1, packer.size), np.uint8)
        bounds = 8 * np.cumsum([self._n_ids, n_numbers, 1 + n_tracks])
        ids, numbers, times, codes = np.hsplit(buffer, bounds)
        arrays: dict[str, np.ndarray] = {
            CODES: codes.view(np.int32),
            MEASURES: numbers.view(np.float64),
            TIMES: times.view(np.float64),
            ENTRIES: np.zeros(0),  # The engine supplies these.
        }
        *inputs, _ = self._session.feeds(arrays).values()
        n_results = 2 + len(self._history.signals) + len(layout.read) + layout.past_width
        results = np.zeros((1, n_results))
        run = self._engine.bind(ids.view(np.int64), inputs, results)
        self._thread_local.bound = partial(packer.pack_into, buffer.data, 0), run, results[0]
        return self._thread_local.bound


class EventBuffer:
    """A buffer of scored events, to be added to the `Ledger` that detects duplicates.

    The buffer uses flat arrays, so that it leaves no objects for the garbage collector to track.
    """

    def __init__(self) -> None:
        self._codes = array("i")
        self._numbers = array("d")
        self._ids = array("q")
        self.times = array("d")
        self.added = array("d")

    def add(self, event: Event, added: float = 0.0) -> None:
        """Append an event. `added` is what history added to its score."""
        codes, numbers, time, ids = event
        self._codes.fromlist(codes)
        self._numbers.fromlist(numbers)
        self._ids.fromlist(ids)
        self.times.append(time)
        self.added.append(added)

    def extend(self, rows: Encoded, events: Events, added: np.ndarray) -> None:
        """Append a table's events, with their encoded rows."""
        parts: list[array] = [self._codes, self._numbers, self._ids, self.times, self.added]
        for part, new in zip(parts, (*rows, events.ids, events.times, added), strict=True):
            part.frombytes(new.astype(part.typecode, copy=False).tobytes())

    def rows_and_ids(self) -> tuple[Encoded, np.ndarray]:
        """Return the buffered events as encoded rows, and their ids with a row for each."""
        parts = self._codes, self._numbers, self._ids
        codes, numbers, ids = (np.array(part).reshape(len(self.times), -1) for part in parts)
        return Encoded(codes, numbers), ids


class RecordReview(Explainer):
    """The reasons of one record, from its encoded row and the graph's code for single rows."""

    def __init__(
        self, detector: "OnnxDetector", record: dict[Any, object], scored: Row | CountedEvent
    ) -> None:
        self.reviewer = detector.reviewer
        self.trace = None
        self._detector = detector
        self._record = record
        self._signal_nats = np.zeros((1, 0))
        if isinstance(scored, CountedEvent):
            history = self.reviewer.history
            assert history
            self.trace = scored.trace(history)
            self._signal_nats = scored.nats(history)
            scored = scored.event[:2]
        codes, numbers = scored
        self._row = Encoded(np.array([codes], np.int32), np.array([numbers], np.float64))

    def reasons(self, top: int) -> pd.DataFrame:
        """Return the record's `top` reasons, as `Review.reasons` would for a table of one row."""
        return self._reasons(top).to_frame()

    def _values(self, name: Name, rows: np.ndarray) -> np.ndarray:
        value = self._record.get(name)
        values = np.empty(len(rows), object)
        values.fill(value if isinstance(value, (str, float)) else as_cell(value))
        return values

    def _encoded_rows(self, rows: np.ndarray) -> Encoded:
        return self._row

    @property
    def _n_rows(self) -> int:
        return 1

    @property
    def _encoded(self) -> Encoded:
        return self._row

    @property
    def _nats(self) -> np.ndarray:
        return self._signal_nats

    @property
    def _cells(self) -> np.ndarray:
        return self._run(self._detector._contributions_session)

    @property
    def _parts(self) -> np.ndarray:
        return self._run(self._detector._parts_session)

    def _run(self, session: Session) -> np.ndarray:
        """Return a session's outputs for the record, with shape (1, outputs)."""
        row = session.one_row()
        row.codes[:], row.numbers[:] = self._row
        return row().astype(np.float64).reshape(1, -1)


@dataclass(slots=True)
class ScoredRecord:
    """The result of scoring one record with `OnnxDetector.score_record` or a `Stream`.

    Attributes
    ----------
    score : float
        The anomaly score. Higher is more anomalous.
    label : int
        1 if the score is above the detector's `threshold_`, and otherwise 0.
    """

    score: float
    label: int
    _record: dict[Any, object] = field(repr=False, compare=False)
    _detector: "OnnxDetector" = field(repr=False, compare=False)
    _scored: Row | Event | Trace = field(repr=False, compare=False)
    _outputs: np.ndarray | None = field(repr=False, compare=False)

    def reasons(self, top: int = 3) -> pd.DataFrame:
        """List the most surprising cells and signals of the record, with what was expected.

        Parameters
        ----------
        top : int, default 3
            The most reasons to give.

        Returns
        -------
        pandas.DataFrame
            A row for each reason, the strongest first, with the columns `row`, `column`, `value`,
            `expected`, `given` and `contribution`. See `CWAE.reasons` for what they hold.

        Raises
        ------
        ValueError
            If the file holds a plain PyOD model, or `top` is below 1.

        Notes
        -----
        Reasons are computed only when this is called, so they add nothing to the time of scoring.
        They describe the history as it was when the record was scored. The first call compiles the
        part of the graph that computes them, which takes about a second.
        """
        return self._review().reasons(top)

    def _review(self) -> Review | RecordReview:
        """Return a review of the record. One that was scored as a table is reviewed as one."""
        if isinstance(self._scored, Trace):
            reviewer = self._detector.reviewer
            return Review(reviewer, reviewer.schema.select([self._record]), self._scored)
        scored: Any = self._scored
        if self._outputs is not None:
            scored = CountedEvent(scored, self._outputs)
        return RecordReview(self._detector, self._record, scored)


def score_record(detector: "OnnxDetector", record: Mapping[Any, object]) -> ScoredRecord:
    """Score a record as `Reviewer.scores` would, without a DataFrame or a change to history."""
    metadata = detector.metadata
    schema = metadata.schema
    history = metadata.history
    record = schema.select_record(record)
    if not history:
        row = detector._record_scorer.one_row()
        encoded = schema.encode_record(record)
        row.codes[:], row.numbers[:] = encoded
        detector._warn_of_missing_values(row.numbers)
        return make_scored_record(detector, record, row().item(), encoded)
    if metadata.has_history_step:
        scorer = detector._event_scorer
        event = scorer.read(record)
        outputs = scorer.score_alone(event)
        return make_scored_record(detector, record, outputs.item(0), event, outputs)
    # The graph of an older file has no history step, so the record takes the path of a table.
    trace = history.trace(detector.reviewer.events(schema.select([record]), warns=False))
    return make_scored_record(detector, record, trace.scores.item(), replace(trace, memory=None))


def make_scored_record(
    detector: "OnnxDetector",
    record: dict[Any, object],
    score: float,
    scored: Row | Event | Trace,
    outputs: np.ndarray | None = None,
) -> ScoredRecord:
    """Return the result for a record that has this score, or raise if the score is NaN.

    An `Event` comes with its `CountedEvent.outputs`.
    """
    if score != score:  # A fast test for NaN.
        raise not_finite_error("The record")
    label = 1 if score > detector.metadata.threshold else 0
    return ScoredRecord(score, label, record, detector, scored, outputs)
