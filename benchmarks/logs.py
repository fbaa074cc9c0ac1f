"""Twelve public logs of six kinds, each beside a few lines written for it alone."""

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import runner
from benchmarks.log_rivals import RIVALS
from benchmarks.log_splits import SPLITS, Split
from benchmarks.peers import our_detector
from pyod_context.history.signals import KINDS

DESIGN = ["hdfs", "can-replay", "cloudwalk", "skab", "nab-taxi", "nab-temperature"]
"""The signals are designed on these, and the rest only judge them."""


def precision(split: Split, scores: np.ndarray | pd.Series) -> float:
    """Of rows; or of whole sessions, whose `scores` are by name."""
    if not split.is_of_sessions:
        return average_precision_score(split.labels, scores)
    labels = pd.Series(split.labels).groupby(split.later[split.context].to_numpy()).max()
    weights = np.where(labels, 1, split.normal_weight)
    return average_precision_score(labels, scores[labels.index], sample_weight=weights)


def measure(table: str, detector: str, seed: int) -> dict:
    split = SPLITS[table](seed)
    if detector == "rival":
        return {"precision": precision(split, RIVALS[table](split))}
    fitted = our_detector(detector, seed, contamination=0.01, **split.call).fit(split.train)
    scores = (parts := fitted.score_parts(split.later)).sum(axis=1).to_numpy()
    figures = {"flagged": np.mean(scores[split.labels == 0] > fitted.threshold_)}
    if split.is_of_sessions:
        cases = fitted.cases(split.later, "all").set_index(split.context)
        return figures | {"precision": precision(split, cases["score"])}
    figures["precision"] = precision(split, scores)
    for kind in (signal.kind for signal in KINDS):
        if not (own := parts.filter(regex=f": {kind}")).empty:
            figures[kind] = figures["precision"] - precision(split, scores - own.sum(axis=1))
    return figures


def main() -> None:
    chosen = runner.options(__doc__)
    tables = ["cloudwalk"] if chosen.quick else SPLITS
    runs = runner.run("logs", measure, tables, ["CWAE", "ContextWrapper", "rival"], chosen)
    runs["half"] = np.where(runs["table"].isin(DESIGN), "design", "other")
    ours = runs[runs["detector"] != "rival"]
    by_table = ours[ours["detector"] == "CWAE"].groupby("table", sort=False).mean(numeric_only=True)
    worth = by_table.reindex(columns=[signal.kind for signal in KINDS])
    runner.write(
        "logs",
        {
            "Average precision": runner.mean_and_spread(runs, "table", "precision"),
            "By half": runner.mean_and_spread(runs, "half", "precision"),
            "Normal rows flagged": runner.mean_and_spread(ours, "table", "flagged"),
            "What each signal adds to CWAE": worth.dropna(how="all").dropna(axis=1, how="all"),
        },
    )


if __name__ == "__main__":
    main()
