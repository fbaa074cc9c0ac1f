"""Fields: the ways in which a column becomes a model input, as a code or a scaled value.

The classes are plain data, and `Features` calls their `read` methods. Each `read` takes several
fields of one class with their columns, (n, fields), which keeps the exported graph small.

The functions from `standard` on fit the field of a numeric column. `feature_fitting.py` and
`shapes.py` call them.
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

MAX_SCALED_VALUE = 1e4
"""The largest scaled value, which infinity is mapped to. Its square is well within float32."""

MISSING_SEGMENT = 0
"""The code that `Segments` gives a missing cell."""

DIRTY_SEGMENT = 1
"""The code that `Segments` gives an unreadable cell."""

_MAX_NUMBER = 1e150
"""Numbers are clipped here before they are scaled, so that nothing overflows."""

_MAX_SECONDS = 1e15
"""Times are clipped here, so that the arithmetic of cycles stays finite and exact."""

_MAX_LOG = 50.0
"""The cap on a logarithm before it is undone. e^50 is beyond any real value, and its square is
finite."""

_ROWS_TO_SCALE = 100_000
"""About how many rows are sampled to fit a scale: enough to place the winsorizing quantiles."""

_WINSOR_QUANTILES = (0.001, 0.999)
"""Values beyond these quantiles are clipped, so that a few extreme ones do not set the scale."""

_MIN_SENTINEL_GAP = 10
"""Values are sentinels, such as 999999, only beyond a gap this many times as wide as the span of
the values below it. That is too wide even for a log-normal tail."""

_SENTINEL_ONE_IN = 20
"""At most one row and one distinct value in this many are sentinels. More would be a mode."""

_LINEAR_DEVIATIONS = 10
"""A scale stays nearly linear for this many deviations, to keep the shape of ordinary values."""

_MIN_SKEW = 2.0
"""The skewness above which a column may get a log scale: that of an exponential distribution."""

_WIDE_RATIO = 30
"""The ratio of the 98th to the 2nd percentile above which a positive column may get a log scale
even if its skewness is below `_MIN_SKEW`."""

_ROOM_BELOW = 100
"""A log scale turns linear at the positive values' 2nd percentile divided by this, so tiny amounts
stand out."""

_ROOM_FOR_ZEROS = 3
"""Replaces `_ROOM_BELOW` in a column with zeros, which must stay near the other values."""

_FLAT_UNITS = 30
"""If nearly all values are equal, the column's range is divided into this many units."""

_FLAT_SPREAD = 0.3
"""The `Scaled.spread` of a column whose values are nearly all equal. It puts the farthest value at
about log(31) / 0.3 = 11."""

_STEPS_IN_A_DEVIATION = 30
"""A deviation spans at least this many rounding steps, so no density can resolve one step."""


@stored("lookup")
@dataclass(frozen=True)
class Lookup:
    """A category, read as its code. If all its values are numbers, `ordinals` has each, scaled."""

    name: Name
    size: int
    ordinals: tuple[float, ...] = ()

    @classmethod
    def read(cls, fields: Sequence[Self], codes: Array) -> Array:
        return codes.astype(np.int64)


@stored("clock")
@dataclass(frozen=True)
class Clock:
    """A time, read as its place in a cycle, such as the hour. Missing times get the last code."""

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
        step = step_in_cycle(seconds, step_seconds, n_steps)
        is_missing = np.isnan(seconds) | (seconds == UNREADABLE)
        return np.where(is_missing, n_steps, step).astype(np.int64) + 1


@stored("binned")
@dataclass(frozen=True)
class Binned:
    """A number, read as its bin: `codes[i]` if it exceeds i of the edges, or `missing` if NaN."""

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
    """A number, read as the interval that it lies in. The column's other fields depend on this.

    `is_odd` says for each code whether such a cell is anomalous in itself: it is unreadable, or
    lies in a gap between modes, or lies past an edge of the data.
    """

    is_odd: tuple[bool, ...]

    @classmethod
    def between(cls, name: Name, edges: Sequence[float], is_odd: Sequence[bool]) -> Self:
        """Build segments from edges that start with `UNREADABLE`, and a flag for each interval."""
        codes = range(DIRTY_SEGMENT, DIRTY_SEGMENT + len(edges) + 1)
        return cls(name, tuple(edges), tuple(codes), MISSING_SEGMENT, (False, *is_odd))


