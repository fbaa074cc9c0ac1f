"""Train the small network that tells confirmed anomalies from dismissed rows."""

import numpy as np
import torch
from torch import Tensor, nn

from pyod_context.model.network import Layer
from pyod_context.model.settings import TrainingSchedule
from pyod_context.model.torch.layers import Dense
from pyod_context.model.torch.loop import train

_MEMBERS, _WIDTH = 5, 24
"""Each member leaves out a fifth of the rows. So each row gets an honest estimate from one member,
and their mean is steadier than one network as large."""

_SCHEDULE = TrainingSchedule(None, 512, 0.03, "adamw", None, "cpu", verbose=False, effort=1.2)
"""A second or two, and on the CPU, so that every machine learns alike."""

_PRIOR = 1.0
"""The weights' squares cost this much in all, so a few verdicts teach only what is plain."""


class _Members(nn.Module):
    def __init__(self, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.hidden = Dense(width, _MEMBERS * _WIDTH, True, generator)
        self.output = Dense(_WIDTH, 1, True, generator, _MEMBERS)

    def forward(self, x: Tensor) -> Tensor:
        """Log odds: (members, n)."""
        hidden = self.hidden(x).relu().unflatten(1, (_MEMBERS, _WIDTH)).transpose(0, 1)
        return self.output(hidden)[..., 0]

    def plain(self) -> tuple[Layer, Layer]:
        outputs = [self.output.plain(member) for member in range(_MEMBERS)]
        weight = np.vstack([layer.weight for layer in outputs]) / _MEMBERS
        bias = sum(layer.bias for layer in outputs if layer.bias is not None) / _MEMBERS
        return self.hidden.plain(), Layer(weight, np.asarray(bias))


def train_classifier(
    inputs: np.ndarray, is_anomaly: np.ndarray, rng: np.random.Generator
) -> tuple[Layer, Layer, np.ndarray]:
    """The hidden layer and the output; and each row's log odds by the member that left it out."""
    generator, n_rows = torch.Generator().manual_seed(int(rng.integers(2**63))), len(inputs)
    centre = inputs.mean(axis=0)
    x, y = (torch.from_numpy(array).float() for array in (inputs - centre, is_anomaly))
    folds = np.argsort(np.lexsort([rng.random(n_rows), is_anomaly])) % _MEMBERS
    is_left_out = torch.from_numpy(folds == np.arange(_MEMBERS)[:, None])
    network = _Members(inputs.shape[1], generator)
    assert network.output.bias is not None
    network.output.bias.data += y.mean().logit()

    def loss(rows: Tensor) -> Tensor:
        log_odds = network(x[rows])
        losses = (nn.functional.softplus(log_odds) - log_odds * y[rows]) * ~is_left_out[:, rows]
        size = network.hidden.weight.square().sum() + network.output.weight.square().sum()
        return losses.sum() / len(rows) + size * (_PRIOR / n_rows)

    train(network, loss, n_rows, _SCHEDULE, generator)
    hidden, output = network.plain()
    hidden = Layer(hidden.weight, hidden.bias - centre @ hidden.weight)
    return hidden, output, (network(x) * is_left_out).sum(0).double().numpy()
