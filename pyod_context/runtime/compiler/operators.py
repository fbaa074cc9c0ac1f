"""The compiler's front end: lower an ONNX graph to a `LoopPlan`.

`targets.py` calls `plan_of`, and hands the plan to `loops.py`. Each operator has a lowering
function in `_OPERATORS`, which takes the plan, the node's inputs, and its attributes as keywords.
An attribute that the function does not name raises `TypeError`, which the caller reports as
unsupported.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pyod_context.runtime.compiler import plan as kinds
from pyod_context.runtime.compiler.lanes import FORMULAS, TYPES
from pyod_context.runtime.compiler.plan import SLOTS, LoopPlan, UnsupportedError, Value, check_size
from pyod_context.runtime.pruning import row_templates

DENSE_BLOCK = 64
"""The most output columns that a matrix product computes in one block.

The product's slots are padded to a multiple of this, since its loop writes whole blocks.
"""

_PREDICATES = {"Equal", "Greater", "IsNaN", "Less", "LessOrEqual"}
"""The operators whose result is boolean, whatever the type of their operands."""


def plan_of(graph: onnx.GraphProto) -> LoopPlan:
    """Lower a graph to a `LoopPlan`, which writes all its outputs side by side as float64."""
    plan = LoopPlan()
    n_uses = Counter(name for node in graph.node for name in node.input)
    n_uses.update(output.name for output in graph.output)
    values = {tensor.name: Value.of(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for number, (name, template) in enumerate(row_templates(graph.input).items()):
        shape = (1, *template.shape[1:])
        check_size(shape)
        columns = np.arange(math.prod(shape)).reshape(shape)
        given = Value(kinds.INPUT, template.dtype, columns, 0, detail=(number, columns.size))
        values[name] = plan.materialise(given)
    for node in graph.node:
        lower = _OPERATORS.get(node.op_type) if node.domain in ("", "ai.onnx.ml") else None
        operands = [values[name] if name else None for name in node.input]
        if not lower or any(operand and operand.dtype not in TYPES for operand in operands):
            raise UnsupportedError(f"it has a {node.op_type}")
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        results = lower(plan, *operands, **attributes)
        for name, result in zip(node.output, np.atleast_1d(results), strict=True):
            # A result with several uses is stored, or each use would compute it again.
            values[name] = plan.materialise(result) if n_uses[name] > 1 else result
    outputs = (_reshape(plan, values[output.name], Value.of([0, -1])) for output in graph.output)
    joined = _concat(plan, *(plan.elementwise("Cast", x, dtype=float) for x in outputs), axis=1)
    plan.emit(kinds.OUTPUT, joined, 0, float)
    return plan


def _elementwise(kind: str, plan: LoopPlan, *operands: Value) -> Value:
    without_condition = operands[1:] if kind == "Where" else operands
    if len({operand.dtype for operand in without_condition}) > 1:
        raise UnsupportedError(f"its {kind} mixes types")
    return plan.elementwise(kind, *operands, dtype=np.bool_ if kind in _PREDICATES else None)


def _variadic(kind: str, plan: LoopPlan, *operands: Value) -> Value:
    """Lower a Max or Min of any number of operands to a chain of binary ones."""
    return reduce(partial(_elementwise, kind, plan), operands)


def _clip(plan: LoopPlan, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    above = _variadic("Max", plan, *filter(None, (x, low)))
    return _variadic("Min", plan, *filter(None, (above, high)))


def _cast(plan: LoopPlan, x: Value, *, to: int) -> Value:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype not in TYPES:
        raise UnsupportedError(f"it has a {dtype}")
    return plan.elementwise("Cast", x, dtype=dtype)


def _transpose(plan: LoopPlan, x: Value, *, perm: list[int] | None = None) -> Value:
    order = perm or [*reversed(range(x.array.ndim))]
    row_axis = None if x.row_axis is None else order.index(x.row_axis)
    return x.rearranged(lambda array: array.transpose(order), row_axis)


def _reshape(plan: LoopPlan, x: Value, shape: Value) -> Value:
    rows, *sizes = _constant(shape).tolist()
    if x.row_axis != 0 or rows != 0 or 0 in sizes:
        raise UnsupportedError("its Reshape mixes rows")
    return x.rearranged(lambda array: array.reshape(1, *sizes), 0)


def _squeeze(plan: LoopPlan, x: Value, axes: Value) -> Value:
    axis = x.axis(_constant(axes).item())
    return x.rearranged(lambda array: array.squeeze(axis), x.row_axis_after(axis, -1))


def _slice(plan: LoopPlan, x: Value, *bounds: Value) -> Value:
    arguments = [_constant(bound).item() for bound in bounds]
    start, stop, axis, step = [*arguments, 1][:4]  # The step is optional.
    if step < 1:
        raise UnsupportedError("it slices backwards")
    indices = np.arange(x.shape[axis])[start:stop:step]
    return _gather(plan, x, Value.of(indices), axis=axis)


def _concat(plan: LoopPlan, *parts: Value, axis: int) -> Value:
    first = parts[0]
    axis = first.axis(axis)
    if any((part.dtype, part.row_axis) != (first.dtype, first.row_axis) for part in parts):
        raise UnsupportedError("its Concat mixes types or rows")
    check_size([sum(part.array.size for part in parts)])
    slots = np.concatenate([plan.in_slots(part).array for part in parts], axis)
    return Value(SLOTS, first.dtype, slots, first.row_axis)


def _gather(plan: LoopPlan, x: Value, indices: Value, *, axis: int = 0) -> Value:
    """Lower a Gather. Constant indices only rearrange `x`; others index a table at run time."""
    axis = x.axis(axis)
    check_size([x.array.size // max(x.shape[axis], 1), indices.array.size])
    if indices.kind == kinds.CONSTANT:
        x = plan.materialise(x) if indices.array.size > x.shape[axis] else x
        row_axis = x.row_axis_after(axis, indices.array.ndim - 1)
        return x.rearranged(lambda array: array.take(indices.array, axis), row_axis)
    if axis or x.row_axis is not None:
        raise UnsupportedError("it gathers across rows")
    shape = (*indices.shape, *[1] * (x.array.ndim - 1))
    indices = indices.rearranged(lambda array: array.reshape(shape), indices.row_axis)
    return plan.gather(x, indices, 0, np.arange(x.array[0].size).reshape(x.shape[1:]))


def _gather_elements(plan: LoopPlan, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    other_axes = [*indices.shape[:axis], 1, *indices.shape[axis + 1 :]]
    if x.row_axis not in (None, indices.row_axis) or (
        x.row_axis is None and indices.row_axis not in (None, axis)
    ):
        raise UnsupportedError("it gathers across rows")
    offsets = np.ravel_multi_index(np.indices(other_axes), x.shape)
    return plan.gather(x, indices, axis, offsets)


def _reduce(kind: str, plan: LoopPlan, x: Value, axes: Value, *, keepdims: int = 1) -> Value:
    return plan.reduce(kind, x, _constant(axes).item(), keepdims)


def _sum_of_squares(plan: LoopPlan, x: Value, axes: Value, *, keepdims: int = 1) -> Value:
    return _reduce("Add", plan, plan.elementwise("Mul", x, x), axes, keepdims=keepdims)


def _arg_max(plan: LoopPlan, x: Value, *, axis: int = 0, keepdims: int = 1) -> Value:
    return plan.reduce("ArgMax", x, axis, keepdims)


def _top_k(plan: LoopPlan, x: Value, k: Value, *, axis: int = -1) -> list[Value]:
    """Lower a TopK with k = 1, which is a maximum and its index."""
    if _constant(k).item() != 1:
        raise UnsupportedError("it sorts")
    x = plan.materialise(x)
    return [plan.reduce(kind, x, axis, keepdims=True) for kind in ("Max", "ArgMax")]


def _log_softmax(plan: LoopPlan, x: Value, *, axis: int = -1) -> Value:
    x = plan.materialise(x)
    x = plan.materialise(plan.elementwise("Sub", x, plan.reduce("Max", x, axis, keepdims=True)))
    total = plan.reduce("Add", plan.elementwise("Exp", x), axis, keepdims=True)
    return plan.elementwise("Sub", x, plan.elementwise("Log", total))


def _matmul(plan: LoopPlan, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Lower a MatMul or a Gemm of each row by a constant matrix."""
    n_in, n_out = _constant(weights).shape
    if x.shape != (1, n_in) or x.row_axis != 0 or x.dtype != weights.dtype or x.dtype.kind != "f":
        raise UnsupportedError("it multiplies more than rows of floats")
    size = n_out + -n_out % DENSE_BLOCK
    slots = plan.emit(kinds.DENSE, plan.in_slots(x), size, x.dtype, weights.array)
    product = Value(SLOTS, x.dtype, slots[None, :n_out], 0)
    return _elementwise("Add", plan, product, bias) if bias else product


