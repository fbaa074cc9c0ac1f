"""Fit the `RelativeModel` behind CADI and `ContextWrapper`.

`fit_relative` builds the context-relative features, has members fitted on them, and calibrates the
result. The members come from `MemberFitter`, which fits copies of a PyOD detector, or from
`forest_fitting`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from pyod_context.model.counts import Classes, Counts
from pyod_context.model.effects_fitting import fit_effects
from pyod_context.model.fields import Clock
from pyod_context.model.relative import (
    EitherOdd,
    EmpiricalCdfs,
    Estimator,
    RelativeFeatures,
    RelativeModel,
    depends_on_batch,
    is_ecod_or_copod,
)
from pyod_context.model.tails import fit_cell_tails, fit_score_tail
from pyod_context.model.training import FittedModel, Training

_NEGLIGIBLE_CHANGE = 0.1
"""A feature that changes by less than this out of fold keeps its in-sample value. New rows then tie
exactly with equal training rows, without which LOF would take them all for outliers.
"""

_CLOCK_SLACK = np.log(2)
"""The surprise, in nats, that an hour or a weekday is forgiven. Training may hold two Mondays or
three, so being up to twice as rare as usual means nothing. A forest ignores scale, and would
flag whole days for less.
"""

_WORST_RESOLUTION = 0.5
"""The smallest meaningful difference, in nats, between two rows' worst cells. Beyond training's
worst, a nat counts up to twice."""

_MAX_CONTEXT_MODELS = 32
"""The most contexts that get a detector of their own. Each must be fitted, stored and run."""

_RELATIVE_RESOLUTION = 0.003
"""The smallest meaningful difference between a base detector's scores, as a share of its typical
score, since its units are unknown."""

_MIN_RESOLUTION = 1e-6
"""Added to the smallest meaningful score difference, to keep it positive if the typical score is 0.
"""


def fit_relative(
    training: Training, fit_members: Callable[[RelativeFeatures, np.ndarray], FittedModel]
) -> FittedModel:
    """Fit a relative model, and return it with the raw scores of the training rows.

    `fit_members` is given the fitted `RelativeFeatures` and the members' out-of-fold input.
    """
    relative, features = _fit_features(training)
    surprises, for_members = relative.prepare(features)
    fitted = fit_members(relative, for_members)
    if not training.held_out.any():  # The published methods use the members' score as it is.
        return fitted
    counts = relative.frequencies.overall
    rows = training.out_of_fold_rows
    code_indices = rows.codes + counts.offsets
    gains = np.full(rows.values.shape[1], np.inf)
    # A number that the context does not explain counts as noise only if the context is trusted.
    if training.features.trusts_context:
        without_context = fit_effects(rows.groups[:, :0], [], rows.values)
        gains = without_context.log_deviation - relative.effects.log_deviation
    is_new = training.features.new_codes(counts)
    cell_tails = fit_cell_tails(surprises, code_indices, is_new, rows.values, gains)
    worst = relative.greatest(cell_tails(surprises, code_indices))
    members_tail = fit_score_tail(fitted.raw, fitted.resolution)
    worst_tail = fit_score_tail(worst[:, 0], _WORST_RESOLUTION)
    either = EitherOdd(members_tail, cell_tails, worst_tail)
    raw = either(fitted.raw, worst)
    assert isinstance(fitted.model, RelativeModel)
    return FittedModel(replace(fitted.model, either=either), raw, 1.0)


def _fit_features(training: Training) -> tuple[RelativeFeatures, np.ndarray]:
    """Return the fitted `RelativeFeatures`, and the training rows' out-of-fold features."""
    features, statistics = training.features, training.statistics
    n_discrete = len(features.codes)
    relative = RelativeFeatures(statistics.frequencies, statistics.effects, np.zeros(n_discrete))
    relative = replace(relative, widens=bool(training.held_out.any()))
    if features.direction:
        relative = replace(relative, signs=features.signs_of([f.name for f in features.values]))
    if features.column_weights:
        weights = features.weights_of([f.name for f in features.content])
        relative = replace(relative, weights=weights)
    out_of_fold = training.out_of_fold(lambda rows, others: relative.with_statistics(others)(rows))
    relative = replace(relative, mean_surprise=out_of_fold[:, :n_discrete].mean(axis=0))
    out_of_fold[:, :n_discrete] -= relative.mean_surprise
    slack = np.array(
        [_CLOCK_SLACK if isinstance(field, Clock) else 0.0 for field in features.codes]
    )
    if training.held_out.any():
        # A constant column's surprise varies only by smoothing, and a forest would split on that.
        is_constant = np.ptp(out_of_fold[:, :n_discrete], axis=0) < _NEGLIGIBLE_CHANGE
        slack = np.maximum(slack, _NEGLIGIBLE_CHANGE * is_constant)
    if slack.any():
        relative = replace(relative, slack=slack)
        out_of_fold[:, :n_discrete] = relative.eased(out_of_fold[:, :n_discrete])
    in_sample = relative(training.rows)
    return relative, np.where(
        np.abs(in_sample - out_of_fold) < _NEGLIGIBLE_CHANGE, in_sample, out_of_fold
    )


