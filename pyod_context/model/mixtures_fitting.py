"""Fit `Mixtures` to the numbers of a table that has no trusted context.

`fit_row_model` calls `fit_mixtures`, and corrects the training rows' scores with `overfit`.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.mixture import GaussianMixture

from pyod_context.model.counts import shrinkage
from pyod_context.model.features import Features
from pyod_context.model.fields import MAX_SCALED_VALUE, in_units, winsorize
from pyod_context.model.mixtures import Mixture, Mixtures, Standardised
from pyod_context.model.tails import fit_score_tail
from pyod_context.model.training import Training


class MixtureShape(NamedTuple):
    """One mixture's settings. `min_variance` is added to the diagonal of each covariance."""

    is_linear: bool
    min_variance: float
    max_components: int


_SHAPES = (
    MixtureShape(False, 1e-4, 48),
    MixtureShape(True, 1e-4, 16),
    MixtureShape(True, 0.05, 48),
    MixtureShape(False, 0.3, 2),
)
"""The settings of the four mixtures, since no one scale suits every table. The first two are fine,
and resolve repeated values and tight relations, in the scaled numbers and in the linear ones. The
third is coarse, and finds far values. The last is broad, and finds anomalies so common in training
that the others give them components."""

_MAX_ROWS = 4_000
"""The most rows that a mixture is fitted on, about 80 per component. More rows found no more
anomalies."""

_MAX_MULTIPLY_ADDS = 40_000
"""Limits a mixture's cost per row, to about 1.5 passes of the network. So a wide table gets fewer
components.
"""

_MIN_ROWS_PER_COMPONENT = 10
"""The fewest rows per component, on average. With fewer, a component memorises them."""

_MAX_ROWS_TO_CROSS_VALIDATE = 1_500
"""The most training rows for which the mixtures are cross-validated. Up to this size, they overfit
by more than the few held-out rows can measure."""

_FOLDS = 4
"""The number of folds for cross-validating the mixtures. Each costs another fit of every
mixture."""

_MAX_MISSING_SHARE = 0.05
"""If a number is missing less often than this, the mixtures skip rows that lack it. Those rows are
too few to get components of their own.
"""

_PRIOR_ROWS = 2
"""Each covariance is shrunk towards the diagonal of the mean covariance, with the weight of this
many rows, so that none is flat by chance.
"""

_TOLERANCE = 0.02
"""EM's stopping tolerance, in nats per number. More steps sharpen the components, but find no more
anomalies.
"""


def fit_mixtures(training: Training, network_weight: float) -> Mixtures:
    """Fit a mixture for each of `_SHAPES`, and calibrate its scores on the held-out rows.

    `network_weight` says how many mixtures the network counts for in the row's score.
    """
    features, rng = training.features, training.rng
    train_numbers, held_out_numbers = (
        training.rows.take(rng.permutation(np.flatnonzero(mask))[:_MAX_ROWS]).numbers
        for mask in (~training.held_out, training.evaluation_mask)
    )
    is_complete = np.isnan(training.rows.numbers).mean(axis=0) < _MAX_MISSING_SHARE
    train_numbers = _finite(train_numbers)
    columns = features.column_sums(features.numbers)
    standardised = _standardise(features, train_numbers)
    needed = is_complete[:, None].astype(float)
    mixtures = Mixtures(standardised, (), (), needed, columns, 1 / network_weight)
    members, tails, nats = [], [], []
    for shape in _SHAPES:
        member = fit_mixture(mixtures.points(train_numbers, shape.is_linear), shape, rng)
        misses = member.miss(member.distances(mixtures.points(held_out_numbers, shape.is_linear)))
        members.append(member)
        tails.append(fit_score_tail(misses, 1.0))
        nats.append(tails[-1].of_one(misses).clip(max=np.log(len(misses))))
    typical = float(np.mean(nats))
    return replace(mixtures, members=tuple(members), tails=tuple(tails), typical=typical)


def overfit(mixtures: Mixtures, training: Training) -> np.ndarray:
    """Return the nats to add to each training row's score, to correct for overfitting.

    That is its nats under mixtures fitted on the other folds, less its nats under `mixtures`. It is
    0 for held-out rows, and throughout a large table.
    """
    rows = training.rows
    added = np.zeros(rows.size)
    if rows.size > _MAX_ROWS_TO_CROSS_VALIDATE:
        return added
    folds = training.ranks * _FOLDS // rows.size
    for shape, member, tail in zip(_SHAPES, mixtures.members, mixtures.tails, strict=True):
        x = mixtures.points(_finite(rows.numbers), shape.is_linear)
        for fold in range(_FOLDS):
            in_fold = (folds == fold) & ~training.held_out
            refitted = fit_mixture(x[folds != fold], shape, training.rng)
            out_of_fold = tail.of_one(refitted.miss(refitted.distances(x[in_fold])))
            in_sample = tail.of_one(member.miss(member.distances(x[in_fold])))
            added[in_fold] += out_of_fold - in_sample
    return added * ~mixtures.skips(rows)[:, 0]


def fit_mixture(x: np.ndarray, shape: MixtureShape, rng: np.random.Generator) -> Mixture:
    """Fit Gaussians by EM, and make each one's peak proportional to its number of rows.

    By its true density, a small tight cluster would seem the most normal place of all. Components
    of one row are dropped: they would hide an anomaly, and reveal a training row in the stored
    model.
    """
    n_rows, width = x.shape
    affordable = min(n_rows // _MIN_ROWS_PER_COMPONENT, _MAX_MULTIPLY_ADDS // width**2)
    fitted = GaussianMixture(
        max(1, min(shape.max_components, affordable)),
        tol=_TOLERANCE * width,
        reg_covar=shape.min_variance,
        init_params="random_from_data",
        random_state=int(rng.integers(2**31)),
    ).fit(x)
    sizes = fitted.weights_ * n_rows
    prior = np.diag(np.einsum("k,kii->i", fitted.weights_, fitted.covariances_))
    trust = shrinkage(sizes, _PRIOR_ROWS)[:, None, None]
    kept = sizes.round() > 1
    covariances = (trust * fitted.covariances_ + (1 - trust) * prior)[kept]
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances))
    bias = -np.einsum("kij,kj->ki", whiteners, fitted.means_[kept]).ravel()
    return Mixture(whiteners.reshape(-1, width).T, bias, np.log(sizes[kept]), shape.is_linear)


def _finite(numbers: np.ndarray) -> np.ndarray:
    """Replace huge values by NaN. A cluster of infinities would cost the rest all precision."""
    return np.where(np.abs(numbers) < MAX_SCALED_VALUE / 100, numbers, np.nan)


def _standardise(features: Features, numbers: np.ndarray) -> Standardised:
    """Estimate each number's winsorized mean and deviation on its linear scale.

    A nearly constant column gets its field's own spread as the deviation.
    """
    centre, spread = np.array([(field.centre, field.spread) for field in features.numbers]).T
    units = np.apply_along_axis(winsorize, 0, in_units(np.nan_to_num(numbers), centre, spread))
    fallback = spread * (1 + np.abs(np.median(units, axis=0)))
    deviation = np.where(units.std(axis=0) > fallback / 2, units.std(axis=0), fallback)
    return Standardised(centre, spread, units.mean(axis=0), deviation)
