"""AdamW (Loshchilov and Hutter, 2019), with all of a network's weights as one vector.

`torch.optim` imports torch's compiler when first used, which takes longer than most fits.
A test holds this to its results.
"""

import math

import torch
from torch import Tensor, nn

_MEAN_KEPT, _SQUARE_KEPT, _EPSILON = 0.9, 0.999, 1e-8
"""The usual ones, and torch's."""


class AdamW:
    """The network's parameters become views of `weights`."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self._parameters, self._decay, self._steps = [*network.parameters()], decay, 0
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self._mean, self._square, self._scratch = self.weights.new_zeros(3, len(self.weights))

    def step(self, loss: Tensor, rate: float) -> None:
        """w -= rate · (decay · w + m / (√v + ε)), where m and v are moving means of g and g²."""
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():  # In torch 2.4, the zeros of an unused weight ask for a gradient.
            gradient = torch.cat([part.flatten() for part in parts], out=self._scratch)
        self._mean.lerp_(gradient, 1 - _MEAN_KEPT)
        self._square.lerp_(gradient.square_(), 1 - _SQUARE_KEPT)
        # Both start at 0, so the first few are too small by these factors.
        self._steps += 1
        of_mean, of_root = 1 - _MEAN_KEPT**self._steps, math.sqrt(1 - _SQUARE_KEPT**self._steps)
        root = torch.sqrt(self._square, out=self._scratch).add_(_EPSILON * of_root)
        self.weights.mul_(1 - rate * self._decay)
        self.weights.addcdiv_(self._mean, root, value=-rate * of_root / of_mean)
