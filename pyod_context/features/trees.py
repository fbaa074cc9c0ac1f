"""Decision trees as plain arrays, which both NumPy and the exported graph can walk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class Nodes(NamedTuple):
    """An entry for each node. A row goes left if float32(x[feature]) <= threshold.

    A leaf's children are the leaf itself.
    """

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray


@dataclass(frozen=True)
class Forest:
    """Trees stored end to end. A row's result is the mean of the values of its leaves."""

    nodes: Nodes
    roots: np.ndarray
    depth: int

    @classmethod
    def of(cls, trees: Sequence[Nodes], depth: int) -> Self:
        sizes = np.array([len(tree.value) for tree in trees])
        roots = sizes.cumsum() - sizes
        nodes, shift = Nodes(*map(np.concatenate, zip(*trees, strict=True))), roots.repeat(sizes)
        # Rounded down, a threshold sends every float32 the same way as before.
        nearest = nodes.threshold.astype(np.float32)
        threshold = np.where(nearest > nodes.threshold, np.nextafter(nearest, -np.inf), nearest)
        return cls(
            nodes._replace(threshold=threshold, left=nodes.left + shift, right=nodes.right + shift),
            roots,
            depth,
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        nodes, x = self.nodes, x.astype(np.float32)
        at = np.tile(self.roots, (len(x), 1))
        for _ in range(self.depth):
            goes_left = np.take_along_axis(x, nodes.feature[at], axis=1) <= nodes.threshold[at]
            at = np.where(goes_left, nodes.left[at], nodes.right[at])
        return nodes.value[at].mean(axis=1)
