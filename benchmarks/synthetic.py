"""Made-up logs of two kinds that no public file here covers. Attacks come in the last third."""

import numpy as np
import pandas as pd

from benchmarks.protocol import Log

START, DAY = pd.Timestamp("2026-03-02"), 86_400


def connections(n_rows: int, seed: int) -> Log:
    """Six days of a network, whose hosts differ a thousandfold in traffic and talk in sessions.

    Forty hosts, old and new, flood a server or scan addresses, each with 200 connections.
    """
    rng, n_hosts = np.random.default_rng(seed), n_rows // 100
    n_sessions = n_rows // 4
    source = _skewed(rng, n_hosts, n_sessions, 1.8)
    habit = (source * 7 + rng.zipf(1.7, n_sessions)) % n_hosts
    target = np.where(rng.random(n_sessions) < 0.5, rng.zipf(1.3, n_sessions) % n_hosts, habit)
    start = rng.integers(6, size=n_sessions) * DAY + rng.normal(13, 4, n_sessions) % 24 * 3_600
    session = np.arange(n_sessions).repeat(rng.geometric(0.25, n_sessions))
    seconds = start[session] + rng.exponential(20, len(session))
    logs = [(seconds, source[session], target[session], np.zeros(len(session), int))]
    for attack in range(40):
        seconds = rng.uniform(4 * DAY, 6 * DAY) + rng.uniform(0, rng.choice([10, 120, 1_800]), 200)
        targets = rng.integers(n_hosts, size=200) if attack % 2 else [rng.zipf(1.3) % n_hosts] * 200
        logs.append((seconds, [rng.integers(n_hosts * 5 // 4)] * 200, targets, [1] * 200))
    seconds, source, target, labels = map(np.concatenate, zip(*logs, strict=True))
    addresses = np.array(
        [f"10.{i >> 16:03}.{i >> 8 & 255:03}.{i & 255:03}" for i in range(2 * n_hosts)], object
    )
    return _log(seconds, addresses[source], addresses[target], labels, 4 * DAY, "10min")


def sparse_graph(n_rows: int, seed: int) -> Log:
    """Ninety days of messages between accounts, most of which appear once or twice.

    Sixty accounts, old and new, each write to 15 strangers within an hour or a day.
    """
    rng, n_accounts = np.random.default_rng(seed), n_rows // 2
    source = _skewed(rng, n_accounts, n_rows, 1.2)
    joined = rng.uniform(-30, 90, n_accounts)[source]
    seconds = (joined + rng.exponential(10, n_rows)) % 90 * DAY
    friend = (source * 7 + rng.zipf(2, n_rows)) % n_accounts
    target = np.where(rng.random(n_rows) < 0.5, _skewed(rng, n_accounts, n_rows, 1.5), friend)
    logs = [(seconds, source, target, np.zeros(n_rows, int))]
    for _ in range(60):
        seconds = rng.uniform(60 * DAY, 89 * DAY) + rng.uniform(0, rng.choice([3_600, DAY]), 15)
        strangers = rng.integers(n_accounts, size=15)
        logs.append((seconds, [rng.integers(n_accounts)] * 15, strangers, [1] * 15))
    return _log(*map(np.concatenate, zip(*logs, strict=True)), 60 * DAY, "6h")


def _skewed(rng: np.random.Generator, n_actors: int, size: int, spread: float) -> np.ndarray:
    activity = rng.lognormal(0, spread, n_actors)
    return rng.choice(n_actors, size, p=activity / activity.sum())


def _log(
    seconds: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    labels: np.ndarray,
    split: float,
    window: str,
) -> Log:
    times = START + pd.to_timedelta(seconds.round(3), unit="s")
    log = pd.DataFrame({"time": times, "source": source, "target": target}).sort_values("time")
    is_later = seconds[log.index] >= split
    parts = log[~is_later], log[is_later], labels[log.index][is_later]
    return Log(*parts, "source", "target", window, window, entities="target")
