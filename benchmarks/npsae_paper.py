"""The second paper: MCC at 1-5% contamination, against its baselines as PyOD has them."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.covariance import EllipticEnvelope
from sklearn.metrics import matthews_corrcoef
from sklearn.preprocessing import MinMaxScaler

from benchmarks import runner
from benchmarks.peers import as_matrices, pyod_detector
from benchmarks.protocol import load
from pyod_context import NPSAE
from pyod_context.evaluation import sample_subset, semantic_variation, verdict

NINE = [
    "annthyroid",
    "cover",
    "donors",
    "magic.gamma",
    "mammography",
    "musk",
    "PageBlocks",
    "shuttle",
    "Waveform",
]
TABLES = [*NINE, "banknote", "seismic"]
OURS = {"NPSAE": NPSAE, "NPSAE.from_paper": NPSAE.from_paper}
BASELINES = [
    "IForest",
    "LODA",
    "LSCP",
    "MCD",
    "RobustCovariance",
    "OCSVM",
    "ABOD",
    "SOS",
    "COPOD",
    "LOF",
    "CBLOF",
    "HBOS",
]
PERCENTS = range(1, 6)
MAX_TRAIN, MAX_TEST = 2_000, 3_000
MAX_SLOW_TRAIN = {"LSCP": 500, "MCD": 500, "RobustCovariance": 500}
SOS_BATCH = 300  # SOS compares only the rows of one call, all with all.


def fit(name: str, train: np.ndarray, seed: int):
    """The detector's `predict`. Baselines keep PyOD's default contamination of 0.1."""
    if name in OURS:
        return OURS[name](random_state=seed).fit(train).predict
    train = train[: SOS_BATCH if name == "SOS" else MAX_SLOW_TRAIN.get(name)]
    if name == "RobustCovariance":  # PyOD has only MCD.
        envelope = EllipticEnvelope(random_state=seed).fit(train)
        return lambda rows: envelope.predict(rows) < 0
    members = [pyod_detector(member, seed) for member in ("LOF", "KNN", "PCA")]
    detector = pyod_detector(name, seed, **({"detector_list": members} if name == "LSCP" else {}))
    detector.fit(train)
    if name == "SOS":
        return lambda rows: np.concatenate(
            [detector.predict(part) for part in np.array_split(rows, -(-len(rows) // SOS_BATCH))]
        )
    return detector.predict


def measure(table: str, detector: str, seed: int, *, whole: bool = False) -> dict:
    """Train on 70% of the normal rows. Test on the rest, with anomalies drawn to each share."""
    data, rng = load(table), np.random.default_rng(seed)
    normal = rng.permutation(np.flatnonzero(data.y == 0))
    train, rest = np.split(normal, [int(0.7 * len(normal))])
    odd = rng.permutation(np.flatnonzero(data.y))
    if not whole:
        train, rest, odd = train[:MAX_TRAIN], rest[:MAX_TEST], odd[:MAX_TEST]
    pool = rng.permutation(np.append(rest, odd[: len(rest) // 15]))
    numbers = data.X.select_dtypes("number")
    train_rows, rows = as_matrices(numbers.iloc[train], numbers.iloc[pool])
    scaler = MinMaxScaler().fit(train_rows)
    train_rows, rows, truth = scaler.transform(train_rows), scaler.transform(rows), data.y[pool]

    figures = {}
    try:
        predict = fit(detector, train_rows, seed)
        # All but COPOD and SOS score each row alone, so one call serves every subset.
        labels = None if detector in ("COPOD", "SOS") else predict(rows)
    except ValueError as error:
        if detector in OURS:
            raise
        return {"error": str(error)}  # Such as LSCP's, on a table of repeated rows.
    for percent in PERCENTS:
        try:
            subset = sample_subset(rows, truth, percent / 100, random_state=seed)
        except ValueError:  # The anomalies are too clustered for the paper's rule.
            subset = sample_subset(
                rows, truth, percent / 100, max_variation=np.inf, random_state=seed
            )
        found = (predict(rows[subset]) if labels is None else labels[subset]).astype(int)
        figures[f"mcc {percent}"] = matthews_corrcoef(truth[subset], found)
        figures[f"flagged {percent}"] = found[truth[subset] == 0].mean()
        figures[f"variation {percent}"] = semantic_variation(rows[subset], truth[subset])
    return figures


def verdicts(runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """For each table and share: the verdict against all baselines, and the lead over the best."""
    rows = []
    for (table, percent), cell in runs.groupby(["table", "percent"], sort=False):
        mcc = {detector: figures["mcc"] for detector, figures in cell.groupby("detector")}
        rivals = [mcc[rival] for rival in BASELINES if len(mcc.get(rival, ())) > 1]
        lead = mcc[name].mean() - max(rival.mean() for rival in rivals)
        rows.append((table, percent, cell["variation"].mean(), lead, verdict(mcc[name], *rivals)))
    return pd.DataFrame(rows, columns=["table", "percent", "variation", "lead", "verdict"])


def plot(cells: pd.DataFrame) -> None:
    from matplotlib.figure import Figure

    colours = {
        "significantly better": "#15803d",
        "better": "#2563eb",
        "poorer": "#eab308",
        "significantly poorer": "#dc2626",
    }
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    for name, colour in colours.items():
        some = cells[cells["verdict"] == name]
        axes.scatter(some["variation"], some["percent"], color=colour, label=name)
    axes.set(
        xlabel="semantic variation",
        ylabel="anomalies, %",
        title="NPSAE against all twelve baselines",
    )
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(runner.CACHE / "npsae_paper.png", dpi=110)


def main() -> None:
    chosen = runner.options(__doc__, seeds=3)
    whole = runner.run(
        "npsae_whole",
        partial(measure, whole=True),
        NINE[:1] if chosen.quick else NINE,
        OURS,
        chosen,
    )
    runs = runner.run(
        "npsae_paper",
        measure,
        ["banknote"] if chosen.quick else TABLES,
        [*OURS, *BASELINES],
        chosen,
    )
    keys = ["seed", "table", "detector"]
    runs = pd.concat(
        runs[keys].assign(
            percent=p, **{name: runs[f"{name} {p}"] for name in ("mcc", "flagged", "variation")}
        )
        for p in PERCENTS
    ).dropna()
    at_three = runs[runs["percent"] == 3]
    tables = {
        "MCC by share of anomalies": runner.mean_and_spread(runs, "percent", "mcc").T,
        "MCC at 3%": runner.mean_and_spread(at_three, "table", "mcc"),
        "Normal rows flagged": runner.mean_and_spread(at_three, "table", "flagged"),
        "Whole tables, MCC at 3%": runner.mean_and_spread(
            pd.concat([whole, whole.assign(table="mean")]), "table", "mcc 3"
        ),
        "Whole tables, normal rows flagged": runner.mean_and_spread(whole, "table", "flagged 3"),
    }
    if chosen.seeds > 1 and not chosen.only:
        cells = {name: verdicts(runs, name) for name in OURS}
        tables["Verdicts"] = (
            pd.DataFrame({n: c["verdict"].value_counts() for n, c in cells.items()})
            .fillna(0)
            .astype(int)
        )
        plot(cells["NPSAE"])
    runner.write("npsae_paper", tables)


if __name__ == "__main__":
    main()
