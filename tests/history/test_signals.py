import pickle

import numpy as np
import pandas as pd
import pytest

from pyod_context import CWAE, NPSAE, ContextWrapper
from pyod_context.history.fitting import MAX_ACTORS
from tests.history.logs import TODAY, burst, later, past, timed, trained, with_burst
from tests.support import CONTEXTUAL, QUICK, make

every = pytest.mark.parametrize("name", CONTEXTUAL)


def main_reason(detector, log):
    """Of the last row."""
    return detector.reasons(log.reset_index(drop=True), top=1).iloc[-1]


@every
def test_a_burst_of_ordinary_rows_is_caught_and_explained(name):
    flagged = trained(name).predict(with_burst())
    assert flagged[-25:].all()
    assert flagged[:-40].mean() < 0.04
    assert not flagged[-40]
    reason = main_reason(trained(name), with_burst())
    assert reason["column"] in ("user: rate", "terminal: rate")
    assert reason["value"].startswith("40 events in 30 minutes for ")
    assert reason["expected"] in ("usually under 2", "usually under 3")


def test_a_rate_is_judged_by_its_own_actor():
    nightly = [burst(user="robot", start=day) for day in pd.date_range("2026-03-02", periods=21)]
    detector = timed(entities=None).fit(pd.concat([past(), *nightly]))
    rates = [detector.explain(burst(user=user))["user: rate"].max() for user in ("robot", "u7")]
    assert rates[0] == 0
    assert rates[1] > 10


def test_one_burst_in_training_is_found_there_and_does_not_become_usual():
    detector = timed().fit(pd.concat([past(), burst(start=pd.Timestamp("2026-03-10 12:00"))]))
    assert detector.labels_[-20:].all()
    assert detector.predict(burst(60))[-15:].all()


def test_a_rate_that_lasts_becomes_the_actors_own():
    steady = burst(4_000, "server", TODAY, seconds=20 * 86_400)
    with pytest.warns(UserWarning, match="'user'"):
        rates = trained().explain(steady)["user: rate"]
    assert rates[:100].max() > 3
    assert rates[-1_000:].max() == 0


def test_each_newcomer_has_a_history_of_its_own():
    with pytest.warns(UserWarning, match="'user'"):
        crowd, one = (
            trained().explain(burst(user=user)).iloc[-1]
            for user in ([f"new {number}" for number in range(40)], "new")
        )
    assert crowd["user: rate"] == 0
    assert one["user: rate"] > 10
    assert crowd["terminal: rate"] == one["terminal: rate"] > 10


def test_explaining_the_oddest_rows_warns_of_nothing():
    log = pd.concat([later(), *(burst(1, user=f"u{n}", app="new") for n in range(30))])
    assert trained().cases(log, "1min")["reason"].str.contains("app new").sum() == 30


def test_a_first_visit_counts_once():
    visits = burst(2, seconds=7_200, terminal=120)
    first, second = trained().explain(visits)["user with terminal: first"]
    assert first > 1
    assert second == 0
    assert "first time with terminal 120 for user u7" in list(trained().reasons(visits)["value"])


def test_a_run_of_odd_rows_lifts_a_slightly_odd_one_but_no_ordinary_one():
    def last_score(earlier, last):
        rows = burst(8, seconds=86_400, bytes=[earlier] * 7 + [last])
        return trained().decision_function(rows)[-1]

    assert last_score(300, 120) > last_score(55, 120) + 2
    assert last_score(300, 55) == last_score(55, 55)
    run = burst(8, seconds=86_400, bytes=[300] * 7 + [120])
    assert main_reason(trained(), run)["column"] == "user: streak"


def test_a_dormant_account_is_flagged_with_its_true_gap():
    """It falls silent in training, and wakes while the others are busy."""
    asleep = past().query("user != 'u7' or time < '2026-03-12'")
    log = pd.concat([later().query("user != 'u7'"), burst(1, start=TODAY + pd.Timedelta(days=40))])
    detector = timed(entities=None, ignore="terminal").fit(asleep)
    assert detector.predict(log)[-1]
    assert main_reason(detector, log)["value"] == "first event in 51 days for user u7"


