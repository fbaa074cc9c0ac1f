"""Noise columns, gaps, dirty history and tiny tables."""

import numpy as np
import pandas as pd
import pytest
from pyod.models.knn import KNN
from sklearn.metrics import average_precision_score

from pyod_context import CWAE, NPSAE, ContextWrapper
from tests.support import CONTEXTUAL, MAKERS, make, numbers


def spending(n_rows, n_users=3, seed=0):
    rng = np.random.default_rng(seed)
    user = np.arange(n_rows) % n_users
    columns = {"amount": rng.normal(100, 10, n_rows), "shop": rng.choice(list("abc"), n_rows)}
    return pd.DataFrame({"user": [f"u{number}" for number in user], **columns})


NOISE = {
    "numbers": lambda rng, n: {f"n{i}": rng.normal(size=n) for i in range(20)},
    "categories": lambda rng, n: {
        f"n{i}": rng.geometric(0.3, n).clip(max=9).astype(str) for i in range(20)
    },
    "random IDs": lambda rng, n: {"terminal": [f"t{i}" for i in rng.integers(2_000, size=n)]},
}


@pytest.mark.parametrize("kind", NOISE)
@pytest.mark.parametrize("context", ["user", "auto"])
@pytest.mark.slow
def test_columns_that_say_nothing_do_not_drown_the_one_that_does(kind, context):
    rng, n = np.random.default_rng(0), 9_000
    user, is_odd = rng.integers(50, size=n), (rng.random(n) < 0.03) & (np.arange(n) >= 6_000)
    z = rng.normal(size=n) + 6 * is_odd
    frame = pd.DataFrame({"user": user.astype(str), "amount": user / 4 + z, **NOISE[kind](rng, n)})
    categorical = frame.select_dtypes(exclude=float).columns
    detector = CWAE(context=context, categorical=categorical, random_state=0).fit(frame[:6_000])
    found = average_precision_score(is_odd[6_000:], detector.decision_function(frame[6_000:]))
    assert found > (0.95 if context == "user" else 0.85)
    assert (detector.explain(frame[is_odd]).idxmax(axis=1) == "amount").mean() > 0.95


@pytest.mark.parametrize("n_users", [60, 600])
def test_quiet_users_do_not_fill_the_queue_where_auto_chose_them(n_users):
    rng, n = np.random.default_rng(0), 24_000
    activity, levels = rng.lognormal(0, 1.3, n_users), rng.uniform(0, 12, n_users)
    user = rng.choice(n_users, n, p=activity / activity.sum())
    is_odd = (rng.random(n) < 0.01) & (np.arange(n) >= 18_000)
    amount = levels[user] + rng.normal(size=n) + 6 * is_odd
    frame = pd.DataFrame({"user": [f"u{number}" for number in user], "amount": amount})
    detector = CWAE(candidates="user", random_state=0).fit(frame[:18_000])
    assert (
        average_precision_score(is_odd[18_000:], detector.decision_function(frame[18_000:])) > 0.8
    )
    rows = pd.DataFrame({"user": ["new", f"u{activity.argmax()}"], "amount": 6.0})
    assert (detector.explain(rows)["user"] * [1, -1] > 0).all()


def levels():
    """Forty users, each with a level of `x` that is far from most others'."""
    rng = np.random.default_rng(0)
    user = rng.integers(40, size=2_000)
    x, y = user + rng.normal(0, 0.5, 2_000), rng.normal(size=2_000)
    return pd.DataFrame({"user": [f"u{number}" for number in user], "x": x, "y": y})


@pytest.mark.filterwarnings("ignore:Most values")
@pytest.mark.parametrize("name", CONTEXTUAL)
def test_a_newcomers_unknown_level_hides_no_other_cell(name):
    detector, new = make(name, contamination=0.02).fit(levels()), levels()[:300].assign(user="new")
    assert detector.predict(new).mean() < 0.15
    assert detector.predict(new.assign(y=12)).mean() > 0.9


@pytest.mark.filterwarnings("ignore:Most values")
@pytest.mark.parametrize("name", ["CWAE", "CADI"])
def test_a_new_value_of_a_chosen_context_is_flagged_where_none_was_to_come(name):
    detector = make(name, "auto", candidates="user", contamination=0.02).fit(levels())
    assert detector.predict(levels()[:300].assign(user="new")).mean() > 0.95


