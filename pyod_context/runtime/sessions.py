"""Run part of an exported graph on the engine that suits each batch.

`OnnxDetector` keeps one `Session` for each set of outputs that it needs. On the CPU, a session uses
ONNX Runtime or machine code from our compiler. On a GPU it uses a `GpuEngine`.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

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
    probe_file,
)
from pyod_context.runtime.format import CODES, ENTRIES, MEASURES, NUMBERS, TIMES, Metadata
from pyod_context.runtime.onnx_runtime import open_on_cpu, side_by_side
from pyod_context.runtime.pruning import prune
from pyod_context.runtime.webgpu import WebGpuEngine
from pyod_context.tables.schema import Encoded

_INPUT_NAMES = (CODES, MEASURES, TIMES, ENTRIES)
"""The names of the tensors that a session takes as inputs: encoded rows, and history inputs."""

_MIN_GPU_ROWS = 2**10
"""The smallest batch that the device "auto" sends to a GPU by default.

A smaller one would not repay the transfer. This is an estimate, not a measurement.
"""

ROWS_TO_COMPILE = 2**16
"""The number of rows after which a session starts the GPU, or compiles a wide model for batches.

Machine code saves about as much time on this many rows as the compiler takes.
"""

_WIDE_ROW_BYTES = 2**12
"""The size of one row in the widest tensor of a wide model.

A narrower model takes about as long to compile, but saves proportionately less time on each row.
"""

_MAX_NARROWNESS = 8
"""The most rows of a narrow model that count as one of a wide model."""

_CALL_OVERHEAD_ROWS = 2**8
"""The fewest rows that a batch counts as, so that a caller of many small batches compiles too."""

_ROWS_TO_CHECK = 64
"""The number of synthetic rows on which compiled code must agree with ONNX Runtime."""

_CPU_CHUNK_BYTES = 2**20
"""The target size of the widest tensor in one call to ONNX Runtime, to fit a core's cache."""

_COMPILED_CHUNK_ROWS = 2**12
"""The rows in one call to compiled code. Only their inputs need to fit the cache."""

_MIN_CHUNK_ROWS = 16
"""The smallest chunk size, in rows. With fewer, call overhead outweighs the arithmetic."""


@dataclass(frozen=True)
class Setup:
    """A file's metadata, and the options that the user gave to `OnnxDetector`.

    `compiles` is the option `compile`, and `small_gpu_rows` is `cuda_graph_rows`: with the device
    "auto", a GPU gets batches of up to that many rows, as well as large ones.
    """

    metadata: Metadata
    device: str
    compiles: bool
    small_gpu_rows: int = 0


class OneRow:
    """Reusable buffers for scoring one row at a time, on one thread.

    Fill `codes` and `numbers` in place. A call then returns all outputs as one flat array, which
    the next call may overwrite.
    """

    def __init__(self, session: "Session") -> None:
        self._arrays = probe_file(session.setup.metadata, 1)
        self.codes, self.numbers = self._arrays[CODES][0], self._arrays[MEASURES][0]
        self._session = session
        self._run = None
        if kernel := session.row_kernel:
            inputs = list(session.feeds(self._arrays).values())
            self._run, [self._output] = kernel.bind(inputs)

    def __call__(self) -> np.ndarray:
        if self._run and not self._run():  # The kernel returns 0 on success.
            return self._output
        return self._session(self._arrays).reshape(-1)


