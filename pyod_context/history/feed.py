"""Score events as they are delivered, counting each once and holding back misdated ones.

`runtime.stream.Stream` and the command line each drive a `Feed`. It asks the `Ledger` and the
`Watermark` which events to count, and passes those to `History` and its `Memory`.

Events far beyond the watermark are *held*: scored, but not yet counted. They start as *pending*. If
more events follow them, the log has resumed there, and they are counted. If the log goes back, they
are *passed over*: they were misdated, or their sender is ahead of the others. Those are counted
when the log reaches their time.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyod_context.history.gaps import describe_strays
from pyod_context.history.history import History, Trace
from pyod_context.history.ledger import MILLISECOND, Ledger, Watermark
from pyod_context.history.memory import Memory
from pyod_context.history.tracks import Events
from pyod_context.review.reasons import Review
from pyod_context.runtime.records import Event, EventBuffer, ScoredRecord, make_scored_record
from pyod_context.storage.stream_state import StreamMemory
from pyod_context.tables.errors import warn
from pyod_context.tables.schema import Encoded, fingerprints

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


_LEDGER_BATCH_SIZE = 512
"""The number of events that are entered in the ledger at once. Reading it enters them sooner."""

_MAX_PASSED_OVER = 1_000
"""The most passed-over events that are kept, since scoring a held event costs a pass over all."""


class Feed:
    """Per-key history state, with filters for repeated deliveries and for times far ahead.

    It starts from `remembered`, or else from the end of training. `is_live` is true for a stream,
    and false for a series of exported files: see `Ledger.repeats`. `n_repeats` counts the events
    that were delivered again.
    """

    def __init__(
        self, detector: "OnnxDetector", remembered: StreamMemory | None, *, is_live: bool
    ) -> None:
        history = detector.metadata.history
        assert history
        remembered = remembered or StreamMemory.of(history)
        self._detector = detector
        self._schema = detector.metadata.schema
        self._has_history_step = detector.metadata.has_history_step
        self._is_live = is_live
        self._history = history
        self._memory = history.memory(remembered.snapshot, compiles=detector.reviewer.compiles)
        self._held = remembered.held
        self._n_passed_over = remembered.n_passed_over
        self._long_gap = history.density.long_gap
        self._ledger = remembered.ledger
        # The ledger's arrays are the starts of these buffers, which `_enter_waiting` appends to.
        self._buffers = [self._ledger.times, self._ledger.prints, self._ledger.nats]
        self.n_repeats = 0
        self._waiting = EventBuffer()
        self._first_id_column = 1 + len(history.followed(self._schema))

    @property
    def n_late(self) -> int:
        return self._memory.n_late

    def remembered(self) -> StreamMemory:
        """Return the state from which another feed can resume."""
        self._enter_waiting()
        return StreamMemory(self._memory.snapshot(), self._ledger, self._held, self._n_passed_over)

    def scores(self, frame: pd.DataFrame) -> np.ndarray:
        """Count and score a selected frame. A redelivered event gets its original nats."""
        return self._count(frame, keeps_past=False)[0]

    def review(self, frame: pd.DataFrame) -> Review:
        """Count and score a selected frame, with reasons.

        A redelivered event's original past is not kept, so its reasons come from counting this
        frame afresh.
        """
        scores, trace = self._count(frame, keeps_past=True)
        return Review(self._detector.reviewer, frame, trace, given_scores=scores)

    def score_record(self, record: Mapping[Any, object]) -> ScoredRecord:
        """Count and score one record.

        Nearly every event is new and near the last in time, and takes a path without a DataFrame.
        """
        detector, schema = self._detector, self._schema
        record = schema.select_record(record)
        if self._has_history_step:
            scorer = detector._event_scorer
            event = scorer.read(record)
            if self._takes_fast_path(event):
                outputs = scorer.count(event, self._memory)
                score = outputs.item(0)
                self._waiting.add(event, score - outputs.item(1))
                if len(self._waiting.times) >= _LEDGER_BATCH_SIZE:
                    self._enter_waiting()
                return make_scored_record(detector, record, score, event, outputs)
        scores, trace = self._count(schema.select([record]), keeps_past=True, warns=False)
        assert trace
        return make_scored_record(detector, record, scores.item(), replace(trace, memory=None))

    def n_known(self, frame: pd.DataFrame) -> int:
        """Return how many of these events look like counted ones, without counting any."""
        events, rows = self._read(frame, warns=False)
        prints = self._fingerprints(rows, events.ids)
        self._enter_waiting()
        is_known = self._ledger.matches(events.times, prints) >= 0
        return int(np.sum(is_known | (events.times <= self._ledger.horizon)))

    def describe_pending(self) -> str | None:
        """Return a warning's first sentence about the pending events, or None if there are none."""
        if not len(self._pending):
            return None
        return describe_strays(self._history.timeline, self._pending, -np.inf, self._latest)

    @property
    def _pending(self) -> np.ndarray:
        """The times of the pending events, which come after the passed-over ones in `_held`."""
        return self._held.times[self._n_passed_over :]

    @property
    def _latest(self) -> float:
        latest, end = self._memory.latest, self._history.fading.end
        return latest if latest > end else end

    def _enter_waiting(self) -> None:
        """Append the waiting events to the ledger, which is trimmed if its buffers are full."""
        waiting, ledger = self._waiting, self._ledger
        n_new = len(waiting.times)
        if not n_new:
            return
        if len(ledger.times) + n_new > len(self._buffers[0]):
            ledger = ledger.trimmed()
            padding = 0, n_new + len(ledger.times) // 2
            self._buffers = [np.pad(x, padding) for x in (ledger.times, ledger.prints, ledger.nats)]
        start = len(ledger.times)
        times, prints, nats = (buffer[: start + n_new] for buffer in self._buffers)
        times[start:] = waiting.times
        prints[start:] = self._fingerprints(*waiting.rows_and_ids())
        nats[start:] = np.divide(waiting.added, self._history.scale.unit)
        self._ledger = Ledger(times, prints, nats, ledger.horizon)
        self._waiting = EventBuffer()

    def _takes_fast_path(self, event: Event) -> bool:
        """Return whether an event is new, need not be held, and affects no event that is held."""
        held_times = self._held.times
        latest = self._latest
        _, _, time, ids = event
        if held_times.size and (len(self._pending) or time >= held_times.min()):
            return False
        if not time - latest <= self._long_gap:
            return False
        if time > latest or (time == latest and self._is_new_at_latest_time(ids)):
            return True
        # Senders are seldom in step. An event that follows all of its own actor's is new too.
        lead = self._detector._event_scorer.lead(event, self._memory)
        if lead > MILLISECOND and time > self._ledger.horizon:
            return True
        single = EventBuffer()
        single.add(event)
        return self._find_repeats(np.array([time]), *single.rows_and_ids()) is None

    def _is_new_at_latest_time(self, ids: list[int] | np.ndarray) -> bool:
        """Return whether a lone event with these ids counts as new if it is at the latest time.

        In a live feed it does, unless it has an ID: a match in the ledger would prove nothing.
        """
        return self._is_live and not any(ids[self._first_id_column :])

    def _count(
        self, frame: pd.DataFrame, *, keeps_past: bool, warns: bool = True
    ) -> tuple[np.ndarray, Trace | None]:
        """Count a frame's new events. Return the scores of all, and if `keeps_past` their trace."""
        history = self._history
        events, rows = self._read(frame, warns=warns)
        repeats = self._find_repeats(events.times, rows, events.ids)
        new = events
        if repeats:  # An event without a time is not counted.
            new = events._replace(times=np.where(repeats[0], np.nan, events.times))
        scores, past = self._count_new(new, keeps_past)
        is_uncounted = np.isnan(new.times)
        counted = ~is_uncounted if np.count_nonzero(is_uncounted) else slice(None)
        added = scores - events.row_scores
        self._waiting.extend(rows.take(counted), events.take(counted), added[counted])
        room = len(self._buffers[0]) - len(self._ledger.times)
        if len(self._waiting.times) >= min(room, _LEDGER_BATCH_SIZE):
            self._enter_waiting()
        if repeats:
            is_repeat, nats = repeats
            self.n_repeats += int(is_repeat.sum())
            if keeps_past or np.isnan(nats[is_repeat]).any():
                afresh = history.trace(events, history.memory(compiles=self._memory.compiles))
                nats = np.where(np.isnan(nats), afresh.nats.sum(axis=1), nats)
                past = np.where(is_repeat[:, None], afresh.past, past) if keeps_past else past
            scores = np.where(is_repeat, events.row_scores + nats * history.scale.unit, scores)
        return scores, Trace(history, events, past, self._memory) if keeps_past else None

    def _count_new(self, events: Events, keeps_past: bool) -> tuple[np.ndarray, np.ndarray]:
        """Count the new and held events that are not far ahead, and hold the rest.

        Return the scores and the past of `events`. Those that are held are scored on a fork of the
        memory.
        """
        history = self._history
        held, n_passed_over = self._held, self._n_passed_over
        latest = self._latest
        if not held.times.size and not np.count_nonzero(events.times - latest > self._long_gap):
            return _count_and_score(history, events, self._memory, keeps_past)
        watermark = Watermark(latest, history.density)
        if len(self._pending) and watermark.goes_back(events.times, self._pending.min()):
            found = self.describe_pending()
            warn(f"{found} The stream counts such rows only when their time comes.")
            held = held.take(slice(-_MAX_PASSED_OVER, None))
            n_passed_over = len(held.times)
        n_held = len(held.times)
        both = held.join(events)
        passed_over, others = both.times[:n_passed_over], both.times[n_passed_over:]
        is_stray = watermark.strays(others, can_wait=True)
        newest = np.fmax.reduce(others[~is_stray], initial=watermark.time)
        is_ahead = np.append(passed_over > newest, is_stray)
        near = both._replace(times=np.where(is_ahead, np.nan, both.times))
        scores, past = _count_and_score(history, near, self._memory, keeps_past)
        self._held = both.take(is_ahead)
        self._n_passed_over = int(is_ahead[:n_passed_over].sum())
        if is_ahead[n_held:].any():
            trace = history.trace(self._held, self._memory.fork())
            scores[is_ahead] = trace.scores
            if keeps_past:
                past[is_ahead] = trace.past
        return scores[n_held:], past[n_held:]

    def _read(self, frame: pd.DataFrame, *, warns: bool) -> tuple[Events, Encoded]:
        """Return a selected frame's events, and its encoded rows."""
        events, rows = zip(*self._detector.reviewer.event_blocks(frame, warns=warns), strict=True)
        return Events.join(*events), Encoded.join(*rows)

    def _fingerprints(self, rows: Encoded, ids: np.ndarray) -> np.ndarray:
        """Return the events' fingerprints, which stay the same through every update of a fit."""
        history = self._history
        return fingerprints(self._schema, history.lineage.as_fitted(rows), history.key_ids(ids))

    def _find_repeats(
        self, times: np.ndarray, rows: Encoded, ids: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return `Ledger.repeats` for these events, or None if none of them was counted before."""
        first = np.fmin.reduce(times, initial=np.inf)
        latest = self._pending.max(initial=self._latest)
        is_lone_tie = first == latest and len(ids) == 1
        is_new = first > latest or (is_lone_tie and self._is_new_at_latest_time(ids[0]))
        if is_new and not (self._n_passed_over and np.isin(times, self._held.times).any()):
            return None
        self._enter_waiting()
        prints = self._fingerprints(rows, ids)
        identifiers = ids[:, self._first_id_column :]
        repeats = self._ledger.repeats(times, prints, identifiers, latest, is_live=self._is_live)
        return repeats if repeats[0].any() else None


def _count_and_score(
    history: History, events: Events, memory: Memory, keeps_past: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Count the events, and return their scores and their past, which is empty unless kept."""
    if keeps_past:
        trace = history.trace(events, memory)
        return trace.scores, trace.past
    return history.scores(events, memory), np.zeros((0, history.layout.past_width))
