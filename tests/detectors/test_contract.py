"""What every detector promises."""

import pickle
import random
import warnings
from copy import deepcopy

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from pyod.models.base import BaseDetector
from pyod.utils import persistence
from pythresh.thresholds.iqr import IQR
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.support import CONTEXTUAL, MAKERS, fitted, history, make, run_python, today

every = pytest.mark.parametrize("name", MAKERS)
contextual = pytest.mark.parametrize("name", CONTEXTUAL)


@every
@pytest.mark.parametrize("rule", [0.07, "auto", "max", IQR()], ids=["share", "auto", "max", "IQR"])
def test_inherited_methods_with_each_contamination(name, rule):
    detector, rows = make(name, contamination=rule).fit(history()), today()
    scores, n = detector.decision_function(rows), len(history())
    assert (detector.labels_ == (detector.decision_scores_ > detector.threshold_)).all()
    assert (detector.predict(rows) == (scores > detector.threshold_)).all()
    assert detector.predict(rows[:1]) == detector.predict(rows)[0]
    assert detector.contamination_ > 1 / n
    if isinstance(rule, IQR):
        assert (detector.labels_ == IQR().eval(detector.decision_scores_)).all()
        assert rule.labels_ is None
    elif rule != "auto":
        assert detector.labels_.sum() == {0.07: 56, "max": 0}[rule]

    # PyOD's own methods, given the share as a number, are the reference.
    twin = deepcopy(detector).set_params(contamination=detector.contamination_)
    confidence = BaseDetector.predict_confidence(twin, rows)
    np.testing.assert_allclose(detector.predict(rows, return_confidence=True)[1], confidence)
    for method in ("linear", "unify"):
        wanted = BaseDetector.predict_proba(twin, rows, method)
        np.testing.assert_allclose(detector.predict_proba(rows, method), wanted, atol=1e-12)
    labels, stats = detector.predict_with_rejection(rows, return_stats=True, c_r=0.01)
    assert (labels[labels != -2] == detector.predict(rows)[labels != -2]).all()
    assert np.isfinite([*stats, *detector.compute_rejection_stats()]).all()


@every
def test_deprecated_shortcuts_still_work(name):
    with pytest.warns(FutureWarning):
        assert (make(name).fit_predict(history()) == fitted(name).labels_).all()
    with pytest.warns(FutureWarning):
        assert make(name).fit_predict_score(history(), fitted(name).labels_) == pytest.approx(1)


@every
def test_a_seed_fixes_the_scores_and_nothing_global_is_touched(name):
    # PyOD's own get_params would drop one of the filters that pytest sets.
    warnings.resetwarnings()
    warnings.simplefilter("error")

    def global_state():
        numpy_state = np.random.get_state()[1:3]  # noqa: NPY002
        return str(
            (
                random.getstate(),
                numpy_state,
                torch.get_rng_state().tolist(),
                torch.get_num_threads(),
                warnings.filters,
            )
        )

    wanted, before = fitted(name).decision_function(today()), global_state()
    first, second, other = make(name), clone(fitted(name)), make(name, random_state=1)
    assert not hasattr(second, "threshold_")
    for detector in (first, other, second):
        assert detector.fit(history()) is detector
    assert global_state() == before
    assert (first.decision_function(today()) == wanted).all()
    assert (second.decision_function(today()) == wanted).all()
    assert (other.decision_function(today()) != wanted).any()


@every
def test_a_score_depends_on_its_row_alone(name):
    detector, rows = fitted(name), today()
    scores = detector.decision_function(rows)
    assert [detector.decision_function(rows[i : i + 1])[0] for i in range(10)] == list(scores[:10])
    assert (detector.decision_function(rows[::-1]) == scores[::-1]).all()


@every
def test_refit_forgets(name):
    detector = make(name, "auto").fit(history()[["amount", "shop", "country"]])
    detector.set_params(**make(name).get_params(deep=False)).fit(history())
    assert (detector.decision_function(today()) == fitted(name).decision_function(today())).all()
    assert not hasattr(detector, "context_scores_")


