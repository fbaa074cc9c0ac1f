import numpy as np
import pytest

from pyod_context import evaluation
from tests.support import numbers


def test_metrics_by_hand():
    found = evaluation.evaluate([0, 0, 1, 0, 1], [1, 2, 3, 4, 5], [0, 0, 0, 1, 1])
    assert found == pytest.approx((5 / 6, (1 + 2 / 3) / 2, 0.8, 2 / 3, 1, 1 / 6))
    with pytest.raises(ValueError, match="both 0"):
        evaluation.evaluate([1, -1], [1, 2])


def test_verdicts():
    ours = np.array(
        [0.4, 0.5, 0.6]
    )  # Equal spreads and 4 degrees of freedom: 0.227 is significant.
    assert evaluation.verdict(ours, ours - 0.24) == "significantly better"
    assert evaluation.verdict(ours, ours - 0.24, ours - 0.21) == "better"
    assert evaluation.verdict(ours, ours - 0.24, ours + 0.21) == "poorer"
    assert evaluation.verdict(ours, ours - 0.24, ours + 0.24) == "significantly poorer"


def test_complexity_by_hand():
    rows = [["a", "x"]] * 10 + [["a", "y"]] * 9 + [["b", "z"]]
    found = evaluation.complexity(rows, [0] * 19 + [1])
    assert found == pytest.approx((0, 0.95 / 0.5, 0, 0))


def test_semantic_variation_by_hand():
    rows = [[0, 0], [4, 2], [0, 0], [1, 1]]  # Variances 8 + 2 and 0.5 + 0.5.
    assert evaluation.semantic_variation(rows, [0, 0, 1, 1]) == pytest.approx(np.log(10))


def test_the_sampler_meets_both_constraints_or_says_that_it_cannot():
    rows, y = numbers(1000), np.arange(1000) < 30
    for share, size in ((0.01, 980), (0.05, 600)):
        subset = evaluation.sample_subset(rows, y, share, max_variation=0.1, random_state=0)
        assert len(set(subset)) == size
        assert evaluation.contamination_ratio(y[subset]) == pytest.approx(share, abs=3e-4)
        assert evaluation.semantic_variation(rows[subset], y[subset]) <= 0.1
    rows[y] *= 0.01
    with pytest.raises(ValueError, match="semantic variation"):
        evaluation.sample_subset(rows, y, 0.03)


def test_a_hidden_anomaly_is_more_difficult_than_far_ones():
    rows = numbers(400, 2)
    rows[:10] += 6
    rows[10] = 0
    difficulty = evaluation.point_difficulty(rows, np.arange(400) < 11)
    assert difficulty[:10].max() < 0.1 < 0.3 < difficulty[10]
