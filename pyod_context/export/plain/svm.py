"""The one-class support vector machine."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array, dense, reshape_rows
from pyod_context.export.plain.support import require


def convert_ocsvm(model: Any, x: Array) -> Array:
    """-(Σ weight · kernel(x, support vector) + intercept)."""
    require(model, "kernel", model.kernel, ("rbf", "linear", "poly", "sigmoid"))
    svm = model.detector_
    vectors, gamma = svm.support_vectors_, svm._gamma
    if model.kernel == "rbf":
        x, vectors = x - vectors.mean(axis=0), vectors - vectors.mean(axis=0)
        exponents = dense(x, 2 * gamma * vectors.T, -gamma * (vectors**2).sum(axis=1))
        kernel = np.exp(exponents - gamma * (x**2).sum(axis=1, keepdims=True))
    elif model.kernel == "linear":
        kernel = x @ vectors.T
    else:
        products = dense(x, gamma * vectors.T, np.full(len(vectors), svm.coef0))
        kernel = products**svm.degree if model.kernel == "poly" else np.tanh(products)
    return reshape_rows(dense(kernel, -svm.dual_coef_.T, -svm.intercept_))
