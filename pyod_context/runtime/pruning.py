"""Cutting a graph down to what some outputs need."""

from collections.abc import Collection

import onnx


def prune(
    graph: onnx.GraphProto, outputs: Collection[str], starts: Collection[str]
) -> onnx.GraphProto:
    """The nodes and constants between the tensors `starts`, as inputs, and `outputs`."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output).difference(starts):
            needed.update(node.input)
            nodes.append(node)
    inner = [value for value in graph.value_info if value.name in needed]
    return onnx.helper.make_graph(
        nodes[::-1],
        graph.name,
        [value for value in (*graph.input, *inner) if value.name in starts],
        [value for value in graph.output if value.name in outputs],
        [tensor for tensor in graph.initializer if tensor.name in needed],
        value_info=[value for value in inner if value.name not in starts],
    )
