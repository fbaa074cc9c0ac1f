"""The *recorders*: for each function of the array interface, the ONNX nodes that compute it.

Importing this module fills `tensor.RECORDERS`, to which a `Tensor` dispatches NumPy's calls and
those of `arrays.py`. In a portable graph, the recorders use only operators that CUDA runs.

The last part overrides some of them for a 32-bit graph, which holds only float32 and int32 and
must also run on ONNX Runtime's WebGPU provider.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from pyod_context.export import arrays
from pyod_context.export.tensor import RECORDERS, RECORDERS_32_BIT, Operand, Tensor
from pyod_context.model.forest import Forest

Recorder = TypeVar("Recorder", bound=Callable[..., Any])

_MAX_DENSE_ENTRIES = 2**19
"""The most entries with which a sparse table is stored densely. Up to 2 MiB of float32 then
replaces a binary search of twenty steps with one look-up."""

_SOFTPLUS_LINEAR_FROM = 40.0
"""The x above which softplus(x) is taken as x, which it equals to the last digit of a float64."""

_IDENTITY_ELEMENTS = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
"""The right operand with which each operator changes nothing."""


def records(function: Callable[..., Any]) -> Callable[[Recorder], Recorder]:
    """Return a decorator that registers a function as the builder of `function`'s ONNX nodes."""

    def register(recorder: Recorder) -> Recorder:
        RECORDERS[function] = recorder
        return recorder

    return register


def _to_common_type(*operands: Operand, as_floats: bool = False) -> list[Tensor]:
    """Return the operands as tensors of one type.

    That is the widest type, as in NumPy, except that a constant never widens a float tensor.
    `as_floats` promotes integers and booleans to float.
    """
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    dtype = np.result_type(*(tensor.dtype for tensor in tensors))
    if dtype.kind != "f":
        constants = [np.asarray(value) for value in operands if not isinstance(value, Tensor)]
        dtype = np.result_type(dtype, *(c.dtype for c in constants), float if as_floats else bool)
    return [tensors[0].graph.constant(operand, dtype).astype(dtype) for operand in operands]


def _apply(operator: str, *operands: Operand, as_floats: bool = False, **options: Any) -> Tensor:
    """Record one ONNX operator, after casting its operands to a common type."""
    first, *others = _to_common_type(*operands, as_floats=as_floats)
    return first.op(operator, *others, **options)


def _arithmetic(operator: str, left: Operand, right: Operand) -> Tensor:
    """Record +, -, * or /. Adding 0 or multiplying by 1 adds no node."""
    if operator in ("Add", "Mul") and not isinstance(left, Tensor):
        left, right = right, left
    first, second = _to_common_type(left, right, as_floats=operator == "Div")
    is_number = not isinstance(right, Tensor) and np.shape(right) in ((), (1,))
    return (
        first if is_number and right == _IDENTITY_ELEMENTS[operator] else first.op(operator, second)
    )


RECORDERS.update(
    {
        np.add: partial(_arithmetic, "Add"),
        np.subtract: partial(_arithmetic, "Sub"),
        np.multiply: partial(_arithmetic, "Mul"),
        np.divide: partial(_arithmetic, "Div"),
        np.negative: partial(_apply, "Neg"),
        np.absolute: partial(_apply, "Abs"),
        np.sign: partial(_apply, "Sign"),
        np.minimum: partial(_apply, "Min"),
        np.floor: partial(_apply, "Floor", as_floats=True),
        np.sqrt: partial(_apply, "Sqrt", as_floats=True),
        np.tanh: partial(_apply, "Tanh", as_floats=True),
        np.exp: partial(_apply, "Exp", as_floats=True),
        np.log: partial(_apply, "Log", as_floats=True),
        np.expm1: lambda x: np.exp(x) - 1,
        np.log1p: lambda x: np.log(x + 1),
        np.square: lambda x: x * x,
        np.isnan: partial(_apply, "IsNaN", as_floats=True, dtype=bool),
        np.less: partial(_apply, "Less", dtype=bool),
        np.less_equal: partial(_apply, "LessOrEqual", dtype=bool),
        np.greater: partial(_apply, "Greater", dtype=bool),
        np.greater_equal: lambda left, right: np.less_equal(right, left),
        np.equal: partial(_apply, "Equal", dtype=bool),
        np.not_equal: lambda left, right: ~np.equal(left, right),
        np.bitwise_and: partial(_apply, "And"),
        np.bitwise_or: partial(_apply, "Or"),
        np.invert: partial(_apply, "Not"),
        np.take_along_axis: lambda x, indices, axis: x.op("GatherElements", indices, axis=axis),
        arrays.narrow: lambda x: x.astype(x.graph.narrow),
        arrays.round_off: lambda x: x.astype(np.float32).astype(np.float64),
        # ONNX Runtime's own Softplus and ReduceSumSquare take three times as long.
        arrays.softplus: lambda x: np.maximum(
            x, np.log(np.exp(np.minimum(x, _SOFTPLUS_LINEAR_FROM)) + 1)
        ),
        arrays.sum_of_squares: lambda x: (x * x).sum(axis=-1),
        arrays.first_minimum: lambda x, width: (-x).argmax(axis=1),
        arrays.reshape_rows: Tensor.reshape,
        arrays.look_up: lambda table, codes: codes.look_up(table, table.dtype),
    }
)


