"""The terms that pull the latent vectors towards a standard normal."""

import torch
from torch import Tensor

_MMD_ROWS = 256
"""The cost is quadratic in the rows, and batches are shuffled, so the first few stand for all."""


def mmd(latent: Tensor, generator: torch.Generator) -> Tensor:
    """MMD² between the first 256 latent vectors (n, d) and as many draws from N(0, I).

    The estimate is the U-statistic. King et al. name no kernel. This is the inverse multiquadric
    k(a, b) = C / (C + |a - b|²) at the one scale C = 2d, the mean squared distance of two draws.
    """
    latent = latent[:_MMD_ROWS]
    n, width = latent.shape
    if n < 2:
        return latent.new_zeros(())
    prior = torch.randn(n, width, generator=generator).to(latent)

    def kernel_sum(a: Tensor, b: Tensor) -> Tensor:
        distances = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
        return (2 * width / (2 * width + distances)).sum()

    within = kernel_sum(latent, latent) + kernel_sum(prior, prior) - 2 * n
    return within / (n * (n - 1)) - 2 * kernel_sum(latent, prior) / n**2


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(mean, variance) || N(0, I)) = -½ Σ (1 + log σ² - μ² - σ²), averaged over rows."""
    return -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum(1).mean()
