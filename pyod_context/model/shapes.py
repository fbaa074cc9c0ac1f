"""Find the shape of a numeric column, and fit the fields through which a model reads it.

`feature_fitting.with_shapes` calls `fit_number` for each numeric content column. The column's
`Shape` (its placeholders, signs, modes, gaps and edges) cuts the number line into `Segments`. Each
segment belongs to a *regime*, such as a placeholder, a sign, a mode, or a missing or unreadable
cell.

The regime is scored as a category, and each mode as a scaled value of its own. So a refund costs
only as much as refunds are rare in its context, and its size is still scored. Each value takes the
plain or logarithmic scale under which it is likeliest within its context.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from pyod_context.model.effects_fitting import fit_effects
from pyod_context.model.fields import (
    DIRTY_SEGMENT,
    Field,
    Regime,
    Scaled,
    Segments,
    scale,
    standard,
    winsorize,
)
from pyod_context.model.network import student_of_squares
from pyod_context.tables.columns import UNREADABLE
from pyod_context.tables.frames import Name
from pyod_context.tables.values import FLOAT32_NOISE, coarser_step

Interval = tuple[float, float]

_MIN_ROUTINE_SHARE = 0.01
"""The share of the rows that a mode, or a placeholder such as -999, needs. Anything rarer is an
outlier."""

_MIN_ROUTINE_ROWS = 10
"""The fewest rows that a mode or a placeholder value needs. In a small table, `_MIN_ROUTINE_SHARE`
alone is a row or two."""

_MAX_ATOMS = 3
"""The most placeholder values, such as -999, in a column. Each adds arithmetic to every row, and
real columns seldom have more."""

_MAX_VALLEYS = 2
"""The most gaps between modes in a column. Each adds a mode with a field of its own, and real
columns seldom have more."""

_SPIKE_RATIO = 5
"""A value is a spike if it has this many times the rows of its median neighbour. It is isolated if
its distance from the other values is this many times their spread."""

_N_NEIGHBOURS = 5
"""How many distinct values on each side a value's row count is compared with, to find a spike."""

_FLANK_SHARE = 0.025
"""The share of the rows in the window (flank) on each side of a gap between modes. The gap holds a
tenth as many."""

_MIN_VALLEY_WIDTH = 1.5
"""How many times as wide as the window of rows on either side a gap between modes must be. Two
normal modes have such a gap if they lie about seven standard deviations apart."""

_EDGE_ROWS = 20
"""How many extreme rows set the edge of a column's range, which lies as far beyond the last value
as they spread. So it is tight where the data stop abruptly, and so far out on a long tail that a
normal row seldom passes it."""

_SIGN_DENSITY_RATIO = 5
"""Zero divides a column if one sign is this many times as dense near it as the other."""

_WIDE_SIZE_RATIO = 4
"""Zero divides a column if the 90th percentile of its absolute values is this many times their
median. For a normal distribution the ratio is 2.4."""

_COMMON_SIGN_SHARE = 0.1
"""The share of the rows at which a column's rarer sign is a class of its own, even if its absolute
values do not suit their contexts."""

_LOG_UNITS = 1, 1 / 3, 1 / 10, 1 / 30, 1 / 100
"""The offsets of the logarithms that are tried, as shares of the distance from the short tail's end
to the median. Being relative, they do not depend on the column's unit or origin."""

_ROOM_BELOW = 100
"""A log transform that starts at zero turns linear this many times below a column's small values.
"""

_DEGREES_OF_FREEDOM = 5
"""The degrees of freedom of the Student's t under which plain and log scales are compared. A few
anomalies cannot sway it."""

_MIN_LOG_GAIN = 0.05
"""A logarithm must beat the plain scale by this many nats a row."""

_TIE_TOLERANCE = 0.01
"""Logarithms within this many nats a row of the best are tied, and the first is taken: the one at
zero, or else the mildest."""

_MIN_DISTINCT_VALUES = 30
"""The fewest distinct values with which a density can compare plain and log scales."""

_MAX_TIED_SHARE = 0.05
"""The largest share of equal row pairs with which a density can compare plain and log scales."""

_UNRELATED_RATIO = 1.5
"""Values are unrelated to their contexts if their errors are this many times those of others."""


