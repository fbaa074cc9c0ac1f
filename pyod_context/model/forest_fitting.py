"""Grow CADI's isolation forest, whose splits avoid dense regions.

The forest is the only member of a `RelativeModel`, so it sees the features of `ContextWrapper`. It
follows an outline of CADI (Yepmo et al., SAC 2024), and has not been checked against the paper.
King et al. run CADI on embeddings, without saying how those are trained.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pyod_context.model.forest import Forest, MassForest, Tree
from pyod_context.model.relative import RelativeFeatures, RelativeModel
from pyod_context.model.relative_fitting import fit_relative
from pyod_context.model.training import FittedModel, Training

_SPLIT_DRAWS = 8
"""The number of random splits tried at a node. If none falls in a sparse region, it is a leaf."""

_RESOLUTION = 0.005
"""The smallest meaningful score difference: about one row of a tree's default sample of 256."""


@dataclass(frozen=True)
class ForestFitter:
    """Fits CADI's model when called. The fields are the parameters that `CADI` documents."""

    n_estimators: int
    max_samples: int
    max_depth: int
    margin: float

    def __call__(self, training: Training) -> FittedModel:
        return fit_relative(training, partial(self._fit, training))

    def _fit(self, training: Training, relative: RelativeFeatures, x: np.ndarray) -> FittedModel:
        features, held_out, rng = training.features, training.held_out, training.rng
        train_x = x[~held_out]
        size = min(self.max_samples, len(train_x))
        trees = [
            self._grow(rng.choice(train_x, size, replace=False), rng)
            for _ in range(self.n_estimators)
        ]
        forest = MassForest(Forest.of(trees, self.max_depth))
        model = RelativeModel(relative, features.column_sums(features.content), (forest,))
        return FittedModel(model, forest(x), _RESOLUTION)

    def _grow(self, sample: np.ndarray, rng: np.random.Generator) -> Tree:
        """Grow one tree breadth first. A leaf's value is its share of the `sample`."""
        pending = [(sample, 0)]
        nodes = []
        for node, (x, depth) in enumerate(pending):
            split = self._split(x, rng) if depth < self.max_depth else None
            if split is None:
                nodes.append((0, 0.0, node, node, False, len(x) / len(sample)))
            else:
                feature, threshold = split
                nodes.append((feature, threshold, len(pending), len(pending) + 1, False, 0.0))
                left = x[:, feature] <= threshold
                pending.extend([(x[left], depth + 1), (x[~left], depth + 1)])
        return Tree(*map(np.array, zip(*nodes, strict=True)))

    def _split(self, x: np.ndarray, rng: np.random.Generator) -> tuple[int, float] | None:
        """Return the feature and threshold of the first random split in a sparse region, or None.

        A split is sparse if a band around it, `margin` of the feature's range wide, holds at most
        that share of the rows.
        """
        low = x.min(axis=0)
        width = np.ptp(x, axis=0)
        varying = np.flatnonzero(width)
        if not len(varying):
            return None
        features = varying[rng.integers(len(varying), size=_SPLIT_DRAWS)]
        cuts = low[features] + rng.random(_SPLIT_DRAWS) * width[features]
        near = np.abs(x[:, features] - cuts) <= self.margin * width[features] / 2
        sparse = np.flatnonzero(near.mean(axis=0) <= self.margin)
        return (features[sparse[0]], cuts[sparse[0]]) if len(sparse) else None
