"""`Stream`, a served model that remembers the events that it scores.

`OnnxDetector.stream` creates one, and the server keeps one. The history itself, with the handling
of duplicate and misdated events, is in `Feed`. This class adds locking, saving, and the switch to
an updated model.
"""

import os
from collections.abc import Mapping
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from pyod_context.history.feed import Feed
from pyod_context.review.reasons import Review
from pyod_context.runtime.records import ScoredRecord
from pyod_context.storage.stream_state import State, StreamMemory
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Table

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


class Stream:
    """Score events and add them to the history, so that each is judged by all before it.

    Create one with `OnnxDetector.stream`. Events that come in order of time get the same scores
    however they are split into batches and records, and across `save` and a restart. A call that
    raises changes nothing. A stream may be shared between threads, whose calls run one at a time.
    If the model was fitted without `time`, there is nothing to remember, and the stream scores as
    the detector does.

    Parameters
    ----------
    detector : OnnxDetector
        The model to score with.
    state : str, path-like or None
        A file that `save` wrote, or None to start from the end of training.

    Notes
    -----
    **A late event** is one that arrives after a later event of the same actor. Counts and streaks
    include it exactly as if it had been on time. Signals that depend on order never see it:
    `order`, and those of gaps, partners and readings. Its own score has only its rate and volume
    among the late events, in their order of arrival. So a burst is flagged even if it arrives
    newest first. The stream warns when the late events reach ten, a hundred, and so on.

    **A duplicate** gets the same score as the first time, and is not counted again. The stream
    recognises at least its latest 524,288 events, and treats any older event as a duplicate. But
    many equal events may be an attack. So at the very latest time, or in a log where equal events
    are common, they are all counted, unless they share an ID or a batch repeats a whole period.

    **A misdated event**, far ahead of the others (see `CWAE.partial_fit`), is scored but held back.
    It is counted at once if more events follow it. If the log instead goes on where it was, there
    is a warning, and the event is counted only when its time comes. More than five such events in
    a row are taken for a log that resumes, which makes the next events of their actors late. If an
    event is late by over ten times the training period, the later time is taken for a mistake, such
    as the year 9999, and the actor's recent counts start afresh.

    **Memory** is bounded. The stream keeps at most 4,194,304 actors and pairs in 512 MiB, plus
    those of the last 262,144 events, and 18 MiB to recognise duplicates. At every 262,144th event
    it forgets those beyond the limit that have been silent longest, so that call takes longer. A
    forgotten pair counts as new when it returns.
    """

    def __init__(self, detector: "OnnxDetector", state: str | os.PathLike[str] | None) -> None:
        saved = State(None) if state is None else State.read(state, detector.metadata)
        self._lock = Lock()
        # Saves have a lock of their own, so that scoring can go on while a file is written.
        self._save_lock = Lock()
        self._origin = saved.origin
        self._start(detector, saved.now)

    def score_record(self, record: Mapping[Any, object]) -> ScoredRecord:
        """Score one event, and add it to the history.

        Parameters
        ----------
        record : mapping
            The event, as a mapping from column to value.

        Returns
        -------
        ScoredRecord
            The `score` and the `label`, with a `reasons` method.

        Raises
        ------
        ValueError
            If a column is missing, or a cell is written in another format than in training.

        Notes
        -----
        A single record that is sent twice is sure to be counted once only if it has an ID. To send
        events again after a crash, pass them to `decision_function` as a batch.
        """
        with self._lock:
            scored = (self._feed or self._detector).score_record(record)
            self._warn_of_late_events()
            return scored

    def decision_function(self, X: Table) -> np.ndarray:
        """Score a table of events, and add them to the history.

        Parameters
        ----------
        X : table
            The events, in any order. They are counted in order of time.

        Returns
        -------
        ndarray of shape (n_rows,)
            The scores, in the order of the rows. Those above the detector's `threshold_` are
            anomalies.

        Raises
        ------
        ValueError
            If a column is missing or cannot be read.
        """
        with self._lock:
            feed, reviewer = self._feed, self._detector.reviewer
            if not feed:
                return reviewer.scores(X)
            scores = feed.scores(reviewer.select(X, only_to_score=True))
            self._warn_of_late_events()
            return scores

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream's history to a file, from which `OnnxDetector.stream` can continue.

        Parameters
        ----------
        path : str or path-like
            The file to write, in NumPy's `.npz` format.

        Raises
        ------
        FileExistsError
            If the stream was loaded from this file or saved to it, and another job has written the
            file since.

        Notes
        -----
        The file is replaced whole or not at all, even if the process is killed. Other threads may
        go on scoring while it is written.
        """
        with self._save_lock:
            with self._lock:
                remembered = self._feed.remembered() if self._feed else None
                metadata = self._detector.metadata
            self._origin = State(remembered, origin=self._origin).write(path, metadata)

    def _review(self, X: Table) -> tuple[Review, float]:
        """Score a table and add it to the history. Return its `Review` and the model's threshold.

        The two are read under one lock, because the model may be switched at any time.
        """
        with self._lock:
            feed, reviewer = self._feed, self._detector.reviewer
            review = feed.review(reviewer.select(X)) if feed else reviewer.review(X)
            self._warn_of_late_events()
            return review, self._detector.threshold_

    def _switch_to(self, detector: "OnnxDetector") -> None:
        """Switch to `detector`, an update of the same fit, keeping all of the history."""
        if self._feed and detector.metadata.lineage != self._detector.metadata.lineage:
            raise ValueError(
                "The new file is of another fit, which cannot take over the stream's memory. "
                "Serve it with a new state."
            )
        with self._lock:
            feed = self._feed
            history = detector.metadata.history
            remembered = (
                feed.remembered().merged_with_training(history) if feed and history else None
            )
            self._start(detector, remembered)

    def _start(self, detector: "OnnxDetector", remembered: StreamMemory | None) -> None:
        """Begin to score with `detector`, from `remembered` or else from the end of training."""
        self._detector = detector
        self._n_late_to_warn = 10
        self._feed = Feed(detector, remembered, is_live=True) if detector.metadata.history else None

    def _warn_of_late_events(self) -> None:
        """Warn when the count of out-of-order events reaches ten, a hundred, and so on."""
        feed = self._feed
        if feed and feed.n_late >= self._n_late_to_warn:
            self._n_late_to_warn = 10 ** len(str(feed.n_late))
            warn(
                f"{feed.n_late:,} events have come after later ones of their actor. They are "
                "counted, but see little of their past. "
                "Send events in order of time, or in one batch."
            )
