"""A thin builder of ONNX graphs, on which converters are written much as NumPy code."""

from collections.abc import Sequence
from itertools import count
from typing import Any, TypeAlias, Union

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from pyod_context.arrays.pruning import prune

# Newer versions are refused by older Runtimes, and move common operators off the GPU.
OPSET, ML_OPSET, IR_VERSION = 18, 3, 8
MAX_BYTES = 2**31 - 2**20

Operand: TypeAlias = Union["Tensor", ArrayLike]

_ML_OPERATORS = {"LabelEncoder", "TreeEnsembleRegressor"}


class Graph:
    """Collects nodes and constants.

    Attributes
    ----------
    portable
        Whether every node must be one that CUDA runs.
    """

    def __init__(self, *, portable: bool) -> None:
        self.portable = portable
        self._proto = onnx.GraphProto(name="pyod_context")
        self._numbers = count()
        self._constants: dict[tuple[str, tuple[int, ...], bytes], Tensor] = {}
        self._bytes = 0

    def input(self, name: str, dtype: DTypeLike, width: int) -> "Tensor":
        self._proto.input.append(_describe(name, dtype, width))
        return Tensor(self, name, dtype)

    def output(self, name: str, tensor: "Tensor", *width: int) -> None:
        self._proto.node.append(helper.make_node("Identity", [tensor.name], [name]))
        self._proto.output.append(_describe(name, tensor.dtype, *width))

    def landmark(self, name: str, tensor: "Tensor", width: int) -> "Tensor":
        """Give a tensor a fixed name, at which the graph can be cut."""
        self._proto.node.append(helper.make_node("Identity", [tensor.name], [name]))
        self._proto.value_info.append(_describe(name, tensor.dtype, width))
        return Tensor(self, name, tensor.dtype)

    def constant(self, value: Operand, dtype: DTypeLike) -> "Tensor":
        if isinstance(value, Tensor):
            return value
        self._bytes += np.size(value) * np.dtype(dtype).itemsize
        if self._bytes > MAX_BYTES:
            raise ValueError(
                "The model needs over 2 GiB, which is more than an ONNX file can hold."
            )
        array = np.asarray(value, dtype)
        key = (array.dtype.str, array.shape, array.tobytes())
        if key in self._constants:
            self._bytes -= array.nbytes
        else:
            self._constants[key] = Tensor(self, f"c{next(self._numbers)}", dtype)
            self._proto.initializer.append(
                numpy_helper.from_array(array, self._constants[key].name)
            )
        return self._constants[key]

    def node(
        self,
        operator: str,
        inputs: Sequence["Tensor"],
        dtypes: Sequence[DTypeLike],
        **attributes: Any,
    ) -> list["Tensor"]:
        """Add any operator, with one output for each of `dtypes`."""
        outputs = [Tensor(self, f"{operator}{next(self._numbers)}", dtype) for dtype in dtypes]
        domain = "ai.onnx.ml" if operator in _ML_OPERATORS else None
        reads, writes = ([tensor.name for tensor in tensors] for tensors in (inputs, outputs))
        # Named, since Runtime 1.18 derives the names of fused nodes, and wants them distinct.
        self._proto.node.append(
            helper.make_node(operator, reads, writes, writes[0], domain=domain, **attributes)
        )
        return outputs

    def model(self) -> onnx.ModelProto:
        """The finished model, less whatever no output needs."""
        graph = self._proto
        kept = prune(graph, [v.name for v in graph.output], [v.name for v in graph.input])
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
        return helper.make_model(kept, opset_imports=opsets, ir_version=IR_VERSION)


class Tensor:
    """A value in a graph. Arithmetic on it adds nodes, and other operands become its constants."""

    __array_ufunc__ = None  # So that `array * tensor` comes here, and not to NumPy.

    def __init__(self, graph: Graph, name: str, dtype: DTypeLike) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    def op(
        self, operator: str, *others: Operand, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Tensor":
        """Apply an ONNX operator with this as its first input, as in `x.op("Exp")`."""
        inputs = [self, *(self.like(other) for other in others)]
        return self.graph.node(
            operator, inputs, [self.dtype if dtype is None else dtype], **attributes
        )[0]

    def like(self, value: Operand) -> "Tensor":
        return self.graph.constant(value, self.dtype)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        if self.dtype == dtype:
            return self
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def clip(self, low: float, high: float) -> "Tensor":
        return self.op("Clip", low, high)

    def reduce(self, operator: str, axis: int = -1, *, keepdims: bool = False) -> "Tensor":
        """For instance `x.reduce("Sum")` or `x.reduce("Max")`."""
        return self.op(f"Reduce{operator}", self._integers([axis]), keepdims=int(keepdims))

    def reshape(self, *shape: int) -> "Tensor":
        """Keep the rows, and give the rest of each row this shape."""
        return self.op("Reshape", self._integers([0, *shape]))

    def columns(self, places: Sequence[int] | np.ndarray) -> "Tensor":
        """x[:, places]."""
        first, last = places[0], places[-1]
        if list(places) == list(range(first, last + 1)):
            return self.op("Slice", *map(self._integers, ([first], [last + 1], [1])))
        return self.op("Gather", self._integers(places), axis=1)

    def column(self, place: int) -> "Tensor":
        """x[:, place]."""
        return self.op("Gather", self._integers(place), axis=1)

    def look_up(self, table: Operand, dtype: DTypeLike) -> "Tensor":
        """table[x]."""
        return self.graph.constant(table, dtype).op("Gather", self)

    def select(self, if_true: Operand, if_false: Operand) -> "Tensor":
        """np.where(x, if_true, if_false). One of the two must be a tensor."""
        model = if_true if isinstance(if_true, Tensor) else if_false
        assert isinstance(model, Tensor)
        return self.op("Where", model.like(if_true), model.like(if_false), dtype=model.dtype)

    def equals(self, other: Operand) -> "Tensor":
        return self.op("Equal", other, dtype=bool)

    def is_nan(self) -> "Tensor":
        return self.op("IsNaN", dtype=bool)

    def __add__(self, other: Operand) -> "Tensor":
        return self if _is_all(other, 0) else self.op("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self if _is_all(other, 0) else self.op("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self if _is_all(other, 1) else self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self if _is_all(other, 1) else self.op("Div", other)

    def __matmul__(self, other: Operand) -> "Tensor":
        return self.op("MatMul", other)

    def __rsub__(self, other: Operand) -> "Tensor":
        return self.like(other).op("Sub", self)

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __lt__(self, other: Operand) -> "Tensor":
        return self.op("Less", other, dtype=bool)

    def __le__(self, other: Operand) -> "Tensor":
        return self.op("LessOrEqual", other, dtype=bool)

    def __gt__(self, other: Operand) -> "Tensor":
        return self.op("Greater", other, dtype=bool)

    __radd__, __rmul__ = __add__, __mul__

    def _integers(self, values: ArrayLike) -> "Tensor":
        return self.graph.constant(values, np.int64)


def _is_all(operand: Operand, neutral: int) -> bool:
    """Whether a number or a row of numbers would change nothing."""
    return (
        not isinstance(operand, Tensor)
        and np.ndim(operand) < 2
        and bool(np.all(np.equal(operand, neutral)))
    )


def _describe(name: str, dtype: DTypeLike, *width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *width]
    )