class Session:
    """Computes some of a graph's outputs from encoded rows and any history inputs.

    Several outputs are returned side by side in one matrix. A device that the user named starts at
    once. Under "auto", CUDA starts only when it is needed, because a process that is forked after
    that cannot use it. Such a process then scores on the CPU.
    """

    def __init__(self, model: onnx.ModelProto, outputs: Sequence[str], setup: Setup) -> None:
        # Pruned, since ONNX Runtime runs every node whichever outputs are asked for, and since it
        # encodes text more slowly than we do.
        self._submodel = prune(model, outputs, _INPUT_NAMES)
        self.setup = setup
        self._input_names = [value.name for value in self._submodel.graph.input]
        ranks = [len(value.type.tensor_type.shape.dim) for value in self._submodel.graph.output]
        self._is_flat = ranks == [1]
        self._thread_local = threading.local()
        self._lock = threading.RLock()
        self._n_rows_seen = 0
        self._n_wide_rows_seen = 0
        self._has_tried_compiling = False
        self._may_start_gpu = setup.device == "auto"
        self._why_no_gpu = ""
        self.kernel: Kernel | None = None  # The compiled code for batches on the CPU.
        self._gpu: GpuEngine | None = None
        if setup.device == "webgpu":
            self._gpu = self._open_webgpu(prune(model, outputs, (CODES, NUMBERS)))
        elif setup.device == "cuda":
            self._gpu = self._open_cuda()
        else:
            _ = self._on_cpu  # Opened at once, so that a damaged graph fails here.

    def __call__(self, arrays: Arrays) -> np.ndarray:
        """Return the outputs for one chunk of inputs."""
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
        if len(rows.codes) <= size:
            return self({CODES: rows.codes, MEASURES: rows.numbers})
        chunks = (
            rows.take(slice(start, start + size)) for start in range(0, len(rows.codes), size)
        )
        return np.concatenate(
            [self({CODES: codes, MEASURES: numbers}) for codes, numbers in chunks]
        )

    def run_in_order(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return ONNX Runtime's outputs, side by side, for inputs in the order of `feeds`."""
        return side_by_side(self._on_cpu(dict(zip(self._input_names, inputs, strict=True))))

    def feeds(self, arrays: Arrays) -> Arrays:
        """Return the arrays that this session's subgraph takes as inputs, in input order."""
        return {name: arrays[name] for name in self._input_names}

    def expect(self, n_rows: int) -> None:
        """Count a coming batch's rows, and start the GPU or compile once the total is enough."""
        with self._lock:
            self._n_rows_seen += max(n_rows, _CALL_OVERHEAD_ROWS)
            n_wide_rows = n_rows // _narrowness(self.setup.metadata)
            self._n_wide_rows_seen += max(n_wide_rows, _CALL_OVERHEAD_ROWS)
            if self._n_rows_seen >= ROWS_TO_COMPILE and n_rows >= _MIN_GPU_ROWS:
                self.start_gpu()
            if self._n_wide_rows_seen >= ROWS_TO_COMPILE and not self._gpu_for(n_rows):
                self.compile_for_batches()

    def compile_for_batches(self) -> None:
        """Compile the graph for batches on the CPU, unless that has been tried."""
        with self._lock:
            if not self._has_tried_compiling:
                self.kernel = self._compiled(for_batches=True)
                self._has_tried_compiling = True

    def start_gpu(self) -> bool:
        """Under "auto", try CUDA if that has not been done. Return whether a GPU is in use."""
        with self._lock:
            if self._may_start_gpu and has_driver():
                try:
                    self._gpu = self._open_cuda()
                except NoGpuError as error:
                    self._why_no_gpu = str(error).rstrip(".")
            self._may_start_gpu = False
        return self._usable_gpu() is not None

    @property
    def batch_engine(self) -> str:
        """The name of the engine that now scores large batches, and why any GPU is unused."""
        if gpu := self._usable_gpu():
            return gpu.name
        name = "compiled" if self.kernel else "onnxruntime"
        return f"{name} (no GPU: {self._why_no_gpu})" if self._why_no_gpu else name

    @property
    def record_engine(self) -> str:
        """The name of the engine that scores single rows."""
        if gpu := self._gpu_for(1):
            return gpu.name
        return "compiled" if self.row_kernel else "onnxruntime"

    def one_row(self) -> OneRow:
        """Return this thread's own `OneRow`."""
        row = getattr(self._thread_local, "row", None)
        if row is None:
            row = self._thread_local.row = OneRow(self)
        return row

    @cached_property
    def row_kernel(self) -> Kernel | None:
        """The compiled code for single rows, or None if a GPU or ONNX Runtime scores them."""
        return None if self._gpu_for(1) else self._compiled(for_batches=False)

    @cached_property
    def _on_cpu(self) -> Callable[[Arrays], list[np.ndarray]]:
        return partial(open_on_cpu(self._submodel.SerializeToString()).run, None)

    def _gpu_for(self, n_rows: int) -> GpuEngine | None:
        """Return the GPU's engine if it should score a batch of this size."""
        if 0 < n_rows <= self.setup.small_gpu_rows:
            self.start_gpu()
        elif not n_rows or (self.setup.device == "auto" and n_rows < _MIN_GPU_ROWS):
            return None
        return self._usable_gpu()

    def _usable_gpu(self) -> GpuEngine | None:
        """Return the GPU's engine, if any. After a fork, return None under "auto", or raise."""
        if self._gpu and self._gpu.is_inherited:
            if self.setup.device != "auto":
                refuse_if_inherited(self._gpu)
            self._why_no_gpu = "this process was forked after CUDA had started"
            return None
        return self._gpu

    def _open_cuda(self) -> GpuEngine:
        return open_on_cuda(self._submodel, self._check, compiles=self.setup.compiles)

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
        check_on_gpu(engine, self._submodel, self._probes(GPU_PROBE_ROWS))

    def _compiled(self, *, for_batches: bool) -> Kernel | None:
        """Compile the graph for the CPU. Return None if that fails or ONNX Runtime disagrees."""
        if not self.setup.compiles:
            return None
        try:
            kernel = Kernel(self._submodel.graph, for_batches=for_batches)
        except UnsupportedError:
            return None
        try:
            feeds = self._probes(_ROWS_TO_CHECK)
            expected = side_by_side(self._on_cpu(feeds))
            found = kernel(*feeds.values())
        except Exception:  # The Runtime's errors share no narrower class. It will raise them again.
            return None
        return None if found is None or count_wrong_rows(found, expected) else kernel

    def _probes(self, n_rows: int) -> Arrays:
        return self.feeds(probe_file(self.setup.metadata, n_rows))


def _narrowness(metadata: Metadata) -> int:
    """Return on how many of this model's rows machine code saves as much as on one wide row.

    A plain PyOD model counts as wide, since its time goes to trees and searches, not to tensors.
    """
    if not metadata.description.expectations:
        return 1
    return min(max(_WIDE_ROW_BYTES // max(metadata.row_bytes, 1), 1), _MAX_NARROWNESS)


def chunk_rows(n_bytes: int, metadata: Metadata) -> int:
    """Return the rows in a chunk, so that the graph's widest tensor takes about `n_bytes`."""
    return max(_MIN_CHUNK_ROWS, n_bytes // max(metadata.row_bytes, 1))


def refuse_if_inherited(engine: GpuEngine) -> None:
    """Raise if a forked process is about to use its parent's GPU, which would fail or hang."""
    if engine.is_inherited:
        raise NoGpuError(
            "This process was forked after the GPU had started, and cannot use it. Open the file "
            "in each worker after the fork, or start the workers with 'spawn'."
        )
