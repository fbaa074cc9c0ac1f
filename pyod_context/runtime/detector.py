"""Score with an exported file."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd

from pyod_context.review.drift import find_drift
from pyod_context.review.ranking import find_cases
from pyod_context.review.reasons import Reviewer
from pyod_context.runtime import format
from pyod_context.runtime.device_arrays import COPY_IT, TensorScorer, is_on_gpu
from pyod_context.runtime.records import EventScorer, ScoredRecord, score_record
from pyod_context.runtime.reductions import prepend_reduction
from pyod_context.runtime.sessions import Session, Setup
from pyod_context.runtime.stream import Stream
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Name, Names, Table
from pyod_context.tables.schema import Encoded
from pyod_context.tables.timeline import Window

_DEVICES = "auto", "cpu", "cuda", "webgpu"


class OnnxDetector:
    """A detector exported by `to_onnx`, served without torch or pyod.

    An instance may be shared between threads, and pickled: the pickle holds the file's content.

    Parameters
    ----------
    path : str or path
        The exported file, in any input form.
    device : {"auto", "cpu", "cuda", "webgpu"}
        "cuda" and "webgpu" run on the GPU, or raise. "webgpu" needs the `webgpu` extra, and a file
        exported with `inputs="float32"`. "auto" uses an NVIDIA GPU if it can, for large batches.
    n_jobs : int, optional
        Threads that encode and score a large table. By default, one for each core.
    cuda_graph_rows : int, optional
        Under "auto", also send records, and batches of up to so many rows, to the GPU.
    compile : bool
        Whether to compile the graph, for this processor or as one CUDA kernel: at the first record,
        and once batches have been many or large. That takes about a second. ONNX Runtime serves
        whatever is not compiled.

    Attributes
    ----------
    threshold_ : float
        Rows that score above it are anomalies.
    device_ : {"cpu", "cuda", "webgpu"}
        Where large batches run. Under "auto", reading it starts CUDA if there is a driver.
    engine_, batch_engine_ : str
        What scores records, and what scores batches so far: "compiled", "onnxruntime",
        "cuda kernel", "onnxruntime on cuda" or "onnxruntime on webgpu". Where a GPU or its kernel
        was passed over, the reason follows in brackets.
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
        return self._record_scorer.record_engine if is_by_graph else "onnxruntime"

    @property
    def batch_engine_(self) -> str:
        return self._batch_scorer.batch_engine

    @property
    def device_(self) -> str:
        device = self._scorer.setup.device
        if device != "auto":
            return device
        return "cuda" if self._batch_scorer.start_gpu() else "cpu"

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
        return self._tensor_scorer(X) if is_on_gpu(X) else self.reviewer.scores(X)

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
        return f"<OnnxDetector: {self.metadata.detector} on {self._scorer.setup.device}>"

    def _open(
        self,
        content: bytes,
        source: str,
        device: str,
        n_jobs: int | None,
        cuda_graph_rows: int | None = None,
        compile: bool = True,
    ) -> None:
        if device not in _DEVICES:
            raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'webgpu', got {device!r}.")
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
        setup = Setup(self.metadata, device, compile, cuda_graph_rows or 0)
        # The past of a batch needs its rows' own scores first, so history is added outside.
        output = format.ALONE if self.metadata.history else "score"
        self._scorer = Session(self._taking_float64(model), [output], setup)
        self._threads = (os.cpu_count() or 1) if n_jobs in (None, -1) else n_jobs

    @cached_property
    def reviewer(self) -> Reviewer:
        return Reviewer(
            self.metadata.description,
            self._scores,
            lambda rows: self._explainer.run(rows),
            lambda rows: self._itemiser.run(rows),
            self._threads,
            lambda n_rows: self._batch_scorer.expect(n_rows),
        )

    @cached_property
    def _record_scorer(self) -> Session:
        if not self.metadata.history:
            return self._scorer
        outputs = [format.NEW_ENTRIES, "score", format.ALONE, format.CELLS, format.PAST]
        # One event is scored together with its history, which stays on the CPU.
        return Session(
            self._model(), outputs, Setup(self.metadata, "cpu", self._arguments["compile"])
        )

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
    def _tensor_scorer(self) -> TensorScorer:
        if self.device_ != "cuda":
            raise TypeError(f"X is on a GPU, but this detector runs on {self.device_}. {COPY_IT}")
        return TensorScorer(self._model(), self._scorer.setup)

    def _scores(self, rows: Encoded) -> np.ndarray:
        self._warn_of_gaps(rows.numbers)
        return self._scorer.run(rows)

    def _warn_of_gaps(self, numbers: np.ndarray) -> None:
        if self.metadata.detector == "IForest" and np.isnan(numbers).any():
            warn(
                "Some values are missing, which PyOD's IForest refuses. Each takes the larger "
                "branch of a tree, so it looks ordinary. Impute them, or use ContextWrapper."
            )

    def _session(self, outputs: list[str]) -> Session:
        return Session(self._model(), outputs, self._scorer.setup)

    def _model(self) -> onnx.ModelProto:
        return self._taking_float64(onnx.load_model_from_string(self._arguments["content"]))

    def _taking_float64(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Let a graph in the float32 form start from unreduced numbers, as the other forms do."""
        if reductions := self.metadata.reductions:
            prepend_reduction(model, reductions, format.MEASURES, format.NUMBERS)
        return model
