"""Timings, each beside its peer: `pytest benchmarks/speed.py`. See docs/speed.md for the method."""

import time
from functools import cache

import numpy as np
import onnx
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from benchmarks.peers import as_matrices, pyod_detector
from benchmarks.protocol import load, split
from pyod_context import CWAE, OnnxDetector, to_onnx
from pyod_context.runtime.sessions import open_session

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = 100_000


@cache
def bank() -> pd.DataFrame:
    return split("bank", 0).train.astype(str)


@cache
def distinct_rows() -> pd.DataFrame:
    """Rows of text that never repeat: each cell is drawn by itself from its column's values."""
    rng = np.random.default_rng(0)
    cells = {name: rng.choice(column.unique(), 2 * ROWS) for name, column in bank().items()}
    return pd.DataFrame(cells).drop_duplicates().head(ROWS)


@cache
def fitted(name: str):
    if name == "CWAE":
        return CWAE(context="job", random_state=0).fit(bank())
    return pyod_detector(name, 0).fit(as_matrices(bank())[0])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    fitted("CWAE").to_onnx(path := tmp_path_factory.mktemp("speed") / "bank.onnx")
    return OnnxDetector(path, "cpu")


def timed(benchmark, work, rounds: int = 3, rows: int | None = None) -> None:
    benchmark.pedantic(work, rounds=rounds)
    seconds = np.array(benchmark.stats.stats.data)
    if rows:
        benchmark.extra_info["rows a second"] = rate = rows / np.median(seconds)
        print(f"\n{benchmark.name}: {rate:,.0f} rows a second")
    if rounds >= 100:
        p50, p99 = benchmark.extra_info["p50, p99"] = list(np.quantile(seconds, [0.5, 0.99]))
        print(f"\n{benchmark.name}: p50 {p50 * 1e6:,.0f} µs, p99 {p99 * 1e6:,.0f} µs")


@pytest.mark.benchmark(group="fit on bank")
@pytest.mark.parametrize("context", ["job", "auto"])
def test_fit(benchmark, context):
    fitted("CWAE")  # The first fit in a process also imports torch's optimisers.
    timed(benchmark, lambda: CWAE(context=context, random_state=0).fit(bank()))


@pytest.mark.benchmark(group="fit on bank")
@pytest.mark.parametrize("name", ["AutoEncoder", "IForest"])
def test_fit_peer(benchmark, name):
    (matrix,) = as_matrices(bank())
    timed(benchmark, lambda: pyod_detector(name, 0).fit(matrix))


@pytest.mark.benchmark(group="fit on census")
@pytest.mark.parametrize("context", ["att4", "auto"])
def test_fit_census(benchmark, context):
    train = split("census", 0).train
    timed(benchmark, lambda: CWAE(context=context, random_state=0).fit(train), rounds=1)


@pytest.mark.benchmark(group="fit on spotify")
@pytest.mark.parametrize("artists", [False, True])
def test_fit_spotify(benchmark, artists):
    ignore = ["track_id", "album_name", "track_name", *([] if artists else ["artists"])]
    detector = CWAE(context="track_genre", ignore=ignore, random_state=0)
    tracks = load("spotify").X
    timed(benchmark, lambda: detector.fit(tracks), rounds=1)
    assert (detector.columns_["artists"] == "category") == artists


@pytest.mark.benchmark(group="score a table")
def test_score(benchmark, served):
    rows = distinct_rows()
    timed(benchmark, lambda: served.decision_function(rows), rounds=9, rows=len(rows))


@pytest.mark.benchmark(group="score a table")
@pytest.mark.parametrize("name", ["AutoEncoder", "IForest"])
def test_score_peer(benchmark, name):
    model, matrix = fitted(name), as_matrices(bank(), distinct_rows())[1]
    timed(benchmark, lambda: model.decision_function(matrix), rows=len(matrix))


@pytest.mark.benchmark(group="score one row")
def test_record(benchmark, served):
    records = iter(distinct_rows().head(5_000).to_dict("records"))
    timed(benchmark, lambda: served.score_record(next(records)), rounds=5_000)


@pytest.mark.benchmark(group="score one row")
@pytest.mark.parametrize("name", ["AutoEncoder", "IForest"])
def test_record_peer(benchmark, name):
    model, rows = fitted(name), iter(as_matrices(bank(), distinct_rows().head(500))[1][:, None])
    timed(benchmark, lambda: model.decision_function(next(rows)), rounds=500)


@pytest.mark.benchmark(group="graph")
def test_graph_against_floor(benchmark, served, tmp_path):
    """On one core. The floor is the graph's multiply-adds at a large float32 product's rate."""
    fitted("CWAE").to_onnx(path := tmp_path / "bank.onnx", inputs="encoded")
    graph = onnx.load(path).graph
    sizes = {tensor.name: np.prod(tensor.dims) for tensor in graph.initializer}
    multiply_adds = sum(sizes[n.input[1]] for n in graph.node if n.op_type in ("Gemm", "MatMul"))
    rows = served.metadata.schema.encode(distinct_rows())
    chunks = [
        rows.take(slice(i, i + served._chunk_rows)) for i in range(0, ROWS, served._chunk_rows)
    ]
    timed(benchmark, lambda: list(map(served._scorer, chunks)), rounds=9, rows=len(rows.codes))

    square, best = np.ones((1024, 1024), np.float32), np.inf
    with threadpool_limits(1):
        for _ in range(20):
            start = time.perf_counter()
            square @ square
            best = min(best, time.perf_counter() - start)
    floor = 1024**3 / best / multiply_adds
    benchmark.extra_info["share of the floor"] = share = (
        benchmark.extra_info["rows a second"] / floor
    )
    print(f"{multiply_adds:,} multiply-adds; floor {floor:,.0f} rows a second; share {share:.2f}")


@pytest.mark.benchmark(group="confidence")
@pytest.mark.parametrize("method", ["predict", "predict_confidence"])
def test_confidence(benchmark, method):
    timed(benchmark, lambda: getattr(fitted("CWAE"), method)(distinct_rows()))


@cache
def forest():
    rows = np.random.default_rng(0).normal(size=(ROWS, 10))
    return pyod_detector("IForest", 0).fit(rows), rows


def convert_forest(converter: str, path) -> None:
    model, rows = forest()
    if converter == "ours":
        to_onnx(model, path)
    else:
        import skl2onnx

        opsets = {"": 18, "ai.onnx.ml": 3}
        converted = skl2onnx.to_onnx(
            model.detector_, rows[:1].astype(np.float32), target_opset=opsets
        )
        path.write_bytes(converted.SerializeToString())


@pytest.mark.benchmark(group="convert IForest")
@pytest.mark.parametrize("converter", ["ours", "skl2onnx"])
def test_convert_forest(benchmark, converter, tmp_path):
    forest()
    timed(benchmark, lambda: convert_forest(converter, tmp_path / "forest.onnx"))


@pytest.mark.benchmark(group="score IForest")
@pytest.mark.parametrize("converter", ["ours", "skl2onnx"])
def test_score_forest(benchmark, converter, tmp_path):
    """Both in plain ONNX Runtime, on one core."""
    convert_forest(converter, path := tmp_path / "forest.onnx")
    session = open_session(path.read_bytes(), "cpu")
    rows = forest()[1].astype(np.float64 if converter == "ours" else np.float32)
    timed(benchmark, lambda: session.run(None, {session.get_inputs()[0].name: rows}), rows=ROWS)
