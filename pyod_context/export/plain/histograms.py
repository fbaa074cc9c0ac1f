"""Detectors that look each number up in a table: HBOS, LODA, ECOD and COPOD."""

import numpy as np
from pyod.models.base import BaseDetector
from pyod.models.hbos import HBOS
from pyod.models.loda import LODA

from pyod_context.export.arrays import look_up_each, search
from pyod_context.export.graph import Tensor
from pyod_context.features.tails import Tails


def convert_hbos(model: HBOS, x: Tensor) -> Tensor:
    """-Σ log₂(density + alpha). Past `tol` bins out of range, the column's lowest density."""
    as_lists = isinstance(model.hist_, list)
    edges, densities = (list(t if as_lists else t.T) for t in (model.bin_edges_, model.hist_))
    surprises = [-np.log2(density + model.alpha) for density in densities]
    inside = look_up_each(search(x, [e[1:-1] for e in edges], "left"), surprises, np.float64)
    low, second, penultimate, high = np.array([e[[0, 1, -2, -1]] for e in edges]).T
    beyond = (low - x > (second - low) * model.tol).op(
        "Or", x - high > (high - penultimate) * model.tol
    )
    return beyond.select([surprise.max() for surprise in surprises], inside).reduce("Sum")


def convert_loda(model: LODA, x: Tensor) -> Tensor:
    """The mean of -weight · log(share of the bin) over random projections."""
    bins = search(x @ model.projections_.T, [limits[1:-1] for limits in model.limits_], "right")
    surprises = [
        -w * np.log(shares) for w, shares in zip(model.weights, model.histograms_, strict=True)
    ]
    return look_up_each(bins, surprises, np.float64).reduce("Sum") / model.n_random_cuts


def convert_tail_detector(model: BaseDetector, x: Tensor) -> Tensor:
    return convert_tails(Tails.like(model, model.X_train), x)


def convert_tails(tails: Tails, x: Tensor) -> Tensor:
    lefts, rights = zip(*map(tails.surprises, range(len(tails.values))), strict=True)
    left = look_up_each(search(x, tails.values, "right"), lefts, np.float64)
    right = look_up_each(search(x, tails.values, "left"), rights, np.float64)
    skewed = left * (tails.skew <= 0) + right * (tails.skew >= 0)
    either = left.op("Max", right) if tails.is_ecod else (left + right) / 2
    return skewed.op("Max", either).reduce("Sum")
