"""Make a Triton model repository: python triton_repository.py model.onnx repository/ [cpu|gpu]

Needs onnx and none of our code. The model takes the file's name, and each run adds a version.
"""

import json
import shutil
import sys
from pathlib import Path

import onnx

TYPES = {"DOUBLE": "FP64", "FLOAT": "FP32"}  # The others are named alike.
MAX_BATCH_ROWS = 2**16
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


def serves_clients_of(old, new):
    """Triton moves clients to the latest version unasked. An update only adds codes."""
    before, after = ({e.key: e.value for e in model.metadata_props} for model in (old, new))
    then, now = (json.loads(entries["schema"]) for entries in (before, after))
    if any(then.get(key) != now.get(key) for key in ("inputs", "reductions")):
        return False
    if old.graph.input != new.graph.input:
        return False
    known = {column["name"]: column.get("vocabulary", []) for column in now["columns"]}
    sent = {column["name"]: column.get("vocabulary", []) for column in then["columns"]}
    needs_codes = "codes" in then["inputs"] or "history" in before
    return not needs_codes or all(known[name][: len(own)] == own for name, own in sent.items())


def main(path, repository, device="cpu"):
    if device not in ("cpu", "gpu"):
        sys.exit(f"The device must be cpu or gpu, got {device!r}.")
    graph, folder = (model := onnx.load(path)).graph, Path(repository, Path(path).stem)
    if device == "gpu" and any(node.domain for node in graph.node):
        sys.exit("This file has nodes that CUDA lacks. Export it with inputs='encoded'.")
    latest = max((int(old.name) for old in folder.glob("*") if old.name.isdecimal()), default=0)
    if latest and not serves_clients_of(onnx.load(folder / str(latest) / "model.onnx"), model):
        sys.exit(f"Clients of {folder} send other codes or columns. Give this file another name.")
    # Triton may be watching, so the version appears only once it is whole.
    (scratch := folder / "new").mkdir(parents=True, exist_ok=True)
    shutil.copy(path, scratch / "model.onnx")
    (folder / "config.pbtxt").write_text(configuration(graph, device), encoding="utf-8")
    print("Wrote", scratch.rename(folder / str(latest + 1)))


if __name__ == "__main__":
    main(*sys.argv[1:])
