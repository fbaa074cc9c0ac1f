"""Score large tables in Python through the detector's own graph, without writing a file.

The formulas of a model are written once, and NumPy runs them for small tables. For a large one it
pays to record them as `to_onnx` does, and to run the graph as `OnnxDetector` would.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pyod_context.export.subjects import subject_of
from pyod_context.export.writer import TOLERANCE, serialise
from pyod_context.model.fitted import FittedState
from pyod_context.review.reasons import Reviewer
from pyod_context.runtime import format
from pyod_context.runtime.sessions import ROWS_TO_COMPILE, Session, Setup
from pyod_context.tables.schema import Encoded

_MARGIN = 10 * TOLERANCE
"""How near to a threshold, absolute plus relative, a score of the graph is computed again in
NumPy. The two round differently, and a label must not depend on which of them ran."""


@dataclass
class _Recording:
    """The graph of one fitted state's row model, and the sessions that have been opened on it.

    `content` is None if the model cannot be recorded. `cuts` are the sorted thresholds with which
    its scores may be compared: for raw scores, those of all contexts.
    """

    state: FittedState
    threshold: float
    cuts: np.ndarray
    content: bytes | None
    sessions: dict[tuple[str, bool], Session] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def session(self, output: str, n_rows: int) -> Session:
        """Return the session for one output, which is compiled if `n_rows` rows repay that."""
        assert self.content
        compiles = n_rows >= ROWS_TO_COMPILE
        with self.lock:
            if (output, compiles) not in self.sessions:
                model, metadata = format.parse(self.content, "the detector's graph")
                session = Session(model, [output], Setup(metadata, "cpu", compiles))
                session.expect(n_rows)
                self.sessions[output, compiles] = session
        return self.sessions[output, compiles]

    def near_a_cut(self, scores: np.ndarray) -> np.ndarray:
        """Return the indices of the scores that are within the margin of a cut, or are NaN."""
        cuts = self.cuts
        nearest = cuts[np.searchsorted((cuts[1:] + cuts[:-1]) / 2, scores)]
        is_clear = abs(scores - nearest) > _MARGIN * (1 + abs(nearest))
        return np.flatnonzero(~is_clear)


_RECORDINGS: WeakKeyDictionary[Any, dict[bool, _Recording]] = WeakKeyDictionary()
"""The latest recordings of each detector, by whether their scores are raw. They are kept here, so
that scoring changes no detector."""


def graph_reviewer(detector: Any, n_rows: int, *, is_raw: bool = False) -> Reviewer:
    """Return a `Reviewer` that scores a table of `n_rows` rows through the detector's graph.

    The engine depends on `n_rows` alone, so the same call always gives the same result. A model
    that cannot be exported gets its usual reviewer.
    """
    recording = _recording_of(detector, is_raw)
    in_numpy = recording.state.reviewer
    if recording.content is None:
        return in_numpy

    def through_graph(output: str, exact: Callable[[Encoded], np.ndarray]) -> Callable:
        def compute(rows: Encoded) -> np.ndarray:
            found = recording.session(output, n_rows).run(rows).astype(np.float64, copy=False)
            scores = found if found.ndim == 1 else found.sum(axis=1)
            near = recording.near_a_cut(scores)
            if len(near):
                found[near] = exact(rows.take(near))
            return found

        return compute

    return replace(
        in_numpy,
        score_block=through_graph("score", in_numpy.score_block),
        parts_block=through_graph(format.PARTS, in_numpy.parts_block),
        cells_block=lambda rows: recording.session("contributions", 0).run(rows),
        threads=os.cpu_count() or 1,
    )


def _recording_of(detector: Any, is_raw: bool) -> _Recording:
    """Return the recording of the detector as it is now, and make it if there is none."""
    state, threshold = detector._fitted_state(), detector.threshold_
    state = state.uncalibrated if is_raw else state
    recordings = _RECORDINGS.setdefault(detector, {})
    known = recordings.get(is_raw)
    if known and known.state is state and known.threshold == threshold:
        return known
    # History is left out, since it has a compiled loop of its own.
    of_rows = object.__new__(type(detector))
    vars(of_rows).update(vars(detector), _state=replace(state, history=None))
    try:
        subject = subject_of(of_rows, None)
        content = serialise(subject, "raw", subject.probes)
    except (TypeError, ValueError):  # These are how `to_onnx` refuses a model.
        content = None
    cuts = np.array([threshold])
    if is_raw:
        raw_cuts = detector.context_thresholds_["threshold"]
        cuts = np.union1d(cuts, raw_cuts[np.isfinite(raw_cuts)])
    recordings[is_raw] = _Recording(state, threshold, cuts, content)
    return recordings[is_raw]
