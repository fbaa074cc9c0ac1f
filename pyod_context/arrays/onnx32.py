"""Record the array interface in a 32-bit graph, where that differs from `onnx.py`.

A 32-bit graph holds float32 and int32 alone, and keeps to the operators that ONNX Runtime's WebGPU
provider runs. That provider has no Sign, IsNaN or Or, and cannot concatenate booleans.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyod_context import arrays
from pyod_context.arrays.tensor import RECORDERS, RECORDERS_32_BIT, Tensor

_SERIES_LIMIT = 0.25
"""Below this, four terms of the series for log(1 + x) are exact to float32's last digit."""


def _sign(x: Any) -> Any:
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _log1p(x: Any) -> Any:
    """Record log(1 + x). Near 0 it is 2 artanh(x / (2 + x)), since 1 + x would lose x's digits."""
    ratio = x / (x + 2)
    square = ratio * ratio
    series = ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
    return np.where(abs(x) < _SERIES_LIMIT, series, np.log(x + 1))


def _hstack(parts: Sequence[Tensor]) -> Any:
    if all(part.dtype == bool for part in parts):
        return RECORDERS[np.hstack]([part.astype(np.float32) for part in parts]) > 0
    return RECORDERS[np.hstack](parts)


def _first_minimum(x: Any, width: int) -> Any:
    """Record an argmin without ONNX's ArgMin or TopK, whose results are int64."""
    is_least = x == x.min(axis=1, keepdims=True)
    places = np.where(is_least, np.arange(width, dtype=np.float32), np.float32(width - 1))
    return places.min(axis=1).astype(np.int32)


RECORDERS_32_BIT.update(
    {
        np.sign: _sign,
        np.isnan: lambda x: np.not_equal(x, x),
        np.bitwise_or: lambda left, right: ~(np.invert(left) & np.invert(right)),
        np.log1p: _log1p,
        np.hstack: _hstack,
        arrays.first_minimum: _first_minimum,
    }
)
