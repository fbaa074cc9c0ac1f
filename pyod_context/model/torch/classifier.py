"""Train the small ensemble that tells confirmed anomalies from dismissed rows.

`updating.likeness_fitting` calls `train_classifier` when a detector is given feedback.
"""

import numpy as np
import torch
from torch import Tensor, nn

from pyod_context.model.network import Layer
from pyod_context.model.settings import TrainingSchedule
from pyod_context.model.torch.layers import Dense
from pyod_context.model.torch.loop import train

_MEMBERS = 5
"""The number of classifiers in the ensemble. Each leaves out a fifth of the rows, so each row gets
an out-of-fold estimate from one. Their mean is steadier than one network of their total size."""

_WIDTH = 24
"""The number of hidden units in each classifier of the ensemble."""

_SCHEDULE = TrainingSchedule(None, 512, 0.03, "adamw", None, "cpu", verbose=False, step_factor=1.2)
"""The ensemble's training schedule, which takes a second or two. It uses the CPU, so that the
result does not depend on having a GPU."""

_L2_PENALTY = 1.0
"""Weighs the squared weights against the summed loss, so few verdicts teach only clear patterns."""


class _Ensemble(nn.Module):
    """Several classifiers with one hidden layer each, trained side by side."""

    def __init__(self, width: int, generator: torch.Generator) -> None:
        super().__init__()
        self.hidden = Dense(width, _MEMBERS * _WIDTH, True, generator)
        self.output = Dense(_WIDTH, 1, True, generator, _MEMBERS)

    def forward(self, x: Tensor) -> Tensor:
        """Return each member's log odds: (members, n)."""
        hidden = self.hidden(x).relu().unflatten(1, (_MEMBERS, _WIDTH)).transpose(0, 1)
        return self.output(hidden)[..., 0]

    def plain(self) -> tuple[Layer, Layer]:
        """Return the two layers of one network that averages the members' log odds."""
        outputs = [self.output.plain(member) for member in range(_MEMBERS)]
        weight = np.vstack([layer.weight for layer in outputs]) / _MEMBERS
        bias = sum(layer.bias for layer in outputs if layer.bias is not None) / _MEMBERS
        return self.hidden.plain(), Layer(weight, np.asarray(bias))


def train_classifier(
    inputs: np.ndarray, is_anomaly: np.ndarray, rng: np.random.Generator
) -> tuple[Layer, Layer, np.ndarray]:
    """Return the ensemble's hidden and output layers, and each row's out-of-fold log odds."""
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    n_rows = len(inputs)
    centre = inputs.mean(axis=0)
    x, y = (torch.from_numpy(array).float() for array in (inputs - centre, is_anomaly))
    # Random folds, stratified by class.
    folds = np.argsort(np.lexsort([rng.random(n_rows), is_anomaly])) % _MEMBERS
    is_left_out = torch.from_numpy(folds == np.arange(_MEMBERS)[:, None])
    network = _Ensemble(inputs.shape[1], generator)
    assert network.output.bias is not None
    network.output.bias.data += y.mean().logit()

    def loss(rows: Tensor) -> Tensor:
        log_odds = network(x[rows])
        losses = (nn.functional.softplus(log_odds) - log_odds * y[rows]) * ~is_left_out[:, rows]
        squared_weights = (
            network.hidden.weight.square().sum() + network.output.weight.square().sum()
        )
        return losses.sum() / len(rows) + squared_weights * (_L2_PENALTY / n_rows)

    train(network, loss, n_rows, _SCHEDULE, generator)
    hidden, output = network.plain()
    # Fold the centring into the bias, so that the layer takes the inputs as they are.
    hidden = Layer(hidden.weight, hidden.bias - centre @ hidden.weight)
    return hidden, output, (network(x) * is_left_out).sum(0).double().numpy()
