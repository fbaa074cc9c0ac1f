"""Scoring and training on an NVIDIA card. Without one, `test_without_a_card.py` emulates it."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch

from pyod_context import OnnxDetector, to_onnx
from pyod_context.runtime import cuda as choice
from pyod_context.runtime.compiler import lanes
from pyod_context.runtime.cuda import CUDA
from pyod_context.runtime.engines import GpuEngine
from pyod_context.runtime.onnx_runtime import open_on_cpu
from tests.export.cases import PLAIN
from tests.gpu.cases import NAMES, assert_scores_as_python, model_and_rows
from tests.support import MAKERS, NEURAL, assert_parity, fitted, history, make, numbers, today

EMULATOR = sys.modules.get("tests.gpu.emulator")
SORTING = [name for name in NAMES if name.endswith(("KNN", "LOF", "own models"))]

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not choice.has_driver(), reason="no NVIDIA GPU"),
    pytest.mark.filterwarnings("ignore:.*events have come after later ones"),
]
needs_provider = pytest.mark.skipif(
    bool(EMULATOR) or CUDA not in onnxruntime.get_available_providers(),
    reason="ONNX Runtime has no CUDA provider that computes",
)
emulated_only = pytest.mark.skipif(not EMULATOR, reason="reads the emulator's counters")


def opened(name, inputs, folder, **options):
    to_onnx(model_and_rows(name)[0], folder / "model.onnx", inputs=inputs)
    return OnnxDetector(folder / "model.onnx", "cuda", **options)


def many_rows():
    places = np.arange(2**16) % len(today())
    return today().iloc[places], fitted("CWAE").decision_function(today())[places]


def on_card(library, array):
    if (library == "emulated_arrays") != bool(EMULATOR):
        pytest.skip(f"{library} cannot use this card")
    module = pytest.importorskip(library)
    return module.asarray(array, device="cuda") if library == "torch" else module.asarray(array)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [(name, "encoded") for name in NAMES if name not in SORTING]
    + [(name, inputs) for name in MAKERS for inputs in ("raw", "float32")],
)
def test_the_kernel_scores_as_python_does(name, inputs, tmp_path):
    served = opened(name, inputs, tmp_path)
    assert (served.device_, served.batch_engine_) == ("cuda", "cuda kernel")
    assert_scores_as_python(served, name, 1e-3 if inputs == "float32" else 1e-4)


@needs_provider
@pytest.mark.parametrize("name", [*MAKERS, *SORTING])
def test_the_provider_scores_as_python_does(name, tmp_path):
    served = opened(name, "float32", tmp_path, compile=name in SORTING)
    why = "it sorts" if name in SORTING else "compile=False"
    assert served.batch_engine_ == f"onnxruntime on cuda (no kernel: {why})"
    assert_scores_as_python(served, name, 1e-3)


@pytest.mark.parametrize("fault", ["it sorts", "unlike the CPU"])
def test_the_provider_stands_in_and_the_engine_says_why(fault, tmp_path, monkeypatch):
    class OnTheHost(GpuEngine):
        name, chunk_bytes = "onnxruntime on cuda", 2**20

        def __init__(self, model):
            super().__init__()
            self.session = open_on_cpu(model.SerializeToString())

        def __call__(self, feeds):
            return np.column_stack(self.session.run(None, feeds))

    monkeypatch.setattr(choice, "CudaProvider", OnTheHost)
    monkeypatch.setitem(lanes.FORMULAS, "Sub", lanes.FORMULAS["Add"])
    name = "plain KNN" if fault == "it sorts" else "CWAE"
    served = opened(name, "encoded", tmp_path)
    assert served.batch_engine_.startswith("onnxruntime on cuda (no kernel: ")
    assert fault in served.batch_engine_
    assert_scores_as_python(served, name, 1e-4)


def test_auto_passes_over_a_card_that_cannot_serve_and_says_why(tmp_path, capfd):
    to_onnx(model_and_rows("own models")[0], path := tmp_path / "model.onnx")
    assert (served := OnnxDetector(path)).device_ == "cpu"
    assert served.batch_engine_.startswith("onnxruntime (no GPU: ")
    assert "inputs='encoded'" in served.batch_engine_
    with pytest.raises(RuntimeError, match="inputs='encoded'"):
        OnnxDetector(path, "cuda")
    assert not capfd.readouterr().out


def test_threads_send_batches_of_any_size(exported):
    served, (rows, wanted) = OnnxDetector(exported(), "cuda"), many_rows()
    parts = [slice(n, 2 * n) for n in (*range(20), 255, 256, 257, 30_001, 5)]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(served.decision_function, [rows[part] for part in parts])
    assert_parity(np.concatenate([*found]), np.concatenate([wanted[part] for part in parts]))
    assert_parity(served.score_record(rows.iloc[3].to_dict()).score, wanted[3])
    assert served.engine_ == "cuda kernel"


@emulated_only
def test_pinned_buffers_are_used_again_and_no_result_lies_in_one(exported):
    served, wanted = OnnxDetector(exported(), "cuda"), fitted("CWAE").decision_function(today())
    first, n_pinned = served.decision_function(today()), EMULATOR.count("n_pinned")
    assert_parity(served.decision_function(today()[7:50]), wanted[7:50])
    assert_parity(first, wanted)
    assert EMULATOR.count("n_pinned") == n_pinned


@emulated_only
@pytest.mark.parametrize("small_rows", [None, 100])
def test_auto_sends_large_batches_to_the_card_and_small_ones_if_asked(small_rows, exported):
    served, (rows, wanted) = OnnxDetector(exported(), cuda_graph_rows=small_rows), many_rows()
    assert_parity(served.decision_function(rows), wanted)
    assert served.batch_engine_ == "cuda kernel"
    n_launches = EMULATOR.count("n_launches")
    assert_parity(served.decision_function(rows[:100]), wanted[:100])
    assert_parity(served.score_record(rows.iloc[0].to_dict()).score, wanted[0])
    assert EMULATOR.count("n_launches") - n_launches == (2 if small_rows else 0)


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_worker_forked_after_cuda_started_takes_the_cpu_or_says_why(device, exported):
    def work():
        try:
            assert_parity(served.decision_function(rows), wanted)
            answers.put(served.batch_engine_)
        except Exception as error:
            answers.put(str(error))

    served, (rows, wanted) = OnnxDetector(exported(), device), many_rows()
    assert served.device_ == "cuda"
    answers = (forking := multiprocessing.get_context("fork")).Queue()
    (worker := forking.Process(target=work)).start()
    answer = answers.get(timeout=60)
    worker.join()
    assert ("(no GPU: this process was forked" if device == "auto" else "'spawn'") in answer


@pytest.mark.parametrize("inputs", ["raw", "float32"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("library", ["torch", "cupy", "emulated_arrays"])
def test_tensors_are_scored_where_they_lie(library, dtype, inputs, tmp_path):
    rows = numbers().astype(dtype)
    tensor = on_card(library, rows)
    (detector := make("CWAE", 0).fit(numbers())).to_onnx(path := tmp_path / "m.onnx", inputs=inputs)
    served = OnnxDetector(path, "cuda")
    served._tensor_scorer._chunk_rows = 128
    scores = served.decision_function(tensor)
    assert type(scores) is type(served.predict(tensor)) is type(tensor)
    assert_parity(scores.tolist(), detector.decision_function(rows))


@pytest.mark.parametrize("library", ["cupy", "emulated_arrays"])
def test_a_tensor_that_would_be_misread_is_refused(library, exported, tmp_path):
    tensor = on_card(library, numbers())
    to_onnx(PLAIN["PCA"]().fit(numbers()), path := tmp_path / "model.onnx")
    served = OnnxDetector(path, "cuda")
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


@pytest.mark.skipif(bool(EMULATOR) or not torch.version.cuda, reason="torch has no CUDA")
@pytest.mark.parametrize("name", NEURAL)
def test_training_on_cuda_gives_a_detector_that_lives_on_the_cpu(name):
    detector = make(name, device="cuda").fit(history())
    assert b"cuda:" not in pickle.dumps(detector)
    assert detector.predict(today().assign(amount=1e6)).all()
