"""Cut an ONNX graph down to what some outputs need, and read the shapes of its tensors.

The exporter uses this to drop unused nodes, and the runtime to cut out the part that it will run.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import onnx


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Collection[str], starts: Collection[str] = ()
) -> tuple[list[onnx.NodeProto], set[str]]:
    """Return the nodes that `outputs` depend on, and the names of the tensors that are needed.

    The search does not go back beyond the tensors in `starts`.
    """
    names = set(outputs)
    kept = []
    for node in reversed(nodes):
        if names.intersection(node.output).difference(starts):
            names.update(node.input)
            kept.append(node)
    return kept[::-1], names


def prune(
    model: onnx.ModelProto, outputs: Sequence[str], starts: Collection[str]
) -> onnx.ModelProto:
    """Return the submodel that computes `outputs`. Its inputs are those `starts` that it reads."""
    graph = model.graph
    nodes, names = needed_nodes(list(graph.node), outputs, starts)
    declared = (*graph.input, *graph.output, *graph.value_info)
    values = {value.name: value for value in declared if value.name in names}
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


def row_templates(values: Iterable[onnx.ValueInfoProto]) -> dict[str, np.ndarray]:
    """Return an array with no rows, but the right type and other dimensions, for each tensor.

    A tensor is left out unless its first dimension, the rows, is the only one of unknown size.
    """
    templates = {}
    for value in values:
        tensor = value.type.tensor_type
        shape = [dim.dim_value for dim in tensor.shape.dim]
        if shape and not shape[0] and all(shape[1:]):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            templates[value.name] = np.empty(shape, dtype)
    return templates
