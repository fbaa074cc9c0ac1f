"""Any PyOD detector, made contextual."""

from dataclasses import dataclass, field

from pyod.models.base import BaseDetector

from pyod_context.detectors.contextual import ContextualDetector
from pyod_context.detectors.parameters import check_counts
from pyod_context.model.relative import is_tail_detector
from pyod_context.model.relative_fitting import Members
from pyod_context.model.training import FittedModel, Training
from pyod_context.tables.errors import warn

_BATCH_DEPENDENT = {
    "CD",
    "COF",
    "COPOD",
    "DIF",
    "ECOD",
    "LMDD",
    "LOCI",
    "RGraph",
    "ROD",
    "SOD",
    "SOS",
}
_CALL_DEPENDENT = {"ALAD", "LSCP", "VAE"}


@dataclass(kw_only=True, eq=False, repr=False)
class ContextWrapper(ContextualDetector):
    """Gives any PyOD detector a context, and the ability to read mixed tables.

    The base detector sees each category as its surprise in the row's context, and each number as
    its distance from what is usual there. So one model serves all contexts, however small.

    Parameters
    ----------
    base_estimator : PyOD detector
        It is cloned, and seeded from `random_state` unless it has a seed. Its `contamination`
        plays no part. ECOD and COPOD score against the training distribution only.
    min_context_rows : int, optional
        The 32 largest values of the first context column get a model of their own, if they have
        this many rows. That can learn how columns go together within one context.
    n_jobs : int, optional
        How many of those models to fit at a time.

    The others are those of `CWAE`.
    """

    base_estimator: BaseDetector = field(kw_only=False)
    min_context_rows: int | None = None
    n_jobs: int | None = None

    def _fit_model(self, training: Training) -> FittedModel:
        return Members(self.base_estimator, self.min_context_rows, self.n_jobs)(training)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(min_context_rows=self.min_context_rows, optional=True)
        if not isinstance(self.base_estimator, BaseDetector):
            raise TypeError(
                "base_estimator must be a PyOD detector, such as IForest(); "
                f"got {self.base_estimator!r}."
            )
        lineage = {kind.__name__ for kind in type(self.base_estimator).__mro__}
        for names, cause in ((_BATCH_DEPENDENT, "batch"), (_CALL_DEPENDENT, "call")):
            if lineage & names and not is_tail_detector(self.base_estimator):
                warn(
                    f"{type(self.base_estimator).__name__} scores a row differently from {cause} "
                    f"to {cause}, so the wrapper will too, and its thresholds are unreliable.",
                )
