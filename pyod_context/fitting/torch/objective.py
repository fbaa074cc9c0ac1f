"""The loss that a conditional network is trained on."""

import torch
from torch import Tensor

from pyod_context.fitting.settings import Objective
from pyod_context.fitting.torch.batch import Batch
from pyod_context.fitting.torch.network import ConditionalNetwork
from pyod_context.fitting.torch.penalties import kl_divergence, mmd

_ALL_HIDDEN = 0.25
"""The share of rows that train the context view: one of the four passes that score a row."""

_LEAST_HIDDEN, _MORE_HIDDEN = 0.1, 0.6
"""The other rows hide 10% to 70% of their cells, around the third that the row view hides."""

_CONTEXT_HIDDEN = 0.1
"""Enough rows to learn one more context from, and few enough to cost the others little."""


def row_losses(
    objective: Objective,
    network: ConditionalNetwork,
    batch: Batch,
    columns: Tensor,
    generator: torch.Generator,
    may_show: Tensor | bool = True,
) -> Tensor:
    """`columns` numbers each field's column, since a column's fields are hidden together.

    A cell that is false in `may_show`, which broadcasts to (n, fields), is always hidden.
    """
    n_rows, device = len(batch.facts), batch.facts.device
    if objective.hide_context:
        draws = torch.rand(n_rows, 1, generator=generator).to(device)
        batch = batch.keep_context(draws > _CONTEXT_HIDDEN)
    visible = _visible(objective.shown, n_rows, columns, generator).to(batch.facts) * may_show
    context = network.context(batch)
    encoded = network.encode(batch, context, visible)
    latent, penalty = _regularise(objective, network.shape.variational, encoded, generator)
    cells = network.surprise(network.decode(latent, context), batch)
    if objective.shown == "some":
        # Scaled up to a whole row, so that rows weigh the same however much they hide.
        hidden = 1 - visible
        cells = cells * (hidden * len(columns) / hidden.sum(1, keepdim=True).clamp(min=1))
    return cells.sum(1) if isinstance(penalty, float) else cells.sum(1) + penalty


def context_losses(network: ConditionalNetwork, batch: Batch) -> Tensor:
    """Each row's surprise, given its context alone."""
    context, nothing = network.context(batch), batch.facts.new_zeros(1, len(network.widths))
    latent = network.encode(batch, context, nothing)[:, : network.shape.latent_dim]
    return network.surprise(network.decode(latent, context), batch).sum(1)


def _visible(shown: str, n_rows: int, columns: Tensor, generator: torch.Generator) -> Tensor:
    if shown != "some":
        return torch.full((1, len(columns)), shown == "all")
    draws = torch.rand(n_rows, int(columns.max()) + 3, generator=generator)
    some = _LEAST_HIDDEN + _MORE_HIDDEN * draws[:, -2:-1]
    return draws.index_select(1, columns) > torch.where(draws[:, -1:] < _ALL_HIDDEN, 1, some)


def _regularise(
    objective: Objective, is_variational: bool, encoded: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor | float]:
    if not is_variational:
        return encoded, objective.mmd_weight and objective.mmd_weight * mmd(encoded, generator)
    mean, log_variance = encoded.chunk(2, dim=1)
    noise = torch.randn(mean.shape, generator=generator).to(mean)
    sample = mean + (log_variance / 2).exp() * noise
    return sample, objective.kl_weight * kl_divergence(mean, log_variance)
