"""An isolation forest whose splits avoid dense regions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pyod_context.detectors.base import ContextualDetector
from pyod_context.detectors.parameters import check_counts, check_range
from pyod_context.detectors.wrapper import RelativeModel
from pyod_context.features.layout import Layout, Rows
from pyod_context.features.model import Fitted
from pyod_context.features.relative import Relative
from pyod_context.features.trees import Forest, Nodes

_DRAWS = 8
_CHUNK_ROWS = 2_048


@dataclass(frozen=True)
class MassForest:
    """score = 1 - the mean share of a tree's sample that shares the row's leaf."""

    forest: Forest

    def decision_function(self, x: np.ndarray) -> np.ndarray:
        chunks = np.split(x, range(_CHUNK_ROWS, len(x), _CHUNK_ROWS))
        return np.concatenate([1 - self.forest(chunk) for chunk in chunks])


@dataclass(kw_only=True, eq=False, repr=False)
class CADI(ContextualDetector):
    """An isolation forest after CADI (Yepmo et al., SAC 2024), on context-relative features.

    It follows an outline of the method, and has not been checked against the paper's text.

    Parameters
    ----------
    n_estimators, max_samples, max_depth : int, default 100, 256 and 8
        How many trees, the rows that each is grown on, and how deep.
    margin : float, default 0.05
        A split is drawn again if a band around it, this share of the node's range wide, holds
        more than that share of its rows. A node with no acceptable split is a dense leaf.

    The others are those of `CWAE`.
    """

    n_estimators: int = 100
    max_samples: int = 256
    max_depth: int = 8
    margin: float = 0.05

    @classmethod
    def from_paper(cls, **parameters: Any) -> Self:
        """As King et al. run it: per-context maxima, and an automatic contamination."""
        return cls(**{"calibration": "max", "contamination": "auto", **parameters})

    def _fit_model(
        self, layout: Layout, rows: Rows, held_out: np.ndarray, rng: np.random.Generator
    ) -> Fitted:
        relative, features = Relative.fit(layout, rows)
        learned = features[~held_out]
        size = min(self.max_samples, len(learned))
        trees = [
            self._grow(rng.choice(learned, size, replace=False), rng)
            for _ in range(self.n_estimators)
        ]
        forest = MassForest(Forest.of(trees, self.max_depth))
        return Fitted(
            RelativeModel.shared(layout, relative, forest),
            forest.decision_function(features),
            0.005,
        )

    def _grow(self, sample: np.ndarray, rng: np.random.Generator) -> Nodes:
        pending, nodes = [(sample, 0)], []
        for place, (x, depth) in enumerate(pending):
            split = self._split(x, rng) if depth < self.max_depth else None
            if split is None:
                nodes.append((0, 0.0, place, place, True, len(x) / len(sample)))
            else:
                nodes.append((*split, len(pending), len(pending) + 1, True, 0.0))
                left = x[:, split[0]] <= split[1]
                pending.extend([(x[left], depth + 1), (x[~left], depth + 1)])
        return Nodes(*map(np.array, zip(*nodes, strict=True)))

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

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_counts(
            n_estimators=self.n_estimators, max_samples=self.max_samples, max_depth=self.max_depth
        )
        check_range("margin", self.margin, 0, 1)
