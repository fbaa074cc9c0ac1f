"""Logs in time order: train on the past, and test on the future."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import protocol, runner
from benchmarks.peers import our_detector, peer_scores, pyod_detector
from benchmarks.protocol import SITES, Task

CONTAMINATION = 0.01
OURS = {"CWAE": {}, "CWAE, high amounts": {"direction": {"amount": "high"}}, "ContextWrapper": {}}
PEERS = ["IForest", "KNN", "pandas"]
MAX_TRAIN = 20_000  # For PyOD's detectors, which take the rows one-hot.


def pandas_scores(task: Task, rows: pd.DataFrame) -> np.ndarray:
    """The simple rival: the amount's z-score by customer, or the rarity of a host's alert."""
    if "amount" in rows:
        usual = (
            task.train.groupby("customer")["amount"].agg(["mean", "std"]).reindex(rows["customer"])
        )
        return np.nan_to_num((rows["amount"].to_numpy() - usual["mean"]) / usual["std"])
    counts = task.train.groupby(["host", "short"]).size()
    return -counts.reindex(
        pd.MultiIndex.from_frame(rows[["host", "short"]]), fill_value=0
    ).to_numpy()


def scores_and_threshold(name: str, task: Task, seed: int) -> tuple[np.ndarray, float]:
    if name == "pandas":
        cut = np.quantile(pandas_scores(task, task.train), 1 - CONTAMINATION)
        return pandas_scores(task, task.test), cut
    if name in PEERS:
        # They have no use for a date, or for one-hot IDs by the thousand.
        kept = task.train.columns.intersection(["host", "short", "amount"])
        distinct = task.test[kept].drop_duplicates()
        peer = pyod_detector(name, seed, contamination=CONTAMINATION)
        scores = peer_scores(peer, Task(task.train[kept], distinct, task.labels), MAX_TRAIN)
        return task.test[kept].merge(distinct.assign(score=scores), "left")[
            "score"
        ], peer.threshold_
    detector = our_detector(
        name.partition(",")[0],
        seed,
        context=task.context,
        contamination=CONTAMINATION,
        categorical=task.train.columns.intersection(["terminal"]),
        **OURS[name],
    ).fit(task.train)
    return detector.decision_function(task.test), detector.threshold_


def measure(table: str, detector: str, seed: int) -> dict:
    task = protocol.cards() if table == "cards" else protocol.alerts(table)
    if "amount" not in task.train and "high" in detector:
        return {}
    scores, threshold = scores_and_threshold(detector, task, seed)
    metric = average_precision_score if table == "cards" else roc_auc_score
    flagged = np.mean(scores[task.labels == 0] > threshold)
    return {"figure": metric(task.labels, scores), "flagged": flagged}


def main() -> None:
    chosen = runner.options(__doc__, seeds=3)
    tables = ["russellmitchell"] if chosen.quick else [*SITES, "cards"]
    runs = runner.run("events", measure, tables, [*OURS, *PEERS], chosen).dropna()
    runs["suite"] = np.where(runs["table"] == "cards", "cards", "alerts")
    runner.write(
        "events",
        {
            "AUROC on alerts, average precision on cards": runner.mean_and_spread(
                runs, "suite", "figure"
            ),
            "Normal rows flagged, at worst": runs.pivot_table(
                "flagged", "suite", "detector", "max"
            ),
            "By table": runner.mean_and_spread(runs, "table", "figure"),
        },
    )


if __name__ == "__main__":
    main()
