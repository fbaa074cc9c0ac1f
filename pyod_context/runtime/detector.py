"""Score with an exported file."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd

from pyod_context.runtime import format
from pyod_context.runtime.cuda.provider import NoCudaError
from pyod_context.runtime.cuda.tensors import COPY_IT, InPlace, is_on_gpu
from pyod_context.runtime.events import EventScorer
from pyod_context.runtime.records import ScoredRecord, score_record
from pyod_context.runtime.sessions import Session, Setup
from pyod_context.runtime.stream import Stream
from pyod_context.scoring.cases import find_cases
from pyod_context.scoring.drift.compare import find_drift
from pyod_context.scoring.review import Reviewer
from pyod_context.table.frames import Name, Names, Table
from pyod_context.table.schema import Encoded
from pyod_context.table.warnings import warn
from pyod_context.table.windows import Window

_CHUNK_BYTES = {"cpu": 2**20, "cuda": 2**28}
"""Of the graph's widest tensor: what a core's cache holds, or enough to keep a GPU busy."""

_MOST_GPU_THREADS = 4
"""One each to encode, copy in, compute and copy out. More would only shrink the blocks."""

_LEAST_CHUNK_ROWS = 16
"""With fewer, the time goes to calls and not to arithmetic."""

_COMPILED_CHUNK_ROWS = 2**12
"""A kernel holds few rows at a time by itself. Only their encoded cells need fit the cache."""

_ENGINES = "onnxruntime", "compiled"


class OnnxDetector:
    """A detector exported by `to_onnx`, served without torch or pyod.

    An instance may be shared between threads, and pickled: the pickle holds the file's content.

    Parameters
    ----------
    path : str or path
        The exported file, in either input form.
    device : {"auto", "cpu", "cuda"}
        "cuda" runs on the GPU or raises. "auto" uses the GPU if it can, for large batches.
    n_jobs : int, optional
        Threads that encode and score a large table. By default, one for each core.
    cuda_graph_rows : int, optional
        On a GPU, score records, and batches of up to so many rows, by replaying a CUDA graph.
    compile : bool
        Whether to compile the graph for this processor: at the first record, and once batches have
        been many or large. That takes about a second. ONNX Runtime serves whatever is not compiled.

    Attributes
    ----------
    threshold_ : float
        Rows that score above it are anomalies.
    device_ : {"cpu", "cuda"}
        Where the graph runs.
    engine_, batch_engine_ : {"compiled", "onnxruntime"}
        What scores records, and what scores batches so far.
    context_, context_thresholds_, columns_
        As on the detector that was exported.
    metadata
        The file's metadata. Its `entries` are the texts that export/FORMAT.md specifies.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str = "auto",
        *,
        n_jobs: int | None = None,
        cuda_graph_rows: int | None = None,
        compile: bool = True,
    ) -> None:
        self._open(format.read(Path(path)), str(path), device, n_jobs, cuda_graph_rows, compile)

    @property
    def engine_(self) -> str:
        is_by_graph = self.metadata.moves_entries or not self.metadata.history
        return _ENGINES[bool(is_by_graph and self._record_scorer.row_kernel)]

    @property
    def batch_engine_(self) -> str:
        return _ENGINES[bool(self._batch_scorer.kernel)]

    @property
    def threshold_(self) -> float:
        return self.metadata.threshold

    @property
    def context_(self) -> tuple[Name, ...]:
        return self.metadata.context

    @property
    def context_thresholds_(self) -> pd.DataFrame:
        return self.metadata.context_thresholds.copy()

    @property
    def columns_(self) -> pd.Series:
        return self.metadata.schema.describe()

    def decision_function(self, X: Table) -> np.ndarray:
        """Each row's score. Higher is more anomalous.

        Events see the end of training and the earlier rows of `X`. Only a `stream` remembers more.
        A CuPy array or a torch tensor on the GPU is scored there, and gives one of its own kind.
        """
        return self._in_place(X) if is_on_gpu(X) else self.reviewer.scores(X)

    def predict(self, X: Table) -> np.ndarray:
        """1 for each row that scores above `threshold_`, else 0."""
        return (self.decision_function(X) > self.threshold_) * 1

    def explain(self, X: Table) -> pd.DataFrame:
        """How surprising each cell is, and any signal of history: a row for each row."""
        return self.reviewer.review(X).explain()

    def score_parts(self, X: Table) -> pd.DataFrame:
        """Named columns that add up to `decision_function`: cells, calibration, history."""
        return self.reviewer.review(X).score_parts()

    def reasons(self, X: Table, top: int = 3) -> pd.DataFrame:
        """Each row's `top` most surprising cells or signals, with what was expected."""
        return self.reviewer.review(X).reasons(top)

    def cases(self, X: Table, window: Window | None = None, *, by: Names = None) -> pd.DataFrame:
        """As on the detector: the events of each context and window, the most suspicious first."""
        return find_cases(self.reviewer.review(X), window, by).table

    def drift(self, X: Table) -> pd.DataFrame:
        """As on the detector: for each column its `distance`, whether it `drifted`, and how."""
        if not (profiles := self.metadata.profiles):
            raise ValueError(
                f"{self._arguments['source']} cannot tell drift: it holds a plain PyOD model, or "
                "one that an older release fitted. Fit a detector of pyod_context, and export that."
            )
        return find_drift(profiles, self.metadata.schema, X)

    def score_record(self, record: Mapping[Any, object]) -> ScoredRecord:
        """Score one row, given as a mapping from column to value, with the least latency."""
        return score_record(self, record)

    def stream(self, state: str | os.PathLike[str] | None = None) -> Stream:
        """A scorer that remembers its events: from the end of training, or from a saved `state`.

        That may be the state of an earlier update of the same fit.
        """
        return Stream(self, state)

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._open(**state)

    def __repr__(self) -> str:
        return f"<OnnxDetector: {self.metadata.detector} on {self.device_}>"

    def _open(
        self,
        content: bytes,
        source: str,
        device: str,
        n_jobs: int | None,
        cuda_graph_rows: int | None = None,
        compile: bool = True,
    ) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise ValueError(f"device must be 'auto', 'cpu' or 'cuda', got {device!r}.")
        if n_jobs is not None and n_jobs < 1 and n_jobs != -1:
            raise ValueError(f"n_jobs must be 1 or more, or -1 for all cores, got {n_jobs!r}.")
        if cuda_graph_rows is not None and cuda_graph_rows < 1:
            raise ValueError(f"cuda_graph_rows must be 1 or more, got {cuda_graph_rows!r}.")
        self._arguments: dict[str, Any] = {
            "content": content,
            "source": Path(source).name,
            "device": device,
            "n_jobs": n_jobs,
            "cuda_graph_rows": cuda_graph_rows,
            "compile": compile,
        }
        model, self.metadata = format.parse(content, source)
        wanted = "cpu" if device == "cpu" else "cuda"
        setup = Setup(self.metadata, wanted, compile, device == "auto", cuda_graph_rows)
        # The past of a batch needs its rows' own scores first, so history is added outside.
        output = format.ALONE if self.metadata.history else "score"
        try:
            self._scorer = Session(model, [output], setup)
        except NoCudaError:
            if device == "cuda":
                raise
            self._scorer = Session(model, [output], replace(setup, device="cpu"))
        self.device_ = self._scorer.setup.device
        cores = (os.cpu_count() or 1) if n_jobs in (None, -1) else n_jobs
        self._threads = cores if self.device_ == "cpu" else min(cores, _MOST_GPU_THREADS)
        self._chunk_rows = max(
            _LEAST_CHUNK_ROWS, _CHUNK_BYTES[self.device_] // max(self.metadata.row_bytes, 1)
        )

    @cached_property
    def reviewer(self) -> Reviewer:
        return Reviewer(
            self.metadata.description,
            self._scores,
            lambda rows: self._run(self._explainer, rows),
            lambda rows: self._run(self._itemiser, rows),
            self._threads,
            lambda n_rows: self._batch_scorer.expect(n_rows),
        )

    @cached_property
    def _record_scorer(self) -> Session:
        if not self.metadata.history:
            return self._scorer
        outputs = [format.NEW_ENTRIES, "score", format.ALONE, format.CELLS, format.PAST]
        return self._session(outputs, self._arguments["cuda_graph_rows"] and 1)

    @cached_property
    def _event_scorer(self) -> EventScorer:
        assert self.metadata.history
        return EventScorer(self.metadata.schema, self.metadata.history, self._record_scorer)

    @property
    def _batch_scorer(self) -> Session:
        return self._itemiser if self.metadata.history and self.reviewer.has_lifts else self._scorer

    @cached_property
    def _explainer(self) -> Session:
        if not self.metadata.description.expectations:
            raise ValueError(
                f"A plain {self.metadata.detector} has no scores for cells. "
                "Fit it inside ContextWrapper to get reasons."
            )
        return self._session(["contributions"])

    @cached_property
    def _itemiser(self) -> Session:
        if not self.metadata.description.part_names:
            raise ValueError(
                f"{self._arguments['source']} is from a release without score_parts. "
                "Export the detector again."
            )
        return self._session([format.PARTS])

    @cached_property
    def _in_place(self) -> InPlace:
        if self.device_ == "cpu":
            raise TypeError(f"X is on a GPU, but this detector runs on the CPU. {COPY_IT}")
        return InPlace(self._model(), self.metadata, self._chunk_rows)

    def _scores(self, rows: Encoded) -> np.ndarray:
        self._warn_of_gaps(rows.numbers)
        return self._run(self._scorer, rows)

    def _warn_of_gaps(self, numbers: np.ndarray) -> None:
        if self.metadata.detector == "IForest" and np.isnan(numbers).any():
            warn(
                "Some values are missing, which PyOD's IForest refuses. Each takes the larger "
                "branch of a tree, so it looks ordinary. Impute them, or use ContextWrapper."
            )

    def _session(self, outputs: list[str], graph_rows: int | None = None) -> Session:
        return Session(self._model(), outputs, replace(self._scorer.setup, graph_rows=graph_rows))

    def _model(self) -> onnx.ModelProto:
        return onnx.load_model_from_string(self._arguments["content"])

    def _run(self, session: Session, rows: Encoded) -> np.ndarray:
        size = _COMPILED_CHUNK_ROWS if session.kernel else self._chunk_rows
        chunks = (rows.take(slice(at, at + size)) for at in range(0, len(rows.codes) or 1, size))
        found = [session({format.CODES: c.codes, format.MEASURES: c.numbers}) for c in chunks]
        return found[0] if len(found) == 1 else np.concatenate(found)
