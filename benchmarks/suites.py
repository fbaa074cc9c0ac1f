"""The seven suites: swaps, qcad, mixed, paper, numeric, odd and raw."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from pyod.models.base import BaseDetector
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import runner
from benchmarks.cell_rivals import column_forests, pair_counts
from benchmarks.peers import (
    forest_residuals,
    group_statistics,
    mixture_scores,
    our_detector,
    peer_scores,
    pyod_detector,
)
from benchmarks.protocol import HALVES, Task, suite_task

OURS = ["CWAE", "ContextWrapper"]
PEERS = ["IForest", "KNN", "ECOD", "AutoEncoder", "LUNAR", "mixtures", "groupby", "forest"]
RAW_RIVALS = {"forests": column_forests, "pairs": pair_counts}
MAX_TRAIN = {"LUNAR": 2_000, "mixtures": 5_000}  # They need minutes for 20,000 rows.
QUICK = ["swaps/cmc", "qcad/fish", "mixed/seismic", "paper/sf", "numeric/glass", "odd/ThreatType"]


def scores(name: str, task: Task, seed: int) -> np.ndarray:
    if name in RAW_RIVALS:
        return RAW_RIVALS[name](task, seed)
    if name == "groupby":
        return group_statistics(task)
    if name == "mixtures":
        return mixture_scores(task, seed, MAX_TRAIN[name])
    if name == "forest":
        return forest_residuals(task, seed)
    if name in PEERS:
        return peer_scores(pyod_detector(name, seed), task, MAX_TRAIN.get(name))
    detector = our_detector(name, seed, context=task.context).fit(task.train)
    with tempfile.TemporaryDirectory() as folder:  # This raises if the file scores differently.
        detector.to_onnx(Path(folder, "model.onnx"))
    return our_scores(detector, task)


def our_scores(detector: BaseDetector, task: Task) -> np.ndarray:
    return detector.decision_scores_ if task.test is None else detector.decision_function(task.test)


def figure_of(task: Task, scores: np.ndarray) -> float:
    """Return the AUROC; or for qcad, whose rows rank themselves in a named context, precision."""
    is_qcad = task.test is None and task.context != "auto"
    metric = average_precision_score if is_qcad else roc_auc_score
    return metric(task.labels, scores)


def measure(table: str, detector: str, seed: int) -> dict:
    task = suite_task(table, seed)
    if detector == "forest" and not table.startswith("qcad"):  # It needs content of numbers alone.
        return {}
    if detector in RAW_RIVALS and not table.startswith("raw"):
        return {}
    return {"figure": figure_of(task, scores(detector, task, seed))}


def plot(runs: pd.DataFrame) -> None:
    """Each detector's mean by suite, with a dot for each seed."""
    from matplotlib.figure import Figure

    by_seed = runs.groupby(["suite", "detector", "seed"], sort=False)["figure"].mean()
    figure = Figure(figsize=(12, 3), layout="constrained")
    panels = figure.subplots(1, runs["suite"].nunique(), sharey=True)
    for axes, suite in zip(panels, runs["suite"].unique(), strict=True):
        seeds = by_seed[suite]
        means = seeds.groupby("detector", sort=False).mean()[::-1]
        axes.barh(
            means.index, means, color=["#c2410c" if n in OURS else "#a8b3c2" for n in means.index]
        )
        axes.plot(seeds, seeds.index.get_level_values("detector"), "k.", markersize=3)
        low, label = (0, "average precision") if suite == "qcad" else (0.5, "AUROC")
        axes.set(title=suite, xlabel=label, xlim=(low, 1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(runner.CACHE / "suites.png", dpi=110)


def main() -> None:
    chosen = runner.options(__doc__)
    runs = runner.run(
        "suites", measure, QUICK if chosen.quick else HALVES, [*OURS, *PEERS, *RAW_RIVALS], chosen
    )
    runs = runs.dropna(subset="figure")
    runs["suite"] = runs["table"].str.split("/").str[0]
    runs["half"] = runs["suite"] + ", " + runs["table"].map(HALVES)
    keys = ("suite", "half", "table")
    by = {f"By {key}": runner.mean_and_spread(runs, key, "figure") for key in keys}
    runner.write("suites", by)
    plot(runs)


if __name__ == "__main__":
    main()
