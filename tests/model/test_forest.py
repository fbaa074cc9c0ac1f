import numpy as np

from pyod_context.model.forest import Forest, Tree


def test_a_cleared_split_keeps_known_rows_on_their_side_despite_rounding():
    known = np.float32([[0.1], [0.7], [0.9]]).astype(float)
    stump = Tree(
        feature=np.zeros(3, int),
        threshold=np.array([known[1, 0], 0, 0]),
        left=np.array([1, 1, 2]),
        right=np.array([2, 1, 2]),
        missing_left=np.zeros(3, bool),
        value=np.array([0.0, 1.0, 2.0]),
    )
    forest = Forest.of([stump], depth=1)
    assert forest.mean_leaf(known + 2e-7).tolist() == [1, 2, 2]
    for error in (-2e-7, 0, 2e-7):
        assert forest.clear_of(known).mean_leaf(known + error).tolist() == [1, 1, 2]
