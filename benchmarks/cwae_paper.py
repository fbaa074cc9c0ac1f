"""The first paper: Tables 2, 3 and 5, and section 7.3's gain from context."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import pyod_context
from benchmarks import runner
from benchmarks.peers import as_matrices
from benchmarks.protocol import SPOTIFY_TEXT, Task, load, split
from pyod_context.evaluation import complexity

TABLES = ["bank", "census", "cmc", "sf", "u2r", "spotify"]
MAX_TRAIN = {"census": 10_000, "spotify": 10_000}
SWEEP_TRAIN, SWEEP_TEST, SWEEP_CANDIDATES = 2_048, 4_000, 10
DEEPOD = {
    "DSVDD": "DeepSVDD",
    "RDP": "RDP",
    "RCA": "RCA",
    "ICL": "ICL",
    "DIF": "DeepIsolationForest",
    "SLAD": "SLAD",
}
DEEPOD_TRAIN, DEEPOD_TEST = 500, 1_000

# King et al.'s figures. Their kdd table is not our u2r, and their census has 38 columns to our 33.
PUBLISHED_COMPLEXITY = pd.DataFrame(
    {
        "bank": [0.210, 2.015, 0.343, 1.000],
        "census": [0.450, 3.500, 0.238, 0.286],
        "cmc": [0.038, 1.579, 0.348, 0.000],
        "sf": [0.124, 1.564, 0.176, 0.500],
        "spotify": [0.500, 46.264, 0.442, 0.123],
    },
    index=["k_vcc", "k_het", "k_ins", "k_fnl"],
).T
PUBLISHED = pd.DataFrame(
    {
        "bank": [0.455, 0.582, 0.649, 0.519, 0.580, 0.464, 0.582, 0.654, 0.687, 0.695],
        "census": [0.443, 0.629, 0.701, 0.637, 0.669, 0.673, 0.410, 0.676, 0.743, 0.743],
        "cmc": [0.610, 0.566, 0.760, 0.530, 0.675, 0.713, 0.699, 0.702, 0.751, 0.787],
        "sf": [0.579, 0.811, 0.800, 0.731, 0.827, 0.267, 0.731, 0.678, 0.895, 0.906],
        "spotify": [0.403, 0.537, 0.501, 0.585, 0.480, 0.531, 0.431, 0.697, 0.665, 0.711],
    },
    index=[*DEEPOD, "DTE", "WAE", "CWAE", "CWAE best"],
)
PUBLISHED_GAIN = {"CWAE": 11.69, "CVAE": 6.21, "CMDN": 7.47, "CADI": 4.18}


def task_of(table: str, seed: int, max_train: int | None, max_test: int = 20_000) -> Task:
    task = split(table, seed, max_train, max_test)
    train, test, validation = (
        rows.drop(columns=SPOTIFY_TEXT, errors="ignore")
        for rows in (task.train, task.test, task.validation)
    )
    return Task(train, test, task.labels, validation=validation[: len(train)])


def measure(table: str, detector: str, seed: int) -> dict:
    """Table 3."""
    if detector in DEEPOD:
        return measure_deepod(table, detector, seed)
    task = task_of(table, seed, MAX_TRAIN.get(table))
    make = pyod_context.CWAE if detector == "default CWAE" else pyod_context.CWAE.from_paper
    model = make(context=None if detector == "WAE" else "auto", random_state=seed)
    model.fit(task.train, validation=task.validation)
    return {
        "auroc": roc_auc_score(task.labels, model.decision_function(task.test)),
        "context": model.context_,
    }


def measure_deepod(table: str, detector: str, seed: int) -> dict:
    from deepod.models import tabular

    task = task_of(table, seed, DEEPOD_TRAIN, DEEPOD_TEST)
    train, test = as_matrices(task.train, task.test)
    model = getattr(tabular, DEEPOD[detector])(device="cpu", verbose=0, random_state=seed)
    model.fit(train)
    return {"auroc": roc_auc_score(task.labels, np.nan_to_num(model.decision_function(test)))}


def sweep(table: str, detector: str, seed: int) -> dict:
    """Table 5 and section 7.3. The best context is picked with the test labels: an upper bound."""
    task = task_of(table, seed, SWEEP_TRAIN, SWEEP_TEST)
    columns = np.random.default_rng(seed).permutation(task.train.columns)[:SWEEP_CANDIDATES]

    def auroc(context: str | None) -> float:
        model = getattr(pyod_context, detector).from_paper(context=context, random_state=seed)
        return roc_auc_score(task.labels, model.fit(task.train).decision_function(task.test))

    none, best = auroc(None), max(map(auroc, columns))
    return {"none": none, "best": best, "gain": 100 * (best / none - 1)}


def beside(ours: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """Our figure, with the published one in brackets."""
    theirs = published.map(lambda figure: f" [{figure:.3f}]", na_action="ignore")
    index = ours.index.union(theirs.index, sort=False)
    ours = ours.reindex(index).fillna("not run")
    return ours + theirs.reindex_like(ours).fillna("")


def main() -> None:
    chosen = runner.options(__doc__)
    tables = ["cmc"] if chosen.quick else TABLES
    measures = {table: complexity(load(table).X, load(table).y)._asdict() for table in tables}
    runs = runner.run("cwae_paper", measure, tables, ["WAE", "CWAE", "default CWAE"], chosen)
    chosen.seeds = 1
    if find_spec("deepod"):
        runs = pd.concat([runs, runner.run("cwae_paper", measure, tables, DEEPOD, chosen)])
    results = {
        "Table 2": beside(pd.DataFrame(measures).T.map("{:.3f}".format), PUBLISHED_COMPLEXITY),
        "Table 3": beside(
            runner.mean_and_spread(runs, "table", "auroc").T, PUBLISHED.drop("CWAE best")
        ),
    }
    sweeps = runner.run("cwae_paper_sweep", sweep, tables, PUBLISHED_GAIN, chosen)
    if len(sweeps):
        own = sweeps[sweeps["detector"] == "CWAE"].set_index("table")[["none", "best"]].T
        own = own.set_axis(["WAE", "CWAE best"]).map("{:.3f}".format)
        results["Table 5"] = beside(own, PUBLISHED.loc[own.index])
        gains = sweeps.groupby("detector", sort=False)["gain"].mean()
        results["Gain from context, %"] = pd.DataFrame(
            {"ours": gains.round(1), "published": PUBLISHED_GAIN}
        )
    runner.write("cwae_paper", results)


if __name__ == "__main__":
    main()
