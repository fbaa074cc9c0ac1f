"""Races against peers. The sides take turns in one process. docs/speed.md has the method."""

import argparse
import contextlib
import io
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks import protocol, runner
from benchmarks.peers import as_matrices, pyod_detector
from pyod_context import CWAE, OnnxDetector, to_onnx
from pyod_context.cli import main as command
from pyod_context.runtime.onnx_runtime import open_on_cpu
from pyod_context.tables.schema import Encoded

ROWS = 100_000
CONTEXTS = {"bank": "job", "sick": "auto"}
"""Ten columns of text; and 7 of numbers beside 22 of text."""

LARGE_BATCH = 4_096

Sides = dict[str, Callable[[], object]]


def race(sides: Sides, rounds: int, calls: int = 1, clock=time.perf_counter) -> pd.DataFrame:
    """The seconds of each call, a column a side. A first round, which warms up, is dropped."""
    seconds = {name: [] for name in sides}
    for _ in range(rounds + 1):
        for name, work in sides.items():
            for _ in range(calls):
                start = clock()
                work()
                seconds[name].append(clock() - start)
    return pd.DataFrame(seconds)[calls:]


def ranked(seconds: pd.DataFrame, **figures: pd.Series) -> pd.DataFrame:
    """With each side's median time over the first side's."""
    figures = figures or {"seconds": seconds.median()}
    return pd.DataFrame(figures | {"times as long": seconds.median() / seconds.median().iloc[0]})


def rates(seconds: pd.DataFrame, n_rows: int = ROWS) -> pd.DataFrame:
    return ranked(seconds, **{"rows a second": (n_rows / seconds.median()).round(-3).astype(int)})


def latencies(seconds: pd.DataFrame) -> pd.DataFrame:
    return ranked(seconds, **{f"p{p}, µs": seconds.quantile(p / 100) * 1e6 for p in (50, 99)})


@cache
def training(table: str) -> pd.DataFrame:
    train = protocol.split(table, 0).train
    return train.astype(dict.fromkeys(train.select_dtypes(exclude="number"), str))


@cache
def distinct_rows(table: str) -> pd.DataFrame:
    """Rows that never repeat: each cell is drawn by itself from its column's values."""
    rng = np.random.default_rng(0)
    cells = {name: rng.choice(c.unique(), 2 * ROWS) for name, c in training(table).items()}
    return pd.DataFrame(cells).drop_duplicates().head(ROWS)


def fit(table: str, name: str, **parameters: object):
    if name == "CWAE":
        return CWAE(**{"context": CONTEXTS[table]} | parameters, random_state=0).fit(
            training(table)
        )
    return pyod_detector(name, 0, **parameters).fit(matrices(table)[0])


fitted = cache(fit)


@cache
def exported(table: str, name: str) -> Path:
    to_onnx(fitted(table, name), path := runner.CACHE / f"{table}-{name}.onnx", inputs="encoded")
    return path


@cache
def matrices(table: str) -> list[np.ndarray]:
    return as_matrices(training(table), distinct_rows(table))


def fits() -> Iterator[tuple[str, pd.DataFrame]]:
    on_bank = partial(partial, fit, "bank")
    sides = {
        "CWAE": on_bank("CWAE"),
        "CWAE, choosing the context": on_bank("CWAE", context="auto"),
        "AutoEncoder": on_bank("AutoEncoder"),
        "AutoEncoder, large batches": on_bank("AutoEncoder", batch_size=LARGE_BATCH),
        "IForest": on_bank("IForest"),
    }
    yield "Fit on bank", ranked(race(sides, rounds=3))
    census = protocol.split("census", 0).train
    sides = {c: partial(CWAE(context=c, random_state=0).fit, census) for c in ("att4", "auto")}
    yield "Fit on census, by context", ranked(race(sides, rounds=1))


