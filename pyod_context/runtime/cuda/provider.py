"""Run a graph through ONNX Runtime's CUDA provider, or say why that cannot be done."""

import io
from contextlib import redirect_stdout
from importlib.metadata import packages_distributions

import numpy as np
import onnx
import onnxruntime as ort

from pyod_context.runtime.engines import Arrays, GpuEngine, NoGpuError, as_no_gpu, side_by_side
from pyod_context.runtime.options import CPU, UNDOING, session_options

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
