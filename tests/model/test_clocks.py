import numpy as np
import pandas as pd
import pytest

from tests.support import MAKERS, make


def log(start, span, n_rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    times = pd.Timestamp(start) + pd.Timedelta(span) * np.sort(rng.random(n_rows))
    users = rng.choice(list("abcde"), n_rows)
    return pd.DataFrame({"time": times, "user": users, "bytes": rng.normal(size=n_rows)})


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("span", ["3h", "2D", "5D", "30D"])
def test_the_future_is_no_anomaly(name, span):
    past = log("2026-03-02 09:00", span)
    past.loc[0, "time"] = pd.Timestamp("1999-01-01") if span == "3h" else past.loc[0, "time"]
    later = log(past["time"].max(), "60D", seed=1)
    assert make(name, contamination=0.02).fit(past).predict(later).mean() < 0.05


@pytest.mark.parametrize("name", ["CADI", "ContextWrapper"])
@pytest.mark.parametrize("span", ["3D", "21D", "28D"])
def test_a_few_whole_turns_of_the_clock_keep_the_rate(name, span):
    past, later = log("2026-03-02", span, 6000), log("2026-04-06", "28D", 6000, seed=1)
    assert 0.067 < make(name, contamination=0.1).fit(past).predict(later).mean() < 0.15


def test_a_column_of_mostly_rare_values_keeps_the_rate_on_later_rows():
    """A forest takes any shift of its tied features for news, such as that from n to 7n/8 rows."""
    rows = log("2026-03-02", "56D", 12_000).drop(columns="bytes")
    rows["target"] = np.random.default_rng(0).integers(6_000, size=len(rows)).astype(str)
    # The scores tie in blocks of up to a twelfth of the rows, so one forest's rate is coarse.
    options = {"contamination": 0.05, "categorical": "target"}
    detectors = [make("ContextWrapper", random_state=seed, **options) for seed in range(4)]
    rates = [detector.fit(rows[:6000]).predict(rows[6000:]).mean() for detector in detectors]
    assert 0.025 < np.mean(rates) < 0.08


@pytest.mark.parametrize("name", ["CWAE", "CADI"])
def test_after_a_month_of_office_hours_sunday_night_is_odd(name, serve):
    past = log("2026-03-02", "30D", 6000)
    past = past[past["time"].dt.hour.between(9, 17) & (past["time"].dt.day_of_week < 5)]
    times = pd.to_datetime(["2026-04-07 11:00", "2026-04-05 03:00"])
    detector = make(name, contamination=0.01).fit(past)
    rows = pd.DataFrame({"time": times, "user": "a", "bytes": 0.0})
    assert detector.predict(rows).tolist() == serve(detector).predict(rows).tolist() == [0, 1]


def test_times_of_day_count_though_they_span_less_than_one():
    past = log("2026-03-02 09:00", "8h")
    detector = make("CWAE", contamination=0.01).fit(past.assign(time=past["time"].dt.time))
    rows = [[pd.Timestamp(time).time(), "a", 0.0] for time in ("11:00", "03:00")]
    assert detector.predict(rows).tolist() == [0, 1]


@pytest.mark.parametrize("context", ["time", "user"])
def test_a_short_span_can_be_the_context_or_all_the_content(context, serve):
    past = log("2026-03-02 09:00", "3h")[["time", "user"]]
    served = serve(make("CWAE", context).fit(past))
    later = past.assign(time=past["time"] + pd.Timedelta("100h"))
    assert (served.decision_function(later) == served.decision_function(past)).all()
