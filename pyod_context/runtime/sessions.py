"""ONNX Runtime sessions for the CPU and for CUDA."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import packages_distributions

import numpy as np
import onnx
import onnxruntime as ort

from pyod_context.arrays.pruning import prune
from pyod_context.runtime.format import CODES, MEASURES
from pyod_context.table.schema import Encoded

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ONLY_FATAL = 4
"""The Runtime's log level. Its lesser messages repeat the errors that it raises."""

_UNDOING = ["TransposeOptimizer"]
"""It saves a transposition at any price, and so turns back what `export/layout.py` has turned."""

_NOT_FOR_CUDA = {"TreeEnsembleRegressor", "CumSum"}
"""The first has no kernel, and would quietly run on one thread. The second's is quadratic."""


class NoCudaError(RuntimeError):
    """CUDA was asked for and cannot be used."""


class Session:
    """The part of a graph that leads from encoded rows to one output."""

    def __init__(self, model: onnx.ModelProto, output: str, device: str) -> None:
        # The Runtime runs every node whatever is asked of it, and encodes text slower than we do.
        graph = prune(model.graph, [output], [CODES, MEASURES])
        part = onnx.helper.make_model(
            graph, opset_imports=model.opset_import, ir_version=model.ir_version
        )
        self._outputs = [output]
        self._device = device
        self._inputs = [(v.name, 0 if v.name == CODES else 1) for v in part.graph.input]
        if device == "cuda" and _NOT_FOR_CUDA & {node.op_type for node in graph.node}:
            raise NoCudaError(
                "This file's trees or per-context models are in a form for the CPU. For a GPU, "
                "export the detector again with inputs='encoded'."
            )
        self._session = open_session(part.SerializeToString(), device)
        self._options = ort.RunOptions()
        if device == "cuda":
            self._try_a_row(graph)

    def __call__(self, rows: Encoded) -> np.ndarray:
        feeds = {name: rows[place] for name, place in self._inputs}
        if self._device == "cpu":
            return self._session.run(self._outputs, feeds, self._options)[0]
        return self._run_bound(feeds)

    def _try_a_row(self, graph: onnx.GraphProto) -> None:
        """A session opens on a card that the wheel has no kernels for, and without cuDNN."""
        widths = {v.name: v.type.tensor_type.shape.dim[1].dim_value for v in graph.input}
        codes, numbers = (np.zeros((1, widths.get(name, 0))) for name in (CODES, MEASURES))
        with _as_no_cuda("failed on a first row"):
            self(Encoded(codes.astype(np.int32), numbers))

    def _run_bound(self, feeds: Mapping[str, np.ndarray]) -> np.ndarray:
        """One copy to the GPU for each input, and one back. A binding serves one call only."""
        binding = self._session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(self._outputs[0], "cuda")
        self._session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]


def open_session(content: bytes, device: str) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    # Callers run cache-sized chunks side by side, which beats splitting each small operator.
    options.intra_op_num_threads = 1
    if device == "cpu":
        return ort.InferenceSession(content, options, [CPU], disabled_optimizers=_UNDOING)
    _load_cuda()
    # TF32 keeps ten bits of each product, which is enough to flip labels.
    providers = [(CUDA, {"use_tf32": "0"}), CPU]
    with _as_no_cuda("could not start"):
        # Its own fallback to the CPU would print to standard output.
        session = ort.InferenceSession(content, options, providers, enable_fallback=0)
    if CUDA not in session.get_providers():
        raise NoCudaError(
            f"ONNX Runtime {ort.__version__} could not load CUDA's libraries. Install them with "
            "pip install 'onnxruntime-gpu[cuda,cudnn]'; from 1.27 it needs a CUDA 13 driver."
        )
    session.disable_fallback()
    return session


@contextmanager
def _as_no_cuda(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Runtime's errors share no narrower class.
        raise NoCudaError(
            f"CUDA {what} in ONNX Runtime {ort.__version__}: {error} Check that this wheel has "
            "kernels for the card, or use device='cpu'."
        ) from error


def _load_cuda() -> None:
    """Raise the reason why CUDA cannot start, where it is known without trying."""
    if not _has_gpu():
        raise NoCudaError(
            "No NVIDIA GPU with a driver was found. Check nvidia-smi, or use device='cpu'."
        )
    if CUDA not in ort.get_available_providers():
        installed = sorted(set(packages_distributions().get("onnxruntime", [])))
        raise NoCudaError(
            f"This ONNX Runtime has no CUDA support (installed: {', '.join(installed)}). The "
            "packages onnxruntime and onnxruntime-gpu overwrite each other: uninstall both, then "
            "install onnxruntime-gpu."
        )
    if hasattr(ort, "preload_dlls"):  # From 1.21.
        ort.preload_dlls()


def _has_gpu() -> bool:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False
