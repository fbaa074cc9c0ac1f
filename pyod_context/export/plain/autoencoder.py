"""PyOD's AutoEncoder."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyod_context.arrays import Array, dense, narrow
from pyod_context.arrays.tensor import Tensor
from pyod_context.export.plain.support import require

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": lambda x: x.op("Elu"),
    "identity": lambda x: x,
    "leaky_relu": lambda x: x.op("LeakyRelu", alpha=0.01),
    "relu": lambda x: x.op("Relu"),
    "sigmoid": lambda x: x.op("Sigmoid"),
    "softplus": lambda x: x.op("Softplus"),
    "tanh": lambda x: x.op("Tanh"),
}


def convert_autoencoder(model: Any, x: Array) -> Array:
    """The Euclidean distance between a row and its reconstruction."""
    require(model, "hidden_activation_name", model.hidden_activation_name, _ACTIVATIONS)
    if model.preprocessing:
        x = (x - model.X_mean) / (model.X_std + 1e-8)
    x = narrow(x)
    hidden: Any = x
    layers = [*model.model.encoder, *model.model.decoder]
    for block in layers[:-1]:
        hidden = _linear(hidden, block.linear, block.bn if block.batch_norm else None)
        hidden = _ACTIVATIONS[model.hidden_activation_name](hidden)
    gaps = (_linear(hidden, layers[-1], None) - x).astype(np.float64)
    return np.sqrt((gaps**2).sum(axis=1))


def _linear(x: Array, layer: Any, norm: Any) -> Array:
    """A linear layer, with the batch normalisation that follows it folded in."""
    weight, bias = _array(layer.weight).T, _array(layer.bias)
    if norm is not None:
        gain = _array(norm.weight) / np.sqrt(_array(norm.running_var) + norm.eps)
        weight, bias = weight * gain, (bias - _array(norm.running_mean)) * gain + _array(norm.bias)
    return dense(x, weight, bias)


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
