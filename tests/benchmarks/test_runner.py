from argparse import Namespace

from benchmarks import runner


def test_a_cached_run_serves_only_the_code_that_made_it(tmp_path, monkeypatch):
    calls, chosen = [], Namespace(only=None, seeds=1, redo=False, cached=False)

    def measure(*_):
        calls.append(None)
        return {"figure": len(calls)}

    def figure(code):
        monkeypatch.setattr(runner, "code_version", lambda: code)
        return runner.run("test", measure, ["table"], ["detector"], chosen)["figure"].item()

    monkeypatch.setattr(runner, "CACHE", tmp_path)
    assert [figure(code) for code in ("old", "old", "new", "old")] == [1, 1, 2, 1]
