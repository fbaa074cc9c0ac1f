"""PyOD's isolation forest."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array
from pyod_context.export.trees import mean_leaf
from pyod_context.scoring.models.forest import Forest, Tree


def convert_iforest(model: Any, x: Array) -> Array:
    """2^(-mean path length / c(sample size)) + scikit-learn's offset."""
    detector = model.detector_
    trees = [
        # A tree that was given every feature takes them in their own order.
        _tree(tree.tree_, chosen if len(chosen) < detector.n_features_in_ else np.sort(chosen))
        for tree, chosen in zip(detector.estimators_, detector.estimators_features_, strict=True)
    ]
    forest = Forest.of(trees, max(tree.tree_.max_depth for tree in detector.estimators_))
    length, usual = mean_leaf(forest, x), _path_length(np.array(detector.max_samples_))
    ratio = length / usual if usual else length * 0 + 1
    return np.exp(ratio * -np.log(2)) + detector.offset_


def _tree(tree: Any, features: np.ndarray) -> Tree:
    is_leaf, places = tree.children_left < 0, np.arange(tree.node_count)
    return Tree(
        feature=features[np.where(is_leaf, 0, tree.feature)],
        threshold=tree.threshold,
        left=np.where(is_leaf, places, tree.children_left),
        right=np.where(is_leaf, places, tree.children_right),
        missing_left=tree.missing_go_to_left.astype(bool),
        value=tree.compute_node_depths() - 1 + _path_length(tree.n_node_samples),
    )


def _path_length(n: np.ndarray) -> np.ndarray:
    """c(n): the mean depth at which a search fails in a binary tree of n rows."""
    many = np.maximum(n, 3)
    return np.where(n > 2, 2 * (np.log(many - 1) + np.euler_gamma - (many - 1) / many), n - 1)
