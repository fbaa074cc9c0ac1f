"""Count events as they are delivered: each once, and none whose time is a mistake."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyod_context.history.gaps import describe_strays
from pyod_context.history.history import History, Trace
from pyod_context.history.ledger import MILLISECOND, OpenLedger
from pyod_context.history.memory import Memory
from pyod_context.history.tracks import NOBODY, Events
from pyod_context.review.reasons import Review
from pyod_context.runtime.records import Event, ScoredRecord, Waiting, scored_record
from pyod_context.storage.stream_state import Remembered
from pyod_context.tables.errors import warn
from pyod_context.tables.schema import Encoded, fingerprints

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


_EVENTS_TO_ENTER = 512
"""Single events wait until so many are entered in the ledger at once, or until it is read."""


class Feed:
    """A memory, behind a ledger. `Ledger.repeats` says what it means that a feed `is_live`."""

    def __init__(
        self, detector: "OnnxDetector", remembered: Remembered | None, *, is_live: bool
    ) -> None:
        history = detector.metadata.history
        assert history
        remembered = remembered or Remembered.of(history)
        self._detector, self._is_live, self._history = detector, is_live, history
        self._memory, self._held = history.memory(remembered.snapshot), remembered.held
        # Holding events back loses nothing, so any few beyond a long gap are held.
        self._pace = replace(history.pace, rate=np.inf)
        self._entered, self.n_repeats = OpenLedger(remembered.ledger), 0
        self._waiting = Waiting()
        self._first_id = 1 + len(history.followed(detector.metadata.schema))

    @property
    def n_late(self) -> int:
        return self._memory.n_late

    def remembered(self) -> Remembered:
        return Remembered(self._memory.snapshot(), self._ledger().closed(), self._held)

    def scores(self, frame: pd.DataFrame) -> np.ndarray:
        """Of a selected frame. An event that was counted before has the past that it had then."""
        return self._count(frame, keeps_past=False)[0]

    def review(self, frame: pd.DataFrame) -> Review:
        """The same with reasons, in which such an event sees only the past in the frame."""
        scores, trace = self._count(frame, keeps_past=True)
        return Review(self._detector.reviewer, frame, trace, given_scores=scores)

    def score_record(self, record: Mapping[Any, object]) -> ScoredRecord:
        """Nearly every event is new and near the last, and needs no DataFrame."""
        detector, schema = self._detector, self._detector.metadata.schema
        record = schema.named(record)
        if detector.metadata.moves_entries and self._is_plain(
            event := detector._event_scorer.read(record)
        ):
            counted = detector._event_scorer.count(event, self._memory)
            score = counted.outputs.item(0)
            self._waiting.add(event, score - counted.outputs.item(1))
            if len(self._waiting.times) == _EVENTS_TO_ENTER:
                self._ledger()
            return scored_record(detector, record, score, counted)
        scores, trace = self._count(schema.select([record]), keeps_past=True, warns=False)
        return scored_record(detector, record, scores.item(), replace(trace, memory=None))

    def n_known(self, frame: pd.DataFrame) -> int:
        """How many of these events look like counted ones."""
        events, prints = self._read(frame, warns=False)
        ledger = self._ledger().closed()
        is_known = ledger.matches(events.times, prints) >= 0
        return int(np.sum(is_known | (events.times <= ledger.horizon)))

    def describe_pending(self) -> str | None:
        """The held events that are not passed over yet, for a warning."""
        if not len(times := self._held.pending):
            return None
        return describe_strays(self._history.timeline, times, -np.inf, self._latest)

    @property
    def _latest(self) -> float:
        return max(self._memory.latest, self._history.fading.end)

    def _ledger(self) -> OpenLedger:
        """Enter the events that wait, and return the ledger."""
        if (waiting := self._waiting).times:
            nats = np.array(waiting.added) / self._history.scale.unit
            self._entered.add(np.array(waiting.times), self._prints(*waiting.rows_and_ids()), nats)
            self._waiting = Waiting()
        return self._entered

    def _is_plain(self, event: Event) -> bool:
        """Whether it is new, and is neither to be held nor settles an event that is."""
        held, latest, (_, _, time, ids) = self._held, self._latest, event
        if held.events.times.size and (len(held.pending) or time >= held.events.times.min()):
            return False
        if not time - latest <= self._pace.long_gap:
            return False
        if self._follows(time, latest, is_lone=not any(ids[self._first_id :])):
            return True
        # Senders are seldom in step. An event that follows all of its own actor's is new too.
        lead = self._detector._event_scorer.lead(event, self._memory)
        if lead > MILLISECOND and time > self._entered.horizon:
            return True
        (alone := Waiting()).add(event)
        rows, own = alone.rows_and_ids()
        return not self._again(np.array([time]), self._prints(rows, own), own)[0].any()

    def _follows(self, first: float, latest: float, *, is_lone: bool) -> bool:
        """A lone event without an ID shows nothing at the latest time, and a search takes time."""
        return first > latest or (first == latest and self._is_live and is_lone)

    def _count(
        self, frame: pd.DataFrame, *, keeps_past: bool, warns: bool = True
    ) -> tuple[np.ndarray, Trace]:
        """The trace has no events unless it `keeps_past`."""
        history, (events, prints) = self._history, self._read(frame, warns=warns)
        is_again, nats = self._again(events.times, prints, events.ids)
        new = events._replace(times=np.where(is_again, np.nan, events.times))
        scores, past = self._count_new(new, keeps_past)
        is_new = ~np.isnan(new.times)
        added = (scores - events.alone) / history.scale.unit
        self._ledger().add(new.times[is_new], prints[is_new], added[is_new])
        if is_again.any():
            self.n_repeats += int(is_again.sum())
            if keeps_past or np.isnan(nats[is_again]).any():
                alone = history.trace(events)
                nats = np.where(np.isnan(nats), alone.nats.sum(axis=1), nats)
                past = np.where(is_again[:, None], alone.past, past) if keeps_past else past
            scores = np.where(is_again, events.alone + nats * history.scale.unit, scores)
        return scores, Trace(history, events.take(slice(len(past))), past, self._memory)

    def _count_new(self, events: Events, keeps_past: bool) -> tuple[np.ndarray, np.ndarray]:
        history, held, latest = self._history, self._held, self._latest
        before_held = held.pending.min(initial=np.inf) - self._pace.long_gap
        if len(held.pending) and np.any((events.times > latest) & (events.times < before_held)):
            warn(
                f"{self.describe_pending()} The stream counts such rows only when their time comes."
            )
            held = held.passed_over()
        n_held, both = len(held.events.times), replace(held, events=held.events.join(events))
        is_ahead = both.are_ahead(self._pace, latest)
        near = both.events._replace(times=np.where(is_ahead, np.nan, both.events.times))
        scores, past = _through(history, near, self._memory, keeps_past)
        self._held = both.take(is_ahead)
        if is_ahead[n_held:].any():
            trace = history.trace(self._held.events, self._memory.fork())
            scores[is_ahead] = trace.scores
            if keeps_past:
                past[is_ahead] = trace.past
        return scores[n_held:], past[n_held:]

    def _read(self, frame: pd.DataFrame, *, warns: bool) -> tuple[Events, np.ndarray]:
        reviewer = self._detector.reviewer
        events = reviewer.events(frame := reviewer.schema.with_times_parsed(frame), warns=warns)
        return events, self._prints(reviewer.schema.encode(frame), events.ids)

    def _prints(self, rows: Encoded, ids: np.ndarray) -> np.ndarray:
        """Every update of a fit gives the same."""
        history, schema = self._history, self._detector.reviewer.schema
        return fingerprints(schema, history.lineage.as_fitted(rows), history.key_ids(ids))

    def _again(
        self, times: np.ndarray, prints: np.ndarray, ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which events were counted before, and the nats of their past if those are still known."""
        nats, first = np.full(len(times), np.nan), np.fmin.reduce(times, initial=np.inf)
        has_id = (ids[:, self._first_id :] != NOBODY).any(axis=1)
        latest, held = self._held.pending.max(initial=self._latest), self._held.events.times
        is_new = self._follows(first, latest, is_lone=has_id.tolist() == [False])
        if is_new and not (self._held.n_passed_over and np.isin(times, held).any()):
            return np.zeros(len(times), bool), nats
        ledger = self._ledger().closed()
        places = ledger.repeats(times, prints, has_id, latest, is_live=self._is_live)
        nats[places >= 0] = ledger.nats[places[places >= 0]]
        return (places >= 0) | (times <= ledger.horizon), nats


def _through(
    history: History, events: Events, memory: Memory, keeps_past: bool
) -> tuple[np.ndarray, np.ndarray]:
    if keeps_past:
        trace = history.trace(events, memory)
        return trace.scores, trace.past
    return history.scores(events, memory), np.zeros((0, history.layout.past_width))
