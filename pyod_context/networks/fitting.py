"""Train a conditional network, and weigh its views."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pyod_context.features.frequencies import Frequencies
from pyod_context.features.layout import Layout, Rows
from pyod_context.features.model import Fitted
from pyod_context.features.prototypes import Prototypes
from pyod_context.networks.conditional import Architecture, ConditionalNetwork
from pyod_context.networks.inputs import Batch, Inputs
from pyod_context.networks.objective import Objective
from pyod_context.networks.training import Schedule, train
from pyod_context.networks.views import ViewModel, Views

_PASSES = 3
_ROWS_TO_CHECK = 512
_ROWS_TO_WEIGH = 2_000
_LEAST_WEIGHT = 0.05
_OVERALL_WEIGHT = 0.1
_CONTRAST = 0.4
_DISTANCE_WEIGHT = 3.0


@dataclass(frozen=True)
class Recipe:
    """Everything that tells CWAE, CVAE and CMDN apart."""

    architecture: Architecture
    objective: Objective
    schedule: Schedule
    statistics: bool
    max_categories: int | None

    def fit(
        self, layout: Layout, rows: Rows, held_out: np.ndarray, rng: np.random.Generator
    ) -> Fitted:
        inputs, batch = Inputs.fit(layout, rows, self.statistics, self.max_categories)
        network = self._train(layout, inputs, batch, held_out, rng)
        model = self._unweighted(layout, rows, inputs, batch, network)
        if self.objective.shown == "some":
            # Without held-out rows, the training rows have to do.
            sample = rng.permutation(np.flatnonzero(held_out | ~held_out.any()))[:_ROWS_TO_WEIGH]
            model = _weigh(model, rows.take(sample), batch.take(torch.from_numpy(sample)))
            model = _with_prototypes(model, rows, held_out, sample, rng)
        # A network that sees what it reconstructs has tiny losses, and they are all there is.
        resolution = 1e-6 if self.objective.shown == "all" else 0.05
        return Fitted(model, model.score(rows, batch, own=True).raw, resolution)

    def likelihood(self, layout: Layout, rows: Rows, rng: np.random.Generator) -> ViewModel:
        """A model of all `rows` whose raw score is -log P(content | context), unweighted."""
        inputs, batch = Inputs.fit(layout, rows, self.statistics, self.max_categories)
        network = self._train(layout, inputs, batch, np.zeros(rows.size, bool), rng)
        return self._unweighted(layout, rows, inputs, batch, network)

    def _train(
        self,
        layout: Layout,
        inputs: Inputs,
        batch: Batch,
        held_out: np.ndarray,
        rng: np.random.Generator,
    ) -> ConditionalNetwork:
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        sizes = inputs.group_classes.sizes, batch.facts.shape[1], inputs.content_classes.sizes
        network = ConditionalNetwork(self.architecture, *sizes, len(layout.values), generator)
        if self.statistics:
            _start_at_base_rates(network, batch)
        columns = torch.from_numpy(_columns(layout))
        learned, checked = (
            batch.take(torch.from_numpy(chosen)).to(self.schedule.device)
            for chosen in (
                np.flatnonzero(~held_out),
                rng.permutation(np.flatnonzero(held_out))[:_ROWS_TO_CHECK],
            )
        )
        # Hidden in several ways, but in the same ways at every check.
        checked = checked.take(
            torch.arange(3 * len(checked.facts), device=self.schedule.device) // 3
        )

        def loss(chosen: torch.Tensor) -> torch.Tensor:
            return self.objective(network, learned.take(chosen), columns, generator)

        def check() -> float:
            return self.objective(
                network, checked, columns, torch.Generator().manual_seed(0)
            ).item()

        train(
            network,
            loss,
            len(learned.facts),
            self.schedule,
            generator,
            check if held_out.any() else None,
        )
        # In float64 a row's score does not depend on how the matrix library splits its batch.
        return network.double()

    def _unweighted(
        self, layout: Layout, rows: Rows, inputs: Inputs, batch: Batch, network: ConditionalNetwork
    ) -> ViewModel:
        """The model that scores by the plain negative log-likelihood."""
        parts = len(inputs.group_facts)
        frequencies = Frequencies.of_columns(rows.codes, layout.code_sizes)
        frequencies = frequencies.by_groups(
            rows.groups[:, :parts], layout.group_sizes[:parts], rows.codes
        )
        columns = _columns(layout)
        zeros, ones = np.zeros(len(columns)), np.ones(len(columns))
        if self.objective.shown == "some":
            judged = np.array([columns % _PASSES == i for i in np.unique(columns % _PASSES)], float)
            visible = 1 - judged
        else:
            visible = judged = np.ones((int(self.objective.shown == "all"), len(columns)))
        nothing = batch.take(torch.tensor([0])).keep_context(torch.tensor([[False]]))
        return ViewModel(
            layout,
            inputs,
            network,
            frequencies,
            visible,
            judged,
            remainders=_remainders(frequencies, inputs),
            overall_outputs=network.outputs(nothing, torch.from_numpy(zeros[None])).numpy(),
            if_missing=np.log(rows.size) * ~np.isnan(rows.values).any(axis=0),
            weights=Views(ones, zeros, zeros) if len(visible) else Views(zeros, ones, zeros),
            usual=zeros,
        )


def _weigh(model: ViewModel, rows: Rows, batch: Batch) -> ViewModel:
    """Weigh each view of each field by the square of what it adds, in nats, to the view before.

    Under a named context, rarity overall is no evidence: a category counts for being rarer in its
    context than elsewhere. Otherwise it is evidence, and decides where no view adds much.
    """
    ones = np.ones(len(model.usual))
    views = model.views(rows, batch, Views(ones, ones, ones), own=True)
    row, context, overall = (_typical(view) for view in views)
    weights = np.array(
        [
            np.maximum(context - row, 0) ** 2 + _LEAST_WEIGHT,
            np.maximum(overall - context, 0) ** 2 + _LEAST_WEIGHT,
            ones * (0 if model.layout.is_given else _OVERALL_WEIGHT),
        ]
    )
    weights /= weights.sum(axis=0)
    if model.layout.is_given:
        weights[2, : rows.codes.shape[1]] = -_CONTRAST
    model = replace(model, weights=Views(*weights))
    return replace(model, usual=_typical(model.combine(views, rows)))


def _with_prototypes(
    model: ViewModel, rows: Rows, held_out: np.ndarray, sample: np.ndarray, rng: np.random.Generator
) -> ViewModel:
    """Add distance as a view. It weighs more, the more of the table is numbers."""
    n_numbers = rows.covariates.shape[1] + rows.values.shape[1]
    if model.layout.is_given or n_numbers < 2:
        return model
    prototypes = Prototypes.fit(model.layout, rows.take(~held_out), rng)
    likelihood, distance = model(rows.take(sample)).raw, prototypes(rows.take(sample)).sum(axis=1)
    share = n_numbers / (n_numbers + rows.codes.shape[1] + model.layout.n_categorical)
    weight = (
        _DISTANCE_WEIGHT
        * (1 - 1 / n_numbers)
        * share**0.5
        * _upper_spread(likelihood)
        / _upper_spread(distance)
    )
    return replace(model, prototypes=prototypes, prototype_weight=weight)


def _start_at_base_rates(network: ConditionalNetwork, batch: Batch) -> None:
    """Begin as the model that ignores its inputs, so that training goes to what they add."""
    softmaxes = network.softmaxes
    network.head.weight.data *= 0.1
    network.group_embeddings.weight.data *= 0.3
    for embeddings in (network.group_embeddings, network.content_embeddings):
        embeddings.weight.data[embeddings.offsets] = 0
    if network.head.bias is not None:
        counts = torch.bincount(
            (batch.classes + softmaxes.offsets).flatten(), minlength=softmaxes.width
        )
        network.head.bias.data[0, : softmaxes.width] = ((counts + 0.25) / len(batch.classes)).log()


def _remainders(frequencies: Frequencies, inputs: Inputs) -> np.ndarray:
    shares = np.split(frequencies.share(frequencies.counts), frequencies.offsets[1:])
    tables = inputs.content_classes.tables
    parts = [
        np.log(np.bincount(t, share)[t] / share) for t, share in zip(tables, shares, strict=False)
    ]
    return np.concatenate([np.zeros(0), *parts])


def _columns(layout: Layout) -> np.ndarray:
    """For each content field, the number of its column among the content columns."""
    return np.unique(layout.owners(layout.content).argmax(axis=1), return_inverse=True)[1]


def _typical(cells: np.ndarray) -> np.ndarray:
    """Each column's mean, but for its few most surprising cells."""
    return np.minimum(cells, np.quantile(cells, 0.995, axis=0)).mean(axis=0)


def _upper_spread(scores: np.ndarray) -> float:
    median, high = np.quantile(scores, [0.5, 0.9])
    return float(
        max(high - median, 0.3 * np.minimum(scores, np.quantile(scores, 0.99)).std(), 1e-2)
    )
