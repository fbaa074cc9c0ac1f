"""Alampay and Abu's autoencoder: one ReLU layer, a sigmoid output, and the mean loss."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from pyod_context.model.network import Layer
from pyod_context.model.settings import TrainingSchedule
from pyod_context.model.torch.layers import Dense
from pyod_context.model.torch.loop import train

_ALIVE = 0.5
"""Each latent unit's first value at the mean row. A ReLU that starts at 0 may never learn."""


class ShallowAutoencoder(nn.Module):
    """Inputs (n, width) in [0, 1]. The decoder starts as the encoder's transpose."""

    def __init__(self, width: int, latent_share: float, generator: torch.Generator) -> None:
        super().__init__()
        latent = max(1, round(latent_share * width))
        self.encoder = Dense(width, latent, True, generator)
        self.decoder = Dense(latent, width, True, generator)
        self.decoder.weight.data.copy_(self.encoder.weight.T)

    def start_at(self, means: Tensor) -> None:
        """Set the biases so that every unit is alive at the mean row, which is reconstructed."""
        encoder, decoder = self.encoder, self.decoder
        assert encoder.bias is not None
        assert decoder.bias is not None
        encoder.bias.data[0] = _ALIVE - means @ encoder.weight.data
        decoder.bias.data[0] = means.logit(eps=0.01) - _ALIVE * decoder.weight.data.sum(0)

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.encoder(x).relu()).sigmoid()


def mean_loss(output: Tensor, x: Tensor, means: Tensor, weight: float) -> Tensor:
    """Equation 20: mean (x̂ - x)² + weight · mean (x̂ - μ)², with μ each input's training mean."""
    return (output - x).square().mean() + weight * (output - means).square().mean()


def train_shallow(
    inputs: Callable[[np.ndarray], np.ndarray],
    n_rows: int,
    *,
    means: np.ndarray,
    latent_share: float,
    mean_weight: float,
    schedule: TrainingSchedule,
    seed: int,
) -> tuple[Layer, Layer]:
    """The trained encoder and decoder. `inputs` gives the rows with some numbers."""
    generator, centre = torch.Generator().manual_seed(seed), torch.from_numpy(means).float()
    network = ShallowAutoencoder(len(means), latent_share, generator)
    network.start_at(centre)
    centre = centre.to(schedule.device)

    def loss(chosen: Tensor) -> Tensor:
        x = torch.from_numpy(inputs(chosen.cpu().numpy())).to(centre)
        return mean_loss(network(x), x, centre, mean_weight)

    train(network, loss, n_rows, schedule, generator)
    return network.encoder.plain(), network.decoder.plain()
