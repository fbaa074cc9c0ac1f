"""Cycles of any length, in readings and in counts, and what follows an incident."""

import numpy as np
import pandas as pd
import pytest

from tests.history.logs import START, TODAY, burst, later, past, timed, trained
from tests.history.monitoring import fit, main_reason
from tests.support import assert_parity


def hours(times):
    return (times - START).total_seconds() / 3_600


LEVELS = {
    "seven hours": ("20min", 21, lambda times: hours(times) % 7 < 1),
    "41 and a half readings": ("1h", 200, lambda times: hours(times) % 41.5 < 12),
    "first of the month": ("1D", 900, lambda times: times.day == 1),
    "summer": ("1D", 1_800, lambda times: times.month.isin([6, 7, 8])),
}


@pytest.mark.parametrize("cycle", LEVELS)
def test_a_usual_level_is_odd_out_of_its_season(cycle, serve):
    step, n_days, is_high = LEVELS[cycle]
    times = pd.date_range(START, START + pd.Timedelta(days=n_days), freq=step)
    high = is_high(times)
    noise = np.random.default_rng(0).normal(size=len(times))
    log = pd.DataFrame({"host": "a", "time": times, "load": 20 + 30 * high + noise})
    n_train = len(log) * 3 // 4
    detector, rows = fit(log[:n_train]), log[n_train:].reset_index(drop=True)
    assert detector.predict(rows).mean() < 0.05
    is_calm = ~pd.Series(high[n_train:]).rolling(7, center=True).max().astype(bool)
    odd = np.flatnonzero(is_calm)[20::50]
    rows.loc[odd, "load"] += 30
    assert detector.predict(rows)[odd].all()
    assert detector.predict(rows)[odd + 2].mean() < 0.3
    assert_parity(serve(detector).decision_function(rows), detector.decision_function(rows))


def logins(n_days):
    rng, n = np.random.default_rng(0), 40 * n_days
    times = START + pd.to_timedelta(np.sort(rng.uniform(0, n_days, n)), "D").round("s")
    return pd.DataFrame({"time": times, "user": [f"u{k}" for k in rng.integers(10, size=n)]})


@pytest.mark.parametrize(("every", "n_days"), [("7D", 70), ("MS", 190), ("61h", 40)])
def test_a_recurring_batch_is_odd_only_at_another_time(every, n_days, serve):
    def batch(start):
        return burst(60, start=start + pd.Timedelta("130min"), seconds=600)[["time", "user"]]

    starts = pd.date_range(START, START + pd.Timedelta(days=n_days + 35), freq=every)
    end = START + pd.Timedelta(days=n_days)
    detector = fit(pd.concat([logins(n_days), *map(batch, starts[starts < end])]), "user")
    due = starts[starts > end][0]
    off = batch(due + (starts[1] - starts[0]).round("D") / 2)
    assert detector.predict(batch(due)).mean() < 0.2
    assert detector.predict(off)[-30:].all()
    assert " at this " in main_reason(detector, off, 59)
    stream = serve(detector).stream()
    scores = [stream.score_record(event).score for event in off.to_dict("records")]
    assert_parity(scores, detector.decision_function(off))


def test_large_amounts_are_normal_on_the_first_of_the_month_only():
    rng, log = np.random.default_rng(0), logins(150)
    log["amount"] = rng.lognormal(4, 0.2, len(log)) * np.where(log["time"].dt.day == 1, 6, 1)
    detector = fit(log, "user")
    rows = log[:2].assign(time=pd.to_datetime(["2026-09-01", "2026-09-09"]), amount=330)
    assert (detector.explain(rows)["amount"] > 5).tolist() == [False, True]


def test_an_actor_whose_rate_falls_to_a_tenth_is_the_first_case():
    rng = np.random.default_rng(0)
    log = logins(600).assign(time=lambda rows: START + (rows["time"] - START) / 40)
    is_later = log["time"] > START + pd.Timedelta(days=12)
    is_dropped = (log["user"] == "u3") & (rng.random(len(log)) < 0.9)
    case = fit(log[~is_later], "user").cases(log[is_later & ~is_dropped], "1D").iloc[0]
    assert case["user"] == "u3"
    assert "between events for user u3; usually about" in case["reason"]


@pytest.mark.parametrize("incident", ["flood", "odd rows"])
def test_normal_rows_after_an_incident_are_not_flagged(incident):
    start = TODAY + pd.Timedelta("1h")
    odd = burst(500, start=start) if incident == "flood" else burst(15, start=start, bytes=900.0)
    rows = later()[later()["time"] > start + pd.Timedelta("4h")]
    flagged = trained().predict(pd.concat([odd, rows]))
    assert flagged[10 : len(odd)].all()
    assert flagged[len(odd) :][rows["user"] == "u7"].mean() < 0.15


@pytest.mark.filterwarnings("ignore:Left out as row IDs")
def test_repeats_count_though_training_has_many_and_numbers_them_from_one():
    invoices = np.arange(1, len(past()) + 1)
    log = past().assign(invoice=invoices)
    log = pd.concat([log, log[::25].assign(time=lambda rows: rows["time"] + pd.Timedelta("1min"))])
    rows = pd.concat([log[-1:], log[:1].assign(invoice=10**6)]).assign(
        time=TODAY + pd.Timedelta("1h")
    )
    again, new = timed("CADI").fit(log).explain(rows)["user with invoice: repeat"]
    assert again > 0.5
    assert new == 0
