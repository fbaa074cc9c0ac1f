"""The training loop."""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor, nn
from tqdm import tqdm

from pyod_context.fitting.settings import Schedule
from pyod_context.fitting.torch.adamw import AdamW

_CHECKS, _LEAST_STEPS_APART = 10, 8
"""The best of ten checks is near the best of all, since the loss is flat there. A check costs a
few steps, so a very short training has fewer."""

_ROWS_AT_FULL_DECAY = 1_000
"""Weight decay is a prior, so beyond this many rows it falls as they grow."""

_WARM_UP = 0.15
"""The share of steps over which the rate rises, while Adam learns the gradients' sizes."""


def find_device(wanted: object) -> str:
    """Return the device to train on. None and "auto" take a GPU if torch can compute on it."""
    if wanted in (None, "auto"):
        return "cpu" if _cuda_fault("cuda") else "cuda"
    if torch.device(str(wanted)).type == "cuda" and (fault := _cuda_fault(str(wanted))):
        raise RuntimeError(
            f"device={wanted!r}, but torch {torch.__version__} {fault}. "
            "Install a CUDA build of torch that supports the card, or use device='cpu'."
        )
    return str(wanted)


def _cuda_fault(device: str) -> str | None:
    """Say why torch cannot train on a GPU. It may find a card and yet have no kernels for it."""
    if not torch.cuda.is_available():
        return "finds no CUDA device"
    try:
        matrix = torch.ones((2, 2), device=device)
        (matrix @ matrix).relu().sum().item()
    except RuntimeError as error:
        return f"cannot compute on the GPU ({str(error).splitlines()[0]})"
    return None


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
    steps, epoch = schedule.steps(n_rows), schedule.steps_in_an_epoch(n_rows)
    decay = min(1.0, _ROWS_AT_FULL_DECAY / n_rows) if schedule.optimizer == "adamw" else 0.0
    optimizer = AdamW(network, decay)
    batches = islice(_batches(n_rows, schedule, generator), steps)
    best, best_weights = math.inf, None
    total = torch.zeros((), device=schedule.device)
    progress = tqdm(batches, "Training", steps, disable=not schedule.verbose, unit="step")
    for step, batch in enumerate(progress, 1):
        pace = _one_cycle(step / (steps + 1)) if schedule.optimizer == "adamw" else 1.0
        optimizer.step(value := loss(batch), schedule.lr * pace)
        total += value.detach()
        if check and (steps - step) % max(_LEAST_STEPS_APART, steps // _CHECKS) == 0:
            with torch.no_grad():
                if (checked := check()) < best:
                    best, best_weights = checked, optimizer.weights.clone()
        if schedule.stop_loss is not None and step % epoch == 0:
            if total.item() / epoch < schedule.stop_loss:
                break
            total.zero_()
    if best_weights is not None:
        optimizer.weights.copy_(best_weights)
    network.cpu().eval().requires_grad_(False)
    if not optimizer.weights.isfinite().all():
        raise ValueError(f"Training diverged. Try a lower lr than {schedule.lr}.")


def _batches(n_rows: int, schedule: Schedule, generator: torch.Generator) -> Iterator[Tensor]:
    """Shuffled epochs without end, in batches of near-equal size."""
    while True:
        order = torch.randperm(n_rows, generator=generator).to(schedule.device)
        yield from order.tensor_split(schedule.steps_in_an_epoch(n_rows))


def _one_cycle(progress: float) -> float:
    """Up along a line, down along a cosine."""
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
