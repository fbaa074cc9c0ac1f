"""Isolation forests."""

from typing import Any

import numpy as np
from pyod.models.iforest import IForest

from pyod_context.detectors.cadi import MassForest
from pyod_context.export.graph import Tensor
from pyod_context.features.trees import Forest, Nodes


def convert_iforest(model: IForest, x: Tensor) -> Tensor:
    """2^(-mean path length / c(sample size)) + scikit-learn's offset."""
    detector = model.detector_
    trees = [
        # A tree that was given every feature takes them in their own order.
        _nodes(tree.tree_, chosen if len(chosen) < detector.n_features_in_ else np.sort(chosen))
        for tree, chosen in zip(detector.estimators_, detector.estimators_features_, strict=True)
    ]
    forest = Forest.of(trees, max(tree.tree_.max_depth for tree in detector.estimators_))
    usual = _path_length(np.array(detector.max_samples_))
    ratio = _mean_leaf(forest, x) / usual if usual else _mean_leaf(forest, x) * 0 + 1
    return (ratio * -np.log(2)).op("Exp") + detector.offset_


def convert_mass_forest(model: MassForest, x: Tensor) -> Tensor:
    return 1 - _mean_leaf(model.forest, x)


def _nodes(tree: Any, features: np.ndarray) -> Nodes:
    is_leaf, places = tree.children_left < 0, np.arange(tree.node_count)
    return Nodes(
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


def _mean_leaf(forest: Forest, x: Tensor) -> Tensor:
    walk = _by_levels if x.graph.portable else _in_one_node
    return walk(forest, x.cast(np.float32))


def _by_levels(forest: Forest, x: Tensor) -> Tensor:
    """All trees step down one level at a time. CUDA has no tree operator."""
    nodes = forest.nodes
    # Taken from a comparison, so that the zeros are zeros even for NaN.
    at = (x.columns([0]) > 0).cast(np.int64) * 0 + forest.roots[None]
    children = np.column_stack([nodes.right, nodes.left]).ravel()
    for _ in range(forest.depth):
        cell = x.op("GatherElements", at.look_up(nodes.feature, np.int64), axis=1)
        missing_left = cell.is_nan().op("And", at.look_up(nodes.missing_left, bool))
        goes_left = (cell <= at.look_up(nodes.threshold, np.float32)).op("Or", missing_left)
        at = (at * 2 + goes_left.cast(np.int64)).look_up(children, np.int64)
    return at.look_up(nodes.value, np.float64).reduce("Sum") / len(forest.roots)


def _in_one_node(forest: Forest, x: Tensor) -> Tensor:
    nodes, places = forest.nodes, np.arange(len(forest.nodes.value))
    tree = np.searchsorted(forest.roots, places, side="right") - 1
    root, is_leaf = forest.roots[tree], nodes.left == places
    # The Runtime adds in float32, which loses less when the leaves are centred.
    centre = nodes.value[is_leaf].mean()
    attributes = {
        "nodes_treeids": tree,
        "nodes_nodeids": places - root,
        "nodes_featureids": nodes.feature,
        "nodes_values": nodes.threshold,
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, nodes.left - root),
        "nodes_falsenodeids": np.where(is_leaf, 0, nodes.right - root),
        "nodes_missing_value_tracks_true": (nodes.missing_left & ~is_leaf).astype(int),
        "target_treeids": tree[is_leaf],
        "target_nodeids": (places - root)[is_leaf],
        "target_ids": np.zeros(is_leaf.sum(), int),
        "target_weights": nodes.value[is_leaf] - centre,
    }
    summed = x.op(
        "TreeEnsembleRegressor", n_targets=1, **{k: v.tolist() for k, v in attributes.items()}
    )
    return summed.reshape().cast(np.float64) / len(forest.roots) + centre
