"""Fit `Effects`, each group's location and scale, by backfitting over the context's columns.

`training.py` calls this to count rows into the statistics and to take them out again. Throughout,
`groups` is (n, context columns) of codes, `sizes` has each such column's number of codes, and
`values` is (n, numbers) with NaN for a missing cell.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from pyod_context.model.counts import padded, subtract_counts
from pyod_context.model.effects import Effects, GroupSums, log_ratio
from pyod_context.tables.columns import UNSEEN

_N_PASSES = 3
"""The number of backfitting passes. Each clips residuals around the previous means, so it takes a
few to reach a far group."""

_MAX_RESIDUAL = 4.0
"""Residuals are clipped at this many mean absolute deviations, about 3σ. An anomaly then moves its
group no more than a row at that distance would."""

_MIN_SCALE_STRENGTH = 10.0
"""The least weight, in rows, of the prior on a group's scale. A scale estimated from fewer rows is
often far too small, which raises false alarms."""

_MAX_DEVIATIONS = 10
"""Values are clipped at this many deviations when estimating the overall centre and scale."""

_MIN_DEVIATION = 0.02
"""A floor on a column's mean absolute deviation, for values on a scale near one. A column that its
context determines still needs a width."""

_MIN_MEAN_RATIO = 0.1
"""A floor on the mean of |residual| / scale, by which those ratios are divided. If the deviation is
at `_MIN_DEVIATION`, nearly all ratios are 0, and must not be scaled up to 1."""


def fit_effects(groups: np.ndarray, sizes: Sequence[int], values: np.ndarray) -> Effects:
    """Fit the locations, and then the scales.

    The scales come from leave-one-out residuals, so they hold for new rows.
    """
    present = ~np.isnan(values)
    parts = [_Members(codes, size, present) for codes, size in zip(groups.T, sizes, strict=True)]
    centre = _mean(values.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS), present)
    residuals, shift = _locations(
        parts,
        [_no_rows(size, len(centre), 0.0) for size in sizes],
        values - centre,
        lambda distance: _deviation(distance, present),
    )
    distance = np.abs(values - centre - shift)
    log_deviation = np.log(_deviation(distance, present))
    log_scale = np.broadcast_to(log_deviation, values.shape)
    excesses = []
    for members, size in zip(parts, sizes, strict=True):
        ratio = _ratio(distance, log_scale)
        excess = ratio / np.maximum(_mean(ratio, present), _MIN_MEAN_RATIO) - 1
        known = _no_rows(size, len(centre), _MIN_SCALE_STRENGTH)
        sums, left_out = members.add_up(excess, known)
        excesses.append(sums)
        log_scale = log_scale + log_ratio(left_out)
    return Effects(centre, log_deviation, residuals, tuple(excesses))


def with_more_rows(
    effects: Effects, groups: np.ndarray, sizes: Sequence[int], values: np.ndarray
) -> Effects:
    """Return `effects` with rows added. Residuals are clipped by group, as in a fit on all rows."""
    present = ~np.isnan(values)
    touched, parts = [], []  # Only the groups that the new rows belong to are recomputed.
    for codes in groups.T:
        distinct, indices = np.unique(np.append(UNSEEN, codes), return_inverse=True)
        touched.append(distinct)
        parts.append(_Members(indices[1:], len(distinct), present))

    def of_touched(all_sums: Sequence[GroupSums]) -> list[GroupSums]:
        return list(map(GroupSums.take, map(_padded, all_sums, sizes), touched))

    def replaced(all_sums: Sequence[GroupSums], new: Sequence[GroupSums]) -> tuple[GroupSums, ...]:
        return tuple(map(_replaced, map(_padded, all_sums, sizes), touched, new))

    centred = values - effects.centre
    deviation = np.exp(effects.log_deviation)
    residuals, shift = _locations(
        parts, of_touched(effects.residuals), centred, lambda _: deviation
    )
    log_scale = effects.log_deviation
    excesses = []
    for members, known in zip(parts, of_touched(effects.excesses), strict=True):
        sums, left_out = members.add_up(_ratio(np.abs(centred - shift), log_scale) - 1, known)
        excesses.append(sums)
        log_scale = log_scale + log_ratio(left_out)
    return replace(
        effects,
        residuals=replaced(effects.residuals, residuals),
        excesses=replaced(effects.excesses, excesses),
    )


def without_some_rows(effects: Effects, groups: np.ndarray, values: np.ndarray) -> Effects:
    """Return `effects` without some rows that it has counted.

    What each row added is not stored, so it is approximated by what the row would add to these
    effects.
    """
    limit = _MAX_RESIDUAL * np.exp(effects.log_deviation)
    present = ~np.isnan(values)
    residual = (values - effects(groups).location).clip(-limit, limit)
    location, log_scale = effects.overall
    residuals, excesses = [], []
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
    """Re-estimate the overall deviation from all rows added so far, and rescale the excesses.

    Each group's scale is shrunk towards that deviation, which updates otherwise leave fixed.
    """
    log_deviation = effects.log_deviation
    excesses = []
    for part in effects.excesses:
        n, sums = part.counts, part.sums + part.counts
        mean = (sums.sum(axis=0) + 1) / (n.sum(axis=0) + 1)
        mean = np.maximum(mean, _MIN_DEVIATION / np.exp(log_deviation))
        squares = (part.squares + 2 * sums - n) / mean**2 - 2 * sums / mean + n
        excesses.append(GroupSums.shrunk(n, sums / mean - n, squares, part.least_strength))
        log_deviation = log_deviation + np.log(mean)
    return replace(effects, log_deviation=log_deviation, excesses=tuple(excesses))


class _Members:
    """Sums a value over the rows of each group of one context column."""

    def __init__(self, codes: np.ndarray, size: int, present: np.ndarray) -> None:
        n = len(codes)
        self.codes = codes
        self._counted = present & (codes != UNSEEN)[:, None]
        self._adder = csr_array((np.ones(n), (codes, np.arange(n))), (size, n))
        self._counts = self._adder @ self._counted.astype(float)

    def add_up(self, target: np.ndarray, known: GroupSums) -> tuple[GroupSums, np.ndarray]:
        """Return the `known` sums plus these rows' `target`, and each row's leave-one-out mean."""
        counted = np.where(self._counted, target, 0.0)
        sums = known + replace(
            known, counts=self._counts, sums=self._adder @ counted, squares=self._adder @ counted**2
        )
        return sums, _mean_without(sums, self.codes, target)

    def take_out(self, target: np.ndarray, known: GroupSums) -> GroupSums:
        """Return the `known` sums less these rows' `target`. The strengths do not change."""
        counts = subtract_counts(known.counts, self._counts)
        sums = known.sums - self._adder @ np.where(self._counted, target, 0.0)
        return replace(known, counts=counts, sums=sums * (counts > 0))


