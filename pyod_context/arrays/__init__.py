"""The array interface, in which each scoring formula is written once.

A formula is plain NumPy code. Given arrays, it computes. Given a `Tensor`, which stands for rows
that have yet to come, the same code records an ONNX graph. It may use:

- arithmetic, comparisons, `&`, `|`, `~`, `@`, `x[:, columns]`, `astype`, `clip`, `sum`, `max`
  and `min`;
- the NumPy functions that `onnx.py` lists;
- the operations below, which NumPy lacks or which a graph does best in a way of its own.

It may branch on fitted state, but never on the rows. Anything else raises when it is recorded.
"""

from pyod_context.arrays.numpy import (
    Array,
    by_route,
    dense,
    first_minimum,
    hinges,
    look_up,
    look_up_each,
    look_up_sparse,
    narrow,
    operation,
    reshape_rows,
    round_off,
    search_each,
    softplus,
    sum_of_squares,
)

__all__ = [
    "Array",
    "by_route",
    "dense",
    "first_minimum",
    "hinges",
    "look_up",
    "look_up_each",
    "look_up_sparse",
    "narrow",
    "operation",
    "reshape_rows",
    "round_off",
    "search_each",
    "softplus",
    "sum_of_squares",
]
