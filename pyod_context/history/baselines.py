"""Where a time falls in the day, the week and the month.

The mean and the spread of some levels, by actor and by season. More events add to them.

The highest level in each of an actor's windows of time, and which of those is usual.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up
from pyod_context.model.counts import add_padded, less, padded, shrinkage
from pyod_context.model.features import is_month_end
from pyod_context.model.fields import turn_of
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name

HOUR, DAY = 3_600, 86_400

_KINDS_OF_DAY = 8
"""The days of the week, and the last of a month."""


@stored("season")
@dataclass(frozen=True)
class Season:
    """Cuts a day into `n_slots` by a `time` column's wall clock. Days differ if it `is_weekly`."""

    time: Name
    n_slots: int = 1
    is_weekly: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return _KINDS_OF_DAY if self.is_weekly else 1, self.n_slots

    def __call__(self, seconds: Array) -> Array:
        """Each time's place in an array of that `shape`."""
        slots = slot_of(seconds, DAY / self.n_slots, self.n_slots)
        if not self.is_weekly:
            return slots
        return np.where(is_month_end(seconds), 7, slot_of(seconds, DAY, 7)) * self.n_slots + slots


def slot_of(seconds: Array, length: float, n_slots: int) -> Array:
    """From 0. A missing time gets the first."""
    return turn_of(fill_missing(seconds), length, n_slots).astype(np.int64)


_LEAST_EVENTS = 10
"""With fewer, an actor has no forecast."""

_CLIPPED = 0.01
"""Each actor's levels are winsorized so far at either end, so that one wild one sets no spread."""

_PRIORS = {(1, 2): 1e-9, (1,): 0.1, (): 1.0}
"""In events, by the axes that are summed. The actor's mean comes first. A time of day is shrunk
towards that, and a time of one weekday towards the time of day."""


@stored("moments")
@dataclass(frozen=True)
class Moments:
    """`sums` are of 1, x and x², for x = level - `centre`: (3, actors, days, slots, levels).

    No spread is less than its level's `resolution`.
    """

    sums: np.ndarray
    centre: np.ndarray
    resolution: np.ndarray

    @classmethod
    def of_nothing(cls, shape: tuple[int, int], centre: np.ndarray, resolution: np.ndarray) -> Self:
        return cls(np.zeros((3, 1, *shape, len(centre))), centre, resolution)

    @property
    def n_actors(self) -> int:
        return self.sums.shape[1]

    def with_levels(self, actors: np.ndarray, slots: np.ndarray, levels: np.ndarray) -> Self:
        """`levels` are (n, levels), and NaN where unknown."""
        by_actor = pd.DataFrame(levels - self.centre).groupby(actors)
        if not len(levels):
            return self
        low, high = (by_actor.quantile(q).loc[actors].to_numpy() for q in (_CLIPPED, 1 - _CLIPPED))
        x, more = (levels - self.centre).clip(low, high), max(actors.max() + 1 - self.n_actors, 0)
        sums = np.pad(self.sums, [(0, 0), (0, more), (0, 0), (0, 0), (0, 0)])
        flat, cells = sums.reshape(3, -1, len(self.centre)), actors * self._n_slots + slots
        for power, total in enumerate(flat):
            np.add.at(total, cells, np.where(np.isnan(x), 0, x**power))
        return replace(self, sums=sums)

    def __add__(self, other: Self) -> Self:
        sums = add_padded(self.sums.swapaxes(0, 1), other.sums.swapaxes(0, 1)).swapaxes(0, 1)
        return replace(self, sums=sums.copy())

    def faded(self, shares: np.ndarray) -> Self:
        return replace(self, sums=self.sums * shares[: self.n_actors, None, None, None])

    def forecast(self, actors: Array, slots: Array | int) -> tuple[Array, Array]:
        """Each level's mean, and its spread. That is NaN for an actor with too few events."""
        means, spreads = self._tables
        return look_up(means, actors * self._n_slots + slots), look_up(spreads, actors)

    def swings(self, actors: Array) -> Array:
        """How far each level's mean goes up and down with the season."""
        return look_up(self._swings, actors)

    @cached_property
    def _swings(self) -> np.ndarray:
        return np.ptp(self._tables[0].reshape(self.n_actors, self._n_slots, -1), axis=1) / 2

    @property
    def _n_slots(self) -> int:
        return self.sums.shape[2] * self.sums.shape[3]

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        n, total, squares = self.sums
        means: np.ndarray = np.zeros(1)
        for axes, prior in _PRIORS.items():
            count, own = (x.sum(axis=axes, keepdims=True) for x in (n, total))
            means = means + (own / np.maximum(count, 1) - means) * shrinkage(count, prior)
        errors = (squares - 2 * means * total + n * means**2).sum(axis=(1, 2)).clip(0)
        count = n.sum(axis=(1, 2))
        spreads = np.maximum(np.sqrt(errors / np.maximum(count, 1)), self.resolution)
        means = (means + self.centre).reshape(-1, len(self.centre))
        return means, np.where(count < _LEAST_EVENTS, np.nan, spreads)


