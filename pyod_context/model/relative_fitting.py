"""Make content relative to its context, and have ordinary detectors fitted on that.

Fit copies of a PyOD detector on features that are relative to the context.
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
    is_tail_detector,
)
from pyod_context.model.tails import fit_cell_tails, fit_score_tail
from pyod_context.model.training import FittedModel, Training

_NEGLIGIBLE = 0.1
"""A feature that its own fold moves by less than this keeps the fold in its statistics. New rows
then tie exactly with equal training rows, without which LOF would take them all for outliers."""

_ONE_TURN = np.log(2)
"""In nats. The counts may hold two Mondays or three, so a weekday or an hour that is up to twice as
rare as usual says nothing. A forest ignores scale, and would flag whole days for less."""

_WORST_RESOLUTION = 0.5
"""In nats. Beyond the worst cells of training, each nat then counts up to twice."""


def fit_relative(
    training: Training, fit_members: Callable[[RelativeFeatures, np.ndarray], FittedModel]
) -> FittedModel:
    """`fit_members` gets the training rows' features, out of fold."""
    relative, features = _fit_features(training)
    surprises = relative.surprises(features)
    fitted = fit_members(relative, relative.for_members(features, relative.greatest(surprises)))
    if not training.held_out.any():  # As published.
        return fitted
    counts, rows = relative.frequencies.overall, training.new_rows
    places = rows.codes + counts.offsets
    gains = np.full(rows.values.shape[1], np.inf)
    if training.features.trusts_context:  # Only then is a number that it cannot explain noise.
        without_context = fit_effects(rows.groups[:, :0], [], rows.values)
        gains = without_context.log_deviation - relative.effects.log_deviation
    is_new = training.features.new_codes(counts)
    cells = fit_cell_tails(surprises, places, is_new, rows.values, gains)
    worst = relative.greatest(cells(surprises, places))
    tails = (
        fit_score_tail(fitted.raw, fitted.resolution),
        fit_score_tail(worst[:, 0], _WORST_RESOLUTION),
    )
    raw = (either := EitherOdd(tails[0], cells, tails[1]))(fitted.raw, worst)
    assert isinstance(fitted.model, RelativeModel)
    return FittedModel(replace(fitted.model, either=either), raw, 1.0)


def _fit_features(training: Training) -> tuple[RelativeFeatures, np.ndarray]:
    features, statistics, n = training.features, training.statistics, len(training.features.codes)
    relative = RelativeFeatures(statistics.frequencies, statistics.effects, np.zeros(n))
    relative = replace(relative, widens=bool(training.held_out.any()))
    if features.direction:
        relative = replace(relative, signs=features.signs_of([f.name for f in features.values]))
    if features.column_weights:
        weights = features.weights_of([f.name for f in features.content])
        relative = replace(relative, weights=weights)
    left_out = training.out_of_fold(lambda rows, others: relative.with_statistics(others)(rows))
    relative = replace(relative, mean_surprise=left_out[:, :n].mean(axis=0))
    left_out[:, :n] -= relative.mean_surprise
    slack = np.array([_ONE_TURN * isinstance(field, Clock) for field in features.codes])
    if training.held_out.any():
        # A constant column's surprise varies only by smoothing, and a forest would split on that.
        is_constant = np.ptp(left_out[:, :n], axis=0) < _NEGLIGIBLE
        slack = np.maximum(slack, _NEGLIGIBLE * is_constant)
    if slack.any():
        relative = replace(relative, slack=slack)
        left_out[:, :n] = relative.eased(left_out[:, :n])
    served = relative(training.rows)
    return relative, np.where(np.abs(served - left_out) < _NEGLIGIBLE, served, left_out)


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
