"""What one line of pandas would catch."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks.peers import our_detector
from pyod_context.datasets import make_payments
from tests.support import CONTEXTUAL, make

PAYMENTS, IS_FRAUD = make_payments(random_state=0)
LATER = PAYMENTS[18_000:][IS_FRAUD[18_000:] == 0]

each_detector = pytest.mark.parametrize("name", CONTEXTUAL)
with_and_without_time = pytest.mark.parametrize("time", [None, "time"])


@cache
def as_in_the_readme(name, time):
    detector = our_detector(name, 0, context="user", time=time, contamination=0.01)
    return detector.fit(PAYMENTS[:18_000])


@each_detector
@with_and_without_time
@pytest.mark.slow
def test_a_huge_amount_is_flagged(name, time):
    """Each user pays once, so that no error follows another."""
    detector, rows = as_in_the_readme(name, time), LATER.drop_duplicates("user")
    flagged = [
        detector.predict(rows.assign(amount=rows["amount"] * k)).mean() for k in (1, 10, 100)
    ]
    assert flagged[0] < 0.03
    assert flagged[1] >= 0.5
    assert flagged[2] >= 0.95


@each_detector
@with_and_without_time
def test_a_larger_miss_never_scores_lower(name, time):
    detector, rows = as_in_the_readme(name, time), LATER.drop_duplicates("user")
    factors = [30, 100, 1e3, 1e4, 1e6, 1e9, 1e15]
    scores = [detector.decision_function(rows.assign(amount=rows["amount"] * k)) for k in factors]
    assert (np.diff(scores, axis=0) > 0).all()


@each_detector
@with_and_without_time
def test_a_newcomer_may_repeat_itself(name, time):
    past, is_normal = PAYMENTS[:18_000], IS_FRAUD[:18_000] == 0
    again = past[(past.groupby("user")["user"].transform("size") <= 2) & is_normal]
    again = again.assign(time=again["time"] + pd.Timedelta(weeks=13))
    assert as_in_the_readme(name, time).predict(again).mean() <= 0.03


@pytest.mark.parametrize("time", [None, "time"])
def test_a_lone_reading_is_judged_by_the_clock_and_not_the_clock_by_it(time):
    times = pd.date_range("2026-01-05", periods=2_000, freq="h")
    noise = np.random.default_rng(0).normal(0, 0.5, 2_000)
    log = pd.DataFrame(
        {"time": times, "load": 50 + 10 * np.sin(times.hour / 24 * 2 * np.pi) + noise}
    )
    detector = make("CWAE", "auto", time=time).fit(log[:1_900])
    assert detector.context_ == ("time",)
    assert (detector.reasons(log[1_900:].assign(load=200), top=1)["column"] != "time").all()
