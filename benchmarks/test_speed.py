"""Our own speed from one commit to the next: `make speed-save`, and then `make speed-compare`."""

import pandas as pd
import pytest

from benchmarks.speed import each
from pyod_context import CWAE, OnnxDetector
from pyod_context.datasets import make_payments


@pytest.fixture(scope="module")
def payments():
    return make_payments(120_000, n_users=2_000, random_state=0)[0]


@pytest.fixture(scope="module")
def files(payments, tmp_path_factory):
    paths = {time: tmp_path_factory.mktemp("speed") / "model.onnx" for time in (None, "time")}
    for time, path in paths.items():
        CWAE(context="user", time=time, random_state=0).fit(payments[:20_000]).to_onnx(path)
    return paths


@pytest.fixture(params=["compiled", "onnxruntime"])
def served(request, files):
    return lambda time: OnnxDetector(
        files[time], "cpu", n_jobs=1, compile=request.param == "compiled"
    )


@pytest.mark.parametrize("time", [None, "time"])
def test_a_batch(benchmark, served, payments, time):
    benchmark.pedantic(
        served(time).decision_function, [payments[20_000:]], rounds=7, warmup_rounds=1
    )


def test_a_record(benchmark, served, payments):
    score = each(served(None).score_record, payments[20_000:25_000].to_dict("records"))
    score()
    benchmark(score)


def test_an_event_in_a_stream(benchmark, served, payments):
    """Each is a second after the last, so none is late or a repeat."""
    stream, records = served("time").stream(), payments[20_000:25_000].to_dict("records")
    times = pd.date_range(records[0]["time"], periods=20_001, freq="s")
    events = [records[n % len(records)] | {"time": time} for n, time in enumerate(times)]
    benchmark.pedantic(each(stream.score_record, events), rounds=20_000, warmup_rounds=1)
