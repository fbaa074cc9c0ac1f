"""Logs in time order: train on the past, and test on the future."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import protocol, rivals, runner, synthetic
from benchmarks.peers import our_detector, peer_scores, pyod_detector
from benchmarks.protocol import SITES, Log, Task

CONTAMINATION = 0.01
OURS = ["CWAE", "ContextWrapper", "CWAE, no time", "CWAE, no context"]
PEERS = ["pandas", "pandas, no time", "HalfSpaceTrees", "HalfSpaceTrees, frozen", "IForest", "KNN"]
MAX_TRAIN = 20_000  # For PyOD's detectors, which take the rows one-hot.
LOGS = {
    "masquerade": lambda seed: protocol.masquerade(),
    "cards": lambda seed: protocol.cards(),
    "connections": lambda seed: synthetic.connections(1_000_000, seed),
    "sparse graph": lambda seed: synthetic.sparse_graph(150_000, seed),
}
FIGURES = {
    "auroc": "Rows: AUROC",
    "precision": "Rows: average precision",
    "cases": "Cases: average precision",
    "flagged": "Normal rows flagged",
}


def ours(name: str, log: Log, seed: int, cases: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The test rows' scores, the threshold, and the cases' scores."""
    kind, _, omitted = name.partition(", ")
    roles = {"time": log.time, "entities": log.entities}
    if omitted:
        roles = {"categorical": log.actors, "ignore": log.time if log.time != "time" else None}
    roles["context"] = "auto" if omitted == "no context" else log.context
    detector = our_detector(kind, seed, contamination=CONTAMINATION, **roles).fit(log.train)
    scores = detector.decision_function(log.test)
    if detector.time is None:
        by_case = rivals.case_scores(log, np.append(detector.decision_scores_, scores), cases)
        return scores, detector.threshold_, by_case
    ranked = detector.cases(log.test, log.window).query("n_rows > 0")  # Absences have no label.
    ranked = ranked.set_index([log.context, "start"])["score"]
    return scores, detector.threshold_, ranked.sort_index().to_numpy()


def peer(name: str, log: Log, seed: int) -> np.ndarray:
    """A score for every row, training's too."""
    if name.startswith("HalfSpaceTrees"):
        return rivals.half_space_trees(log, seed, frozen=name.endswith("frozen"))
    if name.startswith("pandas"):
        return (rivals.with_history if name == "pandas" else rivals.alone)(log).to_numpy()
    # PyOD's have no use for a date, or for one-hot IDs by the thousand.
    rows = log.rows[["amount"] if "amount" in log.rows else [log.context, log.value]]
    distinct = rows.drop_duplicates()
    task = Task(rows[: len(log.train)], distinct, log.labels)
    scores = peer_scores(pyod_detector(name, seed), task, MAX_TRAIN)
    return rows.merge(distinct.assign(score=scores), "left")["score"].to_numpy()


def measure(table: str, detector: str, seed: int) -> dict:
    log = LOGS[table](seed) if table in LOGS else protocol.alerts(table)
    times = log.test[log.time]
    starts = times.dt.floor(log.window) if log.time == "time" else times // log.window
    cases = log.test.groupby([log.context, starts]).ngroup().to_numpy()
    if detector in OURS:
        scores, threshold, by_case = ours(detector, log, seed, cases)
    else:
        known, scores = np.split(every := peer(detector, log, seed), [len(log.train)])
        threshold = np.nanquantile(known, 1 - CONTAMINATION)
        by_case = rivals.case_scores(log, every, cases)
    is_judged = log.labels >= 0
    labels, judged = log.labels[is_judged], scores[is_judged]
    by_label = pd.Series(log.labels).groupby(cases)
    is_whole = (by_label.min() >= 0).to_numpy()
    return {
        "auroc": roc_auc_score(labels, judged),
        "precision": average_precision_score(labels, judged),
        "cases": average_precision_score(by_label.max()[is_whole], by_case[is_whole]),
        "flagged": np.mean(judged[labels == 0] > threshold),
    }


def main() -> None:
    chosen = runner.options(__doc__)
    tables = ["russellmitchell"] if chosen.quick else [*SITES, *LOGS]
    runs = runner.run("events", measure, tables, [*OURS, *PEERS], chosen)
    runs["suite"] = runs["table"].where(runs["table"].isin(LOGS), "alerts")
    by_site = runs[runs["suite"] == "alerts"]
    runner.write(
        "events",
        {title: runner.mean_and_spread(runs, "suite", key) for key, title in FIGURES.items()}
        | {
            "Normal rows flagged, at worst": runs.pivot_table(
                "flagged", "suite", "detector", "max"
            ),
            "Cases by site": runner.mean_and_spread(by_site, "table", "cases"),
        },
    )


if __name__ == "__main__":
    main()