def batches() -> Iterator[tuple[str, pd.DataFrame]]:
    """Ours start from a DataFrame, and the peers from a matrix that is ready."""
    for table in CONTEXTS:
        rows, matrix = distinct_rows(table), matrices(table)[1]
        encoded = Encoded(np.zeros((ROWS, 0), np.int32), matrix)
        in_large_batches = partial(
            fitted(table, "AutoEncoder").decision_function, batch_size=LARGE_BATCH
        )
        for title, threads in (("every core", None), ("one thread", 1)):
            ours, theirs = (
                OnnxDetector(exported(table, name), "cpu", n_jobs=threads)
                for name in ("CWAE", "AutoEncoder")
            )
            plain, theirs_plain = (
                OnnxDetector(exported(table, name), "cpu", n_jobs=threads, compile=False)
                for name in ("CWAE", "AutoEncoder")
            )
            sides = {
                "CWAE, file": partial(ours.decision_function, rows),
                "CWAE, file in the Runtime": partial(plain.decision_function, rows),
                "CWAE, Python": partial(fitted(table, "CWAE").decision_function, rows),
                "AutoEncoder": partial(fitted(table, "AutoEncoder").decision_function, matrix),
                "AutoEncoder, large batches": partial(in_large_batches, matrix),
                "IForest": partial(fitted(table, "IForest").decision_function, matrix),
            }
            if threads:  # Straight from the matrix, a file runs on one thread.
                theirs.decision_function(matrix)  # That compiles it.
                files = {"file": theirs, "file in the Runtime": theirs_plain}
                for name, served in files.items():
                    sides[f"AutoEncoder, {name}"] = partial(served.reviewer.score_block, encoded)
            with threadpool_limits(threads):
                yield f"A batch of {table}, {title}", rates(race(sides, rounds=5))


def forms() -> Iterator[tuple[str, pd.DataFrame]]:
    """Bank's ten columns of text in each form: encoded alone, and encoded and scored."""
    rows = pd.concat([distinct_rows("bank")] * 5, ignore_index=True)
    tables = {
        "Python's strings": rows.astype(object),
        "pandas' strings": rows.astype("string[pyarrow]"),
        "Categoricals": rows.astype("category"),
        "Arrow's dictionaries": pa.Table.from_pandas(rows.astype("category")),
    }
    for threads in dict.fromkeys((1, os.cpu_count())):
        served = OnnxDetector(exported("bank", "CWAE"), "cpu", n_jobs=threads)

        def encode(table, reviewer=served.reviewer):
            return reviewer.map_rows(lambda some: some.codes[:, 0], reviewer.select(table))

        for title, work in {"Encoding": encode, "Scoring": served.decision_function}.items():
            sides = {name: partial(work, table) for name, table in tables.items()}
            yield f"{title} on {threads} threads", rates(race(sides, rounds=5), len(rows))


