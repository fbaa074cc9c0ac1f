"""The state of a daily job: a stream's memory, and enough of past runs to count none twice."""

from pathlib import Path

import numpy as np
import pandas as pd

from pyod_context.runtime.detector import OnnxDetector
from pyod_context.runtime.state import as_arrays, as_snapshot, read_state, write_state
from pyod_context.scoring.history.history import History
from pyod_context.scoring.review import Review
from pyod_context.table.warnings import warn

_SAMPLE = 256
"""The fingerprints kept of each run: enough to tell an overlap to a few percent."""

_MOST_RUNS = 2_000
"""Five years of days, in 4 MiB."""

_SAME, _OVERLAP = 0.9, 0.1
"""Shares of an earlier run's events. A corrected export keeps nearly all of them, and two files
cut in the middle of a second have a few alike."""


class Ledger:
    """A run that holds the events of the last one takes its place: the memory goes back first."""

    def __init__(self, detector: OnnxDetector, path: Path) -> None:
        self._detector, self._path = detector, path
        digest = detector.metadata.history_digest
        self._arrays = read_state(path, digest) if path.exists() else {}

    def review(self, frame: pd.DataFrame) -> Review:
        reviewer, arrays = self._detector.reviewer, self._arrays
        history = reviewer.history
        if not (history and len(frame)):
            return reviewer.review(frame)
        prints = self._fingerprints(history, frame)
        runs = arrays.get("runs", np.zeros((0, _SAMPLE), np.uint64))
        shares = pd.Series(runs.ravel()).isin(prints).to_numpy().reshape(runs.shape).mean(axis=1)
        is_redo = len(runs) > 0 and shares[-1] >= _SAME
        if is_redo:
            runs, shares = runs[:-1], shares[:-1]
        if np.any(shares > _OVERLAP):
            raise ValueError(
                f"{self._path} has counted {shares.max():.0%} of the events of one earlier run, "
                "and this file has them again. Only the last run can be redone, whole. Leave "
                "those events out, or run without --state."
            )
        before = as_snapshot(arrays, "before_" if is_redo else "") if arrays else history.remembered
        review = reviewer.review(frame, memory := history.memory(before))
        runs = np.vstack([runs, _sample(prints)])[-_MOST_RUNS:]
        self._arrays = as_arrays(memory.snapshot()) | as_arrays(before, "before_") | {"runs": runs}
        if review.replay and (n_late := history.count_late(*review.replay)):
            warn(
                f"{n_late:,} events are older than others that {self._path} has counted. They "
                "are counted too, but scored by their own cells alone."
            )
        return review

    def save(self) -> None:
        if self._arrays:
            write_state(self._path, self._detector.metadata.history_digest, self._arrays)

    def _fingerprints(self, history: History, frame: pd.DataFrame) -> np.ndarray:
        """Of what the model reads in each row, so that a file's format and order do not matter."""
        schema = self._detector.metadata.schema
        events = history.events(schema, frame, np.zeros(len(frame)))
        cells = pd.concat(
            map(pd.DataFrame, [events.times, events.ids, *schema.encode(frame)]), axis=1
        )
        return pd.util.hash_pandas_object(cells, index=False).to_numpy()


def _sample(fingerprints: np.ndarray) -> np.ndarray:
    """The lowest, which are as good as random. A short run's are repeated to fill the row."""
    return np.resize(np.unique(fingerprints)[:_SAMPLE], _SAMPLE)
