"""AdamW (Loshchilov and Hutter, 2019), with all of a network's weights as one vector.

`torch.optim` imports torch's compiler when first used, which takes longer than most fits.
A test holds this to its results.

The training loop.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor, nn
from tqdm import tqdm

from pyod_context.model.settings import TrainingSchedule

_MEAN_KEPT, _SQUARE_KEPT, _EPSILON = 0.9, 0.999, 1e-8
"""The usual ones, and torch's."""


class AdamW:
    """The network's parameters become views of `weights`."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self._parameters, self._decay, self._steps = [*network.parameters()], decay, 0
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self._mean, self._square, self._scratch = self.weights.new_zeros(3, len(self.weights))

    def step(self, loss: Tensor, rate: float) -> None:
        """w -= rate · (decay · w + m / (√v + ε)), where m and v are moving means of g and g²."""
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():  # In torch 2.4, the zeros of an unused weight ask for a gradient.
            gradient = torch.cat([part.flatten() for part in parts], out=self._scratch)
        self._mean.lerp_(gradient, 1 - _MEAN_KEPT)
        self._square.lerp_(gradient.square_(), 1 - _SQUARE_KEPT)
        # Both start at 0, so the first few are too small by these factors.
        self._steps += 1
        of_mean, of_root = 1 - _MEAN_KEPT**self._steps, math.sqrt(1 - _SQUARE_KEPT**self._steps)
        root = torch.sqrt(self._square, out=self._scratch).add_(_EPSILON * of_root)
        self.weights.mul_(1 - rate * self._decay)
        self.weights.addcdiv_(self._mean, root, value=-rate * of_root / of_mean)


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
    schedule: TrainingSchedule,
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


def _batches(
    n_rows: int, schedule: TrainingSchedule, generator: torch.Generator
) -> Iterator[Tensor]:
    """Shuffled epochs without end, in batches of near-equal size."""
    while True:
        order = torch.randperm(n_rows, generator=generator).to(schedule.device)
        yield from order.tensor_split(schedule.steps_in_an_epoch(n_rows))


def _one_cycle(progress: float) -> float:
    """Up along a line, down along a cosine."""
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