@dataclass(frozen=True)
class Shape:
    """Where a column's values lie on the number line.

    Attributes
    ----------
    atoms
        A narrow interval around each placeholder: an exact value that stands for a state, such as 0
        or -999. The other values are the column's *body*.
    low, high
        The body's edges. An edge is infinite if later rows tend to pass it.
    valleys
        The nearly empty intervals between the body's modes.
    is_signed
        Whether negative values are a different kind of thing, as refunds are.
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
            atoms=tuple((atom - r, atom + r) for atom, r in zip(atoms, radii, strict=True)),
            low=-_upper_edge(-ordered[::-1], -body, is_late, slack),
            high=_upper_edge(ordered, body, is_late, slack),
            valleys=_find_valleys(ordered),
            is_signed=_is_signed(ordered, are_mirrored),
        )


@dataclass(frozen=True)
class Surroundings:
    """What the fit of one numeric column needs to know about the rest of the table.

    Attributes
    ----------
    is_late
        For each row, whether it is among the last, in time or else in the table.
    sample
        The indices of the rows on which scales are compared.
    groups, group_sizes
        Those rows' `Rows.groups`, and how many codes each of its columns has.
    """

    is_late: np.ndarray
    sample: np.ndarray
    groups: np.ndarray
    group_sizes: Sequence[int]

    def residuals(self, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return values' distances from their contexts' locations, and those contexts' scales.

        `rows` is a mask of the sample, and `values` has a row for each that it marks.
        """
        groups = self.groups[rows]
        location, log_scale = fit_effects(groups, self.group_sizes, values)(groups)
        return values - location, np.exp(log_scale)


def fit_number(
    name: Name,
    cells: np.ndarray,
    surroundings: Surroundings,
    direction: str | None,
    *,
    splits: bool,
) -> tuple[Segments, list[Field]]:
    """Return a numeric column's segments, and its fields: scaled values, and perhaps a `Regime`.

    With `splits`, each mode gets a scaled value of its own, and a placeholder gets none. Without
    it, one scaled value covers them all, as a joint density needs.
    """
    is_finite = np.abs(cells) < 1e100
    if not is_finite.any():
        return presence_segments(name), [standard(name, cells)]
    is_placeholder = partial(_is_placeholder, cells, surroundings)
    shape = Shape.of(
        cells[is_finite],
        surroundings.is_late[is_finite],
        is_placeholder,
        partial(_are_mirrored, cells, surroundings),
    )
    if direction:  # A value is then compared with its context's, whichever mode it lies in.
        shape = replace(shape, valleys=())
    cuts = [(start + end) / 2 for start, end in shape.valleys]
    if shape.is_signed:
        cuts.append(0.0)
    cuts.sort()
    segments = _segments(name, shape, cuts, direction)
    cell_segments = Segments.read([segments], cells[:, None])[:, 0]

    # Give each segment a mode, or -1 if it has no scaled value, and a regime. The first two
    # segments are those of missing and of unreadable cells.
    points = _points_inside(segments)
    modes = np.append([-1, -1], np.searchsorted(cuts, points) * splits)
    regimes = np.append([0, 1], 2 + modes[2:])
    for number, (start, end) in enumerate(shape.atoms if splits else ()):
        is_atom = np.append([False, False], (start < points) & (points <= end))
        modes[is_atom], regimes[is_atom] = -1, 3 + len(cuts) + number
    segment_rows = np.bincount(cell_segments[is_finite], minlength=len(modes))
    main = int(np.bincount(modes + 1, segment_rows)[1:].argmax())
    if direction:  # Regimes on the side that is never anomalous merge into the main one.
        is_harmless = _are_harmless(points, cells[modes[cell_segments] == main], direction)
        is_harmless = np.append([False, False], is_harmless) & (modes != main)
        modes[is_harmless], regimes[is_harmless] = -1, 2 + main

    fields: list[Field] = []
    for group in _modes_to_fit(cells, modes, cell_segments, main, shape.is_signed):
        is_present = np.isin(modes, group)
        is_absolute = len(group) > 1 and shape.is_signed
        covered = np.where(
            is_present[cell_segments], np.abs(cells) if is_absolute else cells, np.nan
        )
        field = _best_form(name, covered, surroundings) if splits else standard(name, covered)
        fields.append(replace(field, is_absolute=is_absolute, segments=(*is_present.tolist(),)))
    seen = np.unique(regimes[cell_segments])
    if len(seen) > 1:
        codes = np.where(np.isin(regimes, seen), np.searchsorted(seen, regimes) + 1, 0)
        fields.append(Regime(name, tuple(codes.tolist())))
    return segments, fields


