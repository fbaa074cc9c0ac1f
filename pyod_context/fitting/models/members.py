"""Fit copies of a PyOD detector on features that are relative to the context."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from pyod_context.fitting.models.relative import fit_relative
from pyod_context.fitting.training import FittedModel, Training
from pyod_context.scoring.models.ecdf import EmpiricalCdfs, is_tail_detector
from pyod_context.scoring.models.relative import Estimator, RelativeFeatures, RelativeModel
from pyod_context.scoring.statistics.classes import Classes
from pyod_context.scoring.statistics.counts import Counts

_MOST_OWN_MODELS = 32
"""Each is a whole detector to fit, to store and to run in a graph."""

_RELATIVE_RESOLUTION, _LEAST_RESOLUTION = 0.003, 1e-6
"""Nothing is known of the base's units, but its spread is some share of its size."""


@dataclass(frozen=True)
class Members:
    """`ContextWrapper` describes the fields."""

    base: Any
    min_context_rows: int | None
    n_jobs: int | None

    def __call__(self, training: Training) -> FittedModel:
        return fit_relative(training, partial(self._fit, training))

    def _fit(self, training: Training, relative: RelativeFeatures, x: np.ndarray) -> FittedModel:
        features, rows = training.features, training.rows
        held_out, rng = training.held_out, training.rng
        routes = self._routes(training)
        # The shared model learns from every context, since it must serve unseen ones.
        subsets = [~held_out] + [
            ~held_out & (routes[rows.groups[:, 0]] == member)
            for member in range(1, routes.max(initial=0) + 1)
        ]
        jobs = (delayed(_fit_member)(self._seeded_base(rng), x[chosen]) for chosen in subsets)
        members, scores = zip(*Parallel(self.n_jobs)(jobs), strict=True)

        stretches = np.array([(scores[0].std() or 1) / (own.std() or 1) for own in scores])
        shifts = np.median(scores[0]) - stretches * [np.median(own) for own in scores]
        columns = features.column_sums(features.content)
        model = RelativeModel(relative, columns, members, routes, shifts, stretches)
        raw = np.empty(rows.size)
        for chosen, own, shift, stretch in zip(subsets, scores, shifts, stretches, strict=True):
            raw[chosen] = own * stretch + shift
        if held_out.any():
            raw[held_out] = model.ask_members(x[held_out], rows.groups[held_out])
        if not np.isfinite(raw).all():
            raise ValueError(f"{type(self.base).__name__} gave scores that are not finite.")
        size = float(np.median(np.abs(raw)))
        return FittedModel(model, raw, _LEAST_RESOLUTION + _RELATIVE_RESOLUTION * size)

    def _routes(self, training: Training) -> np.ndarray:
        features, rows, held_out = training.features, training.rows, training.held_out
        if not (self.min_context_rows and features.groups):
            return np.zeros(0, int)
        counts = Counts.of(rows.groups[~held_out, :1], features.group_sizes[:1])
        return Classes.commonest(counts, _MOST_OWN_MODELS, self.min_context_rows).tables[0]

    def _seeded_base(self, rng: np.random.Generator) -> Any:
        base = clone(self.base)
        if base.get_params(deep=False).get("random_state", 0) is None:
            base.set_params(random_state=int(rng.integers(2**31)))
        return base


def _fit_member(base: Any, x: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """The fitted member, and its own scores for its training rows."""
    if is_tail_detector(base):
        tails = EmpiricalCdfs.like(base, x)
        return tails, tails(x)
    base.fit(x)
    return Estimator(base, x.astype(np.float32)), np.asarray(base.decision_scores_, float)