@records(np.maximum)
def _maximum(left: Operand, right: Operand) -> Tensor:
    """Record a maximum. With 0 it is a Relu, which ONNX Runtime fuses with the layer before it."""
    first, second = _to_common_type(left, right)
    is_relu = first.dtype.kind == "f" and isinstance(right, int | float) and right == 0
    return first.op("Relu") if is_relu else first.op("Max", second)


@records(np.matmul)
def _matmul(left: Operand, right: Operand) -> Tensor:
    if not isinstance(right, Tensor) and np.ndim(right) == 1:
        return _apply("Mul", left, right).sum(axis=-1)
    return _apply("MatMul", left, right)


@records(np.power)
def _power(x: Tensor, exponent: Operand) -> Tensor:
    is_square = isinstance(exponent, int) and exponent == 2
    return x.op("Mul", x) if is_square else _apply("Pow", x, exponent, as_floats=True)


@records(np.where)
def _where(condition: Operand, if_true: Operand, if_false: Operand) -> Tensor:
    if isinstance(condition, Tensor) and not isinstance(if_false, Tensor):
        # The condition has the narrowest type of all, so it only supplies the graph.
        _, first, second = _to_common_type(condition.graph.no_columns(bool), if_true, if_false)
    else:
        first, second = _to_common_type(if_true, if_false)
    return first.graph.constant(condition, bool).op("Where", first, second, dtype=first.dtype)


@records(np.hstack)
def _hstack(parts: Sequence[Tensor]) -> Tensor:
    with_columns = [part for part in parts if not isinstance(part, Tensor) or part.name]
    first, *others = with_columns or parts
    return _apply("Concat", first, *others, axis=1) if others else first


@records(arrays.dense)
def _dense(x: Tensor, weight: Operand, bias: Operand | None) -> Tensor:
    return _apply("MatMul", x, weight) if bias is None else _apply("Gemm", x, weight, bias)


@records(arrays.hinges)
def _hinges(x: Any, knots: np.ndarray, bends: np.ndarray) -> Any:
    floors = np.append(-np.inf, np.zeros(knots.shape[1] - 1))
    return (np.maximum(x.reshape(len(knots), 1) - knots, floors) * bends).sum(axis=-1)


@records(arrays.look_up_each)
def _look_up_each(tables: Sequence[np.ndarray], codes: Any) -> Any:
    starts = np.cumsum([0, *map(len, tables)])[:-1]
    return arrays.look_up(np.concatenate(tables), codes + starts)


@records(arrays.search_each)
def _search_each(tables: Sequence[np.ndarray], x: Tensor, side: Literal["left", "right"]) -> Any:
    bounds = np.cumsum([0, *map(len, tables)])
    start = x.graph.constant(bounds[:-1], np.int64)
    end = x.graph.constant(bounds[1:], np.int64)
    index = _bisect(np.concatenate(tables), x, side, start, end, np.diff(bounds).max())
    return index - bounds[:-1]


