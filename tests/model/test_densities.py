"""The shared formulas against SciPy's, and against the torch copy that trains on them."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax
from scipy.stats import norm, t

from pyod_context.export.arrays import narrow
from pyod_context.model import network as densities
from pyod_context.model.network import Passes
from pyod_context.model.torch.layers import Batch, ConditionalNetwork
from tests.support import history, make, numbers, today

X, SHIFT = numbers(6, 2), numbers(6, 2, seed=1)


def test_students_t():
    parameters = numbers(6, 4, seed=2)
    scale = np.exp(parameters[:, 1::2] + SHIFT) + 0.03
    wanted = t.logpdf(0, 3) - t.logpdf(X, 3, parameters[:, ::2], scale)
    np.testing.assert_allclose(densities.scaled_student(parameters, X, SHIFT, 2), wanted)


def test_a_gaussian_mixture():
    parameters = numbers(6, 2 * 15, seed=2)
    mean, log_scale, logits = np.split(parameters.reshape(6, 2, 15), 3, axis=2)
    scale = np.exp(log_scale + SHIFT[..., None]) + 0.03
    mixture = (softmax(logits, axis=2) * norm.pdf(X[..., None], mean, scale)).sum(axis=2)
    found = densities.gaussian_mixture(parameters, X, SHIFT, 2, 5)
    np.testing.assert_allclose(found, -np.log(mixture))


def test_softmaxes_side_by_side():
    logits, members = numbers(6, 5), np.eye(2).repeat([2, 3], axis=0)
    wanted = -np.c_[log_softmax(logits[:, :2], 1)[:, 1], log_softmax(logits[:, 2:], 1)[:, 0]]
    np.testing.assert_allclose(densities.softmaxes(logits, np.array([[1, 2]] * 6), members), wanted)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("CWAE", {}), ("CWAE", {"shared_decoder": False, "bias": False}), ("CVAE", {}), ("CMDN", {})],
)
def test_the_training_loss_is_what_the_scorer_computes(name, parameters):
    detector = make(name, ["user", "items"], numeric="items", epoch_num=1, **parameters)
    scorer, rows = detector.fit(history())._state.scorer, today()
    rows.loc[::7, "amount"] = np.nan
    tables = scorer.model.forecaster.tables
    evidence = tables(scorer.features(scorer.features.schema.encode(rows)), narrow)
    module = ConditionalNetwork(
        detector._recipe().architecture,
        tables.group_classes.sizes,
        evidence.facts.shape[1],
        tables.content_classes.sizes,
        evidence.values.shape[1],
        torch.Generator().manual_seed(0),
    )
    network, visible = module.plain(), (np.arange(len(module.widths)) % 2.0)[None]

    batch = Batch.of(evidence, "cpu")
    context = module.context(batch)
    latent = module.encode(batch, context, torch.from_numpy(visible).float())
    loss = module.surprise(module.decode(latent[:, : network.latent_dim], context), batch)

    passes = Passes(network, visible, np.ones_like(visible))
    logits, outputs = passes(network.embed(evidence))
    densities = network.number_surprise(
        outputs, evidence.values - evidence.location, evidence.log_scale
    )
    scored = np.c_[passes.category_surprise(logits, evidence.classes), densities * evidence.present]
    np.testing.assert_allclose(scored, loss.detach(), rtol=1e-4, atol=1e-5)
