"""Find the shape of a column of numbers: its placeholders, signs, modes, gaps and edges.

`numbers.py` turns a shape into the fields that a model reads.

Fit the fields through which a default detector reads a column of numbers.

The column's `Shape` cuts the number line into segments. Each belongs to a *regime*: a placeholder,
a sign, a mode, a gap or a dirty cell. The regime becomes a category, and each mode a scaled value
of its own, in the form that suits its rows best within their contexts.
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


_OFFSETS = 1, 1 / 3, 1 / 10, 1 / 30, 1 / 100
"""A logarithm's origin is tried so far below the low values, in shares of their distance from the
median. So the choice does not depend on a column's unit or offset."""

_ROOM_BELOW = 100
"""A logarithm turns linear at this fraction of the low values' distance from its origin."""

_DEGREES, _LEAST_GAIN, _TIE = 5, 0.05, 0.01
"""Forms are compared under Student's t with so many degrees of freedom, which a few anomalies
cannot sway. Another form must beat the plain one by so many nats a row. Of logarithms that tie,
the mildest is taken."""

_LEAST_VALUES, _MOST_TIED = 30, 0.05
"""With fewer distinct values, or if two rows tie more often, a density cannot judge a form."""

_UNRELATED = 1.5
"""Values are unrelated to their contexts if they miss them so many times as far as others do."""