@records(arrays.look_up_sparse)
def _look_up_sparse(keys: np.ndarray, values: np.ndarray, row: Any, width: int, column: Any) -> Any:
    """Record `arrays.look_up_sparse` without forming a large key, which int32 could not hold."""
    row.graph.constant(width, np.int64)  # This raises if even a column's number does not fit.
    key_limit = keys.max(initial=-1) + 1
    if key_limit <= _MAX_DENSE_ENTRIES and width <= _MAX_DENSE_ENTRIES:
        table = np.zeros((key_limit + 1, *values.shape[1:]), values.dtype)
        table[keys] = values
        if row.graph.is_32_bit:
            row = np.minimum(row, key_limit // width + 1)
        return arrays.look_up(table, np.minimum(row * width + column, key_limit))
    # As in a CSR matrix, search only the columns of one row's keys. That also takes fewer steps.
    bounds = np.searchsorted(keys, np.arange(key_limit // width + 3) * width)
    columns = keys % width
    row = np.minimum(row, key_limit // width + 1)
    start, end = arrays.look_up(bounds, row), arrays.look_up(bounds, row + 1)
    index = _bisect(columns, column, "right", start, end, np.diff(bounds).max())
    is_found = (arrays.look_up(np.append(-1, columns), index) == column) & (index > start)
    return arrays.look_up(np.insert(values, 0, 0, axis=0), np.where(is_found, index, 0))


@records(arrays.score_by_route)
def _by_route(scorers: Sequence[Callable[[Tensor], Tensor]], route: Any, x: Tensor) -> Any:
    """Record `arrays.score_by_route`. A graph for CUDA runs every scorer on all rows."""
    if x.graph.portable:  # CUDA's CumSum is quadratic in the rows.
        return sum(np.where(route == number, score(x), 0) for number, score in enumerate(scorers))
    # Every scorer also gets the first row, since some operators fail on no rows.
    is_first = (route * 0 + 1).op("CumSum", 0) == 1
    terms = []
    for number, scorer in enumerate(scorers):
        is_routed_here = route == number
        chosen = is_routed_here | is_first
        scores = scorer(x.op("Compress", chosen, axis=0))
        index = chosen.astype(np.int64).op("CumSum", 0) - 1
        terms.append(np.where(is_routed_here, scores.op("Gather", index), 0))
    return sum(terms)


def _bisect(values: np.ndarray, x: Any, side: str, start: Any, end: Any, longest: int) -> Any:
    """Record a binary search, and return the index in `values` at which x belongs.

    It searches `values[start:end]`, in a fixed number of steps that suits the `longest` such range.
    """
    preceding = x.like(np.append(-1, values))
    index = start
    for step in 2 ** np.arange(max(int(longest).bit_length(), 1))[::-1]:
        candidate = np.minimum(index + step, end)
        value = preceding.op("Gather", candidate)
        index = np.where(value < x if side == "left" else value <= x, candidate, index)
    return index


@records(Forest.mean_leaf)
def mean_leaf(forest: Forest, x: Any) -> Any:
    """Record each row's mean leaf value over a forest's trees.

    ONNX's tree operator is many times faster on the CPU than a walk down the trees, but CUDA has no
    kernel for it. So a portable graph gets the walk.
    """
    if x.graph.portable:
        return forest.walk(x)
    indices = np.arange(len(forest.value))
    tree = np.searchsorted(forest.roots, indices, side="right") - 1
    root = forest.roots[tree]
    is_leaf = forest.left == indices
    # ONNX Runtime sums in float32, which loses less when the leaves are centred.
    centre = forest.value[is_leaf].mean()
    attributes = {
        "nodes_treeids": tree,
        "nodes_nodeids": indices - root,
        "nodes_featureids": forest.feature,
        "nodes_values": forest.threshold,
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, forest.left - root),
        "nodes_falsenodeids": np.where(is_leaf, 0, forest.right - root),
        "nodes_missing_value_tracks_true": (forest.missing_left & ~is_leaf).astype(int),
        "target_treeids": tree[is_leaf],
        "target_nodeids": (indices - root)[is_leaf],
        "target_ids": np.zeros(is_leaf.sum(), int),
        "target_weights": forest.value[is_leaf] - centre,
    }
    summed = x.astype(np.float32).op(
        "TreeEnsembleRegressor", n_targets=1, **{k: v.tolist() for k, v in attributes.items()}
    )
    return summed.reshape().astype(np.float64) / len(forest.roots) + centre


# The overrides for a 32-bit graph. WebGPU has no Sign, IsNaN or Or, and cannot join booleans.

_LOG1P_SERIES_LIMIT = 0.25
"""The |x| below which log(1 + x) uses a four-term series, exact there to float32's last digit."""


def _sign_32(x: Any) -> Any:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _log1p_32(x: Any) -> Any:
    """Record log(1 + x). Near 0 it is 2 artanh(x / (2 + x)), since 1 + x would lose x's digits."""
    ratio = x / (x + 2)
    square = ratio * ratio
    series = ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
    return np.where(abs(x) < _LOG1P_SERIES_LIMIT, series, np.log(x + 1))


def _hstack_32(parts: Sequence[Tensor]) -> Any:
    if all(part.dtype == bool for part in parts):
        return RECORDERS[np.hstack]([part.astype(np.float32) for part in parts]) > 0
    return RECORDERS[np.hstack](parts)


def _first_minimum_32(x: Any, width: int) -> Any:
    """Record an argmin without ONNX's ArgMin or TopK, whose results are int64."""
    is_least = x == x.min(axis=1, keepdims=True)
    indices = np.where(is_least, np.arange(width, dtype=np.float32), np.float32(width - 1))
    return indices.min(axis=1).astype(np.int32)


RECORDERS_32_BIT.update(
    {
        np.sign: _sign_32,
        np.isnan: lambda x: np.not_equal(x, x),
        np.bitwise_or: lambda left, right: ~(np.invert(left) & np.invert(right)),
        np.log1p: _log1p_32,
        np.hstack: _hstack_32,
        arrays.first_minimum: _first_minimum_32,
    }
)
