"""Shared code for engines, which are the ways to run a graph: ONNX Runtime, or compiled code.

This module has the base class of the GPU engines, and the
*probes*: synthetic inputs on which an engine must agree with ONNX Runtime on the CPU before
`sessions.py` will use it.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import onnx

from pyod_context.history.history import History
from pyod_context.runtime.format import CODES, ENTRIES, MEASURES, TIMES, Metadata
from pyod_context.runtime.onnx_runtime import open_on_cpu, side_by_side
from pyod_context.tables.columns import Datetime
from pyod_context.tables.schema import Encoded

Arrays: TypeAlias = Mapping[str, np.ndarray]
"""A graph's inputs, by name."""

GPU_PROBE_ROWS = 255
"""The number of synthetic rows on which a GPU engine is checked against the CPU.

It is enough for several missing values in every column. It is odd, so that the last GPU thread gets
fewer rows than the others.
"""

_TOLERANCE = 1e-3
"""The absolute and relative tolerance for comparing two engines' outputs.

It can be loose, since a faulty engine is far off, and it must be, since synthetic test rows suffer
more from float32 rounding than real rows do.
"""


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


def check_on_gpu(engine: GpuEngine, model: onnx.ModelProto, probes: Arrays) -> None:
    """Raise `NoGpuError` unless the engine agrees with the CPU on the test inputs `probes`.

    One row may differ, since different rounding can take a value across a tree's split.
    """
    expected = side_by_side(open_on_cpu(model.SerializeToString()).run(None, dict(probes)))
    with as_no_gpu(f"The engine {engine.name!r} failed on its first rows", "Use device='cpu'."):
        n_wrong = count_wrong_rows(engine(probes), expected)
    if n_wrong > 1:
        raise NoGpuError(
            f"The engine {engine.name!r} scored {n_wrong} of {len(expected)} test rows unlike the "
            "CPU. Use device='cpu'."
        )


def count_wrong_rows(found: np.ndarray, expected: np.ndarray) -> int:
    """Count the rows in which two engines' outputs differ by more than rounding."""
    if found.shape != expected.shape:
        return len(expected)
    is_close = np.isclose(found, expected, _TOLERANCE, _TOLERANCE, equal_nan=True)
    return int(np.count_nonzero(~is_close.all(axis=1)))


def probe_matrix(metadata: Metadata) -> np.ndarray:
    """Return synthetic test rows, as a matrix of all the columns that a detector was fitted on."""
    probes = probe_file(metadata, GPU_PROBE_ROWS)
    return metadata.schema.as_matrix(Encoded(probes[CODES], probes[MEASURES]), unseen=np.nan)


def probe_file(metadata: Metadata, n_rows: int) -> dict[str, np.ndarray]:
    """Return synthetic inputs for an exported file's graph.

    Codes are uniform over each vocabulary, the unseen code included. Numbers are a mix of typical
    values, values at many scales, and missing ones.
    """
    rng = np.random.default_rng(0)
    schema = metadata.schema
    shape = (n_rows, len(schema.measures))
    typical_values = {profile.name: profile.marks for profile in metadata.profiles}
    numbers = rng.standard_normal(shape) * 10 ** rng.uniform(-1, 3, (n_rows, 1))
    for values, column in zip(numbers.T, schema.measures, strict=True):
        if isinstance(column, Datetime):
            values[:] = rng.uniform(1e9, 2e9, n_rows)
        elif typical := typical_values.get(column.name):
            values[::2] = rng.choice(typical, len(values[::2]))
    for rule in metadata.reductions or ():
        if rule.kind == "linear":
            numbers[1::2, rule.place] += rule.centre
    numbers[rng.random(shape) < 0.03] = np.nan
    codes = rng.random((n_rows, len(schema.categories))) * [c.size for c in schema.categories]
    history = probe_history(metadata.history, n_rows) if metadata.history else {}
    return {CODES: codes.astype(np.int32), MEASURES: numbers, **history}


def probe_history(history: History, n_rows: int) -> dict[str, np.ndarray]:
    """Return synthetic values for the history inputs of a graph: event times and per-key state.

    Each state entry is either one from the end of training or a blank one. The events come soon or
    long after the end of training, or before it, as late events do.
    """
    rng = np.random.default_rng(0)
    widths = history.layout.entry_widths
    times = history.fading.end + rng.choice(history.fading.spans, n_rows) * rng.normal(1, 1, n_rows)
    parts = []
    for width in 2 * widths:
        stored = history.remembered[width].entries
        blank = np.full((2, width), np.nan)
        blank[0, 1:] = 0
        candidates = np.vstack([stored[:: len(stored) // 16 + 1], blank])
        parts.append(candidates[rng.integers(len(candidates), size=n_rows)])
    paused = rng.choice([0, 0, history.fading.spans[0]], (n_rows, len(widths)))
    return {TIMES: np.column_stack([times, paused]), ENTRIES: np.hstack(parts)}
