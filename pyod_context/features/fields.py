"""The ways in which a column becomes a model's input: as a code, or as a scaled value."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np

from pyod_context.table.columns import UNSEEN
from pyod_context.table.frames import Name

FARTHEST = 1e4
"""The largest scaled value, which infinity gets."""

HUGE, LATEST = 1e150, 1e15
"""Numbers and seconds are clipped here first, so that nothing overflows."""


@dataclass(frozen=True)
class Lookup:
    """A category's own code. `ordinals` holds each code's number, if all values are numbers."""

    name: Name
    labels: tuple[str, ...]
    ordinals: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return len(self.labels) + 1

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        return codes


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

    def __call__(self, seconds: np.ndarray) -> np.ndarray:
        step = np.floor(seconds.clip(-LATEST, LATEST) / self.step_seconds)
        place = step - np.floor(step / len(self.steps)) * len(self.steps)
        return np.where(np.isnan(seconds), len(self.steps), place).astype(np.int64) + 1


@dataclass(frozen=True)
class Binned:
    """A number's quantile bin: `codes[i]` if it exceeds i of the edges."""

    name: Name
    edges: tuple[float, ...]
    codes: tuple[int, ...]
    missing: int

    @classmethod
    def fit(cls, name: Name, numbers: np.ndarray, n_bins: int, *, closed: bool) -> Self:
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
            return cls(name, tuple(edges), tuple(codes), UNSEEN)
        slack = 1e-6 * (values[-1] - values[0] or abs(values[0]) or 1)
        bounded = (float(values[0] - slack), *edges, float(values[-1] + slack))
        missing = len(codes) + 1 if np.isnan(numbers).any() else UNSEEN
        return cls(name, bounded, (UNSEEN, *codes, UNSEEN), missing)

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

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        codes = np.array(self.codes)[np.searchsorted(self.edges, numbers)]
        return np.where(np.isnan(numbers), self.missing, codes)


@dataclass(frozen=True)
class Scaled:
    """A number as (slog((x - origin) / unit) - centre) / spread, with slog(u) = ±log(1 + |u|).

    Within a `unit` of the `origin` that is linear, and beyond it logarithmic.
    """

    name: Name
    origin: float
    unit: float
    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def standard(cls, name: Name, numbers: np.ndarray) -> Self:
        """Zero mean and unit variance, on a log scale if that makes the column far less skewed."""
        finite = _finite(numbers)
        finite = finite[:: max(1, len(finite) // 100_000)]
        bulk = finite.clip(*np.quantile(finite, [0.001, 0.999], method="nearest"))
        median = float(np.median(finite))
        if not np.ptp(bulk):
            return cls(name, median, float(np.ptp(finite)) / 30 or _tiny(median), spread=0.3)
        field = cls(name, median, 10 * float(bulk.std()))
        if bulk.min() >= 0:
            low, high = np.quantile(bulk[bulk > 0], [0.02, 0.98])
            # With no zeros to make room for, the log reaches far down, so tiny amounts stand out.
            logarithmic = cls(name, 0.0, float(low) / (100 if bulk.min() else 3))
            spans_magnitudes = bulk.min() > 0 and high > 30 * low
            if _skew(bulk) > max(
                0.0 if spans_magnitudes else 2.0, 2 * abs(_skew(logarithmic(bulk)))
            ):
                field = logarithmic
        squashed = field(bulk)
        return cls(name, field.origin, field.unit, float(squashed.mean()), float(squashed.std()))

    @classmethod
    def unit_range(cls, name: Name, numbers: np.ndarray) -> Self:
        """The training range mapped onto [0, 1], linearly to one part in a million."""
        finite = _finite(numbers)
        low, width = float(finite.min()), float(np.ptp(finite))
        return cls(name, low, 1e6 * (width or _tiny(low)), spread=float(np.log1p(1e-6)))

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        units = (numbers.clip(-HUGE, HUGE) - self.origin) / self.unit
        squashed = np.sign(units) * np.log(1 + np.abs(units))
        return ((squashed - self.centre) / self.spread).clip(-FARTHEST, FARTHEST)


Discrete: TypeAlias = Lookup | Clock | Binned


def _finite(numbers: np.ndarray) -> np.ndarray:
    """The numbers whose squares do not overflow. Those too small for float32 count as 0."""
    finite = numbers[np.abs(numbers) < 1e100]
    return finite * (np.abs(finite) > 1e-30) if len(finite) else np.zeros(1)


def _tiny(constant: float) -> float:
    """A unit for a constant column: any real change is many of these, and rounding is not."""
    return 1e-4 * (abs(constant) or 1)


def _skew(numbers: np.ndarray) -> float:
    return float(np.mean(((numbers - numbers.mean()) / (numbers.std() or 1)) ** 3))
