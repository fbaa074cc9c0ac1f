"""PyOD's AutoEncoder."""

from collections.abc import Callable

import numpy as np
import torch
from pyod.models.auto_encoder import AutoEncoder
from torch import nn

from pyod_context.export.arrays import dense
from pyod_context.export.graph import Tensor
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


def convert_autoencoder(model: AutoEncoder, x: Tensor) -> Tensor:
    """The Euclidean distance between a row and its reconstruction."""
    require(model, "hidden_activation_name", model.hidden_activation_name, _ACTIVATIONS)
    if model.preprocessing:
        x = (x - model.X_mean) / (model.X_std + 1e-8)
    hidden = x = x.cast(np.float32)
    layers = [*model.model.encoder, *model.model.decoder]
    for block in layers[:-1]:
        hidden = _linear(hidden, block.linear, block.bn if block.batch_norm else None)
        hidden = _ACTIVATIONS[model.hidden_activation_name](hidden)
    gaps = (_linear(hidden, layers[-1], None) - x).cast(np.float64)
    return (gaps * gaps).reduce("Sum").op("Sqrt")


def _linear(x: Tensor, layer: nn.Linear, norm: nn.BatchNorm1d | None) -> Tensor:
    """A linear layer, with the batch normalisation that follows it folded in."""
    weight, bias = _array(layer.weight).T, _array(layer.bias)
    if norm is not None:
        gain = _array(norm.weight) / np.sqrt(_array(norm.running_var) + norm.eps)
        weight, bias = weight * gain, (bias - _array(norm.running_mean)) * gain + _array(norm.bias)
    return dense(x, weight, bias)


def _array(tensor: torch.Tensor | None) -> np.ndarray:
    assert tensor is not None
    return tensor.detach().cpu().double().numpy()
