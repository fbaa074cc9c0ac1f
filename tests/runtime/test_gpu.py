import pickle

import onnxruntime
import pytest
import torch

from pyod_context import OnnxDetector, to_onnx
from pyod_context.runtime.cuda.driver import has_gpu
from pyod_context.runtime.cuda.provider import CUDA
from tests.export.cases import MODELS, hard_rows, model_named
from tests.history.logs import burst, trained
from tests.support import NEURAL, assert_parity, fitted, history, make, numbers, today

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="no NVIDIA GPU")]


@pytest.mark.parametrize("inputs", ["raw", "encoded"])
@pytest.mark.parametrize("name", MODELS)
def test_parity_and_placement_on_cuda(name, inputs, tmp_path):
    to_onnx(model_named(name), path := tmp_path / "model.onnx", inputs=inputs)
    served = OnnxDetector(path)
    is_for_cpu = inputs == "raw" and ("TreeEnsemble" in str(path.read_bytes()) or "own" in name)
    assert served.device_ == ("cpu" if is_for_cpu else "cuda")
    assert_parity(
        served.decision_function(hard_rows()), model_named(name).decision_function(hard_rows())
    )
    if inputs == "encoded":
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        assert onnxruntime.InferenceSession(path, options, [CUDA]).get_providers()[0] == CUDA


def test_a_replayed_graph_scores_each_batch_and_each_event_afresh(exported, tmp_path):
    served = OnnxDetector(exported(), "cuda", cuda_graph_rows=16)
    wanted = fitted("CWAE").decision_function(today())
    for rows in (slice(16), slice(16, 19), slice(100), slice(5, 6)):
        assert_parity(served.decision_function(today()[rows]), wanted[rows])
    trained().to_onnx(tmp_path / "events.onnx")
    stream = OnnxDetector(tmp_path / "events.onnx", "cuda", cuda_graph_rows=1).stream()
    scores = [stream.score_record(event).score for event in burst().to_dict("records")]
    assert_parity(scores, trained().decision_function(burst()))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_tensors_are_scored_where_they_lie(library, dtype, tmp_path):
    (detector := make("CWAE", 0).fit(numbers())).to_onnx(path := tmp_path / "model.onnx")
    rows, module = numbers(seed=1).astype(dtype), pytest.importorskip(library)
    tensor = module.asarray(rows, device="cuda") if library == "torch" else module.asarray(rows)
    scores = OnnxDetector(path, "cuda").decision_function(tensor)
    assert (type(scores), scores.device) == (type(tensor), tensor.device)
    assert_parity(scores.tolist(), detector.decision_function(rows))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no CUDA")
@pytest.mark.parametrize("name", NEURAL)
def test_training_on_cuda_gives_a_detector_that_lives_on_the_cpu(name):
    detector = make(name, device="cuda").fit(history())
    assert b"cuda:" not in pickle.dumps(detector)
    assert detector.predict(today().assign(amount=1e6)).all()
