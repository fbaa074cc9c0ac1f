"""KNN and LOF. Their files hold the training rows, as the models themselves do."""

from typing import Any

import numpy as np
from pyod.models.knn import KNN
from pyod.models.lof import LOF

from pyod_context.export.arrays import dense
from pyod_context.export.graph import Tensor
from pyod_context.export.plain.support import require

_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf}


def convert_knn(model: KNN, x: Tensor) -> Tensor:
    require(model, "method", model.method, ("largest", "mean", "median"))
    k = model.n_neighbors
    distances, _ = _neighbours(model, model.neigh_, k, x)
    weights = np.zeros(k)
    used = {"largest": [k - 1], "mean": list(range(k)), "median": [(k - 1) // 2, k // 2]}[
        model.method
    ]
    np.add.at(weights, used, 1 / len(used))
    return (distances * weights).reduce("Sum")


def convert_lof(model: LOF, x: Tensor) -> Tensor:
    """The neighbours' mean local reachability density, over the row's own."""
    require(model, "novelty", model.novelty, (True,))
    detector = model.detector_
    k = detector.n_neighbors_
    distances, places = _neighbours(model, detector, k, x)
    reach = distances.op("Max", places.look_up(detector._distances_fit_X_[:, k - 1], np.float64))
    density = places.look_up(detector._lrd, np.float64).reduce("Sum") / k
    return density * (reach.reduce("Sum") / k + 1e-10)


def _neighbours(model: KNN | LOF, index: Any, k: int, x: Tensor) -> tuple[Tensor, Tensor]:
    """The distances to the k nearest training rows, nearest first, and their places."""
    require(model, "metric", model.metric, ("minkowski", *_POWERS))
    require(model, "metric_params", model.metric_params or None, (None,))
    if not isinstance(index._fit_X, np.ndarray):
        raise ValueError(f"Cannot export a {type(model).__name__} that was fitted on sparse data.")
    power = _POWERS.get(model.metric, model.p)
    # Centred, because the products below would lose a large offset's last digits.
    centre = np.median(index._fit_X, axis=0).astype(np.float64)
    train, x = index._fit_X - centre, x - centre
    each = x.reshape(1, train.shape[1])
    if power == 2:
        rank = dense(x, x.like(train).op("Transpose"), -(train**2).sum(axis=1) / 2)
    else:
        rank = -_norm(each - x.like(train), power)
    count = x.graph.constant([k], np.int64)
    _, places = x.graph.node("TopK", [rank, count], [np.float64, np.int64], axis=1)
    # Measured again directly, since the products are inexact for rows that nearly coincide.
    return _norm(each - places.look_up(train, np.float64), power), places


def _norm(gaps: Tensor, power: float) -> Tensor:
    if power == 2:
        return (gaps * gaps).reduce("Sum").op("Sqrt")
    if power == np.inf:
        return gaps.op("Abs").reduce("Max")
    return gaps.op("Abs").op("Pow", power).reduce("Sum").op("Pow", 1 / power)
