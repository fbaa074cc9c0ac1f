"""Launch a graph's compiled kernel through NVIDIA's cuda-core, which needs only the driver.

Run a graph through ONNX Runtime's CUDA provider, or say why that cannot be done.

Choose the engine for a graph on an NVIDIA GPU: our own kernel, or else ONNX Runtime.
"""

import ctypes
import io
import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache
from importlib.metadata import packages_distributions
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime as ort

from pyod_context.runtime.compiler import targets
from pyod_context.runtime.compiler.plan import UnsupportedError
from pyod_context.runtime.engines import (
    CPU,
    UNDOING,
    Arrays,
    GpuEngine,
    NoGpuError,
    as_no_gpu,
    session_options,
    side_by_side,
)
from pyod_context.runtime.pruning import without_rows

_THREADS_IN_A_BLOCK = 128
"""Each thread uses over a hundred registers, so small blocks fill a multiprocessor more evenly."""


class CudaKernel(GpuEngine):
    """One kernel for a whole graph, on the first visible card.

    Each call borrows a stream and pinned buffers of its own. So with calls from several threads,
    one's copies overlap with another's kernel.

    Raises `UnsupportedError` if the compiler cannot take the graph, and `NoGpuError` if CUDA fails.
    """

    name = "cuda kernel"
    chunk_bytes = 2**30  # The kernel holds no tensor of all rows but its inputs and its output.

    def __init__(
        self, graph: onnx.GraphProto, rows_per_thread: int = targets.ROWS_PER_THREAD
    ) -> None:
        super().__init__()
        self._input_names = [*without_rows(graph.input)]
        self._rows_per_block = rows_per_thread * _THREADS_IN_A_BLOCK
        self._idle = deque[_Staging]()
        with as_no_gpu("CUDA could not start"):
            from cuda import core  # Importing it takes time that only a GPU repays.

            self._core, self._device = core, core.Device(0)
        program = targets.write_kernel(graph, rows_per_thread)
        self._output_width = program.output_width
        with as_no_gpu("CUDA could not load the kernel"), self._current():
            code = core.ObjectCode.from_ptx(targets.to_ptx(program.text).encode())
            self._kernel = code.get_kernel(targets.KERNEL_NAME)
            self._stream = self._device.create_stream()
            constants = _Mirror(core, self._device, self._stream, program.constants.nbytes)
            constants.upload(program.constants)
            self._stream.sync()
            self._constants = constants.on_card

    def __call__(self, feeds: Arrays) -> np.ndarray:
        inputs = [feeds[name] for name in self._input_names]
        output = np.empty((len(inputs[0]), self._output_width))
        with self._current():
            staging = self._borrow([array.nbytes for array in (*inputs, output)])
            for mirror, array in zip(staging.mirrors, inputs, strict=False):
                mirror.upload(array)
            self._launch(staging.stream, [m.on_card for m in staging.mirrors], len(output))
            staging.mirrors[-1].download(output)
        self._idle.append(staging)
        return output

    def run_on_card(self, rows_address: int, scores_address: int, n_rows: int) -> None:
        """Score a float64 matrix that is on the card, into a float64 vector there."""
        with self._current():
            self._device.sync()  # Another library may still be writing the rows, on its own stream.
            self._launch(self._stream, [*map(np.uintp, (rows_address, scores_address))], n_rows)
            self._stream.sync()

    def _launch(self, stream: Any, arrays: Sequence[Any], n_rows: int) -> None:
        n_blocks = math.ceil(n_rows / self._rows_per_block)
        config = self._core.LaunchConfig(grid=n_blocks, block=_THREADS_IN_A_BLOCK)
        self._core.launch(stream, config, self._kernel, self._constants, *arrays, np.int64(n_rows))

    def _borrow(self, sizes: Sequence[int]) -> "_Staging":
        """Take idle buffers that have room for arrays of these sizes in bytes, or make some."""
        try:
            staging = self._idle.pop()
            if staging.has_room(sizes):
                return staging
        except IndexError:
            pass
        return _Staging(self._core, self._device, sizes)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make our card this thread's current one, and give back any other that it was using."""
        previous = self._core.Device()
        self._device.set_current()
        try:
            yield
        finally:
            if previous.device_id != self._device.device_id:
                previous.set_current()


class _Staging:
    """A stream, and a `_Mirror` for each input and for the output.

    Pinning memory takes milliseconds, so these are kept, and their sizes are powers of two.
    """

    def __init__(self, core: Any, device: Any, sizes: Sequence[int]) -> None:
        self.stream = device.create_stream()
        self.mirrors = [_Mirror(core, device, self.stream, 1 << n.bit_length()) for n in sizes]

    def has_room(self, sizes: Sequence[int]) -> bool:
        return all(m.on_card.size >= size for m, size in zip(self.mirrors, sizes, strict=True))


