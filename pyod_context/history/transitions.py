"""A second-order Markov model of a category's values, for `Order` and for `Sessions`.

The counts are smoothed after Witten and Bell (1991):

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

MAX_VALUES = 2**12
"""The most codes in a column for which keys still fit in int64, with room for the actors."""

_N_ORDERS = 3
"""The number of contexts: the actor alone, with its last value, and with its last two."""

_ORDER_STRIDE = 2**60
"""The offset between the keys of one order and the next."""


@stored("transitions")
@dataclass(frozen=True)
class Transitions:
    """Sparse counts of how often each value followed each context.

    Methods take `steps`, (n, 4) int64: the actor, the value before last, the last value, and the
    next value.

    Attributes
    ----------
    size
        The number of codes. The code `size` itself stands for the start of a sequence.
    keys, counts
        Sorted keys that each encode a context and the next value, and the count of each.
    """

    size: int
    keys: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))
    counts: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))

    def with_steps(self, steps: np.ndarray) -> Self:
        """Return a copy that has also counted these transitions, one in each row of `steps`."""
        keys, counts = np.unique(self._contexts(steps) + steps[:, 3:], return_counts=True)
        return self + replace(self, keys=keys, counts=counts)

    def __add__(self, other: Self) -> Self:
        keys, inverse = np.unique(np.append(self.keys, other.keys), return_inverse=True)
        counts = np.bincount(inverse, np.append(self.counts, other.counts)).astype(np.int64)
        return replace(self, keys=keys, counts=counts)

    def chances(self, steps: Array) -> list[Array]:
        """Return P(next value | context), (n, 1), for each context from shortest to longest."""
        keys, values, overall = self._tables
        contexts = self._contexts(steps)
        wanted = np.hstack([contexts + steps[:, 3:4], contexts + self.size])
        found = look_up_sparse(keys, values, steps[:, :1] * 0, int(keys.max(initial=0)) + 1, wanted)
        chances = [look_up(overall, steps[:, 3:4])]
        for order in range(_N_ORDERS):
            chances.append(found[:, [order]] + (1 - found[:, [_N_ORDERS + order]]) * chances[-1])
        return chances[1:]

    def likeliest(self, steps: np.ndarray) -> np.ndarray:
        """Return the commonest value after the longest known context of each transition."""
        values = self._values
        commonest = pd.Series(self.counts).groupby(self.keys - values).idxmax()
        by_context = pd.Series(values[commonest], commonest.index)
        options = [by_context.reindex(contexts).to_numpy() for contexts in self._contexts(steps).T]
        found = pd.DataFrame(np.transpose(options)).ffill(axis=1).iloc[:, -1]
        return found.fillna(self._tables[2].argmax()).to_numpy(int)

    def after(self, step: np.ndarray, spell: Callable[[int], str]) -> str:
        """Describe the context of one transition, such as "after login and search"."""
        earlier = [spell(code) for code in step[1:3] if code < self.size]
        return f"after {' and '.join(earlier)}" if earlier else "at the start"

    def _contexts(self, steps: Array) -> Array:
        """Return each step's contexts as keys, (n, orders). Adding a code gives a count's key."""
        base = self.size + 1
        actor, before, last = steps[:, :1] * base**3, steps[:, 1:2], steps[:, 2:3]
        parts = [actor, actor + last * base, actor + (before * base + last) * base]
        return np.hstack(parts) + np.arange(_N_ORDERS) * _ORDER_STRIDE

    @property
    def _values(self) -> np.ndarray:
        """The next value in each key."""
        return self.keys % _ORDER_STRIDE % (self.size + 1)

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The lookup tables for `chances`: sorted keys, their shares, and the overall P(y).

        A value's key has n(context, y) / (n(context) + t). The key after a context's last code has
        n(context) / (n(context) + t).
        """
        values = self._values
        contexts, inverse, n_distinct = np.unique(
            self.keys - values, return_inverse=True, return_counts=True
        )
        totals = np.bincount(inverse, self.counts)
        keys = np.append(self.keys, contexts + self.size)
        smoothed = totals + n_distinct
        shares = np.append(self.counts / smoothed[inverse], totals / smoothed)
        is_shortest = self.keys < _ORDER_STRIDE
        n_overall = np.bincount(values[is_shortest], self.counts[is_shortest], self.size)
        overall = n_overall + PSEUDO_COUNT
        order = np.argsort(keys)
        return keys[order], shares[order], overall / overall.sum()
