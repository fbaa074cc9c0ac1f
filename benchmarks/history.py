"""What time= costs: batch scoring beside the same model without it, ten times the rows, and a
stream of a million actors.
"""

import multiprocessing
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import numpy as np
import pandas as pd

from benchmarks import protocol, runner, synthetic
from benchmarks.scale import peak_gib, watching_memory
from pyod_context import CWAE, OnnxDetector

LOGS = {
    "alerts": lambda: protocol.alerts("fox"),
    "cards": protocol.cards,
    "connections": lambda: synthetic.connections(1_000_000, 0),
}
MODEL, STATE = runner.CACHE / "history.onnx", runner.CACHE / "history.npz"


def seconds(work: Callable, *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def served(detector: CWAE) -> OnnxDetector:
    detector.to_onnx(MODEL)
    return OnnxDetector(MODEL, "cpu")


def with_time(log: protocol.Log) -> CWAE:
    return CWAE(context=log.context, time=log.time, entities=log.entities, random_state=0)


def cost(name: str) -> dict:
    """Medians of five, taken in turns."""
    log = LOGS[name]()
    pair = with_time(log), CWAE(context=log.context, categorical=log.actors, random_state=0)
    fits = [seconds(detector.fit, log.train) for detector in pair]
    scorers = [*map(served, pair), *pair]
    turns = [[seconds(scorer.decision_function, log.test) for scorer in scorers] for _ in range(5)]
    file, plain_file, python, plain_python = map(median, zip(*turns, strict=True))
    stream, records = scorers[0].stream(), log.test[:2_000].to_dict("records")
    return {
        "file, rows a second": round(len(log.test) / file, -3),
        "file, ratio": file / plain_file,
        "Python, ratio": python / plain_python,
        "fit, ratio": fits[0] / fits[1],
        "a record in a stream, µs": 1e6 * median(seconds(stream.score_record, r) for r in records),
    }


def growth(n_rows: str) -> dict:
    log = synthetic.connections(int(n_rows), 0)
    with_time(log).fit(log.train[:1_000])  # Imports are not part of the time.
    fit = seconds((detector := with_time(log)).fit, log.train)
    peak, file = peak_gib(), served(detector)
    figures = {
        "fit, s": fit,
        "peak of the process, GiB": peak,
        "file, MiB": MODEL.stat().st_size / 2**20,
        "score, s": seconds(file.decision_function, log.test),
        "cases, s": seconds(file.cases, log.test, log.window),
    }
    tracemalloc.start()
    file.decision_function(log.test)
    return figures | {"score, peak MiB": tracemalloc.get_traced_memory()[1] / 2**20}


def actors(n_actors: str) -> dict:
    """Each is new, and talks once to each of two known targets."""
    log, rng = synthetic.connections(100_000, 0), np.random.default_rng(0)
    stream, now = served(with_time(log).fit(log.train)).stream(), log.test["time"].max()
    known = log.train["target"].unique()
    with watching_memory() as readings, warnings.catch_warnings(action="ignore"):
        for start in range(0, int(n_actors), 50_000):
            source = np.arange(start, start + 50_000).repeat(2)
            times, target = now + pd.to_timedelta(source, unit="s"), rng.choice(known, len(source))
            batch = pd.DataFrame({"time": times, "source": source, "target": target})
            stream.decision_function(batch)
    held, peak = readings[-1], max(readings)
    saving = seconds(stream.save, STATE)
    with np.load(STATE) as state:
        keys = sum(len(state[name]) for name in state if name.startswith("keys"))
    size = STATE.stat().st_size / 2**20
    return {
        "keys": keys,
        "held, MiB": held,
        "peak, MiB": peak,
        "saved, MiB": size,
        "save, s": saving,
    }


def measure(table: str, detector: str, seed: int) -> dict:
    """In a process of its own, so that its peak memory is its own."""
    work, argument = table.split()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(globals()[work], argument).result()


def main() -> None:
    chosen = runner.options(__doc__, seeds=1)
    tables = [f"cost {name}" for name in LOGS]
    tables += ["growth 500000", "growth 5000000", "actors 1000000", "actors 4000000"]
    runs = runner.run("history", measure, tables[:1] if chosen.quick else tables, ["CWAE"], chosen)
    means = runs.drop(columns=["seed", "detector", "seconds"]).groupby("table", sort=False).mean()
    parts = means.groupby(lambda table: table.split()[0], sort=False)
    runner.write("history", {work.title(): part.dropna(axis=1) for work, part in parts})


if __name__ == "__main__":
    main()
