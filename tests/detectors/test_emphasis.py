"""`direction=` and `column_weights=`."""

import pickle

import numpy as np
import pandas as pd
import pytest

from pyod_context import CWAE
from tests.support import CONTEXTUAL, assert_parity, history, make, numbers, today

every = pytest.mark.parametrize("name", CONTEXTUAL)


def spending(n_rows=2000):
    user, noise = np.arange(n_rows) % 4, numbers(n_rows, 2)
    return pd.DataFrame({"user": user, "amount": 100 * user + 5 * noise[:, 0], "fee": noise[:, 1]})


@every
@pytest.mark.parametrize(
    ("side", "labels"), [(None, [0, 1, 1]), ("high", [0, 0, 1]), ("low", [0, 1, 0])]
)
def test_only_the_named_side_of_the_contexts_usual_is_an_anomaly(name, side, labels, serve):
    direction = side and {"amount": side}
    detector = make(name, direction=direction, contamination=0.01).fit(spending())
    # Low for its user is high among all rows, and the other way round.
    rows = pd.DataFrame({"user": [2, 3, 0], "amount": [200, 230, 70], "fee": 0.0})
    for scorer in (detector, pickle.loads(pickle.dumps(detector)), serve(detector)):
        assert scorer.predict(rows).tolist() == labels


@pytest.mark.parametrize("name", ["CWAE", "CMDN", "CADI"])
def test_the_side_follows_a_continuous_context(name):
    age = np.linspace(0, 18, 2000)
    frame = pd.DataFrame({"age": age, "height": 50 + 7 * age + 4 * numbers(2000, 1)[:, 0]})
    detector = make(name, "age", direction={1: "high"}, contamination=0.01).fit(frame)
    assert detector.predict([[2, 100], [16, 125]]).tolist() == [1, 0]


@every
@pytest.mark.parametrize("context", ["user", "auto"])
def test_a_weight_scales_a_column_and_zero_never_blames(name, context, serve):
    weights = {"channel": 0.5, "amount": 0}
    plain = make(name, context, candidates="user").fit(history())
    weighed = make(name, context, candidates="user", column_weights=weights).fit(history())
    muted = make(name, context, candidates="user", column_weights={"amount": 0}).fit(history())
    rows = today().assign(amount=1e7)
    for scorer in (weighed, serve(weighed)):
        cells = scorer.explain(rows)
        assert_parity(cells["channel"], muted.explain(rows)["channel"] / 2)
        assert (cells["amount"] == 0).all()
        assert "amount" not in set(scorer.reasons(rows, top=20)["column"])
        assert scorer.predict(rows).mean() < 0.5 < plain.predict(rows).mean()


def test_a_column_of_weight_zero_is_still_evidence():
    x = numbers(2000, 2)
    frame = pd.DataFrame({"shop": "a", "quantity": x[:, 0], "total": x[:, 0] + 0.05 * x[:, 1]})
    detector = CWAE(
        context="shop", column_weights={"quantity": 0}, contamination=0.01, random_state=0
    )
    assert detector.fit(frame).predict([["a", 1, 1], ["a", 0, 1]]).tolist() == [0, 1]


def test_auto_never_takes_a_column_that_is_to_be_judged():
    assert make("CADI", "auto").fit(history()).context_ == ("user",)
    assert make("CADI", "auto", column_weights={"user": 2}).fit(history()).context_ != ("user",)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"direction": {"amont": "high"}}, "direction: there is no column 'amont'.*'amount'"),
        ({"direction": {"amount": "up"}}, "'high' or 'low', got 'up'"),
        ({"direction": {"shop": "high"}}, "'shop' has no high or low side"),
        ({"direction": {"amount": "high"}, "n_bins": 8}, "'amount' has no high or low side"),
        ({"direction": "high"}, "must be a dict"),
        ({"column_weights": {"user": 2}}, "'user' is the context"),
        ({"column_weights": {"shop": -1}}, "0 or more, got -1"),
        ({"column_weights": {"shop": np.nan}}, "0 or more, got nan"),
        ({"column_weights": dict.fromkeys(range(1, 10), 0)}, "nothing is left to score"),
    ],
)
def test_mistakes_are_named(parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make("CWAE", **parameters).fit(history())
