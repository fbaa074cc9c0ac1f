"""The array interface, in which each scoring formula is written once.

A formula is plain NumPy code. Given arrays, it computes. Given a `Tensor`, which stands for rows
that have yet to come, the same code records an ONNX graph. It may use:

- arithmetic, comparisons, `&`, `|`, `~`, `@`, `x[:, columns]`, `astype`, `clip`, `sum`, `max`
  and `min`;
- the NumPy functions that `onnx.py` lists;
- the operations below, which NumPy lacks or which a graph does best in a way of its own.

It may branch on fitted state, but never on the rows. Anything else raises when it is recorded.

The operations that we add to NumPy's, computed. `onnx.py` records each of them.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray
"""An entry or a row of entries for each row. In a graph, a `Tensor` stands in for it."""

Parameters = ParamSpec("Parameters")


def operation(compute: Callable[Parameters, Array]) -> Callable[Parameters, Array]:
    """Let a tensor among the arguments take over a call, as it does for NumPy's own functions."""

    @wraps(compute)
    def dispatch(*args: Any, **kwargs: Any) -> Array:
        for value in args:
            if hasattr(value, "__array_function__") and not isinstance(value, np.ndarray):
                return value.__array_function__(dispatch, (type(value),), args, kwargs)
        return compute(*args, **kwargs)

    return dispatch


@operation
def narrow(x: Array) -> Array:
    """Mark that float32 is enough from here on. A graph takes it; Python stays the reference."""
    return np.asarray(x, np.float64)


@operation
def round_off(x: Array) -> Array:
    """Keep float32's digits. The last few of float64 vary with the batch, and would break ties."""
    return x.round(12).astype(np.float32).astype(np.float64)


@operation
def reshape_rows(x: Array, *shape: int) -> Array:
    """Keep the rows, and give each this shape."""
    return x.reshape(len(x), *shape)


@operation
def dense(x: Array, weight: np.ndarray, bias: Array | None) -> Array:
    """x @ weight + bias. The bias is a row, or has an entry for each of the result's."""
    result = x @ weight
    return result if bias is None else np.add(result, bias, out=result)


@operation
def softplus(x: Array) -> Array:
    """log(1 + eˣ), which does not overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@operation
def sum_of_squares(x: Array) -> Array:
    """Over the last axis."""
    return np.einsum("...i,...i", x, x)


@operation
def hinges(x: Array, knots: np.ndarray, bends: np.ndarray) -> Array:
    """Σ bends * max(x - knots, 0) over the last axis of both. The first term has no hinge."""
    total, term = (x - knots[:, 0]) * bends[:, 0], np.empty_like(x, np.float64)
    for knot, bend in zip(knots.T[1:], bends.T[1:], strict=True):
        total += np.multiply(np.maximum(np.subtract(x, knot, term), 0, out=term), bend, term)
    return total


@operation
def first_minimum(x: Array, width: int) -> Array:
    """Return the index of the least of each row's `width` values. A tie takes the first."""
    return x.argmin(axis=1)


@operation
def look_up(table: np.ndarray, codes: Array) -> Array:
    """table[codes]."""
    return table.take(codes, axis=0)


@operation
def look_up_each(tables: Sequence[np.ndarray], codes: Array) -> Array:
    """tables[j][codes[:, j]] for each column j."""
    columns = [table[column] for table, column in zip(tables, codes.T, strict=True)]
    return np.column_stack(columns) if columns else codes


@operation
def search_each(tables: Sequence[np.ndarray], x: Array, side: Literal["left", "right"]) -> Array:
    """np.searchsorted(tables[j], x[:, j], side) for each column j."""
    return np.column_stack([np.searchsorted(t, c, side) for t, c in zip(tables, x.T, strict=True)])


@operation
def look_up_sparse(
    keys: np.ndarray, values: np.ndarray, row: Array, width: int, column: Array
) -> Array:
    """The value under each key `row * width + column`, or 0 if the sorted `keys` lack it."""
    wanted = row * width + column
    places = np.searchsorted(keys, wanted)
    found = keys.take(places, mode="clip") == wanted if len(keys) else places < 0
    result = np.zeros((*wanted.shape, *values.shape[1:]), values.dtype)
    result[found] = values[places[found]]
    return result


@operation
def by_route(scorers: Sequence[Callable[[Array], Array]], route: Array, x: Array) -> Array:
    """scorers[route[i]](x[i]) for each row i. No scorer is called without rows."""
    scores = np.empty(len(x))
    for number in np.unique(route):
        scores[route == number] = scorers[number](x[route == number])
    return scores
