"""Score a CuPy array or a torch tensor where it lies."""

import sys
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from pyod_context.arrays.pruning import prune
from pyod_context.runtime.cuda.provider import open_on_cuda
from pyod_context.runtime.format import Metadata
from pyod_context.scoring.review import not_finite

COPY_IT = "Copy it to the host first, with .cpu() or .get()."


def is_on_gpu(table: object) -> bool:
    return hasattr(table, "__cuda_array_interface__")


class InPlace:
    """For files whose one input is a matrix of all the columns."""

    def __init__(self, model: onnx.ModelProto, metadata: Metadata, chunk_rows: int) -> None:
        self._width = len(names := metadata.schema.names)
        if metadata.history or metadata.inputs != {"numbers": list(names)}:
            raise TypeError(
                "X is on a GPU, but this file must encode text, drop columns or keep history on "
                f"the CPU. {COPY_IT}"
            )
        self._model, self._chunk_rows = prune(model, ["score"], ["numbers"]), chunk_rows
        self._sessions: dict[np.dtype, ort.InferenceSession] = {}

    def __call__(self, table: Any) -> Any:
        """The scores, in float64, as an array of the same library."""
        scores = self._run(table)
        if (scores != scores).any():
            raise not_finite("A row")
        return scores

    def _run(self, table: Any) -> Any:
        address, dtype = self._check(table)
        library = sys.modules[type(table).__module__.partition(".")[0]]
        scores = library.empty_like(table[:, 0], dtype=library.float64)
        session, out = self._session(dtype), scores.__cuda_array_interface__["data"][0]
        for at in range(0, len(scores), self._chunk_rows):
            n, binding = min(self._chunk_rows, len(scores) - at), session.io_binding()
            start = address + at * self._width * dtype.itemsize
            binding.bind_input("table", "cuda", 0, dtype.type, (n, self._width), start)
            binding.bind_output("score", "cuda", 0, np.float64, (n,), out + at * 8)
            binding.synchronize_inputs()  # The library may still be writing them, on its stream.
            session.run_with_iobinding(binding)
        return scores

    def _check(self, table: Any) -> tuple[int, np.dtype]:
        found = table.__cuda_array_interface__
        dtype, shape = np.dtype(found["typestr"]), tuple(found["shape"])
        if shape[1:] != (self._width,):
            raise ValueError(f"X has shape {shape}, but the detector takes (rows, {self._width}).")
        is_dense = found.get("strides") in (None, (self._width * dtype.itemsize, dtype.itemsize))
        if dtype.kind != "f" or not is_dense or table.__dlpack_device__()[1]:
            raise ValueError("On a GPU, X must be floats in C order, on the first visible card.")
        return found["data"][0], dtype

    def _session(self, dtype: np.dtype) -> ort.InferenceSession:
        """The graph takes float64, so any other type is cast on the way in."""
        if dtype not in self._sessions:
            model, helper = onnx.ModelProto(), onnx.helper
            model.CopyFrom(self._model)
            model.graph.input[0].name = "table"
            model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)
            cast = helper.make_node("Cast", ["table"], ["numbers"], to=onnx.TensorProto.DOUBLE)
            model.graph.node.insert(0, cast)
            self._sessions[dtype] = open_on_cuda(model)
        return self._sessions[dtype]
