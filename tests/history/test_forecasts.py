"""A small log for each signal, in which it alone can tell what is wrong."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

from tests.history.logs import TODAY, burst, later, past, timed, trained
from tests.history.monitoring import HOUR, fit, main_reason, monitor, of_h2_from, readings, two_days
from tests.support import assert_parity


def test_a_running_total_and_a_daily_rhythm_are_normal():
    assert monitor().predict(two_days()).mean() < 0.04
    assert "total" not in monitor().explain(two_days())


def test_a_total_that_is_reset_is_one_alarm():
    log = two_days()
    log.loc[is_reset := of_h2_from(20, log), "total"] -= 2e9
    assert monitor().predict(log)[is_reset][:3].tolist() == [1, 0, 0]
    reason = main_reason(monitor(), log, is_reset.idxmax())
    assert re.fullmatch(
        r"total is 520,0.. for host h2; its last readings suggested 2,000,519,9.. to 2,000,520,...",
        reason,
    )


def test_a_shift_of_two_deviations_is_flagged_once_it_lasts():
    log = two_days()
    log.loc[is_shifted := of_h2_from(10, log), "load"] += 2
    assert monitor().predict(log)[is_shifted][12:].mean() > 0.5
    assert monitor().explain(log)["host: shift"][is_shifted][12:].mean() > 3


def test_one_wild_reading_shifts_nothing():
    log = two_days()
    log.loc[wild := of_h2_from(10, log).idxmax(), "load"] = 900
    assert monitor().predict(log)[wild]
    assert monitor().explain(log)["host: shift"].max() < 4


def test_a_shift_in_the_harmless_direction_is_none():
    log, detector = two_days(), fit(readings(-24 * 14, 24 * 14, 0), direction={"load": "high"})
    down, up = (detector.explain(log.assign(load=log["load"] + x))["host: shift"] for x in (-3, 3))
    assert down[120:].max() == 0
    assert up[120:].min() > 2


def test_a_stuck_reading_is_the_first_case():
    log = two_days().drop(columns="total").assign(total=two_days()["total"])
    log.loc[of_h2_from(40, log), "load"] = 31.5
    case = monitor().cases(log, "1D").iloc[0]
    assert case["host"] == "h2"
    assert "load the same 8 times in a row for host h2" in case["reason"]


def test_an_early_event_is_flagged_and_the_one_after_it_is_not():
    log = two_days()
    extra = log[of_h2_from(20, log)][:1].assign(time=TODAY + 20.25 * HOUR, total=np.nan, load=31.0)
    log = pd.concat([log, extra], ignore_index=True)
    early = monitor().explain(log)["host: pace"]
    assert early.to_numpy().nonzero()[0].tolist() == [len(log) - 1]
    assert main_reason(monitor(), log, len(log) - 1) == (
        "only 15 minutes after the last event for host h2; usually an hour after it"
    )


@pytest.mark.parametrize("n_missed", [1, 3])
def test_a_host_may_miss_one_reading_but_not_several(n_missed):
    log = two_days()
    log = log[of_h2_from(20, log) == of_h2_from(20 + n_missed, log)]
    flagged = log[monitor().explain(log)["host: pace"] > 0]
    wanted = [] if n_missed == 1 else [["h2", TODAY + 23 * HOUR]]
    assert flagged[["host", "time"]].to_numpy().tolist() == wanted


def test_a_host_that_stops_is_the_first_case(serve):
    log = two_days()[~of_h2_from(2, two_days())]
    for scorer in (monitor(), serve(monitor())):
        case = scorer.cases(log).iloc[0]
        assert case[["host", "start", "n_rows"]].tolist() == ["h2", TODAY + HOUR, 0]
        assert case["reason"] == "no event for 46 hours; usually one within 2 hours"
    assert (monitor().cases(two_days())["n_rows"] > 0).all()


def test_an_absent_actor_keeps_the_type_of_its_column():
    def numbered(log):
        return log.assign(host=log["host"].str[1].astype(int))

    cases = fit(numbered(readings(-200, 200, 0))).cases(
        numbered(two_days()[~of_h2_from(2, two_days())])
    )
    assert cases.query("n_rows == 0")["host"].tolist() == [2]


def test_an_outage_of_all_is_one_case_and_no_host_is_blamed():
    log = two_days()[~two_days()["time"].between(TODAY + 5 * HOUR, TODAY + 40 * HOUR)]
    assert not monitor().explain(log)[["host: pace", "host: forecast"]][30:36].any(axis=None)
    absences = monitor().cases(log).query("n_rows == 0")
    assert absences["reason"].tolist() == [
        "no event at all for 37 hours; usually one within an hour"
    ]


def test_most_hosts_stopping_is_one_case():
    log = two_days()[(two_days()["host"] < "h2") | (two_days()["time"] < TODAY + 3 * HOUR)]
    (reason,) = monitor().cases(log).query("n_rows == 0")["reason"]
    assert reason.startswith("no event of 4 of the 6 usual values of host for 45 hours")


@pytest.mark.parametrize("n_at_once", [1, 7])
def test_readings_score_alike_in_any_stream(n_at_once, serve, tmp_path):
    log = two_days().drop(range(60, 200)).astype({"load": object}).reset_index(drop=True)
    log.loc[[20, 26, 70], "load"] = None, 0, np.inf
    served, found = serve(monitor()), []
    stream = served.stream()
    for start in range(0, len(log), n_at_once):
        part = log[start : start + n_at_once]
        found += [
            stream.score_record(part.iloc[0].to_dict()).score,
            *stream.decision_function(part[1:]),
        ]
        if start % 5 == 0:
            stream.save(tmp_path / "state")
            stream = served.stream(tmp_path / "state")
    assert_parity(found, wanted := monitor().decision_function(log))
    assert_parity(monitor().decision_function(log[:100]), wanted[:100])
    assert (pickle.loads(pickle.dumps(monitor())).decision_function(log) == wanted).all()


def test_the_time_may_be_the_context_and_splits_no_case():
    def alone(log):
        return log.query("host == 'h0'")[["time", "load"]]

    cases = fit(alone(readings(-400, 400, 0)), context="time").cases(alone(two_days()), "1D")
    assert cases.columns[0] == "start"
    assert cases["n_rows"].tolist() == [24, 24]


def test_large_amounts_are_normal_at_the_end_of_a_month_only(serve):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.sort(rng.uniform(0, 151, 2000)), "D")
    amounts = rng.lognormal(4, 0.2, 2000) * np.where(times.is_month_end, 6, 1)
    served = serve(fit(pd.DataFrame({"time": times, "host": "a", "amount": amounts})))
    days = pd.to_datetime(
        ["2026-06-14 12:00", "2026-06-30 12:00", "2028-02-28 12:00", "2028-02-29 12:00"]
    )
    rows = pd.DataFrame({"time": days, "host": "a", "amount": 330})
    assert [served.explain(rows[n:][:1])["amount"].item() > 5 for n in range(4)] == [1, 0, 1, 0]


def test_a_nightly_batch_is_odd_in_the_afternoon():
    def batch(start):
        return burst(user="u7", start=start, seconds=120)

    nights = pd.date_range("2026-03-02 02:00", periods=21)
    detector = timed("CADI", entities=None).fit(pd.concat([past(), *map(batch, nights)]))
    at_2, at_3, at_14 = (detector.predict(batch(TODAY + hour * HOUR)) for hour in (2, 3, 14))
    assert at_2.sum() + at_3.sum() <= 2
    assert at_14[10:].all()
    assert main_reason(detector, batch(TODAY + 14 * HOUR), 39).endswith("at this time of day")


def test_a_newcomer_is_odd_only_where_there_are_none():
    assert main_reason(trained(), burst(1, "eve"), 0).startswith("first event ever for user eve")
    crowd = past().assign(user=np.arange(len(past())) // 20)
    assert "user: newcomer" not in timed("CADI").fit(crowd).explain(past().assign(user=5))


def test_where_actors_come_once_an_eighth_card_is_odd():
    rng = np.random.default_rng(0)
    user = np.arange(3000) - (rng.random(3000) < 0.1)
    log = past()[:3000][["time", "bytes"]].assign(user=user, card=user)
    detector = timed("CADI", entities="card").fit(log)
    rows = burst(8, 9999, seconds=86_400).assign(card=np.arange(8) + 9000)
    assert detector.predict(rows)[[0, -1]].tolist() == [0, 1]
    assert detector.explain(rows)["user: volume"].is_monotonic_increasing


@pytest.mark.filterwarnings("ignore:Left out as row IDs")
@pytest.mark.parametrize("spell", ["INV-{}".format, lambda number: 50_000 + number])
def test_an_invoice_that_is_paid_twice(spell, serve):
    log = past().assign(invoice=[*map(spell, range(len(past())))])
    today = later()[:40].assign(invoice=[*map(spell, range(9000, 9040))])
    twice = pd.concat([today, log[-5:-4], today[3:4]], ignore_index=True)
    twice.loc[40:, "time"] = TODAY + 9 * HOUR
    detector = timed("CADI").fit(log)
    stream = serve(detector).stream()
    labels = [stream.score_record(row).label for row in twice.to_dict("records")]
    assert labels[40:] == [1, 1]
    assert sum(labels[:40]) <= 1
    assert re.match(r"again after \d+ hours with invoice", main_reason(detector, twice, 41))
    assert not detector.explain(twice.drop(columns="invoice"))["user with invoice: repeat"].any()
    assert detector.partial_fit(today).predict(twice[41:]).all()


@pytest.mark.filterwarnings("ignore:Left out as row IDs")
def test_a_row_number_is_no_invoice():
    detector = timed("CADI").fit(past().assign(row=np.arange(len(past()))))
    assert detector.explain(later().assign(row=0)).filter(like="repeat").empty


def test_a_count_in_a_reason_is_true_after_a_flood_has_faded():
    log = pd.concat(
        [burst(3000), burst(13, start=burst()["time"][0] + 1.2 * HOUR)], ignore_index=True
    )
    found, minutes = re.match(
        r"([\d,]+) events in (.*) for", main_reason(trained(), log, 3012)
    ).groups()
    since = log["time"].iloc[-1] - pd.Timedelta(minutes.replace("an ", "1 "))
    assert int(found.replace(",", "")) == (log["time"] >= since).sum()


def test_jitter_and_missed_readings_after_an_exact_training_are_normal():
    rng, log = np.random.default_rng(0), readings(0, 200, 1)
    jittered = log.assign(time=log["time"] + pd.to_timedelta(rng.integers(120, size=1200), "s"))
    assert not monitor().explain(jittered)["host: pace"].any()
    assert monitor().predict(log[rng.random(1200) > 0.1]).mean() < 0.03


def test_a_host_that_comes_back_after_days_is_the_first_case():
    log = readings(0, 120, 1)
    case = monitor().cases(log[~of_h2_from(10, log) | of_h2_from(100, log)]).iloc[0]
    assert case["reason"].startswith("first event in 4 days for host h2")


def test_a_count_that_reaches_back_before_the_call_says_so():
    detector = timed("CADI", adapt_after=0).fit(past()).partial_fit(burst()[:2])
    assert main_reason(detector, burst()[2:], 39).startswith("at least 38 events in ")
