"""A thin builder of ONNX graphs.

`writer.py` creates a `Graph` and runs a model's formulas on its input tensors, which add the nodes.
`Graph.model` then returns the ONNX model.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

import pyod_context.export.operations  # noqa: F401  (Importing it fills `tensor.RECORDERS`.)
from pyod_context.export.tensor import Operand, Tensor
from pyod_context.runtime.pruning import needed_nodes

# Older releases of ONNX Runtime refuse newer versions than these three. A newer opset would also
# move common operators off the GPU.
OPSET = 18
ML_OPSET = 3
IR_VERSION = 8

_ML_OPERATORS = {"LabelEncoder", "TreeEnsembleRegressor"}

_32_BIT_TYPES: dict[np.dtype, np.dtype] = {
    np.dtype("f8"): np.dtype("f4"),
    np.dtype("i8"): np.dtype("i4"),
}


class Graph:
    """An ONNX graph under construction.

    The finished model has only the nodes and constants that an output or a landmark depends on. A
    landmark is an intermediate tensor with a fixed name, at which the runtime can cut the graph.

    Attributes
    ----------
    portable
        Whether to use only operators that ONNX Runtime can run on CUDA.
    narrow
        The type that `arrays.narrow` casts to.
    is_32_bit
        Whether new nodes use float32 and int32 in place of the 64-bit types.
    looked_up
        The table and the indices behind each result of `Tensor.look_up`, by name. Casting such a
        result casts its table once, instead of casting every row.
    """

    def __init__(
        self, *, portable: bool, narrow: type = np.float32, is_32_bit: bool = False
    ) -> None:
        self.portable = portable
        self.narrow = narrow
        self.is_32_bit = is_32_bit
        self.looked_up: dict[str, tuple[np.ndarray, Tensor]] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._landmarks: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[np.dtype, tuple[int, ...], bytes], str] = {}
        self._numbers = count()

    def input(self, name: str, dtype: DTypeLike, width: int) -> Tensor:
        """Add an input of shape (rows, width)."""
        self._inputs.append(_value_info(name, dtype, width))
        return Tensor(self, name, dtype)

    def output(self, name: str, tensor: Tensor, *width: int) -> None:
        """Add an output of shape (rows, width), or (rows,) if no width is given."""
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_value_info(name, tensor.dtype, *width))

    def landmark(self, name: str, tensor: Tensor, width: int) -> Tensor:
        """Give a tensor a fixed name, at which the runtime can split the graph."""
        if not width:
            return tensor
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._landmarks.append(_value_info(name, tensor.dtype, width))
        return Tensor(self, name, tensor.dtype)

    def no_columns(self, dtype: DTypeLike) -> Tensor:
        """Return a placeholder for a tensor with no columns. Operations on it add no nodes."""
        return Tensor(self, "", dtype)

    def stored_type(self, dtype: DTypeLike) -> np.dtype:
        """Return the type that this graph holds where a formula asks for `dtype`."""
        dtype = np.dtype(dtype)
        return _32_BIT_TYPES.get(dtype, dtype) if self.is_32_bit else dtype

    def constant(self, value: Operand, dtype: DTypeLike) -> Tensor:
        """Add a constant, in the `stored_type` of `dtype`. A tensor is returned as it is."""
        if isinstance(value, Tensor):
            return value
        if self.is_32_bit:
            return self.initializer(_in_32_bits(np.asarray(value), self.stored_type(dtype)))
        return self.initializer(np.asarray(value, dtype))

    def initializer(self, array: np.ndarray) -> Tensor:
        """Add a constant of exactly this type. Equal constants are stored once."""
        key = (array.dtype, array.shape, array.tobytes())
        name = self._constants.setdefault(key, f"c{next(self._numbers)}")
        return Tensor(self, name, array.dtype)

    def node(
        self,
        operator: str,
        inputs: Sequence[Tensor],
        dtypes: Sequence[DTypeLike],
        **attributes: Any,
    ) -> list[Tensor]:
        """Add any operator, with one output for each of `dtypes`."""
        if not all(tensor.name for tensor in inputs):
            return [self.no_columns(dtype) for dtype in dtypes]
        outputs = [Tensor(self, f"{operator}{next(self._numbers)}", dtype) for dtype in dtypes]
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else None
        reads = [tensor.name for tensor in inputs]
        writes = [tensor.name for tensor in outputs]
        # Each node gets a name, since ONNX Runtime 1.18 derives the names of fused nodes from it
        # and needs those to be distinct.
        self._nodes.append(
            helper.make_node(operator, reads, writes, writes[0], domain=domain, **attributes)
        )
        return outputs

    def n_bytes(self) -> int:
        """Return the size of the model's nodes and constants, without building the model."""
        nodes, constants = self._needed()
        return sum(node.ByteSize() for node in nodes) + sum(a.nbytes for a in constants.values())

    def model(self) -> onnx.ModelProto:
        nodes, constants = self._needed()
        graph = helper.make_graph(
            nodes,
            "pyod_context",
            self._inputs,
            self._outputs,
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
            value_info=self._landmarks,
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def _needed(self) -> tuple[list[onnx.NodeProto], dict[str, np.ndarray]]:
        """Return the nodes and the constants that the outputs and landmarks depend on."""
        ends = [value.name for value in (*self._outputs, *self._landmarks)]
        nodes, names = needed_nodes(self._nodes, ends)
        constants = {
            name: np.frombuffer(content, dtype).reshape(shape)
            for (dtype, shape, content), name in self._constants.items()
            if name in names
        }
        return nodes, constants


def _in_32_bits(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast a constant to `dtype`. Finite floats are clipped, and an integer overflow raises."""
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        array = np.where(np.isinf(array), array, array.astype(float).clip(-largest, largest))
    elif dtype.kind == "i" and np.abs(array).max(initial=0) > np.iinfo(dtype).max:
        raise OverflowError("it has more combinations of categories than int32 can number")
    return array.astype(dtype)


def _value_info(name: str, dtype: DTypeLike, *width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *width]
    )
