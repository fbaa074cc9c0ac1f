from dataclasses import astuple

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.preprocessing import minmax_scale

from pyod_context import NPSAE
from pyod_context.model.reconstruction_fitting import add_latent_noise
from pyod_context.model.thresholds import HistogramRule, histogram_threshold
from pyod_context.model.torch.shallow import ShallowAutoencoder, mean_loss
from tests.support import numbers

ROWS = numbers(500, 8)


def test_the_published_score_is_the_mean_squared_error_of_three_layers():
    detector = NPSAE.from_paper(epoch_num=5, random_state=0).fit(ROWS)
    model = detector._state.scorer.model
    (w1, b1), (w2, b2) = astuple(model.encoder), astuple(model.decoder)
    x = minmax_scale(ROWS)
    errors = ((expit(np.maximum(x @ w1 + b1, 0) @ w2 + b2) - x) ** 2).mean(axis=1)
    assert w1.shape == (8, 6)
    np.testing.assert_allclose(detector.decision_function(ROWS), errors, rtol=1e-4)
    synthetic = detector._state.calibration.synthetic
    assert len(synthetic) == 50
    assert detector.threshold_ == pytest.approx(
        histogram_threshold(np.r_[errors, synthetic], HistogramRule("lowest")), rel=1e-3
    )


def test_the_decoder_starts_as_the_encoders_transpose():
    network = ShallowAutoencoder(8, 0.75, torch.Generator())
    assert torch.equal(network.decoder.weight, network.encoder.weight.T)


def test_the_mean_loss_by_hand():
    output, x, means = torch.tensor([[[0.5, 1.0]], [[0.0, 1.0]], [[0.5, 0.0]]])
    assert mean_loss(output, x, means, 1).item() == (0.25 + 0) / 2 + (0 + 1) / 2


def test_noise_moves_two_units_of_a_tenth_of_the_rows_past_the_fences():
    latent = numbers(2000, 6)
    noisy = add_latent_noise(latent, 1000, 2, 0.1, np.random.default_rng(0))
    moved = ~np.isin(noisy, latent)
    assert noisy.shape == (200, 6)
    assert sorted(moved.mean(axis=0)) == [0, 0, 0, 0, 1, 1]
    assert np.abs(noisy[moved]).min() > 2.4  # A normal's fences are at 2.7.


def test_the_default_flags_few_normal_rows_and_a_share_overrides_it():
    assert NPSAE(random_state=0).fit(ROWS).predict(numbers(2000, 8, seed=1)).mean() < 0.1
    assert NPSAE(contamination=0.2, epoch_num=5).fit(ROWS).labels_.sum() == 100
