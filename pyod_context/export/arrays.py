"""NumPy idioms that ONNX lacks, from operators that CUDA runs."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from pyod_context.export.graph import Operand, Tensor

_MOST_DENSE_ENTRIES = 2**19


def concat(tensors: Iterable[Tensor | None]) -> Tensor:
    """Join side by side. None stands for a tensor without columns."""
    first, *others = filter(None, tensors)
    return first.op("Concat", *others, axis=1) if others else first


def total(tensors: Iterable[Tensor]) -> Tensor:
    return reduce(Tensor.__add__, tensors)


def project(x: Tensor, matrix: np.ndarray) -> Tensor:
    """x @ matrix, at no cost for the identity."""
    return x if np.array_equal(matrix, np.eye(len(matrix))) else x @ matrix


def dense(x: Tensor, weight: Operand, bias: Operand | None) -> Tensor:
    return x @ weight if bias is None else x.op("Gemm", weight, bias)


def fill_nan(x: Tensor, value: Operand = 0) -> Tensor:
    return x.is_nan().select(value, x)


def log_sum_exp(x: Tensor) -> Tensor:
    """Over the last axis."""
    peak = x.reduce("Max", keepdims=True)
    return (x - peak).op("Exp").reduce("Sum").op("Log") + peak.reduce("Sum")


def look_up_each(codes: Tensor, tables: Sequence[np.ndarray], dtype: DTypeLike) -> Tensor:
    """tables[j][codes[:, j]] for each column j, in one step."""
    starts = np.cumsum([0, *map(len, tables)])[:-1]
    return (codes + starts).look_up(np.concatenate(tables), dtype)


def search(x: Tensor, tables: Sequence[np.ndarray], side: Literal["left", "right"]) -> Tensor:
    """np.searchsorted(tables[j], x[:, j], side) for each column j."""
    bounds = np.cumsum([0, *map(len, tables)])
    start, end = (x.graph.constant(bound, np.int64) for bound in (bounds[:-1], bounds[1:]))
    return _bisect(x, np.concatenate(tables), start, end, np.diff(bounds).max(), side) - bounds[:-1]


def look_up_sparse(
    keys: Tensor,
    known: np.ndarray,
    values: np.ndarray,
    dtype: DTypeLike,
    bucket: tuple[Tensor, int] | None = None,
) -> Tensor:
    """The value under each key, or 0. `known` is sorted, and starts with a -1 that matches nothing.

    `bucket` is key // width, with that width, if the caller has it: it shortens the search.
    """
    if known[-1] < _MOST_DENSE_ENTRIES:
        table = np.zeros((known[-1] + 2, *values.shape[1:]))
        table[known[1:]] = values[1:]
        return keys.op("Min", known[-1] + 1).look_up(table, dtype)
    start, end, longest = keys.like(0), keys.like(len(known) - 1), len(known) - 1
    if bucket:
        number, width = bucket[0].op("Min", known[-1] // bucket[1] + 1), bucket[1]
        bounds = np.searchsorted(known[1:], np.arange(known[-1] // width + 3) * width)
        start, end = number.look_up(bounds, np.int64), (number + 1).look_up(bounds, np.int64)
        longest = np.diff(bounds).max()
    place = _bisect(keys, known[1:], start, end, longest, "right")
    found = place.look_up(np.append(-1, known[1:]), np.int64).equals(keys)
    return found.select(place, 0).look_up(np.concatenate([values[:1] * 0, values[1:]]), dtype)


def _bisect(
    x: Tensor, values: np.ndarray, start: Tensor, end: Tensor, longest: int, side: str
) -> Tensor:
    """Where x belongs in values[start:end], by a binary search with a fixed number of steps."""
    before = x.like(np.append(-1, values))
    place = start
    for step in 2 ** np.arange(max(int(longest).bit_length(), 1))[::-1]:
        probe = (place + step).op("Min", end)
        below = before.op("Gather", probe)
        place = (below < x if side == "left" else below <= x).select(probe, place)
    return place
