"""An optimisation that makes a graph hold tensors with few columns transposed, as (columns, rows).

ONNX Runtime's inner loops run along a tensor's last axis, and starting one costs as much as
processing a hundred numbers. Scaling, selecting or summing nine columns is then nearly all
overhead. Once the tensor is transposed, each column is one long loop. Inputs, outputs and the
layers of a network stay row by row. `writer.py` applies this to the finished graph.
"""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pyod_context.runtime.pruning import needed_nodes, row_templates

_MIN_WIDE_COLUMNS = 64
"""The fewest columns of a wide tensor, whose loop overhead costs less than transposing would."""

_MAX_TILED_ENTRIES = 2**15
"""The largest size of a look-up table after it is repeated for each column. That allows
GatherElements, which is five times as fast as Gather."""

_ELEMENTWISE = {
    *("Abs", "Cast", "Clip", "Exp", "Floor", "IsNaN", "Log", "Neg", "Not", "Relu", "Sign", "Sqrt"),
    *("Add", "And", "Div", "Equal", "Greater", "Less", "LessOrEqual", "Max", "Min", "Mul", "Or"),
    *("Sub", "Where"),
}


def row_shapes(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    """Return an array with no rows for each tensor, which gives its inferred type and shape."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    return row_templates([*graph.input, *graph.value_info])


def transpose_narrow_tensors(graph: onnx.GraphProto, shapes: Mapping[str, np.ndarray]) -> None:
    """Transpose a graph's tensors that have few columns, in place. `shapes` is its `row_shapes`."""
    ends = [value.name for value in (*graph.output, *graph.value_info)]
    nodes, names = needed_nodes(_Transposer(graph, shapes).nodes, ends)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in names:
            del graph.initializer[index]
    del graph.node[:]
    graph.node.extend(nodes)


class _Transposer:
    """Builds `nodes`, a version of the graph that has every tensor in both layouts.

    Each node computes its result in the faster layout, and a Transpose derives the other. The
    caller then prunes what nothing reads. The shapes in `_shapes` leave out the row axis.
    """

    def __init__(self, graph: onnx.GraphProto, shapes: Mapping[str, np.ndarray]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph = graph
        self._computed_transposed: set[str] = set()
        self._added_constants: dict[object, str] = {}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._shapes = {
            name: like.shape[1:] for name, like in shapes.items() if like.dtype != object
        }
        for value in graph.input:
            self._add_other_layout(value.name)
        for node in graph.node:
            if not self._add_transposed(node):
                self._add_untransposed(node)
            for name in node.output:
                self._add_other_layout(name)

    def _add_untransposed(self, node: onnx.NodeProto) -> None:
        """Add a node in its original layout."""
        copy = onnx.NodeProto.FromString(node.SerializeToString())
        ranks = [len(self._shapes.get(name, ())) for name in (*node.input, *node.output)]
        # ONNX Runtime 1.18 fuses a Transpose and a MatMul into an operator that lacks float64. It
        # leaves a Gemm alone.
        if node.op_type == "MatMul" and ranks == [1, 0, 1]:
            copy.op_type = "Gemm"
        self.nodes.append(copy)

    def _add_transposed(self, node: onnx.NodeProto) -> bool:
        """Add a node in transposed form, if it has one that is faster. Return whether it did."""
        kind = node.op_type
        inputs = list(node.input)
        result = self._shapes.get(node.output[0])
        shapes = [self._shapes[name] for name in inputs if name in self._shapes]
        if result is None or not all(n in self._shapes or n in self._constants for n in inputs):
            return False
        if not all(shapes):
            return False
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        # The transposed form is cheap if at least half of the input columns are already in it.
        n_transposed = self._width(self._computed_transposed, inputs)
        is_cheap = 2 * n_transposed >= self._width(self._shapes, inputs)
        is_narrow = shapes[0][-1] < _MIN_WIDE_COLUMNS
        first = _transposed(inputs[0])
        if kind in _ELEMENTWISE and {len(shape) for shape in shapes} == {len(result)}:
            constant_shapes = [
                self._constants[name].dims for name in inputs if name in self._constants
            ]
            broadcasts = len({*shapes}) > 1 or any(constant_shapes) or result == (1,)
            if not (is_cheap or (broadcasts and result[-1] < _MIN_WIDE_COLUMNS)):
                return False
            return self._add(
                node, [self._operand(name, len(result)) for name in inputs], attributes
            )
        if kind == "Gather" and inputs[0] in self._constants:
            table = self._constants[inputs[0]]
            if (
                len(table.dims) == len(result) == 1
                and table.dims[0] * result[0] <= _MAX_TILED_ENTRIES
            ):
                repeated = self._constant(np.tile(self._value(inputs[0]), (result[0], 1)))
                return self._add(
                    node, [repeated, _transposed(inputs[1])], {"axis": 1}, "GatherElements"
                )
            if len(table.dims) != 1 or not is_cheap:
                return False
            return self._add(node, [inputs[0], _transposed(inputs[1])], attributes)
        if kind == "Gather" and attributes == {"axis": 1} and inputs[1] in self._constants:
            return (is_cheap or bool(result)) and self._add(node, [first, inputs[1]], {"axis": 0})
        if kind == "Concat" and attributes == {"axis": 1} and len(shapes) == len(inputs):
            return is_cheap and self._add(node, [*map(_transposed, inputs)], {"axis": 0})
        # Slice takes its axes as the fourth input, and a reduction as the second.
        axes_input = 3 if kind == "Slice" else 1 if kind.startswith("Reduce") else len(inputs)
        if (
            axes_input < len(inputs)
            and inputs[axes_input] in self._constants
            and (is_cheap or is_narrow)
        ):
            axes = self._value(inputs[axes_input]) % (1 + len(shapes[0])) - 1
            if (axes >= 0).all() and len(axes):
                inputs[0] = first
                inputs[axes_input] = self._constant(axes)
                return self._add(node, inputs, attributes)
        return False

    def _add(
        self, node: onnx.NodeProto, inputs: list[str], attributes: dict[str, Any], kind: str = ""
    ) -> bool:
        """Add a node whose result is transposed, and return True.

        A result with one value for each row is the same in both layouts, so it keeps its name.
        """
        (name,) = node.output
        self._computed_transposed.add(name)
        output = _transposed(name) if self._shapes[name] else name
        self.nodes.append(
            helper.make_node(kind or node.op_type, inputs, [output], output, **attributes)
        )
        return True

    def _add_other_layout(self, name: str) -> None:
        """Add the Transpose that derives a tensor's other layout from the one that is computed."""
        rank = len(self._shapes.get(name, ()))
        if not rank:
            return
        if name in self._computed_transposed:
            source, target = _transposed(name), name
            order = [rank, *range(rank)]
        else:
            source, target = name, _transposed(name)
            order = [*range(1, rank + 1), 0]
        self.nodes.append(helper.make_node("Transpose", [source], [target], target, perm=order))

    def _operand(self, name: str, rank: int) -> str:
        """Return the name of an elementwise operand in the transposed layout."""
        if name not in self._constants:
            return _transposed(name)
        value = self._value(name)
        if not value.ndim:
            return name
        return self._constant(np.moveaxis(np.array(value, ndmin=rank + 1), 0, -1))

    def _width(self, among: Container[str], names: list[str]) -> int:
        """Count the values in one row of those tensors in `names` that are also in `among`."""
        return sum(math.prod(self._shapes[name]) for name in names if name in among)

    def _value(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self._constants[name])

    def _constant(self, value: np.ndarray) -> str:
        """Add a constant, and return its name.

        Equal constants share a name, so that ONNX Runtime can merge the nodes that read them.
        """
        key = (value.dtype, value.shape, value.tobytes())
        if key not in self._added_constants:
            self._added_constants[key] = f"t{len(self._added_constants)}"
            self._graph.initializer.append(
                numpy_helper.from_array(value, self._added_constants[key])
            )
        return self._added_constants[key]


def _transposed(name: str) -> str:
    return f"{name}.T"
