"""Grow CADI's isolation forest, whose splits avoid dense regions."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pyod_context.model.forest import Forest, MassForest, Tree
from pyod_context.model.relative import RelativeFeatures, RelativeModel
from pyod_context.model.relative_fitting import fit_relative
from pyod_context.model.training import FittedModel, Training

_DRAWS = 8
"""Splits tried at a node. If none of so many is sparse, the node is dense nearly throughout."""

_RESOLUTION = 0.005
"""About one row of a tree's default sample of 256."""


@dataclass(frozen=True)
class Grower:
    """`CADI` describes the fields."""

    n_estimators: int
    max_samples: int
    max_depth: int
    margin: float

    def __call__(self, training: Training) -> FittedModel:
        return fit_relative(training, partial(self._fit, training))

    def _fit(self, training: Training, relative: RelativeFeatures, x: np.ndarray) -> FittedModel:
        features, held_out, rng = training.features, training.held_out, training.rng
        learned = x[~held_out]
        size = min(self.max_samples, len(learned))
        trees = [
            self._grow(rng.choice(learned, size, replace=False), rng)
            for _ in range(self.n_estimators)
        ]
        forest = MassForest(Forest.of(trees, self.max_depth))
        model = RelativeModel(relative, features.column_sums(features.content), (forest,))
        return FittedModel(model, forest(x), _RESOLUTION)

    def _grow(self, sample: np.ndarray, rng: np.random.Generator) -> Tree:
        pending, nodes = [(sample, 0)], []
        for place, (x, depth) in enumerate(pending):
            split = self._split(x, rng) if depth < self.max_depth else None
            if split is None:
                nodes.append((0, 0.0, place, place, False, len(x) / len(sample)))
            else:
                nodes.append((*split, len(pending), len(pending) + 1, False, 0.0))
                left = x[:, split[0]] <= split[1]
                pending.extend([(x[left], depth + 1), (x[~left], depth + 1)])
        return Tree(*map(np.array, zip(*nodes, strict=True)))

    def _split(self, x: np.ndarray, rng: np.random.Generator) -> tuple[int, float] | None:
        """The first of a few random splits that falls in a sparse region."""
        low, width = x.min(axis=0), np.ptp(x, axis=0)
        varying = np.flatnonzero(width)
        if not len(varying):
            return None
        features = varying[rng.integers(len(varying), size=_DRAWS)]
        cuts = low[features] + rng.random(_DRAWS) * width[features]
        near = np.abs(x[:, features] - cuts) <= self.margin * width[features] / 2
        sparse = np.flatnonzero(near.mean(axis=0) <= self.margin)
        return (features[sparse[0]], cuts[sparse[0]]) if len(sparse) else None
