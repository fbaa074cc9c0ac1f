"""`scoring/densities.py` with gradients: the one second copy of a formula, tied to it by a test."""

import math

import torch
from torch import Tensor, nn

from pyod_context.scoring.densities import LEAST_SCALE, LOG_SCALE_LIMIT, LOGIT_LIMIT


class Softmaxes(nn.Module):
    """One softmax for each discrete field, with all logits side by side."""

    offsets: Tensor
    members: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.width = sum(sizes)
        counts = torch.tensor(sizes, dtype=torch.int64)
        self.register_buffer("offsets", counts.cumsum(0) - counts)
        self.register_buffer("members", torch.eye(len(sizes)).repeat_interleave(counts, dim=0))

    def forward(self, logits: Tensor, classes: Tensor) -> Tensor:
        """log Σ exp(logits) - the class's logit. Shapes: (n, width), (n, fields) to the latter."""
        logits = logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
        return (logits.exp() @ self.members).log() - logits.gather(1, classes + self.offsets)


def student(parameters: Tensor, residual: Tensor, log_scale: Tensor) -> Tensor:
    """Student's t with 3 degrees of freedom, less a constant: log s + 2 log(1 + z² / 3).

    Shapes: `parameters` (n, fields, 2) holds a location and a log scale; the rest (n, fields).
    """
    z, scale = _standardise(parameters[..., 0], parameters[..., 1] + log_scale, residual)
    return scale.log() + 2 * (z.square() / 3).log1p()


def gaussian_mixture(parameters: Tensor, residual: Tensor, log_scale: Tensor) -> Tensor:
    """-log Σ πₖ N(x | μₖ, σₖ²).

    Shapes: `parameters` (n, fields, 3K) holds K each of locations, log scales and logits.
    """
    location, own_scale, logits = parameters.chunk(3, dim=2)
    z, scale = _standardise(location, own_scale + log_scale[..., None], residual[..., None])
    terms = logits.log_softmax(2) - scale.log() - z.square() / 2
    return math.log(2 * math.pi) / 2 - terms.logsumexp(2)


def _standardise(location: Tensor, log_scale: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    scale = LEAST_SCALE + log_scale.clamp(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT).exp()
    return (residual - location) / scale, scale
