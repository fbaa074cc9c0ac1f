"""CUDA's libraries without a card: memory is the host's, and kernels do nothing.

The Runtime's real CUDA provider loads against them. It then places nodes and binds buffers
by its own rules, though every score is rubbish.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

SOURCE = Path(__file__).with_suffix(".c")


def build(folder):
    """Fill a folder for LD_LIBRARY_PATH with what the provider links or opens."""
    provider = Path(ort.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    linked = subprocess.run(["readelf", "-dW", "--dyn-syms", provider], capture_output=True).stdout
    # The driver's calls and cuDNN's may be looked up by name instead.
    calls = re.findall(rb" UND ((?:__)?cu\w+)", linked)
    calls += re.findall(rb"\0(cu(?:dnn)?[A-Z]\w+)(?=\0)", provider.read_bytes())
    libraries = {*map(bytes.decode, re.findall(rb"NEEDED.*\[(libcu.*)\]", linked))}
    written = SOURCE.read_text()
    idle = sorted({*map(bytes.decode, calls)} - {*re.findall(r"(\w+)\(", written)})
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


def exercise(path):
    """Run a file from the host's memory, and from the card's if it takes one matrix."""
    from pyod_context.runtime.cuda import CudaProvider
    from pyod_context.runtime.pruning import prune, row_templates

    model = onnx.load(path)
    part = prune(model, ["score"], [value.name for value in model.graph.input])
    engine, inputs = CudaProvider(part), row_templates(part.graph.input)
    feeds = {name: np.zeros((5, *like.shape[1:]), like.dtype) for name, like in inputs.items()}
    assert engine(feeds).shape == (5, 1)
    if [*feeds] == ["numbers"] and feeds["numbers"].dtype == np.float64:
        scores = np.zeros(5)
        engine.run_on_card(feeds["numbers"].ctypes.data, scores.ctypes.data, 5)


if __name__ == "__main__" and sys.argv[1] == "build":
    build(Path(sys.argv[2]))
elif __name__ == "__main__":
    off = [*nodes_on_the_cpu(sys.argv[1:])]
    for path in set(sys.argv[1:]) - set(off):
        exercise(path)
    print(json.dumps([ort.__version__, off]))
