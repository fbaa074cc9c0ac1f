"""The two engines that run a graph on an NVIDIA GPU, and the choice between them.

`CudaKernel` launches our compiler's kernel through NVIDIA's cuda-core, which needs only the driver.
`CudaProvider` uses ONNX Runtime's CUDA provider, and serves the graphs that the compiler cannot.
`sessions.py` and `device_arrays.py` call `open_on_cuda`, which tries them in that order.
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
from pyod_context.runtime.engines import Arrays, GpuEngine, NoGpuError, as_no_gpu
from pyod_context.runtime.onnx_runtime import (
    CPU,
    DISABLED_OPTIMIZERS,
    session_options,
    side_by_side,
)
from pyod_context.runtime.pruning import row_templates

CUDA = "CUDAExecutionProvider"

_CPU_ONLY_OPERATORS = {"TreeEnsembleRegressor", "CumSum"}
"""The ONNX operators for which `CudaProvider` refuses a graph.

ONNX Runtime has no CUDA kernel for trees, and would quietly run them on one CPU thread. Its CUDA
kernel for CumSum takes quadratic time.
"""

_THREADS_PER_BLOCK = 128
"""The size of a CUDA thread block.

Each thread uses over a hundred registers, so small blocks fill a multiprocessor more evenly.
"""


class CudaKernel(GpuEngine):
    """An engine that runs a whole graph as one compiled kernel, on the first visible GPU.

    Each call borrows its own CUDA stream and pinned buffers. So when several threads call it, one
    call's copies overlap with another's kernel.

    Raises `UnsupportedError` if the compiler cannot take the graph, and `NoGpuError` if CUDA fails.
    """

    name = "cuda kernel"
    chunk_bytes = 2**30  # Large, since only the inputs and the output are held for all rows.

    def __init__(
        self, graph: onnx.GraphProto, rows_per_thread: int = targets.ROWS_PER_THREAD
    ) -> None:
        super().__init__()
        self._input_names = [*row_templates(graph.input)]
        self._rows_per_block = rows_per_thread * _THREADS_PER_BLOCK
        self._idle = deque[_Staging]()
        with as_no_gpu("CUDA could not start"):
            from cuda import core  # Imported late, since that is slow and only a GPU needs it.

            self._core = core
            self._device = core.Device(0)
        program = targets.write_kernel(graph, rows_per_thread)
        self._output_width = program.output_width
        with as_no_gpu("CUDA could not load the kernel"), self._as_current_device():
            code = core.ObjectCode.from_ptx(targets.to_ptx(program.text).encode())
            self._kernel = code.get_kernel(targets.KERNEL_NAME)
            self._stream = self._device.create_stream()
            constants = _MirroredBuffer(core, self._device, self._stream, program.constants.nbytes)
            constants.upload(program.constants)
            self._stream.sync()
            self._constants = constants.on_card

    def __call__(self, feeds: Arrays) -> np.ndarray:
        inputs = [feeds[name] for name in self._input_names]
        output = np.empty((len(inputs[0]), self._output_width))
        with self._as_current_device():
            staging = self._borrow([array.nbytes for array in (*inputs, output)])
            for buffer, array in zip(staging.buffers, inputs, strict=False):
                buffer.upload(array)
            on_card = [buffer.on_card for buffer in staging.buffers]
            self._launch(staging.stream, on_card, len(output))
            staging.buffers[-1].download(output)
        self._idle.append(staging)
        return output

    def run_on_card(self, rows_address: int, scores_address: int, n_rows: int) -> None:
        """Score a float64 matrix that is on the card, into a float64 vector there."""
        with self._as_current_device():
            self._device.sync()  # Another library may still be writing the rows, on its own stream.
            self._launch(self._stream, [*map(np.uintp, (rows_address, scores_address))], n_rows)
            self._stream.sync()

    def _launch(self, stream: Any, arrays: Sequence[Any], n_rows: int) -> None:
        """Queue the kernel on a stream. `arrays` are the inputs and the output, on the GPU."""
        n_blocks = math.ceil(n_rows / self._rows_per_block)
        config = self._core.LaunchConfig(grid=n_blocks, block=_THREADS_PER_BLOCK)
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
    def _as_current_device(self) -> Iterator[None]:
        """Make our GPU this thread's current device, and restore the previous one afterwards."""
        previous = self._core.Device()
        self._device.set_current()
        try:
            yield
        finally:
            if previous.device_id != self._device.device_id:
                previous.set_current()


class _Staging:
    """A CUDA stream, and a buffer for each input and for the output, for one kernel launch.

    Pinning memory takes milliseconds, so these are reused, with sizes rounded up to powers of two.
    """

    def __init__(self, core: Any, device: Any, sizes: Sequence[int]) -> None:
        self.stream = device.create_stream()
        self.buffers = [
            _MirroredBuffer(core, device, self.stream, 1 << n.bit_length()) for n in sizes
        ]

    def has_room(self, sizes: Sequence[int]) -> bool:
        pairs = zip(self.buffers, sizes, strict=True)
        return all(buffer.on_card.size >= size for buffer, size in pairs)


class _MirroredBuffer:
    """A GPU buffer, paired with pinned host memory so that copies can be asynchronous."""

    def __init__(self, core: Any, device: Any, stream: Any, n_bytes: int) -> None:
        self._core = core
        self._stream = stream
        n_bytes = max(n_bytes, 1)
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
        """Return the start of the pinned memory, viewed with an array's type and shape."""
        return self._bytes[: array.nbytes].view(array.dtype).reshape(array.shape)

    def _copy(self, source: Any, target: Any, n_bytes: int) -> None:
        """Queue a copy of the first `n_bytes`, through views, as cuda-core needs equal sizes."""
        if n_bytes:
            source_view = self._core.Buffer.from_handle(int(source.handle), n_bytes)
            target_view = self._core.Buffer.from_handle(int(target.handle), n_bytes)
            target_view.copy_from(source_view, stream=self._stream)


class CudaProvider(GpuEngine):
    """An engine that runs a graph on ONNX Runtime's CUDA provider, with a kernel for each node.

    It needs CUDA's libraries and cuDNN, and raises `NoGpuError` if it cannot start.
    """

    name = "onnxruntime on cuda"
    chunk_bytes = 2**28

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        if _CPU_ONLY_OPERATORS & {node.op_type for node in model.graph.node}:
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
                disabled_optimizers=DISABLED_OPTIMIZERS,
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
    """Return whether NVIDIA's driver is installed. CUDA is not started, so a fork stays safe."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def open_on_cuda(
    model: onnx.ModelProto, check: Callable[[GpuEngine], None], *, compiles: bool
) -> CudaEngine:
    """Return our own kernel if it starts and passes `check`, or else ONNX Runtime's provider.

    `check` raises `NoGpuError` for an engine that scores wrongly, as this function does if neither
    engine works. The provider's name is extended with the reason why there is no kernel.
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