def floor() -> Iterator[tuple[str, pd.DataFrame]]:
    """The graph on one thread, beside as many multiply-adds in large float32 products."""
    for table in CONTEXTS:
        graph = onnx.load(path := exported(table, "CWAE")).graph
        sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
        work = sum(
            sizes[node.input[1]] for node in graph.node if node.op_type in ("Gemm", "MatMul")
        )
        served = OnnxDetector(path, "cpu", n_jobs=1)
        rows = served.metadata.schema.encode(served.metadata.schema.select(distinct_rows(table)))
        served.decision_function(distinct_rows(table))  # That compiles it.
        tall, square = (np.ones((n, 1024), np.float32) for n in (work * ROWS // 1024**2, 1024))
        sides = {
            f"{work:,} multiply-adds a row": partial(np.matmul, tall, square, tall.copy()),
            f"The graph, {len(graph.node)} nodes": partial(served.reviewer.score_block, rows),
        }
        with threadpool_limits(1):
            yield f"The floor on {table}", rates(race(sides, rounds=9))


def records() -> Iterator[tuple[str, pd.DataFrame]]:
    ours, theirs = (OnnxDetector(exported("bank", name), "cpu") for name in ("CWAE", "AutoEncoder"))
    plain = OnnxDetector(exported("bank", "CWAE"), "cpu", compile=False)
    rows, matrix = distinct_rows("bank")[:1000].to_dict("records"), matrices("bank")[1][:1000]
    sides = {
        "CWAE, file": each(ours.score_record, rows),
        "CWAE, file in the Runtime": each(plain.score_record, rows),
        "AutoEncoder": each(fitted("bank", "AutoEncoder").decision_function, matrix[:, None]),
        "AutoEncoder, file": each(theirs.score_record, [dict(enumerate(r)) for r in matrix]),
    }
    yield "One record of bank", latencies(race(sides, rounds=10, calls=300))


def streams() -> Iterator[tuple[str, pd.DataFrame]]:
    """River's trees are at their defaults, and are handed three features that are ready."""
    from river.anomaly import HalfSpaceTrees

    trees = HalfSpaceTrees(seed=0)
    features = pd.DataFrame(np.random.default_rng(0).random((10_000, 3))).to_dict("records")
    sides = {"HalfSpaceTrees": each(lambda x: (trees.score_one(x), trees.learn_one(x)), features)}
    builds = {}
    for name, log in {"alerts": protocol.alerts("fox"), "cards": protocol.cards()}.items():
        detector = CWAE(context=log.context, time=log.time, entities=log.entities, random_state=0)
        detector.fit(log.train).to_onnx(path := runner.CACHE / f"{name}.onnx")
        events = log.test[:10_000].to_dict("records")
        sides[f"CWAE on {name}"] = each(OnnxDetector(path, "cpu").stream().score_record, events)
        start = time.perf_counter()
        _ = OnnxDetector(path, "cpu").engine_
        builds[name] = time.perf_counter() - start
    yield "Opening and compiling, in seconds", pd.Series(builds).to_frame("seconds")
    yield "One event in a stream", latencies(race(sides, rounds=10, calls=500))


def commands() -> Iterator[tuple[str, pd.DataFrame]]:
    """In CPU time, from CSV to CSV. The command also words a reason for each flagged row."""
    model, given, written = exported("bank", "CWAE"), *(runner.CACHE / f"{n}.csv" for n in "ab")
    pd.concat([distinct_rows("bank")] * 2).to_csv(given, index=False)

    def with_the_library() -> None:
        served, rows = OnnxDetector(model, "cpu"), pd.read_csv(given)
        scores = served.decision_function(rows)
        rows.assign(score=scores, label=scores > served.threshold_).to_csv(written, index=False)

    arguments = ["score", str(model), str(given), "-o", str(written), "--device", "cpu"]
    sides = {"The library": with_the_library, "The command": partial(command, arguments)}
    with contextlib.redirect_stdout(io.StringIO()):
        seconds = race(sides, rounds=3, clock=time.process_time)
    flagged = pd.read_csv(written)["label"].mean()
    yield f"Scoring a file of {2 * ROWS:,} rows, {flagged:.0%} of them flagged", ranked(seconds)


def forests() -> Iterator[tuple[str, pd.DataFrame]]:
    """PyOD's IForest, in plain ONNX Runtime on one thread."""
    import skl2onnx

    rows = np.random.default_rng(0).normal(size=(ROWS, 10))
    model, paths = pyod_detector("IForest", 0).fit(rows), [runner.CACHE / f"{n}.onnx" for n in "ab"]

    def by_skl2onnx() -> None:
        opsets, one = {"": 18, "ai.onnx.ml": 3}, rows[:1].astype(np.float32)
        onnx.save(skl2onnx.to_onnx(model.detector_, one, target_opset=opsets), paths[1])

    sides: Sides = {"to_onnx": partial(to_onnx, model, paths[0]), "skl2onnx": by_skl2onnx}
    yield "Converting a forest", ranked(race(sides, rounds=1))
    for name, path, dtype in zip(sides, paths, (np.float64, np.float32), strict=True):
        session = open_on_cpu(path.read_bytes())
        sides[name] = partial(session.run, None, {session.get_inputs()[0].name: rows.astype(dtype)})
    yield "Scoring with it", rates(race(sides, rounds=3))


def each(score: Callable, rows) -> Callable[[], object]:
    """Each call scores the next row."""
    endless = cycle(rows)
    return lambda: score(next(endless))


def main() -> None:
    races = {
        r.__name__: r for r in (fits, batches, forms, floor, records, streams, commands, forests)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=races, default=races, help="run just these")
    runner.CACHE.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        runner.write("speed", dict(t for name in parser.parse_args().only for t in races[name]()))


if __name__ == "__main__":
    main()
