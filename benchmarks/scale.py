"""Time and memory to fit up to 100 million rows, and memory when scoring 10 million."""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import roc_auc_score

from benchmarks import runner
from pyod_context import CWAE, OnnxDetector
from pyod_context.datasets import make_payments

MODEL = runner.CACHE / "scale.onnx"
PART_ROWS = 2_000_000  # Made at a time, each part with users of its own.


def peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def fit(n_rows: int, seed: int) -> dict:
    """With 25 payments a user on average. The frauds are payments of swapped users."""
    payments, is_fraud = make_payments(n_rows + 50_000, n_users=n_rows // 25, random_state=seed)
    CWAE(context="user", epoch_num=1).fit(payments[:100])  # Imports are not part of the time.
    start = time.perf_counter()
    model = CWAE(context="user", random_state=seed).fit(payments[:n_rows])
    seconds = time.perf_counter() - start
    model.to_onnx(MODEL)
    scores = OnnxDetector(MODEL).decision_function(payments[n_rows:])
    return {
        "fit, s": seconds,
        "peak, GiB": peak_gib(),
        "AUROC": roc_auc_score(is_fraud[n_rows:], scores),
    }


def write_log(folder: Path, n_rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Parquet files in order of time, 100 payments a user. Return some later ones, and labels."""
    for part in range(n_rows // PART_ROWS):
        payments, is_fraud = make_payments(
            PART_ROWS + 50_000, n_users=PART_ROWS // 100, random_state=1_000 * seed + part
        )
        payments["user"] += f"-{part}"
        for day, rows in payments[:PART_ROWS].groupby(payments["time"].dt.dayofyear // 3):
            rows.to_parquet(folder / f"{day:03}-{part:03}.parquet", index=False)
    return payments[PART_ROWS:], is_fraud[PART_ROWS:]


def fit_files(
    folder: Path, later: pd.DataFrame, is_fraud: np.ndarray, **parameters: object
) -> dict:
    CWAE(context="user", epoch_num=1).fit(later[:100])
    start = time.perf_counter()
    model = CWAE(context="user", verbose=1, **parameters).fit(folder)
    figures = {"fit, s": time.perf_counter() - start, "peak, GiB": peak_gib()}
    return figures | {
        "contexts": len(model.context_thresholds_),
        "AUROC": roc_auc_score(is_fraud, model.decision_function(later)),
    }


def resident_mib() -> float:
    return psutil.Process().memory_info().rss / 2**20


@contextmanager
def watching_memory() -> Iterator[list[float]]:
    """Gives a growing list of readings, in MiB above what was resident at the start."""
    before, readings, done = resident_mib(), [0.0], Event()

    def watch() -> None:
        while not done.wait(0.02):
            readings.append(resident_mib() - before)

    Thread(target=watch, daemon=True).start()
    yield readings
    done.set()


def score(n_rows: int, seed: int) -> dict:
    """The most memory held while scoring, beyond what was held before and the scores."""
    some = make_payments(100_000, n_users=4_000, random_state=seed)[0]
    CWAE(context="user", random_state=seed).fit(some).to_onnx(MODEL)
    served, rows = OnnxDetector(MODEL), pd.concat([some] * (n_rows // len(some)), ignore_index=True)
    served.decision_function(some)
    start = time.perf_counter()
    with watching_memory() as readings:
        scores = served.decision_function(rows)
    extra = max(readings) - scores.nbytes / 2**20
    return {"rows a second": n_rows / (time.perf_counter() - start), "extra, MiB": extra}


def apart(work: Callable, *arguments: object, **options: object) -> Any:
    """In a process of its own, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments, **options).result()


def measure(table: str, detector: str, seed: int) -> dict:
    work, n_rows = table.split()
    if work in ("fit", "score"):
        return apart(fit if work == "fit" else score, int(n_rows), seed)
    with tempfile.TemporaryDirectory() as folder:
        later = apart(write_log, Path(folder), int(n_rows), seed)
        clock = "time" if work == "events" else None
        return apart(fit_files, Path(folder), *later, time=clock, random_state=seed)


def main() -> None:
    chosen = runner.options(__doc__, seeds=1)
    quick = ["fit 250000", "score 1000000"]
    files = ["files 10000000", "files 30000000", "files 100000000", "events 10000000"]
    sizes = quick if chosen.quick else [*files, *quick, "fit 2500000", "score 10000000"]
    runs = runner.run("scale", measure, sizes, ["CWAE"], chosen)
    runner.write(
        "scale",
        {"Scale": runs.drop(columns=["seed", "detector", "seconds"]).groupby("table").mean()},
    )


if __name__ == "__main__":
    main()
