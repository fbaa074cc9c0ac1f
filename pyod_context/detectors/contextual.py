"""The parameters that give a detector a context and a history.

The parameters of training by gradient descent.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import pandas as pd

from pyod_context.detectors.base import Detector
from pyod_context.detectors.parameters import check_choice, check_counts, check_range
from pyod_context.model.context_selection import Contest, Selection, by_counts
from pyod_context.model.plan import FitPlan
from pyod_context.model.settings import TrainingSchedule
from pyod_context.review.ranking import find_cases
from pyod_context.tables.frames import Name, Names, Table
from pyod_context.tables.timeline import Window

if TYPE_CHECKING:
    import torch


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualDetector(Detector):
    """A detector that takes a context, or chooses one."""

    context: Names | Literal["auto"] = "auto"
    candidates: Names = None
    time: Name | None = None
    entities: Names = None
    direction: Mapping[Name, Literal["high", "low"]] | None = None
    column_weights: Mapping[Name, float] | None = None

    def cases(self, X: Table, window: Window | None = None, *, by: Names = None) -> pd.DataFrame:
        """The events of each context in each window of time, the most suspicious first.

        Parameters
        ----------
        X : table
        window : duration or number, optional
            Such as "10min"; a number, where time is a number. By default, about the time in which
            a typical actor has sixteen events. "all" judges each context as a finished session.
        by : column or list of columns, optional
            In place of the context, such as an entity that attacks many users.

        Returns
        -------
        DataFrame
            The context columns, `start`, `end`, `n_rows`, `score` and `reason`. An actor that
            should have appeared and did not has a case with `n_rows` 0.
        """
        return find_cases(self._fitted_state().reviewer.review(X), window, by).table

    @property
    def context_scores_(self) -> pd.DataFrame:
        """Each `candidate` and its `validation_loss`, the best first."""
        losses = self._fitted_state().candidate_losses
        if not losses:
            raise AttributeError('context_scores_ exists only after a fit with context="auto".')
        names, values = zip(*losses, strict=True)
        return pd.DataFrame(
            {"candidate": pd.Series(names, dtype=object), "validation_loss": values}
        )

    def _plan(self) -> FitPlan:
        plan = replace(
            super()._plan(),
            time=self.time,
            entities=self.entities,
            direction=self.direction,
            column_weights=self.column_weights,
        )
        if isinstance(self.context, str) and self.context == "auto":
            return replace(plan, candidates=self.candidates, choose=self._chooser())
        return replace(plan, context=self.context)

    def _chooser(self) -> Callable[[Contest], Selection]:
        return by_counts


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

    def _plan(self) -> FitPlan:
        plan = super()._plan()
        # The papers' training loop, which "adam" names, holds no rows out unless calibration must.
        is_published = self.optimizer_name == "adam" and self.calibration != "held_out"
        return replace(plan, holds_out=plan.holds_out and not is_published)

    def _schedule(self) -> TrainingSchedule:
        return TrainingSchedule(
            self.epoch_num,
            self.batch_size,
            self.lr,
            self.optimizer_name,
            self.stop_loss,
            self._device(),
            bool(self.verbose),
        )

    def _device(self) -> str:
        from pyod_context.model.torch.loop import find_device  # Only fitting needs torch.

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