def presence_segments(name: Name) -> Segments:
    """Return `Segments` that tell only missing and unreadable cells from the rest."""
    return Segments.between(name, [UNREADABLE], [True, False])


def period_segments(name: Name, times: np.ndarray) -> Segments:
    """Return `presence_segments` that also tell the period of training from later times.

    No later event is then taken for a training row that has the same hour and weekday.
    """
    end = float(times[np.isfinite(times)].max(initial=0))
    return Segments.between(name, [UNREADABLE, end], [True, False, False])


def routine_rows(n_rows: int) -> int:
    """Return how many of `n_rows` a value or a mode needs so as not to count as an outlier."""
    return max(round(_MIN_ROUTINE_SHARE * n_rows), _MIN_ROUTINE_ROWS)


def _find_atoms(
    values: np.ndarray, counts: np.ndarray, is_placeholder: Callable[[float], bool]
) -> list[float]:
    """Return the placeholders among the distinct `values`.

    A placeholder is common, and either isolated or a spike. A spike must also be at zero, or pass
    `is_placeholder`.
    """
    atoms = list[float]()
    for index in np.argsort(-counts, kind="stable")[: 4 * _MAX_ATOMS]:
        if counts[index] < routine_rows(counts.sum()) or len(atoms) == _MAX_ATOMS:
            break
        value = float(values[index])
        is_other = ~np.isin(values, [values[index], *atoms])
        others, other_counts = values[is_other], counts[is_other]
        if len(others) < 2:
            break
        shares = other_counts.cumsum() / other_counts.sum()
        low, high = others[np.searchsorted(shares, [0.05, 0.95])]
        is_isolated = low < high and max(low - value, value - high) > _SPIKE_RATIO * (high - low)
        nearest = np.searchsorted(others, value)
        neighbours = other_counts[max(nearest - _N_NEIGHBOURS, 0) : nearest + _N_NEIGHBOURS]
        is_spike = len(others) > 2 * _N_NEIGHBOURS and counts[index] > _SPIKE_RATIO * np.median(
            neighbours
        )
        if is_isolated or (is_spike and (value == 0 or is_placeholder(value))):
            atoms.append(value)
    return sorted(atoms)


def _upper_edge(
    ordered: np.ndarray, in_order: np.ndarray, is_late: np.ndarray, slack: float
) -> float:
    """Return the upper edge of the values, or infinity if the column keeps growing.

    `ordered` has the values sorted, and `in_order` has them in the row order of `is_late`. `slack`
    is the least distance from the highest value to the edge.
    """

    def beyond(values: np.ndarray) -> float:
        last = values[-1]
        below = values[max(np.searchsorted(values, last) - 1, 0)]
        spread = last - values[max(len(values) - _EDGE_ROWS, 0)]
        return float(last + max(spread, (last - below) / 2, slack, FLOAT32_NOISE * abs(last) / 8))

    if len(ordered) < _EDGE_ROWS or is_late.all():
        return np.inf
    early, late = in_order[~is_late], in_order[is_late]
    n_passed = np.count_nonzero(late > beyond(np.sort(early)))
    # A number that only grows is at its highest in the late rows, and will go on growing.
    is_rising = is_late.any() and np.median(late) > np.quantile(early, 0.9)
    if is_rising or n_passed > max(_MIN_ROUTINE_SHARE * is_late.sum(), 2):
        return np.inf
    return beyond(ordered)


