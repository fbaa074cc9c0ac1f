"""What the detectors that train a network share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from pyod_context.detectors.base import ContextualDetector, Detector
from pyod_context.detectors.parameters import check_choice, check_counts, check_range
from pyod_context.features.fields import Binned, Scaled
from pyod_context.features.layout import Layout, Rows
from pyod_context.features.model import Fitted, Model
from pyod_context.networks.conditional import Architecture
from pyod_context.networks.fitting import Recipe
from pyod_context.networks.objective import Objective
from pyod_context.networks.training import Schedule
from pyod_context.selection import Selection, by_training
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded, Schema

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
"""Appendix A.1 and Table 6 of the first paper."""

PUBLISHED_AUTOENCODER: dict[str, Any] = KING_ET_AL | {
    "hide_cells": False,
    "shared_decoder": False,
    "n_bins": 32,
}
"""The paper makes every column categorical without saying how, so `n_bins` is our choice."""

_VALIDATION_BATCHES = 10


@dataclass(kw_only=True, eq=False, repr=False)
class TrainedDetector(Detector):
    """A detector that is trained by gradient descent."""

    epoch_num: int | None = None
    batch_size: int = 256
    lr: float = 8e-3
    optimizer_name: Literal["adam", "adamw"] = "adamw"
    stop_loss: float | None = None
    device: str | torch.device | None = None
    verbose: int = 0

    def _schedule(self) -> Schedule:
        return Schedule(
            self.epoch_num,
            self.batch_size,
            self.lr,
            self.optimizer_name,
            self.stop_loss,
            self._device(),
            bool(self.verbose),
        )

    def _device(self) -> torch.device:
        if self.device is None or self.device == "auto":
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        check_choice("device", str(self.device).partition(":")[0], ("auto", "cpu", "cuda"))
        if torch.device(self.device).type == "cuda" and not torch.cuda.is_available():
            raise RuntimeError(
                f"device={self.device!r}, but torch {torch.__version__} finds no CUDA device. "
                "Install a CUDA build of torch, or use device='cpu'."
            )
        return torch.device(self.device)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(batch_size=self.batch_size)
        check_counts(epoch_num=self.epoch_num, optional=True)
        check_range("lr", self.lr, 1e-12)
        check_choice("optimizer_name", self.optimizer_name, ("adam", "adamw"))
        self._device()


@dataclass(kw_only=True, eq=False, repr=False)
class ConditionalDetector(ContextualDetector, TrainedDetector):
    """A detector built on `ConditionalNetwork`."""

    selection: Literal["counts", "epoch"] = "counts"
    context_statistics: bool = True
    max_categories: int | None = 255
    embedding_dim: int = 8
    hidden_neuron_list: Sequence[int] = (128,)
    latent_dim: int = 32
    bias: bool = True

    @abstractmethod
    def _architecture(self) -> Architecture: ...

    @abstractmethod
    def _objective(self) -> Objective: ...

    def _recipe(self) -> Recipe:
        return Recipe(
            self._architecture(),
            self._objective(),
            self._schedule(),
            self.context_statistics,
            self.max_categories,
        )

    def _fit_model(
        self, layout: Layout, rows: Rows, held_out: np.ndarray, rng: np.random.Generator
    ) -> Fitted:
        return self._recipe().fit(layout, rows, held_out, rng)

    def _choose(
        self,
        schema: Schema,
        train: Encoded,
        validation: Encoded | None,
        candidates: list[Name],
        rng: np.random.Generator,
    ) -> Selection:
        if self.selection == "counts":
            return super()._choose(schema, train, validation, candidates, rng)
        recipe = replace(
            self._recipe(), schedule=replace(self._schedule(), epochs=1, verbose=False)
        )

        def fit_one_epoch(layout: Layout, rows: Rows) -> Model:
            return recipe.likelihood(layout, rows, rng)

        return by_training(
            schema,
            train,
            validation,
            candidates,
            rng,
            number_field=self._number_field,
            fit_one_epoch=fit_one_epoch,
            most_rows=_VALIDATION_BATCHES * self.batch_size,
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
    """A conditional detector whose encoder sees content, and whose decoder mirrors it."""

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

    def _number_field(self, name: Name, numbers: np.ndarray) -> Scaled | Binned:
        if self.n_bins is None:
            return super()._number_field(name, numbers)
        return Binned.fit(name, numbers, self.n_bins, closed=True)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(n_bins=self.n_bins, optional=True)
