"""ONNX's forest, as one step down all its trees for each level of the deepest.

ONNX's operators, in terms of a `LoopPlan`. An attribute that one does not name is not supported.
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
from pyod_context.runtime.compiler.plan import CELLS, LoopPlan, UnsupportedError, Value, check_size
from pyod_context.runtime.pruning import without_rows

_DEEPEST = 64
"""A damaged tree may have a cycle."""

_ATTRIBUTES = {
    *("n_targets", "nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_values"),
    *("nodes_modes", "nodes_truenodeids", "nodes_falsenodeids", "nodes_missing_value_tracks_true"),
    *("target_treeids", "target_nodeids", "target_ids", "target_weights"),
}


def tree_ensemble(plan: LoopPlan, x: Value, **given: Any) -> Value:
    """As `export/trees.py` writes it: tree after tree, with nodes numbered from their root."""
    if {*given} != _ATTRIBUTES or given["n_targets"] != 1 or x.row_axis != 0:
        raise UnsupportedError("its forest has other attributes")
    own = {name.removeprefix("nodes_"): np.array(values) for name, values in given.items()}
    roots, places = np.flatnonzero(own["nodeids"] == 0), np.arange(len(own["nodeids"]))
    root, is_leaf = roots[own["treeids"]], own["modes"] == b"LEAF"
    if (root + own["nodeids"] != places).any() or (own["modes"][~is_leaf] != b"BRANCH_LEQ").any():
        raise UnsupportedError("its forest has other nodes")
    left, right = (
        np.where(is_leaf, places, root + own[f"{side}nodeids"]) for side in ("true", "false")
    )
    leaves = np.zeros(len(places))
    np.add.at(leaves, roots[own["target_treeids"]] + own["target_nodeids"], own["target_weights"])

    def of_nodes(table: np.ndarray, dtype: type) -> Value:
        return plan.entries(Value.of(table, dtype), nodes)

    nodes, reached, x = Value.of(roots[None], np.int32), roots, plan.in_cells(x)
    for _ in range(_DEEPEST):
        cell = plan.ready(plan.entries(x, of_nodes(own["featureids"] * ~is_leaf, np.int32), axis=1))
        is_left = plan.formula(
            "Where",
            plan.formula("IsNaN", cell, dtype=np.bool_),
            of_nodes(own["missing_value_tracks_true"], np.bool_),
            plan.formula("LessOrEqual", cell, of_nodes(own["values"], np.float32), dtype=np.bool_),
        )
        below = plan.formula("Where", is_left, of_nodes(left, np.int32), of_nodes(right, np.int32))
        nodes, reached = plan.ready(below), np.unique([left[reached], right[reached]])
        # Even trees with no split take a step, since that gives the nodes their axis of rows.
        if is_leaf[reached].all():
            return plan.reduced("Add", of_nodes(leaves, np.float32), axis=1, keepdims=True)
    raise UnsupportedError("its trees are too deep")


DENSE_BLOCK = 64
"""A product's cells are padded to a multiple of this, since its loop writes several at once."""

_TESTS = {"Equal", "Greater", "IsNaN", "Less", "LessOrEqual"}