_INCIDENT_SHARES, _INCIDENT_WINDOWS = (0.01, 0.1), 10
"""An actor's ten highest windows are taken for incidents, if that is within these shares of all.
An incident fills few windows however many rows it has, and a habit fills many."""

_PRIOR_WINDOWS = 3
"""An actor with fewer is judged mostly by all actors' peaks. One with more is never held to less
than its own, or a busy server would always be in a burst."""

_SPARE = 2
"""So many times as many peaks are kept as are needed now, for when more windows have come."""


@stored("peaks")
@dataclass(frozen=True)
class Peaks:
    """Of windows of one `length`. Only the few highest of each actor are kept.

    Attributes
    ----------
    actors, windows, levels : (kept peaks,)
        By actor, and then the highest first.
    n_windows, last_window : (the actor's codes,)
    overall
        The usual peak among all actors' windows.
    """

    length: float
    actors: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int32))
    windows: np.ndarray = field(default_factory=partial(np.zeros, 0))
    levels: np.ndarray = field(default_factory=partial(np.zeros, 0, np.float32))
    n_windows: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    last_window: np.ndarray = field(default_factory=partial(np.full, 1, -np.inf))
    overall: float = 0.0

    def with_events(
        self, actors: np.ndarray, times: np.ndarray, levels: np.ndarray, size: int
    ) -> Self:
        """A window that is split between two calls counts once."""
        n_windows, last_window = padded(self.n_windows, size), padded(self.last_window, size)
        if not len(levels):
            return replace(self, n_windows=n_windows, last_window=last_window)
        new = _highest(actors, times // self.length, levels)
        is_later = new["window"] > last_window[new["actor"]]
        n_windows += np.bincount(new["actor"][is_later], minlength=size)
        np.maximum.at(last_window, new["actor"], new["window"])
        high = new["level"].quantile(1 - _INCIDENT_SHARES[1])
        overall = self.overall + (high - self.overall) * is_later.sum() / n_windows.sum()

        old = (self.actors, self.windows, self.levels)
        both = _highest(*map(np.append, old, (new[name] for name in new)))
        both = both.sort_values(["actor", "level"], ascending=[True, False])
        actors, windows, levels = (both[name].to_numpy() for name in both)
        kept = _ranks(actors) < _SPARE * (_incidents(n_windows) + 1)[actors]
        peaks = actors[kept].astype(np.int32), windows[kept], levels[kept]
        return type(self)(self.length, *peaks, n_windows, last_window, float(overall))

    def __add__(self, other: Self) -> Self:
        """With those of other actors."""
        n_windows = add_padded(self.n_windows, other.n_windows)
        last_window = np.full(len(n_windows), -np.inf)
        for own in (self, other):
            last_window[np.flatnonzero(own.n_windows)] = own.last_window[own.n_windows > 0]
        share = other.n_windows.sum() / max(n_windows.sum(), 1)
        overall = float(self.overall + (other.overall - self.overall) * share)
        order = np.argsort(np.append(self.actors, other.actors), kind="stable")
        names = "actors", "windows", "levels"
        actors, windows, levels = (
            np.append(getattr(self, n), getattr(other, n))[order] for n in names
        )
        return type(self)(self.length, actors, windows, levels, n_windows, last_window, overall)

    def usual(self) -> np.ndarray:
        """For each code: the highest peak of the actor's windows, but for any incidents."""
        own, others = np.full(len(self.n_windows), np.inf), less(self.n_windows, 1)
        is_high = _ranks(self.actors) <= _incidents(self.n_windows)[self.actors]
        np.minimum.at(own, self.actors[is_high], self.levels[is_high])
        own[self.n_windows == 0] = self.overall
        shrunk = self.overall + (own - self.overall) * shrinkage(others, _PRIOR_WINDOWS)
        is_own = (others >= _PRIOR_WINDOWS) & (own > self.overall)
        return np.where(is_own, own, shrunk).clip(0)


def _highest(actors: np.ndarray, windows: np.ndarray, levels: np.ndarray) -> pd.DataFrame:
    events = pd.DataFrame({"actor": actors, "window": windows, "level": levels})
    return events.groupby(["actor", "window"], sort=False, as_index=False).max()


def _incidents(n_windows: np.ndarray) -> np.ndarray:
    bounds = np.outer(_INCIDENT_SHARES, less(n_windows, 1))
    return np.ceil(np.clip(_INCIDENT_WINDOWS, *bounds))


def _ranks(actors: np.ndarray) -> np.ndarray:
    """Each one's place among those of its actor, which are sorted."""
    return np.arange(len(actors)) - np.searchsorted(actors, actors)
