"""Any PyOD detector, made contextual."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from pyod.models.base import BaseDetector
from sklearn.base import clone

from pyod_context.detectors.base import ContextualDetector
from pyod_context.detectors.parameters import check_counts
from pyod_context.features.classes import Classes
from pyod_context.features.layout import Layout, Rows
from pyod_context.features.model import Fitted, Scored
from pyod_context.features.relative import Relative
from pyod_context.features.tails import Tails, is_tail_detector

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
_MOST_OWN_MODELS = 32


@dataclass(frozen=True)
class RelativeModel:
    """Ordinary detectors on features that are relative to the context.

    Attributes
    ----------
    members
        Anything with a `decision_function`. The first is shared by all other contexts.
    routes : (codes,)
        The member for each value of the first context column.
    shifts, stretches : (members,)
        What puts each member's scores on the first one's scale.
    """

    layout: Layout
    relative: Relative
    members: tuple[Any, ...]
    routes: np.ndarray
    shifts: np.ndarray
    stretches: np.ndarray

    @classmethod
    def shared(cls, layout: Layout, relative: Relative, member: object) -> "RelativeModel":
        return cls(layout, relative, (member,), np.zeros(0, int), np.zeros(1), np.ones(1))

    def __call__(self, rows: Rows) -> Scored:
        features = self.relative(rows)
        cells = self.relative.cells(features) @ self.layout.owners(self.layout.content)
        return Scored(self.score(features, rows.groups), cells)

    def score(self, features: np.ndarray, groups: np.ndarray) -> np.ndarray:
        routes = (
            self.routes[groups[:, 0]] if len(self.members) > 1 else np.zeros(len(features), int)
        )
        raw = np.empty(len(features))
        for member in np.unique(routes):
            raw[routes == member] = self.members[member].decision_function(
                features[routes == member]
            )
        return raw * self.stretches[routes] + self.shifts[routes]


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

    def _fit_model(
        self, layout: Layout, rows: Rows, held_out: np.ndarray, rng: np.random.Generator
    ) -> Fitted:
        relative, features = Relative.fit(layout, rows)
        routes, member_of = np.zeros(0, int), np.zeros(rows.size, int)
        if self.min_context_rows and layout.groups:
            first = rows.groups[~held_out, :1], layout.group_sizes[:1]
            (routes,) = Classes.fit(*first, _MOST_OWN_MODELS, self.min_context_rows).tables
            member_of = routes[rows.groups[:, 0]]
        # The shared model learns from every context, since it must serve unseen ones.
        lessons = [
            ~held_out,
            *(~held_out & (member_of == m) for m in range(1, member_of.max() + 1)),
        ]
        jobs = (
            delayed(_fit_member)(self._seeded_base(rng), features[chosen]) for chosen in lessons
        )
        members, scores = zip(*Parallel(self.n_jobs)(jobs), strict=True)

        stretches = np.array([(scores[0].std() or 1) / (own.std() or 1) for own in scores])
        shifts = np.median(scores[0]) - stretches * [np.median(own) for own in scores]
        model = RelativeModel(layout, relative, members, routes, shifts, stretches)
        raw = np.empty(rows.size)
        for chosen, own, shift, stretch in zip(lessons, scores, shifts, stretches, strict=True):
            raw[chosen] = own * stretch + shift
        raw[held_out] = model.score(features[held_out], rows.groups[held_out])
        if not np.isfinite(raw).all():
            raise ValueError(
                f"{type(self.base_estimator).__name__} gave scores that are not finite."
            )
        # Nothing is known of the base's units, but its spread is some share of its size.
        return Fitted(model, raw, 1e-6 + 0.003 * float(np.median(np.abs(raw))))

    def _seeded_base(self, rng: np.random.Generator) -> BaseDetector:
        base = clone(self.base_estimator)
        if base.get_params(deep=False).get("random_state", 0) is None:
            base.set_params(random_state=int(rng.integers(2**31)))
        return base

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
                warnings.warn(
                    f"{type(self.base_estimator).__name__} scores a row differently from {cause} "
                    f"to {cause}, so the wrapper will too, and its thresholds are unreliable.",
                    stacklevel=3,
                )


def _fit_member(base: BaseDetector, features: np.ndarray) -> tuple[Any, np.ndarray]:
    """The fitted member, and its own scores for its training rows."""
    if is_tail_detector(base):
        tails = Tails.like(base, features)
        return tails, tails.decision_function(features)
    base.fit(features)
    return base, np.asarray(base.decision_scores_, float)