class _Mirror:
    """A buffer on the card, and one in pinned host memory, which the card copies by itself."""

    def __init__(self, core: Any, device: Any, stream: Any, n_bytes: int) -> None:
        self._core, self._stream, n_bytes = core, stream, max(n_bytes, 1)
        self.on_card = device.allocate(n_bytes, stream=stream)
        self._pinned = core.LegacyPinnedMemoryResource().allocate(n_bytes, stream=stream)
        self._bytes = np.asarray((ctypes.c_byte * n_bytes).from_address(int(self._pinned.handle)))

    def upload(self, array: np.ndarray) -> None:
        """Start to copy an array to the card, in row order."""
        self._view_like(array)[:] = array
        self._copy(self._pinned, self.on_card, array.nbytes)

    def download(self, array: np.ndarray) -> None:
        """Wait for the stream's work, and fill an array from the card."""
        self._copy(self.on_card, self._pinned, array.nbytes)
        self._stream.sync()
        array[:] = self._view_like(array)

    def _view_like(self, array: np.ndarray) -> np.ndarray:
        return self._bytes[: array.nbytes].view(array.dtype).reshape(array.shape)

    def _copy(self, source: Any, target: Any, n_bytes: int) -> None:
        """Queue a copy of the first bytes. cuda-core copies only between buffers of equal size."""
        if n_bytes:
            source, target = (
                self._core.Buffer.from_handle(int(whole.handle), n_bytes)
                for whole in (source, target)
            )
            target.copy_from(source, stream=self._stream)


CUDA = "CUDAExecutionProvider"

_NOT_FOR_CUDA = {"TreeEnsembleRegressor", "CumSum"}
"""The first has no kernel, and would quietly run on one thread. The second's is quadratic."""


class CudaProvider(GpuEngine):
    """A session that launches a kernel for each node. It needs CUDA's libraries and cuDNN."""

    name = "onnxruntime on cuda"
    chunk_bytes = 2**28

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        if _NOT_FOR_CUDA & {node.op_type for node in model.graph.node}:
            raise NoGpuError(
                "This file's trees or per-context models are in a form for the CPU. For a GPU, "
                "export the detector again with inputs='encoded'."
            )
        _load_libraries()
        # TF32 keeps ten bits of each product, which is enough to flip labels.
        providers = [(CUDA, {"use_tf32": "0"}), CPU]
        cure = "Check that this wheel has kernels for the card, or use device='cpu'."
        with as_no_gpu(f"CUDA could not start in ONNX Runtime {ort.__version__}", cure):
            self._session = ort.InferenceSession(
                model.SerializeToString(),
                session_options(),
                providers,
                disabled_optimizers=UNDOING,
                enable_fallback=0,  # Its own fallback to the CPU would print to standard output.
            )
        if CUDA not in self._session.get_providers():
            raise NoGpuError(
                f"ONNX Runtime {ort.__version__} could not load CUDA's libraries. Install them "
                "with pip install 'onnxruntime-gpu[cuda,cudnn]'; from 1.27 it needs a CUDA 13 "
                "driver."
            )
        self._session.disable_fallback()

    def __call__(self, feeds: Arrays) -> np.ndarray:
        return side_by_side(self._session.run(None, dict(feeds)))

    def run_on_card(self, rows_address: int, scores_address: int, n_rows: int) -> None:
        """Score a float64 matrix that is on the card, into a float64 vector there."""
        [rows], [scores] = self._session.get_inputs(), self._session.get_outputs()
        binding = self._session.io_binding()
        binding.bind_input(rows.name, "cuda", 0, np.float64, (n_rows, rows.shape[1]), rows_address)
        binding.bind_output(scores.name, "cuda", 0, np.float64, (n_rows,), scores_address)
        binding.synchronize_inputs()  # Another library may still be writing them, on its stream.
        self._session.run_with_iobinding(binding)


def _load_libraries() -> None:
    """Load CUDA's libraries from their wheels. Raise if this Runtime has no CUDA provider."""
    if CUDA not in ort.get_available_providers():
        installed = sorted(set(packages_distributions().get("onnxruntime", [])))
        raise NoGpuError(
            f"This ONNX Runtime has no CUDA support (installed: {', '.join(installed)}). The "
            "packages onnxruntime and onnxruntime-gpu overwrite each other: uninstall both, then "
            "install onnxruntime-gpu."
        )
    if hasattr(ort, "preload_dlls"):  # From 1.21.
        # It prints each missing library to standard output, where scores may be going.
        with redirect_stdout(io.StringIO()):
            ort.preload_dlls()


CudaEngine: TypeAlias = CudaKernel | CudaProvider


@cache
def has_driver() -> bool:
    """Whether NVIDIA's driver is installed. This does not start CUDA, so a fork stays safe."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def open_on_cuda(
    model: onnx.ModelProto, check: Callable[[GpuEngine], None], *, compiles: bool
) -> CudaEngine:
    """Return the first engine that starts and passes `check`, which raises `NoGpuError`.

    If that is ONNX Runtime, its name says why there is no kernel.
    """
    if not has_driver():
        raise NoGpuError(
            "No NVIDIA GPU with a driver was found. Check nvidia-smi, or use device='cpu'."
        )
    why_no_kernel = "compile=False"
    if compiles:
        try:
            kernel = CudaKernel(model.graph)
            check(kernel)
            return kernel
        except (UnsupportedError, NoGpuError) as error:
            why_no_kernel = str(error).rstrip(".")
    try:
        provider = CudaProvider(model)
        check(provider)
    except NoGpuError as error:
        raise NoGpuError(f"Our own kernel cannot serve ({why_no_kernel}). {error}") from error
    provider.name += f" (no kernel: {why_no_kernel})"
    return provider
