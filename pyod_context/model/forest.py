"""Decision trees as plain arrays, for scoring and export.

`forest_fitting` grows CADI's `MassForest`. The exporter also converts PyOD's forests to a `Forest`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up, operation
from pyod_context.model.rows import chunk_rows
from pyod_context.storage.codec import stored
from pyod_context.tables.values import rounded_down

_SPLIT_CLEARANCE = 5e-7
"""How far `Forest.clear_of` keeps a split from a value, absolute plus relative. That is a few times
the rounding error of a feature in float32."""


class Tree(NamedTuple):
    """One tree, as arrays with an entry for each node.

    A row goes left if float32(x[feature]) <= threshold, or if that value is NaN and `missing_left`
    is set. Both children of a leaf are the leaf itself.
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
    """The arrays of `Tree`, concatenated over all trees.

    `roots` has the index of each tree's first node, and no tree is deeper than `depth`.
    """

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
        nodes = Tree(*map(np.concatenate, zip(*trees, strict=True)))
        shift = roots.repeat(sizes)
        moved = nodes._replace(
            threshold=rounded_down(nodes.threshold),
            left=nodes.left + shift,
            right=nodes.right + shift,
        )
        return cls(*moved, roots, depth)

    def clear_of(self, known: np.ndarray) -> Self:
        """Return a forest with no split right beside a value of the `known` rows, (n, features).

        A feature often has one value in many rows, as for one user's usual shop. If a split lay
        within rounding of it, a graph in float32 could take all those rows down the wrong branch.
        Such a split is moved a little further off, and no known row changes sides.
        """
        thresholds = self.threshold.astype(np.float64)
        is_split = self.left != self.right
        for feature in np.unique(self.feature[is_split]):
            nodes = is_split & (self.feature == feature)
            splits = thresholds[nodes]
            values = np.concatenate([[-np.inf], np.sort(known[:, feature]), [np.inf]])
            n_below = np.searchsorted(values, splits, "right")
            below, above = values[n_below - 1], values[n_below]
            clearance = np.minimum(_SPLIT_CLEARANCE * (1 + abs(splits)), (above - below) / 2)
            thresholds[nodes] = splits.clip(below + clearance, above - clearance)
        return replace(self, threshold=rounded_down(thresholds))

    @operation
    def mean_leaf(self, x: Array) -> Array:
        """Return the mean value of each row's leaves. A graph may use ONNX's tree operator here."""
        size = chunk_rows(4 * len(self.roots))
        return np.concatenate(
            [self.walk(chunk) for chunk in np.split(x, range(size, len(x), size))]
        )

    def walk(self, x: Array) -> Array:
        """Compute `mean_leaf` with array operations, descending all trees one level at a time."""
        x = x.astype(np.float32)
        # Taken from a comparison, so that the zeros are zeros even for NaN.
        nodes = (x[:, :1] > 0).astype(np.int64) * 0 + self.roots[None]
        for _ in range(self.depth):
            cell = np.take_along_axis(x, look_up(self.feature, nodes), axis=1)
            goes_left = cell <= look_up(self.threshold, nodes)
            if self.missing_left.any():
                goes_left = goes_left | np.isnan(cell) & look_up(self.missing_left, nodes)
            nodes = look_up(self._children, nodes * 2 + goes_left)
        return look_up(self.value, nodes).sum(axis=1) / len(self.roots)

    @cached_property
    def _children(self) -> np.ndarray:
        """Each node's right child at index 2 * node, and its left child at the next index."""
        return np.column_stack([self.right, self.left]).ravel()


@stored("mass_forest")
@dataclass(frozen=True)
class MassForest:
    """Computes CADI's score: 1 - the mean share of a tree's sample that is in the row's leaf."""

    forest: Forest

    def __call__(self, x: Array) -> Array:
        return 1 - self.forest.mean_leaf(x)
