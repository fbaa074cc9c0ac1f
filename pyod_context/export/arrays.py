"""The array interface, in which each scoring formula is written once.

A formula is plain NumPy code. Given arrays, it computes. Given a symbolic `Tensor`, the same code
records an ONNX graph. It may use:

- arithmetic, comparisons, `&`, `|`, `~`, `@`, `x[:, columns]`, `astype`, `clip`, `sum`, `max`
  and `min`;
- the NumPy functions that `operations.py` lists;
- the operations in this module, which NumPy lacks or which a graph computes best in its own way.

It may branch on fitted state, but never on the rows. Anything else raises when it is recorded.

This module holds the NumPy implementation of each added operation, and does not import ONNX.
`operations.py` holds the recorded one.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray
"""An array whose first axis is the rows. While a graph is recorded, a `Tensor` takes its place."""

_Params = ParamSpec("_Params")


def operation(compute: Callable[_Params, Array]) -> Callable[_Params, Array]:
    """Decorate a function so that a `Tensor` argument records the call, as for NumPy's own."""

    @wraps(compute)
    def dispatch(*args: Any, **kwargs: Any) -> Array:
        for value in args:
            if hasattr(value, "__array_function__") and not isinstance(value, np.ndarray):
                return value.__array_function__(dispatch, (type(value),), args, kwargs)
        return compute(*args, **kwargs)

    return dispatch


@operation
def narrow(x: Array) -> Array:
    """Return `x`, marking that float32 is precise enough for what is computed from it.

    A graph may cast to float32. Python stays in float64, since it is the reference.
    """
    return np.asarray(x, np.float64)


@operation
def round_off(x: Array) -> Array:
    """Round to 12 decimals and then to float32's precision, and return float64.

    The last digits of a float64 vary with the batch, and would break ties between equal rows.
    """
    return x.round(12).astype(np.float32).astype(np.float64)


@operation
def reshape_rows(x: Array, *shape: int) -> Array:
    """Reshape each row to `shape`, and keep the first axis."""
    return x.reshape(len(x), *shape)


@operation
def dense(x: Array, weight: np.ndarray, bias: Array | None) -> Array:
    """Return `x @ weight + bias`. The bias is None, one row, or of the result's shape."""
    result = x @ weight
    return result if bias is None else np.add(result, bias, out=result)


@operation
def softplus(x: Array) -> Array:
    """Return log(1 + eˣ), without overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@operation
def sum_of_squares(x: Array) -> Array:
    """Return the sum of squares over the last axis."""
    return np.einsum("...i,...i", x, x)


@operation
def hinges(x: Array, knots: np.ndarray, bends: np.ndarray) -> Array:
    """Apply a piecewise linear function to each column: Σₖ bends[j, k] · max(x - knots[j, k], 0).

    Here j is the column. The term for k = 0 is linear: it has no `max`.
    """
    total = (x - knots[:, 0]) * bends[:, 0]
    term = np.empty_like(x, np.float64)
    for knot, bend in zip(knots.T[1:], bends.T[1:], strict=True):
        np.subtract(x, knot, out=term)
        np.maximum(term, 0, out=term)
        total += np.multiply(term, bend, out=term)
    return total


@operation
def first_minimum(x: Array, width: int) -> Array:
    """Return the index of the least of each row's `width` values. A tie takes the first."""
    return x.argmin(axis=1)


@operation
def look_up(table: np.ndarray, codes: Array) -> Array:
    """Return `table[codes]`."""
    return table.take(codes, axis=0)


@operation
def look_up_each(tables: Sequence[np.ndarray], codes: Array) -> Array:
    """Return `tables[j][codes[:, j]]` for each column j."""
    columns = [table[column] for table, column in zip(tables, codes.T, strict=True)]
    return np.column_stack(columns) if columns else codes


@operation
def search_each(tables: Sequence[np.ndarray], x: Array, side: Literal["left", "right"]) -> Array:
    """Return `np.searchsorted(tables[j], x[:, j], side)` for each column j."""
    return np.column_stack([np.searchsorted(t, c, side) for t, c in zip(tables, x.T, strict=True)])


@operation
def look_up_sparse(
    keys: np.ndarray, values: np.ndarray, row: Array, width: int, column: Array
) -> Array:
    """Return the value for each key `row * width + column`, or 0 if the sorted `keys` lack it."""
    wanted = row * width + column
    indices = np.searchsorted(keys, wanted)
    found = keys.take(indices, mode="clip") == wanted if len(keys) else indices < 0
    result = np.zeros((*wanted.shape, *values.shape[1:]), values.dtype)
    result[found] = values[indices[found]]
    return result


@operation
def score_by_route(scorers: Sequence[Callable[[Array], Array]], route: Array, x: Array) -> Array:
    """Score each row i with `scorers[route[i]]`. A scorer that has no rows is not called."""
    scores = np.empty(len(x))
    for number in np.unique(route):
        scores[route == number] = scorers[number](x[route == number])
    return scores
