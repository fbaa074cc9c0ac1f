"""Train the network behind CWAE, CVAE and CMDN.

`fit_forecaster` calls `train_conditional`, and gets back a plain `Network`. The loss is in
`row_losses`. By default it hides random cells and predicts them, because a network that sees the
cell it reconstructs finds rare values but mostly misses a common value in the wrong context. An MMD
or KL penalty may pull the latent vectors towards a standard normal.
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
"""How many of a batch's first rows the maximum mean discrepancy (MMD) is computed on. Its cost is
quadratic in the rows, and batches are shuffled, so these are a sample."""

_ALL_HIDDEN_SHARE = 0.25
"""The share of training rows with all content hidden. They train the forecast from the context
alone, which is one of the four passes that score a row."""

_MIN_HIDING_RATE = 0.1
"""The lowest of the random rates at which a training row's columns are hidden."""

_HIDING_RATE_RANGE = 0.6
"""The width of the uniform range of rates at which a training row's columns are hidden: 10% to 70%,
around the third that a scoring pass hides."""

_CONTEXT_HIDDEN_SHARE = 0.1
"""The share of rows with the context hidden: enough to learn what to expect of an unknown context,
and few enough to cost the known ones little.
"""

_VALIDATION_ROWS = 512
"""The most held-out rows in the validation loss: enough to tell when overfitting starts, at the
cost of a few optimiser steps per check."""

_MASKS_PER_VALIDATION_ROW = 3
"""How often each validation row is repeated with different hidden cells, which steadies the loss.
"""

_MAX_TRIMMED_ROWS = 150
"""The most rows that training down-weights (trims) as least likely in their context. That is about
as many as a network can memorise."""

_MAX_TRIMMED_SHARE = 0.12
"""The largest share of the rows that training down-weights as possible anomalies. Training data is
unlikely to hold more."""

_MIN_TRIMMED_SHARE = 0.01
"""The smallest share of the rows worth down-weighting as possible anomalies. So tables of 15,000
rows or more have none down-weighted."""

_TRIMMED_WEIGHT = 0.3
"""The weight in the loss of a row that is among the least likely in their context. It is not 0,
since most such rows are normal ones that the network has yet to fit."""

_HEAD_INIT_SCALE = 0.1
"""The factor on the output layer's initial weights. A short training would not unlearn all their
noise."""

_EMBEDDING_INIT_SCALE = 0.3
"""The factor on the initial context embeddings. A short training would not unlearn all their noise.
"""


def train_conditional(
    recipe: Recipe,
    tables: EvidenceTables,
    evidence: Evidence,
    columns: np.ndarray,
    is_hidden: np.ndarray,
    held_out: np.ndarray,
    rng: np.random.Generator,
) -> Network:
    """Train a conditional network on the rows that are not `held_out`, and return it as arrays.

    The held-out rows choose the best weights. `columns` has the column number of each content
    field, and a field that `is_hidden` is never shown to the encoder.
    """
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    device = recipe.schedule.device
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
    validation_rows = rng.permutation(np.flatnonzero(held_out))[:_VALIDATION_ROWS]
    validation_rows = validation_rows.repeat(_MASKS_PER_VALIDATION_ROW)
    train_set = Batch.of(evidence.take(~held_out), device)
    validation_set = Batch.of(evidence.take(validation_rows), device)
    field_columns = torch.from_numpy(columns)
    may_show = torch.from_numpy(~is_hidden).to(device)

    trimmed_share = 0.0
    if recipe.objective.shown != "all":
        trimmed_share = min(_MAX_TRIMMED_SHARE, _MAX_TRIMMED_ROWS / len(held_out))
    is_trusted = torch.ones(len(train_set.facts), device=device)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        """Return a batch's mean loss, in which the least likely (trimmed) rows weigh less.

        A trimmed row shows none of its cells, or one odd cell would learn to excuse the next.
        """
        batch = train_set.take(rows)
        trusted = is_trusted.index_select(0, rows)
        shown = trusted[:, None] * may_show
        losses = row_losses(recipe.objective, network, batch, field_columns, generator, shown)
        return losses @ (trusted.clamp(min=_TRIMMED_WEIGHT) / len(rows))

    def check() -> float:
        """Choose the rows to down-weight, and return the winsorized validation loss.

        A fixed seed hides the same cells at every check, so that the losses are comparable.
        """
        if trimmed_share > _MIN_TRIMMED_SHARE:
            losses = context_losses(network, train_set)
            is_trusted[:] = losses <= losses.quantile(1 - trimmed_share)
        fixed_seed = torch.Generator().manual_seed(0)
        losses = row_losses(
            recipe.objective, network, validation_set, field_columns, fixed_seed, may_show
        )
        return losses.clamp(max=losses.quantile(1 - trimmed_share)).mean().item()

    n_rows = len(train_set.facts)
    train(
        network, loss, n_rows, recipe.schedule, generator, check if len(validation_rows) else None
    )
    return network.plain()


