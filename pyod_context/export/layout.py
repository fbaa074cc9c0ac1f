"""Rewrite a graph to hold narrow tables column by column: (columns, rows).

The Runtime works along a tensor's last axis, and each start costs as much as a hundred numbers do.
Scaling, picking or summing nine columns is then nearly all starts. Turned, each column is one long
run. Inputs, outputs and the layers of a network stay row by row.
"""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pyod_context.runtime.pruning import needed_nodes, without_rows

_NARROW = 64
"""Columns. With more, the starts cost less than turning would."""

_MOST_REPEATED = 2**15
"""Entries of a table once it is repeated for each column, which is read five times as fast."""

_ELEMENTWISE = {
    *("Abs", "Cast", "Clip", "Exp", "Floor", "IsNaN", "Log", "Neg", "Not", "Relu", "Sign", "Sqrt"),
    *("Add", "And", "Div", "Equal", "Greater", "Less", "LessOrEqual", "Max", "Min", "Mul", "Or"),
    *("Sub", "Where"),
}


def row_shapes(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    return without_rows([*graph.input, *graph.value_info])


def turn_columns(graph: onnx.GraphProto, shapes: Mapping[str, np.ndarray]) -> None:
    """In place. `shapes` are its `row_shapes`."""
    ends = [value.name for value in (*graph.output, *graph.value_info)]
    nodes, names = needed_nodes(_Turner(graph, shapes).nodes, ends)
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in names:
            del graph.initializer[place]
    del graph.node[:]
    graph.node.extend(nodes)


class _Turner:
    """Gives every table both forms, one made by a Transpose. Those that nothing reads are cut."""

    def __init__(self, graph: onnx.GraphProto, shapes: Mapping[str, np.ndarray]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._graph, self._made_turned = graph, set[str]()
        self._added: dict[object, str] = {}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._shapes = {
            name: like.shape[1:] for name, like in shapes.items() if like.dtype != object
        }
        for value in graph.input:
            self._add_twin(value.name)
        for node in graph.node:
            if not self._add_turned(node):
                self._add_as_it_is(node)
            for name in node.output:
                self._add_twin(name)

    def _add_as_it_is(self, node: onnx.NodeProto) -> None:
        """Runtime 1.18 fuses a Transpose and a MatMul into one that lacks float64. Not a Gemm."""
        self.nodes.append(kept := onnx.NodeProto.FromString(node.SerializeToString()))
        ranks = [len(self._shapes.get(name, ())) for name in (*node.input, *node.output)]
        if node.op_type == "MatMul" and ranks == [1, 0, 1]:
            kept.op_type = "Gemm"

    def _add_turned(self, node: onnx.NodeProto) -> bool:
        """Add a node's turned form, if it has one and that is the faster."""
        kind, inputs, result = node.op_type, list(node.input), self._shapes.get(node.output[0])
        tables = [self._shapes[name] for name in inputs if name in self._shapes]
        if result is None or not all(n in self._shapes or n in self._constants for n in inputs):
            return False
        if not all(tables):
            return False
        options = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        is_cheap = 2 * self._width(self._made_turned, inputs) >= self._width(self._shapes, inputs)
        is_narrow, first = tables[0][-1] < _NARROW, _turned(inputs[0])
        if kind in _ELEMENTWISE and {len(shape) for shape in tables} == {len(result)}:
            rows = [self._constants[name].dims for name in inputs if name in self._constants]
            broadcasts = len({*tables}) > 1 or any(rows) or result == (1,)
            if not (is_cheap or (broadcasts and result[-1] < _NARROW)):
                return False
            return self._add(node, [self._operand(name, len(result)) for name in inputs], options)
        if kind == "Gather" and inputs[0] in self._constants:
            table = self._constants[inputs[0]]
            if len(table.dims) == len(result) == 1 and table.dims[0] * result[0] <= _MOST_REPEATED:
                repeated = self._constant(np.tile(self._value(inputs[0]), (result[0], 1)))
                return self._add(
                    node, [repeated, _turned(inputs[1])], {"axis": 1}, "GatherElements"
                )
            is_alike = len(table.dims) == 1 and is_cheap
            return is_alike and self._add(node, [inputs[0], _turned(inputs[1])], options)
        if kind == "Gather" and options == {"axis": 1} and inputs[1] in self._constants:
            return (is_cheap or bool(result)) and self._add(node, [first, inputs[1]], {"axis": 0})
        if kind == "Concat" and options == {"axis": 1} and len(tables) == len(inputs):
            return is_cheap and self._add(node, [*map(_turned, inputs)], {"axis": 0})
        # Their axes are an input: that of Slice the fourth, and that of a reduction the second.
        place = 3 if kind == "Slice" else 1 if kind.startswith("Reduce") else len(inputs)
        if place < len(inputs) and inputs[place] in self._constants and (is_cheap or is_narrow):
            axes = self._value(inputs[place]) % (1 + len(tables[0])) - 1
            if (axes >= 0).all() and len(axes):
                inputs[0], inputs[place] = first, self._constant(axes)
                return self._add(node, inputs, options)
        return False

    def _add(
        self, node: onnx.NodeProto, inputs: list[str], options: dict[str, Any], kind: str = ""
    ) -> bool:
        """A result with one entry a row is its own turned form."""
        (name,) = node.output
        self._made_turned.add(name)
        output = _turned(name) if self._shapes[name] else name
        self.nodes.append(
            helper.make_node(kind or node.op_type, inputs, [output], output, **options)
        )
        return True

    def _add_twin(self, name: str) -> None:
        if rank := len(self._shapes.get(name, ())):
            source, twin, order = name, _turned(name), [*range(1, rank + 1), 0]
            if name in self._made_turned:
                source, twin, order = twin, source, [rank, *range(rank)]
            self.nodes.append(helper.make_node("Transpose", [source], [twin], twin, perm=order))

    def _operand(self, name: str, rank: int) -> str:
        if name not in self._constants:
            return _turned(name)
        if not (value := self._value(name)).ndim:
            return name
        return self._constant(np.moveaxis(np.array(value, ndmin=rank + 1), 0, -1))

    def _width(self, among: Container[str], names: list[str]) -> int:
        return sum(math.prod(self._shapes[name]) for name in names if name in among)

    def _value(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self._constants[name])

    def _constant(self, value: np.ndarray) -> str:
        """Equal ones share a name, so that the Runtime can merge the nodes that read them."""
        key = (value.dtype, value.shape, value.tobytes())
        if key not in self._added:
            self._added[key] = f"t{len(self._added)}"
            self._graph.initializer.append(numpy_helper.from_array(value, self._added[key]))
        return self._added[key]


def _turned(name: str) -> str:
    return f"{name}.T"
