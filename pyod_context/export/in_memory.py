"""Score tables in Python through the detector's own graph, without writing a file.

The formulas of a model are written once, and NumPy runs them for small tables. For a large one it
pays to record them as `to_onnx` does, and to run the graph as `OnnxDetector` would. For a long
series of small ones it pays to compile them in float64, which keeps NumPy's scores.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pyod_context.export.graph import Graph
from pyod_context.export.probes import probe_features
from pyod_context.export.subjects import subject_of
from pyod_context.export.tensor import Tensor
from pyod_context.export.writer import TOLERANCE, serialise
from pyod_context.model.fitted import FittedState
from pyod_context.model.scorer import Scorer
from pyod_context.review.reasons import Reviewer
from pyod_context.runtime import format
from pyod_context.runtime.compiler.targets import Kernel
from pyod_context.runtime.sessions import ROWS_TO_COMPILE, Session, Setup
from pyod_context.tables.schema import Encoded

_MARGIN = 10 * TOLERANCE
"""How near to a threshold, absolute plus relative, a score of the graph is computed again in
NumPy. The two round differently, and a label must not depend on which of them ran."""

_FLOAT64_MARGIN = 1e-6
"""The same for machine code in float64. It covers the rounding of a raw score to float32."""

_FLOAT64_TOLERANCE = 1e-10
"""How far machine code in float64 may be from NumPy on the test rows, absolute plus relative."""


@dataclass
class _Recording:
    """The graphs of one fitted state's row model, each made when it is first needed.

    Attributes
    ----------
    of_rows
        A shallow copy of the detector without history, which has a compiled loop of its own.
    cuts
        The sorted thresholds with which scores may be compared: for raw scores, those of all
        contexts.
    """

    state: FittedState
    of_rows: Any
    cuts: np.ndarray
    sessions: dict[tuple[str, bool], Session] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def content(self) -> bytes | None:
        """The file that `to_onnx` would write, or None if it refuses the model."""
        try:
            subject = subject_of(self.of_rows, None)
            return serialise(subject, "raw", subject.probes)
        except (TypeError, ValueError):
            return None

    def session(self, output: str, n_rows: int) -> Session:
        """Return the session for one output, for a table of `n_rows` rows.

        The session for the largest tables is compiled at once, so that their scores are the same at
        every call. That for the others is compiled once the rows that it expects add up.
        """
        assert self.content
        is_largest = n_rows >= ROWS_TO_COMPILE
        with self.lock:
            if (output, is_largest) not in self.sessions:
                model, metadata = format.parse(self.content, "the detector's graph")
                session = Session(model, [output], Setup(metadata, "cpu", compiles=True))
                if is_largest:
                    session.compile_for_batches()
                self.sessions[output, is_largest] = session
        return self.sessions[output, is_largest]

    @cached_property
    def float64_reviewer(self) -> Reviewer:
        """The state's usual reviewer, but with row scores from machine code where there is any."""
        return replace(self.state.reviewer, score_block=self._float64_scores)

    def settled(
        self, found: np.ndarray, rows: Encoded, exact: Callable, margin: float = _MARGIN
    ) -> np.ndarray:
        """Return scores or their parts, with `exact` ones for rows that are near a cut or NaN."""
        cuts = self.cuts
        scores = found if found.ndim == 1 else found.sum(axis=1)
        nearest = cuts[np.searchsorted((cuts[1:] + cuts[:-1]) / 2, scores)]
        is_clear = abs(scores - nearest) > margin * (1 + abs(nearest))
        if not is_clear.all():
            found[~is_clear] = exact(rows.take(~is_clear))
        return found

    @cached_property
    def _float64_kernel(self) -> Kernel | None:
        experience = self.of_rows._experience
        scorer = self.state.scorer
        probes = probe_features(scorer.features, experience and experience.sample.rows)
        return _compile_in_float64(scorer, probes)

    def _float64_scores(self, rows: Encoded) -> np.ndarray:
        in_numpy = self.state.reviewer.score_block
        kernel = self._float64_kernel
        found = kernel(*_inputs_of(rows)) if kernel else None
        if found is None:
            return in_numpy(rows)
        return self.settled(found[:, 0], rows, in_numpy, _FLOAT64_MARGIN)


