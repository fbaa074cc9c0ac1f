"""The base classes of the conditional networks `CWAE`, `CVAE` and `CMDN`.

These classes turn the constructor's parameters into a `Recipe`, which `fit_row_model` trains. The
three detectors differ only in their recipe's architecture, objective and schedule.
`docstrings.py` describes the parameters. "King et al." is "Contextual Learning for Anomaly
Detection in Tabular Data" (arXiv 2509.09030).
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from pyod_context.detectors.contextual import ContextualDetector, TrainedDetector
from pyod_context.detectors.parameters import check_choice, check_counts
from pyod_context.model.context_selection import ByTraining, Selection, SelectionTask
from pyod_context.model.features import Features
from pyod_context.model.fields import quantile_bins
from pyod_context.model.plan import FitPlan
from pyod_context.model.row_model_fitting import fit_likelihood, fit_row_model
from pyod_context.model.rows import Rows
from pyod_context.model.scorer import Model
from pyod_context.model.settings import Architecture, Objective, Recipe
from pyod_context.model.training import FittedModel, Training, fit_statistics

KING_ET_AL: dict[str, Any] = {
    "contamination": "max",
    "calibration": "max",
    "selection": "epoch",
    "context_statistics": False,
    "max_categories": None,
    "embedding_dim": 16,
    "hidden_neuron_list": (128, 64),
    "latent_dim": 64,
    "bias": False,
    "optimizer_name": "adam",
    "lr": 1e-3,
    "batch_size": 2048,
    "epoch_num": 25,
    "stop_loss": 1e-4,
}
"""The published parameters that CWAE, CVAE and CMDN share (King et al., Appendix A.1, Table 6)."""

PUBLISHED_AUTOENCODER: dict[str, Any] = KING_ET_AL | {
    "hide_cells": False,
    "shared_decoder": False,
    "n_bins": 32,
}
"""The published parameters of `CWAE` and `CVAE`.

The paper makes every column categorical without saying how, so `n_bins` is our choice.
"""

_MAX_VALIDATION_BATCHES = 10
"""The most validation batches for comparing candidate contexts, as in King et al.'s Algorithm 1."""


@dataclass(kw_only=True, eq=False, repr=False)
class ConditionalDetector(ContextualDetector, TrainedDetector):
    """A detector whose network models P(content | context), the content being the other columns."""

    selection: Literal["counts", "epoch"] = "counts"
    context_statistics: bool = True
    max_categories: int | None = 255
    embedding_dim: int = 8
    hidden_neuron_list: Sequence[int] = (128,)
    latent_dim: int = 32
    bias: bool = True

    @abstractmethod
    def _architecture(self) -> Architecture:
        """Return the shape of the network."""

    @abstractmethod
    def _objective(self) -> Objective:
        """Return the training loss, and how much of a row the encoder sees."""

    def _recipe(self) -> Recipe:
        return Recipe(
            self._architecture(),
            self._objective(),
            self._schedule(),
            self.context_statistics,
            self.max_categories,
        )

    def _fit_model(self, training: Training) -> FittedModel:
        return fit_row_model(self._recipe(), training)

    def _n_counted(self, features: Features) -> int:
        return features.n_categorical if self.context_statistics else 0

    def _chooser(self) -> Callable[[SelectionTask], Selection]:
        if self.selection == "counts":
            return super()._chooser()
        schedule = replace(self._schedule(), epochs=1, verbose=False)
        recipe = replace(self._recipe(), schedule=schedule)

        def fit_one_epoch(features: Features, rows: Rows, rng: np.random.Generator) -> Model:
            statistics = fit_statistics(features, rows, self._n_counted(features))
            return fit_likelihood(recipe, Training.of(features, rows, statistics, rng))

        return ByTraining(
            fit_one_epoch,
            most_rows=_MAX_VALIDATION_BATCHES * self.batch_size,
            verbose=bool(self.verbose),
        )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("selection", self.selection, ("counts", "epoch"))
        check_counts(embedding_dim=self.embedding_dim, latent_dim=self.latent_dim)
        check_counts(max_categories=self.max_categories, optional=True)
        if not isinstance(self.hidden_neuron_list, Sequence) or not self.hidden_neuron_list:
            raise ValueError(
                f"hidden_neuron_list must list layer widths, got {self.hidden_neuron_list!r}."
            )
        for width in self.hidden_neuron_list:
            check_counts(hidden_neuron_list=width)


@dataclass(kw_only=True, eq=False, repr=False)
class ConditionalAutoencoder(ConditionalDetector):
    """A conditional detector whose encoder also sees content, and whose decoder mirrors it."""

    hide_cells: bool = True
    n_bins: int | None = None
    shared_decoder: bool = True

    def _objective(self) -> Objective:
        return Objective("some" if self.hide_cells else "all", self.context_statistics)

    def _architecture(self) -> Architecture:
        widths = tuple(self.hidden_neuron_list)
        return Architecture(
            self.embedding_dim,
            widths,
            self.latent_dim,
            widths[::-1],
            self.bias,
            self.shared_decoder,
        )

    def _plan(self) -> FitPlan:
        if self.n_bins is None:
            return super()._plan()
        bins = partial(quantile_bins, n_bins=self.n_bins, closed=True)
        return replace(super()._plan(), number_field=bins)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(n_bins=self.n_bins, optional=True)
