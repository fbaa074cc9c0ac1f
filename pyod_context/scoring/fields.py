"""The ways in which a column becomes a model's input: as a code, or as a scaled value.

Each kind's `read` takes several fields and their columns at once, which keeps a graph small.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np

from pyod_context.arrays import Array, look_up_each, search_each
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNREADABLE
from pyod_context.table.frames import Name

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
