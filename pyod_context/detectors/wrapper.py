"""`ContextWrapper`, which makes any PyOD detector contextual."""

from dataclasses import dataclass, field

from pyod.models.base import BaseDetector

from pyod_context.detectors.contextual import ContextualDetector
from pyod_context.detectors.docstrings import with_shared_docs
from pyod_context.detectors.parameters import check_counts
from pyod_context.model.relative import depends_on_batch, depends_on_call, is_ecod_or_copod
from pyod_context.model.relative_fitting import MemberFitter
from pyod_context.model.training import FittedModel, Training
from pyod_context.tables.errors import warn


@with_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class ContextWrapper(ContextualDetector):
    """Give any PyOD detector a context, a history, and the ability to read mixed tables.

    The base detector sees each category as its surprise in the row's context, `-log P(y | c)`, and
    each number as its standardised distance from what is usual there. So one model serves all
    contexts, however small. Use it if you need a certain PyOD model, or want no neural network.
    It comes close to `CWAE` on rows in the wrong context. But it misses cells that do not fit each
    other, and suffers more from columns of noise.

    Parameters
    ----------
    base_estimator : PyOD detector
        The detector to wrap, such as `IForest()`. This is the only positional parameter. It is
        cloned, and seeded from `random_state` unless it has a seed. Its own `contamination` is not
        used.
    $parameters
    min_context_rows : int, default None
        If given, each of the 32 commonest values of the first context column gets a model of its
        own, provided that it has this many rows. Such a model can learn how the columns go
        together within one context.
    n_jobs : int, default None
        How many of those models to fit in parallel, as in joblib.

    Attributes
    ----------
    $attributes

    Notes
    -----
    The base detector's score is combined with that of the row's most surprising cell, because a
    forest can overlook one odd cell among many. `explain` reports the surprise of each cell,
    whatever the base detector makes of it.

    Some detectors score a row differently from batch to batch (CD, COF, DIF, LMDD, LOCI, RGraph,
    ROD, SOD and SOS) or from call to call (ALAD, LSCP and VAE). Their thresholds are unreliable,
    and `fit` warns of that. PyOD's ECOD and COPOD pool each batch with the training rows, but when
    wrapped they score against the training distribution alone.

    $notes

    Examples
    --------
    >>> from pyod.models.iforest import IForest
    >>> from pyod_context import ContextWrapper
    >>> from pyod_context.datasets import make_payments
    >>> payments, _ = make_payments(1_000, n_users=10, random_state=0)
    >>> detector = ContextWrapper(IForest(n_estimators=20), context="user", random_state=0)
    >>> detector.fit(payments[:800]).predict(payments[800:]).shape
    (200,)
    """

    base_estimator: BaseDetector = field(kw_only=False)
    min_context_rows: int | None = None
    n_jobs: int | None = None

    def _fit_model(self, training: Training) -> FittedModel:
        fit_members = MemberFitter(self.base_estimator, self.min_context_rows, self.n_jobs)
        return fit_members(training)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(min_context_rows=self.min_context_rows, optional=True)
        if not isinstance(self.base_estimator, BaseDetector):
            raise TypeError(
                "base_estimator must be a PyOD detector, such as IForest(); "
                f"got {self.base_estimator!r}."
            )
        base = self.base_estimator
        causes = {"batch": depends_on_batch(base), "call": depends_on_call(base)}
        for cause, applies in causes.items():
            if applies and not is_ecod_or_copod(base):
                warn(
                    f"{type(self.base_estimator).__name__} scores a row differently from {cause} "
                    f"to {cause}, so the wrapper will too, and its thresholds are unreliable.",
                )
