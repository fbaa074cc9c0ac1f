"""Alampay and Abu's autoencoder: one ReLU layer, a sigmoid output, and the mean loss."""

import numpy as np
import torch
from torch import Tensor, nn

from pyod_context.networks.layers import Dense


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
        assert self.encoder.bias is not None
        assert self.decoder.bias is not None
        self.encoder.bias.data[0] = 0.5 - means @ self.encoder.weight.data
        self.decoder.bias.data[0] = means.logit(eps=0.01) - 0.5 * self.decoder.weight.data.sum(0)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x).relu()

    def decode(self, latent: Tensor) -> Tensor:
        return self.decoder(latent).sigmoid()

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.encode(x))


def mean_loss(output: Tensor, x: Tensor, means: Tensor, weight: float) -> Tensor:
    """Equation 20: mean (x̂ - x)² + weight · mean (x̂ - μ)², with μ each input's training mean."""
    return (output - x).square().mean() + weight * (output - means).square().mean()


def add_latent_noise(
    latent: np.ndarray, n_draws: int, n_units: int, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a `share` of the latent rows, with `n_units` units moved to the tails.

    For each unit, `n_draws` values are drawn from the normal that fits it. Those beyond the 1.5 IQR
    fences replace its value in the chosen rows.
    """
    noisy = rng.choice(latent, round(share * len(latent)), replace=False)
    for unit in rng.permutation(latent.shape[1])[:n_units]:
        draws = rng.normal(latent[:, unit].mean(), latent[:, unit].std(), n_draws)
        low, high = np.quantile(draws, [0.25, 0.75])
        tails = draws[np.abs(draws - (low + high) / 2) > 2 * (high - low)]
        if len(tails):
            noisy[:, unit] = rng.choice(tails, len(noisy))
    return noisy