def plan_of(graph: onnx.GraphProto) -> LoopPlan:
    """Its one output has all of the graph's, side by side, as float64."""
    plan, n_uses = LoopPlan(), Counter(name for node in graph.node for name in node.input)
    n_uses.update(output.name for output in graph.output)
    values = {tensor.name: Value.of(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for number, (name, like) in enumerate(without_rows(graph.input).items()):
        check_size(shape := (1, *like.shape[1:]))
        columns = np.arange(math.prod(shape)).reshape(shape)
        given = Value(kinds.INPUT, like.dtype, columns, 0, detail=(number, columns.size))
        values[name] = plan.ready(given)
    for node in graph.node:
        operator = _OPERATORS.get(node.op_type) if node.domain in ("", "ai.onnx.ml") else None
        operands = [values[name] if name else None for name in node.input]
        if not operator or any(operand and operand.dtype not in TYPES for operand in operands):
            raise UnsupportedError(f"it has a {node.op_type}")
        options = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        results = operator(plan, *operands, **options)
        for name, result in zip(node.output, np.atleast_1d(results), strict=True):
            values[name] = plan.ready(result) if n_uses[name] > 1 else result
    outputs = (_reshape(plan, values[output.name], Value.of([0, -1])) for output in graph.output)
    whole = _concat(plan, *(plan.formula("Cast", x, dtype=float) for x in outputs), axis=1)
    plan.add(kinds.OUTPUT, whole, 0, float)
    return plan


def _formula(kind: str, plan: LoopPlan, *operands: Value) -> Value:
    if len({operand.dtype for operand in operands[kind == "Where" :]}) > 1:
        raise UnsupportedError(f"its {kind} mixes types")
    return plan.formula(kind, *operands, dtype=np.bool_ if kind in _TESTS else None)


def _extreme(kind: str, plan: LoopPlan, *operands: Value) -> Value:
    return reduce(partial(_formula, kind, plan), operands)


def _clip(plan: LoopPlan, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    above = _extreme("Max", plan, *filter(None, (x, low)))
    return _extreme("Min", plan, *filter(None, (above, high)))


def _cast(plan: LoopPlan, x: Value, *, to: int) -> Value:
    if (dtype := helper.tensor_dtype_to_np_dtype(to)) not in TYPES:
        raise UnsupportedError(f"it has a {dtype}")
    return plan.formula("Cast", x, dtype=dtype)


def _transpose(plan: LoopPlan, x: Value, *, perm: list[int] | None = None) -> Value:
    order = perm or [*reversed(range(x.array.ndim))]
    row_axis = None if x.row_axis is None else order.index(x.row_axis)
    return x.moved(lambda array: array.transpose(order), row_axis)


def _reshape(plan: LoopPlan, x: Value, shape: Value) -> Value:
    rows, *sizes = _constant(shape).tolist()
    if x.row_axis != 0 or rows != 0 or 0 in sizes:
        raise UnsupportedError("its Reshape mixes rows")
    return x.moved(lambda array: array.reshape(1, *sizes), 0)


def _squeeze(plan: LoopPlan, x: Value, axes: Value) -> Value:
    axis = x.axis(_constant(axes).item())
    return x.moved(lambda array: array.squeeze(axis), x.rows_after(axis, -1))


def _slice(plan: LoopPlan, x: Value, *bounds: Value) -> Value:
    start, stop, axis, step = [*(_constant(bound).item() for bound in bounds), 1][:4]
    if step < 1:
        raise UnsupportedError("it slices backwards")
    places = np.arange(x.shape[axis])[start:stop:step]
    return _gather(plan, x, Value.of(places), axis=axis)


def _concat(plan: LoopPlan, *parts: Value, axis: int) -> Value:
    first, axis = parts[0], parts[0].axis(axis)
    if any((part.dtype, part.row_axis) != (first.dtype, first.row_axis) for part in parts):
        raise UnsupportedError("its Concat mixes types or rows")
    check_size([sum(part.array.size for part in parts)])
    cells = np.concatenate([plan.in_cells(part).array for part in parts], axis)
    return Value(CELLS, first.dtype, cells, first.row_axis)


def _gather(plan: LoopPlan, x: Value, places: Value, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    check_size([x.array.size // max(x.shape[axis], 1), places.array.size])
    if places.kind == kinds.CONSTANT:
        x = plan.ready(x) if places.array.size > x.shape[axis] else x
        row_axis = x.rows_after(axis, places.array.ndim - 1)
        return x.moved(lambda array: array.take(places.array, axis), row_axis)
    if axis or x.row_axis is not None:
        raise UnsupportedError("it gathers across rows")
    shape = (*places.shape, *[1] * (x.array.ndim - 1))
    places = places.moved(lambda array: array.reshape(shape), places.row_axis)
    return plan.entries(x, places, 0, np.arange(x.array[0].size).reshape(x.shape[1:]))


def _gather_elements(plan: LoopPlan, x: Value, places: Value, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    others = [*places.shape[:axis], 1, *places.shape[axis + 1 :]]
    if x.row_axis not in (None, places.row_axis) or (
        x.row_axis is None and places.row_axis not in (None, axis)
    ):
        raise UnsupportedError("it gathers across rows")
    return plan.entries(x, places, axis, np.ravel_multi_index(np.indices(others), x.shape))


def _reduce(kind: str, plan: LoopPlan, x: Value, axes: Value, *, keepdims: int = 1) -> Value:
    return plan.reduced(kind, x, _constant(axes).item(), keepdims)


def _sum_of_squares(plan: LoopPlan, x: Value, axes: Value, *, keepdims: int = 1) -> Value:
    return _reduce("Add", plan, plan.formula("Mul", x, x), axes, keepdims=keepdims)


def _arg_max(plan: LoopPlan, x: Value, *, axis: int = 0, keepdims: int = 1) -> Value:
    return plan.reduced("ArgMax", x, axis, keepdims)


def _top_k(plan: LoopPlan, x: Value, k: Value, *, axis: int = -1) -> list[Value]:
    if _constant(k).item() != 1:
        raise UnsupportedError("it sorts")
    x = plan.ready(x)
    return [plan.reduced(kind, x, axis, keepdims=True) for kind in ("Max", "ArgMax")]


def _log_softmax(plan: LoopPlan, x: Value, *, axis: int = -1) -> Value:
    x = plan.ready(x)
    x = plan.ready(plan.formula("Sub", x, plan.reduced("Max", x, axis, keepdims=True)))
    total = plan.reduced("Add", plan.formula("Exp", x), axis, keepdims=True)
    return plan.formula("Sub", x, plan.formula("Log", total))


def _matmul(plan: LoopPlan, x: Value, weights: Value, bias: Value | None = None) -> Value:
    n_in, n_out = _constant(weights).shape
    if x.shape != (1, n_in) or x.row_axis != 0 or x.dtype != weights.dtype or x.dtype.kind != "f":
        raise UnsupportedError("it multiplies more than rows of floats")
    size = n_out + -n_out % DENSE_BLOCK
    cells = plan.add(kinds.DENSE, plan.in_cells(x), size, x.dtype, weights.array)
    product = Value(CELLS, x.dtype, cells[None, :n_out], 0)
    return _formula("Add", plan, product, bias) if bias else product


def _constant(value: Value) -> np.ndarray:
    if value.kind != kinds.CONSTANT:
        raise UnsupportedError("it computes a shape or a weight")
    return value.array


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{kind: partial(_formula, kind) for kind in FORMULAS},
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
    "Max": partial(_extreme, "Max"),
    "Min": partial(_extreme, "Min"),
    "ReduceMax": partial(_reduce, "Max"),
    "ReduceMin": partial(_reduce, "Min"),
    "ReduceSum": partial(_reduce, "Add"),
    "ReduceSumSquare": _sum_of_squares,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Transpose": _transpose,
    "TreeEnsembleRegressor": tree_ensemble,
}
