"""Detectors that measure a distance under some covariance: PCA, MCD and GMM."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array, dense
from pyod_context.scoring.densities import log_sum_exp

_ROUNDED = 0.05
"""In nats. A mixture's mean score is the likelihood that it converged on, unless rounding down has
taken about a quarter from each."""


def convert_pca(model: Any, x: Array) -> Array:
    """PyOD's score: the weighted sum of the row's distances to the component vectors."""
    if model.standardization:
        x = (x - model.scaler_.mean_) / model.scaler_.scale_
    components = np.asarray(model.selected_components_, np.float64)
    if not len(components):
        return x.sum(axis=1) * 0
    products = dense(x, -2 * components.T, (components**2).sum(axis=1))
    squares = (products + (x**2).sum(axis=1, keepdims=True)).clip(0, np.inf)
    return (np.sqrt(squares) / model.selected_w_components_).sum(axis=1)


def convert_mcd(model: Any, x: Array) -> Array:
    """The squared Mahalanobis distance."""
    centred = x - model.detector_.location_
    return ((centred @ model.detector_.get_precision()) * centred).sum(axis=1)


def convert_gmm(model: Any, x: Array) -> Array:
    """-log Σ πₖ N(x | μₖ, Σₖ), for any `covariance_type`."""
    mixture, terms = model.detector_, []
    if mixture.converged_ and abs(model.decision_scores_.mean() + mixture.lower_bound_) > max(
        _ROUNDED, 2 * mixture.tol
    ):
        raise ValueError(
            "Cannot export a GMM that was fitted on integers: scikit-learn has rounded the scores "
            "that set its threshold. Fit it on X.astype(float)."
        )
    width, factors = mixture.means_.shape[1], mixture.precisions_cholesky_
    for k, (weight, mean) in enumerate(zip(mixture.weights_, mixture.means_, strict=True)):
        factor = factors if mixture.covariance_type == "tied" else factors[k]
        factor = factor if np.ndim(factor) == 2 else np.eye(width) * factor
        peak = np.log(weight) + np.log(np.diag(factor)).sum() - width * np.log(2 * np.pi) / 2
        terms.append(peak - (((x - mean) @ factor) ** 2).sum(axis=1, keepdims=True) / 2)
    return -log_sum_exp(np.hstack(terms))
