"""A served model that remembers what it scores."""

import os
from collections.abc import Mapping
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from pyod_context.runtime.records import ScoredRecord, score_record
from pyod_context.runtime.state import as_arrays, as_snapshot, read_state, write_state
from pyod_context.table.frames import Table

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


class Stream:
    """Scores events and counts them, so that each sees all before it. `OnnxDetector.stream`
    makes one.

    Events in order of time get the same scores however they are split into calls. One that comes
    after a later event of its actor is counted, but sees only the rate of such late events. A call
    that raises counts nothing. A stream may be shared between threads, which take turns.
    """

    def __init__(self, detector: "OnnxDetector", state: str | os.PathLike[str] | None) -> None:
        self._detector, self._turn, history = detector, Lock(), detector.metadata.history
        saved = None if state is None else read_state(state, detector.metadata.history_digest)
        snapshot = as_snapshot(saved, history) if saved and history else None
        self._memory = history.memory(snapshot) if history else None

    def score_record(self, record: Mapping[Any, object]) -> ScoredRecord:
        """Score and count one event, given as a mapping from column to value."""
        with self._turn:
            return score_record(self._detector, record, self._memory)

    def decision_function(self, X: Table) -> np.ndarray:
        """Score and count a table of events, in any order."""
        with self._turn:
            return self._detector.reviewer.scores(X, self._memory)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what the stream remembers. If that fails, any earlier file stays whole."""
        with self._turn:
            arrays = as_arrays(self._memory.snapshot()) if self._memory else {}
            write_state(path, self._detector.metadata.history_digest, arrays)