@stored("regime")
@dataclass(frozen=True)
class Regime:
    """A number, read as a category that says what kind it is: a refund, a placeholder, missing.

    `codes` maps each code of the column's `Segments` to a regime.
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
    """A number, read as (slog((x - origin) / unit) - centre) / spread.

    Here slog(u) = sign(u) log(1 + |u|). The scale is nearly linear within one `unit` of the
    `origin`, and logarithmic beyond.

    Attributes
    ----------
    is_absolute
        Whether x is the cell's absolute value.
    segments
        For each code of the column's `Segments`, whether this field covers it. Elsewhere the value
        is missing. If empty, the field covers the whole column.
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
        # Runtimes differ in how they propagate NaN, so it is restored explicitly.
        return np.where(np.isnan(numbers), np.nan, values.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE))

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

NumberField: TypeAlias = Callable[[Name, np.ndarray], Scaled | Binned]
"""A function that fits a numeric column's field, given its name and training values."""


def signed_log(numbers: Array, origin: np.ndarray, unit: np.ndarray) -> Array:
    """Return sign(u) log(1 + |u|), where u = (numbers - origin) / unit. The result is finite."""
    units = (numbers.clip(-_MAX_NUMBER, _MAX_NUMBER) - origin) / unit
    return np.sign(units) * np.log1p(np.abs(units))


def in_units(values: Array, centre: float | np.ndarray, spread: float | np.ndarray) -> Array:
    """Undo the logarithm and standardisation of `Scaled`, and return (x - origin) / unit."""
    squashed = values * spread + centre
    return np.sign(squashed) * np.expm1(np.minimum(np.abs(squashed), _MAX_LOG))


def step_in_cycle(seconds: Array, length: float | np.ndarray, n_steps: int | np.ndarray) -> Array:
    """Return floor(seconds / length) mod `n_steps` as a float, such as the hour of the day."""
    step = np.floor(seconds.clip(-_MAX_SECONDS, _MAX_SECONDS) / length)
    # This is step % n_steps. The half step keeps a GPU's inexact division from falling just short.
    return step - np.floor((step + 0.5) / n_steps) * n_steps


