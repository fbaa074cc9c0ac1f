"""Run a part of a file's graph on the engine that suits each batch.

On the CPU that is ONNX Runtime, or machine code from our compiler. On a GPU it is a `GpuEngine`.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from timeit import repeat

import numpy as np
import onnx

from pyod_context.runtime.compiler.plan import UnsupportedError
from pyod_context.runtime.compiler.targets import Kernel
from pyod_context.runtime.cuda import has_driver, open_on_cuda
from pyod_context.runtime.engines import (
    GPU_PROBE_ROWS,
    Arrays,
    GpuEngine,
    NoGpuError,
    check_on_gpu,
    count_wrong_rows,
    open_on_cpu,
    probe_file,
    side_by_side,
)
from pyod_context.runtime.format import CODES, ENTRIES, MEASURES, NUMBERS, TIMES, Metadata
from pyod_context.runtime.pruning import prune
from pyod_context.runtime.webgpu import WebGpuEngine
from pyod_context.tables.schema import Encoded

_STARTS = (CODES, MEASURES, TIMES, ENTRIES)

_LEAST_GPU_ROWS = 2**10
"""A smaller batch would not repay its trip to the GPU. This is an estimate, not a measurement."""

_ROWS_TO_RACE = 2**10
"""Enough that neither way's cost for a call decides."""

_ROWS_TO_COMPILE, _ROWS_OF_A_CALL = 2**16, 2**8
"""Batches are compiled once the Runtime would have spent about as long on them as that takes. A
call costs it as much as so many rows."""

_ROWS_TO_CHECK = 64

_CPU_CHUNK_BYTES = 2**20
"""ONNX Runtime gets as many rows at once as keep the graph's widest tensor in a core's cache."""

_COMPILED_CHUNK_ROWS = 2**12
"""Machine code holds few rows at a time by itself. Only their encoded cells need fit the cache."""

_LEAST_CHUNK_ROWS = 16
"""With fewer, the time goes to calls and not to arithmetic."""


@dataclass(frozen=True)
class Setup:
    """The user's choices for a file.

    Under the `device` "auto", a GPU gets large batches, and those of up to `small_gpu_rows`.
    """

    metadata: Metadata
    device: str
    compiles: bool
    small_gpu_rows: int = 0


class OneRow:
    """Arrays to fill, and a call that gives the outputs end to end, in an array that it reuses."""

    def __init__(self, session: "Session") -> None:
        self._arrays = probe_file(session.setup.metadata, 1)
        self.codes, self.numbers, self.times, self.entries = (
            self._arrays.get(name, np.zeros((1, 0)))[0] for name in _STARTS
        )
        self._session, self._run = session, None
        if kernel := session.row_kernel:
            self._run, [self._output] = kernel.bound([*session.feeds(self._arrays).values()])

    def __call__(self) -> np.ndarray:
        if self._run and not self._run():
            return self._output
        return self._session(self._arrays).reshape(-1)


