"""Two base classes that each add a group of parameters to `Detector`.

`ContextualDetector` adds the context and the history of events, and `TrainedDetector` adds
training by gradient descent. Each passes its parameters on in the `FitPlan`. `CADI` and
`ContextWrapper` derive from the first, `NPSAE` from the second, and the conditional networks from
both. `docstrings.py` describes the parameters.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import pandas as pd

from pyod_context.detectors.base import Detector
from pyod_context.detectors.parameters import check_choice, check_counts, check_range
from pyod_context.model.context_selection import Selection, SelectionTask, by_counts
from pyod_context.model.plan import FitPlan
from pyod_context.model.settings import TrainingSchedule
from pyod_context.review.ranking import find_cases
from pyod_context.tables.frames import Name, Names, Table
from pyod_context.tables.timeline import Window

if TYPE_CHECKING:
    import torch


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualDetector(Detector):
    """A detector that judges each row within a context, which is named or chosen in the fit."""

    context: Names | Literal["auto"] = "auto"
    candidates: Names = None
    time: Name | None = None
    entities: Names = None
    direction: Mapping[Name, Literal["high", "low"]] | None = None
    column_weights: Mapping[Name, float] | None = None

    def cases(self, X: Table, window: Window | None = None, *, by: Names = None) -> pd.DataFrame:
        """Group events by context and window of time, and rank the groups by suspicion.

        Parameters
        ----------
        X : table
            The events.
        window : str, timedelta or number, optional
            The length of a window: a duration such as "10min", or a number if `time` holds numbers.
            By default it is about the time in which a typical actor has 16 events. "all" makes one
            case of each context, from its first event to its last. "week" and "month" follow the
            calendar, as do multiples such as "3M".
        by : column or list of columns, optional
            The columns to group by instead of the context, such as an address that attacks many
            users.

        Returns
        -------
        pandas.DataFrame
            A row for each case, with the highest score first. The columns are:

            - The categorical context columns, or those in `by`.
            - `start` and `end`: the window. Rows without a time form a case without a `start`.
            - `n_rows`: the number of events. It is 0 for an actor that is unexpectedly absent.
            - `score`: above 0 if something stood out. It is not on the scale of the rows' scores.
            - `reason`: up to three different findings in words, or "nothing unusual".

        Raises
        ------
        ValueError
            If the detector was fitted without `time`, or `window` or `by` is invalid.

        Notes
        -----
        Windows start at multiples of their length since 1970, in the time zone of training.

        Several different odd events outrank many repeats of one, and any number of ordinary rows
        adds nothing. A case also scores higher if its values are more typical of other actors than
        of its own, which reveals an impostor.

        **Sessions.** Actors are *short-lived* if new ones have a fifth of the later events in
        training. With `window="all"`, each of those is also judged as a finished session: by its
        least likely step, and by how far its counts of steps are from any session in training. A
        *step* is an event's value in the categorical column whose order is most informative. Pass
        whole sessions, because one that is still running seems to end at the wrong step. Updates do
        not change the sessions that are compared with.

        **Absences.** An actor with 20 or more learned events is absent if, at the last event of
        `X`, it has been silent for four times its longest gap. Short-lived actors, and those that
        were overdue long before `X`, are not reported. If most actors are absent, or all events
        stopped for four times the third longest gap between training events, there is one case
        without an actor. Absences appear only where cases are grouped by the first actor alone. A
        row that seems misdated (see "stray times" in `partial_fit`) makes no actor absent.

        Examples
        --------
        >>> from pyod_context import CWAE
        >>> from pyod_context.datasets import make_payments
        >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
        >>> detector = CWAE(context="user", time="time", random_state=0).fit(payments[:800])
        >>> detector.cases(payments[800:], window="1D").columns.tolist()
        ['user', 'start', 'end', 'n_rows', 'score', 'reason']
        """
        return find_cases(self._reviewer_for(X).review(X), window, by).table

    @property
    def context_scores_(self) -> pd.DataFrame:
        """The candidates for the context, as a DataFrame with the best first.

        The columns are `candidate` and `validation_loss`. It exists only after a fit with
        `context="auto"`.
        """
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

    def _chooser(self) -> Callable[[SelectionTask], Selection]:
        """Return the function that chooses among the candidates under `context="auto"`."""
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
        # "adam" selects the papers' training, which uses all rows unless calibration needs some.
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
        """Return the name of the torch device to train on, or raise if it cannot be used."""
        from pyod_context.model.torch.loop import find_device  # Only fitting needs torch.

        device_type = str(self.device or "auto").partition(":")[0]
        check_choice("device", device_type, ("auto", "cpu", "cuda"))
        return find_device(self.device)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(batch_size=self.batch_size)
        check_counts(epoch_num=self.epoch_num, optional=True)
        check_range("lr", self.lr, 1e-12)
        check_choice("optimizer_name", self.optimizer_name, ("adam", "adamw"))
        self._device()
