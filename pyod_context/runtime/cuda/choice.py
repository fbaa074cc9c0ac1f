"""Choose the engine for a graph on an NVIDIA GPU: our own kernel, or else ONNX Runtime."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import onnx

from pyod_context.runtime.cuda.kernel import CudaKernel
from pyod_context.runtime.cuda.provider import CudaProvider
from pyod_context.runtime.engines import GpuEngine, NoGpuError
from pyod_context.runtime.native.plan import UnsupportedError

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