def _compile_in_float64(scorer: Scorer, probes: Encoded) -> Kernel | None:
    """Compile a scorer without float32. Return None if that fails or differs on the `probes`."""
    graph = Graph(portable=False, narrow=np.float64)
    codes: Any = _add_input(graph, format.CODES, np.int32, probes.codes.shape[1])
    numbers: Any = _add_input(graph, format.MEASURES, np.float64, probes.numbers.shape[1])
    try:
        scores: Any = scorer(Encoded(codes.astype(np.int64), numbers)).scores
        graph.output("score", scores)
        kernel = Kernel(graph.model().graph, for_batches=True)
        found = kernel(*_inputs_of(probes))
    except (TypeError, ValueError):  # The model cannot be recorded, or cannot be compiled.
        return None
    if found is None:
        return None
    expected = scorer.compute(probes).scores
    agrees = np.allclose(found[:, 0], expected, _FLOAT64_TOLERANCE, _FLOAT64_TOLERANCE)
    return kernel if agrees else None


def _add_input(graph: Graph, name: str, dtype: type, width: int) -> Tensor:
    """Add an input to a graph. One without columns is only a placeholder."""
    return graph.input(name, dtype, width) if width else graph.no_columns(dtype)


def _inputs_of(rows: Encoded) -> list[np.ndarray]:
    """Return the arrays for the inputs that `_add_input` has added."""
    arrays = rows.codes.astype(np.int32, copy=False), rows.numbers
    return [array for array in arrays if array.shape[1]]


_RECORDINGS: WeakKeyDictionary[Any, dict[bool, _Recording]] = WeakKeyDictionary()
"""The latest recordings of each detector, by whether their scores are raw. They are kept here, so
that scoring changes no detector."""


def graph_reviewer(detector: Any, n_rows: int, *, is_raw: bool = False) -> Reviewer:
    """Return a `Reviewer` that scores a table of `n_rows` rows through the detector's graph.

    A model that cannot be exported gets its usual reviewer.
    """
    recording = _recording_of(detector, is_raw)
    in_numpy = recording.state.reviewer
    if recording.content is None:
        return in_numpy

    def through_graph(output: str, exact: Callable[[Encoded], np.ndarray]) -> Callable:
        def compute(rows: Encoded) -> np.ndarray:
            found = recording.session(output, n_rows).run(rows).astype(np.float64, copy=False)
            return recording.settled(found, rows, exact)

        return compute

    def expect(n_expected: int) -> None:
        # An event near the threshold is not scored again, so its engine must never change.
        if not in_numpy.history:
            recording.session("score", n_rows).expect(n_expected)

    return replace(
        in_numpy,
        score_block=through_graph("score", in_numpy.score_block),
        parts_block=through_graph(format.PARTS, in_numpy.parts_block),
        cells_block=lambda rows: recording.session("contributions", 0).run(rows),
        threads=os.cpu_count() or 1,
        expect=expect,
    )


def float64_reviewer(detector: Any, *, is_raw: bool = False) -> Reviewer:
    """Return a `Reviewer` whose row scores come from machine code, and agree with NumPy's."""
    return _recording_of(detector, is_raw).float64_reviewer


def _recording_of(detector: Any, is_raw: bool) -> _Recording:
    """Return the recording of the detector as it is now, and make it if there is none."""
    state = detector._state.uncalibrated if is_raw else detector._state
    recordings = _RECORDINGS.setdefault(detector, {})
    known = recordings.get(is_raw)
    if known and known.state is state and known.of_rows.threshold_ == detector.threshold_:
        return known
    of_rows = object.__new__(type(detector))
    vars(of_rows).update(vars(detector), _state=replace(state, history=None))
    cuts = np.array([detector.threshold_])
    if is_raw:
        raw_cuts = detector.context_thresholds_["threshold"]
        cuts = np.union1d(cuts, raw_cuts[np.isfinite(raw_cuts)])
    recordings[is_raw] = _Recording(state, of_rows, cuts)
    return recordings[is_raw]
