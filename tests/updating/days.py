"""Sixty days of clean payments by forty users, and detectors fitted on the first twenty."""

from copy import copy
from functools import cache

import numpy as np
import pandas as pd

from tests.support import make

START, FITTED_DAYS, N_USERS, ROWS_A_DAY = pd.Timestamp("2026-03-02"), 20, 40, 200


@cache
def _day(number):
    rng = np.random.default_rng(number)
    user, seconds = rng.integers(N_USERS, size=ROWS_A_DAY), rng.integers(86_400, size=ROWS_A_DAY)
    shop = np.where(rng.random(ROWS_A_DAY) < 0.85, user, user + 1) % 5
    return pd.DataFrame(
        {
            "time": START + pd.to_timedelta(number * 86_400 + np.sort(seconds), unit="s"),
            "user": [f"u{code}" for code in user],
            "shop": np.array(["baker", "butcher", "cafe", "garage", "market"])[shop],
            "terminal": [f"t{code}" for code in rng.integers(30, size=ROWS_A_DAY)],
            "amount": rng.lognormal(2 + user % 4, 0.3).round(2),
        }
    )


def days(first, stop=None):
    return pd.concat(map(_day, range(first, stop or first + 1)), ignore_index=True)


def payments(day, n, **cells):
    """Spread over a day. By default they are ordinary ones of u0, who pays about 7."""
    rng = np.random.default_rng([day, n])
    usual = {"user": "u0", "shop": "baker", "terminal": [f"t{t}" for t in rng.integers(30, size=n)]}
    times = START + pd.to_timedelta((day + (np.arange(n) + 0.5) / n) * 86_400, unit="s").round("s")
    rows = pd.DataFrame({"time": times, **usual, "amount": 7.4} | cells)
    return rows.assign(amount=(rows["amount"] * rng.lognormal(0, 0.2, n)).round(2))


@cache
def _trained(name, time, adapt_after):
    clock = {"time": time} if time else {}
    detector = make(name, contamination=0.02, adapt_after=adapt_after, **clock)
    return detector.fit(days(0, FITTED_DAYS))


def trained(name="CWAE", time=None, adapt_after=None):
    """A copy, which a test may update."""
    return copy(_trained(name, time, adapt_after))