@pytest.mark.parametrize("n_users", [100, 500, 2_500])
def test_an_actor_that_seldom_comes_is_not_silent(n_users):
    rng = np.random.default_rng(0)
    log = pd.concat([past(), later()]).assign(user=rng.integers(n_users, size=4_000))
    detector = timed(entities=None, ignore="terminal").fit(log[:2_600])
    pace = detector.explain(log[2_600:]).filter(like="user: pace")
    assert pace.shape[1] == (n_users < 2_500)  # So many users count as short-lived.
    assert (pace > 0).any(axis=1).mean() < 0.01


def test_a_flood_in_training_does_not_set_the_threshold():
    flood = burst(500, start=pd.Timestamp("2026-03-10 12:00"))
    detector = timed().fit(pd.concat([past(), flood]))
    assert detector.labels_[-480:].all()
    assert detector.predict(burst(user="u8", terminal=108, app="c", bytes=150))[-25:].all()
    assert detector.predict(later()).mean() < 0.03


@every
def test_a_pause_after_training_is_no_anomaly(name):
    resumed = later().assign(time=later()["time"] + pd.Timedelta(weeks=52))
    assert (
        trained(name)
        .explain(resumed)
        .filter(like="pace")
        .equals(trained(name).explain(later()).filter(like="pace"))
    )
    assert trained(name).predict(resumed).mean() <= trained(name).predict(later()).mean() + 0.005


def test_the_end_of_training_is_remembered():
    log = burst(start=TODAY - pd.Timedelta(seconds=58))
    detector = timed().fit(pd.concat([past(), log[:-1]]))
    assert main_reason(detector, log[-1:])["value"].startswith("about 39 events")


@every
def test_scoring_changes_nothing_and_survives_a_pickle(name):
    before = pickle.dumps(trained(name))
    scores = trained(name).decision_function(with_burst())
    assert (trained(name).decision_function(with_burst()) == scores).all()
    assert (pickle.loads(before).decision_function(with_burst()) == scores).all()


