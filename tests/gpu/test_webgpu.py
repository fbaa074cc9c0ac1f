"""Float32 files on ONNX Runtime's WebGPU provider. None of these tests ever skips."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from pyod_context import CWAE, OnnxDetector, to_onnx
from pyod_context.cli import main
from pyod_context.runtime import webgpu
from pyod_context.runtime.onnx_runtime import session_options
from tests.gpu.cases import FLOAT32_NAMES, assert_scores_as_python, model_and_rows
from tests.history.logs import burst, trained
from tests.support import fitted, history, today

pytestmark = pytest.mark.webgpu


def on_webgpu(model, folder):
    to_onnx(model, folder / "model.onnx", inputs="float32")
    return OnnxDetector(folder / "model.onnx", device="webgpu")


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, 1e-3, 1e-3)


@pytest.mark.filterwarnings("ignore:.*events have come after later ones")
@pytest.mark.parametrize("name", FLOAT32_NAMES)
def test_every_model_scores_as_in_python_with_every_node_on_the_gpu(name, tmp_path, monkeypatch):
    def with_profile():
        options = session_options()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        return options

    monkeypatch.setattr(webgpu, "session_options", with_profile)
    served = on_webgpu(model_and_rows(name)[0], tmp_path)
    assert (served.device_, served.batch_engine_) == ("webgpu", "onnxruntime on webgpu")
    assert_scores_as_python(served, name, 1e-3)
    profile = tmp_path / served._scorer._gpu._session.end_profiling()
    nodes = [event for event in json.loads(profile.read_text()) if event["cat"] == "Node"]
    assert {node["args"]["provider"] for node in nodes} == {"WebGpuExecutionProvider"}


def test_records_empty_tables_threads_and_pickles(tmp_path):
    served = pickle.loads(pickle.dumps(on_webgpu(fitted("CWAE"), tmp_path)))
    wanted, parts = fitted("CWAE").decision_function(today()), [slice(n, 2 * n) for n in range(9)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(served.decision_function, [today()[part] for part in parts])
    assert_close(np.concatenate([*found]), np.concatenate([wanted[part] for part in parts]))
    assert_close(served.score_record(today().iloc[0].to_dict()).score, wanted[0])
    assert_close(served.score_parts(today()).sum(axis=1), wanted)
    assert served.engine_ == "onnxruntime on webgpu"


def test_a_stream_keeps_its_history_on_the_cpu(tmp_path):
    stream = (served := on_webgpu(trained(), tmp_path)).stream()
    scores = [stream.score_record(event).score for event in burst().to_dict("records")]
    assert_close(scores, trained().decision_function(burst()))
    assert served.engine_ == "compiled"


def test_offsets_and_every_hour_of_four_years_survive_float32(tmp_path):
    rng = np.random.default_rng(0)
    times = pd.Series(pd.date_range("2095-01-01", "2099-01-01", freq="7199s"))
    is_busy = times.dt.is_month_end * 30 + (times.dt.day_of_week == 0) * 3 + times.dt.hour / 6
    rows = pd.DataFrame({"time": times, "meter": 1.7e9 + is_busy + rng.normal(size=len(times))})
    detector = CWAE(context=None, time="time", epoch_num=2, random_state=0).fit(rows)
    assert detector._state.scorer.features.monthly_shift
    assert_close(on_webgpu(detector, tmp_path).explain(rows), detector.explain(rows))


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history().to_csv("rows.csv", index=False)
    flags = "--context user --epochs 3 --inputs float32 -o m.onnx"
    assert not main(f"fit rows.csv {flags}".split())
    for device in ("webgpu", "cpu"):
        assert not main(f"score m.onnx rows.csv --device {device} -o {device}.csv".split())
    assert_close(pd.read_csv("webgpu.csv")["score"], pd.read_csv("cpu.csv")["score"])


def test_auto_never_takes_a_webgpu_adapter(tmp_path):
    on_webgpu(fitted("CWAE"), tmp_path)
    assert OnnxDetector(tmp_path / "model.onnx").device_ != "webgpu"


def test_an_adapter_that_mistakes_missing_numbers_is_refused(tmp_path, monkeypatch):
    reduce = webgpu.reduce_numbers
    monkeypatch.setattr(webgpu, "reduce_numbers", lambda *given: np.nan_to_num(reduce(*given)))
    with pytest.raises(RuntimeError, match=r"unlike the CPU.*device='cpu'"):
        on_webgpu(fitted("CWAE"), tmp_path)
