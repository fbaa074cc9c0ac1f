"""The converters for PyOD's own detectors, which `converters.py` registers.

Each restates a fitted model's `decision_function` in the array interface, so that it can be
recorded. A converter raises `ValueError` for a setting that it cannot express.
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
    """Return the Euclidean distance between each row and its reconstruction."""
    _require(model, "hidden_activation_name", model.hidden_activation_name, _ACTIVATIONS)
    if model.preprocessing:
        x = (x - model.X_mean) / (model.X_std + 1e-8)
    x = narrow(x)
    hidden: Any = x
    layers = [*model.model.encoder, *model.model.decoder]
    for block in layers[:-1]:
        hidden = _linear(hidden, block.linear, block.bn if block.batch_norm else None)
        hidden = _ACTIVATIONS[model.hidden_activation_name](hidden)
    differences = (_linear(hidden, layers[-1], None) - x).astype(np.float64)
    return np.sqrt((differences**2).sum(axis=1))


def _linear(x: Array, layer: Any, norm: Any) -> Array:
    """Apply a torch linear layer, with any batch normalisation that follows it folded in."""
    weight = _to_numpy(layer.weight).T
    bias = _to_numpy(layer.bias)
    if norm is not None:
        gain = _to_numpy(norm.weight) / np.sqrt(_to_numpy(norm.running_var) + norm.eps)
        weight = weight * gain
        bias = (bias - _to_numpy(norm.running_mean)) * gain + _to_numpy(norm.bias)
    return dense(x, weight, bias)


def _to_numpy(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


def convert_iforest(model: Any, x: Array, known: np.ndarray | None = None) -> Array:
    """Return 2^(-mean path length / c(sample size)), plus scikit-learn's offset.

    The splits are kept clear of the values in any `known` rows.
    """
    detector = model.detector_
    trees = [
        # A tree that was given every feature takes them in their own order.
        _tree(tree.tree_, chosen if len(chosen) < detector.n_features_in_ else np.sort(chosen))
        for tree, chosen in zip(detector.estimators_, detector.estimators_features_, strict=True)
    ]
    forest = Forest.of(trees, max(tree.tree_.max_depth for tree in detector.estimators_))
    length = mean_leaf(forest if known is None else forest.clear_of(known), x)
    expected_length = _path_length(np.array(detector.max_samples_))
    ratio = length / expected_length if expected_length else length * 0 + 1
    return np.exp(ratio * -np.log(2)) + detector.offset_


def _tree(tree: Any, features: np.ndarray) -> Tree:
    """Return a scikit-learn tree as a `Tree` of path lengths. `features` are the columns it saw."""
    is_leaf = tree.children_left < 0
    indices = np.arange(tree.node_count)
    return Tree(
        feature=features[np.where(is_leaf, 0, tree.feature)],
        threshold=tree.threshold,
        left=np.where(is_leaf, indices, tree.children_left),
        right=np.where(is_leaf, indices, tree.children_right),
        missing_left=tree.missing_go_to_left.astype(bool),
        value=tree.compute_node_depths() - 1 + _path_length(tree.n_node_samples),
    )


def _path_length(n: np.ndarray) -> np.ndarray:
    """Return c(n): the mean depth at which a search fails in a binary search tree of n rows."""
    many = np.maximum(n, 3)
    return np.where(n > 2, 2 * (np.log(many - 1) + np.euler_gamma - (many - 1) / many), n - 1)


def convert_pca(model: Any, x: Array) -> Array:
    """Return PyOD's score: the weighted sum of each row's distances to the component vectors."""
    if model.standardization:
        x = (x - model.scaler_.mean_) / model.scaler_.scale_
    components = np.asarray(model.selected_components_, np.float64)
    if not len(components):
        return x.sum(axis=1) * 0
    products = dense(x, -2 * components.T, (components**2).sum(axis=1))
    squares = (products + (x**2).sum(axis=1, keepdims=True)).clip(0, np.inf)
    return (np.sqrt(squares) / model.selected_w_components_).sum(axis=1)


def convert_mcd(model: Any, x: Array) -> Array:
    """Return the squared Mahalanobis distance."""
    centred = x - model.detector_.location_
    return ((centred @ model.detector_.get_precision()) * centred).sum(axis=1)


_MAX_LIKELIHOOD_GAP = 0.05
"""The largest gap, in nats, allowed between a converged GMM's mean training score and its final
negative log-likelihood. A larger gap means that it was fitted on integers, where rounding lowers
each score by about 0.25."""


def convert_gmm(model: Any, x: Array) -> Array:
    """Return the negative log-likelihood, -log Σ πₖ N(x | μₖ, Σₖ), for any `covariance_type`."""
    mixture = model.detector_
    if mixture.converged_ and abs(model.decision_scores_.mean() + mixture.lower_bound_) > max(
        _MAX_LIKELIHOOD_GAP, 2 * mixture.tol
    ):
        raise ValueError(
            "Cannot export a GMM that was fitted on integers: scikit-learn has rounded the scores "
            "that set its threshold. Fit it on X.astype(float)."
        )
    width = mixture.means_.shape[1]
    factors = mixture.precisions_cholesky_
    terms = []
    for k, (weight, mean) in enumerate(zip(mixture.weights_, mixture.means_, strict=True)):
        factor = factors if mixture.covariance_type == "tied" else factors[k]
        factor = factor if np.ndim(factor) == 2 else np.eye(width) * factor
        peak = np.log(weight) + np.log(np.diag(factor)).sum() - width * np.log(2 * np.pi) / 2
        terms.append(peak - (((x - mean) @ factor) ** 2).sum(axis=1, keepdims=True) / 2)
    return -log_sum_exp(np.hstack(terms))


def convert_hbos(model: Any, x: Array) -> Array:
    """Return -Σ log₂(density + alpha) over the columns.

    A value more than `tol` bin widths outside the histogram gets the column's lowest density.
    """
    as_lists = isinstance(model.hist_, list)
    edges = list(model.bin_edges_ if as_lists else model.bin_edges_.T)
    densities = list(model.hist_ if as_lists else model.hist_.T)
    bin_scores = [-np.log2(density + model.alpha) for density in densities]
    bins = search_each([e[1:-1] for e in edges], x, "left")
    inside = look_up_each(bin_scores, bins)
    low, second, penultimate, high = np.array([e[[0, 1, -2, -1]] for e in edges]).T
    is_below = low - x > (second - low) * model.tol
    is_above = x - high > (high - penultimate) * model.tol
    highest = [scores.max() for scores in bin_scores]
    return np.where(is_below | is_above, highest, inside).sum(axis=1)


def convert_loda(model: Any, x: Array) -> Array:
    """Return the mean of -weight · log(the bin's probability) over the random projections."""
    edges = [limits[1:-1] for limits in model.limits_]
    bins = search_each(edges, x @ model.projections_.T, "right")
    bin_scores = [
        -w * np.log(shares) for w, shares in zip(model.weights, model.histograms_, strict=True)
    ]
    return look_up_each(bin_scores, bins).sum(axis=1) / model.n_random_cuts


def convert_tail_detector(model: Any, x: Array) -> Array:
    """Return ECOD's or COPOD's score, against the training distribution alone."""
    return EmpiricalCdfs.like(model, model.X_train)(x)


_MINKOWSKI_POWERS = {
    "euclidean": 2,
    "l2": 2,
    "manhattan": 1,
    "cityblock": 1,
    "l1": 1,
    "chebyshev": np.inf,
}
"""The order p of each named metric as a Minkowski distance."""


def convert_knn(model: Any, x: Array) -> Array:
    """Return the largest, mean or median distance to the k nearest training rows."""
    _require(model, "method", model.method, ("largest", "mean", "median"))
    k = model.n_neighbors
    distances, _ = _neighbours(model, model.neigh_, k, x)
    weights = np.zeros(k)
    ranks = {"largest": [k - 1], "mean": list(range(k)), "median": [(k - 1) // 2, k // 2]}
    used = ranks[model.method]
    np.add.at(weights, used, 1 / len(used))
    return (distances * weights).sum(axis=1)


def convert_lof(model: Any, x: Array) -> Array:
    """Return the neighbours' mean local reachability density, divided by the row's own."""
    _require(model, "novelty", model.novelty, (True,))
    detector = model.detector_
    k = detector.n_neighbors_
    distances, indices = _neighbours(model, detector, k, x)
    reach = np.maximum(distances, look_up(detector._distances_fit_X_[:, k - 1], indices))
    density = look_up(detector._lrd, indices).sum(axis=1) / k
    return density * (reach.sum(axis=1) / k + 1e-10)


def _neighbours(model: Any, index: Any, k: int, x: Any) -> tuple[Array, Array]:
    """Return the distances to the k nearest training rows, nearest first, and their indices.

    The search is by brute force, so the file holds the training rows, as the model itself does.
    """
    _require(model, "metric", model.metric, ("minkowski", *_MINKOWSKI_POWERS))
    _require(model, "metric_params", model.metric_params or None, (None,))
    if not isinstance(index._fit_X, np.ndarray):
        raise ValueError(f"Cannot export a {type(model).__name__} that was fitted on sparse data.")
    power = _MINKOWSKI_POWERS.get(model.metric, model.p)
    # Centred, because the products below would lose a large offset's last digits.
    centre = np.median(index._fit_X, axis=0).astype(np.float64)
    train = index._fit_X - centre
    x = x - centre
    queries = reshape_rows(x, 1, train.shape[1])
    closeness: Any
    if power == 2:
        closeness = dense(x, x.like(train).op("Transpose"), -(train**2).sum(axis=1) / 2)
    else:
        closeness = -_norm(queries - train, power)
    indices = closeness.top(k)
    # Measured again directly, since the products are inexact for rows that nearly coincide.
    return _norm(queries - look_up(train, indices), power), indices


def _norm(differences: Array, power: float) -> Array:
    if power == 2:
        return np.sqrt((differences**2).sum(axis=-1))
    if power == np.inf:
        return abs(differences).max(axis=-1)
    return (abs(differences) ** power).sum(axis=-1) ** (1 / power)


def convert_ocsvm(model: Any, x: Array) -> Array:
    """Return -(Σ weight · kernel(x, support vector) + intercept)."""
    _require(model, "kernel", model.kernel, ("rbf", "linear", "poly", "sigmoid"))
    svm = model.detector_
    vectors = svm.support_vectors_
    gamma = svm._gamma
    if model.kernel == "rbf":
        centre = vectors.mean(axis=0)
        x = x - centre
        vectors = vectors - centre
        exponents = dense(x, 2 * gamma * vectors.T, -gamma * (vectors**2).sum(axis=1))
        kernel = np.exp(exponents - gamma * (x**2).sum(axis=1, keepdims=True))
    elif model.kernel == "linear":
        kernel = x @ vectors.T
    else:
        products = dense(x, gamma * vectors.T, np.full(len(vectors), svm.coef0))
        kernel = products**svm.degree if model.kernel == "poly" else np.tanh(products)
    return reshape_rows(dense(kernel, -svm.dual_coef_.T, -svm.intercept_))


def _require(model: object, parameter: str, value: object, supported: Collection[object]) -> None:
    """Raise unless the value of a model's parameter is one that its converter supports."""
    if not any(value == option for option in supported):
        raise ValueError(
            f"Cannot export {type(model).__name__} with {parameter}={value!r}. "
            f"Supported: {', '.join(map(repr, supported))}."
        )
