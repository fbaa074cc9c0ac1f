"""ONNX's forest, as one step down all its trees for each level of the deepest."""

from typing import Any

import numpy as np

from pyod_context.runtime.native.plan import Plan, UnsupportedError, Value

_DEEPEST = 64
"""A damaged tree may have a cycle."""

_ATTRIBUTES = {
    *("n_targets", "nodes_treeids", "nodes_nodeids", "nodes_featureids", "nodes_values"),
    *("nodes_modes", "nodes_truenodeids", "nodes_falsenodeids", "nodes_missing_value_tracks_true"),
    *("target_treeids", "target_nodeids", "target_ids", "target_weights"),
}


def tree_ensemble(plan: Plan, x: Value, **given: Any) -> Value:
    """As `export/trees.py` writes it: tree after tree, with nodes numbered from their root."""
    if {*given} != _ATTRIBUTES or given["n_targets"] != 1 or x.row_axis != 0:
        raise UnsupportedError("its forest has other attributes")
    own = {name.removeprefix("nodes_"): np.array(values) for name, values in given.items()}
    roots, places = np.flatnonzero(own["nodeids"] == 0), np.arange(len(own["nodeids"]))
    root, is_leaf = roots[own["treeids"]], own["modes"] == b"LEAF"
    if (root + own["nodeids"] != places).any() or (own["modes"][~is_leaf] != b"BRANCH_LEQ").any():
        raise UnsupportedError("its forest has other nodes")
    left, right = (
        np.where(is_leaf, places, root + own[f"{side}nodeids"]) for side in ("true", "false")
    )
    leaves = np.zeros(len(places))
    np.add.at(leaves, roots[own["target_treeids"]] + own["target_nodeids"], own["target_weights"])

    def of_nodes(table: np.ndarray, dtype: type) -> Value:
        return plan.entries(Value.of(table, dtype), nodes)

    nodes, reached, x = Value.of(roots[None], np.int32), roots, plan.in_cells(x)
    for _ in range(_DEEPEST):
        cell = plan.ready(plan.entries(x, of_nodes(own["featureids"] * ~is_leaf, np.int32), axis=1))
        is_left = plan.formula(
            "Where",
            plan.formula("IsNaN", cell, dtype=np.bool_),
            of_nodes(own["missing_value_tracks_true"], np.bool_),
            plan.formula("LessOrEqual", cell, of_nodes(own["values"], np.float32), dtype=np.bool_),
        )
        below = plan.formula("Where", is_left, of_nodes(left, np.int32), of_nodes(right, np.int32))
        nodes, reached = plan.ready(below), np.unique([left[reached], right[reached]])
        # Even trees with no split take a step, since that gives the nodes their axis of rows.
        if is_leaf[reached].all():
            return plan.reduced("Add", of_nodes(leaves, np.float32), axis=1, keepdims=True)
    raise UnsupportedError("its trees are too deep")
