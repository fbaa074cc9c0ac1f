"""The statistics from which signals take their baselines, which say what is usual for an actor.

A *level* is the quantity that a signal watches, such as a log count or a smoothed reading.

- `Moments` has the mean and the spread of levels by actor and by slot of a season, for the
  `Seasonal` signals.
- `Peaks` has each actor's highest levels in windows of time, for the signals of counts.

Both are immutable, can learn further events, and can be added together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up
from pyod_context.model.counts import add_padded, padded, shrinkage, subtract_counts
from pyod_context.storage.codec import stored

HOUR = 3_600
DAY = 86_400

_MIN_EVENTS = 10
"""The fewest events that an actor needs for a forecast."""

_WINSORIZED_SHARE = 0.01
"""The share of an actor's levels that is clipped at each end, so that no outlier sets a spread."""

_PRIORS = {(1, 2): 1e-9, (1,): 0.1, (): 1.0}
"""The prior weight, in events, at each stage of shrinkage, by the axes that are summed over. The
actor's mean comes first. A time of day is shrunk towards that, and a time on one weekday towards
the time of day."""


@stored("moments")
@dataclass(frozen=True)
class Moments:
    """The seasonal mean and the spread of some levels for each actor, kept as running sums.

    Attributes
    ----------
    sums : (3, actors, days, slots, levels)
        The sums of 1, x and x², where x = level - `centre`.
    centre : (levels,)
        A typical value of each level.
    resolution : (levels,)
        The smallest spread that is forecast.
    """

    sums: np.ndarray
    centre: np.ndarray
    resolution: np.ndarray

    @classmethod
    def of_nothing(cls, shape: tuple[int, int], centre: np.ndarray, resolution: np.ndarray) -> Self:
        """Return empty moments for a season of this `shape`."""
        return cls(np.zeros((3, 1, *shape, len(centre))), centre, resolution)

    @property
    def n_actors(self) -> int:
        return self.sums.shape[1]

    def with_levels(self, actors: np.ndarray, slots: np.ndarray, levels: np.ndarray) -> Self:
        """Return a copy that has also counted these `levels`, (n, levels), ignoring any NaN."""
        by_actor = pd.DataFrame(levels - self.centre).groupby(actors)
        if not len(levels):
            return self
        low, high = (
            by_actor.quantile(q).loc[actors].to_numpy()
            for q in (_WINSORIZED_SHARE, 1 - _WINSORIZED_SHARE)
        )
        x = (levels - self.centre).clip(low, high)
        n_new_actors = max(actors.max() + 1 - self.n_actors, 0)
        sums = np.pad(self.sums, [(0, 0), (0, n_new_actors), (0, 0), (0, 0), (0, 0)])
        flat = sums.reshape(3, -1, len(self.centre))
        cells = actors * self._n_slots + slots
        for power, total in enumerate(flat):
            np.add.at(total, cells, np.where(np.isnan(x), 0, x**power))
        return replace(self, sums=sums)

    def __add__(self, other: Self) -> Self:
        sums = add_padded(self.sums.swapaxes(0, 1), other.sums.swapaxes(0, 1)).swapaxes(0, 1)
        return replace(self, sums=sums.copy())

    def decayed(self, shares: np.ndarray) -> Self:
        """Return a copy with each actor's sums multiplied by its share."""
        return replace(self, sums=self.sums * shares[: self.n_actors, None, None, None])

    def forecast(self, actors: Array, slots: Array | int) -> tuple[Array, Array]:
        """Return each level's mean and spread. The spread is NaN if the actor has few events."""
        means, spreads = self._tables
        return look_up(means, actors * self._n_slots + slots), look_up(spreads, actors)

    def seasonal_parts(self, n_actors: int) -> np.ndarray:
        """Return how far each slot's mean is from its actor's, as (actors × slots, levels)."""
        means = self._tables[0].reshape(self.n_actors, self._n_slots, -1)
        parts = means - means.mean(axis=1, keepdims=True)
        return padded(parts, n_actors).reshape(-1, len(self.centre))

    def swings(self, actors: Array) -> Array:
        """Return each level's seasonal amplitude, which is half the range of the actor's means."""
        return look_up(self._swings, actors)

    @cached_property
    def _swings(self) -> np.ndarray:
        return np.ptp(self._tables[0].reshape(self.n_actors, self._n_slots, -1), axis=1) / 2

    @property
    def _n_slots(self) -> int:
        return self.sums.shape[2] * self.sums.shape[3]

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The shrunk means by actor and slot, and each actor's RMS error around them."""
        n, total, squares = self.sums
        means: np.ndarray = np.zeros(1)
        for axes, prior in _PRIORS.items():
            count, subtotal = (x.sum(axis=axes, keepdims=True) for x in (n, total))
            means = means + (subtotal / np.maximum(count, 1) - means) * shrinkage(count, prior)
        errors = (squares - 2 * means * total + n * means**2).sum(axis=(1, 2)).clip(0)
        count = n.sum(axis=(1, 2))
        spreads = np.maximum(np.sqrt(errors / np.maximum(count, 1)), self.resolution)
        means = (means + self.centre).reshape(-1, len(self.centre))
        return means, np.where(count < _MIN_EVENTS, np.nan, spreads)


