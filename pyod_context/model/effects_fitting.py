"""Fit each group's location and scale, by backfitting one context column after another."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from pyod_context.model.counts import less, padded
from pyod_context.model.effects import Effects, GroupSums, log_ratio
from pyod_context.tables.columns import UNSEEN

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


def fit_effects(groups: np.ndarray, sizes: Sequence[int], values: np.ndarray) -> Effects:
    """Each scale comes from leave-one-out residuals, so it holds for new rows."""
    present = ~np.isnan(values)
    parts = [_Members(codes, size, present) for codes, size in zip(groups.T, sizes, strict=True)]
    centre = _mean(values.clip(-_WILD, _WILD), present)
    residuals, shift = _locations(
        parts,
        [_no_rows(size, len(centre), 0.0) for size in sizes],
        values - centre,
        lambda distance: _deviation(distance, present),
    )
    distance = np.abs(values - centre - shift)
    log_deviation = np.log(_deviation(distance, present))
    log_scale, excesses = np.broadcast_to(log_deviation, values.shape), []
    for members, size in zip(parts, sizes, strict=True):
        ratio = _ratio(distance, log_scale)
        excess = ratio / np.maximum(_mean(ratio, present), _LEAST_MEAN_RATIO) - 1
        known = _no_rows(size, len(centre), _LEAST_SCALE_STRENGTH)
        sums, left_out = members.add_up(excess, known)
        excesses.append(sums)
        log_scale = log_scale + log_ratio(left_out)
    return Effects(centre, log_deviation, residuals, tuple(excesses))


def with_more_rows(
    effects: Effects, groups: np.ndarray, sizes: Sequence[int], values: np.ndarray
) -> Effects:
    """The sums of further rows on top. Each is clipped about its group, as in a fit on all."""
    present, touched, parts = ~np.isnan(values), [], []
    for codes in groups.T:
        found, places = np.unique(np.append(UNSEEN, codes), return_inverse=True)
        touched.append(found)
        parts.append(_Members(places[1:], len(found), present))

    def wanted(every: Sequence[GroupSums]) -> list[GroupSums]:
        return list(map(GroupSums.take, map(_padded, every, sizes), touched))

    def replaced(every: Sequence[GroupSums], new: Sequence[GroupSums]) -> tuple[GroupSums, ...]:
        return tuple(map(_replaced, map(_padded, every, sizes), touched, new))

    centred, deviation = values - effects.centre, np.exp(effects.log_deviation)
    residuals, shift = _locations(parts, wanted(effects.residuals), centred, lambda _: deviation)
    log_scale, excesses = effects.log_deviation, []
    for members, known in zip(parts, wanted(effects.excesses), strict=True):
        sums, left_out = members.add_up(_ratio(np.abs(centred - shift), log_scale) - 1, known)
        excesses.append(sums)
        log_scale = log_scale + log_ratio(left_out)
    return replace(
        effects,
        residuals=replaced(effects.residuals, residuals),
        excesses=replaced(effects.excesses, excesses),
    )


def without_some_rows(effects: Effects, groups: np.ndarray, values: np.ndarray) -> Effects:
    """Take rows that the sums hold out of them.

    What each row once added is not kept, so it is taken to be what the row would add now.
    """
    limit, present = _CLIP * np.exp(effects.log_deviation), ~np.isnan(values)
    residual = (values - effects(groups).location).clip(-limit, limit)
    location, log_scale, residuals, excesses = effects.centre, effects.log_deviation, [], []
    parts = [
        _Members(g, len(sums.counts), present)
        for g, sums in zip(groups.T, effects.residuals, strict=False)
    ]
    for members, sums in zip(parts, effects.residuals, strict=True):
        target = sums.means[members.codes] + residual
        residuals.append(members.take_out(target, sums))
        location = location + _mean_without(sums, members.codes, target)
    for members, sums in zip(parts, effects.excesses, strict=True):
        excess = _ratio(np.abs(values - location), log_scale) - 1
        excesses.append(members.take_out(excess, sums))
        log_scale = log_scale + log_ratio(_mean_without(sums, members.codes, excess))
    return replace(effects, residuals=tuple(residuals), excesses=tuple(excesses))


def recentred(effects: Effects) -> Effects:
    """With the deviation that all rows have by now, towards which each group's is shrunk."""
    log_deviation, excesses = effects.log_deviation, []
    for part in effects.excesses:
        n, sums = part.counts, part.sums + part.counts
        mean = (sums.sum(axis=0) + 1) / (n.sum(axis=0) + 1)
        mean = np.maximum(mean, _LEAST_DEVIATION / np.exp(log_deviation))
        squares = (part.squares + 2 * sums - n) / mean**2 - 2 * sums / mean + n
        excesses.append(GroupSums.shrunk(n, sums / mean - n, squares, part.least_strength))
        log_deviation = log_deviation + np.log(mean)
    return replace(effects, log_deviation=log_deviation, excesses=tuple(excesses))


