"""The ways in which a column becomes a model's input: as a code, or as a scaled value.

Each kind's `read` takes several fields and their columns at once, which keeps a graph small.

Fit the field through which a model sees a column of numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np

from pyod_context.export.arrays import Array, look_up_each, search_each
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNREADABLE, UNSEEN
from pyod_context.tables.frames import Name
from pyod_context.tables.values import FLOAT32_NOISE, coarser_step

FARTHEST = 1e4
"""The largest scaled value, which infinity gets. Its square is still well within float32."""

MISSING_SEGMENT, DIRTY_SEGMENT = 0, 1
"""The codes that `Segments` gives a missing cell and an unreadable one."""

_HUGE, _LATEST = 1e150, 1e15
"""Numbers and seconds are clipped here first, so that nothing overflows."""

_LARGEST_LOG = 50.0
"""e^50 is beyond any real value, and its square is finite."""


@stored("lookup")
@dataclass(frozen=True)
class Lookup:
    """A category's own code. `ordinals` holds each code's number, if all values are numbers."""

    name: Name
    size: int
    ordinals: tuple[float, ...] = ()

    @classmethod
    def read(cls, fields: Sequence[Self], codes: Array) -> Array:
        return codes.astype(np.int64)


@stored("clock")
@dataclass(frozen=True)
class Clock:
    """The step of a cycle that a time falls in. Missing times get the last code."""

    name: Name
    unit: str
    step_seconds: int
    steps: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.steps, "missing")

    @property
    def size(self) -> int:
        return len(self.steps) + 2

    @classmethod
    def read(cls, fields: Sequence[Self], seconds: Array) -> Array:
        step_seconds, n_steps = np.array([(f.step_seconds, len(f.steps)) for f in fields]).T
        place = turn_of(seconds, step_seconds, n_steps)
        is_missing = np.isnan(seconds) | (seconds == UNREADABLE)
        return np.where(is_missing, n_steps, place).astype(np.int64) + 1


@stored("binned")
@dataclass(frozen=True)
class Binned:
    """A number's bin: `codes[i]` if it exceeds i of the edges."""

    name: Name
    edges: tuple[float, ...]
    codes: tuple[int, ...]
    missing: int

    @property
    def size(self) -> int:
        return max(*self.codes, self.missing) + 1

    @property
    def labels(self) -> tuple[str, ...]:
        bounds = pairwise((-np.inf, *self.edges, np.inf))
        spans = (
            f"({low:.12g}, {high:.12g}]"
            for (low, high), code in zip(bounds, self.codes, strict=True)
            if code
        )
        return (*spans, "missing")

    @classmethod
    def read(cls, fields: Sequence[Self], numbers: Array) -> Array:
        exceeded = search_each([np.array(field.edges) for field in fields], numbers, "left")
        codes = look_up_each([np.array(field.codes, np.int64) for field in fields], exceeded)
        return np.where(np.isnan(numbers), [field.missing for field in fields], codes)


@stored("segments")
@dataclass(frozen=True)
class Segments(Binned):
    """Which stretch of the number line a cell lies in. Other fields of its column depend on that.

    `is_odd` says for each code whether such a cell is a finding in itself: it is unreadable, or
    lies in a gap between modes, or past an edge of the data.
    """

    is_odd: tuple[bool, ...]

    @classmethod
    def between(cls, name: Name, edges: Sequence[float], is_odd: Sequence[bool]) -> Self:
        """The first edge is `UNREADABLE`, and `is_odd` has an entry for each stretch."""
        codes = range(DIRTY_SEGMENT, DIRTY_SEGMENT + len(edges) + 1)
        return cls(name, tuple(edges), tuple(codes), MISSING_SEGMENT, (False, *is_odd))


@stored("regime")
@dataclass(frozen=True)
class Regime:
    """A number's kind as a category, such as a refund, a placeholder or a gap.

    `codes` has the code of each of its column's `Segments`.
    """

    name: Name
    codes: tuple[int, ...]

    @property
    def size(self) -> int:
        return max(self.codes) + 1

    @classmethod
    def read(cls, fields: Sequence[Self], segments: Array) -> Array:
        return look_up_each([np.array(field.codes, np.int64) for field in fields], segments)


