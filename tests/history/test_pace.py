"""The gaps between an actor's events: dormancy, outages, and periodic events that come too soon."""

import numpy as np
import pandas as pd
import pytest

from tests.history.logs import START
from tests.support import make

HOUR, DAY = 3_600, 86_400


def log_of(seconds_by_host):
    """Return the events of some hosts in order of time, each with an ordinary number."""
    parts = (
        pd.DataFrame({"time": START + pd.to_timedelta(seconds, unit="s"), "host": f"h{number}"})
        for number, seconds in enumerate(seconds_by_host)
    )
    log = pd.concat(parts).sort_values("time", kind="stable", ignore_index=True)
    return log.assign(x=np.random.default_rng(0).normal(size=len(log)))


def fit_and_rest(log, n_days):
    is_later = log["time"] >= START + pd.Timedelta(days=n_days)
    detector = make("CADI", "host", time="time", contamination=0.01).fit(log[~is_later])
    return detector, log[is_later]


def with_pace(detector, rows):
    """Return the host and the seconds of each row that the signal alone would get flagged."""
    found = rows[detector.explain(rows)["host: pace"] > 5]
    return [*zip(found["host"], (found["time"] - START).dt.total_seconds(), strict=True)]


def test_a_dormant_account_needs_only_a_few_events_in_training():
    rng = np.random.default_rng(0)
    hosts = [np.sort(rng.uniform(0, 500 * DAY, 55)) for _ in range(200)]
    hosts[0] = np.append(np.linspace(DAY, 80 * DAY, 10), 490 * DAY)
    detector, rows = fit_and_rest(log_of(hosts), 90)
    found = with_pace(detector, rows)
    assert ("h0", 490 * DAY) in found
    assert len(found) < len(rows) / 1_000


def test_one_outage_does_not_hide_the_next():
    hours = np.arange(0, 26 * DAY, HOUR)
    is_down = ((hours > 16 * DAY) & (hours < 19 * DAY)) | ((hours > 22 * DAY) & (hours < 24 * DAY))
    log = log_of([hours[~is_down], *(hours + 60 * n for n in range(1, 8))])
    assert with_pace(*fit_and_rest(log, 14)) == [("h0", 19 * DAY), ("h0", 24 * DAY)]


@pytest.mark.parametrize("minutes", [3, 24])
def test_an_extra_run_is_early_though_the_job_rests_at_night(minutes):
    hours = np.add.outer(np.arange(21) * DAY, np.arange(9, 18) * HOUR).ravel()
    extra = 16 * DAY + 13 * HOUR + 60 * minutes
    log = log_of([np.append(hours, extra), *(hours + 60 * n for n in range(1, 8))])
    assert with_pace(*fit_and_rest(log, 14)) == [("h0", extra)]


def test_the_start_of_a_session_is_no_return_from_dormancy():
    rng = np.random.default_rng(0)
    hosts = [
        (rng.uniform(0, 56 * DAY, (40, 1)) + rng.exponential(30, (40, 10)).cumsum(axis=1)).ravel()
        for _ in range(30)
    ]
    assert with_pace(*fit_and_rest(log_of(hosts), 28)) == []