@dataclass(frozen=True)
class Surroundings:
    """What the fit of a number knows of the other columns.

    Attributes
    ----------
    is_late
        For each row, whether it is among the last, in time or else in the table.
    sample
        The indices of the rows on which forms are compared.
    groups, group_sizes
        Those rows' codes in the context's categories, and how many codes each category has.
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
    name: Name, cells: np.ndarray, around: Surroundings, direction: str | None, *, splits: bool
) -> tuple[Segments, list[Field]]:
    """Return a column's segments, and its fields.

    Unless it `splits`, one scaled value covers all regimes, as a joint density needs.
    """
    is_finite = np.abs(cells) < 1e100
    if not is_finite.any():
        return presence_segments(name), [standard(name, cells)]
    is_placeholder = partial(_is_placeholder, cells, around)
    shape = Shape.of(
        cells[is_finite],
        around.is_late[is_finite],
        is_placeholder,
        partial(_are_mirrored, cells, around),
    )
    if direction:  # A value is then compared with its context's, whichever mode it lies in.
        shape = replace(shape, valleys=())
    cuts = sorted([(start + end) / 2 for start, end in shape.valleys] + [0.0] * shape.is_signed)
    segments = _segments(name, shape, cuts, direction)
    found = Segments.read([segments], cells[:, None])[:, 0]

    # For each segment: its mode, or -1; and its regime. The first two are the gap and the dirt.
    inner = _points_inside(segments)
    modes = np.append([-1, -1], np.searchsorted(cuts, inner) * splits)
    regimes = np.append([0, 1], 2 + modes[2:])
    for number, (start, end) in enumerate(shape.atoms if splits else ()):
        is_atom = np.append([False, False], (start < inner) & (inner <= end))
        modes[is_atom], regimes[is_atom] = -1, 3 + len(cuts) + number
    rows = np.bincount(found[is_finite], minlength=len(modes))
    main = int(np.bincount(modes + 1, rows)[1:].argmax())
    if direction:
        is_harmless = _are_harmless(inner, cells[modes[found] == main], direction)
        is_harmless = np.append([False, False], is_harmless) & (modes != main)
        modes[is_harmless], regimes[is_harmless] = -1, 2 + main

    fields: list[Field] = []
    for group in _modes_to_fit(cells, modes, found, main, shape.is_signed):
        is_present = np.isin(modes, group)
        is_absolute = len(group) > 1 and shape.is_signed
        own = np.where(is_present[found], np.abs(cells) if is_absolute else cells, np.nan)
        field = _best_form(name, own, around) if splits else standard(name, own)
        fields.append(replace(field, is_absolute=is_absolute, segments=(*is_present.tolist(),)))
    seen = np.unique(regimes[found])
    if len(seen) > 1:
        codes = np.where(np.isin(regimes, seen), np.searchsorted(seen, regimes) + 1, 0)
        fields.append(Regime(name, tuple(codes.tolist())))
    return segments, fields


def presence_segments(name: Name) -> Segments:
    """Return segments that tell only missing and unreadable cells from the rest."""
    return Segments.between(name, [UNREADABLE], [True, False])


def _segments(name: Name, shape: Shape, cuts: Sequence[float], direction: str | None) -> Segments:
    """Cut the line at every feature of a shape, and mark what lies outside the data as odd."""
    low = -np.inf if direction == "high" else shape.low
    high = np.inf if direction == "low" else shape.high
    features = np.unique([low, high, *cuts, *np.ravel(shape.atoms), *np.ravel(shape.valleys)])
    edges = [UNREADABLE, *features[np.isfinite(features)].tolist()]
    inner = _points_inside(Segments.between(name, edges, [False] * (len(edges) + 1)))

    def are_within(intervals: Sequence[tuple[float, float]]) -> np.ndarray:
        return sum(((a < inner) & (inner <= b) for a, b in intervals), np.zeros(len(inner))) > 0

    is_odd = (~are_within([(low, high)]) | are_within(shape.valleys)) & ~are_within(shape.atoms)
    return Segments.between(name, edges, [True, *is_odd.tolist()])


def _points_inside(segments: Segments) -> np.ndarray:
    """Return a value of each segment after the `DIRTY_SEGMENT`. Each includes its upper edge."""
    return np.append(segments.edges[DIRTY_SEGMENT:], np.finfo(float).max)


def _are_harmless(points: np.ndarray, main: np.ndarray, direction: str) -> np.ndarray:
    return points < np.median(main) if direction == "high" else points > np.median(main)


def _modes_to_fit(
    cells: np.ndarray, modes: np.ndarray, found: np.ndarray, main: int, is_signed: bool
) -> list[list[int]]:
    """Return the modes that each scaled value covers, the `main` one first.

    Refunds share the value of purchases, by their size, if they are few or about as large.
    """
    groups, own = [[main]], cells[modes[found] == main]
    low, high = np.quantile(np.abs(own), [0.1, 0.9], method="nearest")
    for mode in np.setdiff1d(modes, [-1, main]).tolist():
        values = cells[modes[found] == mode]
        middle = np.median(values) if len(values) else 0.0
        is_mirrored = is_signed and middle * np.median(own) < 0 and low <= abs(middle) <= high
        if is_mirrored or len(values) < routine_rows(len(cells)):
            groups[0].append(mode)
        else:
            groups.append([mode])
    return groups


def _best_form(name: Name, cells: np.ndarray, around: Surroundings) -> Scaled:
    """Return the plain or logarithmic scale under which cells are likeliest in their contexts."""
    is_known = np.abs(cells[around.sample]) < 1e100
    numbers = cells[around.sample][is_known]
    counts = np.unique(numbers, return_counts=True)[1]
    if len(counts) < _LEAST_VALUES or counts @ counts > _MOST_TIED * len(numbers) ** 2:
        return standard(name, cells)
    numbers = winsorize(numbers)
    forms = [standard(name, cells, may_take_logs=False), *_logarithms(name, numbers)]
    forms = [_standardised(form, numbers) if place else form for place, form in enumerate(forms)]
    values = Scaled.read(forms, np.repeat(numbers[:, None], len(forms), axis=1))
    residuals, scales = around.residuals(is_known, values)
    origins, units, spreads = np.array([(f.origin, f.unit, f.spread) for f in forms]).T
    stretches = spreads * (np.abs(units) + np.abs(numbers[:, None] - origins))
    surprises = student_of_squares((residuals / scales) ** 2, _DEGREES, 1) + np.log(
        scales * stretches
    )
    losses = surprises.mean(axis=0)
    if losses[0] < losses.min() + _LEAST_GAIN:
        return forms[0]
    return forms[int(np.argmax(losses < losses.min() + _TIE))]


def _logarithms(name: Name, numbers: np.ndarray) -> list[Scaled]:
    """Return logarithms that start at zero, or just beyond the short tail of skewed numbers."""
    low, lower, median, upper, high = np.quantile(numbers, [0.001, 0.1, 0.5, 0.9, 0.999])
    end = low if upper - median >= median - lower else high
    forms = [Scaled(name, float(end), float(abs(median - end) * offset)) for offset in _OFFSETS]
    at_zero = [Scaled(name, 0.0, float(abs(end) / _ROOM_BELOW))] * bool(end * (median - end) > 0)
    return [*at_zero, *forms] * bool(end != median)


def _standardised(form: Scaled, numbers: np.ndarray) -> Scaled:
    logarithms = scale(form, numbers)
    return replace(form, centre=float(logarithms.mean()), spread=float(logarithms.std()))


def _is_placeholder(cells: np.ndarray, around: Surroundings, value: float) -> bool:
    """Whether the rows that have a value come from contexts in which its neighbours are unusual."""
    numbers = cells[around.sample]
    is_own, is_other = numbers == value, np.isfinite(numbers) & (numbers != value)
    if not (is_own.any() and is_other.any()):
        return False
    ranks, misses = _rank_misses(numbers, is_other, around)
    distances = np.abs(ranks - ranks[is_own][0])
    is_near = is_other & (distances <= np.quantile(distances[is_other], 0.05))
    return bool(misses[is_own].mean() > _UNRELATED * misses[is_near].mean())


def _are_mirrored(cells: np.ndarray, around: Surroundings) -> bool:
    """Whether the sizes of the rarer sign suit their contexts about as well as the others do."""
    numbers = cells[around.sample]
    is_fewer, is_more = sorted(
        (np.isfinite(numbers) & own for own in (numbers < 0, numbers > 0)), key=np.sum
    )
    if not is_fewer.any():
        return True
    misses = _rank_misses(np.abs(numbers), is_more, around)[1]
    return bool(misses[is_fewer].mean() < _UNRELATED * misses[is_more].mean())


def _rank_misses(
    numbers: np.ndarray, is_ordinary: np.ndarray, around: Surroundings
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample's ranks among its ordinary rows, and how far each is from its context's."""
    ranks = np.searchsorted(np.sort(numbers[is_ordinary]), numbers) / is_ordinary.sum()
    ordinary = np.where(is_ordinary, ranks, np.nan)[:, None]
    expected = fit_effects(around.groups, around.group_sizes, ordinary)(around.groups).location
    return ranks, np.abs(ranks - expected[..., 0])
