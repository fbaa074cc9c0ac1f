import numpy as np
import pytest

from pyod_context.model.thresholds import HistogramRule, histogram, histogram_threshold, threshold

# 64 scores from 0 to 8 with quartiles 1.5 and 3.5: the width is 2 · 2 / 64^(1/3) = 1, so 8 bins.
COUNTS = [9, 26, 12, 9, 3, 2, 2, 1]
SCORES = np.repeat(np.arange(8) + 0.5, COUNTS)
SCORES[[0, -1]] = 0, 8
LOWEST, HIGHEST = HistogramRule("lowest"), HistogramRule("highest")


def test_bins_have_the_freedman_diaconis_width():
    counts, edges = histogram(SCORES)
    assert counts.tolist() == COUNTS
    assert edges.tolist() == list(range(9))


def test_the_published_rule_by_hand():
    # The mean count is 8. Its head, 9 26 12 9, is half the bins, so it is the only break.
    # Bins 0 and 3 are equally near with 9, and the rightmost wins.
    assert histogram_threshold(SCORES, LOWEST) == 3.5


def test_a_second_break_by_hand():
    # Quartiles 0.5 and 2.5 give width 1. The mean count is 6.4, with head 30 14 8 (3 of 10 bins).
    # Its mean is 17.3. The nearest counts are 5 (bin 3) and 14 (bin 1).
    scores = np.repeat(np.arange(10) + 0.5, [30, 14, 8, 5, 2, 1, 1, 1, 1, 1])
    scores[[0, -1]] = 0, 10
    assert histogram_threshold(scores, LOWEST) == 1.5
    # The highest proposal, 3.5, would flag 7 of 64. Three is the most that 5% allows.
    assert histogram_threshold(scores, HIGHEST) == 6.5


def test_the_highest_proposal_stands_if_it_flags_few():
    # Far rows add empty bins, and so bring the mean count, the first break, down to the tail's.
    scores = np.append(SCORES[:-1], 50)
    assert histogram_threshold(scores, HIGHEST) == 49.5


def test_a_wild_score_does_not_drag_a_threshold_up_to_it():
    scores = np.append(SCORES[:-1], 1e6)
    assert histogram_threshold(scores, HIGHEST) < 8
    assert threshold(scores, 1 / 64) == 6.5 + 6.5 / 2


@pytest.mark.parametrize(
    "scores", [np.ones(50), np.r_[np.zeros(99), 1], np.r_[np.arange(99), 1e30]]
)
def test_degenerate_histograms_flag_few(scores):
    assert np.mean(scores > histogram_threshold(scores, HIGHEST)) <= 0.05


def test_a_share_cuts_between_scores_and_never_through_a_tie():
    assert threshold(np.arange(10.0), 0.2) == 7.5
    assert threshold(np.array([0, 0, 0, 0, 0, 0, 0, 2, 2, 2.0]), 0.2) == 1
