"""Where numbers lie in each group and how widely they spread, shrunk towards all rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from pyod_context.table.columns import UNSEEN

_STRENGTHS = 0.125 * 2.0 ** np.arange(16)
_LEAST_SCALE_STRENGTH = 10.0
_CLIP = 4.0
_PASSES = 3


class Spread(NamedTuple):
    """A location and the log of a scale, each (rows or groups, columns)."""

    location: np.ndarray
    log_scale: np.ndarray

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.location) / np.exp(self.log_scale)


@dataclass(frozen=True)
class Effects:
    """An additive model: a row's `Spread` is `overall` plus its group's entry in each part.

    A group's effect is the sum of its residuals over (its rows + k), with the strength k that
    predicts left-out rows best. Residuals are clipped, so that anomalies move nothing far.
    The scale is a mean absolute deviation. Group 0 is unknown and has no effect.
    """

    overall: Spread
    parts: tuple[Spread, ...]

    @classmethod
    def fit(
        cls, groups: np.ndarray, sizes: list[int], values: np.ndarray, least_strength: float = 0.0
    ) -> tuple[Self, Spread]:
        """Return the model, and each row's spread as the other rows alone would give it."""
        present = ~np.isnan(values)
        members = [
            _Members(codes, size, present) for codes, size in zip(groups.T, sizes, strict=True)
        ]
        centre = _mean(values, present)
        residual = np.where(present, values - centre, 0.0)
        tables = [np.zeros((size, values.shape[1])) for size in sizes]
        others = [np.zeros(values.shape) for _ in sizes]
        for _ in range(_PASSES):
            for part, member in enumerate(members):
                limit = _CLIP * _deviation(values - centre - sum(others), present)
                before = tables[part][member.codes]
                target = before + residual.clip(-limit, limit)
                tables[part], others[part] = member.shrunk_means(target, least_strength)
                residual += before - tables[part][member.codes]

        location = centre + sum(others, np.zeros(values.shape))
        deviation = _deviation(values - location, present)
        log_scale = np.broadcast_to(np.log(deviation), values.shape)
        parts = []
        for table, member in zip(tables, members, strict=True):
            ratio = np.minimum(np.abs(values - location) / np.exp(log_scale), _CLIP)
            excess = ratio / np.maximum(_mean(ratio, present), 0.1) - 1
            scales, own = member.shrunk_means(excess, max(least_strength, _LEAST_SCALE_STRENGTH))
            parts.append(Spread(table, _log_ratio(scales)))
            log_scale = log_scale + _log_ratio(own)
        return cls(Spread(centre, np.log(deviation)), tuple(parts)), Spread(location, log_scale)

    def __call__(self, groups: np.ndarray) -> Spread:
        location, log_scale = (np.tile(row, (len(groups), 1)) for row in self.overall)
        for part, codes in zip(self.parts, groups.T, strict=True):
            location += part.location[codes]
            log_scale += part.log_scale[codes]
        return Spread(location, log_scale)


class _Members:
    """The rows of each group of one part."""

    def __init__(self, codes: np.ndarray, size: int, present: np.ndarray) -> None:
        self.codes = codes
        self.counted = present & (codes != UNSEEN)[:, None]
        self.adder = csr_array(
            (np.ones(len(codes)), (codes, np.arange(len(codes)))), (size, len(codes))
        )
        self.counts = self.adder @ self.counted.astype(float)

    def shrunk_means(self, target: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
        """Each group's shrunk mean, and each row's without the row itself."""
        target = np.where(self.counted, target, 0.0)
        n, sums, squares = self.counts, self.adder @ target, self.adder @ target**2
        strengths = _STRENGTHS[least <= _STRENGTHS]
        errors = [
            (((n + k) ** 2 * squares - (n + 2 * k) * sums**2) / (np.maximum(n - 1, 0) + k) ** 2)
            * (n > 1)
            for k in strengths
        ]
        # Reversed, so that with no evidence either way the strongest shrinkage wins.
        k = strengths[::-1][np.argmin([error.sum(axis=0) for error in errors[::-1]], axis=0)]
        return sums / (n + k), (sums[self.codes] - target) / (n[self.codes] - self.counted + k)


def _mean(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.where(present, values, 0.0).sum(axis=0) / np.maximum(present.sum(axis=0), 1)


def _deviation(residuals: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The mean absolute residual, with the far ones clipped. Values are on a scale near one."""
    size = np.abs(residuals)
    return np.maximum(_mean(np.minimum(size, 10 * _mean(size, present)), present), 0.02)


def _log_ratio(excess: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(1 + excess, 0.1))