@stored("scaled")
@dataclass(frozen=True)
class Scaled:
    """A number as (slog((x - origin) / unit) - centre) / spread, with slog(u) = ±log(1 + |u|).

    Within a `unit` of the `origin` that is linear, and beyond it logarithmic.

    Attributes
    ----------
    is_absolute
        Whether x is the cell's size, without its sign.
    segments
        For each of its column's `Segments`, whether this field covers it. Elsewhere it is missing.
        Without any, it covers the whole column.
    """

    name: Name
    origin: float
    unit: float
    centre: float = 0.0
    spread: float = 1.0
    is_absolute: bool = False
    segments: tuple[bool, ...] = ()

    @classmethod
    def read(cls, fields: Sequence[Self], numbers: Array) -> Array:
        centre, spread = np.array([(field.centre, field.spread) for field in fields]).T
        values = (cls.logarithms(fields, numbers) - centre) / spread
        # Runtimes differ in what they make of a NaN on the way.
        return np.where(np.isnan(numbers), np.nan, values.clip(-FARTHEST, FARTHEST))

    @classmethod
    def logarithms(cls, fields: Sequence[Self], numbers: Array) -> Array:
        """Return slog((x - origin) / unit) for each field's column."""
        origin, unit = np.array([(field.origin, field.unit) for field in fields]).T
        is_absolute = np.array([field.is_absolute for field in fields])
        if is_absolute.any():
            numbers = np.where(is_absolute, np.abs(numbers), numbers)
        return signed_log(numbers, origin, unit)


Discrete: TypeAlias = Lookup | Clock | Binned | Regime
Field: TypeAlias = Discrete | Scaled


def signed_log(numbers: Array, origin: np.ndarray, unit: np.ndarray) -> Array:
    """Return sign(u) log(1 + |u|), where u = (numbers - origin) / unit. The result is finite."""
    units = (numbers.clip(-_HUGE, _HUGE) - origin) / unit
    return np.sign(units) * np.log1p(np.abs(units))


def in_units(values: Array, centre: float | np.ndarray, spread: float | np.ndarray) -> Array:
    """Scaled values back on a linear scale: (x - origin) / unit."""
    squashed = values * spread + centre
    return np.sign(squashed) * np.expm1(np.minimum(np.abs(squashed), _LARGEST_LOG))


def turn_of(seconds: Array, length: float | np.ndarray, n_steps: int | np.ndarray) -> Array:
    """Which step of a cycle each time falls in, from 0, as a float."""
    step = np.floor(seconds.clip(-_LATEST, _LATEST) / length)
    # With half a step more, a GPU's inexact division cannot fall short of a whole cycle.
    return step - np.floor((step + 0.5) / n_steps) * n_steps


NumberField: TypeAlias = Callable[[Name, np.ndarray], Scaled | Binned]
"""How a detector wants its numbers: from a column's name and training values to a field."""

_ROWS_TO_SCALE = 100_000
"""Enough to place the limits of winsorizing, which clips one row in a thousand."""

_WINSORIZED = (0.001, 0.999)
"""Values beyond these quantiles are clipped, so that a few wild ones set no scale."""

_VAST, _MOST_WILD_ONE_IN = 10, 20
"""A gap this many times as wide as the values below it is too wide even for a log-normal's tail.
At most one value and one row in twenty can lie beyond it, or they are a mode of their own."""

_LINEAR_DEVIATIONS = 10
"""A column stays nearly linear this far out, which keeps the shape of ordinary values."""

_SKEWED, _WIDE_RATIO = 2.0, 30
"""A log suits a column more skewed than an exponential, or whose values span this ratio."""

_ROOM_BELOW, _ROOM_FOR_ZEROS = 100, 3
"""How many times smaller than its small values a logarithmic column turns linear. Far down, tiny
amounts stand out. If the column holds zeros, they must stay near the rest."""

_FLAT_UNITS, _FLAT_SPREAD = 30, 0.3
"""Where nearly all values are equal, these put the farthest of the others at about 11."""

_STEPS_IN_A_DEVIATION = 30
"""Rounding by so small a step stays within the least width of any density."""


