"""Classes as the inputs of a network."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyod_context.arrays import Array, look_up, reshape_rows
from pyod_context.scoring.statistics.counts import offsets_of
from pyod_context.state.codec import stored


@stored("embeddings")
@dataclass(frozen=True)
class Embeddings:
    """A table for each field, end to end: (all classes, width).

    A field with few classes is cheaper as an indicator of each class, with its table multiplied
    into the next layer: `compact(classes) @ absorbed(w)` is `self(classes) @ w`.
    """

    sizes: tuple[int, ...]
    weight: np.ndarray

    def __call__(self, classes: Array, precision: Callable[[Array], Array]) -> Array:
        return self._embedded(classes, self._offsets, precision)

    def compact(self, classes: Array, precision: Callable[[Array], Array]) -> Array:
        """The indicators of the small fields, then the embeddings of the others."""
        fields, own_classes = self._indicated
        indicators = precision(precision(classes)[:, fields] == own_classes)
        embedded = self._embedded(classes[:, self._large], self._offsets[self._large], precision)
        return np.hstack([indicators, embedded])

    def absorbed(self, weight: np.ndarray) -> np.ndarray:
        """The rows of a layer that take the embeddings, as rows that take `compact`."""
        by_field = weight.reshape(len(self.sizes), self.width, weight.shape[1])
        fields, own_classes = self._indicated
        found = self.weight[self._offsets[fields] + own_classes]
        return np.vstack([np.einsum("ij,ijk->ik", found, by_field[fields]), *by_field[self._large]])

    @property
    def width(self) -> int:
        return self.weight.shape[1]

    @property
    def compact_fields(self) -> np.ndarray:
        """The field behind each column of `compact`."""
        return np.append(self._indicated[0], self._large.repeat(self.width))

    def _embedded(
        self, classes: Array, offsets: np.ndarray, precision: Callable[[Array], Array]
    ) -> Array:
        found = precision(look_up(self.weight, classes + offsets))
        return reshape_rows(found, len(offsets) * self.width)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return offsets_of(self.sizes)

    @cached_property
    def _large(self) -> np.ndarray:
        """An indicator saves a look-up too, so it pays until there are twice as many."""
        return np.flatnonzero(np.array(self.sizes) > 2 * self.width)

    @cached_property
    def _indicated(self) -> tuple[np.ndarray, np.ndarray]:
        """The field and class of each indicator. An embedding of zeros needs none, if others do."""
        fields = np.arange(len(self.sizes)).repeat(self.sizes)
        is_needed = self.weight.any(axis=1) | (not self.weight.any())
        places = np.flatnonzero(is_needed & ~np.isin(fields, self._large))
        return fields[places], places - self._offsets[fields[places]]
