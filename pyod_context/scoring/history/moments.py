"""The mean and the spread of some levels, by actor and by season. More events add to them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.arrays import Array, look_up
from pyod_context.scoring.statistics.counts import add_padded, shrinkage
from pyod_context.state.codec import stored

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
