"""KNN and LOF. Their files hold the training rows, as the models themselves do."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array, dense, look_up, reshape_rows
from pyod_context.export.plain.support import require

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
