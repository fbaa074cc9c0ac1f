"""Whether the detectors find what they are for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pyod_context import CWAE
from pyod_context.datasets import make_payments
from tests.support import CONTEXTUAL, MAKERS, make, numbers

PAYMENTS, IS_FRAUD = make_payments(6_000, n_users=60, contamination=0.05, random_state=2)
TRAIN, TEST = PAYMENTS[:4_000][IS_FRAUD[:4_000] == 0], PAYMENTS[4_000:]


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_context_reveals_what_is_ordinary_overall(name):
    def auroc(context):
        detector = make(name, context, ignore=None if context else "user").fit(TRAIN)
        return roc_auc_score(IS_FRAUD[4_000:], detector.decision_function(TEST))

    assert auroc("user") > 0.9
    assert auroc("auto") > 0.85
    assert auroc(None) < 0.7


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_a_continuous_context(name):
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 18, 2000)
    frame = pd.DataFrame({"age": age, "height": 50 + 7 * age + rng.normal(0, 4, 2000)})
    detector = make(name, "age", contamination=0.02).fit(frame)
    assert detector.predict([[2, 64], [16, 162], [2, 162], [16, 64]]).tolist() == [0, 0, 1, 1]
    assert len(detector.context_thresholds_) == 16


def test_cwae_sees_a_cell_that_does_not_fit_its_row():
    x = numbers(2000, 2)
    frame = pd.DataFrame({"shop": "a", "quantity": x[:, 0], "total": x[:, 0] + 0.05 * x[:, 1]})
    detector = CWAE(context="shop", contamination=0.01, random_state=0).fit(frame)
    assert detector.predict([["a", 1, 1], ["a", 1, 0.3]]).tolist() == [0, 1]
    assert detector.explain(frame).sum(axis=1).to_numpy() == pytest.approx(
        detector.raw_score(frame), abs=1e-5
    )


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.slow
def test_a_corrupted_cell_ranks_first_nine_times_in_ten(name):
    parameters = {} if name in ("CADI", "ContextWrapper") else {"epoch_num": None}
    detector, rows = make(name, **parameters).fit(TRAIN), TEST[IS_FRAUD[4_000:] == 0][:19]
    changes = {"amount": rows["amount"] * 500, "country": "XX", "channel": "fax", "shop": "casino"}
    hits = [detector.explain(rows.assign(**{c: v})).idxmax(axis=1) == c for c, v in changes.items()]
    assert np.mean(hits) >= 0.9


def test_auto_takes_no_context_when_columns_are_independent_and_an_id_never_wins():
    frame = pd.DataFrame(numbers(1500)).assign(id=[f"row {i}" for i in range(1500)])
    assert make("CADI", "auto", categorical="id").fit(frame).context_ == ()


def test_candidates_limit_the_choice():
    detector = make("CADI", "auto", candidates=["shop", "country"]).fit(TRAIN, validation=TEST)
    assert set(detector.context_scores_["candidate"]) == {"shop", "country", "no context"}
    assert detector.context_ == (detector.context_scores_["candidate"][0],)


def test_a_column_of_thousands_of_values_has_a_bounded_softmax_and_still_counts(serve):
    rng = np.random.default_rng(0)
    user = rng.integers(100, size=12_000)
    frame = pd.DataFrame({"user": user, "shop": [f"s{u}-{rng.integers(20)}" for u in user]})
    detector = make("CWAE", epoch_num=2).fit(frame)
    assert detector._state.scorer.model.forecaster.network.widths == [256]
    rows = pd.concat([frame[:200], frame[:200].assign(user=(user[:200] + 1) % 100)])
    assert roc_auc_score(np.arange(400) >= 200, serve(detector).decision_function(rows)) > 0.99


def test_cadi_splits_only_where_rows_are_sparse():
    rows = np.r_[numbers(500, 1), numbers(500, 1, seed=1) + 40]
    forest = make("CADI", None, max_depth=1).fit(rows)._state.scorer.model.members[0].forest
    # In units of the mean deviation, the two clusters lie at -1 and 1, each 0.05 wide.
    assert (np.abs(np.abs(forest.threshold[forest.roots]) - 1) > 0.04).all()


def test_a_tiny_amount_stands_out_as_a_huge_one_does():
    rng = np.random.default_rng(0)
    user = rng.integers(4, size=1000)
    frame = pd.DataFrame({"user": user, "amount": 5 * 6.0**user * rng.lognormal(0, 0.3, 1000)})
    detector = make("CWAE", contamination=0.01).fit(frame)
    assert detector.predict([[0, 5], [0, 0.1], [0, 250], [3, 5]]).tolist() == [0, 1, 1, 1]
