"""The settings that say how a network is shaped and trained.

The detectors build them from their parameters, and `model.torch` trains by them. They are plain
values, so importing this module does not import torch.
"""

import math
from dataclasses import dataclass
from typing import Literal

_DEFAULT_EPOCHS = 60
"""The number of epochs if `epochs` is None, within the bounds on the number of optimiser steps."""

_MIN_STEPS = 200
"""The floor on the default number of optimiser steps. A small table needs this many for the weights
to move at all."""

_MAX_EXTRA_STEPS = 4_000
"""The most optimiser steps in the extra epoch that default training adds: about a million rows with
the default batch size."""


@dataclass(frozen=True)
class Architecture:
    """The shape of a conditional network.

    Attributes
    ----------
    encoder, decoder
        The widths of the hidden layers.
    shared_decoder
        Whether all content fields share one decoder, instead of having one each.
    variational
        Whether the encoder also outputs a log variance.
    n_components
        The number of Gaussians in each number's mixture. None gives one Student's t.
    """

    embedding_dim: int
    encoder: tuple[int, ...]
    latent_dim: int
    decoder: tuple[int, ...]
    bias: bool
    shared_decoder: bool = True
    variational: bool = False
    n_components: int | None = None


@dataclass(frozen=True)
class Objective:
    """The training loss: Σ -log P(cell) + mmd_weight · MMD + kl_weight · KL, averaged over rows.

    Attributes
    ----------
    shown
        How much content the encoder sees. "all" reconstructs what it sees, as King et al. do.
        "some" hides cells at random and predicts those. "none" predicts from the context alone.
    hide_context
        Whether to hide the context in some rows, which teaches what to expect of an unknown one.
    """

    shown: Literal["all", "some", "none"]
    hide_context: bool
    mmd_weight: float = 0.0
    kl_weight: float = 0.0


@dataclass(frozen=True)
class TrainingSchedule:
    """The optimiser, the device and the length of training.

    Attributes
    ----------
    epochs
        If None, the number of steps depends on the number of rows: see `steps`.
    optimizer
        "adam" has a constant learning rate and no weight decay. "adamw" decays the weights, and its
        learning rate rises and falls in one cycle.
    stop_loss
        Training stops after an epoch whose mean loss is below this.
    step_factor
        Multiplies the default number of steps.
    max_default_steps
        Caps the default number of steps, apart from one extra epoch. Few tables gain from more.
    n_rows_in_all
        If the training rows are a sample, the size of the whole table, which sets the length of the
        extra epoch. Otherwise 0.
    """

    epochs: int | None
    batch_size: int
    lr: float
    optimizer: Literal["adam", "adamw"]
    stop_loss: float | None
    device: str
    verbose: bool
    step_factor: float = 1.0
    max_default_steps: int = 600
    n_rows_in_all: int = 0

    def steps_in_an_epoch(self, n_rows: int) -> int:
        return math.ceil(n_rows / self.batch_size)

    def steps(self, n_rows: int) -> int:
        """Return the number of optimiser steps for a table of `n_rows`."""
        epoch = self.steps_in_an_epoch(n_rows)
        if self.epochs:
            return self.epochs * epoch
        steps = min(max(_DEFAULT_EPOCHS * epoch, _MIN_STEPS), self.max_default_steps)
        extra = self.steps_in_an_epoch(max(n_rows, self.n_rows_in_all))
        return round(self.step_factor * (steps + min(extra, _MAX_EXTRA_STEPS)))


@dataclass(frozen=True)
class Recipe:
    """All the settings in which CWAE, CVAE and CMDN differ.

    Attributes
    ----------
    statistics
        Whether the network is given each context's statistics as inputs.
    max_categories
        How many of a field's commonest values get a class each. The rest share one class.
    """

    architecture: Architecture
    objective: Objective
    schedule: TrainingSchedule
    statistics: bool
    max_categories: int | None

    @property
    def calibrates_cells(self) -> bool:
        """Whether each cell's loss is calibrated. The published models sum plain log losses."""
        return self.objective.shown == "some" or (
            self.objective.shown == "none" and self.statistics
        )