class Session:
    """From encoded rows, and any entries, to one output; or to several, side by side.

    A named device starts at once. Under "auto", CUDA starts only when it is needed, because a
    process that is forked after that cannot use it. Such a process then scores on the CPU.
    """

    def __init__(self, model: onnx.ModelProto, outputs: Sequence[str], setup: Setup) -> None:
        # The Runtime runs every node whatever is asked of it, and encodes text slower than we do.
        self._part, self.setup = prune(model, outputs, _STARTS), setup
        self._names = [value.name for value in self._part.graph.input]
        self._is_flat = [len(v.type.tensor_type.shape.dim) for v in self._part.graph.output] == [1]
        self._own, self._turn = threading.local(), threading.RLock()
        self._n_rows, self._has_compiled = 0, False
        self._may_start_gpu, self._why_no_gpu = setup.device == "auto", ""
        self.kernel: Kernel | None = None
        self._gpu: GpuEngine | None = None
        if setup.device == "webgpu":
            self._gpu = self._open_webgpu(prune(model, outputs, (CODES, NUMBERS)))
        elif setup.device == "cuda":
            self._gpu = self._open_cuda()
        else:
            _ = self._on_cpu

    def __call__(self, arrays: Arrays) -> np.ndarray:
        feeds = self.feeds(arrays)
        if gpu := self._gpu_for(len(arrays[CODES])):
            found = gpu(feeds)
        elif self.kernel and (compiled := self.kernel(*feeds.values())) is not None:
            found = compiled
        else:
            found = side_by_side(self._on_cpu(feeds))
        return found[:, 0] if self._is_flat else found

    def run(self, rows: Encoded) -> np.ndarray:
        """Return the outputs for any number of rows, in chunks that suit the engine."""
        if gpu := self._gpu_for(len(rows.codes)):
            size = chunk_rows(gpu.chunk_bytes, self.setup.metadata)
        elif self.kernel:
            size = _COMPILED_CHUNK_ROWS
        else:
            size = chunk_rows(_CPU_CHUNK_BYTES, self.setup.metadata)
        chunks = (rows.take(slice(at, at + size)) for at in range(0, len(rows.codes) or 1, size))
        found = [self({CODES: chunk.codes, MEASURES: chunk.numbers}) for chunk in chunks]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def feeds(self, arrays: Arrays) -> Arrays:
        """Return those of the arrays that this part of the graph takes, in its order."""
        return {name: arrays[name] for name in self._names}

    def expect(self, n_rows: int) -> None:
        """Prepare for a table: start the GPU or compile, once enough rows have come to repay it."""
        with self._turn:
            self._n_rows += max(n_rows, _ROWS_OF_A_CALL)
            if self._n_rows < _ROWS_TO_COMPILE:
                return
            if n_rows >= _LEAST_GPU_ROWS:
                self.start_gpu()
            if not self._has_compiled and not self._gpu_for(n_rows):
                self.kernel = self._faster(self._compiled(for_batches=True))
                self._has_compiled = True

    def start_gpu(self) -> bool:
        """Under "auto", try CUDA if that has not been done. Return whether a GPU is in use."""
        with self._turn:
            if self._may_start_gpu and has_driver():
                try:
                    self._gpu = self._open_cuda()
                except NoGpuError as error:
                    self._why_no_gpu = str(error).rstrip(".")
            self._may_start_gpu = False
        return self._usable_gpu() is not None

    @property
    def batch_engine(self) -> str:
        """The name of what scores large batches so far, and why any GPU was passed over."""
        if gpu := self._usable_gpu():
            return gpu.name
        name = "compiled" if self.kernel else "onnxruntime"
        return f"{name} (no GPU: {self._why_no_gpu})" if self._why_no_gpu else name

    @property
    def record_engine(self) -> str:
        """The name of what scores single rows."""
        if gpu := self._gpu_for(1):
            return gpu.name
        return "compiled" if self.row_kernel else "onnxruntime"

    def one_row(self) -> OneRow:
        """Return this thread's own `OneRow`."""
        if (row := getattr(self._own, "row", None)) is None:
            row = self._own.row = OneRow(self)
        return row

    @cached_property
    def row_kernel(self) -> Kernel | None:
        return None if self._gpu_for(1) else self._compiled(for_batches=False)

    @cached_property
    def _on_cpu(self) -> Callable[[Arrays], list[np.ndarray]]:
        return partial(open_on_cpu(self._part.SerializeToString()).run, None)

    def _gpu_for(self, n_rows: int) -> GpuEngine | None:
        """Return the GPU's engine if it should score a batch of this size."""
        if 0 < n_rows <= self.setup.small_gpu_rows:
            self.start_gpu()
        elif not n_rows or (self.setup.device == "auto" and n_rows < _LEAST_GPU_ROWS):
            return None
        return self._usable_gpu()

    def _usable_gpu(self) -> GpuEngine | None:
        if self._gpu and self._gpu.is_inherited:
            if self.setup.device != "auto":
                refuse_if_inherited(self._gpu)
            self._why_no_gpu = "this process was forked after CUDA had started"
            return None
        return self._gpu

    def _open_cuda(self) -> GpuEngine:
        return open_on_cuda(self._part, self._check, compiles=self.setup.compiles)

    def _open_webgpu(self, float32_part: onnx.ModelProto) -> GpuEngine:
        reductions = self.setup.metadata.reductions
        if reductions is None:
            raise NoGpuError(
                "WebGPU has no float64, which this file uses. Export the detector again with "
                "inputs='float32', or with --inputs float32 on the command line."
            )
        engine = WebGpuEngine(float32_part, reductions)
        self._check(engine)
        return engine

    def _check(self, engine: GpuEngine) -> None:
        check_on_gpu(engine, self._part, self._probes(GPU_PROBE_ROWS))

    def _compiled(self, *, for_batches: bool) -> Kernel | None:
        """Compile the graph for the CPU. Return None unless that gives what the Runtime does."""
        if not self.setup.compiles:
            return None
        try:
            kernel = Kernel(self._part.graph, for_batches=for_batches)
        except UnsupportedError:
            return None
        try:
            feeds = self._probes(_ROWS_TO_CHECK)
            wanted, found = side_by_side(self._on_cpu(feeds)), kernel(*feeds.values())
        except Exception:  # The Runtime's errors share no narrower class. It will raise them again.
            return None
        return None if found is None or count_wrong_rows(found, wanted) else kernel

    def _faster(self, kernel: Kernel | None) -> Kernel | None:
        """The Runtime walks deep trees sooner, and on some processors multiplies sooner."""
        if not kernel:
            return None
        feeds = self._probes(_ROWS_TO_RACE)
        ways = partial(kernel, *feeds.values()), partial(self._on_cpu, feeds)
        ours, theirs = (min(repeat(way, number=1, repeat=3)) for way in ways)
        return kernel if ours < theirs else None

    def _probes(self, n_rows: int) -> Arrays:
        return self.feeds(probe_file(self.setup.metadata, n_rows))


def chunk_rows(n_bytes: int, metadata: Metadata) -> int:
    """Return how many rows keep a graph's widest tensor within so many bytes."""
    return max(_LEAST_CHUNK_ROWS, n_bytes // max(metadata.row_bytes, 1))


def refuse_if_inherited(engine: GpuEngine) -> None:
    """Raise if a forked process is about to use its parent's GPU, which would fail or hang."""
    if engine.is_inherited:
        raise NoGpuError(
            "This process was forked after the GPU had started, and cannot use it. Open the file "
            "in each worker after the fork, or start the workers with 'spawn'."
        )
