import pytest

from pyod_context.cli import main


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