_INCIDENT_WINDOWS = 10
"""The number of an actor's highest windows that are set aside as possible incidents. An incident
fills few windows however many rows it has, whereas a habit fills many."""

_INCIDENT_SHARES = 0.01, 0.1
"""The least and the greatest share of an actor's windows that is set aside."""

_PRIOR_WINDOWS = 3
"""The weight of the overall peak, in windows. An actor with more windows is never held to less than
its own peak, or a busy server would always be in a burst."""

_SPARE_FACTOR = 2
"""The ratio of peaks kept to peaks needed now, since more are needed as windows are added."""


@stored("peaks")
@dataclass(frozen=True)
class Peaks:
    """The highest level of each actor in windows of time, from which its usual peak is taken.

    Only windows in which the actor had an event count, and only its few highest peaks are kept.

    Attributes
    ----------
    length
        The length of a window.
    actors, windows, levels : (kept peaks,)
        Each peak's actor code, window number and level, sorted by actor and then highest first.
    n_windows, last_window : (actor codes,)
        How many windows each actor has had, and the number of its latest.
    overall
        The 90th percentile of all actors' peaks, averaged over the batches that were learned.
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
        """Return a copy that has also seen these events, with room for `size` actor codes.

        A window that is split between two calls counts once.
        """
        n_windows, last_window = padded(self.n_windows, size), padded(self.last_window, size)
        if not len(levels):
            return replace(self, n_windows=n_windows, last_window=last_window)
        new = _window_peaks(actors, times // self.length, levels)
        is_later = new["window"] > last_window[new["actor"]]
        n_windows += np.bincount(new["actor"][is_later], minlength=size)
        np.maximum.at(last_window, new["actor"], new["window"])
        high = new["level"].quantile(1 - _INCIDENT_SHARES[1])
        overall = self.overall + (high - self.overall) * is_later.sum() / n_windows.sum()

        old = (self.actors, self.windows, self.levels)
        both = _window_peaks(*map(np.append, old, (new[name] for name in new)))
        both = both.sort_values(["actor", "level"], ascending=[True, False])
        actors, windows, levels = (both[name].to_numpy() for name in both)
        kept = _ranks(actors) < _SPARE_FACTOR * (_n_incident_windows(n_windows) + 1)[actors]
        peaks = actors[kept].astype(np.int32), windows[kept], levels[kept]
        return type(self)(self.length, *peaks, n_windows, last_window, float(overall))

    def __add__(self, other: Self) -> Self:
        """Combine the peaks of two disjoint sets of actors."""
        n_windows = add_padded(self.n_windows, other.n_windows)
        last_window = np.full(len(n_windows), -np.inf)
        for part in (self, other):
            last_window[np.flatnonzero(part.n_windows)] = part.last_window[part.n_windows > 0]
        share = other.n_windows.sum() / max(n_windows.sum(), 1)
        overall = float(self.overall + (other.overall - self.overall) * share)
        order = np.argsort(np.append(self.actors, other.actors), kind="stable")
        names = "actors", "windows", "levels"
        actors, windows, levels = (
            np.append(getattr(self, n), getattr(other, n))[order] for n in names
        )
        return type(self)(self.length, actors, windows, levels, n_windows, last_window, overall)

    def usual(self, habitual: Sequence[int] = ()) -> np.ndarray:
        """Return each actor's usual peak: its highest, after those set aside as incidents.

        That is shrunk towards `overall`, though never downwards once the actor has four windows.
        The `habitual` actors have bursts that recur, and only their highest window is set aside.
        """
        peaks = np.full(len(self.n_windows), np.inf)
        n_other_windows = subtract_counts(self.n_windows, 1)
        is_habitual = np.isin(np.arange(len(peaks)), habitual)
        n_set_aside = _n_incident_windows(self.n_windows)
        n_set_aside[is_habitual] = n_set_aside[is_habitual].clip(max=1)
        is_high = _ranks(self.actors) <= n_set_aside[self.actors]
        np.minimum.at(peaks, self.actors[is_high], self.levels[is_high])
        peaks[self.n_windows == 0] = self.overall
        shrunk = self.overall + (peaks - self.overall) * shrinkage(n_other_windows, _PRIOR_WINDOWS)
        has_enough = n_other_windows >= np.where(is_habitual, 1, _PRIOR_WINDOWS)
        is_unshrunk = has_enough & (peaks > self.overall)
        return np.where(is_unshrunk, peaks, shrunk).clip(0)


def _window_peaks(actors: np.ndarray, windows: np.ndarray, levels: np.ndarray) -> pd.DataFrame:
    """Return the highest level for each actor and window."""
    events = pd.DataFrame({"actor": actors, "window": windows, "level": levels})
    return events.groupby(["actor", "window"], sort=False, as_index=False).max()


def _n_incident_windows(n_windows: np.ndarray) -> np.ndarray:
    """Return how many of each actor's highest windows are set aside as incidents."""
    bounds = np.outer(_INCIDENT_SHARES, subtract_counts(n_windows, 1))
    return np.ceil(np.clip(_INCIDENT_WINDOWS, *bounds))


def _ranks(actors: np.ndarray) -> np.ndarray:
    """Return each element's index among those of the same actor. `actors` must be sorted."""
    return np.arange(len(actors)) - np.searchsorted(actors, actors)
