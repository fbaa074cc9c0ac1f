"""Cutting a graph down to what some outputs need."""

from collections.abc import Collection, Sequence

import onnx


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Collection[str], starts: Collection[str] = ()
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that lead to `outputs`, back as far as `starts`, and the tensors that they read."""
    names, kept = set(outputs), []
    for node in reversed(nodes):
        if names.intersection(node.output).difference(starts):
            names.update(node.input)
            kept.append(node)
    return kept[::-1], names


def prune(
    graph: onnx.GraphProto, outputs: Collection[str], starts: Collection[str]
) -> onnx.GraphProto:
    """The nodes and constants between the tensors `starts`, as inputs, and `outputs`."""
    nodes, names = needed_nodes(list(graph.node), outputs, starts)
    inner = [value for value in graph.value_info if value.name in names]
    return onnx.helper.make_graph(
        nodes,
        graph.name,
        [value for value in (*graph.input, *inner) if value.name in starts],
        [value for value in (*graph.output, *inner) if value.name in outputs],
        [tensor for tensor in graph.initializer if tensor.name in names],
        value_info=[value for value in inner if value.name not in (*starts, *outputs)],
    )
