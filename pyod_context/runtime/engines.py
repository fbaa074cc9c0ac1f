"""How every session of ONNX Runtime is set up.

What every engine that runs a graph on a GPU has in common.

Made-up inputs, on which two ways of running a graph must agree.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import onnx
import onnxruntime as ort

from pyod_context.history.history import History
from pyod_context.runtime.format import CODES, ENTRIES, MEASURES, TIMES, Metadata
from pyod_context.tables.columns import Datetime
from pyod_context.tables.schema import Encoded

CPU = "CPUExecutionProvider"

UNDOING = ["TransposeOptimizer", f"TransposeOptimizer_{CPU}"]
"""They save a transposition at any price, and so turn back what `export/layout.py` has turned."""

_ONLY_FATAL = 4
"""The Runtime's log level. Its lesser messages repeat the errors that it raises."""


def session_options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    # Callers run cache-sized chunks side by side, which beats splitting each small operator.
    options.intra_op_num_threads = 1
    return options


def open_on_cpu(content: bytes) -> ort.InferenceSession:
    try:
        return ort.InferenceSession(content, session_options(), [CPU], disabled_optimizers=UNDOING)
    except Exception as error:  # The Runtime's errors share no narrower class.
        raise RuntimeError(
            f"ONNX Runtime {ort.__version__} cannot open the graph: {error}"
        ) from None


Arrays: TypeAlias = Mapping[str, np.ndarray]


class NoGpuError(RuntimeError):
    """A GPU was asked for and cannot be used. The message gives the cause and the cure."""


class GpuEngine:
    """Runs one graph on a GPU. Threads may share it.

    Attributes
    ----------
    name
        What `OnnxDetector.batch_engine_` shows.
    chunk_bytes
        How large the graph's widest tensor may be in one call.
    """

    name: str
    chunk_bytes: int

    def __init__(self) -> None:
        self._process_id = os.getpid()

    def __call__(self, feeds: Arrays) -> np.ndarray:
        """Return the graph's outputs side by side, with a row for each row of the inputs."""
        raise NotImplementedError

    @property
    def is_inherited(self) -> bool:
        """Whether this process was forked after the engine started, and so cannot use it."""
        return os.getpid() != self._process_id


@contextmanager
def as_no_gpu(what_failed: str, cure: str = "") -> Iterator[None]:
    """Turn any error of a driver or a provider into a `NoGpuError`."""
    try:
        yield
    except NoGpuError:
        raise
    except Exception as error:  # These libraries' errors share no narrower class.
        cause = str(error).strip().rstrip(".")
        raise NoGpuError(f"{what_failed}: {cause}. {cure}".strip()) from error


def side_by_side(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Join a graph's outputs into one matrix, with a row for each row."""
    if len(outputs) == 1 and outputs[0].ndim == 2:
        return outputs[0]
    return np.column_stack(outputs)


GPU_PROBE_ROWS = 255
"""Enough to have several gaps in every column. An odd number leaves the last thread short."""

_TOLERANCE = 1e-3
"""A wrong engine is far off. Made-up rows round worse in float32 than real ones do."""


def check_on_gpu(engine: GpuEngine, model: onnx.ModelProto, probes: Arrays) -> None:
    """Raise `NoGpuError` unless the engine gives the probes what the model does on the CPU.

    One row may differ, since another rounding can take a value across a tree's split.
    """
    wanted = side_by_side(open_on_cpu(model.SerializeToString()).run(None, dict(probes)))
    with as_no_gpu(f"The engine {engine.name!r} failed on its first rows", "Use device='cpu'."):
        n_wrong = count_wrong_rows(engine(probes), wanted)
    if n_wrong > 1:
        raise NoGpuError(
            f"The engine {engine.name!r} scored {n_wrong} of {len(wanted)} test rows unlike the "
            "CPU. Use device='cpu'."
        )


def count_wrong_rows(found: np.ndarray, wanted: np.ndarray) -> int:
    """Count the rows in which two engines' outputs differ by more than rounding."""
    if found.shape != wanted.shape:
        return len(wanted)
    is_close = np.isclose(found, wanted, _TOLERANCE, _TOLERANCE, equal_nan=True)
    return int(np.count_nonzero(~is_close.all(axis=1)))


def probe_matrix(metadata: Metadata) -> np.ndarray:
    """Return `probe_file`'s rows as the matrix of all columns that a detector was fitted on."""
    probes = probe_file(metadata, GPU_PROBE_ROWS)
    return metadata.schema.as_matrix(Encoded(probes[CODES], probes[MEASURES]), unseen=np.nan)


def probe_file(metadata: Metadata, n_rows: int) -> dict[str, np.ndarray]:
    """Every kind of code; and numbers that are usual, of any scale, or missing."""
    rng, schema = np.random.default_rng(0), metadata.schema
    shape, marks = (n_rows, len(schema.measures)), {p.name: p.marks for p in metadata.profiles}
    numbers = rng.standard_normal(shape) * 10 ** rng.uniform(-1, 3, (n_rows, 1))
    for cells, column in zip(numbers.T, schema.measures, strict=True):
        if isinstance(column, Datetime):
            cells[:] = rng.uniform(1e9, 2e9, n_rows)
        elif usual := marks.get(column.name):
            cells[::2] = rng.choice(usual, len(cells[::2]))
    for rule in metadata.reductions or ():
        if rule.kind == "linear":
            numbers[1::2, rule.place] += rule.centre
    numbers[rng.random(shape) < 0.03] = np.nan
    codes = rng.random((n_rows, len(schema.categories))) * [c.size for c in schema.categories]
    history = probe_history(metadata.history, n_rows) if metadata.history else {}
    return {CODES: codes.astype(np.int32), MEASURES: numbers, **history}


def probe_history(history: History, n_rows: int) -> dict[str, np.ndarray]:
    """Entries from the end of training, and none. Events come soon or long after them, or late."""
    rng, widths = np.random.default_rng(0), history.layout.entry_widths
    times = history.fading.end + rng.choice(history.fading.spans, n_rows) * rng.normal(1, 1, n_rows)
    parts = []
    for width in 2 * widths:
        kept, none = history.remembered[width].entries, np.full((2, width), np.nan)
        none[0, 1:] = 0
        options = np.vstack([kept[:: len(kept) // 16 + 1], none])
        parts.append(options[rng.integers(len(options), size=n_rows)])
    paused = rng.choice([0, 0, history.fading.spans[0]], (n_rows, len(widths)))
    return {TIMES: np.column_stack([times, paused]), ENTRIES: np.hstack(parts)}
