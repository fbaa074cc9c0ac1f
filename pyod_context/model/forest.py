"""Decision trees as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up, operation
from pyod_context.model.rows import chunk_rows
from pyod_context.storage.codec import stored
from pyod_context.tables.values import rounded_down


class Tree(NamedTuple):
    """An entry for each node. A row goes left if float32(x[feature]) <= threshold.

    A leaf's children are the leaf itself.
    """

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray


@stored("forest")
@dataclass(frozen=True)
class Forest:
    """The arrays of `Tree`, for all trees end to end."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    roots: np.ndarray
    depth: int

    @classmethod
    def of(cls, trees: Sequence[Tree], depth: int) -> Self:
        sizes = np.array([len(tree.value) for tree in trees])
        roots = sizes.cumsum() - sizes
        nodes, shift = Tree(*map(np.concatenate, zip(*trees, strict=True))), roots.repeat(sizes)
        moved = nodes._replace(
            threshold=rounded_down(nodes.threshold),
            left=nodes.left + shift,
            right=nodes.right + shift,
        )
        return cls(*moved, roots, depth)

    @operation
    def mean_leaf(self, x: Array) -> Array:
        """The mean of the values of a row's leaves. A graph may use ONNX's own tree operator."""
        size = chunk_rows(4 * len(self.roots))
        return np.concatenate(
            [self.walk(chunk) for chunk in np.split(x, range(size, len(x), size))]
        )

    def walk(self, x: Array) -> Array:
        """All trees step down one level at a time."""
        x = x.astype(np.float32)
        # Taken from a comparison, so that the zeros are zeros even for NaN.
        at = (x[:, :1] > 0).astype(np.int64) * 0 + self.roots[None]
        for _ in range(self.depth):
            cell = np.take_along_axis(x, look_up(self.feature, at), axis=1)
            goes_left = cell <= look_up(self.threshold, at)
            if self.missing_left.any():
                goes_left = goes_left | np.isnan(cell) & look_up(self.missing_left, at)
            at = look_up(self._children, at * 2 + goes_left)
        return look_up(self.value, at).sum(axis=1) / len(self.roots)

    @cached_property
    def _children(self) -> np.ndarray:
        return np.column_stack([self.right, self.left]).ravel()


@stored("mass_forest")
@dataclass(frozen=True)
class MassForest:
    """CADI's score: 1 - the mean share of a tree's sample that shares the row's leaf."""

    forest: Forest

    def __call__(self, x: Array) -> Array:
        return 1 - self.forest.mean_leaf(x)
