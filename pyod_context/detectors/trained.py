"""The parameters of training by gradient descent."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from pyod_context.detectors.base import Detector
from pyod_context.detectors.parameters import check_choice, check_counts, check_range
from pyod_context.fitting.plan import Plan
from pyod_context.fitting.settings import Schedule

if TYPE_CHECKING:
    import torch


@dataclass(kw_only=True, eq=False, repr=False)
class TrainedDetector(Detector):
    """A detector that is trained by gradient descent."""

    epoch_num: int | None = None
    batch_size: int = 256
    lr: float = 8e-3
    optimizer_name: Literal["adam", "adamw"] = "adamw"
    stop_loss: float | None = None
    device: "str | torch.device | None" = None
    verbose: int = 0

    def _plan(self) -> Plan:
        plan = super()._plan()
        # The papers' training loop, which "adam" names, holds no rows out unless calibration must.
        is_published = self.optimizer_name == "adam" and self.calibration != "held_out"
        return replace(plan, holds_out=plan.holds_out and not is_published)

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

    def _device(self) -> str:
        from pyod_context.fitting.torch.training import find_device  # Only fitting needs torch.

        check_choice(
            "device", str(self.device or "auto").partition(":")[0], ("auto", "cpu", "cuda")
        )
        return find_device(self.device)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(batch_size=self.batch_size)
        check_counts(epoch_num=self.epoch_num, optional=True)
        check_range("lr", self.lr, 1e-12)
        check_choice("optimizer_name", self.optimizer_name, ("adam", "adamw"))
        self._device()
