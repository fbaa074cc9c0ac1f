"""What a conditional network is trained to do."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from pyod_context.networks.conditional import ConditionalNetwork
from pyod_context.networks.inputs import Batch
from pyod_context.networks.penalties import kl_divergence, mmd

_ALL_HIDDEN = 0.25
_CONTEXT_HIDDEN = 0.1


@dataclass(frozen=True)
class Objective:
    """Σ -log P(cell) + mmd_weight · MMD + kl_weight · KL, averaged over rows.

    Attributes
    ----------
    shown
        How much content the encoder sees. "all" reconstructs what it sees, as King et al. do.
        "some" hides cells at random and predicts those. "none" predicts from the context alone.
    hide_context
        Hide the context in a tenth of the rows, which teaches what to expect of an unknown one.
    """

    shown: Literal["all", "some", "none"]
    hide_context: bool
    mmd_weight: float = 0.0
    kl_weight: float = 0.0

    def __call__(
        self, network: ConditionalNetwork, batch: Batch, columns: Tensor, generator: torch.Generator
    ) -> Tensor:
        """`columns` numbers each field's column, since a column's fields are hidden together."""
        n_rows, device = len(batch.facts), batch.facts.device
        if self.hide_context:
            batch = batch.keep_context(
                torch.rand(n_rows, 1, generator=generator).to(device) > _CONTEXT_HIDDEN
            )
        visible = self._visible(n_rows, columns, generator).to(batch.facts)
        context = network.context(batch)
        latent, penalty = self._regularise(
            network, network.encode(batch, context, visible), generator
        )
        cells = network.surprise(network.decode(latent, context), batch)
        if self.shown == "some":
            # Scaled up to a whole row, so that rows weigh the same however much they hide.
            hidden = 1 - visible
            cells = cells * (hidden * len(columns) / hidden.sum(1, keepdim=True).clamp(min=1))
        return cells.sum() / n_rows + penalty

    def _visible(self, n_rows: int, columns: Tensor, generator: torch.Generator) -> Tensor:
        if self.shown != "some":
            return torch.full((1, len(columns)), self.shown == "all")
        draws = torch.rand(n_rows, int(columns.max()) + 3, generator=generator)
        rate = torch.where(draws[:, -1:] < _ALL_HIDDEN, 1, 0.1 + 0.6 * draws[:, -2:-1])
        return draws.index_select(1, columns) > rate

    def _regularise(
        self, network: ConditionalNetwork, encoded: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor | float]:
        if not network.shape.variational:
            return encoded, self.mmd_weight and self.mmd_weight * mmd(encoded, generator)
        mean, log_variance = encoded.chunk(2, dim=1)
        noise = torch.randn(mean.shape, generator=generator).to(mean)
        sample = mean + (log_variance / 2).exp() * noise
        return sample, self.kl_weight * kl_divergence(mean, log_variance)
