import numpy as np
import pandas as pd
import pytest
from pyod.models.knn import KNN
from pyod.models.lof import LOF

from pyod_context import CWAE, ContextWrapper
from pyod_context.datasets import make_payments
from tests.support import CONTEXTUAL, make, numbers


@pytest.mark.parametrize("name", CONTEXTUAL)
@pytest.mark.slow
def test_new_normal_rows_are_flagged_alike_in_contexts_of_every_size(name):
    """Over three tables, since a band of one has too few contexts to tell a rate by."""
    found = []
    for seed in range(3):
        payments, _ = make_payments(24_000, n_users=1_200, contamination=0, random_state=seed)
        payments = payments.sample(frac=1, random_state=0)
        train, new = payments[:12_000], payments[12_000:]
        sizes = train["user"].value_counts().reindex(new["user"], fill_value=0)
        found.append([make(name, contamination=0.05).fit(train).predict(new), sizes])
    flagged, sizes = np.hstack(found)
    for low, high in [(0, 1), (0, 10), (10, 100), (100, np.inf)]:
        assert 0.025 <= flagged[(low <= sizes) & (sizes < high)].mean() <= 0.1, (low, high)


def test_a_noisy_context_gets_a_higher_threshold():
    rng = np.random.default_rng(0)
    host = np.tile(["calm", "noisy"], 3000)
    frame = pd.DataFrame(
        {"host": host, "load": rng.normal(size=6000) * np.where(host == "calm", 1, 8)}
    )
    detector = CWAE(context="host", contamination=0.05, epoch_num=8, random_state=0).fit(
        frame[:3000]
    )
    cuts = detector.context_thresholds_.set_index("host")
    assert cuts["n_rows"].tolist() == [1500, 1500]
    assert cuts.loc["noisy", "threshold"] > cuts.loc["calm", "threshold"] + 1
    rates = pd.Series(detector.predict(frame[3000:])).groupby(host[3000:]).mean()
    assert rates.between(0.01, 0.1).all()


def users(n_rows, seed):
    """Eight users with levels of their own. User 0 is far noisier than the others."""
    rng = np.random.default_rng(seed)
    user = rng.integers(8, size=n_rows)
    amount = 10 * user + rng.normal(size=n_rows) * np.where(user == 0, 15, 2)
    return pd.DataFrame({"user": user, "amount": amount, "shop": rng.choice(list("abc"), n_rows)})


@pytest.mark.parametrize("base", [LOF, KNN])
def test_neighbours_on_whole_numbers_with_many_ties(base):
    wrapper = ContextWrapper(base(), context="user", contamination=0.05, random_state=0)
    assert wrapper.fit(users(2000, 0).round()).predict(users(2000, 1).round()).mean() < 0.1


def test_a_context_that_is_absent_when_recalibrating_keeps_its_scale(serve):
    detector = make("CWAE", contamination=0.05).fit(users(2000, 0))
    away, others = (users(4000, 2).query(f"user {test} 0") for test in ("==", "!="))
    before = [detector.decision_function(rows) for rows in (away, others)]
    detector.recalibrate(users(1000, 1).query("user != 0"))
    as_others_moved = np.polyfit(before[1], detector.decision_function(others), 1)
    moved = detector.decision_function(away) - np.polyval(as_others_moved, before[0])
    assert np.abs(moved).mean() < 0.1
    own = detector.context_thresholds_.set_index("user").loc["0"]
    assert own["n_rows"] == 0
    assert (serve(detector).predict(away) == (detector.raw_score(away) > own["threshold"])).all()


def test_clean_rows_on_the_maximum_pass_in_the_exported_file_too(serve):
    rows = users(500, 0)[["user", "shop"]]
    for seed in range(3):
        published = CWAE.from_paper(context="user", epoch_num=8, random_state=seed).fit(rows)
        assert not serve(published).predict(rows).any()


@pytest.mark.parametrize("name", ["CWAE", "CADI"])
@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.slow
def test_a_rows_own_session_does_not_vouch_for_it(name, time):
    """Each visit to a page is five rows. Left out one at a time, no page would ever look new."""
    rng = np.random.default_rng(0)
    user = rng.integers(200, size=4_000)
    visits = pd.DataFrame({"user": user, "page": (user + rng.zipf(1.3, 4_000)) % 300})
    log = "id " + visits.loc[visits.index.repeat(5)].astype(str)
    log["time"] = pd.Timestamp("2026-01-05") + pd.to_timedelta(np.arange(20_000) * 5, unit="s")
    detector = make(name, time=time, contamination=0.02)
    fits = (detector.set_params(random_state=seed).fit(log[:14_000]) for seed in range(4))
    assert 0.005 < np.mean([fit.predict(log[14_000:]) for fit in fits]) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_values_that_are_routinely_new_raise_no_alarm(seed):
    """The pages that training had once are 4% of the rows, and so alike that all may be flagged."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"user": rng.integers(40, size=9_000), "page": rng.zipf(1.2, 9_000)})
    detector = make("CWAE", categorical="page", contamination=0.02).fit(rows[:6_000])
    n_seen = rows["page"][6_000:].map(rows["page"][:6_000].value_counts()).fillna(0)
    assert (n_seen == 0).mean() > 0.2
    is_flagged = detector.predict(rows[6_000:])
    assert not is_flagged[n_seen == 0].any()
    assert is_flagged[n_seen > 1].mean() < 0.02


@pytest.mark.parametrize("name", ["CWAE", "ContextWrapper"])
def test_a_users_own_date_is_no_clock(name):
    """Left out by it, every training row would be a stranger's, and nothing new would stand out."""
    rng = np.random.default_rng(0)
    user = rng.integers(30, size=3_000)
    signed_up = pd.Timestamp("2020-01-01") + pd.to_timedelta(50 * user, unit="D")
    shop = (user + rng.integers(2, size=3_000)) % 30
    rows = pd.DataFrame({"user": user, "signed_up": signed_up, "shop": shop})
    detector = make(name, categorical="shop", contamination=0.01).fit(rows[:2_000])
    assert detector.predict(rows[2_000:].assign(shop=(shop[2_000:] + 9) % 30)).mean() > 0.9


@pytest.mark.parametrize("name", ["CWAE", "CADI"])
def test_a_chosen_context_keeps_the_rate_where_newcomers_are_routine(name):
    """Half the rows are of visitors who come for one session, which must not vouch for them."""
    rng, n = np.random.default_rng(0), 16_000
    session = np.arange(n) // 8
    user = np.where(session % 2, session + 100, rng.integers(5, size=n))
    log = pd.DataFrame(
        {
            "time": pd.date_range("2026-01-01", periods=n, freq="5s"),
            "user": [f"u{number}" for number in user],
            "size": user % 7 * 0.5 + rng.normal(size=n),
        }
    )
    detector = make(name, "auto", candidates="user", contamination=0.02).fit(log[:8_000])
    assert detector.context_ == ("user",)
    assert 0.005 < detector.predict(log[8_000:]).mean() < 0.04


def test_mixtures_that_overfit_a_small_table_do_not_set_its_threshold():
    fits = (make("CWAE", None, contamination=0.01).fit(numbers(300, seed=s)) for s in range(4))
    assert 0.002 < np.mean([fit.predict(numbers(2_000, seed=9)) for fit in fits]) < 0.02
