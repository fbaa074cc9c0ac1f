"""Detectors that measure a distance under some covariance: PCA, MCD and GMM."""

import numpy as np
from pyod.models.gmm import GMM
from pyod.models.mcd import MCD
from pyod.models.pca import PCA

from pyod_context.export.arrays import concat, dense, log_sum_exp
from pyod_context.export.graph import Tensor


def convert_pca(model: PCA, x: Tensor) -> Tensor:
    """PyOD's score: the weighted sum of the row's distances to the component vectors."""
    if model.standardization:
        x = (x - model.scaler_.mean_) / model.scaler_.scale_
    components = np.asarray(model.selected_components_, np.float64)
    if not len(components):
        return x.reduce("Sum") * 0
    squares = dense(x, -2 * components.T, (components**2).sum(axis=1)) + (x * x).reduce(
        "Sum", keepdims=True
    )
    return (squares.op("Max", 0).op("Sqrt") / model.selected_w_components_).reduce("Sum")


def convert_mcd(model: MCD, x: Tensor) -> Tensor:
    """The squared Mahalanobis distance."""
    centred = x - model.detector_.location_
    return ((centred @ model.detector_.get_precision()) * centred).reduce("Sum")


def convert_gmm(model: GMM, x: Tensor) -> Tensor:
    """-log Σ πₖ N(x | μₖ, Σₖ), for any `covariance_type`."""
    mixture, terms = model.detector_, []
    width = mixture.means_.shape[1]
    for k, (weight, mean) in enumerate(zip(mixture.weights_, mixture.means_, strict=True)):
        factor = (
            mixture.precisions_cholesky_
            if mixture.covariance_type == "tied"
            else mixture.precisions_cholesky_[k]
        )
        factor = factor if np.ndim(factor) == 2 else np.eye(width) * factor
        whitened = (x - mean) @ factor
        peak = np.log(weight) + np.log(np.diag(factor)).sum() - width * np.log(2 * np.pi) / 2
        terms.append(peak - (whitened * whitened).reduce("Sum", keepdims=True) / 2)
    return -log_sum_exp(concat(terms))
