"""The whole sales table: fit on the uninspected rows, and rank the inspected ones."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks import runner
from benchmarks.peers import our_detector
from benchmarks.protocol import uninspected
from pyod_context import OnnxDetector


def measure(table: str, detector: str, seed: int) -> dict:
    task = uninspected(table, seed)
    start = time.perf_counter()
    model = our_detector(detector, seed, context=task.context).fit(task.train)
    seconds, scores = time.perf_counter() - start, model.decision_function(task.test)
    with tempfile.TemporaryDirectory() as folder:
        model.to_onnx(path := Path(folder, "sales.onnx"))
        served, megabytes = OnnxDetector(path), path.stat().st_size / 1e6
    return {
        "AUROC": roc_auc_score(task.labels, scores),
        "average precision": average_precision_score(task.labels, scores),
        "fit, s": seconds,
        "file, MB": megabytes,
        "largest ONNX difference, millionths": 1e6
        * np.abs(served.decision_function(task.test) - scores).max(),
        "labels that differ": int(np.sum(served.predict(task.test) != model.predict(task.test))),
    }


def main() -> None:
    runs = runner.run(
        "sales", measure, ["sales"], ["CWAE", "ContextWrapper"], runner.options(__doc__)
    )
    figures = runs.columns.drop(["seed", "table", "detector", "seconds"])
    tables = [runner.mean_and_spread(runs.assign(figure=name), "figure", name) for name in figures]
    runner.write("sales", {"Sales": pd.concat(tables)})


if __name__ == "__main__":
    main()
