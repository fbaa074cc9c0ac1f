"""How each of twelve logs is cut into earlier and later rows, and what the detector is told."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.protocol import load

CLOUDWALK = {
    "context": "user_id",
    "time": "transaction_date",
    "entities": ["card_number", "device_id", "merchant_id"],
    "direction": {"transaction_amount": "high"},
}


@dataclass(frozen=True)
class Split:
    """`labels` are those of the `later` rows. A normal session counts `normal_weight` times."""

    train: pd.DataFrame
    later: pd.DataFrame
    labels: np.ndarray
    call: dict
    is_of_sessions: bool = False
    normal_weight: int = 1

    @property
    def context(self) -> str:
        return self.call["context"]

    @property
    def rows(self) -> pd.DataFrame:
        return pd.concat([self.train, self.later], ignore_index=True)


def cut(name: str, is_later: pd.Series | np.ndarray, call: dict, **options: int) -> Split:
    data = load(name)
    return Split(data.X[~is_later], data.X[is_later], data.y[is_later], call, **options)


def hdfs(seed: int) -> Split:
    """The later normal sessions are a sample of 1%."""
    call, is_later = {"context": "session", "time": "position"}, load("hdfs").notes["is_test"]
    return cut("hdfs", is_later, call, is_of_sessions=True, normal_weight=100)


def loans(seed: int) -> Split:
    """A tenth of the later cases with over five steps get two skipped or repeated, or three turned.

    Training is the first 1,500 cases, up to the start of the next.
    """
    rows, rng = load("loans").X, np.random.default_rng(seed)
    is_later = pd.factorize(rows["case"])[0] >= 1_500
    cases = []
    for _, case in rows[is_later].groupby("case", sort=False):
        steps, is_changed = np.arange(len(case)), len(case) > 5 and rng.random() < 0.1
        times = steps
        if is_changed:
            at = rng.integers(1, len(case) - 3)
            skipped = np.delete(steps, [at, at + 1])
            turned = np.r_[:at, at + 1, at + 2, at, at + 3 : len(case)]
            repeated = np.insert(steps, at + 2, [at, at + 1])
            steps = (skipped, turned, repeated)[rng.integers(3)]
            times = np.sort(steps)
        cases.append(case.iloc[steps].assign(time=case["time"].array[times], label=int(is_changed)))
    later = pd.concat(cases, ignore_index=True)
    train, labels = rows[~is_later & (rows["time"] < later["time"].min())], later.pop("label")
    return Split(train, later, labels.to_numpy(), {"context": "case", "time": "time"}, True)


def can(name: str, seed: int) -> Split:
    """Fit on seconds 30 to 60, without the injected frames, and score 60 to 80."""
    data = load(name)
    is_earlier, is_later = (data.X["time"].between(*s, "left") for s in ((30, 60), (60, 80)))
    train, call = data.X[is_earlier & (data.y == 0)], {"context": "id", "time": "time"}
    return Split(train, data.X[is_later], data.y[is_later], call)


def web(seed: int) -> Split:
    return cut("web", load("web").notes["is_test"], {"context": "ip", "time": "time"})


def cloudwalk(seed: int) -> Split:
    return cut("cloudwalk", load("cloudwalk").X["transaction_date"] >= "2019-11-24", CLOUDWALK)


def bitcoin_otc(seed: int) -> Split:
    rows, call = load("bitcoin-otc").X, {"context": "source", "time": "time", "entities": "target"}
    return cut("bitcoin-otc", rows.index >= 0.85 * len(rows), call)


def skab(seed: int) -> Split:
    return cut("skab", load("skab").X["position"] >= 400, {"context": "run", "time": "position"})


def batadal(seed: int) -> Split:
    """Training is rounded to two decimals, as the later rows are."""
    data = load("batadal")
    rows, is_later = data.X.round(dict.fromkeys(data.X.columns[1:], 2)), data.notes["is_test"]
    return Split(rows[~is_later], rows[is_later], data.y[is_later], {"time": "DATETIME"})


def nab(name: str, seed: int) -> Split:
    """Fit on what precedes the first labelled window, and on half of the rows at most."""
    data = load(name)
    return cut(name, data.X.index >= min(data.y.argmax(), len(data.y) // 2), {"time": "timestamp"})


SPLITS: dict[str, Callable[[int], Split]] = {
    "hdfs": hdfs,
    "loans": loans,
    **{name: partial(can, name) for name in ("can-replay", "can-fuzzed-id")},
    "web": web,
    "cloudwalk": cloudwalk,
    "bitcoin-otc": bitcoin_otc,
    "skab": skab,
    "batadal": batadal,
    **{name: partial(nab, name) for name in ("nab-taxi", "nab-temperature", "nab-cpu")},
}
