"""The one-class support vector machine."""

import numpy as np
from pyod.models.ocsvm import OCSVM

from pyod_context.export.arrays import dense
from pyod_context.export.graph import Tensor
from pyod_context.export.plain.support import require


def convert_ocsvm(model: OCSVM, x: Tensor) -> Tensor:
    """-(Σ weight · kernel(x, support vector) + intercept)."""
    require(model, "kernel", model.kernel, ("rbf", "linear", "poly", "sigmoid"))
    svm = model.detector_
    vectors, gamma = svm.support_vectors_, svm._gamma
    if model.kernel == "rbf":
        x, vectors = x - vectors.mean(axis=0), vectors - vectors.mean(axis=0)
        exponents = dense(x, 2 * gamma * vectors.T, -gamma * (vectors**2).sum(axis=1))
        kernel = (exponents - gamma * (x * x).reduce("Sum", keepdims=True)).op("Exp")
    elif model.kernel == "linear":
        kernel = x @ vectors.T
    else:
        products = dense(x, gamma * vectors.T, np.full(len(vectors), svm.coef0))
        kernel = products.op("Pow", svm.degree) if model.kernel == "poly" else products.op("Tanh")
    return dense(kernel, -svm.dual_coef_.T, -svm.intercept_).reshape()
