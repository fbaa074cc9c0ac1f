"""Cutting a graph down to what some outputs need, and reading its tensors' shapes."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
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
    model: onnx.ModelProto, outputs: Sequence[str], starts: Collection[str]
) -> onnx.ModelProto:
    """The nodes and constants that lead to `outputs`. The `starts` that they read are inputs."""
    graph = model.graph
    nodes, names = needed_nodes(list(graph.node), outputs, starts)
    every = (*graph.input, *graph.output, *graph.value_info)
    values = {value.name: value for value in every if value.name in names}
    part = onnx.helper.make_graph(
        nodes,
        graph.name,
        [values[name] for name in starts if name in values],
        [values[name] for name in outputs],
        [tensor for tensor in graph.initializer if tensor.name in names],
    )
    return onnx.helper.make_model(
        part, opset_imports=model.opset_import, ir_version=model.ir_version
    )


def without_rows(values: Iterable[onnx.ValueInfoProto]) -> dict[str, np.ndarray]:
    """For each tensor whose first axis is the rows: an empty array of its shape and type."""
    found = {}
    for value in values:
        tensor = value.type.tensor_type
        shape = [dim.dim_value for dim in tensor.shape.dim]
        if shape and not shape[0] and all(shape[1:]):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            found[value.name] = np.empty(shape, dtype)
    return found
