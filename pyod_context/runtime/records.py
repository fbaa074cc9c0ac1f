"""Read and count single events in plain Python numbers, since each call to NumPy adds latency.

Score one row at a time.
"""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.history.history import History, Trace
from pyod_context.history.memory import Memory
from pyod_context.history.tracks import EVERYONE, Events, identify, key_of
from pyod_context.review.reasons import Review, not_finite
from pyod_context.runtime.sessions import Session
from pyod_context.tables.columns import Category
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.timeline import tidy_one

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


Event: TypeAlias = tuple[list[int], list[float], float, tuple[int, ...]]
"""Its codes and numbers, and its time and ids as in `Events`."""

_KEYS_KEPT = 2**12
"""Most events are like a recent one, and making their keys takes as long as the graph."""


class Counted(NamedTuple):
    """An event, and the graph's `outputs` for it: its score, `alone`, `cells` and `past`."""

    event: Event
    outputs: np.ndarray

    def trace(self, history: History) -> Trace:
        _, alone, cells, past = np.hsplit(self.outputs[None], [1, 2, -history.layout.past_width])
        times, ids = (np.array([part]) for part in self.event[2:])
        return Trace(history, Events(times, ids, cells, alone[0], 0 * alone[0]), past)


class EventScorer:
    """As `History.events` and `History.trace`, for one record and by the file's own graph."""

    def __init__(self, schema: Schema, history: History, session: Session) -> None:
        self._schema, self._history, self._session = schema, history, session
        self._followed = [(schema[n], schema.place_of(n)) for n in history.followed(schema)]
        timeline = history.timeline
        is_encoded = type(timeline) is type(schema[timeline.name])
        self._time_place = schema.place_of(timeline.name) if is_encoded else None
        self._keys = lru_cache(_KEYS_KEPT)(self._keys_of)

    def read(self, record: Mapping[Any, object]) -> Event:
        """Encode a record that `Schema.named` returned."""
        schema, timeline, ids = self._schema, self._history.timeline, [EVERYONE]
        codes, numbers = schema.encode_record(record)
        for column, place in self._followed:
            is_known = isinstance(column, Category) and codes[place] not in column.nameless_codes
            ids.append(codes[place] if is_known else identify(column, record[column.name]))
        for name in schema.identifiers:
            ids.append(identify(None, record.get(name)))
        at = self._time_place
        time = timeline.encode_one(record[timeline.name]) if at is None else numbers[at]
        return codes, numbers, tidy_one(timeline, time), tuple(ids)

    def count(self, event: Event, memory: Memory) -> Counted:
        row = self._session.one_row()
        row.codes[:], row.numbers[:], time, ids = event
        keys = self._keys(time <= self._history.fading.end, ids)
        return Counted(event, memory.meet(keys, time, row))

    def lead(self, event: Event, memory: Memory) -> float:
        """How long after its first actor's latest event it is. NaN for a newcomer or a replay."""
        _, _, time, ids = event
        is_live = time > self._history.fading.end
        return time - memory.last_of(self._keys(False, ids)[0]) if is_live else np.nan

    def _keys_of(self, is_replay: bool, ids: tuple[int, ...]) -> list[int]:
        history = self._history
        own = history.key_ids(np.array([ids]))[0].tolist() if history.lineage.aliases else ids
        return [key_of(n, is_replay, own[a], own[v]) for n, (a, v) in enumerate(history.places)]


class Waiting:
    """Counted events that the ledger has yet to take. Flat arrays spare the garbage collector."""

    def __init__(self) -> None:
        self._codes, self._numbers, self._ids = array("i"), array("d"), array("q")
        self.times, self.added = array("d"), array("d")

    def add(self, event: Event, added: float = 0.0) -> None:
        """`added` is what its past added to its score."""
        codes, numbers, time, ids = event
        self._codes.fromlist(codes)
        self._numbers.fromlist(numbers)
        self._ids.extend(ids)
        self.times.append(time)
        self.added.append(added)

    def rows_and_ids(self) -> tuple[Encoded, np.ndarray]:
        parts = self._codes, self._numbers, self._ids
        codes, numbers, ids = (np.array(part).reshape(len(self.times), -1) for part in parts)
        return Encoded(codes, numbers), ids


@dataclass(slots=True)
class ScoredRecord:
    """The `score` and `label` of one record."""

    score: float
    label: int
    _record: dict[Any, object] = field(repr=False, compare=False)
    _detector: "OnnxDetector" = field(repr=False, compare=False)
    _past: Trace | Counted | None = field(repr=False, compare=False)

    def reasons(self, top: int = 3) -> pd.DataFrame:
        """What is most surprising about the record, worked out only now."""
        return self._review().reasons(top)

    def _review(self) -> Review:
        reviewer, past = self._detector.reviewer, self._past
        if isinstance(past, Counted):
            assert reviewer.history
            past = past.trace(reviewer.history)
        return Review(reviewer, reviewer.schema.select([self._record]), past)


def score_record(detector: "OnnxDetector", record: Mapping[Any, object]) -> ScoredRecord:
    """As `Reviewer.scores` would, without the cost of a DataFrame."""
    metadata = detector.metadata
    schema, history = metadata.schema, metadata.history
    record = schema.named(record)
    if not history:
        row = detector._record_scorer.one_row()
        row.codes[:], row.numbers[:] = schema.encode_record(record)
        detector._warn_of_gaps(row.numbers)
        return scored_record(detector, record, row().item(), None)
    if metadata.moves_entries:
        scorer = detector._event_scorer
        counted = scorer.count(scorer.read(record), history.memory())
        return scored_record(detector, record, counted.outputs.item(0), counted)
    trace = history.trace(detector.reviewer.events(schema.select([record]), warns=False))
    return scored_record(detector, record, trace.scores.item(), replace(trace, memory=None))


def scored_record(
    detector: "OnnxDetector", record: dict[Any, object], score: float, past: Trace | Counted | None
) -> ScoredRecord:
    if score != score:
        raise not_finite("The record")
    return ScoredRecord(score, int(score > detector.metadata.threshold), record, detector, past)