def _find_valleys(ordered: np.ndarray) -> tuple[Interval, ...]:
    """Return the nearly empty intervals between the modes of the sorted values.

    A window of a few rows slides along the values. It is a valley if it is much wider than both of
    its flanks, which hold ten times as many rows.
    """
    n = len(ordered)
    flank = max(round(_FLANK_SHARE * n), 2 * _MIN_ROUTINE_ROWS)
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
    while len(valleys) < _MAX_VALLEYS and depths.max(initial=0) > _MIN_VALLEY_WIDTH:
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
    """Return whether the rarer sign is a class of its own, and not a tail or a few outliers.

    The density must break at zero, and the rarer sign's sizes must not be unusually small. If they
    are larger than the other sign's, they must be routine. Otherwise they must be common, or suit
    their contexts.
    """
    minority, majority = sorted((-ordered[ordered < 0], ordered[ordered > 0]), key=len)
    if len(minority) < 3 or len(np.unique(majority)) < 2 * _N_NEIGHBOURS:
        return False
    size = np.median(minority)
    share = len(minority) / len(ordered)
    n_small_minority, n_small_majority = (
        np.count_nonzero(sizes <= size) for sizes in (minority, majority)
    )
    median, upper = np.quantile(np.abs(ordered), [0.5, 0.9])
    has_break = (
        n_small_majority > _SIGN_DENSITY_RATIO * n_small_minority + _EDGE_ROWS
        or upper > _WIDE_SIZE_RATIO * median > 0
    )
    low, high = np.quantile(majority, [0.1, 0.9])
    if not has_break or size < low:
        return False
    if size > high:
        return share >= _FLANK_SHARE and len(minority) >= 2 * _MIN_ROUTINE_ROWS
    return share >= _COMMON_SIGN_SHARE or are_mirrored()


def _segments(name: Name, shape: Shape, cuts: Sequence[float], direction: str | None) -> Segments:
    """Cut the number line at each boundary of `shape`, and mark what is outside the data as odd."""
    low = -np.inf if direction == "high" else shape.low
    high = np.inf if direction == "low" else shape.high
    boundaries = np.unique([low, high, *cuts, *np.ravel(shape.atoms), *np.ravel(shape.valleys)])
    edges = [UNREADABLE, *boundaries[np.isfinite(boundaries)].tolist()]
    points = _points_inside(Segments.between(name, edges, [False] * (len(edges) + 1)))

    def are_within(intervals: Sequence[tuple[float, float]]) -> np.ndarray:
        return sum(((a < points) & (points <= b) for a, b in intervals), np.zeros(len(points))) > 0

    is_odd = (~are_within([(low, high)]) | are_within(shape.valleys)) & ~are_within(shape.atoms)
    return Segments.between(name, edges, [True, *is_odd.tolist()])


def _points_inside(segments: Segments) -> np.ndarray:
    """Return a value of each segment after the `DIRTY_SEGMENT`. Each includes its upper edge."""
    return np.append(segments.edges[DIRTY_SEGMENT:], np.finfo(float).max)


def _are_harmless(points: np.ndarray, main: np.ndarray, direction: str) -> np.ndarray:
    """Return which points lie on the side of the main mode that `direction` does not flag."""
    return points < np.median(main) if direction == "high" else points > np.median(main)


def _modes_to_fit(
    cells: np.ndarray, modes: np.ndarray, cell_segments: np.ndarray, main: int, is_signed: bool
) -> list[list[int]]:
    """Return the modes that each scaled value covers, with the `main` mode first.

    A mode joins the main one if it has few rows, or has the opposite sign and similar sizes. So
    refunds can share the field of purchases, by their absolute value.
    """
    groups = [[main]]
    main_values = cells[modes[cell_segments] == main]
    low, high = np.quantile(np.abs(main_values), [0.1, 0.9], method="nearest")
    for mode in np.setdiff1d(modes, [-1, main]).tolist():
        values = cells[modes[cell_segments] == mode]
        middle = np.median(values) if len(values) else 0.0
        is_mirrored = (
            is_signed and middle * np.median(main_values) < 0 and low <= abs(middle) <= high
        )
        if is_mirrored or len(values) < routine_rows(len(cells)):
            groups[0].append(mode)
        else:
            groups.append([mode])
    return groups


