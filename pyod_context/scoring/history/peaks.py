"""The highest level in each of an actor's windows of time, and which of those is usual."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.scoring.statistics.counts import add_padded, less, padded, shrinkage
from pyod_context.state.codec import stored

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
