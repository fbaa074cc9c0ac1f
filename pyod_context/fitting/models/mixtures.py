"""Fit a mixture to a row's numbers."""

import numpy as np
from sklearn.mixture import GaussianMixture

from pyod_context.scoring.models.neighbourhood import Mixture

_MULTIPLY_ADDS = 40_000
"""For each row scored: about one and a half passes. A wide table gets fewer components."""

_ROWS_IN_A_COMPONENT = 10
"""On average. With fewer, a component learns its rows by heart."""

_PRIOR_ROWS = 2
"""Each covariance is pulled this far to the average's diagonal, so none is flat by chance."""

_TOLERANCE = 0.02
"""In nats for each number of a row. Training further sharpens components, and finds no more."""


def fit_mixture(
    numbers: np.ndarray,
    is_used: np.ndarray,
    is_linear: bool,
    most_components: int,
    least_variance: float,
    rng: np.random.Generator,
) -> Mixture:
    """Components of one row are dropped: they would shelter an anomaly, and give a row away."""
    x = numbers[:, is_used]
    n_rows, width = x.shape
    affordable = min(n_rows // _ROWS_IN_A_COMPONENT, _MULTIPLY_ADDS // width**2)
    fitted = GaussianMixture(
        max(1, min(most_components, affordable)),
        tol=_TOLERANCE * width,
        reg_covar=least_variance,
        init_params="random_from_data",
        random_state=int(rng.integers(2**31)),
    ).fit(x)
    sizes = fitted.weights_ * n_rows
    prior = np.diag(np.einsum("k,kii->i", fitted.weights_, fitted.covariances_))
    trust = (sizes / (sizes + _PRIOR_ROWS))[:, None, None]
    kept = sizes.round() > 1
    covariances = (trust * fitted.covariances_ + (1 - trust) * prior)[kept]
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances))
    weight = np.zeros((len(is_used), kept.sum() * width))
    weight[is_used] = whiteners.reshape(-1, width).T
    bias = -np.einsum("kij,kj->ki", whiteners, fitted.means_[kept]).ravel()
    log_peaks = np.log(sizes[kept]) + np.log(np.einsum("kii->ki", whiteners)).sum(axis=1)
    return Mixture(weight, bias, log_peaks, is_linear)
