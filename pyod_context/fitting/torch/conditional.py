"""Train the network behind CWAE, CVAE and CMDN."""

import numpy as np
import torch

from pyod_context.fitting.settings import Recipe
from pyod_context.fitting.torch.batch import Batch
from pyod_context.fitting.torch.network import ConditionalNetwork
from pyod_context.fitting.torch.objective import context_losses, row_losses
from pyod_context.fitting.torch.training import train
from pyod_context.scoring.models.evidence import Evidence, EvidenceTables
from pyod_context.scoring.models.network import Network
from pyod_context.scoring.statistics.counts import PSEUDO_COUNT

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
