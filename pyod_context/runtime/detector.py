"""`OnnxDetector`, which scores and explains rows with an exported file.

It opens a `Session` for each part of the graph when that is first needed, and gives the sessions to
a `Reviewer`. A fitted detector uses the same `Reviewer` class, so both read tables and word their
reasons alike. Streams, the server, Spark and the command line all score through this class.
"""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd

from pyod_context.review.drift import find_drift
from pyod_context.review.findings import findings_table, read_impact
from pyod_context.review.ranking import find_cases
from pyod_context.review.reasons import Reviewer
from pyod_context.review.report import Contents, Report, build_report
from pyod_context.runtime import format
from pyod_context.runtime.device_arrays import COPY_TO_HOST_ADVICE, TensorScorer, is_on_gpu
from pyod_context.runtime.records import EventScorer, ScoredRecord, score_record
from pyod_context.runtime.reductions import prepend_reduction
from pyod_context.runtime.sessions import Session, Setup
from pyod_context.runtime.stream import Stream
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Name, Names, Table, as_frame
from pyod_context.tables.schema import Encoded
from pyod_context.tables.timeline import Window

_DEVICES = ("auto", "cpu", "cuda", "webgpu")


class OnnxDetector:
    """Score and explain rows with a file that `to_onnx` wrote, without torch or pyod.

    An instance may be shared between threads. It may also be pickled, and the pickle holds the
    content of the file. It cannot learn: to update a model, keep the detector with its `save`.

    Parameters
    ----------
    path : str or path-like
        The exported file, in any input form and from any earlier release. Weights that a tool such
        as MLflow has moved to a side file are read from there.
    device : {"auto", "cpu", "cuda", "webgpu"}, default "auto"
        Where to score. "auto" uses an NVIDIA GPU for large batches if there is one, and otherwise
        the CPU. "cuda" and "webgpu" run on the GPU or raise an error. "webgpu" needs the `webgpu`
        extra, a file exported with `inputs="float32"`, and on Linux `libvulkan1`.
    n_jobs : int, default None
        The number of threads that encode and score a large table. None and -1 use one for each
        core.
    cuda_graph_rows : int, default None
        Under "auto", also send single records, and batches of up to this many rows, to the GPU.
    compile : bool, default True
        Whether to compile the graph to machine code, or to one CUDA kernel. If False, ONNX Runtime
        does all scoring.

    Attributes
    ----------
    threshold_ : float
        Rows that score above it are anomalies.
    context_ : tuple
        The names of the context columns.
    context_thresholds_ : pandas.DataFrame
        The threshold of each calibration group, as on the detector that was exported.
    columns_ : pandas.Series
        How each training column is read.
    device_ : {"cpu", "cuda", "webgpu"}
        Where large batches run.
    engine_ : str
        The name of the engine that scores single records, such as "compiled" or "onnxruntime".
    batch_engine_ : str
        The name of the engine that scores batches at present.
    metadata : Metadata
        The file's metadata. Its `entries` are the strings that `export/FORMAT.md` specifies.

    Raises
    ------
    ValueError
        If an argument is invalid, or the file was not written by `to_onnx`, is damaged, has been
        edited, or has a newer format than this release reads.
    RuntimeError
        If `device` names a GPU that cannot be used. The message gives the cause and the cure.

    Notes
    -----
    **Memory and speed.** A table of any length is scored in bounded memory, plus about 150 bytes a
    row for events. Batches are fastest if text comes as pandas categoricals or Arrow dictionaries.

    **Compilation** uses llvmlite, needs no C compiler, and takes about a second. For records it
    happens at the first one, or when `engine_` is read. For batches it happens once they add up to
    256 calls, or to enough rows to repay it: from 65,536 for a wide table to 524,288 for a narrow
    one. The code is first checked against ONNX Runtime. The two round differently, so a score may
    change by about a millionth of itself at the switch. ONNX Runtime serves if llvmlite is missing,
    for the reasons of a table, and for graphs that the compiler does not support, such as those of
    KNN, LOF and per-context models in the raw form.

    **GPUs.** A GPU engine must first score some synthetic rows as the CPU does. History is always
    computed on the CPU, and so is the score of a single event. "auto" starts CUDA once batches add
    up to 65,536 rows, or when `device_` is read. It keeps records and batches of under 1,024 rows
    on the CPU, unless `cuda_graph_rows` covers them. So workers that are forked just after opening
    the file can each use the GPU. One that is forked after CUDA has started uses the CPU, or
    raises if the device was named. "auto" never takes WebGPU, whose adapter may be software.

    A compiled CUDA kernel needs only the NVIDIA driver. Other graphs run on ONNX Runtime's CUDA
    provider, which needs `onnxruntime-gpu[cuda,cudnn]`, and cannot run trees or per-context models
    in the raw form.

    **Plain PyOD models** have no `explain`, `reasons`, `score_parts` or `drift`. A missing value
    raises an error, as it does in PyOD. For IForest it gives a warning instead, and the row is
    scored as scikit-learn would score it.

    Examples
    --------
    >>> import numpy as np
    >>> from tempfile import TemporaryDirectory
    >>> from pyod_context import CWAE, OnnxDetector
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
    >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
    >>> with TemporaryDirectory() as folder:
    ...     detector.to_onnx(f"{folder}/model.onnx")
    ...     served = OnnxDetector(f"{folder}/model.onnx")
    >>> today = payments[800:]
    >>> np.allclose(served.decision_function(today), detector.decision_function(today), atol=1e-2)
    True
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
        """The name of the engine that scores single records. Reading it triggers compilation.

        It is "compiled", "onnxruntime", "cuda kernel", "onnxruntime on cuda" or "onnxruntime on
        webgpu". The reason for a fallback may follow in brackets.
        """
        # Before format version 4, history is not in the graph, so an event is scored as a batch.
        uses_record_scorer = self.metadata.has_history_step or not self.metadata.history
        return self._record_scorer.record_engine if uses_record_scorer else "onnxruntime"

    @property
    def batch_engine_(self) -> str:
        """The name of the engine that scores batches at present. See `engine_` for the names.

        On a CPU it is "onnxruntime" until enough rows have been scored to compile the graph. If a
        GPU or its kernel could not be used, the reason follows in brackets.
        """
        return self._batch_scorer.batch_engine

    @property
    def device_(self) -> str:
        """Where large batches run: "cpu", "cuda" or "webgpu".

        Under `device="auto"`, reading it starts CUDA if there is a driver.
        """
        device = self._scorer.setup.device
        if device != "auto":
            return device
        return "cuda" if self._batch_scorer.start_gpu() else "cpu"

    @property
    def threshold_(self) -> float:
        """The score above which a row is an anomaly."""
        return self.metadata.threshold

    @property
    def context_(self) -> tuple[Name, ...]:
        """The names of the context columns, as a tuple. It is empty if there is no context."""
        return self.metadata.context

    @property
    def context_thresholds_(self) -> pd.DataFrame:
        """The threshold of each calibration group, as a DataFrame.

        The columns are the group's context values, its `n_rows`, and its `threshold` on the raw
        score.
        """
        return self.metadata.context_thresholds.copy()

    @property
    def columns_(self) -> pd.Series:
        """How each training column is read, as a Series indexed by the column's name.

        The kinds are "category", "message", "number", "datetime", "position" and "left out".
        """
        return self.metadata.schema.describe()

    def decision_function(self, X: Table) -> np.ndarray:
        """Return the anomaly score of each row. Higher is more anomalous.

        Parameters
        ----------
        X : table or GPU array
            The rows, with the columns that were used in training. A CuPy array or a torch tensor on
            the GPU is scored where it is.

        Returns
        -------
        ndarray of shape (n_rows,)
            The scores. For a GPU array, they are an array of the same kind on the GPU.

        Raises
        ------
        ValueError
            If a column is missing or cannot be read.
        TypeError
            If `X` is on a GPU, but this detector or this file cannot score it there.

        Notes
        -----
        See `CWAE.decision_function` for how columns are matched and how events are judged. An event
        sees the end of training and the earlier events in `X`. Only a `stream` remembers more.

        A GPU array must hold floats in C order, on the first visible card. The model must have been
        fitted on numbers alone, and without `time`. If any of the array's columns were read as
        categories or left out, export the model in the raw form.
        """
        return self._tensor_scorer(X) if is_on_gpu(X) else self.reviewer.scores(X)

    def predict(self, X: Table) -> np.ndarray:
        """Label each row as an anomaly (1) or as normal (0).

        Parameters
        ----------
        X : table or GPU array
            The rows, as for `decision_function`.

        Returns
        -------
        ndarray of shape (n_rows,)
            1 where the score is above `threshold_`, and 0 elsewhere. For a GPU array, they are an
            array of the same kind on the GPU.
        """
        return (self.decision_function(X) > self.threshold_) * 1

    def explain(self, X: Table) -> pd.DataFrame:
        """Return how surprising each cell is, and what each history signal adds.

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.

        Returns
        -------
        pandas.DataFrame
            The contributions, with the index of `X`. There is a column for each scored column, each
            history signal, and each kind of verdict that the model has learned from.

        Raises
        ------
        ValueError
            If the file holds a plain PyOD model.

        Notes
        -----
        See `CWAE.explain` for the signals.
        """
        return self.reviewer.review(X).explain()

    def score_parts(self, X: Table) -> pd.DataFrame:
        """Split the score of each row into named parts that add up to `decision_function`.

        Parameters
        ----------
        X : table
            The rows, with the columns that were used in training.

        Returns
        -------
        pandas.DataFrame
            The parts, with the index of `X`. There are columns for the cells, the calibration, any
            verdicts and any history signals.

        Raises
        ------
        ValueError
            If the file holds a plain PyOD model, or is from a release without this method.

        Notes
        -----
        See `CWAE.score_parts` for the names of the columns.
        """
        return self.reviewer.review(X).score_parts()

    def reasons(self, X: Table, top: int = 3) -> pd.DataFrame:
        """List the most surprising cells and signals of each row, with what was expected.

        Parameters
        ----------
        X : table
            The rows to explain. For events, pass all of the period and filter the result.
        top : int, default 3
            The most reasons to give for one row.

        Returns
        -------
        pandas.DataFrame
            A row for each reason, with the columns `row`, `column`, `value`, `expected`, `given`
            and `contribution`.

        Raises
        ------
        ValueError
            If the file holds a plain PyOD model, or `top` is below 1.

        Notes
        -----
        See `CWAE.reasons` for what the columns hold.
        """
        return self.reviewer.review(X).reasons(top)

    def cases(self, X: Table, window: Window | None = None, *, by: Names = None) -> pd.DataFrame:
        """Group events by context and window of time, and rank the groups by suspicion.

        Parameters
        ----------
        X : table
            The events.
        window : str, timedelta or number, optional
            The length of a window, such as "10min", or a calendar "week" or "month". By default it
            is about the time in which a typical actor has 16 events. "all" makes one case of each
            context.
        by : column or list of columns, optional
            The columns to group by instead of the context.

        Returns
        -------
        pandas.DataFrame
            A row for each case, with the highest score first. It has the grouping columns, `start`,
            `end`, `n_rows`, `score` and `reason`.

        Raises
        ------
        ValueError
            If the model was fitted without `time`, or `window` or `by` is invalid.

        Notes
        -----
        See `CWAE.cases` for how cases are scored, and for sessions and absences.
        """
        return find_cases(self.reviewer.review(X), window, by).table

    def findings(self, X: Table, *, impact: Name | None = None) -> pd.DataFrame:
        """Group the flagged rows by their cause, and rank the groups as a queue to review.

        Parameters
        ----------
        X : table
            The rows. They may be the training table itself.
        impact : column, optional
            A column of amounts in `X`. Findings are then ranked by how odd and how large they are
            together. The model need not use the column.

        Returns
        -------
        pandas.DataFrame
            A row for each finding, the most important first. The columns are:

            - `score`: that of its oddest row, less any cause that another finding covers.
            - `impact`: the sum of its rows' absolute amounts, if `impact` is given.
            - `n_rows` and `rows`: how many rows it has, and a list of their index labels, the most
              important first.
            - `reason`: one or two sentences that can be checked against those rows.

        Raises
        ------
        ValueError
            If the `impact` column is missing or not numeric.

        Notes
        -----
        See `CWAE.findings` for how rows are grouped. With a plain PyOD model, each flagged row is a
        finding without a reason.
        """
        return findings_table(self.reviewer.review(X), self.threshold_, X, impact)

    def report(self, X: Table, *, impact: Name | None = None, show: Names = None) -> Report:
        """Return the top fifty `findings` as a page on which they can be checked and marked.

        Parameters
        ----------
        X : table
            The rows. They may be the training table itself.
        impact : column, optional
            A column of amounts to rank by, as for `findings`.
        show : column or list of columns, optional
            Further columns of `X` to show. Those named in `ignore`, and those that training did not
            have, are otherwise left out.

        Returns
        -------
        Report
            The page. It shows itself in a notebook, and its `save` writes one HTML file.

        Raises
        ------
        ValueError
            If `X` has no rows, or if a named column is missing.
        """
        drift = self.drift(X) if self.metadata.profiles else None
        contents = Contents("this table", self.metadata.detector, drift, impact, show)
        review, table = self.reviewer.review(X), as_frame(X)
        amounts = read_impact(review, table, impact)
        return build_report(review, self.threshold_, table, amounts, contents)

    def drift(self, X: Table) -> pd.DataFrame:
        """Test whether each column is distributed as in the rows that the model has learned.

        Parameters
        ----------
        X : table
            The rows to compare. From a log, pass whole days.

        Returns
        -------
        pandas.DataFrame
            A row for each column in use, indexed by its name, with the columns `distance`,
            `drifted` and `detail`.

        Raises
        ------
        ValueError
            If the file holds a plain PyOD model, or one that release 0.1.0 fitted.

        Notes
        -----
        See `CWAE.drift` for the test and its limits.
        """
        profiles = self.metadata.profiles
        if not profiles:
            raise ValueError(
                f"{self._arguments['source']} cannot tell drift: it holds a plain PyOD model, or "
                "one that an older release fitted. Fit a detector of pyod_context, and export that."
            )
        return find_drift(profiles, self.metadata.schema, X)

    def score_record(self, record: Mapping[Any, object]) -> ScoredRecord:
        """Score one row with the lowest latency, without building a DataFrame.

        Parameters
        ----------
        record : mapping
            The row, as a mapping from column to value. It may lack a column that had missing cells
            in training. A dotted name such as `user.id` is also looked up in nested dicts.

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
        An event sees the history at the end of training, and is not remembered. To let each event
        see the ones before it, use `stream`.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> from pyod_context import CWAE, OnnxDetector
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", random_state=0).fit(payments[:800])
        >>> with TemporaryDirectory() as folder:
        ...     detector.to_onnx(f"{folder}/model.onnx")
        ...     served = OnnxDetector(f"{folder}/model.onnx")
        >>> record = payments.iloc[800].to_dict() | {"amount": 1e6}
        >>> scored = served.score_record(record)
        >>> scored.label, scored.reasons(top=1)["column"].tolist()
        (1, ['amount'])
        """
        return score_record(self, record)

    def stream(self, state: str | os.PathLike[str] | None = None) -> Stream:
        """Return a scorer that remembers each event that it scores.

        Parameters
        ----------
        state : str or path-like, optional
            A file that `Stream.save` wrote, from which to continue. By default, the stream starts
            from the end of training.

        Returns
        -------
        Stream
            A new stream, which is independent of any others.

        Raises
        ------
        ValueError
            If `state` is damaged, has a newer format than this release reads, or was saved by a
            stream of another fit.

        Notes
        -----
        The state may come from another update of the same fit. For each actor and pair, the stream
        then takes the later of the state's entry and the model's. So it also gains what an update
        learned while the stream was down.

        Examples
        --------
        >>> import numpy as np
        >>> from tempfile import TemporaryDirectory
        >>> from pyod_context import CWAE, OnnxDetector
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", time="time", random_state=0).fit(payments[:800])
        >>> with TemporaryDirectory() as folder:
        ...     detector.to_onnx(f"{folder}/model.onnx")
        ...     served = OnnxDetector(f"{folder}/model.onnx")
        >>> stream = served.stream()
        >>> morning = stream.decision_function(payments[800:900])
        >>> with TemporaryDirectory() as folder:
        ...     stream.save(f"{folder}/state.npz")
        ...     stream = served.stream(f"{folder}/state.npz")  # As after a restart.
        >>> evening = stream.decision_function(payments[900:])
        >>> np.allclose([*morning, *evening], served.decision_function(payments[800:]), atol=1e-2)
        True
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
        """Set the instance up from a file's `content`, when it is constructed or unpickled.

        `source` names the file in errors. The arguments are kept, as the state to pickle.
        """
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
        # The history of a batch depends on its rows' own scores, so this session computes only
        # those. The reviewer then adds the history.
        output = format.ROW_SCORE if self.metadata.history else "score"
        self._scorer = Session(self._with_float64_input(model), [output], setup)
        self._threads = (os.cpu_count() or 1) if n_jobs in (None, -1) else n_jobs

    @cached_property
    def reviewer(self) -> Reviewer:
        """The internal `Reviewer`, which turns tables into scores and reasons with this file."""
        return Reviewer(
            self.metadata.description,
            self._scores,
            # The lambdas delay opening these sessions until they are used.
            lambda rows: self._contributions_session.run(rows),
            lambda rows: self._parts_session.run(rows),
            self._threads,
            lambda n_rows: self._batch_scorer.expect(n_rows),
            self._arguments["compile"],
        )

    @cached_property
    def _record_scorer(self) -> Session:
        """The session that scores single records."""
        if not self.metadata.history:
            return self._scorer
        outputs = [
            format.NEW_ENTRIES,
            "score",
            format.ROW_SCORE,
            format.SIGNALS,
            format.CELLS,
            format.PAST,
        ]
        # A single event is scored together with its history, and history stays on the CPU.
        return Session(
            self._model(), outputs, Setup(self.metadata, "cpu", self._arguments["compile"])
        )

    @cached_property
    def _event_scorer(self) -> EventScorer:
        """The scorer of single events, for a file that has a history."""
        assert self.metadata.history
        return EventScorer(self.metadata.schema, self.metadata.history, self._record_scorer)

    @property
    def _batch_scorer(self) -> Session:
        """The session that scores batches.

        If the history's `Streak` signal must ignore some parts of the score, this is the session
        that computes the parts, and the reviewer adds them up.
        """
        needs_parts = self.metadata.history and self.reviewer.has_lifts
        return self._parts_session if needs_parts else self._scorer

    @cached_property
    def _contributions_session(self) -> Session:
        """The session that computes the contribution of each cell."""
        if not self.metadata.description.expectations:
            raise ValueError(
                f"A plain {self.metadata.detector} has no scores for cells. "
                "Fit it inside ContextWrapper to get reasons."
            )
        return self._session(["contributions"])

    @cached_property
    def _parts_session(self) -> Session:
        """The session that computes the parts of each score."""
        if not self.metadata.description.part_names:
            raise ValueError(
                f"{self._arguments['source']} is from a release without score_parts. "
                "Export the detector again."
            )
        return self._session([format.PARTS])

    @cached_property
    def _tensor_scorer(self) -> TensorScorer:
        """The scorer of arrays that are already on the GPU."""
        if self.device_ != "cuda":
            raise TypeError(
                f"X is on a GPU, but this detector runs on {self.device_}. {COPY_TO_HOST_ADVICE}"
            )
        return TensorScorer(self._model(), self._scorer.setup)

    def _scores(self, rows: Encoded) -> np.ndarray:
        self._warn_of_missing_values(rows.numbers)
        return self._scorer.run(rows)

    def _warn_of_missing_values(self, numbers: np.ndarray) -> None:
        """Warn if a plain IForest is given missing values, which it scores as ordinary."""
        if self.metadata.detector == "IForest" and np.isnan(numbers).any():
            warn(
                "Some values are missing, which PyOD's IForest refuses. Each takes the larger "
                "branch of a tree, so it looks ordinary. Impute them, or use ContextWrapper."
            )

    def _session(self, outputs: list[str]) -> Session:
        return Session(self._model(), outputs, self._scorer.setup)

    def _model(self) -> onnx.ModelProto:
        """Return a fresh copy of the graph, for a new session."""
        return self._with_float64_input(onnx.load_model_from_string(self._arguments["content"]))

    def _with_float64_input(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Make a graph in the float32 form take float64 numbers, as the other forms do."""
        reductions = self.metadata.reductions
        if reductions:
            prepend_reduction(model, reductions, format.MEASURES, format.NUMBERS)
        return model
