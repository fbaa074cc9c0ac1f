"""How a network is shaped and trained. Plain values, so that reading them imports no torch."""

import math
from dataclasses import dataclass
from typing import Literal

_EPOCHS, _LEAST_STEPS = 60, 200
"""By default. Small tables need so many steps to move at all."""

_MOST_EXTRA_STEPS = 4_000
"""Large tables get one more epoch, up to a million rows or so at the default batch size."""


@dataclass(frozen=True)
class Architecture:
    """A conditional network's shape.

    Attributes
    ----------
    variational
        The encoder also gives a log variance.
    n_components
        Gaussians in each number's mixture. None gives one Student's t.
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
    """Σ -log P(cell) + mmd_weight · MMD + kl_weight · KL, averaged over rows.

    Attributes
    ----------
    shown
        How much content the encoder sees. "all" reconstructs what it sees, as King et al. do.
        "some" hides cells at random and predicts those. "none" predicts from the context alone.
    hide_context
        Hide the context in some rows, which teaches what to expect of an unknown one.
    """

    shown: Literal["all", "some", "none"]
    hide_context: bool
    mmd_weight: float = 0.0
    kl_weight: float = 0.0


@dataclass(frozen=True)
class TrainingSchedule:
    """How to train.

    Attributes
    ----------
    epochs
        None lets the number of steps follow the data.
    optimizer
        "adam" has a constant rate and no weight decay. "adamw" decays weights, and its rate rises
        and falls in one cycle.
    stop_loss
        Stop after an epoch whose mean training loss is below this.
    effort
        The share of the default number of steps to take.
    enough_steps
        Few tables gain anything from more, but for one more epoch.
    n_rows_in_all
        Where the rows are a sample, that epoch is as long as one of all rows would be.
    """

    epochs: int | None
    batch_size: int
    lr: float
    optimizer: Literal["adam", "adamw"]
    stop_loss: float | None
    device: str
    verbose: bool
    effort: float = 1.0
    enough_steps: int = 600
    n_rows_in_all: int = 0

    def steps_in_an_epoch(self, n_rows: int) -> int:
        return math.ceil(n_rows / self.batch_size)

    def steps(self, n_rows: int) -> int:
        epoch = self.steps_in_an_epoch(n_rows)
        if self.epochs:
            return self.epochs * epoch
        steps = min(max(_EPOCHS * epoch, _LEAST_STEPS), self.enough_steps)
        extra = self.steps_in_an_epoch(max(n_rows, self.n_rows_in_all))
        return round(self.effort * (steps + min(extra, _MOST_EXTRA_STEPS)))


@dataclass(frozen=True)
class Recipe:
    """Everything that tells CWAE, CVAE and CMDN apart.

    Attributes
    ----------
    statistics
        Whether the network is told plain statistics of each context.
    """

    architecture: Architecture
    objective: Objective
    schedule: TrainingSchedule
    statistics: bool
    max_categories: int | None

    @property
    def calibrates_cells(self) -> bool:
        """The published models add up plain negative log-likelihoods instead."""
        return self.objective.shown == "some" or (
            self.objective.shown == "none" and self.statistics
        )
