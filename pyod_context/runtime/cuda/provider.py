"""Open a session on CUDA, or say why that cannot be done."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import packages_distributions

import onnx
import onnxruntime as ort

from pyod_context.runtime.cuda import driver
from pyod_context.runtime.options import CPU, UNDOING, session_options

CUDA = "CUDAExecutionProvider"

_NOT_FOR_CUDA = {"TreeEnsembleRegressor", "CumSum"}
"""The first has no kernel, and would quietly run on one thread. The second's is quadratic."""


class NoCudaError(RuntimeError):
    """CUDA was asked for and cannot be used."""


def open_on_cuda(model: onnx.ModelProto, **options: str) -> ort.InferenceSession:
    if _NOT_FOR_CUDA & {node.op_type for node in model.graph.node}:
        raise NoCudaError(
            "This file's trees or per-context models are in a form for the CPU. For a GPU, "
            "export the detector again with inputs='encoded'."
        )
    _load_cuda()
    # TF32 keeps ten bits of each product, which is enough to flip labels.
    providers = [(CUDA, {"use_tf32": "0", **options}), CPU]
    with as_no_cuda("could not start"):
        session = ort.InferenceSession(
            model.SerializeToString(),
            session_options(),
            providers,
            disabled_optimizers=UNDOING,
            enable_fallback=0,  # Its own fallback to the CPU would print to standard output.
        )
    if CUDA not in session.get_providers():
        raise NoCudaError(
            f"ONNX Runtime {ort.__version__} could not load CUDA's libraries. Install them with "
            "pip install 'onnxruntime-gpu[cuda,cudnn]'; from 1.27 it needs a CUDA 13 driver."
        )
    session.disable_fallback()
    return session


@contextmanager
def as_no_cuda(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Runtime's errors share no narrower class.
        raise NoCudaError(
            f"CUDA {what} in ONNX Runtime {ort.__version__}: {error} Check that this wheel has "
            "kernels for the card, or use device='cpu'."
        ) from error


def _load_cuda() -> None:
    """Raise the reason why CUDA cannot start, where it is known without trying."""
    if not driver.has_gpu():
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
