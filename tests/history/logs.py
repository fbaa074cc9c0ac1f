"""A small log of logins, and detectors fitted on its first three weeks."""

from functools import cache

import numpy as np
import pandas as pd

from tests.support import make

START = pd.Timestamp("2026-03-02")
TODAY = START + pd.Timedelta(days=21)
DAWN = TODAY + pd.Timedelta(hours=30, minutes=3)


@cache
def _logins():
    """Thirty users, each mostly at two terminals of its own and with an app of its own."""
    rng, n = np.random.default_rng(0), 4_000
    user = rng.integers(30, size=n)
    return pd.DataFrame(
        {
            "time": START + pd.to_timedelta(np.sort(rng.integers(24 * 86_400, size=n)), unit="s"),
            "user": [f"u{number}" for number in user],
            "terminal": 100 + (user + rng.integers(2, size=n) + 5 * (rng.random(n) < 0.01)) % 30,
            "app": np.array(list("abcdef"))[np.where(rng.random(n) < 0.9, user, user + 1) % 6],
            "bytes": rng.lognormal(3 + user % 3, 0.4).round(1),
        }
    )


def past():
    return _logins()[_logins()["time"] < TODAY].copy()


def later():
    return _logins()[_logins()["time"] >= TODAY].reset_index(drop=True)


def burst(n=40, user="u7", start=DAWN, seconds=60, **cells):
    """Logins that are ordinary for u7, but for how many they are."""
    times = start + pd.to_timedelta(np.arange(n) * seconds * 1000 // n, unit="ms")
    usual = {"terminal": 107, "app": "b", "bytes": 55.0}
    return pd.DataFrame({"time": times, "user": user, **usual | cells})


def with_burst():
    return pd.concat([later(), burst()], ignore_index=True)


def awkward():
    """With ties, newcomers, gaps, and a row from the time of training. It is in order of time."""
    log = pd.concat([past()[-3:], with_burst(), burst(9, "new", seconds=0, terminal=999)])
    log = log.sort_values("time", kind="stable", ignore_index=True).astype({"terminal": "Int64"})
    for place, column in enumerate(log):
        log.loc[50 + place :: 90, column] = None
    return log


def timed(name="CWAE", **parameters):
    defaults = {"time": "time", "entities": "terminal", "contamination": 0.01}
    return make(name, **defaults | parameters)


@cache
def trained(name="CWAE"):
    """Shared between tests, which must not change it."""
    return timed(name).fit(past())