def standard(name: Name, numbers: np.ndarray, *, may_take_logs: bool = True) -> Scaled:
    """Fit a field of zero mean and unit variance, on a log scale if that removes much skew."""
    finite = _finite(numbers)
    finite = finite[:: max(1, len(finite) // _ROWS_TO_SCALE)]
    clipped = winsorize(finite)
    median = float(np.median(finite))
    if not np.ptp(clipped):
        unit = float(np.ptp(finite)) / _FLAT_UNITS or _unit_of_constant(median)
        return Scaled(name, median, unit, spread=_FLAT_SPREAD)
    min_deviation = _min_deviation(clipped, median)
    linear = Scaled(name, median, _LINEAR_DEVIATIONS * max(float(clipped.std()), min_deviation))
    field = linear
    if may_take_logs and clipped.std() > min_deviation:
        field = _logarithmic(name, clipped) or linear
    squashed = scale(field, clipped)
    spread = max(float(squashed.std()), min_deviation / linear.unit)
    return replace(field, centre=float(squashed.mean()), spread=spread)


def unit_range(name: Name, numbers: np.ndarray) -> Scaled:
    """Fit a field that maps the training range onto [0, 1], linearly to one part in a million."""
    finite = _finite(numbers)
    low, width = float(finite.min()), float(np.ptp(finite))
    return Scaled(
        name,
        low,
        (width or _unit_of_constant(low)) / FLOAT32_NOISE,
        spread=float(np.log1p(FLOAT32_NOISE)),
    )


def range_without_sentinels(name: Name, numbers: np.ndarray) -> Scaled:
    """Fit a `unit_range` that ignores sentinels, such as 999999, which would squash the rest."""
    return unit_range(name, clip_sentinels(_finite(numbers)))


def quantile_bins(name: Name, numbers: np.ndarray, n_bins: int, *, closed: bool) -> Binned:
    """Fit a field of at most `n_bins` bins with about equal numbers of rows.

    If `closed`, a number beyond the training range is unseen, and a missing one has its own code if
    training had any. Otherwise the outer bins are unbounded, and a missing number is unseen.
    """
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
    """Apply one field to an array of numbers."""
    return Scaled.read([field], numbers)


def winsorize(numbers: np.ndarray) -> np.ndarray:
    """Clip the extreme quantiles, and then any sentinels, such as 999999 for "unknown"."""
    return clip_sentinels(numbers.clip(*np.quantile(numbers, _WINSOR_QUANTILES, method="nearest")))


def clip_sentinels(numbers: np.ndarray) -> np.ndarray:
    """Clip the sentinels: a few values beyond a huge gap, such as 999999 for "unknown"."""
    values, counts = np.unique(numbers, return_counts=True)
    low = -_highest_non_sentinel(-values[::-1], counts[::-1])
    high = _highest_non_sentinel(values, counts)
    return numbers.clip(low, high)


def _highest_non_sentinel(values: np.ndarray, counts: np.ndarray) -> float:
    """Return the highest of the sorted distinct `values` that is not a sentinel."""
    rows_beyond = counts.sum() - counts.cumsum()
    top = values[rows_beyond <= max(1, counts.sum() // _SENTINEL_ONE_IN)]
    top = top[-max(2, len(values) // _SENTINEL_ONE_IN + 1) :]
    spans = top[:-1] - values[(len(values) - 1) // 4]
    is_last = (np.diff(top) > _MIN_SENTINEL_GAP * spans) & (spans > 0)
    return float(top[is_last.argmax() if is_last.any() else -1])


def _min_deviation(clipped: np.ndarray, median: float) -> float:
    """Return a floor on the deviation, so that rounding a near-constant column changes little."""
    return _STEPS_IN_A_DEVIATION * coarser_step(clipped, median)


def _logarithmic(name: Name, clipped: np.ndarray) -> Scaled | None:
    """Return a log scale if the column is skewed and the log at least halves the skew, or None.

    A few anomalies skew any column, and a log would then hide the next ones. So the log is also
    refused if it overcorrects the column once the highest values are clipped.
    """
    if clipped.min() < 0:
        return None
    low, high = np.quantile(clipped[clipped > 0], [0.02, 0.98])
    field = Scaled(name, 0.0, float(low) / (_ROOM_BELOW if clipped.min() else _ROOM_FOR_ZEROS))
    min_skew = 0.0 if clipped.min() and high > _WIDE_RATIO * low else _MIN_SKEW
    log_skew = _skew(scale(field, clipped))
    is_skewed = _skew(clipped) > max(min_skew, 2 * abs(log_skew))
    body = clipped.clip(max=high)
    return field if is_skewed and _skew(body) >= -_skew(scale(field, body)) else None


def _finite(numbers: np.ndarray) -> np.ndarray:
    """Return the numbers whose squares are finite, or [0]. Those too small for float32 become 0."""
    finite = numbers[np.abs(numbers) < 1e100]
    return finite * (np.abs(finite) > 1e-30) if len(finite) else np.zeros(1)


def _unit_of_constant(constant: float) -> float:
    """Return a unit for a constant column: far below any real change, and above rounding."""
    return 100 * FLOAT32_NOISE * (abs(constant) or 1)


def _skew(numbers: np.ndarray) -> float:
    z = (numbers - numbers.mean()) / (numbers.std() or 1)
    return float(np.mean(z * z * z))  # NumPy's power is far slower for negative numbers.
