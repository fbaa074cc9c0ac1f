import pytest

from pyod_context import CADI
from pyod_context.cli import fit, main

N_TREES = 10


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    """The commands grow few trees, since no test here depends on a forest's accuracy."""
    build = fit._build_detector

    def build_small(*arguments):
        detector = build(*arguments)
        if isinstance(detector, CADI):
            detector.set_params(n_estimators=N_TREES)
        return detector

    monkeypatch.setattr(fit, "_build_detector", build_small)


@pytest.fixture
def cli(capsys):
    """Run a command that must succeed, and return its output; or that must fail, and its error."""

    def run(line, *more, fails=False):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        assert not fails or err.count("\n") == 1, err
        return err if fails else out + err

    return run
