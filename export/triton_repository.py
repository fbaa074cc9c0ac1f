"""Make a Triton model repository: python triton_repository.py model.onnx repository/ [cpu|gpu]

Needs onnx and none of our code. The model takes the file's name, and each run adds a version.
"""

import shutil
import sys
from pathlib import Path

import onnx

TYPES = {"DOUBLE": "FP64", "FLOAT": "FP32"}  # The others are named alike.
MAX_BATCH_ROWS = 4096
ON_A_GPU = """optimization { execution_accelerators { gpu_execution_accelerator {
  name: "cuda" parameters { key: "use_tf32" value: "0" }
} } }"""


def describe(role, value):
    """Triton leaves out the rows, and wants one value for each row to have a dimension."""
    kind = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)
    dims = [dim.dim_value for dim in value.type.tensor_type.shape.dim[1:]]
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
    return f'{role} {{ name: "{value.name}" data_type: TYPE_{TYPES.get(kind, kind)} {shape} }}'


def configuration(graph, device):
    lines = [
        'backend: "onnxruntime"',
        f"max_batch_size: {MAX_BATCH_ROWS}",
        *(describe("input", value) for value in graph.input),
        *(describe("output", value) for value in graph.output),
        "dynamic_batching {}",
        f"instance_group {{ kind: KIND_{device.upper()} }}",
        *([ON_A_GPU] if device == "gpu" else []),
    ]
    return "\n".join(lines) + "\n"


def main(path, repository, device="cpu"):
    if device not in ("cpu", "gpu"):
        sys.exit(f"The device must be cpu or gpu, got {device!r}.")
    graph, folder = onnx.load(path).graph, Path(repository, Path(path).stem)
    if device == "gpu" and any(node.domain for node in graph.node):
        sys.exit("This file has nodes that CUDA lacks. Export it with inputs='encoded'.")
    latest = max((int(old.name) for old in folder.glob("*") if old.name.isdecimal()), default=0)
    # Triton may be watching, so the version appears only once it is whole.
    (scratch := folder / "new").mkdir(parents=True, exist_ok=True)
    shutil.copy(path, scratch / "model.onnx")
    (folder / "config.pbtxt").write_text(configuration(graph, device), encoding="utf-8")
    print("Wrote", scratch.rename(folder / str(latest + 1)))


if __name__ == "__main__":
    main(*sys.argv[1:])
