import numpy as np
import pytest

from pyod_context.model.counts import Frequencies
from pyod_context.model.effects_fitting import fit_effects
from pyod_context.model.fields import clip_sentinels, quantile_bins, scale, standard


def test_smoothed_frequency_by_hand():
    groups = np.array([[1]] * 4 + [[2]] * 4)
    codes = np.array([[1], [1], [1], [2], [2], [2], [2], [2]])
    counts = Frequencies.of(groups, [3], codes, [3])
    (k,) = counts.parts[0].strength
    new_groups, new_codes = np.array([[1], [2], [0]]), np.ones((3, 1), int)
    prior = 3.25 / 9
    found = np.exp(-counts.surprise(new_groups, new_codes, counts.overall.probability(new_codes)))
    assert found[:, 0] == pytest.approx([(3 + k * prior) / (4 + k), k * prior / (4 + k), prior])
    left_out = np.exp(-counts.leave_one_out().surprise(groups[:1], codes[:1], np.array([[prior]])))
    assert left_out.item() == pytest.approx((2 + k * prior) / (3 + k))


def test_effects_recover_two_additive_parts_despite_outliers():
    rng = np.random.default_rng(0)
    groups, truth = rng.integers(1, 21, (8000, 2)), rng.normal(size=(2, 21))
    clean = truth[0, groups[:, 0]] + truth[1, groups[:, 1]]
    values = clean + 0.2 * rng.normal(size=8000)
    values[::200] += 30
    effects = fit_effects(groups, [21, 21], values[:, None])
    assert np.std(effects(groups).location[:, 0] - clean) < 0.06


def test_skewed_amounts_get_a_log_scale():
    logs = np.random.default_rng(0).normal(3, 1.5, 5000)
    assert np.corrcoef(scale(standard("x", np.exp(logs)), np.exp(logs)), logs)[0, 1] > 0.995


def test_closed_bins_take_numbers_beyond_the_range_as_unseen():
    field = quantile_bins("x", np.arange(8.0), 4, closed=True)
    numbers = np.array([[-1, 0, 1, 2, 5, 7, 8, np.nan]]).T
    assert field.read([field], numbers)[:, 0].tolist() == [0, 1, 1, 2, 3, 4, 0, 0]


def test_a_sentinel_is_rare_or_it_is_a_mode_of_its_own():
    flows = np.random.default_rng(0).normal(50, 0.1, 200)
    assert clip_sentinels(np.append(flows, [0] * 5)).min() == flows.min()
    assert clip_sentinels(np.append(flows, [0] * 5_000)).min() == 0


def test_rounding_hardly_moves_a_near_constant_column():
    pressures = np.random.default_rng(0).normal(2.974, 0.0005, 5_000)
    field = standard("x", pressures)
    assert np.abs(scale(field, pressures.round(2)) - scale(field, pressures)).max() < 0.05
    assert scale(field, np.array([6.0])) > 5
