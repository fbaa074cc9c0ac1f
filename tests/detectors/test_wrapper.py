import numpy as np
import pandas as pd
import pytest
from pyod.models.cd import CD
from pyod.models.copod import COPOD
from pyod.models.ecod import ECOD
from pyod.models.gmm import GMM
from pyod.models.iforest import IForest
from pyod.models.sod import SOD
from pyod.models.sos import SOS
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

from pyod_context import ContextWrapper
from pyod_context.model.relative import EmpiricalCdfs
from tests.support import assert_parity, history, numbers, today


@pytest.mark.parametrize("kind", [ECOD, COPOD])
def test_tail_detectors_score_as_pyod_scores_one_row(kind):
    train = np.c_[np.exp(numbers()), -np.exp(numbers(seed=1)).round()]
    rows = np.r_[train[:10], 1.3 * train[10:20]]
    alone = [kind().fit(train).decision_function(row[None])[0] for row in rows]
    np.testing.assert_allclose(EmpiricalCdfs.like(kind(), train)(rows), alone)
    wrapper = ContextWrapper(kind(), context="user").fit(history())
    assert wrapper.decision_function(today()[:1]) == wrapper.decision_function(today())[0]


def test_other_bases_that_depend_on_the_batch_warn():
    with pytest.warns(UserWarning, match="SOS scores a row differently from batch to batch"):
        ContextWrapper(SOS(), context="user")._check_parameters()


@pytest.mark.filterwarnings("ignore:.*from batch to batch")
@pytest.mark.parametrize("kind", [SOD, CD])
def test_a_base_that_compares_the_rows_of_a_batch_scores_a_lone_row(kind):
    detector = ContextWrapper(kind(), context="user", random_state=0).fit(history()[:150])
    row = today()[:1]
    assert detector.decision_function(row.assign(amount=1e7)) > detector.decision_function(row)


def test_a_base_must_be_a_pyod_detector_and_is_left_unfitted():
    with pytest.raises(TypeError, match="base_estimator"):
        ContextWrapper(IForest).fit(history())
    base = IForest(n_estimators=5)
    ContextWrapper(base).fit(history())
    assert not hasattr(base, "detector_")
    assert base.random_state is None


@pytest.mark.parametrize("inputs", ["raw", "encoded"])
def test_large_contexts_get_models_of_their_own(inputs, serve):
    x, noise = numbers(1220, 2).T
    host = np.array(["up", "down"] * 600 + [f"small {i % 5}" for i in range(20)])
    frame = pd.DataFrame({"host": host, "x": x, "y": np.where(host == "up", x, -x) + 0.1 * noise})
    rows = pd.DataFrame({"host": ["up", "down", "small 1", "new"], "x": 1.5, "y": 1.5})

    def fit(**parameters):
        return ContextWrapper(GMM(), context="host", random_state=0, **parameters).fit(frame)

    own = fit(min_context_rows=100)
    scores = own.decision_function(rows)
    assert len(own._state.scorer.model.members) == 3
    assert scores[1] > 20 > scores[[0, 2, 3]].max()
    assert fit().decision_function(rows).max() < 20
    assert (fit(min_context_rows=100, n_jobs=2).decision_function(rows) == scores).all()
    served = serve(own, inputs=inputs)
    assert_parity(served.decision_function(rows), scores)
    assert_parity([served.score_record(row).score for row in rows.to_dict("records")], scores)


def test_nested_parameters_work_in_grid_search():
    frame, truth = history(), np.arange(800) % 20 == 0
    frame.loc[truth, "amount"] *= 50
    search = GridSearchCV(
        ContextWrapper(IForest(), context="user", random_state=0),
        {"base_estimator__n_estimators": [1, 40]},
        scoring=lambda model, X, y: roc_auc_score(y, model.decision_function(X)),
        cv=2,
    ).fit(frame, truth)
    one, forty = search.cv_results_["mean_test_score"]
    assert one != forty
    assert search.best_estimator_.base_estimator.n_estimators == (1 if one > forty else 40)
