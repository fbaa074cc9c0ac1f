"""`from_paper()` against King et al.'s appendix, worked again in NumPy."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from pyod_context import CMDN, CVAE, CWAE
from pyod_context.export.arrays import narrow
from pyod_context.model.context_selection import context_loss
from pyod_context.model.settings import TrainingSchedule
from pyod_context.model.torch import conditional, loop
from pyod_context.model.torch.layers import Batch, ConditionalNetwork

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


def network_of(detector):
    return detector._state.scorer.model.forecaster.network


def by_hand(network, codes):
    """Each row's latent vector and summed cross-entropy, from appendix A.1 and equation 6."""
    c, y1, y2 = codes.T
    context, content = network.groups.weight[c], network.content.weight
    hidden = np.hstack([context, content[y1], content[5 + y2]])
    for layer in network.encoder:
        hidden = np.maximum(hidden @ layer.weight, 0)
    latent, loss = hidden @ network.latent.weight, 0
    heads = np.split(network.head.weight, [5], axis=1)
    for y, decoder, head in zip((y1, y2), network.decoders, heads, strict=True):
        hidden = np.hstack([latent, context])
        for layer in decoder:
            hidden = np.maximum(hidden @ layer.weight, 0)
        loss -= log_softmax(hidden @ head, axis=1)[np.arange(200), y]
    return latent, loss


def evidence_of(detector):
    scorer = detector._state.scorer
    return scorer.model.forecaster.tables(
        scorer.features(scorer.features.schema.encode(FRAME)), narrow
    )


def classes_of(detector):
    evidence = evidence_of(detector)
    return np.hstack([evidence.groups, evidence.classes])


def test_layers_are_the_appendix_with_no_biases(detector):
    network = network_of(detector)
    first, second = network.decoders
    layers = [*network.encoder, network.latent, *first, *second, network.head]
    assert network.groups.weight.shape == (3 + 1, 16)
    assert network.content.weight.shape == (4 + 1 + 5 + 1, 16)
    assert [layer.weight.shape for layer in layers] == [
        *[(3 * 16, 128), (128, 64), (64, 64)],
        *[(64 + 16, 64), (64, 128)] * 2,
        (128, 4 + 1 + 5 + 1),
    ]
    assert all(layer.bias is None for layer in layers)


def test_settings_are_table_6():
    table = {"lr": 0.001, "optimizer_name": "adam", "batch_size": 2048, "epoch_num": 25}
    for kind, own in {
        CWAE: {"mmd_weight": 1, "stop_loss": 0.0001},
        CVAE: {"kl_weight": 1, "stop_loss": 0.0001},
        CMDN: {"n_components": 5, "stop_loss": -20},
    }.items():
        assert (table | own).items() <= kind.from_paper().get_params().items()


def test_unseen_values_start_at_the_maximum_embedding():
    table = network_of(CWAE.from_paper(context="c", lr=1e-12, epoch_num=1).fit(FRAME)).groups.weight
    np.testing.assert_allclose(table[0], table.max(axis=0), rtol=1e-6)


def test_the_score_is_cross_entropy_over_the_contexts_maximum(detector):
    loss = pd.Series(by_hand(network_of(detector), classes_of(detector))[1])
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
    recipe, batch = detector._recipe(), Batch.of(evidence_of(detector), "cpu")
    network = ConditionalNetwork(recipe.architecture, [4], 0, [5, 6], 0, torch.Generator())
    latent, loss = by_hand(network.plain(), classes_of(detector))
    same = torch.Generator().manual_seed(0)
    found = conditional.row_losses(recipe.objective, network, batch, torch.arange(2), same).mean()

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
    schedule = TrainingSchedule(25, 5, 1e-3, "adam", 0.3, "cpu", False)

    def loss(rows):
        calls.append(len(rows))
        return 0 * layer.weight.sum() + 1 / len(calls)

    loop.train(layer, loss, 10, schedule, torch.Generator())
    assert calls == [5] * 4  # The epochs' means are 0.75, then 0.29.


def test_kl_matches_torchs_own():
    mean, log_variance = torch.tensor(RNG.normal(size=(2, 6, 3)))
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    wanted = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
    torch.testing.assert_close(conditional.kl_divergence(mean, log_variance), wanted.sum(1).mean())
