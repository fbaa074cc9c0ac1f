"""Hosts that report each hour, and a detector that has learned them."""

from functools import cache

import numpy as np
import pandas as pd

from tests.history.logs import TODAY
from tests.support import make

HOUR = pd.Timedelta(hours=1)


def fit(log, context="host", **parameters):
    return make("CADI", context, time="time", contamination=0.01, **parameters).fit(log)


def readings(first_hour, n_hours, seed):
    """Six hosts report each hour: a load with a daily rhythm, and a running total."""
    rng, hours = np.random.default_rng(seed), np.arange(first_hour, first_hour + n_hours).repeat(6)
    host = np.tile(np.arange(6), n_hours)
    load = 20 + 8 * host + 6 * np.sin(hours * np.pi / 12) + rng.normal(size=len(host))
    return pd.DataFrame(
        {
            "host": [f"h{number}" for number in host],
            "time": TODAY + hours * HOUR,
            "load": load.round(2),
            "total": 1e9 * host + 1000.0 * (hours + 500) + rng.integers(50, size=len(host)),
        }
    )


@cache
def monitor():
    return fit(readings(-24 * 14, 24 * 14, seed=0))


def two_days():
    return readings(0, 48, seed=1)


def of_h2_from(hour, log):
    return (log["host"] == "h2") & (log["time"] >= TODAY + hour * HOUR)


def main_reason(detector, log, row):
    reason = detector.reasons(log, top=1).set_index("row").loc[row]
    return f"{reason['value']}; {reason['expected']}"
