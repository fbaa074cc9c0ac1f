"""Our detectors inside PyOD's and scikit-learn's own tools."""

import warnings

import numpy as np
import pytest
from pyod.models.iforest import IForest
from pyod.utils.ad_engine import ADEngine
from pyod.utils.data import evaluate_print
from pyod.utils.utility import standardizer
from sklearn import config_context
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from pyod_context import register_detectors
from tests.support import CONTEXTUAL, MAKERS, history, make, numbers, today

# What PyOD's conventions, or ours, force.
EXPECTED_FAILURES = {
    "check_outliers_train": "PyOD labels 0 and 1, not 1 and -1, and scores anomalies higher",
    "check_outliers_fit_predict": "PyOD labels 0 and 1, not 1 and -1",
    "check_n_features_in_after_fitting": "wants a class name in the schema's shared message",
    "check_estimators_empty_data_messages": "wants scikit-learn's own wording",
    "check_estimator_sparse_array": "takes whatever has predict_proba for a classifier",
    "check_estimator_sparse_matrix": "takes whatever has predict_proba for a classifier",
}


def table(seed, swapped=0):
    """An integer ID and two numbers that depend on it."""
    rng = np.random.default_rng(seed)
    ids = rng.integers(5, size=300)
    rows = np.c_[ids, ids[:, None] * 10 + rng.normal(size=(300, 2))]
    rows[:swapped, 0] = (ids[:swapped] + 2) % 5
    return rows


TRAIN, TEST, TRUTH = table(0), table(1, swapped=30), np.arange(300) < 30


@pytest.fixture
def their_warnings():
    """SUOD, LSCP and ADEngine warn of their own affairs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.slow
def test_scikit_learn_checks(name):
    quick = {"CADI": {"n_estimators": 3}, "ContextWrapper": {}}.get(name, {"epoch_num": 1})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Function fit_predict is deprecated")
        results = check_estimator(
            make(name, "auto", **quick),
            expected_failed_checks=EXPECTED_FAILURES,
            on_skip=None,
            on_fail=None,
        )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert {r["check_name"] for r in results if r["status"] == "xfail"} == set(EXPECTED_FAILURES)


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_standardised_ids_in_a_pipeline_and_in_pyods_scripts(name, capsys):
    detector = make(name, 0, categorical=[0])
    scores = make_pipeline(StandardScaler(), detector).fit(TRAIN).decision_function(TEST)
    assert roc_auc_score(TRUTH, scores) > 0.95
    train, test = standardizer(TRAIN, TEST)
    evaluate_print(name, TRUTH, detector.fit(train).decision_function(test))
    assert f"ROC:{round(roc_auc_score(TRUTH, scores), 4)}" in capsys.readouterr().out


@pytest.mark.usefixtures("their_warnings")
@pytest.mark.parametrize("ensemble", ["LSCP", "SUOD"])
def test_ensembles(ensemble):
    from pyod.models.lscp import LSCP
    from pyod.models.suod import SUOD

    members = [make(name, 0, contamination=0.1) for name in MAKERS]
    if ensemble == "LSCP":
        model = LSCP(members, random_state=0)
    else:
        model = SUOD(
            members, n_jobs=1, rp_flag_global=False, approx_flag_global=False, bps_flag=False
        )
    assert roc_auc_score(TRUTH, model.fit(TRAIN).decision_function(TEST)) > 0.9


@pytest.mark.usefixtures("their_warnings")
@pytest.mark.parametrize("name", MAKERS)
def test_adengine_builds_and_runs_them(name):
    engine = register_detectors(ADEngine(random_state=0))
    assert name in {entry["name"] for entry in engine.list_detectors("tabular")}
    plan = {
        "detector_name": name,
        "params": {"base_estimator": IForest()} if name == "ContextWrapper" else {},
    }
    result = engine.run_detection(TRAIN, plan)
    assert type(result["detector"]).__name__ == name
    assert (result["scores_train"] == result["detector"].decision_scores_).all()


@pytest.mark.usefixtures("their_warnings")
def test_adengine_takes_text_and_a_contamination_that_is_a_rule():
    engine = register_detectors(ADEngine(random_state=0))
    profile = engine.profile_data(history())
    assert (profile["n_samples"], profile["n_features"]) == history().shape
    result = engine.detect(history(), today())
    assert (type(result["detector"]).__name__, len(result["labels_test"])) == ("CWAE", len(today()))
    assert engine.plan_detection(engine.profile_data(TRAIN))["detector_name"] != "CWAE"

    plan = {"detector_name": "CADI", "params": {"contamination": "auto"}}
    result = engine.run_detection(history(), plan)
    step = engine.suggest_next_step(result, engine.analyze_results(result), "too many")
    in_force = step["threshold_adjustment"]["current_contamination"]
    assert in_force == result["detector"].contamination_


def test_validation_that_a_pipeline_has_not_transformed_is_pointed_out():
    rows = 3 + 5 * numbers(600)
    pipeline = make_pipeline(StandardScaler(), make("CADI", None))
    with pytest.warns(UserWarning, match="transform_input"):
        pipeline.fit(rows[:400], cadi__validation=rows[400:])
    with config_context(enable_metadata_routing=True):
        pipeline[-1].set_fit_request(validation=True)
        pipeline.set_params(transform_input=["validation"]).fit(rows[:400], validation=rows[400:])
    assert 0.05 < pipeline.predict(rows[400:]).mean() < 0.15
