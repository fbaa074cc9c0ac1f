"""Fit each group's location and scale, by backfitting one context column after another."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from pyod_context.scoring.statistics.effects import Effects, GroupSums, Spread, log_ratio
from pyod_context.table.columns import UNSEEN

_PASSES = 3
"""Each pass clips about the last one's means, so it takes a few to reach a far group."""

_CLIP = 4.0
"""In mean absolute deviations: about 3σ. An anomaly moves its group no more than a row there."""

_LEAST_SCALE_STRENGTH = 10.0
"""In rows. A scale from fewer is often far too small, and that raises false alarms."""

_WILD = 10
"""In deviations. A value counts for no more in the centre and the deviation of all rows."""

_LEAST_DEVIATION = 0.02
"""Values are on a scale near one. A column that its context fixes still needs a width."""

_LEAST_MEAN_RATIO = 0.1
"""Where the least deviation holds, nearly all ratios are 0, and must not be blown up to 1."""


def fit_effects(
    groups: np.ndarray, sizes: Sequence[int], values: np.ndarray, least_strength: float = 0.0
) -> tuple[Effects, Spread]:
    """Return the model, and each row's spread as the other rows alone would give it."""
    present = ~np.isnan(values)
    parts = [_Members(codes, size, present) for codes, size in zip(groups.T, sizes, strict=True)]
    centre = _mean(values.clip(-_WILD, _WILD), present)
    residuals, shift = _locations(parts, values - centre, present, least_strength)
    distance = np.abs(values - centre - shift)
    log_deviation = np.log(_deviation(distance, present))
    log_scale, excesses = np.broadcast_to(log_deviation, values.shape), []
    for members in parts:
        ratio = np.minimum(distance / np.exp(log_scale), _CLIP)
        excess = ratio / np.maximum(_mean(ratio, present), _LEAST_MEAN_RATIO) - 1
        sums, left_out = members.add_up(excess, max(least_strength, _LEAST_SCALE_STRENGTH))
        excesses.append(sums)
        log_scale = log_scale + log_ratio(left_out)
    effects = Effects(centre, log_deviation, residuals, tuple(excesses))
    return effects, Spread(centre + shift, log_scale)


class _Members:
    """The rows of each group of one context column."""

    def __init__(self, codes: np.ndarray, size: int, present: np.ndarray) -> None:
        n = len(codes)
        self.codes = codes
        self._counted = present & (codes != UNSEEN)[:, None]
        self._adder = csr_array((np.ones(n), (codes, np.arange(n))), (size, n))
        self._counts = self._adder @ self._counted.astype(float)

    def add_up(self, target: np.ndarray, least_strength: float) -> tuple[GroupSums, np.ndarray]:
        """Each group's sums, and each row's shrunk mean without the row itself."""
        target = np.where(self._counted, target, 0.0)
        sums = GroupSums.shrunk(
            self._counts, self._adder @ target, self._adder @ target**2, least_strength
        )
        others = self._counts[self.codes] - self._counted
        return sums, (sums.sums[self.codes] - target) / (others + sums.strength)


def _locations(
    parts: list[_Members], centred: np.ndarray, present: np.ndarray, least_strength: float
) -> tuple[tuple[GroupSums, ...], np.ndarray]:
    """Each part's sums, and what all parts add to each row's location if it is left out."""
    residual = np.where(present, centred, 0.0)
    sums: dict[int, GroupSums] = {}
    left_out = [np.zeros(centred.shape) for _ in parts]
    for _ in range(_PASSES):
        for part, members in enumerate(parts):
            limit = _CLIP * _deviation(np.abs(centred - sum(left_out)), present)
            before = sums[part].means[members.codes] if part in sums else 0.0
            target = before + residual.clip(-limit, limit)
            sums[part], left_out[part] = members.add_up(target, least_strength)
            residual += before - sums[part].means[members.codes]
    return tuple(sums.values()), sum(left_out, np.zeros(centred.shape))


def _mean(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.where(present, values, 0.0).sum(axis=0) / np.maximum(present.sum(axis=0), 1)


def _deviation(distances: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The mean distance, with the wild ones clipped."""
    tame = np.minimum(distances, _WILD * _mean(np.minimum(distances, _WILD), present))
    return np.maximum(_mean(tame, present), _LEAST_DEVIATION)
