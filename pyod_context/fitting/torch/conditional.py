"""Train the network behind CWAE, CVAE and CMDN."""

import numpy as np
import torch

from pyod_context.fitting.settings import Recipe
from pyod_context.fitting.torch.batch import Batch
from pyod_context.fitting.torch.network import ConditionalNetwork
from pyod_context.fitting.torch.objective import mean_loss
from pyod_context.fitting.torch.training import train
from pyod_context.scoring.models.evidence import Evidence, EvidenceTables
from pyod_context.scoring.models.network import Network
from pyod_context.scoring.statistics.counts import PSEUDO_COUNT

_ROWS_TO_CHECK, _WAYS_TO_HIDE = 512, 3
"""Enough to tell when training starts to overfit, at the cost of a few steps for each check."""

_FIRST_HEAD, _FIRST_EMBEDDINGS = 0.1, 0.3
"""Shares of the usual first weights. A short training would not unlearn all their noise."""


def train_conditional(
    recipe: Recipe,
    tables: EvidenceTables,
    evidence: Evidence,
    columns: np.ndarray,
    held_out: np.ndarray,
    rng: np.random.Generator,
) -> Network:
    """`columns` numbers each content field's column."""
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
    numbered = torch.from_numpy(columns)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        return mean_loss(recipe.objective, network, learned.take(rows), numbered, generator)

    def check() -> float:
        """Cells are hidden in the same ways at every check."""
        same = torch.Generator().manual_seed(0)
        return mean_loss(recipe.objective, network, checked, numbered, same).item()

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
