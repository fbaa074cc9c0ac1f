"""Negative log-likelihoods, in nats. `fitting/torch/likelihoods.py` trains on the same."""

import math

import numpy as np

from pyod_context.arrays import Array, reshape_rows

LOGIT_LIMIT = 75.0
"""e^75 leaves float32 room to add up many classes."""

LOG_SCALE_LIMIT = 10.0
"""e^10 exceeds the farthest scaled value, so no wider scale is ever needed."""

LEAST_SCALE = 0.03
"""In the column's standard deviations. Without it, a repeated value's density is infinite."""


def student(z: Array) -> Array:
    """Student's t with 3 degrees of freedom, less a constant: 2 log(1 + z² / 3).

    Its heavy tails keep anomalies in the training data from bending a fit.
    """
    return student_of_squares(z * z, degrees=3, width=1)


def student_of_squares(squares: Array, degrees: int, width: int) -> Array:
    """Student's t in `width` dimensions, less a constant, from the squared whitened distance."""
    return (degrees + width) / 2 * np.log1p(squares / degrees)


def scaled_student(parameters: Array, residual: Array, log_scale: Array | float, n: int) -> Array:
    """log s + student((x - μ) / s). Each of `n` numbers has a location and a log scale."""
    scale = student_scale(parameters, log_scale, n)
    return np.log(scale) + student((residual - parameters[:, 0 : 2 * n : 2]) / scale)


def student_scale(parameters: Array, log_scale: Array | float, n: int) -> Array:
    return _scale(parameters[:, 1 : 2 * n : 2] + log_scale)


def gaussian_mixture(
    parameters: Array, residual: Array, log_scale: Array | float, n: int, k: int
) -> Array:
    """-log Σ πₖ N(x | μₖ, σₖ²). Each of `n` numbers has `k` locations, log scales and logits."""
    location, own_scale, logits = _mixture_parts(parameters, n, k)
    each = np.arange(n).repeat(k)
    scale = _scale(own_scale + (log_scale if isinstance(log_scale, float) else log_scale[:, each]))
    z = (residual[:, each] - location) / scale
    terms = logits - np.log(scale) - z * z / 2
    whole, likely = (log_sum_exp(reshape_rows(x, n, k)) for x in (logits, terms))
    return whole - likely + math.log(2 * math.pi) / 2


def mixture_means(parameters: Array, n: int, k: int) -> Array:
    """Σ πₖ μₖ, from the parameters of `gaussian_mixture`."""
    location, _, logits = _mixture_parts(parameters, n, k)
    return _mixture_average(location, logits, n, k)


def mixture_log_scales(parameters: Array, log_scale: Array, n: int, k: int) -> Array:
    """Σ πₖ log σₖ, from the same."""
    _, own_scale, logits = _mixture_parts(parameters, n, k)
    scale = _scale(own_scale + log_scale[:, np.arange(n).repeat(k)])
    return _mixture_average(np.log(scale), logits, n, k)


def softmaxes(logits: Array, classes: Array, members: np.ndarray) -> Array:
    """log Σ exp(logits) - the class's logit, for all fields side by side.

    `members` is (logits, fields), with a 1 where a logit belongs to a field.
    """
    logits = logits.clip(-LOGIT_LIMIT, LOGIT_LIMIT)
    return np.log(np.exp(logits) @ members) - np.take_along_axis(logits, classes, axis=1)


def log_sum_exp(x: Array) -> Array:
    """Over the last axis."""
    peak = x.max(axis=-1, keepdims=True)
    return np.log(np.exp(x - peak).sum(axis=-1)) + peak.sum(axis=-1)


def _mixture_average(values: Array, logits: Array, n: int, k: int) -> Array:
    logits = reshape_rows(logits, n, k)
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return (odds * reshape_rows(values, n, k)).sum(axis=-1) / odds.sum(axis=-1)


def _mixture_parts(parameters: Array, n: int, k: int) -> list[Array]:
    places = np.arange(n * 3 * k).reshape(n, 3, k)
    return [parameters[:, places[:, part].ravel()] for part in range(3)]


def _scale(log_scale: Array) -> Array:
    return np.exp(log_scale.clip(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT)) + LEAST_SCALE
