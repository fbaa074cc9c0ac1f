"""Find the shape of a column of numbers: its placeholders, signs, modes, gaps and edges.

`numbers.py` turns a shape into the fields that a model reads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyod_context.table.rounding import FLOAT32_NOISE, coarser_step

_ROUTINE_SHARE, _ROUTINE_ROWS = 0.01, 10
"""A placeholder or a mode needs this share of the rows, and so many. A rarer one is an outlier."""

_MOST_ATOMS, _MOST_VALLEYS = 3, 2
"""Each costs every row some arithmetic, and real columns seldom have more."""

_SPIKE, _NEIGHBOURS = 5, 5
"""A value is a spike if it has five times the rows of a typical one of its nearest neighbours. It
is isolated if it lies five times as far from the other values as those spread."""

_FLANK_SHARE, _VALLEY_WIDTH = 0.025, 1.5
"""A valley holds a tenth as many rows as each flank, and is wider than either by this factor. Two
normal modes have one if they lie about seven deviations apart."""

_EDGE_ROWS = 20
"""An edge lies as far again beyond the last value as the last so many rows spread. So it is tight
where the data stop abruptly, and so far out on a long tail that a normal row seldom passes it."""

_SIGN_JUMP, _WIDE_SIZES = 5, 4
"""Zero divides a column if one sign is five times as dense near it as the other, or if the sizes
are so uneven that their 90th percentile is four times their median. For a normal it is 2.4."""

_COMMON_SIGN = 0.1
"""A sign that this share of the rows have is a kind of its own, whatever its sizes are."""

Interval = tuple[float, float]


@dataclass(frozen=True)
class Shape:
    """Where a column's values lie.

    Attributes
    ----------
    atoms
        A narrow interval around each exact value that stands for a state, such as 0 or -999. The
        other values are the column's *body*.
    low, high
        The body's edges. One is infinite if later rows tend to pass it.
    valleys
        The nearly empty intervals between the body's modes.
    is_signed
        Whether negative values are another kind of thing, as refunds are.
    """

    atoms: tuple[Interval, ...]
    low: float
    high: float
    valleys: tuple[Interval, ...]
    is_signed: bool

    @classmethod
    def of(
        cls,
        numbers: np.ndarray,
        is_late: np.ndarray,
        is_placeholder: Callable[[float], bool],
        are_mirrored: Callable[[], bool],
    ) -> Self:
        """Find the shape of some finite numbers.

        `is_late` marks the rows that came last. `is_placeholder` says whether a value with many
        rows stands for a state, and is not just a popular amount. `are_mirrored` says whether the
        rarer sign's sizes suit their contexts, as those of refunds do.
        """
        values, counts = np.unique(numbers, return_counts=True)
        atoms = _find_atoms(values, counts, is_placeholder)
        is_body = ~np.isin(numbers, atoms)
        body, is_late = numbers[is_body], is_late[is_body]
        ordered = np.sort(body)
        low_quartile, median, high_quartile = np.quantile(ordered, [0.25, 0.5, 0.75])
        # Another export may round the values, or hold them as float32.
        rounding = coarser_step(ordered[:: len(ordered) // 1_000 + 1], median)
        spread = (high_quartile - low_quartile) or np.ptp(ordered) or abs(median) or 1.0
        slack = max(rounding, 100 * FLOAT32_NOISE * spread)
        radii = [
            max(100 * FLOAT32_NOISE * spread, 10 * FLOAT32_NOISE * abs(a - median)) for a in atoms
        ]
        return cls(
            tuple((atom - r, atom + r) for atom, r in zip(atoms, radii, strict=True)),
            -_edge(-ordered[::-1], -body, is_late, slack),
            _edge(ordered, body, is_late, slack),
            _find_valleys(ordered),
            _is_signed(ordered, are_mirrored),
        )


def routine_rows(n_rows: int) -> int:
    """Return how many of a column's rows make a value or a mode routine."""
    return max(round(_ROUTINE_SHARE * n_rows), _ROUTINE_ROWS)


def _find_atoms(
    values: np.ndarray, counts: np.ndarray, is_placeholder: Callable[[float], bool]
) -> list[float]:
    """Return the common values that are isolated, or are spikes at zero or at a placeholder."""
    atoms = list[float]()
    for place in np.argsort(-counts, kind="stable")[: 4 * _MOST_ATOMS]:
        if counts[place] < routine_rows(counts.sum()) or len(atoms) == _MOST_ATOMS:
            break
        value, is_other = float(values[place]), ~np.isin(values, [values[place], *atoms])
        others, other_counts = values[is_other], counts[is_other]
        if len(others) < 2:
            break
        shares = other_counts.cumsum() / other_counts.sum()
        low, high = others[np.searchsorted(shares, [0.05, 0.95])]
        is_isolated = low < high and max(low - value, value - high) > _SPIKE * (high - low)
        nearest = np.searchsorted(others, value)
        neighbours = other_counts[max(nearest - _NEIGHBOURS, 0) : nearest + _NEIGHBOURS]
        is_spike = len(others) > 2 * _NEIGHBOURS and counts[place] > _SPIKE * np.median(neighbours)
        if is_isolated or (is_spike and (value == 0 or is_placeholder(value))):
            atoms.append(value)
    return sorted(atoms)


