"""partial_fit: ten chunks beside one fit, and false alarms over a hundred updates."""

import time

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks import protocol, runner
from benchmarks.peers import our_detector
from benchmarks.protocol import Task
from pyod_context.datasets import make_payments

DETECTORS = ["CWAE", "ContextWrapper"]
TABLES = [
    "payments",
    "sales",
    *(f"swaps/{name}" for name in ("bank", "census", "nsl-kdd", "spotify")),
    *(f"paper/{name}" for name in ("bank", "u2r")),
    "mixed/sick",
    "numeric/annthyroid",
]
LOGS = ["payments", "payments, time", "cards", "cards, time"]
RATE = 0.01


def task_of(table: str, seed: int) -> Task:
    """Payments and sales outgrow the sample that a detector keeps."""
    if table == "payments":
        payments, is_fraud = make_payments(330_000, n_users=10_000, random_state=seed)
        return Task(payments[:300_000], payments[300_000:], is_fraud[300_000:], "user")
    if table == "sales":
        return protocol.uninspected(table, seed)
    return protocol.suite_task(table, seed)


def chunks(table: str, detector: str, seed: int) -> dict:
    task = task_of(table, seed)
    whole, updated = (our_detector(detector, seed, context=task.context) for _ in range(2))
    whole.fit(task.train)
    for places in np.array_split(np.arange(len(task.train)), 10):
        updated.partial_fit(task.train.iloc[places])
    one, ten = (
        roc_auc_score(task.labels, d.decision_function(task.test)) for d in (whole, updated)
    )
    return {"one fit": one, "ten chunks": ten, "difference": ten - one}


def hundred_updates(table: str, detector: str, seed: int) -> dict:
    """Fit on thirty days. Score and then learn each hundredth of the next hundred, or the rest.

    No row is a fraud.
    """
    if table.startswith("payments"):
        rows = make_payments(90_000, n_users=1_000, contamination=0, random_state=seed)[0]
        roles = {"context": "user"}
    else:
        data = protocol.load("cards")
        rows, roles = data.X[data.y == 0], {"context": "customer", "categorical": "terminal"}
    roles |= {"time": "time"} if table.endswith("time") else {}
    day = (rows["time"] - rows["time"].min().normalize()).dt.days
    model = our_detector(detector, seed, contamination=RATE, **roles).fit(rows[day < 30])
    later, flagged, seconds = rows[day.between(30, 129)].sort_values("time"), [], []
    for places in np.array_split(np.arange(len(later)), 100):
        flagged.append(model.predict(later.iloc[places]).mean() / RATE)
        start = time.perf_counter()
        model.partial_fit(later.iloc[places])
        seconds.append(time.perf_counter() - start)
    quarters = np.reshape(flagged, (4, -1)).mean(axis=1)
    return {f"updates {25 * n + 1}-{25 * n + 25}": x for n, x in enumerate(quarters)} | {
        "median update, s": np.median(seconds),
        "longest, s": max(seconds),
    }


def main() -> None:
    chosen = runner.options(__doc__, seeds=3)
    some = slice(1 if chosen.quick else None)

    def means(runs: pd.DataFrame) -> pd.DataFrame:
        return runs.drop(columns=["seed", "seconds"]).groupby(["detector", "table"]).mean()

    by_chunks = runner.run("chunks", chunks, TABLES[some], DETECTORS, chosen)
    by_days = runner.run("days", hundred_updates, LOGS[some], DETECTORS, chosen)
    runner.write(
        "updates",
        {"AUROC": means(by_chunks), "Rows flagged, in times the asked rate": means(by_days)},
    )


if __name__ == "__main__":
    main()
