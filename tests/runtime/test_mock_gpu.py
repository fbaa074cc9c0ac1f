"""The GPU path on a mock card, whose memory is the host's and whose kernels are the CPU's.

That checks its scores. `test_hollow_cuda.py` checks its calls against the real CUDA provider.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest
import torch

from pyod_context import OnnxDetector, to_onnx
from pyod_context.runtime.cuda import buffers, driver, provider
from pyod_context.runtime.options import CPU
from tests.export.cases import PLAIN, model_named
from tests.history.logs import burst, trained
from tests.runtime.hollow_cuda import OnCard
from tests.support import assert_parity, fitted, make, numbers, today


@pytest.fixture
def card(monkeypatch):
    pinned, held = [], ort.OrtValue.ortvalue_from_numpy

    def allocate(address, size, _):
        pinned.append(ctypes.create_string_buffer(size.value))
        address._obj.value = ctypes.addressof(pinned[-1])

    class OnCuda(ort.InferenceSession):
        def _create_inference_session(self, providers, *others):
            self.is_cuda = len(providers) > 1
            if self.is_cuda:
                self.start()
            super()._create_inference_session([CPU], None)

        def start(self):
            pass

        def get_providers(self):
            return [provider.CUDA] * self.is_cuda + [CPU]

    def on_the_host(bind):
        return lambda binding, name, _, *others: bind(binding, name, "cpu", *others)

    for name in ("bind_input", "bind_output"):
        monkeypatch.setattr(ort.IOBinding, name, on_the_host(getattr(ort.IOBinding, name)))
    monkeypatch.setattr(ort.OrtValue, "ortvalue_from_numpy", lambda array, *_: held(array))
    monkeypatch.setattr(ort, "InferenceSession", OnCuda)
    monkeypatch.setattr(provider, "_load_cuda", lambda: None)
    monkeypatch.setattr(driver, "_call", lambda name, *given: "Alloc" in name and allocate(*given))
    return SimpleNamespace(session=OnCuda, pinned=pinned)


def test_without_a_gpu_cuda_raises_and_auto_says_cpu(exported, monkeypatch):
    monkeypatch.setattr(driver, "has_gpu", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert OnnxDetector(exported(), cuda_graph_rows=8).device_ == "cpu"
    with pytest.raises(RuntimeError, match=r"No NVIDIA GPU.*device='cpu'"):
        OnnxDetector(exported(), "cuda")
    with pytest.raises(RuntimeError, match="no CUDA device"):
        type(fitted("CWAE"))(device="cuda").fit(today())


def test_a_cpu_only_runtime_is_named_as_the_cause(exported, monkeypatch):
    monkeypatch.setattr(driver, "has_gpu", lambda: True)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CPU])
    with pytest.raises(RuntimeError, match="overwrite each other"):
        OnnxDetector(exported(), "cuda")


@pytest.mark.parametrize("step", ["start", "first row"])
def test_a_card_that_fails_is_quietly_passed_over(step, card, exported, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("no kernel image is available")

    if step == "start":
        pytest.importorskip("onnxruntime", "1.23")  # Before that, it printed as it fell back.
    assert OnnxDetector(exported()).device_ == "cuda"
    monkeypatch.setattr(card.session, "start" if step == "start" else "run_with_iobinding", fail)
    served = OnnxDetector(exported())
    assert served.device_ == "cpu"
    assert_parity(served.decision_function(today()), fitted("CWAE").decision_function(today()))
    with pytest.raises(RuntimeError, match=f"{step}.*no kernel image"):
        OnnxDetector(exported(), "cuda")
    assert not capsys.readouterr().out


@pytest.mark.parametrize("name", ["CADI", "own models"])
def test_a_form_for_the_cpu_is_not_said_to_run_on_cuda(name, card, tmp_path):
    model_named(name).to_onnx(path := tmp_path / "model.onnx")
    assert OnnxDetector(path).device_ == "cpu"
    with pytest.raises(RuntimeError, match="inputs='encoded'"):
        OnnxDetector(path, "cuda")
    model_named(name).to_onnx(path, inputs="encoded")
    assert OnnxDetector(path).device_ == "cuda"


def test_pinned_buffers_are_used_again_and_no_result_lies_in_one(card, exported):
    served, wanted = OnnxDetector(exported(), "cuda"), fitted("CWAE").decision_function(today())
    first, n_buffers = served.decision_function(today()), len(card.pinned)
    assert_parity(served.decision_function(today()[7:50]), wanted[7:50])
    assert_parity(first, wanted)
    assert len(card.pinned) == n_buffers
    assert_parity(served.explain(today()), fitted("CWAE").explain(today()))


@pytest.mark.parametrize("graph_rows", [None, 16])
def test_threads_send_batches_of_any_size(graph_rows, card, exported):
    served = OnnxDetector(exported(), "cuda", cuda_graph_rows=graph_rows)
    wanted, parts = fitted("CWAE").decision_function(today()), [slice(n, 2 * n) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(served.decision_function, [today()[part] for part in parts])
    assert_parity(np.concatenate([*found]), np.concatenate([wanted[part] for part in parts]))


def test_a_stream_replays_a_graph_too(card, tmp_path):
    trained().to_onnx(path := tmp_path / "model.onnx")
    stream = OnnxDetector(path, "cuda", cuda_graph_rows=4).stream()
    scores = [stream.score_record(event).score for event in burst().to_dict("records")]
    assert_parity(scores, trained().decision_function(burst()))


def test_a_graph_that_replays_old_rows_is_refused(card, exported, monkeypatch):
    monkeypatch.setattr(ort.OrtValue, "update_inplace", lambda *_: None)
    with pytest.raises(buffers.NoCudaError, match=r"other scores.*cuda_graph_rows"):
        OnnxDetector(exported(), "cuda", cuda_graph_rows=4)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_tensor_is_scored_where_it_lies(dtype, card, tmp_path):
    rows = numbers()
    rows[:, 0] = np.arange(len(rows)) % 3
    (detector := make("CWAE", 0).fit(rows)).to_onnx(path := tmp_path / "model.onnx")
    served, tensor = OnnxDetector(path, "cuda"), rows.astype(dtype).view(OnCard)
    served._chunk_rows = 128
    scores = served.decision_function(tensor)
    assert type(scores) is type(served.predict(tensor)) is OnCard
    assert_parity(np.asarray(scores), detector.decision_function(rows.astype(dtype)))


def test_a_tensor_that_would_be_misread_is_refused(card, exported, tmp_path):
    to_onnx(PLAIN["PCA"]().fit(numbers()), path := tmp_path / "model.onnx")
    served, tensor = OnnxDetector(path, "cuda"), numbers().view(OnCard)
    for table, message in [
        (tensor[:, :3], r"takes \(rows, 4\)"),
        (tensor[::2], "C order"),
        (tensor.copy("F"), "C order"),
        (tensor.astype(int), "floats"),
        (tensor * np.nan, "missing or infinite"),
    ]:
        with pytest.raises(ValueError, match=message):
            served.decision_function(table)
    for other in (OnnxDetector(path, "cpu"), OnnxDetector(exported(), "cuda")):
        with pytest.raises(TypeError, match=r"on a GPU.*\.cpu\(\)"):
            other.decision_function(tensor)


def test_auto_keeps_records_and_small_batches_on_the_cpu(card, exported, monkeypatch):
    served, run, sizes = OnnxDetector(exported()), buffers.Pinned.__call__, []

    def counted(pinned, feeds):
        sizes.append(len(feeds["codes"]))
        return run(pinned, feeds)

    monkeypatch.setattr(buffers.Pinned, "__call__", counted)
    for rows in (today(), today().iloc[np.arange(2_000) % 50]):
        assert_parity(served.decision_function(rows), fitted("CWAE").decision_function(rows))
    served.score_record(today().iloc[0].to_dict())
    assert (served.device_, served.engine_, sizes) == ("cuda", "compiled", [2_000])
