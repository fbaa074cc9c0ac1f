"""Detectors that look each number up in a table: HBOS, LODA, ECOD and COPOD."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array, look_up_each, search_each
from pyod_context.scoring.models.ecdf import EmpiricalCdfs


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
