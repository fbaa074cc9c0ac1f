"""Every encoded graph before the real CUDA provider, of the newest Runtime and of the lowest."""

import json
import platform
import shutil
import sys

import pytest

from pyod_context import to_onnx
from tests.export.cases import MODELS, PLAIN, model_named
from tests.history.logs import trained
from tests.support import ROOT, history, make, numbers, run

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("gcc"),
    reason="needs gcc, on Linux on x86-64",
)

SCRIPT = ROOT / "tests" / "runtime" / "hollow_cuda.py"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The first is in the form for a CPU, which shows that the check can fail."""
    folder, verdicts = tmp_path_factory.mktemp("encoded"), history()["amount"] > 100
    models = {
        **{name: model_named(name) for name in MODELS},
        **{name: kind().fit(numbers()) for name, kind in PLAIN.items()},
        "array": make("CWAE", "auto").fit(numbers()),
        "events": trained(),
        "verdicts": make("CWAE").fit(history()).feedback(history(), verdicts),
    }
    to_onnx(models["IForest"], folder / "for the CPU.onnx")
    for name, model in models.items():
        to_onnx(model, folder / f"{name}.onnx", inputs="encoded")
    return [str(folder / f"{name}.onnx") for name in ("for the CPU", *models)]


def check(python, files, folder):
    run(python, SCRIPT, "build", folder)
    printed = run("env", f"LD_LIBRARY_PATH={folder}", python, SCRIPT, *files)
    version, on_the_cpu, captures, launches = json.loads(printed)
    assert on_the_cpu == files[:1]
    assert captures == len(files[1:])
    assert launches >= 4 * captures
    return version


@pytest.mark.slow
def test_the_installed_runtime_places_binds_and_captures_every_graph(files, tmp_path):
    check(sys.executable, files, tmp_path)


@pytest.mark.deploy
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="Runtime 1.18 has no such wheel")
def test_so_does_the_lowest(files, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    pip = [python := tmp_path / "env" / "bin" / "python", "-m", "pip", "install"]
    run(*pip, "onnxruntime-gpu==1.18.0", "numpy<2", "pyarrow<20", "onnx", "pandas")
    (next(tmp_path.glob("env/lib/*/site-packages")) / "ours.pth").write_text(str(ROOT))
    assert check(python, files, tmp_path) == "1.18.0"
