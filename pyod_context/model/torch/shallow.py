"""Train NPSAE's autoencoder (Alampay and Abu): one ReLU layer and a sigmoid output.

`reconstruction_fitting` calls `train_shallow`. The paper specifies no optimiser or biases. We use
Adam, and start with every latent unit active.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from pyod_context.model.network import Layer
from pyod_context.model.settings import TrainingSchedule
from pyod_context.model.torch.layers import Dense
from pyod_context.model.torch.loop import train

_INITIAL_ACTIVATION = 0.5
"""Each latent unit's initial value at the mean row. A ReLU that starts at 0 may never learn."""


class ShallowAutoencoder(nn.Module):
    """Reconstructs (n, width) inputs in [0, 1]. The decoder starts as the encoder's transpose."""

    def __init__(self, width: int, latent_share: float, generator: torch.Generator) -> None:
        super().__init__()
        latent = max(1, round(latent_share * width))
        self.encoder = Dense(width, latent, True, generator)
        self.decoder = Dense(latent, width, True, generator)
        self.decoder.weight.data.copy_(self.encoder.weight.T)

    def start_at(self, means: Tensor) -> None:
        """Set the biases so that the mean row activates every unit, and is reconstructed."""
        encoder, decoder = self.encoder, self.decoder
        assert encoder.bias is not None
        assert decoder.bias is not None
        encoder.bias.data[0] = _INITIAL_ACTIVATION - means @ encoder.weight.data
        decoder.bias.data[0] = means.logit(
            eps=0.01
        ) - _INITIAL_ACTIVATION * decoder.weight.data.sum(0)

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(self.encoder(x).relu()).sigmoid()


def mean_loss(output: Tensor, x: Tensor, means: Tensor, weight: float) -> Tensor:
    """Return the paper's equation 20: mean (x̂ - x)² + weight · mean (x̂ - μ)².

    μ is each input's mean in training.
    """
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
    """Return the trained encoder and decoder. `inputs` maps row indices to those rows' inputs."""
    generator = torch.Generator().manual_seed(seed)
    centre = torch.from_numpy(means).float()
    network = ShallowAutoencoder(len(means), latent_share, generator)
    network.start_at(centre)
    centre = centre.to(schedule.device)

    def loss(indices: Tensor) -> Tensor:
        x = torch.from_numpy(inputs(indices.cpu().numpy())).to(centre)
        return mean_loss(network(x), x, centre, mean_weight)

    train(network, loss, n_rows, schedule, generator)
    return network.encoder.plain(), network.decoder.plain()
