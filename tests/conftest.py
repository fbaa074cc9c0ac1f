import os
from functools import cache
from pathlib import Path

import matplotlib
import pytest

from pyod_context import OnnxDetector, to_onnx
from tests.support import ROOT, fitted

matplotlib.use("Agg")


@pytest.fixture
def serve(tmp_path):
    """Export a model and open the file."""

    def export(model, **options):
        to_onnx(model, tmp_path / "model.onnx", **options)
        return OnnxDetector(tmp_path / "model.onnx", "cpu")

    return export


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The file of a shared detector, by its name."""

    @cache
    def path_of(name="CWAE"):
        path = tmp_path_factory.mktemp("exported") / f"{name}.onnx"
        fitted(name).to_onnx(path)
        return path

    return path_of


@pytest.fixture
def real_data(monkeypatch):
    """Point the loaders at files that are already here. Tests never download them."""
    folder = Path(os.environ.get("PYOD_CONTEXT_DATA") or ROOT.parent / "shared" / "data")
    if not (folder / "mixed" / "sales.RData").exists():
        pytest.skip("real data: set PYOD_CONTEXT_DATA to a folder that holds the public tables")
    monkeypatch.setenv("PYOD_CONTEXT_DATA", str(folder))
