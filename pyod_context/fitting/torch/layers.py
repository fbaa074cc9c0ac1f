"""Layers that draw their first weights from a given generator, and not from torch's global one."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from pyod_context.scoring.models import embeddings
from pyod_context.scoring.models.layer import Layer


class Dense(nn.Module):
    """x @ weight + bias. With `copies`, that many separate layers side by side.

    Shapes: (n, inputs) to (n, outputs), or with copies to (copies, n, outputs).
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        bias: bool,
        generator: torch.Generator,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        stack = () if copies is None else (copies,)
        bound = max(inputs, 1) ** -0.5  # As torch.nn.Linear has it.
        weight = torch.empty(*stack, inputs, outputs).uniform_(-bound, bound, generator=generator)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(*stack, 1, outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is None:
            return x @ self.weight
        is_single = self.weight.ndim == 2  # One fused step, forwards and backwards.
        return self.bias.addmm(x, self.weight) if is_single else x @ self.weight + self.bias

    def plain(self, copy: int | None = None) -> Layer:
        chosen = ... if copy is None else copy
        bias = None if self.bias is None else _array(self.bias[chosen])[0]
        return Layer(_array(self.weight[chosen]), bias)


class Stack(nn.Module):
    """Dense layers through the given widths, each followed by a ReLU."""

    def __init__(
        self,
        widths: Sequence[int],
        bias: bool,
        generator: torch.Generator,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Dense(a, b, bias, generator, copies) for a, b in pairwise(widths)
        )

    def __iter__(self) -> Iterator[Dense]:
        return (layer for layer in self.layers if isinstance(layer, Dense))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x).relu_()
        return x

    def plain(self, copy: int | None = None) -> tuple[Layer, ...]:
        return tuple(layer.plain(copy) for layer in self)


class Embeddings(nn.Module):
    """A table for each column, stored end to end. Shapes: (n, columns) to (n, columns, width).

    Row 0 of each table is for unseen values. It starts at the table's maximum in each dimension,
    as King et al. have it.
    """

    offsets: Tensor

    def __init__(self, sizes: Sequence[int], width: int, generator: torch.Generator) -> None:
        super().__init__()
        weight = torch.randn(sum(sizes), width, generator=generator)
        for table in weight.split(list(sizes)) if sizes else ():
            table[0] = table.max(dim=0).values
        self.sizes, self.weight = tuple(sizes), nn.Parameter(weight)
        self.register_buffer("offsets", torch.tensor([0, *sizes]).cumsum(0)[:-1])

    def forward(self, codes: Tensor) -> Tensor:
        found = self.weight.index_select(0, (codes + self.offsets).flatten())
        return found.view(*codes.shape, self.weight.shape[1])

    def plain(self) -> embeddings.Embeddings:
        return embeddings.Embeddings(self.sizes, _array(self.weight))


def _array(weights: Tensor) -> np.ndarray:
    """In float64, a row's score does not depend on how the matrix library splits its batch."""
    return weights.detach().double().numpy()