def test_a_new_value_is_flagged_beside_many_counts_with_heavy_tails():
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(rng.lognormal(0, 2, (4_000, 1)) * rng.poisson(0.2, (4_000, 8)))
    frame = counts.add_prefix("n").assign(shift=rng.choice(["day", "night"], 4_000))
    detector = make("CWAE", None, contamination=0.01).fit(frame[:2_000])
    with pytest.warns(UserWarning, match="not seen"):
        assert detector.predict(frame[2_000:].assign(shift="weekend")).mean() > 0.95


def test_a_few_huge_amounts_in_training_do_not_hide_large_ones():
    """Amounts reach down to zero, so on a log scale the small ones would fill the queue."""
    rows = spending(9_000, n_users=30)
    rows["amount"] = np.abs(rows["amount"] - 80).round(2)
    rows.loc[:17, "amount"] *= 100
    detector = make("CWAE", contamination=0.01).fit(rows)
    assert detector.predict(rows[:60].assign(amount=60)).all()


@pytest.mark.parametrize("name", ["CWAE", "CVAE", "CMDN"])
@pytest.mark.parametrize("context", ["shop", None])
def test_a_gap_neither_outranks_a_wild_value_nor_blames_another_cell(name, context, serve):
    x = numbers(3000, 2)
    frame = pd.DataFrame({"shop": "a", "quantity": x[:, 0], "total": x[:, 0] + 0.05 * x[:, 1]})
    detector = make(name, context).fit(frame)
    gaps, wild = frame[:200].assign(total=np.nan), frame[:200].assign(total=20.0)
    for scorer in (detector, serve(detector)):
        assert scorer.decision_function(gaps).max() < scorer.decision_function(wild).min()
        cells = scorer.explain(gaps)
        assert (cells.idxmax(axis=1) == "total").mean() > 0.95
        assert cells["quantity"].mean() < scorer.explain(frame[:200])["quantity"].mean() + 0.3


@pytest.mark.parametrize("name", ["CWAE", "CVAE"])
def test_a_gap_in_a_category_is_less_than_a_new_value_or_a_wild_one(name, serve):
    served, rows = serve(make(name).fit(spending(3000))), spending(15, seed=1)
    gap, new, wild = (
        served.decision_function(rows.assign(**change))
        for change in ({"shop": None}, {"shop": "casino"}, {"amount": 300})
    )
    assert (gap < np.minimum(new, wild)).all()


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("n_rows", [30, 100, 1000])
def test_one_999999_in_training_blinds_no_detector(name, n_rows):
    dirty = spending(n_rows)
    dirty.loc[7, "amount"] = 999_999
    detector = NPSAE(random_state=0) if name == "NPSAE" else make(name, contamination=1 / n_rows)
    assert detector.fit(dirty).predict(spending(15, seed=1).assign(amount=100_100)).all()
    assert detector.labels_[7]


@pytest.mark.parametrize("name", [*CONTEXTUAL, "KNN"])
def test_one_training_row_for_each_context(name):
    detector = (
        ContextWrapper(KNN(), context="user", random_state=0) if name == "KNN" else make(name)
    )
    detector.set_params(contamination=0.05).fit(spending(300, 300))
    assert detector.predict(spending(300, 300, seed=1)).mean() < 0.12


@pytest.mark.parametrize("name", ["CADI", "ContextWrapper"])
@pytest.mark.parametrize("n_rows", [10, 30, 100])
def test_a_forest_of_few_rows_sees_a_far_value(name, n_rows):
    detector = make(name, contamination=0.02).fit(spending(n_rows))
    assert detector.predict(spending(15, seed=1).assign(amount=1e6)).all()


def plain_numbers(seed=0):
    return pd.DataFrame(numbers(2000, seed=seed), columns=list("abcd"))


@pytest.mark.parametrize("emphasis", [{"direction": {"a": "high"}}, {"column_weights": {"a": 0}}])
def test_a_harmless_value_does_not_hide_a_wild_one(emphasis):
    detector = make("CWAE", None, contamination=0.01, **emphasis).fit(plain_numbers())
    assert detector.predict(plain_numbers(1).assign(a=-10, b=8)).mean() > 0.95


def test_nor_does_a_gap(serve):
    detector = make("CWAE", None, contamination=0.01).fit(plain_numbers())
    assert serve(detector).predict(plain_numbers(1).assign(a=np.nan, b=8)).mean() > 0.95


def test_a_rare_gap_in_one_of_two_related_columns_is_no_wild_value():
    train, rows = (x.assign(b=x["a"] + 0.05 * x["b"]) for x in map(plain_numbers, (0, 1)))
    train.loc[:19, "b"] = np.nan
    detector = make("CWAE", None, contamination=0.01, epoch_num=None).fit(train)
    assert detector.predict(rows.assign(b=np.nan)).mean() < 0.35