def test_a_number_orders_events_and_is_no_trend():
    def numbered(log):
        return log.assign(time=(log["time"] - pd.Timestamp(0)) // pd.Timedelta(seconds=1))

    with pytest.warns(UserWarning, match="looks like a clock"):
        detector = timed().fit(numbered(past()))
    assert detector.columns_["time"] == "position"
    assert "time" not in detector.explain(numbered(later()))
    flagged = detector.predict(numbered(with_burst()))
    assert flagged[-25:].all()
    assert flagged[:-40].mean() < 0.04


def test_an_array_names_its_time_by_position(serve):
    def array(log):
        hours = (log["time"] - TODAY) / pd.Timedelta(hours=1)
        return np.column_stack([log["user"].str[1:].astype(int), hours, log["bytes"]])

    detector = make("CWAE", 0, time=1, contamination=0.01).fit(array(past()))
    assert detector.predict(array(burst()))[-20:].all()
    assert serve(detector).predict(array(burst()))[-20:].all()


@pytest.mark.parametrize("context", [None, "auto", ["user", "app"], ["user", "bytes"], "bytes"])
def test_any_context(context, serve):
    detector = timed(context=context, entities=None, categorical="terminal").fit(past())
    for scorer in (detector, serve(detector)):
        assert scorer.predict(with_burst())[-10:].all()
        assert scorer.cases(with_burst(), "1h")["n_rows"].sum() == len(with_burst())


@pytest.mark.parametrize("as_number", [False, True])
def test_a_log_of_only_who_and_when(as_number, serve):
    def bare(log):
        times = (log["time"] - TODAY).dt.total_seconds() if as_number else log["time"]
        return pd.DataFrame({"user": log["user"], "time": times})

    served = serve(timed(entities=None).fit(bare(past())))
    assert served.predict(bare(with_burst()))[-25:].all()


@pytest.mark.parametrize("spell", ["010.001.002.{:03}".format, "{:04}".format, lambda n: n + 2**60])
def test_actors_are_identifiers_whatever_they_look_like(spell):
    def respelled(log):
        user = log["user"].str[1:].astype(int).map(spell)
        return log.assign(user=user, terminal=log["terminal"].map(spell))

    found = timed().fit(respelled(past())).explain(respelled(with_burst()))
    pd.testing.assert_frame_equal(
        found.filter(like="rate"), trained().explain(with_burst()).filter(like="rate")
    )


def test_a_context_that_seldom_recurs_is_still_an_actor():
    sparse = past().assign(user=np.arange(len(past())) * 20 // 21)
    detector = timed(entities=None, ignore="terminal").fit(sparse)
    assert detector.columns_["user"] == "category"
    assert detector.predict(burst(user=5))[-20:].all()


def test_an_entity_of_weight_0_is_never_blamed():
    detector = timed(column_weights={"terminal": 0}).fit(past())
    assert not detector.explain(with_burst()).filter(like="terminal").any(axis=None)
    scores = [
        detector.cases(burst(30, seconds=86_400, terminal=t), "7D")["score"] for t in (107, 120)
    ]
    assert scores[1][0] == pytest.approx(scores[0][0], abs=0.2)


@pytest.mark.parametrize("n_early", [1, 199])
def test_a_log_of_just_two_times(n_early, serve):
    log = past()[:200].assign(
        time=TODAY - pd.to_timedelta(1 * (np.arange(200) < n_early), unit="D")
    )
    detector = timed("CADI").fit(log)
    assert np.isfinite(serve(detector).decision_function(later())).all()


def test_dates_alone_tell_nothing_of_hours():
    def dated(log):
        return log.assign(time=log["time"].dt.date)

    reason = main_reason(timed().fit(dated(past())), dated(burst(200)))
    assert " events in a day for " in reason["value"]


def test_thresholds_set_on_other_rows_count_history():
    validated = timed(calibration=None).fit(past(), validation=with_burst())
    recalibrated = timed().fit(past()).recalibrate(with_burst())
    for detector in (validated, recalibrated):
        flagged = detector.predict(with_burst())
        assert flagged[-20:].all()
        assert flagged[:-40].sum() <= 0.01 * len(flagged)
    assert recalibrated.labels_[-20:].all()


@pytest.mark.parametrize("stray", ["1970-01-01", "2027-03-02"])
def test_a_stray_date_in_training_changes_neither_the_spans_nor_the_end(stray):
    log = past()
    log.loc[5, "time"] = pd.Timestamp(stray)
    with pytest.warns(UserWarning, match=f"taken for a mistake: {stray}"):
        detector = timed().fit(log)
    assert detector.explain(burst(1, terminal=120))["user with terminal: first"][0] > 1
    assert main_reason(detector, with_burst())["value"].startswith("40 events in 30 m")


@pytest.mark.parametrize(
    ("parameters", "cells", "message"),
    [
        ({"time": None}, {}, "history only in time"),
        ({"time": "tme"}, {}, "nearest name is 'time'"),
        ({"time": ["time", "bytes"]}, {}, "one column"),
        ({"time": "app"}, {}, "holds datetimes, but '[a-f]'"),
        ({"time": "user"}, {}, "both time and context"),
        ({"ignore": "time"}, {}, "both time and categorical or ignore"),
        ({"numeric": "terminal"}, {}, "both entities and numeric"),
        ({}, {"time": TODAY}, "fewer than two different times"),
        ({}, {"time": TODAY.time()}, "need their dates"),
        ({}, {"time": None}, "is empty"),
        ({}, {"time": "03/04/2026"}, "two readings"),
        ({"entities": list("abcdef")}, dict.fromkeys("abcdef", "x"), f"may have {MAX_ACTORS}"),
    ],
)
def test_mistakes_are_named(parameters, cells, message):
    with pytest.raises(ValueError, match=message):
        timed("CADI", **parameters).fit(past()[:200].assign(**cells))


@pytest.mark.filterwarnings("ignore:.*taken for a mistake")
def test_time_belongs_to_the_wrapper_and_not_to_its_base(serve):
    log = past().drop(columns="terminal")
    assert serve(ContextWrapper(NPSAE(**QUICK), context="user", time="time").fit(log)).stream()
    with pytest.raises(TypeError, match="Give it to the wrapper"):
        serve(ContextWrapper(CWAE(context=None, time=2, **QUICK), context="user").fit(log))
