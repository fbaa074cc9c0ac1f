import numpy as np
import pytest

from pyod_context.model.shifts import Observed, fit_shifts
from pyod_context.model.tails import Tail

CUT = np.log(10)
IDENTITY = Tail(np.zeros((1, 1)), np.ones((1, 1)))


def terms_of(sizes, lifts, scales=1):
    """Each context's shift and scale. Its nats are exponential, but for its lift and its scale."""
    codes = np.repeat(np.arange(len(sizes)), sizes)
    excess = np.random.default_rng(0).exponential(size=len(codes)) - CUT
    excess *= np.where(excess > 0, np.broadcast_to(scales, len(sizes))[codes], 1)
    sizes = np.append(0, sizes)  # Code 0 is an unknown context.
    observed = Observed(
        CUT + excess + np.take(lifts, codes), codes[:, None] + 1, sizes[codes + 1, None]
    )
    shifts, log_scales = (
        fit_shifts(IDENTITY, observed, [sizes], observed.nats).shifts[0].table[1:].T
    )
    return shifts, np.exp(log_scales)


def shifts_of(sizes, lifts):
    return terms_of(sizes, lifts)[0]


def test_a_large_context_gets_the_shift_that_its_own_rows_show():
    found = shifts_of([20_000, 20_000, 20_000], [0, 0.5, 1.2])
    assert found - found[0] == pytest.approx([0, 0.5, 1.2], abs=0.15)


def test_a_quiet_contexts_own_odd_rows_excuse_little():
    assert shifts_of([5_000] * 5 + [60], [0] * 5 + [10])[-1] < 1.5


def test_many_small_contexts_share_the_shift_of_their_size():
    found = shifts_of([5_000] * 5 + [2] * 1_000, [0] * 5 + [2] * 1_000)
    assert found[5:] - found[:5].mean() == pytest.approx(2, abs=0.3)


def test_and_the_scale_of_their_tail():
    _, scales = terms_of([5_000] * 5 + [2] * 3_000, [0] * 3_005, [1] * 5 + [3] * 3_000)
    assert scales[[0, -1]] == pytest.approx([1, 3], rel=0.15)


def fitted_to(nats):
    """The calibration of fifty equally large contexts with these nats."""
    codes = np.arange(len(nats))[:, None] % 50 + 1
    sizes = np.bincount(codes[:, 0])
    return fit_shifts(IDENTITY, Observed(nats, codes, sizes[codes]), [sizes], nats)


def test_a_light_tail_magnifies_scores_near_the_cut_but_not_far_beyond_it():
    nats = np.random.default_rng(0).exponential(size=50_000)
    calibration = fitted_to(np.minimum(nats, CUT + (nats - CUT) / 3))
    near, far = calibration.shifted(np.array([CUT + 1, 30]), [calibration.shifts[0].table[[1, 1]]])
    assert near == pytest.approx(CUT + 3, abs=0.4)
    assert 30 < far < 35


def test_a_few_rare_rows_among_ties_are_not_taken_for_a_heavy_tail():
    nats = np.random.default_rng(0).exponential(size=50_000)
    calibration = fitted_to(np.where(nats > 4, nats, 0))
    assert np.exp(calibration.shifts[0].table[1, 1]) < 1.4
