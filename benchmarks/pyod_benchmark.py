"""PyOD's own benchmark: 17 tables, contaminated and split 60/40; ROC, precision at n, time."""

import time

import numpy as np
import pandas as pd
from pyod.utils.utility import precision_n_scores, standardizer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks import runner
from benchmarks.peers import our_detector, pyod_detector
from benchmarks.protocol import ODDS, load

OURS = ["CWAE", "NPSAE", "CADI", "ContextWrapper"]
PYOD = ["ABOD", "CBLOF", "FeatureBagging", "HBOS", "IForest", "KNN", "LOF", "MCD", "OCSVM", "PCA"]
MAX_ROWS = 5_000


def make(name: str, contamination: float, seed: int):
    if name in PYOD:
        return pyod_detector(
            name,
            seed,
            contamination=contamination,
            **({"n_clusters": 10} if name == "CBLOF" else {}),
        )
    return our_detector(name, seed, contamination=contamination)


def measure(table: str, detector: str, seed: int) -> dict:
    data = load(table)
    rows = np.random.default_rng(seed).permutation(len(data.y))[:MAX_ROWS]
    X, y = data.X.to_numpy()[rows], data.y[rows]
    train, test, _, truth = train_test_split(X, y, test_size=0.4, random_state=seed, stratify=y)
    train, test = standardizer(train, test)
    model, start = make(detector, y.mean(), seed), time.perf_counter()
    scores = np.nan_to_num(model.fit(train).decision_function(test))
    return {
        "time": time.perf_counter() - start,
        "roc": roc_auc_score(truth, scores),
        "precision": precision_n_scores(truth, scores),
    }


def main() -> None:
    chosen = runner.options(__doc__, seeds=3)
    runs = runner.run(
        "pyod", measure, ["glass", "wbc"] if chosen.quick else ODDS, OURS + PYOD, chosen
    )
    figures = {"ROC": "roc", "Precision at n": "precision", "Seconds": "time"}
    means = {
        title: runner.mean_and_spread(runs.assign(all=title), "all", name)
        for title, name in figures.items()
    }
    tables = {title: runner.mean_and_spread(runs, "table", name) for title, name in figures.items()}
    runner.write("pyod", {"Mean of the tables": pd.concat(means.values()).T, **tables})


if __name__ == "__main__":
    main()