@every
def test_a_fit_that_fails_or_is_interrupted_changes_nothing(name, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    detector, unfitted = deepcopy(fitted(name)), make(name)
    monkeypatch.setattr("pyod_context.model.plan.Expectation.fit", interrupt)
    for victim in (detector, unfitted):
        with pytest.raises(ValueError, match="too few rows"):
            victim.fit(history()[:3])
        with pytest.raises(KeyboardInterrupt):
            victim.fit(history()[:100].drop(columns="shop"))
    assert (detector.decision_function(today()) == fitted(name).decision_function(today())).all()
    assert detector.threshold_ == fitted(name).threshold_
    for method in ("predict", "explain", "reasons", "raw_score", "recalibrate", "predict_proba"):
        with pytest.raises(NotFittedError):
            getattr(unfitted, method)(today())


def test_saved_detectors_score_the_same_in_a_new_process(tmp_path):
    detectors = [fitted(name) for name in MAKERS]
    (tmp_path / "0").write_bytes(pickle.dumps(detectors))
    joblib.dump(detectors, tmp_path / "1")
    persistence.save(detectors, tmp_path / "2")
    today().to_pickle(tmp_path / "rows")
    run_python(
        """
import os, pickle, sys, joblib, numpy, pandas
from pyod.utils import persistence
os.chdir(sys.argv[1])
loaded = pickle.load(open("0", "rb")), joblib.load("1"), persistence.load("2", trusted=True)
rows = pandas.read_pickle("rows")
numpy.save("scores", [[d.decision_function(rows) for d in detectors] for detectors in loaded])
""",
        tmp_path,
    )
    assert (
        np.load(tmp_path / "scores.npy") == [d.decision_function(today()) for d in detectors]
    ).all()


@every
def test_recalibrate(name):
    detector = deepcopy(fitted(name))
    raw = detector.raw_score(today())
    assert detector.recalibrate(contamination=0.02).labels_.sum() == 16
    assert detector.contamination_ == 0.02
    drifted = history().assign(amount=lambda rows: rows["amount"] * 20, currency="USD")
    with pytest.warns(UserWarning, match="currency"):
        scores = detector.recalibrate(drifted[:600]).decision_scores_
    possible = (scores > scores[:, None]).sum(axis=1)  # A forest ties.
    assert abs(detector.labels_.sum() - 12) == abs(possible - 12).min()
    with pytest.warns(UserWarning, match="currency"):
        assert detector.predict(drifted[600:]).mean() < 0.12
    assert (detector.raw_score(today()) == raw).all()
    with pytest.raises(ValueError, match="contamination"):
        detector.recalibrate(contamination=0.7)


@every
def test_validation_rows_set_the_threshold(name):
    noise = np.random.default_rng(0).lognormal(0, 2, 800)
    noisier = history().assign(amount=history()["amount"] * noise)
    plain = make(name, contamination=0.05).fit(history())
    lenient = make(name, contamination=0.05).fit(history(), validation=noisier[:400])
    assert lenient.predict(noisier[400:]).mean() < 0.7 * plain.predict(noisier[400:]).mean()
    assert lenient.labels_.sum() == 40


@contextual
@pytest.mark.parametrize("context", ["user", ["user", "shop"], "auto", None])
def test_context_thresholds_decide_the_labels(name, context):
    detector, rows = make(name, context).fit(history()), history()
    table, keys = detector.context_thresholds_, list(detector.context_)
    assert table["n_rows"].sum() == len(rows)
    cuts = rows.merge(table, on=keys, how="left")["threshold"] if keys else table["threshold"][0]
    assert (detector.predict(rows) == (detector.raw_score(rows) > cuts)).all()


@contextual
def test_a_chosen_context_is_still_data(name):
    detector = make(name, "auto").fit(history())
    assert detector.context_ == ("user",)
    assert set(detector.context_scores_["candidate"]) == {*history(), "no context"}
    rows = today()[:10]
    assert (
        detector.explain(rows.assign(user="new"))["user"].min()
        > detector.explain(rows)["user"].max()
    )
    assert "user" not in fitted(name).explain(rows)


@every
def test_reasons_name_the_corrupted_cell(name):
    rows = today()[:5].assign(amount=1e6)
    detector = fitted(name)
    reasons = detector.reasons(rows, top=2)
    assert list(reasons) == ["row", "column", "value", "expected", "given", "contribution"]
    assert reasons["row"].tolist() == list(rows.index.repeat(2))
    assert reasons[::2][["column", "value"]].to_numpy().tolist() == [["amount", 1e6]] * 5
    assert reasons["contribution"][::2].tolist() == detector.explain(rows)["amount"].tolist()


@pytest.mark.parametrize("name", [name for name in MAKERS if name != "ContextWrapper"])
@pytest.mark.parametrize("context", ["auto", None])
def test_from_paper_only_sets_parameters(name, context, serve):
    kind = MAKERS[name].func
    published = kind.from_paper(random_state=0, **({} if name == "NPSAE" else {"context": context}))
    if name != "CADI":
        published.set_params(epoch_num=2)
    rebuilt = kind(**published.get_params())
    scores = published.fit(history()).decision_function(today())
    assert (rebuilt.fit(history()).decision_function(today()) == scores).all()
    np.testing.assert_allclose(
        serve(published).decision_function(today()), scores, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("CWAE", "contamination", 0.6),
        ("CWAE", "contamination", "high"),
        ("CWAE", "epoch_num", 0),
        ("CWAE", "device", "tpu"),
        ("CWAE", "hidden_neuron_list", []),
        ("CVAE", "kl_weight", -1),
        ("CMDN", "n_components", 1.5),
        ("NPSAE", "candidate", "middle"),
        ("CADI", "margin", 2),
        ("ContextWrapper", "min_context_rows", -1),
    ],
)
def test_bad_parameters_are_named_at_fit(name, parameter, value):
    detector = make(name, **{parameter: value})
    with pytest.raises(ValueError, match=parameter):
        detector.fit(history())


@contextual
def test_one_content_column_and_contexts_of_one_row(name):
    rng = np.random.default_rng(0)
    users = np.r_[np.repeat(np.arange(5), 60), np.arange(100, 150)]
    frame = pd.DataFrame({"user": users, "x": users % 5 * 10 + rng.normal(size=350)})
    probes = pd.DataFrame({"user": [0, 4, 100], "x": [0.0, 0.0, 0.0]})
    assert make(name, contamination=0.05).fit(frame).predict(probes)[:2].tolist() == [0, 1]
