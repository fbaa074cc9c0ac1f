"""`from_paper()` against King et al.'s appendix, worked again in NumPy."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax
from scipy.stats import norm, t

from pyod_context import CMDN, CVAE, CWAE
from pyod_context.networks import likelihoods, penalties, training
from pyod_context.selection import context_loss

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        name: RNG.choice(list("abcde")[:size], 200)
        for name, size in {"c": 3, "y1": 4, "y2": 5}.items()
    }
)


@pytest.fixture(scope="module")
def detector():
    return CWAE.from_paper(context="c", random_state=43).fit(FRAME)


def by_hand(detector):
    """Each row's latent vector and summed cross-entropy, from appendix A.1 and equation 6."""
    pipeline = detector._pipeline
    weights = {name: value.numpy() for name, value in pipeline.model.network.named_parameters()}
    c, y1, y2 = pipeline.layout.schema.encode(FRAME).codes.T
    context, content = weights["group_embeddings.weight"][c], weights["content_embeddings.weight"]
    hidden = np.hstack([context, content[y1], content[5 + y2]])
    for layer in (0, 1):
        hidden = np.maximum(hidden @ weights[f"encoder.layers.{layer}.weight"], 0)
    latent, loss = hidden @ weights["latent.weight"], 0
    for i, (codes, head) in enumerate(
        zip((y1, y2), np.split(weights["head.weight"], [5], axis=1), strict=True)
    ):
        hidden = np.hstack([latent, context])
        for layer in (0, 1):
            hidden = np.maximum(hidden @ weights[f"decoder.layers.{layer}.weight"][i], 0)
        loss -= log_softmax(hidden @ head, axis=1)[np.arange(200), codes]
    return latent, loss


def test_layers_are_the_appendix_with_no_biases(detector):
    shapes = {
        name: tuple(w.shape) for name, w in detector._pipeline.model.network.named_parameters()
    }
    assert shapes == {
        "group_embeddings.weight": (3 + 1, 16),
        "content_embeddings.weight": (4 + 1 + 5 + 1, 16),
        "encoder.layers.0.weight": (3 * 16, 128),
        "encoder.layers.1.weight": (128, 64),
        "latent.weight": (64, 64),
        "decoder.layers.0.weight": (2, 64 + 16, 64),
        "decoder.layers.1.weight": (2, 64, 128),
        "head.weight": (128, 4 + 1 + 5 + 1),
    }


def test_settings_are_table_6():
    table = {"lr": 0.001, "optimizer_name": "adam", "batch_size": 2048, "epoch_num": 25}
    for kind, own in {
        CWAE: {"mmd_weight": 1, "stop_loss": 0.0001},
        CVAE: {"kl_weight": 1, "stop_loss": 0.0001},
        CMDN: {"n_components": 5, "stop_loss": -20},
    }.items():
        assert (table | own).items() <= kind.from_paper().get_params().items()


def test_unseen_values_start_at_the_maximum_embedding():
    network = CWAE.from_paper(context="c", lr=1e-12, epoch_num=1).fit(FRAME)._pipeline.model.network
    table = network.group_embeddings.weight
    torch.testing.assert_close(table[0], table.max(dim=0).values)


def test_the_score_is_cross_entropy_over_the_contexts_maximum(detector):
    loss = pd.Series(by_hand(detector)[1])
    highest = loss.groupby(FRAME["c"]).transform("max")
    np.testing.assert_allclose(detector.raw_score(FRAME), loss, rtol=1e-6)
    np.testing.assert_allclose(detector.decision_function(FRAME), loss / highest, rtol=1e-6)
    assert detector.threshold_ == pytest.approx(1)
    assert not detector.predict(FRAME).any()
    unseen = FRAME[:1].assign(c="new")
    assert detector.decision_function(unseen) == pytest.approx(
        detector.raw_score(unseen) / loss.max()
    )


def test_the_loss_is_cross_entropy_plus_mmd(detector):
    pipeline, (latent, loss) = detector._pipeline, by_hand(detector)
    batch = pipeline.model.inputs(pipeline.layout(pipeline.layout.schema.encode(FRAME)))
    objective = detector._recipe().objective
    found = objective(
        pipeline.model.network, batch, torch.arange(2), torch.Generator().manual_seed(0)
    )

    prior = torch.randn(200, 64, generator=torch.Generator().manual_seed(0)).numpy()
    zz, pp, zp = (
        128 / (128 + cdist(a, b, "sqeuclidean"))
        for a, b in [(latent, latent), (prior, prior), (latent, prior)]
    )
    others = ~np.eye(200, dtype=bool)
    assert found.item() == pytest.approx(
        loss.mean() + zz[others].mean() + pp[others].mean() - 2 * zp.mean()
    )


def test_algorithm_1_adds_the_contexts_own_loss_and_tries_none():
    train, new = np.array([[1], [1], [1], [2]]), np.array([[1], [2], [0]])
    assert context_loss(train, new) == pytest.approx(-np.log([3 / 4, 1 / 4, 1 / 4]))
    # Untrained, a network guesses evenly among a column's values and the unseen one.
    chosen = CWAE.from_paper(lr=1e-12, random_state=0).fit(FRAME, validation=FRAME)
    losses = chosen.context_scores_.set_index("candidate")["validation_loss"]
    wanted = {"no context": 4 * 5 * 6, "c": 3 * 5 * 6, "y1": 4 * 4 * 6, "y2": 4 * 5 * 5}
    assert dict(losses) == pytest.approx({name: np.log(n) for name, n in wanted.items()}, abs=0.06)
    assert chosen.context_ == (losses.idxmin(),)
    assert chosen.context_[0] not in chosen.explain(FRAME)


def test_training_stops_at_the_loss_threshold():
    layer, calls = torch.nn.Linear(1, 1), []
    schedule = training.Schedule(25, 5, 1e-3, "adam", 0.3, "cpu", False)

    def loss(rows):
        calls.append(len(rows))
        return 0 * layer.weight.sum() + 1 / len(calls)

    training.train(layer, loss, 10, schedule, torch.Generator())
    assert calls == [5] * 4  # The epochs' means are 0.75, then 0.29.


def test_kl_and_densities_match_references():
    mean, log_variance = torch.tensor(RNG.normal(size=(2, 6, 3)))
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    wanted = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
    torch.testing.assert_close(penalties.kl_divergence(mean, log_variance), wanted.sum(1).mean())

    parameters, x = RNG.normal(size=(6, 1, 15)), RNG.normal(size=(6, 1))
    mu, log_sigma, logits = np.split(parameters, 3, axis=2)
    sigma = np.exp(log_sigma) + likelihoods.LEAST_SCALE
    mixture = (softmax(logits, axis=2) * norm.pdf(x[..., None], mu, sigma)).sum(axis=2)
    tensors = torch.tensor(x), torch.zeros(6, 1)
    np.testing.assert_allclose(
        likelihoods.gaussian_mixture(torch.tensor(parameters), *tensors), -np.log(mixture)
    )
    student = likelihoods.student(torch.tensor(parameters[..., [0, 5]]), *tensors)
    np.testing.assert_allclose(student, t.logpdf(0, 3) - t.logpdf(x, 3, mu[..., 0], sigma[..., 0]))