def _edge(ordered: np.ndarray, in_order: np.ndarray, is_late: np.ndarray, slack: float) -> float:
    """Return the upper edge of sorted values, or infinity if late rows passed the earlier one."""

    def beyond(values: np.ndarray) -> float:
        last = values[-1]
        below = values[max(np.searchsorted(values, last) - 1, 0)]
        spread = last - values[max(len(values) - _EDGE_ROWS, 0)]
        return float(last + max(spread, (last - below) / 2, slack, FLOAT32_NOISE * abs(last) / 8))

    if len(ordered) < _EDGE_ROWS or is_late.all():
        return np.inf
    n_passed = np.count_nonzero(in_order[is_late] > beyond(np.sort(in_order[~is_late])))
    # A number that only grows is at its highest in the late rows, and will go on.
    is_rising = is_late.any() and np.median(in_order[is_late]) > np.quantile(
        in_order[~is_late], 0.9
    )
    return (
        np.inf
        if is_rising or n_passed > max(_ROUTINE_SHARE * is_late.sum(), 2)
        else beyond(ordered)
    )


def _find_valleys(ordered: np.ndarray) -> tuple[Interval, ...]:
    """Return the emptiest intervals that have a routine share of the sorted values on each side."""
    n = len(ordered)
    flank = max(round(_FLANK_SHARE * n), 2 * _ROUTINE_ROWS)
    inside = flank // 10 + 1
    starts = np.arange(flank, n - flank - inside, max(inside // 4, 1))
    values, counts = np.unique(ordered, return_counts=True)
    left, right = ordered[starts], ordered[starts + inside]
    # Where values repeat, a flank takes in three more of them, or each step would be a valley.
    further_left = values[np.maximum(np.searchsorted(values, left) - 3, 0)]
    further_right = values[np.minimum(np.searchsorted(values, right) + 3, len(values) - 1)]
    left_flank = left - np.minimum(ordered[starts - flank], further_left)
    right_flank = np.maximum(ordered[starts + inside + flank], further_right) - right
    steps = np.diff(values[counts >= inside])
    usual_step = np.median(steps) if len(steps) > 2 else 0.0
    flanks = np.maximum(left_flank, right_flank).clip(min=2 * usual_step)
    depths = np.divide(right - left, flanks, out=np.zeros(len(starts)), where=flanks > 0)
    valleys = list[Interval]()
    while len(valleys) < _MOST_VALLEYS and depths.max(initial=0) > _VALLEY_WIDTH:
        best = int(depths.argmax())
        # The valley is the widest empty stretch there, less some room for each mode's tail.
        window = ordered[starts[best] : starts[best] + inside + 1]
        start, end = window[np.diff(window).argmax() :][:2]
        room = (end - start) / 3
        valleys.append(
            (start + min(2 * left_flank[best], room), end - min(2 * right_flank[best], room))
        )
        depths[np.abs(starts - starts[best]) <= flank] = 0
    return tuple((float(start), float(end)) for start, end in sorted(valleys))


def _is_signed(ordered: np.ndarray, are_mirrored: Callable[[], bool]) -> bool:
    """Whether the rarer sign is a kind of its own, and not a tail or a few outliers.

    Its sizes must mirror the others', unless it is common, or they are larger and routine.
    """
    fewer, more = sorted((-ordered[ordered < 0], ordered[ordered > 0]), key=len)
    if len(fewer) < 3 or len(np.unique(more)) < 2 * _NEIGHBOURS:
        return False
    size, share = np.median(fewer), len(fewer) / len(ordered)
    n_fewer, n_more = (np.count_nonzero(sizes <= size) for sizes in (fewer, more))
    median, upper = np.quantile(np.abs(ordered), [0.5, 0.9])
    has_break = n_more > _SIGN_JUMP * n_fewer + _EDGE_ROWS or upper > _WIDE_SIZES * median > 0
    low, high = np.quantile(more, [0.1, 0.9])
    if not has_break or size < low:
        return False
    is_routine = share >= _FLANK_SHARE and len(fewer) >= 2 * _ROUTINE_ROWS
    return bool(is_routine if size > high else share >= _COMMON_SIGN or are_mirrored())
