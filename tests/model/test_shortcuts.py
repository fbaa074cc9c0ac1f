"""What a scorer works out ahead gives what the plain formula does."""

import numpy as np
import pytest
from scipy.stats import multivariate_t

from pyod_context.export.arrays import narrow
from pyod_context.model.forecaster import VIEWS
from pyod_context.model.mixtures import Mixture
from pyod_context.model.network import Embeddings
from tests.support import fitted, today

RNG = np.random.default_rng(0)


def test_indicators_stand_for_the_embeddings_of_small_fields():
    weight = RNG.normal(size=(14, 2))
    weight[0] = 0
    embeddings, layer = Embeddings((3, 9, 2), weight), RNG.normal(size=(6, 5))
    classes = RNG.integers([3, 9, 2], size=(50, 3))
    assert embeddings.compact_fields.tolist() == [0, 0, 2, 2, 1, 1]
    np.testing.assert_allclose(
        embeddings.compact(classes, narrow) @ embeddings.absorbed(layer),
        weight[classes + np.array([0, 3, 12])].reshape(50, 6) @ layer,
    )


@pytest.mark.parametrize("name", ["CWAE", "CMDN"])
def test_the_table_by_context_holds_what_the_network_and_the_counts_give(name):
    scorer = fitted(name)._fitted_state().scorer
    schema, model = scorer.features.schema, scorer.model
    table = today().assign(country=lambda t: t["country"].astype(str).where(t.index % 7 > 0, "new"))
    rows = scorer.features(schema.encode(schema.select(table)))
    assert model.forecaster._by_context.surprises is not None
    afresh = model.score(rows, model.forecaster(rows, VIEWS, tabulated=False))
    np.testing.assert_allclose(model(rows).cells, afresh.cells, atol=1e-9)


def test_a_mixture_scores_by_its_likeliest_component():
    centres, scales, shares = np.array([[0.0, 0.0], [3.0, 1.0]]), np.array([0.1, 2.0]), [0.3, 0.7]
    weight = np.hstack([np.eye(2) / scale for scale in scales])
    bias, log_peaks = -(centres / scales[:, None]).ravel(), np.log(shares / scales**2)
    x = RNG.normal(size=(200, 2))
    densities = [
        share * multivariate_t(centre, scale**2, df=5).pdf(x)
        for share, centre, scale in zip(shares, centres, scales, strict=True)
    ]
    assert {*np.argmax(densities, axis=0)} == {0, 1}
    wanted = -np.log(2 * np.pi * np.max(densities, axis=0))
    mixture = Mixture(weight, bias, log_peaks, True)
    np.testing.assert_allclose(mixture.miss(mixture.distances(x)), wanted)
