"""Graphs for a GPU before the real CUDA provider, of the newest Runtime and of the lowest."""

import json
import platform
import shutil
import sys

import pytest

from pyod_context import to_onnx
from tests.gpu.cases import NAMES, model_and_rows
from tests.support import MAKERS, ROOT, run

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("gcc"),
    reason="needs gcc, on Linux on x86-64",
)

SCRIPT = ROOT / "tests" / "gpu" / "hollow_cuda.py"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The first is in the form for a CPU, which shows that the check can fail."""
    folder = tmp_path_factory.mktemp("portable")
    forms = [("plain IForest", "raw")] + [(name, "encoded") for name in NAMES]
    forms += [(name, "float32") for name in MAKERS]
    paths = [str(folder / f"{name} {inputs}.onnx") for name, inputs in forms]
    for (name, inputs), path in zip(forms, paths, strict=True):
        to_onnx(model_and_rows(name)[0], path, inputs=inputs)
    return paths


def check(python, files, folder):
    run(python, SCRIPT, "build", folder)
    printed = run("env", f"LD_LIBRARY_PATH={folder}", python, SCRIPT, *files)
    version, on_the_cpu = json.loads(printed)
    assert on_the_cpu == files[:1]
    return version


@pytest.mark.slow
def test_the_installed_runtime_places_and_binds_every_graph(files, tmp_path):
    check(sys.executable, files, tmp_path)


@pytest.mark.deploy
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="Runtime 1.18 has no such wheel")
def test_so_does_the_lowest(files, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    pip = [python := tmp_path / "env" / "bin" / "python", "-m", "pip", "install"]
    run(*pip, "onnxruntime-gpu==1.18.0", "numpy<2", "pyarrow<20", "onnx", "pandas")
    (next(tmp_path.glob("env/lib/*/site-packages")) / "ours.pth").write_text(str(ROOT))
    assert check(python, files, tmp_path) == "1.18.0"
