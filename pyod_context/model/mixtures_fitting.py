"""Fit mixtures to the numbers of a table that has no trusted context."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.mixture import GaussianMixture

from pyod_context.model.counts import shrinkage
from pyod_context.model.features import Features
from pyod_context.model.fields import FARTHEST, in_units, winsorize
from pyod_context.model.mixtures import Mixture, Mixtures, Standardised
from pyod_context.model.tails import fit_score_tail
from pyod_context.model.training import Training


class MixtureShape(NamedTuple):
    """Whether a mixture takes plainly standardised numbers, and how fine it may be."""

    is_linear: bool
    least_variance: float
    most_components: int


_SHAPES = (
    MixtureShape(False, 1e-4, 48),
    MixtureShape(True, 1e-4, 16),
    MixtureShape(True, 0.05, 48),
    MixtureShape(False, 0.3, 2),
)
"""Fine mixtures see repeated values and tight relations, in the scaled numbers and in the plain
ones. A coarse mixture sees far values. A broad one sees anomalies that are so many in training
that the others give them components. No one scale suits every table."""

_MOST_ROWS = 4_000
"""That is about 80 for a component. More found no more anomalies."""

_MULTIPLY_ADDS = 40_000
"""A mixture may cost so much for a row, about one and a half passes. A wide table gets fewer
components."""

_ROWS_IN_A_COMPONENT = 10
"""On average. With fewer, a component learns its rows by heart."""

_MOST_TO_CROSS_VALIDATE, _FOLDS = 1_500, 4
"""Mixtures overfit so few rows by more than the few held-out ones can measure."""

_RARE_GAPS = 0.05
"""Rows with a rarer gap are too few to get components of their own."""

_PRIOR_ROWS = 2
"""Each covariance is shrunk this far towards the average's diagonal, so none is flat by chance."""

_TOLERANCE = 0.02
"""In nats for each number of a row. Training further sharpens components, and finds no more."""


def fit_mixtures(training: Training, network_weight: float) -> Mixtures:
    """The network counts for `network_weight` of one mixture."""
    features, rng = training.features, training.rng
    learned, checked = (
        training.rows.take(rng.permutation(np.flatnonzero(mask))[:_MOST_ROWS]).numbers
        for mask in (~training.held_out, training.unlearned)
    )
    is_complete = np.isnan(training.rows.numbers).mean(axis=0) < _RARE_GAPS
    learned = _finite(learned)
    columns = features.column_sums(features.numbers)
    standardised, needed = _standardise(features, learned), 1.0 * is_complete[:, None]
    mixtures = Mixtures(standardised, (), (), needed, columns, 1 / network_weight)
    members, tails, nats = [], [], []
    for shape in _SHAPES:
        member = fit_mixture(mixtures.points(learned, shape.is_linear), shape, rng)
        misses = member.miss(member.distances(mixtures.points(checked, shape.is_linear)))
        members.append(member)
        tails.append(fit_score_tail(misses, 1.0))
        nats.append(tails[-1].of_one(misses).clip(max=np.log(len(misses))))
    typical = float(np.mean(nats))
    return replace(mixtures, members=tuple(members), tails=tuple(tails), typical=typical)


def overfit(mixtures: Mixtures, training: Training) -> np.ndarray:
    """How many more nats each row of a small table gets from mixtures fitted on the other folds."""
    rows, added = training.rows, np.zeros(training.rows.size)
    if rows.size > _MOST_TO_CROSS_VALIDATE:
        return added
    folds = training.ranks * _FOLDS // rows.size
    for shape, member, tail in zip(_SHAPES, mixtures.members, mixtures.tails, strict=True):
        x = mixtures.points(_finite(rows.numbers), shape.is_linear)
        for fold in range(_FOLDS):
            own = (folds == fold) & ~training.held_out
            other = fit_mixture(x[folds != fold], shape, training.rng)
            honest, found = (tail.of_one(m.miss(m.distances(x[own]))) for m in (other, member))
            added[own] += honest - found
    return added * ~mixtures.skips(rows)[:, 0]


def fit_mixture(x: np.ndarray, shape: MixtureShape, rng: np.random.Generator) -> Mixture:
    """Fit Gaussians by EM, and make each one's peak as high as its share of the rows.

    By its density, a small and tight clump would seem the most normal place of all. Components of
    one row are dropped: they would shelter an anomaly, and give a row away.
    """
    n_rows, width = x.shape
    affordable = min(n_rows // _ROWS_IN_A_COMPONENT, _MULTIPLY_ADDS // width**2)
    fitted = GaussianMixture(
        max(1, min(shape.most_components, affordable)),
        tol=_TOLERANCE * width,
        reg_covar=shape.least_variance,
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
    """Take infinities for gaps. A cluster of them would leave the other rows no digits."""
    return np.where(np.abs(numbers) < FARTHEST / 100, numbers, np.nan)


def _standardise(features: Features, numbers: np.ndarray) -> Standardised:
    """A column that hardly varies takes its field's own unit."""
    centre, spread = np.array([(field.centre, field.spread) for field in features.numbers]).T
    units = np.apply_along_axis(winsorize, 0, in_units(np.nan_to_num(numbers), centre, spread))
    least = spread * (1 + np.abs(np.median(units, axis=0)))
    deviation = np.where(units.std(axis=0) > least / 2, units.std(axis=0), least)
    return Standardised(centre, spread, units.mean(axis=0), deviation)
