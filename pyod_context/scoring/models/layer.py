"""One trained linear layer."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.arrays import Array, dense
from pyod_context.state.codec import stored


@stored("layer")
@dataclass(frozen=True)
class Layer:
    """x @ weight + bias."""

    weight: np.ndarray
    bias: np.ndarray | None

    def __call__(self, x: Array) -> Array:
        return dense(x, self.weight, self.bias)

    def relu(self, x: Array) -> Array:
        return np.maximum(self(x), 0)

    def outputs(self, kept: slice | np.ndarray) -> Self:
        bias = None if self.bias is None else self.bias[kept]
        return replace(self, weight=self.weight[:, kept], bias=bias)
