"""The conditional Wasserstein autoencoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pyod_context.detectors.conditional import PUBLISHED_AUTOENCODER, ConditionalAutoencoder
from pyod_context.detectors.parameters import check_range
from pyod_context.model.settings import Objective, TrainingSchedule

_ENOUGH_STEPS = 260
"""With the default width, batch and rate. Twice the width and the steps gain no suite 0.002."""


@dataclass(kw_only=True, eq=False, repr=False)
class CWAE(ConditionalAutoencoder):
    """Finds rows whose content is abnormal for their context.

    After King et al., "Contextual Learning for Anomaly Detection in Tabular Data" (2025). The
    published network reconstructs cells that it can see. By default this one predicts hidden
    cells, gives numbers a density, and is told plain statistics of each context.
    `CWAE.from_paper()` is the published model.

    Parameters
    ----------
    context : "auto", None, column or list of columns
        What a row is compared by, such as the user. "auto" chooses one of `candidates`.
    time : column, optional
        Datetimes or numbers. The rows are then events, each judged by its actors' recent past too.
    entities : column or list of columns, optional
        With `time`: other actors than the context, such as the terminal.
    contamination : float, "auto", "max" or PyThresh object, default 0.1
        The share of training rows to flag, or a rule that finds the threshold.
    categorical, numeric, ignore : column or list of columns, optional
        Columns to read as categories or numbers whatever they hold, or to leave out.
    time_format : str or dict, optional
        For times that are ambiguous or numbers: "dmy", "ms", "%Y%m%d %H:%M" and others.
    direction, column_weights : dict, optional
        Such as {"amount": "high"}, where low amounts are no anomaly, and {"channel": 0.5}.
    mmd_weight : float, default 0
        λ in Σ cross-entropy + λ · MMD. Hiding cells regularises enough without it.
    random_state, device, verbose, epoch_num, batch_size, lr
        As in PyOD's deep detectors. By default the number of steps follows the data.

    docs/reference.md lists the other parameters and the fitted attributes.

    Examples
    --------
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(2_000, n_users=20, random_state=0)
    >>> detector = CWAE(context="user", contamination=0.01, random_state=0).fit(payments)
    >>> int(detector.labels_.sum())
    20
    """

    hidden_neuron_list: Sequence[int] = (64,)
    batch_size: int = 384
    lr: float = 0.014
    mmd_weight: float = 0.0

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """A CWAE with the published parameters, but for those given. Without a context, the WAE."""
        return cls(**{**PUBLISHED_AUTOENCODER, "mmd_weight": 1.0, **parameters})

    def _schedule(self) -> TrainingSchedule:
        return replace(super()._schedule(), enough_steps=_ENOUGH_STEPS)

    def _objective(self) -> Objective:
        return replace(super()._objective(), mmd_weight=self.mmd_weight)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_range("mmd_weight", self.mmd_weight, 0)
