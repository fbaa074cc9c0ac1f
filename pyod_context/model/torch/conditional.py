"""The terms that pull the latent vectors towards a standard normal.

The loss that a conditional network is trained on.

Train the network behind CWAE, CVAE and CMDN.
"""

import numpy as np
import torch
from torch import Tensor

from pyod_context.model.counts import PSEUDO_COUNT
from pyod_context.model.evidence import Evidence, EvidenceTables
from pyod_context.model.network import Network
from pyod_context.model.settings import Objective, Recipe
from pyod_context.model.torch.layers import Batch, ConditionalNetwork
from pyod_context.model.torch.loop import train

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


_ROWS_TO_CHECK, _WAYS_TO_HIDE = 512, 3
"""Enough to tell when training starts to overfit, at the cost of a few steps for each check."""

_MOST_TRIMMED, _TRIMMED_SHARE = 150, (0.01, 0.12)
"""Training trims the rows least likely in their context: about as many as a network can learn by
heart. Their share is at most what history is likely to hold, and below 1% is not worth finding."""

_TRIMMED_WEIGHT = 0.3
"""It is not 0, since most trimmed rows are normal ones that the network has yet to fit."""

_FIRST_HEAD, _FIRST_EMBEDDINGS = 0.1, 0.3
"""Shares of the usual first weights. A short training would not unlearn all their noise."""


def train_conditional(
    recipe: Recipe,
    tables: EvidenceTables,
    evidence: Evidence,
    columns: np.ndarray,
    is_hidden: np.ndarray,
    held_out: np.ndarray,
    rng: np.random.Generator,
) -> Network:
    """`columns` numbers each content field's column. A field that `is_hidden` is never shown."""
    generator, device = (
        torch.Generator().manual_seed(int(rng.integers(2**63))),
        recipe.schedule.device,
    )
    network = ConditionalNetwork(
        recipe.architecture,
        tables.group_classes.sizes,
        evidence.facts.shape[1],
        tables.content_classes.sizes,
        evidence.values.shape[1],
        generator,
    )
    if recipe.statistics:
        _start_at_base_rates(network, torch.from_numpy(evidence.classes))
    chosen = rng.permutation(np.flatnonzero(held_out))[:_ROWS_TO_CHECK].repeat(_WAYS_TO_HIDE)
    learned, checked = (Batch.of(evidence.take(rows), device) for rows in (~held_out, chosen))
    numbered, may_show = torch.from_numpy(columns), torch.from_numpy(~is_hidden).to(device)

    least, most = _TRIMMED_SHARE if recipe.objective.shown != "all" else (0, 0)
    share = min(most, _MOST_TRIMMED / len(held_out))
    is_trusted = torch.ones(len(learned.facts), device=device)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        """A trimmed row shows none of its cells, or one odd cell would learn to excuse the next."""
        batch, trusted = learned.take(rows), is_trusted.index_select(0, rows)
        shown = trusted[:, None] * may_show
        losses = row_losses(recipe.objective, network, batch, numbered, generator, shown)
        return losses @ (trusted.clamp(min=_TRIMMED_WEIGHT) / len(rows))

    def check() -> float:
        """Choose the rows to trim. Then hide the held-out rows' cells, alike at every check."""
        if share > least:
            losses = context_losses(network, learned)
            is_trusted[:] = losses <= losses.quantile(1 - share)
        same = torch.Generator().manual_seed(0)
        losses = row_losses(recipe.objective, network, checked, numbered, same, may_show)
        return losses.clamp(max=losses.quantile(1 - share)).mean().item()

    n_rows = len(learned.facts)
    train(network, loss, n_rows, recipe.schedule, generator, check if len(chosen) else None)
    return network.plain()


def _start_at_base_rates(network: ConditionalNetwork, classes: torch.Tensor) -> None:
    """Begin as the model that ignores its inputs, so that training goes to what they add."""
    softmaxes = network.softmaxes
    network.head.weight.data *= _FIRST_HEAD
    network.group_embeddings.weight.data *= _FIRST_EMBEDDINGS
    for embeddings in (network.group_embeddings, network.content_embeddings):
        embeddings.weight.data[embeddings.offsets] = 0
    if network.head.bias is not None:
        counts = torch.bincount((classes + softmaxes.offsets).flatten(), minlength=softmaxes.width)
        network.head.bias.data[0, : softmaxes.width] = (
            (counts + PSEUDO_COUNT) / len(classes)
        ).log()
