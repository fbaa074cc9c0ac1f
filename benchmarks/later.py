"""The share of later normal rows that are flagged, on logs whose actors and levels move on."""

import numpy as np
import pandas as pd

from benchmarks import runner
from benchmarks.log_splits import CLOUDWALK
from benchmarks.peers import our_detector
from benchmarks.protocol import load
from pyod_context.datasets import make_payments

CALLS = {
    "hdfs": {"context": "session", "time": "position"},
    "hdfs, no time": {"context": "session", "ignore": "position"},
    "cloudwalk, at 5%": CLOUDWALK | {"contamination": 0.05},
    "batadal": {"time": "DATETIME"},
    "batadal, rounded too": {"time": "DATETIME"},
    "nab-taxi": {"time": "timestamp"},
    "nab-temperature": {"time": "timestamp"},
    "nab-cpu": {"time": "timestamp"},
    "repeats": {"context": "user"},
}


def earlier_and_later(table: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Training rows, later rows, and which of those are judged: the normal ones."""
    if table == "repeats":
        return repeats(seed)
    data = load(name := table.partition(",")[0])
    rows = data.X.round(dict.fromkeys(data.X.columns[1:], 2)) if "rounded" in table else data.X
    if name == "cloudwalk":
        is_later = rows["transaction_date"] >= "2019-11-24"
    elif name.startswith("nab"):
        is_later = rows.index >= min(data.y.argmax(), len(rows) // 2)
    else:
        is_later = data.notes["is_test"]
    is_scored = is_later & ((data.y == 0) | (name != "hdfs"))  # Its sessions do not overlap.
    return rows[~is_later], rows[is_scored], data.y[is_scored] == 0


def repeats(seed: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Synthetic users with one or two payments make them again, thirteen weeks later."""
    rows, _ = make_payments(18_000, contamination=0, random_state=seed)
    again = rows[rows.groupby("user")["user"].transform("size") <= 2]
    return (
        rows,
        again.assign(time=again["time"] + pd.Timedelta(weeks=13)),
        np.ones(len(again), bool),
    )


def measure(table: str, detector: str, seed: int) -> dict:
    train, later, is_judged = earlier_and_later(table, seed)
    fitted = our_detector(detector, seed, **{"contamination": 0.01} | CALLS[table]).fit(train)
    return {"flagged": fitted.predict(later)[is_judged].mean()}


def main() -> None:
    chosen = runner.options(__doc__)
    tables = ["cloudwalk, at 5%"] if chosen.quick else CALLS
    runs = runner.run("later", measure, tables, ["CWAE", "ContextWrapper"], chosen)
    by_seed = runs.groupby(["detector", "table"], sort=False)["flagged"].agg(["mean", "min", "max"])
    runner.write("later", {"Flagged at 1% asked, over seeds": by_seed.sort_index(level=0)})


if __name__ == "__main__":
    main()
