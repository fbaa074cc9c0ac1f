"""How a converter refuses a setting that it cannot express.

PyOD's AutoEncoder.

PyOD's isolation forest.

Detectors that measure a distance under some covariance: PCA, MCD and GMM.

Detectors that look each number up in a table: HBOS, LODA, ECOD and COPOD.

KNN and LOF. Their files hold the training rows, as the models themselves do.

The one-class support vector machine.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from pyod_context.export.arrays import (
    Array,
    dense,
    look_up,
    look_up_each,
    narrow,
    reshape_rows,
    search_each,
)
from pyod_context.export.operations import mean_leaf
from pyod_context.export.tensor import Tensor
from pyod_context.model.forest import Forest, Tree
from pyod_context.model.network import log_sum_exp
from pyod_context.model.relative import EmpiricalCdfs


def require(model: object, parameter: str, value: object, supported: Collection[object]) -> None:
    if not any(value == option for option in supported):
        raise ValueError(
            f"Cannot export {type(model).__name__} with {parameter}={value!r}. "
            f"Supported: {', '.join(map(repr, supported))}."
        )


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "elu": lambda x: x.op("Elu"),
    "identity": lambda x: x,
    "leaky_relu": lambda x: x.op("LeakyRelu", alpha=0.01),
    "relu": lambda x: x.op("Relu"),
    "sigmoid": lambda x: x.op("Sigmoid"),
    "softplus": lambda x: x.op("Softplus"),
    "tanh": lambda x: x.op("Tanh"),
}


def convert_autoencoder(model: Any, x: Array) -> Array:
    """The Euclidean distance between a row and its reconstruction."""
    require(model, "hidden_activation_name", model.hidden_activation_name, _ACTIVATIONS)
    if model.preprocessing:
        x = (x - model.X_mean) / (model.X_std + 1e-8)
    x = narrow(x)
    hidden: Any = x
    layers = [*model.model.encoder, *model.model.decoder]
    for block in layers[:-1]:
        hidden = _linear(hidden, block.linear, block.bn if block.batch_norm else None)
        hidden = _ACTIVATIONS[model.hidden_activation_name](hidden)
    gaps = (_linear(hidden, layers[-1], None) - x).astype(np.float64)
    return np.sqrt((gaps**2).sum(axis=1))


def _linear(x: Array, layer: Any, norm: Any) -> Array:
    """A linear layer, with the batch normalisation that follows it folded in."""
    weight, bias = _array(layer.weight).T, _array(layer.bias)
    if norm is not None:
        gain = _array(norm.weight) / np.sqrt(_array(norm.running_var) + norm.eps)
        weight, bias = weight * gain, (bias - _array(norm.running_mean)) * gain + _array(norm.bias)
    return dense(x, weight, bias)


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


def convert_iforest(model: Any, x: Array) -> Array:
    """2^(-mean path length / c(sample size)) + scikit-learn's offset."""
    detector = model.detector_
    trees = [
        # A tree that was given every feature takes them in their own order.
        _tree(tree.tree_, chosen if len(chosen) < detector.n_features_in_ else np.sort(chosen))
        for tree, chosen in zip(detector.estimators_, detector.estimators_features_, strict=True)
    ]
    forest = Forest.of(trees, max(tree.tree_.max_depth for tree in detector.estimators_))
    length, usual = mean_leaf(forest, x), _path_length(np.array(detector.max_samples_))
    ratio = length / usual if usual else length * 0 + 1
    return np.exp(ratio * -np.log(2)) + detector.offset_


def _tree(tree: Any, features: np.ndarray) -> Tree:
    is_leaf, places = tree.children_left < 0, np.arange(tree.node_count)
    return Tree(
        feature=features[np.where(is_leaf, 0, tree.feature)],
        threshold=tree.threshold,
        left=np.where(is_leaf, places, tree.children_left),
        right=np.where(is_leaf, places, tree.children_right),
        missing_left=tree.missing_go_to_left.astype(bool),
        value=tree.compute_node_depths() - 1 + _path_length(tree.n_node_samples),
    )


