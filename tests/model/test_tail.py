import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyod_context.model.counts import PSEUDO_COUNT
from pyod_context.model.tails import (
    CATEGORY_LIMITS,
    Limits,
    Tail,
    fit_cell_tails,
    fit_score_tail,
    fit_tail,
)

RNG = np.random.default_rng(0)


def test_a_tail_by_hand():
    tail = Tail(knots=np.array([[1.0, 2.0, 4.0]]), slopes=np.array([[0.5, 2.0, 3.0]]))
    misses, nats = np.array([-1.0, 1, 2, 3, 4, 10]), np.array([-1.0, 0, 0.5, 2.5, 4.5, 22.5])
    assert tail.of_one(misses) == pytest.approx(nats)
    assert tail.undo(nats) == pytest.approx(misses)


@pytest.mark.parametrize("draw", [RNG.exponential, RNG.lognormal, RNG.rayleigh])
@pytest.mark.parametrize("unit", [1e-3, 1, 1e6])
def test_nats_are_minus_the_log_of_how_many_normal_rows_miss_by_more(draw, unit):
    tail = fit_score_tail(unit * draw(size=50_000), resolution=unit / 100)
    nats = tail.of_one(unit * draw(size=200_000))
    for level in (0.5, 1, 2, 3, 4):
        assert -np.log(np.mean(nats > level)) == pytest.approx(level, abs=0.15)


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(-3, 3) | st.floats(-1e9, 1e9), min_size=1, max_size=300))
def test_a_larger_miss_always_gets_more_nats(misses):
    tail = fit_score_tail(np.array(misses, float), resolution=0.1)
    farther = max(misses) + max(np.ptp(misses), 1) * np.geomspace(1, 1e6, 20)
    assert (np.diff(tail.of_one(np.sort(misses))) > -1e-3).all()
    assert (np.diff(tail.of_one(farther)) > 0).all()


def test_anomalies_in_training_do_not_teach_that_their_misses_are_normal():
    clean = RNG.exponential(size=10_000)
    dirty = np.append(clean, np.full(80, 50.0))
    assert fit_score_tail(dirty, 0.01).of_one(np.array([50.0])) > 40
    assert fit_tail(dirty[:, None], [CATEGORY_LIMITS]).of_one(np.array([50.0])) < 6


def test_a_trivial_difference_stays_trivial_where_all_rows_are_alike():
    tail = fit_tail(1e-9 * RNG.random((1_000, 1)), [Limits(0.0, 1.0, trimmed=0.01)])
    assert tail.of_one(np.array([0.01])) == pytest.approx(0.01, abs=1e-6)


def test_a_rare_miss_gets_its_nats_though_the_bounds_flatten_the_common_ones():
    misses = np.append(RNG.random(9_600) / 10, 10 + RNG.random(400) / 10)
    found = fit_tail(misses[:, None], [CATEGORY_LIMITS]).of_one(np.array([10.0]))
    assert found == pytest.approx(-np.log(0.04), abs=0.5)


def test_a_new_value_costs_what_good_and_turing_estimate():
    """In the first column a fifth of the values were new, and in the second none."""
    places = np.column_stack([np.arange(1_000) % 5 > 0, np.full(1_000, 3)])
    is_new = np.array([True, False, True, False])
    misses = RNG.exponential(size=(1_000, 2))
    routine, never = fit_cell_tails(misses, places, is_new, misses[:, :0], np.zeros(0)).if_new
    assert routine == pytest.approx(np.log(5), abs=0.01)
    assert never == pytest.approx(np.log(1_000 / PSEUDO_COUNT))


def test_a_rare_value_is_no_odder_than_a_new_one_where_those_are_routine():
    """Of 1,000 rows, 700 have a common value, 50 a rare one and 250 a new one."""
    places = np.repeat([1, 2, 0], [700, 50, 250])[:, None]
    misses = np.array([9.0, 1.0, 8.0])[places]
    is_new = np.array([True, False, False])
    nats = fit_cell_tails(misses, places, is_new, misses[:, :0], np.zeros(0))(misses, places)
    assert nats[-1, 0] == pytest.approx(np.log(4), abs=0.01)
    assert 1 < nats[700, 0] <= nats[-1, 0]


def test_a_far_miss_gets_the_nats_of_its_share_in_a_flag_but_not_in_a_measurement():
    """In both columns, one row in twenty misses by 10 more than the others."""
    flag, no_codes = np.arange(2_000) % 20 == 0, np.zeros((2_000, 0), int)
    numbers = np.column_stack([flag, 10 * flag + RNG.random(2_000)])
    misses = 10 * flag[:, None] + RNG.random((2_000, 2)) / 100
    tails = fit_cell_tails(misses, no_codes, np.zeros(0, bool), numbers, np.ones(2)).tail
    (of_flag, of_measurement), (beyond, _) = tails(np.array([[10.0, 10.0], [20.0, 20.0]]))
    assert of_flag == pytest.approx(np.log(20), abs=0.6)  # The knots are so far apart.
    assert of_measurement > 19
    assert beyond > 40
