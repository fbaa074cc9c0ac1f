"""What can be checked of CUDA and WebGPU on a machine that has no GPU."""

import re
import shutil
import sys
from importlib.metadata import files

import onnxruntime
import pytest
import torch

from pyod_context import CWAE, OnnxDetector, to_onnx
from pyod_context.runtime import cuda as choice
from pyod_context.runtime import cuda as provider
from pyod_context.runtime import sessions, webgpu
from pyod_context.runtime.compiler import targets
from pyod_context.runtime.onnx_runtime import CPU
from tests.gpu.cases import model_and_rows
from tests.support import MAKERS, QUICK, ROOT, history, run, run_python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
emulated = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc") or choice.has_driver(),
    reason="the emulated card needs gcc, on Linux without a real card",
)


@on_linux
@pytest.mark.parametrize("inputs", [pytest.param("raw", marks=pytest.mark.slow), "float32"])
@pytest.mark.parametrize(
    "name",
    [n if n == "CWAE" else pytest.param(n, marks=pytest.mark.slow) for n in (*MAKERS, "events")],
)
def test_every_detectors_kernel_assembles_without_spills(name, inputs, tmp_path):
    to_onnx(model_and_rows(name)[0], tmp_path / "model.onnx", inputs=inputs)
    graph = OnnxDetector(tmp_path / "model.onnx", "cpu")._scorer._submodel.graph
    assembly = targets.to_ptx(targets.write_kernel(graph, targets.ROWS_PER_THREAD).text)
    assert not re.search(r"\.extern|\bcall\b", assembly)
    (source := tmp_path / "kernel.ptx").write_text(assembly)
    ptxas = next(path.locate() for path in files("nvidia-cuda-nvcc") if path.name == "ptxas")
    for card in ("sm_80", "sm_90"):
        flags = f"-arch={card}", "--warn-on-spills", "--warning-as-error"
        run(ptxas, *flags, source, "-o", cubin := tmp_path / f"{card}.cubin")
        assert cubin.read_bytes().startswith(b"\x7fELF")


@emulated
@pytest.mark.slow
def test_the_cuda_tests_pass_on_an_emulated_card():
    options = "-p", "tests.gpu.emulator", "-m", "gpu", "-q", "tests/gpu/test_cuda.py"
    printed = run(sys.executable, "-m", "pytest", *options, cwd=ROOT)
    assert int(re.search(r"(\d+) passed", printed)[1]) > 50


@emulated
@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
def test_the_benchmark_runs_on_an_emulated_card(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    code = """
import functools, pathlib, sys
from tests.gpu import emulator
from benchmarks import gpu, runner, speed
import emulated_arrays
runner.CACHE = pathlib.Path(sys.argv[1])
speed.fitted = functools.cache(functools.partial(speed.fit, epoch_num=1))
print(gpu.measure(2_000, "cpu", emulated_arrays.asarray))
"""
    printed = run_python(code, tmp_path)
    assert all(side in printed for side in ("host's cores", "4 rows a thread", "AutoEncoder"))


@emulated
def test_a_worker_forked_after_the_file_was_opened_uses_the_card(exported, monkeypatch):
    monkeypatch.chdir(ROOT)
    code = """
import os, sys, numpy
from tests.gpu import emulator
from pyod_context import OnnxDetector
from pyod_context.datasets import make_payments
rows = make_payments(2**16, n_users=15)[0].assign(items=1, online=True, currency="EUR", fee=1.5)
served = OnnxDetector(sys.argv[1])
wanted = served.decision_function(rows[:100])
repr(served), served.score_record(rows.iloc[0].to_dict())
if not os.fork():
    is_right = numpy.allclose(served.decision_function(rows)[:100], wanted, 1e-4, 1e-4)
    print(served.batch_engine_, is_right, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code, exported()) == "cuda kernel True\n"


def test_without_a_driver_cuda_raises_and_auto_says_cpu(exported, monkeypatch):
    for module in (choice, sessions):
        monkeypatch.setattr(module, "has_driver", lambda: False)
    served = OnnxDetector(exported(), cuda_graph_rows=8)
    assert (served.device_, served.batch_engine_) == ("cpu", "onnxruntime")
    with pytest.raises(RuntimeError, match=r"No NVIDIA GPU.*device='cpu'"):
        OnnxDetector(exported(), "cuda")


def test_a_cpu_only_runtime_is_named_as_the_cause(exported, monkeypatch):
    monkeypatch.setattr(choice, "has_driver", lambda: True)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with pytest.raises(RuntimeError, match=r"compile=False.*overwrite each other"):
        OnnxDetector(exported(), "cuda", compile=False)


def test_missing_cuda_libraries_print_nothing_among_the_scores(monkeypatch, capsys):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [provider.CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load"), raising=False)
    provider._load_libraries()
    assert not capsys.readouterr().out


@pytest.mark.parametrize("fault", ["finds no CUDA device", "no kernel image"])
def test_training_passes_over_a_card_that_torch_cannot_use(fault, monkeypatch):
    def ones(*shape, device="cpu", make=torch.ones, **options):
        if str(device) == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution\nMore.")
        return make(*shape, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: fault == "no kernel image")
    monkeypatch.setattr(torch, "ones", ones)
    assert len(CWAE(context="user", **QUICK).fit(history()).labels_) == len(history())
    with pytest.raises(RuntimeError, match=f"{fault}.*device='cpu'"):
        CWAE(device="cuda").fit(history())


def test_webgpu_names_the_cause_and_the_cure(exported, tmp_path, monkeypatch):
    with pytest.raises(RuntimeError, match="inputs='float32'"):
        OnnxDetector(exported(), "webgpu")
    to_onnx(model_and_rows("CWAE")[0], path := tmp_path / "model.onnx", inputs="float32")
    monkeypatch.setattr(webgpu, "_register_provider", webgpu._register_provider.__wrapped__)
    with monkeypatch.context() as without_plugin:
        without_plugin.setitem(sys.modules, "onnxruntime_ep_webgpu", None)
        with pytest.raises(RuntimeError, match="webgpu extra"):
            OnnxDetector(path, "webgpu")
    monkeypatch.setattr(webgpu, "_register_provider", lambda: "a provider without devices")
    monkeypatch.setattr(onnxruntime, "get_ep_devices", list, raising=False)
    with pytest.raises(RuntimeError, match=r"found no GPU.*libvulkan1"):
        OnnxDetector(path, "webgpu")
