"""A served model that remembers what it scores."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from pyod_context.history.feed import Feed
from pyod_context.review.reasons import Review
from pyod_context.runtime.records import ScoredRecord
from pyod_context.storage.stream_state import Remembered, State
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Table

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


class Stream:
    """Scores events and counts them, so that each sees all before it. `OnnxDetector.stream`
    makes one.

    Events in order of time get the same scores however they are split into calls. One that is
    delivered again gets its first score, and is not counted. One that comes after a later event of
    its actor is counted, but sees only the rate of such late events. A call that raises counts
    nothing. A stream may be shared between threads, which take turns.
    """

    def __init__(self, detector: "OnnxDetector", state: str | os.PathLike[str] | None) -> None:
        saved = State(None) if state is None else State.read(state, detector.metadata)
        self._turn, self._turn_to_save, self._origin = Lock(), Lock(), saved.origin
        self._start(detector, saved.now)

    def score_record(self, record: Mapping[Any, object]) -> ScoredRecord:
        """Score and count one event, given as a mapping from column to value."""
        with self._turn:
            scored = (self._feed or self._detector).score_record(record)
            self._warn_of_late_events()
            return scored

    def decision_function(self, X: Table) -> np.ndarray:
        """Score and count a table of events, in any order."""
        with self._counting() as feed:
            reviewer = self._detector.reviewer
            return feed.scores(reviewer.select(X)) if feed else reviewer.scores(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what the stream remembers. If that fails, any earlier file stays whole.

        It is refused if another job has written this stream's own file in the meantime.
        """
        with self._turn_to_save:
            with self._turn:
                now, model = (
                    self._feed.remembered() if self._feed else None,
                    self._detector.metadata,
                )
            self._origin = State(now, origin=self._origin).write(path, model)

    def _review(self, X: Table) -> tuple[Review, float]:
        """Score and count a table, for its reasons. Return also the threshold of its model."""
        with self._counting() as feed:
            reviewer = self._detector.reviewer
            review = feed.review(reviewer.select(X)) if feed else reviewer.review(X)
            return review, self._detector.threshold_

    def _switch_to(self, detector: "OnnxDetector") -> None:
        """Go on with an update of the same fit. No event comes in between."""
        if self._feed and detector.metadata.lineage != self._detector.metadata.lineage:
            raise ValueError(
                "The new file is of another fit, which cannot take over the stream's memory. "
                "Serve it with a new state."
            )
        with self._turn:
            feed, history = self._feed, detector.metadata.history
            self._start(
                detector, feed.remembered().carried_to(history) if feed and history else None
            )

    def _start(self, detector: "OnnxDetector", remembered: Remembered | None) -> None:
        self._detector, self._n_late_to_warn = detector, 10
        self._feed = Feed(detector, remembered, is_live=True) if detector.metadata.history else None

    @contextmanager
    def _counting(self) -> Iterator[Feed | None]:
        with self._turn:
            yield self._feed
            self._warn_of_late_events()

    def _warn_of_late_events(self) -> None:
        """A few are usual. It warns when they reach ten, a hundred, and so on."""
        if (feed := self._feed) and feed.n_late >= self._n_late_to_warn:
            self._n_late_to_warn = 10 ** len(str(feed.n_late))
            warn(
                f"{feed.n_late:,} events have come after later ones of their actor. They are "
                "counted, but see little of their past, so a burst that comes newest first is "
                "not flagged. Send events in order of time, or in one batch."
            )
