import pickle

import onnxruntime
import pytest
import torch

from pyod_context import OnnxDetector, to_onnx
from pyod_context.runtime.sessions import CUDA, _has_gpu
from tests.export.cases import MODELS, hard_rows, model_named
from tests.support import NEURAL, assert_parity, history, make, today

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not _has_gpu(), reason="no NVIDIA GPU")]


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


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch has no CUDA")
@pytest.mark.parametrize("name", NEURAL)
def test_training_on_cuda_gives_a_detector_that_lives_on_the_cpu(name):
    detector = make(name, device="cuda").fit(history())
    assert b"cuda:" not in pickle.dumps(detector)
    assert detector.predict(today().assign(amount=1e6)).all()