_MAX_TREE_DEPTH = 64
"""The depth limit for a compiled tree. It stops the unrolling of a damaged tree with a cycle."""

_TREE_ATTRIBUTES = {
    *("n_targets", "nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_values"),
    *("nodes_modes", "nodes_truenodeids", "nodes_falsenodeids", "nodes_missing_value_tracks_true"),
    *("target_treeids", "target_nodeids", "target_ids", "target_weights"),
}


def _tree_ensemble(plan: LoopPlan, x: Value, **attributes: Any) -> Value:
    """Lower a TreeEnsembleRegressor to code that descends all trees together, level by level.

    A leaf is its own child, so a shallow tree waits there. The nodes must be laid out as
    `export.operations.mean_leaf` writes them: tree after tree, each numbered from its root.
    """
    if {*attributes} != _TREE_ATTRIBUTES or attributes["n_targets"] != 1 or x.row_axis != 0:
        raise UnsupportedError("its forest has other attributes")
    forest = {name.removeprefix("nodes_"): np.array(values) for name, values in attributes.items()}
    roots = np.flatnonzero(forest["nodeids"] == 0)
    indices = np.arange(len(forest["nodeids"]))
    root = roots[forest["treeids"]]
    is_leaf = forest["modes"] == b"LEAF"
    is_misnumbered = (root + forest["nodeids"] != indices).any()
    if is_misnumbered or (forest["modes"][~is_leaf] != b"BRANCH_LEQ").any():
        raise UnsupportedError("its forest has other nodes")
    left = np.where(is_leaf, indices, root + forest["truenodeids"])
    right = np.where(is_leaf, indices, root + forest["falsenodeids"])
    leaf_values = np.zeros(len(indices))
    leaves = roots[forest["target_treeids"]] + forest["target_nodeids"]
    np.add.at(leaf_values, leaves, forest["target_weights"])

    def at_nodes(table: np.ndarray, dtype: type) -> Value:
        """Return a table's entry for the current node of each tree."""
        return plan.gather(Value.of(table, dtype), nodes)

    nodes = Value.of(roots[None], np.int32)
    reachable = roots
    x = plan.in_slots(x)
    for _ in range(_MAX_TREE_DEPTH):
        columns = at_nodes(forest["featureids"] * ~is_leaf, np.int32)
        feature = plan.materialise(plan.gather(x, columns, axis=1))
        is_missing = plan.elementwise("IsNaN", feature, dtype=np.bool_)
        missing_goes_left = at_nodes(forest["missing_value_tracks_true"], np.bool_)
        threshold = at_nodes(forest["values"], np.float32)
        is_below = plan.elementwise("LessOrEqual", feature, threshold, dtype=np.bool_)
        goes_left = plan.elementwise("Where", is_missing, missing_goes_left, is_below)
        children = at_nodes(left, np.int32), at_nodes(right, np.int32)
        nodes = plan.materialise(plan.elementwise("Where", goes_left, *children))
        reachable = np.unique([left[reachable], right[reachable]])
        # Even trees with no split take one step, since that gives `nodes` its row axis.
        if is_leaf[reachable].all():
            return plan.reduce("Add", at_nodes(leaf_values, np.float32), axis=1, keepdims=True)
    raise UnsupportedError("its trees are too deep")


def _constant(value: Value) -> np.ndarray:
    """Return the array of a value that must be known at compile time."""
    if value.kind != kinds.CONSTANT:
        raise UnsupportedError("it computes a shape or a weight")
    return value.array


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{kind: partial(_elementwise, kind) for kind in FORMULAS},
    "ArgMax": _arg_max,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Gemm": _matmul,
    "Identity": lambda plan, x: x,
    "LogSoftmax": _log_softmax,
    "MatMul": _matmul,
    "Max": partial(_variadic, "Max"),
    "Min": partial(_variadic, "Min"),
    "ReduceMax": partial(_reduce, "Max"),
    "ReduceMin": partial(_reduce, "Min"),
    "ReduceSum": partial(_reduce, "Add"),
    "ReduceSumSquare": _sum_of_squares,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Transpose": _transpose,
    "TreeEnsembleRegressor": _tree_ensemble,
}