class _Members:
    """The rows of each group of one context column."""

    def __init__(self, codes: np.ndarray, size: int, present: np.ndarray) -> None:
        n = len(codes)
        self.codes = codes
        self._counted = present & (codes != UNSEEN)[:, None]
        self._adder = csr_array((np.ones(n), (codes, np.arange(n))), (size, n))
        self._counts = self._adder @ self._counted.astype(float)

    def add_up(self, target: np.ndarray, known: GroupSums) -> tuple[GroupSums, np.ndarray]:
        """Each group's sums with these rows too, and each row's mean without the row itself."""
        own = np.where(self._counted, target, 0.0)
        sums = known + replace(
            known, counts=self._counts, sums=self._adder @ own, squares=self._adder @ own**2
        )
        return sums, _mean_without(sums, self.codes, target)

    def take_out(self, target: np.ndarray, known: GroupSums) -> GroupSums:
        """Each group's sums without these rows. The strengths stay."""
        counts = less(known.counts, self._counts)
        sums = known.sums - self._adder @ np.where(self._counted, target, 0.0)
        return replace(known, counts=counts, sums=sums * (counts > 0))


def _locations(
    parts: list[_Members],
    known: list[GroupSums],
    centred: np.ndarray,
    deviation: Callable[[np.ndarray], np.ndarray],
) -> tuple[tuple[GroupSums, ...], np.ndarray]:
    """Each part's sums, and what all parts add to each row's location if it is left out."""
    sums, zeros = list(known), np.zeros(centred.shape)
    left_out = [own.means[members.codes] for own, members in zip(known, parts, strict=True)]
    residual = centred - sum(left_out, zeros)
    for _ in range(_PASSES):
        for part, members in enumerate(parts):
            limit = _CLIP * deviation(np.abs(centred - sum(left_out)))
            before = sums[part].means[members.codes]
            target = before + residual.clip(-limit, limit)
            sums[part], left_out[part] = members.add_up(target, known[part])
            residual += before - sums[part].means[members.codes]
    return tuple(sums), sum(left_out, zeros)


def _mean_without(sums: GroupSums, codes: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The shrunk mean of each row's group, less the row's `own` term. A gap added none."""
    is_counted = ~np.isnan(own) & (sums.counts[codes] >= 1)
    others = sums.counts[codes] - is_counted
    return (sums.sums[codes] - np.where(is_counted, own, 0.0)) / (others + sums.strength)


def _ratio(distance: np.ndarray, log_scale: np.ndarray) -> np.ndarray:
    return np.minimum(distance / np.exp(log_scale), _CLIP)


def _no_rows(size: int, width: int, least_strength: float) -> GroupSums:
    zeros = np.zeros((size, width))
    return GroupSums(zeros, zeros, zeros, least_strength, np.ones(width))


def _padded(sums: GroupSums, size: int) -> GroupSums:
    return sums.map(lambda table: padded(table, size))


def _replaced(every: GroupSums, groups: np.ndarray, some: GroupSums) -> GroupSums:
    """In place of those groups' sums. `every` is a copy."""
    every.counts[groups], every.sums[groups] = some.counts, some.sums
    every.squares[groups] = some.squares
    return GroupSums.shrunk(every.counts, every.sums, every.squares, every.least_strength)


def _mean(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.where(present, values, 0.0).sum(axis=0) / np.maximum(present.sum(axis=0), 1)


def _deviation(distances: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The mean distance, with the wild ones clipped."""
    clipped = np.minimum(distances, _WILD * _mean(np.minimum(distances, _WILD), present))
    return np.maximum(_mean(clipped, present), _LEAST_DEVIATION)