def _path_length(n: np.ndarray) -> np.ndarray:
    """c(n): the mean depth at which a search fails in a binary tree of n rows."""
    many = np.maximum(n, 3)
    return np.where(n > 2, 2 * (np.log(many - 1) + np.euler_gamma - (many - 1) / many), n - 1)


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


def convert_hbos(model: Any, x: Array) -> Array:
    """-Σ log₂(density + alpha). Past `tol` bins out of range, the column's lowest density."""
    as_lists = isinstance(model.hist_, list)
    edges, densities = (list(t if as_lists else t.T) for t in (model.bin_edges_, model.hist_))
    surprises = [-np.log2(density + model.alpha) for density in densities]
    inside = look_up_each(surprises, search_each([e[1:-1] for e in edges], x, "left"))
    low, second, penultimate, high = np.array([e[[0, 1, -2, -1]] for e in edges]).T
    beyond = (low - x > (second - low) * model.tol) | (x - high > (high - penultimate) * model.tol)
    return np.where(beyond, [surprise.max() for surprise in surprises], inside).sum(axis=1)


def convert_loda(model: Any, x: Array) -> Array:
    """The mean of -weight · log(share of the bin) over random projections."""
    edges = [limits[1:-1] for limits in model.limits_]
    bins = search_each(edges, x @ model.projections_.T, "right")
    surprises = [
        -w * np.log(shares) for w, shares in zip(model.weights, model.histograms_, strict=True)
    ]
    return look_up_each(surprises, bins).sum(axis=1) / model.n_random_cuts


def convert_tail_detector(model: Any, x: Array) -> Array:
    return EmpiricalCdfs.like(model, model.X_train)(x)


_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf}


def convert_knn(model: Any, x: Array) -> Array:
    require(model, "method", model.method, ("largest", "mean", "median"))
    k = model.n_neighbors
    distances, _ = _neighbours(model, model.neigh_, k, x)
    weights = np.zeros(k)
    used = {"largest": [k - 1], "mean": list(range(k)), "median": [(k - 1) // 2, k // 2]}[
        model.method
    ]
    np.add.at(weights, used, 1 / len(used))
    return (distances * weights).sum(axis=1)


def convert_lof(model: Any, x: Array) -> Array:
    """The neighbours' mean local reachability density, over the row's own."""
    require(model, "novelty", model.novelty, (True,))
    detector = model.detector_
    k = detector.n_neighbors_
    distances, places = _neighbours(model, detector, k, x)
    reach = np.maximum(distances, look_up(detector._distances_fit_X_[:, k - 1], places))
    density = look_up(detector._lrd, places).sum(axis=1) / k
    return density * (reach.sum(axis=1) / k + 1e-10)


def _neighbours(model: Any, index: Any, k: int, x: Any) -> tuple[Array, Array]:
    """The distances to the k nearest training rows, nearest first, and their places."""
    require(model, "metric", model.metric, ("minkowski", *_POWERS))
    require(model, "metric_params", model.metric_params or None, (None,))
    if not isinstance(index._fit_X, np.ndarray):
        raise ValueError(f"Cannot export a {type(model).__name__} that was fitted on sparse data.")
    power = _POWERS.get(model.metric, model.p)
    # Centred, because the products below would lose a large offset's last digits.
    centre = np.median(index._fit_X, axis=0).astype(np.float64)
    train, x = index._fit_X - centre, x - centre
    each = reshape_rows(x, 1, train.shape[1])
    rank: Any
    if power == 2:
        rank = dense(x, x.like(train).op("Transpose"), -(train**2).sum(axis=1) / 2)
    else:
        rank = -_norm(each - train, power)
    places = rank.top(k)
    # Measured again directly, since the products are inexact for rows that nearly coincide.
    return _norm(each - look_up(train, places), power), places


def _norm(gaps: Array, power: float) -> Array:
    if power == 2:
        return np.sqrt((gaps**2).sum(axis=-1))
    if power == np.inf:
        return abs(gaps).max(axis=-1)
    return (abs(gaps) ** power).sum(axis=-1) ** (1 / power)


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