def _best_form(name: Name, cells: np.ndarray, surroundings: Surroundings) -> Scaled:
    """Return the plain or logarithmic scale under which cells are likeliest in their contexts."""
    is_known = np.abs(cells[surroundings.sample]) < 1e100
    numbers = cells[surroundings.sample][is_known]
    counts = np.unique(numbers, return_counts=True)[1]
    if len(counts) < _MIN_DISTINCT_VALUES or counts @ counts > _MAX_TIED_SHARE * len(numbers) ** 2:
        return standard(name, cells)
    numbers = winsorize(numbers)
    forms = [standard(name, cells, may_take_logs=False)]
    forms += [_standardised(form, numbers) for form in _logarithms(name, numbers)]
    values = Scaled.read(forms, np.repeat(numbers[:, None], len(forms), axis=1))
    residuals, scales = surroundings.residuals(is_known, values)
    origins, units, spreads = np.array([(f.origin, f.unit, f.spread) for f in forms]).T
    # With the Jacobian dx / d(value), each likelihood is one of the original numbers.
    jacobians = spreads * (np.abs(units) + np.abs(numbers[:, None] - origins))
    surprises = student_of_squares((residuals / scales) ** 2, _DEGREES_OF_FREEDOM, 1)
    losses = (surprises + np.log(scales * jacobians)).mean(axis=0)
    if losses[0] < losses.min() + _MIN_LOG_GAIN:
        return forms[0]
    return forms[int(np.argmax(losses < losses.min() + _TIE_TOLERANCE))]


def _logarithms(name: Name, numbers: np.ndarray) -> list[Scaled]:
    """Return logarithms that start at zero, or just beyond the short tail of skewed numbers."""
    low, lower, median, upper, high = np.quantile(numbers, [0.001, 0.1, 0.5, 0.9, 0.999])
    end = low if upper - median >= median - lower else high
    if end == median:
        return []
    forms = [Scaled(name, float(end), float(abs(median - end) * offset)) for offset in _LOG_UNITS]
    if end * (median - end) > 0:  # Zero lies beyond the short tail.
        forms.insert(0, Scaled(name, 0.0, float(abs(end) / _ROOM_BELOW)))
    return forms


def _standardised(form: Scaled, numbers: np.ndarray) -> Scaled:
    logarithms = scale(form, numbers)
    return replace(form, centre=float(logarithms.mean()), spread=float(logarithms.std()))


def _is_placeholder(cells: np.ndarray, surroundings: Surroundings, value: float) -> bool:
    """Return whether `value` suits its rows' contexts much less than nearby values suit theirs."""
    numbers = cells[surroundings.sample]
    has_value = numbers == value
    is_other = np.isfinite(numbers) & (numbers != value)
    if not (has_value.any() and is_other.any()):
        return False
    ranks, errors = _rank_errors(numbers, is_other, surroundings)
    distances = np.abs(ranks - ranks[has_value][0])
    is_near = is_other & (distances <= np.quantile(distances[is_other], 0.05))
    return bool(errors[has_value].mean() > _UNRELATED_RATIO * errors[is_near].mean())


def _are_mirrored(cells: np.ndarray, surroundings: Surroundings) -> bool:
    """Return whether the rarer sign's sizes suit their contexts about as well as the others do."""
    numbers = cells[surroundings.sample]
    is_negative = np.isfinite(numbers) & (numbers < 0)
    is_positive = np.isfinite(numbers) & (numbers > 0)
    is_minority, is_majority = sorted((is_negative, is_positive), key=np.sum)
    if not is_minority.any():
        return True
    errors = _rank_errors(np.abs(numbers), is_majority, surroundings)[1]
    return bool(errors[is_minority].mean() < _UNRELATED_RATIO * errors[is_majority].mean())


def _rank_errors(
    numbers: np.ndarray, is_ordinary: np.ndarray, surroundings: Surroundings
) -> tuple[np.ndarray, np.ndarray]:
    """Return each number's quantile among the ordinary rows, and its error.

    The error is the distance from the mean quantile of the ordinary rows in the same context.
    """
    ranks = np.searchsorted(np.sort(numbers[is_ordinary]), numbers) / is_ordinary.sum()
    ordinary = np.where(is_ordinary, ranks, np.nan)[:, None]
    expected = fit_effects(surroundings.groups, surroundings.group_sizes, ordinary)(
        surroundings.groups
    ).location
    return ranks, np.abs(ranks - expected[..., 0])
