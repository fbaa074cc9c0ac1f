"""The training loop that all networks share, with its optimiser and the choice of device.

AdamW is implemented here because `torch.optim` imports torch's compiler on first use, which takes
longer than most fits. A test checks that the two give the same results.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor, nn
from tqdm import tqdm

from pyod_context.model.settings import TrainingSchedule

# Adam's usual constants, which are also torch's defaults.
_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-8

_CHECKS = 10
"""How many times the validation loss is computed in training. It is flat near its minimum, so the
best of ten checks is close to the best of all steps."""

_MIN_STEPS_BETWEEN_CHECKS = 8
"""The fewest optimiser steps between validation checks, each of which costs as much as a few steps.
"""

_ROWS_AT_FULL_DECAY = 1_000
"""The most training rows that get full weight decay. The decay is a prior, so it falls as 1 / rows
beyond that."""

_WARM_UP_SHARE = 0.15
"""The share of steps over which the learning rate rises, while Adam learns the gradients' sizes."""


def train(
    network: nn.Module,
    loss: Callable[[Tensor], Tensor],
    n_rows: int,
    schedule: TrainingSchedule,
    generator: torch.Generator,
    check: Callable[[], float] | None = None,
) -> None:
    """Minimise `loss`, a function of a batch's row indices, and leave the network on the CPU.

    If given, `check` returns a validation loss. It is called about ten times, and the weights with
    the lowest one are kept.
    """
    network.to(schedule.device).train()
    steps = schedule.steps(n_rows)
    epoch_steps = schedule.steps_in_an_epoch(n_rows)
    check_interval = max(_MIN_STEPS_BETWEEN_CHECKS, steps // _CHECKS)
    decay = min(1.0, _ROWS_AT_FULL_DECAY / n_rows) if schedule.optimizer == "adamw" else 0.0
    optimizer = AdamW(network, decay)
    batches = islice(_batches(n_rows, schedule, generator), steps)
    best_loss, best_weights = math.inf, None
    epoch_loss = torch.zeros((), device=schedule.device)
    progress = tqdm(batches, "Training", steps, disable=not schedule.verbose, unit="step")
    for step, batch in enumerate(progress, 1):
        lr_factor = _one_cycle(step / (steps + 1)) if schedule.optimizer == "adamw" else 1.0
        batch_loss = loss(batch)
        optimizer.step(batch_loss, schedule.lr * lr_factor)
        epoch_loss += batch_loss.detach()
        if check and (steps - step) % check_interval == 0:
            with torch.no_grad():
                validation_loss = check()
                if validation_loss < best_loss:
                    best_loss, best_weights = validation_loss, optimizer.weights.clone()
        if schedule.stop_loss is not None and step % epoch_steps == 0:
            if epoch_loss.item() / epoch_steps < schedule.stop_loss:
                break
            epoch_loss.zero_()
    if best_weights is not None:
        optimizer.weights.copy_(best_weights)
    network.cpu().eval().requires_grad_(False)
    if not optimizer.weights.isfinite().all():
        raise ValueError(f"Training diverged. Try a lower lr than {schedule.lr}.")


def _batches(
    n_rows: int, schedule: TrainingSchedule, generator: torch.Generator
) -> Iterator[Tensor]:
    """Yield batches of row indices without end, shuffled in each epoch and of near-equal size."""
    while True:
        order = torch.randperm(n_rows, generator=generator).to(schedule.device)
        yield from order.tensor_split(schedule.steps_in_an_epoch(n_rows))


def _one_cycle(progress: float) -> float:
    """Return the learning rate's factor at `progress` in (0, 1): linear warm-up, cosine decay."""
    if progress < _WARM_UP_SHARE:
        return progress / _WARM_UP_SHARE
    return (1 + math.cos(math.pi * (progress - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2


class AdamW:
    """AdamW (Loshchilov and Hutter, 2019), on all of a network's weights as one vector.

    The network's parameters become views of that vector, `weights`.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        self._parameters = list(network.parameters())
        self._decay = decay
        self._steps = 0
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self._mean, self._square, self._scratch = self.weights.new_zeros(3, len(self.weights))

    def step(self, loss: Tensor, rate: float) -> None:
        """Take one step down the gradient g of `loss`.

        w -= rate · (decay · w + m / (√v + ε)), where m and v are moving means of g and g².
        """
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():  # In torch 2.4, the zeros of an unused weight ask for a gradient.
            gradient = torch.cat([part.flatten() for part in parts], out=self._scratch)
        self._mean.lerp_(gradient, 1 - _BETA_1)
        self._square.lerp_(gradient.square_(), 1 - _BETA_2)
        # Bias correction: both means start at 0, so early ones are too small by these factors.
        self._steps += 1
        mean_correction = 1 - _BETA_1**self._steps
        root_correction = math.sqrt(1 - _BETA_2**self._steps)
        root = torch.sqrt(self._square, out=self._scratch).add_(_EPSILON * root_correction)
        self.weights.mul_(1 - rate * self._decay)
        self.weights.addcdiv_(self._mean, root, value=-rate * root_correction / mean_correction)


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
    """Return why torch cannot train on this GPU, or None if it can.

    A test computation is needed, since torch may find a card and yet have no kernels for it.
    """
    if not torch.cuda.is_available():
        return "finds no CUDA device"
    try:
        matrix = torch.ones((2, 2), device=device)
        (matrix @ matrix).relu().sum().item()
    except RuntimeError as error:
        return f"cannot compute on the GPU ({str(error).splitlines()[0]})"
    return None
