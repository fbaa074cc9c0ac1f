"""CUDA's libraries without a card: memory is the host's, and kernels do nothing.

The Runtime's real CUDA provider loads against them. It then places nodes, binds buffers and
captures graphs by its own rules, though every score is rubbish.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort

SOURCE = Path(__file__).with_suffix(".c")
OUR_CALLS = {
    "cuInit",
    "cuDeviceGet",
    "cuDevicePrimaryCtxRetain",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
}


class OnCard(np.ndarray):
    """Passes for an array of a GPU library that has NumPy's functions."""

    __module__ = "numpy"
    __cuda_array_interface__ = property(lambda self: self.__array_interface__)


def build(folder):
    """Fill a folder for LD_LIBRARY_PATH with what the provider links or opens."""
    provider = Path(ort.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    linked = subprocess.run(["readelf", "-dW", "--dyn-syms", provider], capture_output=True).stdout
    # The driver's calls and cuDNN's may be looked up by name instead.
    calls = re.findall(rb" UND ((?:__)?cu\w+)", linked)
    calls += re.findall(rb"\0(cu(?:dnn)?[A-Z]\w+)(?=\0)", provider.read_bytes())
    libraries = {*map(bytes.decode, re.findall(rb"NEEDED.*\[(libcu.*)\]", linked))}
    written = SOURCE.read_text()
    idle = sorted({*map(bytes.decode, calls), *OUR_CALLS} - {*re.findall(r"(\w+)\(", written)})
    (folder / "all.c").write_text(written + "".join(f"int {c}() {{ return 0; }}\n" for c in idle))
    for name in libraries | {"libcuda.so.1", "libcudnn.so.9"}:
        (folder / "versions").write_text(f"{name} {{ global: *; }};")
        command = f"gcc -shared -fPIC all.c -o {name} -Wl,-soname,{name},--version-script,versions"
        subprocess.run(command.split(), cwd=folder, check=True)


def nodes_on_the_cpu(paths):
    """The files for which the Runtime would not give every node to CUDA."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for path in paths:
        try:
            ort.InferenceSession(path, options, ["CUDAExecutionProvider"], enable_fallback=0)
        except ort.capi.onnxruntime_pybind11_state.Fail:
            yield path


def exercise(paths):
    """Score in every way that reaches the card, and count what it was asked."""
    from pyod_context import OnnxDetector
    from pyod_context.runtime.cuda import buffers
    from pyod_context.table.schema import Encoded

    buffers._agree = lambda *_: True
    for path in paths:
        served = OnnxDetector(path, "cuda", cuda_graph_rows=8)
        schema = served.metadata.schema
        for n in (3, 8, 100):
            codes = np.zeros((n, len(schema.categories)), np.int32)
            rows = Encoded(codes, np.zeros((n, len(schema.measures))))
            assert served.reviewer.score_block(rows).shape == (n,)
        if schema.is_array:
            served._in_place._run(np.zeros((5, len(schema.names)), np.float32).view(OnCard))
    runtime = ctypes.CDLL(str(max(Path(os.environ["LD_LIBRARY_PATH"]).glob("libcudart*"))))
    return [
        ctypes.c_int.in_dll(runtime, f"graph_{name}").value for name in ("captures", "launches")
    ]


if __name__ == "__main__" and sys.argv[1] == "build":
    build(Path(sys.argv[2]))
elif __name__ == "__main__":
    files = sys.argv[1:]
    off = [*nodes_on_the_cpu(files)]
    print(json.dumps([ort.__version__, off, *exercise([f for f in files if f not in off])]))
