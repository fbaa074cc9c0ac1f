"""Score a CuPy array or a torch tensor on the GPU that holds it, with no copy to the host.

`OnnxDetector.decision_function` hands such an array to a `TensorScorer`, which passes its device
address to a CUDA engine.
"""

import sys
from typing import Any

import numpy as np
import onnx

from pyod_context.review.reasons import not_finite_error
from pyod_context.runtime.cuda import open_on_cuda
from pyod_context.runtime.engines import check_on_gpu, probe_matrix
from pyod_context.runtime.format import MEASURES, NUMBERS
from pyod_context.runtime.pruning import prune
from pyod_context.runtime.sessions import Setup, chunk_rows, refuse_if_inherited

COPY_TO_HOST_ADVICE = "Copy it to the host first, with .cpu() or .get()."


def is_on_gpu(table: object) -> bool:
    return hasattr(table, "__cuda_array_interface__")


class TensorScorer:
    """Scores GPU arrays. The file's only input must be a numeric matrix of all the columns."""

    def __init__(self, model: onnx.ModelProto, setup: Setup) -> None:
        metadata = setup.metadata
        self._width = len(metadata.schema.names)
        # The float32 form may list a column several times, once for each of its reductions.
        columns = {name: tuple(dict.fromkeys(names)) for name, names in metadata.inputs.items()}
        if metadata.history or columns != {NUMBERS: metadata.schema.names}:
            raise TypeError(
                "X is on a GPU, but this file must encode text, drop columns or keep history on "
                f"the CPU. {COPY_TO_HOST_ADVICE}"
            )
        source = NUMBERS if metadata.reductions is None else MEASURES
        part = _with_float64_scores(prune(model, ["score"], [source]))
        self.graph = part.graph
        probes = {source: probe_matrix(metadata)}
        self.engine = open_on_cuda(
            part, lambda engine: check_on_gpu(engine, part, probes), compiles=setup.compiles
        )
        self._chunk_rows = chunk_rows(self.engine.chunk_bytes, metadata)

    def __call__(self, table: Any) -> Any:
        """Return the scores in float64, as a GPU array of the same library as `table`."""
        refuse_if_inherited(self.engine)
        self._check(table)
        library = sys.modules[type(table).__module__.partition(".")[0]]
        scores = library.empty_like(table[:, 0], dtype=library.float64)
        for start in range(0, len(scores), self._chunk_rows):
            rows = library.asarray(table[start : start + self._chunk_rows], dtype=library.float64)
            self.engine.run_on_card(_address(rows), _address(scores[start:]), len(rows))
        if (scores != scores).any():  # A test for NaN that works in either library.
            raise not_finite_error("A row")
        return scores

    def _check(self, table: Any) -> None:
        """Raise unless the array is a C-ordered float matrix of the right width, on device 0."""
        interface = table.__cuda_array_interface__
        dtype = np.dtype(interface["typestr"])
        shape = tuple(interface["shape"])
        if shape[1:] != (self._width,):
            raise ValueError(f"X has shape {shape}, but the detector takes (rows, {self._width}).")
        c_strides = (self._width * dtype.itemsize, dtype.itemsize)
        is_contiguous = interface.get("strides") in (None, c_strides)
        if dtype.kind != "f" or not is_contiguous or table.__dlpack_device__()[1]:
            raise ValueError("On a GPU, X must be floats in C order, on the first visible card.")


def _address(tensor: Any) -> int:
    return tensor.__cuda_array_interface__["data"][0]


def _with_float64_scores(model: onnx.ModelProto) -> onnx.ModelProto:
    """Cast the model's one output to float64, in place, as a float32 export needs."""
    [output] = model.graph.output
    double = onnx.TensorProto.DOUBLE
    model.graph.node.append(onnx.helper.make_node("Cast", [output.name], ["score64"], to=double))
    output.name = "score64"
    output.type.tensor_type.elem_type = double
    return model
