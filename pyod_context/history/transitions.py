"""How often each value follows others, smoothed after Witten and Bell (1991).

    P(y | context) = (n(context, y) + t * P(y | a shorter context)) / (n(context) + t),

where t is the number of distinct values that have followed the context.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up, look_up_sparse
from pyod_context.model.counts import PSEUDO_COUNT
from pyod_context.storage.codec import stored

MOST_VALUES = 2**12
"""With so many, and any number of actors, a key fits in int64."""

_ORDERS = 3
"""The contexts are the actor, that with the last value, and those with the value before."""

_APART = 2**60
"""So far apart are the keys of one order and the next."""


@stored("transitions")
@dataclass(frozen=True)
class Transitions:
    """Of codes below `size`, which itself stands for the start. `keys` are sorted.

    Its methods take `steps`, (n, 4) int64: the actor, the last two values in order, and the next.
    """

    size: int
    keys: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    counts: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))

    def with_steps(self, steps: np.ndarray) -> Self:
        keys, counts = np.unique(self._contexts(steps) + steps[:, 3:], return_counts=True)
        return self + replace(self, keys=keys, counts=counts)

    def __add__(self, other: Self) -> Self:
        keys, places = np.unique(np.append(self.keys, other.keys), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts)).astype(np.int64)
        return replace(self, keys=keys, counts=counts)

    def chances(self, steps: Array) -> list[Array]:
        """(n, 1) for each context, the longest last."""
        (keys, values, overall), contexts = self._tables, self._contexts(steps)
        wanted = np.hstack([contexts + steps[:, 3:4], contexts + self.size])
        found = look_up_sparse(keys, values, steps[:, :1] * 0, int(keys.max(initial=0)) + 1, wanted)
        chances = [look_up(overall, steps[:, 3:4])]
        for order in range(_ORDERS):
            chances.append(found[:, [order]] + (1 - found[:, [_ORDERS + order]]) * chances[-1])
        return chances[1:]

    def likeliest(self, steps: np.ndarray) -> np.ndarray:
        """For each step, the commonest value after its longest context that is known."""
        values = self._values
        commonest = pd.Series(self.counts).groupby(self.keys - values).idxmax()
        by_context = pd.Series(values[commonest], commonest.index)
        options = [by_context.reindex(contexts).to_numpy() for contexts in self._contexts(steps).T]
        found = pd.DataFrame(np.transpose(options)).ffill(axis=1).iloc[:, -1]
        return found.fillna(self._tables[2].argmax()).to_numpy(int)

    def after(self, step: np.ndarray, spell: Callable[[int], str]) -> str:
        """What came before one step, in words."""
        earlier = [spell(code) for code in step[1:3] if code < self.size]
        return f"after {' and '.join(earlier)}" if earlier else "at the start"

    def _contexts(self, steps: Array) -> Array:
        """(n, orders): the key of each context's first value."""
        base = self.size + 1
        actor, before, last = steps[:, :1] * base**3, steps[:, 1:2], steps[:, 2:3]
        parts = [actor, actor + last * base, actor + (before * base + last) * base]
        return np.hstack(parts) + np.arange(_ORDERS) * _APART

    @property
    def _values(self) -> np.ndarray:
        return self.keys % _APART % (self.size + 1)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sorted keys with their shares of P, then P(y). A context's total follows its values."""
        values = self._values
        contexts, places, kinds = np.unique(
            self.keys - values, return_inverse=True, return_counts=True
        )
        totals = np.bincount(places, self.counts)
        keys = np.append(self.keys, contexts + self.size)
        shares = np.append(self.counts / (totals + kinds)[places], totals / (totals + kinds))
        is_first = self.keys < _APART
        overall = np.bincount(values[is_first], self.counts[is_first], self.size) + PSEUDO_COUNT
        order = np.argsort(keys)
        return keys[order], shares[order], overall / overall.sum()