@dataclass(frozen=True)
class MemberFitter:
    """Fits the model of `ContextWrapper` when called. That class documents the fields."""

    base: Any
    min_context_rows: int | None
    n_jobs: int | None

    def __call__(self, training: Training) -> FittedModel:
        return fit_relative(training, partial(self._fit, training))

    def _fit(self, training: Training, relative: RelativeFeatures, x: np.ndarray) -> FittedModel:
        """Fit a shared copy of the base detector, and one for each context with enough rows."""
        features, rows = training.features, training.rows
        held_out, rng = training.held_out, training.rng
        routes = self._routes(training)
        # The shared model learns from every context, since it must serve unseen ones.
        subsets = [~held_out] + [
            ~held_out & (routes[rows.groups[:, 0]] == member)
            for member in range(1, routes.max(initial=0) + 1)
        ]
        jobs = (delayed(_fit_member)(self._seeded_base(rng), x[subset]) for subset in subsets)
        members, scores = zip(*Parallel(self.n_jobs)(jobs), strict=True)

        stretches = np.array(
            [(scores[0].std() or 1) / (member_scores.std() or 1) for member_scores in scores]
        )
        shifts = np.median(scores[0]) - stretches * [
            np.median(member_scores) for member_scores in scores
        ]
        columns = features.column_sums(features.content)
        model = RelativeModel(relative, columns, members, routes, shifts, stretches)
        raw = np.empty(rows.size)
        for subset, member_scores, shift, stretch in zip(
            subsets, scores, shifts, stretches, strict=True
        ):
            raw[subset] = member_scores * stretch + shift
        if held_out.any():
            raw[held_out] = model.ask_members(x[held_out], rows.groups[held_out])
        if not np.isfinite(raw).all():
            raise ValueError(f"{type(self.base).__name__} gave scores that are not finite.")
        typical_score = float(np.median(np.abs(raw)))
        return FittedModel(model, raw, _MIN_RESOLUTION + _RELATIVE_RESOLUTION * typical_score)

    def _routes(self, training: Training) -> np.ndarray:
        """Return the detector's index for each value of the first context column. 0 is shared."""
        features, rows, held_out = training.features, training.rows, training.held_out
        if not (self.min_context_rows and features.groups):
            return np.zeros(0, int)
        counts = Counts.of(rows.groups[~held_out, :1], features.group_sizes[:1])
        return Classes.commonest(counts, _MAX_CONTEXT_MODELS, self.min_context_rows).tables[0]

    def _seeded_base(self, rng: np.random.Generator) -> Any:
        """Return a clone of the base detector, seeded from `rng` if its `random_state` is None."""
        base = clone(self.base)
        if base.get_params(deep=False).get("random_state", 0) is None:
            base.set_params(random_state=int(rng.integers(2**31)))
        return base


_MIN_BATCH_ROWS = 128
"""The fewest rows that a detector is given if it compares the rows of a batch with each other. Such
a detector fails on a lone row, and often on fewer rows than it has neighbours."""


def _fit_member(base: Any, x: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """Fit the detector `base` on `x`, and return its scoring function and its scores of `x`."""
    if is_ecod_or_copod(base):
        tails = EmpiricalCdfs.like(base, x)
        return tails, tails(x)
    base.fit(x)
    min_rows = _MIN_BATCH_ROWS if depends_on_batch(base) else 0
    return Estimator(base, x.astype(np.float32), min_rows), np.asarray(base.decision_scores_, float)