def _locations(
    parts: list[_Members],
    known: list[GroupSums],
    centred: np.ndarray,
    deviation: Callable[[np.ndarray], np.ndarray],
) -> tuple[tuple[GroupSums, ...], np.ndarray]:
    """Backfit the location effects of some rows, on top of the `known` sums.

    Return each context column's sums, and each row's total leave-one-out effect. `deviation` maps
    absolute residuals to the scale that they are clipped by.
    """
    sums = list(known)
    zeros = np.zeros(centred.shape)
    left_out = [prior.means[members.codes] for prior, members in zip(known, parts, strict=True)]
    residual = centred - sum(left_out, zeros)
    for _ in range(_N_PASSES):
        for part, members in enumerate(parts):
            limit = _MAX_RESIDUAL * deviation(np.abs(centred - sum(left_out)))
            before = sums[part].means[members.codes]
            target = before + residual.clip(-limit, limit)
            sums[part], left_out[part] = members.add_up(target, known[part])
            residual += before - sums[part].means[members.codes]
    return tuple(sums), sum(left_out, zeros)


def _mean_without(sums: GroupSums, codes: np.ndarray, term: np.ndarray) -> np.ndarray:
    """Return the shrunken mean of each row's group without the row's `term`, if it is not NaN."""
    counts, totals = (table.take(codes, axis=0) for table in (sums.counts, sums.sums))
    is_counted = ~np.isnan(term) & (counts >= 1)
    return (totals - np.where(is_counted, term, 0.0)) / (counts - is_counted + sums.strength)


def _ratio(distance: np.ndarray, log_scale: np.ndarray) -> np.ndarray:
    """Return distances in units of the scale, clipped."""
    return np.minimum(distance / np.exp(log_scale), _MAX_RESIDUAL)


def _no_rows(size: int, width: int, min_strength: float) -> GroupSums:
    zeros = np.zeros((size, width))
    return GroupSums(zeros, zeros, zeros, min_strength, np.ones(width))


def _padded(sums: GroupSums, size: int) -> GroupSums:
    return sums.map(lambda table: padded(table, size))


def _replaced(all_sums: GroupSums, groups: np.ndarray, updated: GroupSums) -> GroupSums:
    """Overwrite the sums of `groups` with `updated`, and choose the strengths again.

    This changes `all_sums` in place, so pass a copy.
    """
    all_sums.counts[groups], all_sums.sums[groups] = updated.counts, updated.sums
    all_sums.squares[groups] = updated.squares
    return GroupSums.shrunk(
        all_sums.counts, all_sums.sums, all_sums.squares, all_sums.least_strength
    )


def _mean(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    return np.where(present, values, 0.0).sum(axis=0) / np.maximum(present.sum(axis=0), 1)


def _deviation(distances: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return each column's mean absolute deviation, with outliers clipped."""
    clipped = np.minimum(
        distances, _MAX_DEVIATIONS * _mean(np.minimum(distances, _MAX_DEVIATIONS), present)
    )
    return np.maximum(_mean(clipped, present), _MIN_DEVIATION)
