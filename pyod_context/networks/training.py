"""The training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import torch
from torch import Tensor, nn
from tqdm import tqdm

_CHECKS = 10


@dataclass(frozen=True)
class Schedule:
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
    """

    epochs: int | None
    batch_size: int
    lr: float
    optimizer: Literal["adam", "adamw"]
    stop_loss: float | None
    device: str | torch.device
    verbose: bool

    def steps(self, n_rows: int) -> int:
        """By default 60 epochs, but from 200 to 600 steps, and one more epoch for large tables."""
        epoch = math.ceil(n_rows / self.batch_size)
        return (
            self.epochs * epoch
            if self.epochs
            else min(max(60 * epoch, 200), 600) + min(epoch, 4_000)
        )


def train(
    network: nn.Module,
    loss: Callable[[Tensor], Tensor],
    n_rows: int,
    schedule: Schedule,
    generator: torch.Generator,
    check: Callable[[], float] | None = None,
) -> None:
    """Minimise `loss`, a function of a batch's row numbers, and leave the network on the CPU.

    If given, `check` returns a loss on other rows. It is called a few times, and the weights that
    did best are kept.
    """
    network.to(schedule.device).train()
    steps, epoch = schedule.steps(n_rows), math.ceil(n_rows / schedule.batch_size)
    # Decay is a prior, so it matters less as the rows grow.
    decay = min(1.0, 1_000 / n_rows) if schedule.optimizer == "adamw" else 0.0
    optimizer = torch.optim.AdamW(network.parameters(), schedule.lr, weight_decay=decay, fused=True)
    batches = islice(_batches(n_rows, schedule, generator), steps)
    best, best_weights = math.inf, None
    total = torch.zeros((), device=schedule.device)
    progress = tqdm(batches, "Training", steps, disable=not schedule.verbose, unit="step")
    for step, batch in enumerate(progress, 1):
        if schedule.optimizer == "adamw":
            optimizer.param_groups[0]["lr"] = schedule.lr * _one_cycle(step / (steps + 1))
        optimizer.zero_grad()
        value = loss(batch)
        value.backward()
        optimizer.step()
        total += value.detach()
        if check and (steps - step) % max(1, steps // _CHECKS) == 0:
            with torch.no_grad():
                if (checked := check()) < best:
                    best, best_weights = (
                        checked,
                        {k: v.clone() for k, v in network.state_dict().items()},
                    )
        if schedule.stop_loss is not None and step % epoch == 0:
            if total.item() / epoch < schedule.stop_loss:
                break
            total.zero_()
    if best_weights:
        network.load_state_dict(best_weights)
    network.cpu().eval().requires_grad_(False).zero_grad()
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise ValueError(f"Training diverged. Try a lower lr than {schedule.lr}.")


def _batches(n_rows: int, schedule: Schedule, generator: torch.Generator) -> Iterator[Tensor]:
    """Shuffled epochs without end, in batches of near-equal size."""
    while True:
        order = torch.randperm(n_rows, generator=generator).to(schedule.device)
        yield from order.tensor_split(math.ceil(n_rows / schedule.batch_size))


def _one_cycle(progress: float, peak: float = 0.15) -> float:
    """Up along a line, down along a cosine."""
    if progress < peak:
        return progress / peak
    return (1 + math.cos(math.pi * (progress - peak) / (1 - peak))) / 2
