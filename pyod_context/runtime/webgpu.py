"""Run a float32 graph on any maker's GPU, through ONNX Runtime's WebGPU provider.

`sessions.Session` opens a `WebGpuEngine` for `device="webgpu"`.
"""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from pyod_context.runtime.engines import Arrays, GpuEngine, NoGpuError, as_no_gpu
from pyod_context.runtime.format import MEASURES, NUMBERS
from pyod_context.runtime.onnx_runtime import session_options, side_by_side
from pyod_context.runtime.reductions import Reduction, reduce_numbers

_PROVIDER_OPTIONS = {"enableInt64": "1"}
"""The WebGPU provider's options. int64 is for TopK's indices of a row's nearest neighbours."""

_DEVICE_LOCK = threading.Lock()
"""The lock on the process's one WebGPU device, which serves one thread at a time."""


class WebGpuEngine(GpuEngine):
    """An engine that reduces the numbers to float32 on the CPU, and runs every node on the GPU."""

    name = "onnxruntime on webgpu"
    chunk_bytes = 2**25  # WebGPU promises buffers of 128 MiB, and a graph holds several at once.

    def __init__(self, model: onnx.ModelProto, reductions: Sequence[Reduction]) -> None:
        super().__init__()
        self._reductions = reductions
        self._input_names = [value.name for value in model.graph.input]
        options = session_options()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        with _DEVICE_LOCK, as_no_gpu("WebGPU cannot run this graph", "Use device='cpu'."):
            options.add_provider_for_devices([_find_device()], _PROVIDER_OPTIONS)
            self._session = ort.InferenceSession(
                model.SerializeToString(), options, enable_fallback=0
            )

    def __call__(self, feeds: Arrays) -> np.ndarray:
        inputs = dict(feeds)
        if NUMBERS in self._input_names:
            inputs[NUMBERS] = reduce_numbers(self._reductions, feeds[MEASURES])
        with _DEVICE_LOCK:
            outputs = self._session.run(None, {name: inputs[name] for name in self._input_names})
        return side_by_side(outputs)


def _find_device() -> Any:
    """Return the WebGPU provider's first device, or raise `NoGpuError`."""
    provider = _register_provider()
    for device in ort.get_ep_devices():
        if device.ep_name == provider:
            return device
    raise NoGpuError(
        "WebGPU found no GPU. Update the graphics driver, and on Linux install the Vulkan loader "
        "(libvulkan1); or use device='cpu'."
    )


@cache
def _register_provider() -> str:
    """Load the WebGPU provider's plugin into ONNX Runtime, and return the provider's name."""
    cure = "Install the package's webgpu extra, which needs ONNX Runtime 1.24.4 or later."
    with as_no_gpu("The WebGPU provider could not be loaded", cure):
        import onnxruntime_ep_webgpu as plugin  # It is optional.

        name = plugin.get_ep_name()
        # The program may have loaded it already, for a model of its own.
        if all(device.ep_name != name for device in ort.get_ep_devices()):
            ort.register_execution_provider_library(
                "pyod_context_webgpu", plugin.get_library_path()
            )
    return name