def _start_at_base_rates(network: ConditionalNetwork, classes: torch.Tensor) -> None:
    """Initialise the network to predict base rates, so that training goes to what inputs add."""
    softmaxes = network.softmaxes
    network.head.weight.data *= _HEAD_INIT_SCALE
    network.group_embeddings.weight.data *= _EMBEDDING_INIT_SCALE
    for embeddings in (network.group_embeddings, network.content_embeddings):
        embeddings.weight.data[embeddings.offsets] = 0
    if network.head.bias is not None:
        counts = torch.bincount((classes + softmaxes.offsets).flatten(), minlength=softmaxes.width)
        base_rates = (counts + PSEUDO_COUNT) / len(classes)
        network.head.bias.data[0, : softmaxes.width] = base_rates.log()


def row_losses(
    objective: Objective,
    network: ConditionalNetwork,
    batch: Batch,
    columns: Tensor,
    generator: torch.Generator,
    may_show: Tensor | bool = True,
) -> Tensor:
    """Return each row's training loss: its predicted cells' surprise, plus any latent penalty.

    `columns` has the column number of each field, since a column's fields are hidden together. A
    cell that is false in `may_show`, which broadcasts to (n, fields), is always hidden.
    """
    n_rows = len(batch.facts)
    device = batch.facts.device
    if objective.hide_context:
        draws = torch.rand(n_rows, 1, generator=generator).to(device)
        batch = batch.keep_context(draws > _CONTEXT_HIDDEN_SHARE)
    visible = _visible(objective.shown, n_rows, columns, generator).to(batch.facts) * may_show
    context = network.context(batch)
    encoded = network.encode(batch, context, visible)
    latent, penalty = _latent_and_penalty(objective, network.shape.variational, encoded, generator)
    cells = network.surprise(network.decode(latent, context), batch)
    if objective.shown == "some":
        # Scaled up to a whole row, so that rows weigh the same however much they hide.
        hidden = 1 - visible
        cells = cells * (hidden * len(columns) / hidden.sum(1, keepdim=True).clamp(min=1))
    return cells.sum(1) if isinstance(penalty, float) else cells.sum(1) + penalty


def context_losses(network: ConditionalNetwork, batch: Batch) -> Tensor:
    """Return each row's negative log-likelihood, given its context alone."""
    context = network.context(batch)
    none_visible = batch.facts.new_zeros(1, len(network.widths))
    latent = network.encode(batch, context, none_visible)[:, : network.shape.latent_dim]
    return network.surprise(network.decode(latent, context), batch).sum(1)


def _visible(shown: str, n_rows: int, columns: Tensor, generator: torch.Generator) -> Tensor:
    """Return the mask of the cells that the encoder sees: (n or 1, fields)."""
    if shown != "some":
        return torch.full((1, len(columns)), shown == "all")
    # One draw for each column, one for the row's hiding rate, and one for whether it hides all.
    draws = torch.rand(n_rows, int(columns.max()) + 3, generator=generator)
    rate = _MIN_HIDING_RATE + _HIDING_RATE_RANGE * draws[:, -2:-1]
    hides_all = draws[:, -1:] < _ALL_HIDDEN_SHARE
    return draws.index_select(1, columns) > torch.where(hides_all, 1, rate)


def _latent_and_penalty(
    objective: Objective, is_variational: bool, encoded: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor | float]:
    """Return the latent vectors to decode, sampled if variational, and their weighted KL or MMD."""
    if not is_variational:
        return encoded, objective.mmd_weight and objective.mmd_weight * mmd(encoded, generator)
    mean, log_variance = encoded.chunk(2, dim=1)
    noise = torch.randn(mean.shape, generator=generator).to(mean)
    sample = mean + (log_variance / 2).exp() * noise
    return sample, objective.kl_weight * kl_divergence(mean, log_variance)


def mmd(latent: Tensor, generator: torch.Generator) -> Tensor:
    """Return MMD² between the first 256 latent vectors (n, d) and as many draws from N(0, I).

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
    """Return KL(N(μ, σ²) || N(0, I)) = -½ Σ (1 + log σ² - μ² - σ²), averaged over rows."""
    return -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum(1).mean()