def standard(name: Name, numbers: np.ndarray, *, may_take_logs: bool = True) -> Scaled:
    """Zero mean and unit variance, on a log scale if that makes the column far less skewed."""
    finite = _finite(numbers)
    finite = finite[:: max(1, len(finite) // _ROWS_TO_SCALE)]
    clipped, median = winsorize(finite), float(np.median(finite))
    if not np.ptp(clipped):
        unit = float(np.ptp(finite)) / _FLAT_UNITS or _tiny(median)
        return Scaled(name, median, unit, spread=_FLAT_SPREAD)
    least = _least_deviation(clipped, median)
    linear = Scaled(name, median, _LINEAR_DEVIATIONS * max(float(clipped.std()), least))
    field = (may_take_logs and clipped.std() > least and _logarithmic(name, clipped)) or linear
    squashed = scale(field, clipped)
    spread = max(float(squashed.std()), least / linear.unit)
    return replace(field, centre=float(squashed.mean()), spread=spread)


def unit_range(name: Name, numbers: np.ndarray) -> Scaled:
    """The training range mapped onto [0, 1], linearly to one part in a million."""
    finite = _finite(numbers)
    low, width = float(finite.min()), float(np.ptp(finite))
    return Scaled(
        name, low, (width or _tiny(low)) / FLOAT32_NOISE, spread=float(np.log1p(FLOAT32_NOISE))
    )


def range_without_sentinels(name: Name, numbers: np.ndarray) -> Scaled:
    """The same, but that a few wild values do not squash the others."""
    return unit_range(name, clip_sentinels(_finite(numbers)))


def quantile_bins(name: Name, numbers: np.ndarray, n_bins: int, *, closed: bool) -> Binned:
    """With `closed`, numbers beyond the training range are unseen and missing is a value."""
    finite = np.sort(_finite(numbers))
    values = np.unique(finite)
    if len(values) > n_bins:
        lower = np.unique(finite[np.arange(1, n_bins) * len(finite) // n_bins - 1])
        lower = lower[lower < values[-1]]
    else:
        lower = values[:-1]
    # Halfway to the next value, so that rounding never moves a common value across an edge.
    edges = (lower / 2 + values[np.searchsorted(values, lower) + 1] / 2).tolist()
    codes = range(1, len(edges) + 2)
    if not closed:
        return Binned(name, tuple(edges), tuple(codes), UNSEEN)
    slack = FLOAT32_NOISE * (values[-1] - values[0] or abs(values[0]) or 1)
    bounded = (float(values[0] - slack), *edges, float(values[-1] + slack))
    missing = len(codes) + 1 if np.isnan(numbers).any() else UNSEEN
    return Binned(name, bounded, (UNSEEN, *codes, UNSEEN), missing)


def scale(field: Scaled, numbers: np.ndarray) -> np.ndarray:
    return Scaled.read([field], numbers)


def winsorize(numbers: np.ndarray) -> np.ndarray:
    return clip_sentinels(numbers.clip(*np.quantile(numbers, _WINSORIZED, method="nearest")))


def clip_sentinels(numbers: np.ndarray) -> np.ndarray:
    """Clip the few values, such as a 999999 for "unknown", that lie beyond a vast gap."""
    values, counts = np.unique(numbers, return_counts=True)
    return numbers.clip(-_last_real(-values[::-1], counts[::-1]), _last_real(values, counts))


def _last_real(values: np.ndarray, counts: np.ndarray) -> float:
    """Of sorted distinct values, the highest that is not beyond a vast gap."""
    rows_beyond = counts.sum() - counts.cumsum()
    top = values[rows_beyond <= max(1, counts.sum() // _MOST_WILD_ONE_IN)]
    top = top[-max(2, len(values) // _MOST_WILD_ONE_IN + 1) :]
    spans = top[:-1] - values[(len(values) - 1) // 4]
    is_last = (np.diff(top) > _VAST * spans) & (spans > 0)
    return float(top[is_last.argmax() if is_last.any() else -1])


def _least_deviation(clipped: np.ndarray, median: float) -> float:
    """A near-constant column is scaled as if it varied widely enough to hide a rounding."""
    return _STEPS_IN_A_DEVIATION * coarser_step(clipped, median)


def _logarithmic(name: Name, clipped: np.ndarray) -> Scaled | None:
    """A log scale, if the column wants one and it at least halves the skew.

    A few anomalies skew any column, and a log would then hide the next ones. So it must not
    overcorrect the column without its highest values either.
    """
    if clipped.min() < 0:
        return None
    low, high = np.quantile(clipped[clipped > 0], [0.02, 0.98])
    field = Scaled(name, 0.0, float(low) / (_ROOM_BELOW if clipped.min() else _ROOM_FOR_ZEROS))
    least_skew = 0.0 if clipped.min() and high > _WIDE_RATIO * low else _SKEWED
    is_skewed = _skew(clipped) > max(least_skew, 2 * abs(_skew(scale(field, clipped))))
    body = clipped.clip(max=high)
    return field if is_skewed and _skew(body) >= -_skew(scale(field, body)) else None


def _finite(numbers: np.ndarray) -> np.ndarray:
    """The numbers whose squares do not overflow. Those too small for float32 count as 0."""
    finite = numbers[np.abs(numbers) < 1e100]
    return finite * (np.abs(finite) > 1e-30) if len(finite) else np.zeros(1)


def _tiny(constant: float) -> float:
    """A unit for a constant column: any real change is many of these, and rounding is not."""
    return 100 * FLOAT32_NOISE * (abs(constant) or 1)


def _skew(numbers: np.ndarray) -> float:
    return float(np.mean(((numbers - numbers.mean()) / (numbers.std() or 1)) ** 3))
