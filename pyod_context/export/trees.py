"""A forest as ONNX's own tree operator, which is many times faster than a walk on the CPU."""

from typing import Any

import numpy as np

from pyod_context.arrays.onnx import records
from pyod_context.scoring.models.forest import Forest


@records(Forest.mean_leaf)
def mean_leaf(forest: Forest, x: Any) -> Any:
    if x.graph.portable:  # CUDA has no tree operator.
        return forest.walk(x)
    places = np.arange(len(forest.value))
    tree = np.searchsorted(forest.roots, places, side="right") - 1
    root, is_leaf = forest.roots[tree], forest.left == places
    # The Runtime adds in float32, which loses less when the leaves are centred.
    centre = forest.value[is_leaf].mean()
    attributes = {
        "nodes_treeids": tree,
        "nodes_nodeids": places - root,
        "nodes_featureids": forest.feature,
        "nodes_values": forest.threshold,
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, forest.left - root),
        "nodes_falsenodeids": np.where(is_leaf, 0, forest.right - root),
        "nodes_missing_value_tracks_true": (forest.missing_left & ~is_leaf).astype(int),
        "target_treeids": tree[is_leaf],
        "target_nodeids": (places - root)[is_leaf],
        "target_ids": np.zeros(is_leaf.sum(), int),
        "target_weights": forest.value[is_leaf] - centre,
    }
    summed = x.astype(np.float32).op(
        "TreeEnsembleRegressor", n_targets=1, **{k: v.tolist() for k, v in attributes.items()}
    )
    return summed.reshape().astype(np.float64) / len(forest.roots) + centre
