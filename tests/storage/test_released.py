"""What earlier releases stored. Never regenerate these files: add a folder for a new version."""

import gzip
import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyod_context
from pyod_context import CWAE, OnnxDetector
from pyod_context.cli import main
from tests.released.write import answers, burst, history, later, misdated, rows_to_score, scan
from tests.support import ROOT, assert_parity, fitted, skip_if_its_libraries_are_newer

RELEASED = ROOT / "tests" / "released"
FILES = sorted([*RELEASED.glob("*/*.onnx"), *RELEASED.glob("*/*.pickle.gz")])


def sample_id(path):
    return path.relative_to(RELEASED).as_posix()


def load(path):
    skip_if_its_libraries_are_newer(path)
    if path.suffix == ".onnx":
        return OnnxDetector(path, "cpu")
    return pickle.loads(gzip.decompress(path.read_bytes()))


def recorded(path):
    """A sample's answers: in a CSV of its own, or in columns of rows.csv that bear its name."""
    name = path.name.partition(".")[0]
    if (own := path.with_name(f"{name}.csv")).exists():
        return pd.read_csv(own, dtype={"expected": object})
    columns = pd.read_csv(path.with_name("rows.csv")).filter(regex=f"^{name} ")
    return columns.rename(columns=lambda column: column.removeprefix(f"{name} "))


@pytest.mark.filterwarnings("ignore:Most values of column")
@pytest.mark.parametrize("path", FILES, ids=sample_id)
def test_it_opens_whole(path, serve):
    scorers, wanted = [stored := load(path)], recorded(path)
    if not isinstance(stored, OnnxDetector):
        scorers += [pickle.loads(pickled := pickle.dumps(stored)), serve(load(path))]
        recalibrated = load(path).recalibrate()
        if pickle.dumps(recalibrated) != pickled:  # Otherwise its file is the one above.
            again = serve(recalibrated).decision_function(rows_to_score(path.name))
            assert again == pytest.approx(wanted["score"].to_numpy(), 1e-4, 1e-4)
    n_rows = 600 if "wandering" in path.name else 200
    for scorer in scorers:
        found = answers(scorer, rows_to_score(path.name))[wanted.columns]
        pd.testing.assert_frame_equal(found, wanted, check_dtype=False, rtol=1e-4, atol=1e-4)
        assert scorer.context_thresholds_["n_rows"].sum() == n_rows or "updated" in path.name


@pytest.mark.parametrize("folder", ["2", "4", "5", "8"])
def test_a_saved_stream_carries_on(folder, tmp_path):
    served = OnnxDetector(model := RELEASED / folder / "cwae-events.onnx", "cpu")
    state = shutil.copy(RELEASED / folder / "cwae-events.npz", tmp_path)
    resumed = served.stream(state).decision_function(burst()[20:])
    burst()[20:].to_csv(rows := tmp_path / "rows.csv", index=False)
    for _ in range(2):  # A job that is run again takes its own place.
        assert not main(
            ["score", str(model), str(rows), "--state", state, "-o", f"{tmp_path}/s.csv"]
        )
        assert_parity(pd.read_csv(tmp_path / "s.csv")["score"], resumed)
    assert_parity(resumed, served.decision_function(burst())[20:])
    assert resumed[0] > served.decision_function(burst()[20:])[0] + 5


@pytest.mark.parametrize(
    "name",
    [
        "2/cwae-updated",
        "2/wrapper-updated",
        "2-6792749/cwae-updated",
        "4/cwae-updated",
        "5/cwae-updated",
        "8/cwae-updated",
    ],
)
def test_a_stored_detector_goes_on_learning(name):
    detector, rows = load(RELEASED / f"{name}.pickle.gz"), burst().assign(shop="groceries")
    n_rows = len(detector.decision_scores_)
    assert len(detector.partial_fit(burst()[:1]).decision_scores_) == n_rows + 1
    for scorer in (detector, load(RELEASED / f"{name}.onnx")):
        assert scorer.drift(rows.assign(amount=None)).loc["amount", "drifted"]
        assert_parity(
            (parts := scorer.score_parts(rows)).sum(axis=1), scorer.decision_function(rows)
        )
        assert parts["verdicts: confirmed"].all()


@pytest.mark.filterwarnings("ignore:Most of these events are older")
@pytest.mark.parametrize("path", sorted(RELEASED.glob("2-*/*.pickle.gz")), ids=lambda p: p.name)
def test_a_retired_model_takes_in_a_few_rows_and_is_replaced_after_many(path, serve):
    detector = load(path).set_params(adapt_after=0)
    new = later().assign(amount=later()["amount"] + 1)
    for rows in (new[:3], new[3:]):
        found = detector.partial_fit(rows).decision_function(rows_to_score())
        assert_parity(serve(detector).decision_function(rows_to_score()), found)
    assert ".legacy." not in type(detector._state.scorer.model).__module__


@pytest.mark.parametrize(
    "name", ["2/saved-cwae", "2/saved-iforest", "4/saved-cwae", "5/saved-cwae"]
)
def test_a_detector_saved_by_the_command_line_carries_on(name, tmp_path):
    path = Path(shutil.copy(RELEASED / f"{name}.npz", tmp_path))
    found = answers(pyod_context.load(path), rows_to_score())
    wanted = recorded(RELEASED / f"{name}.npz")
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, rtol=1e-4, atol=1e-4)
    later().to_csv(tmp_path / "today.csv", index=False)
    assert not main(["update", str(path), f"{tmp_path}/today.csv", "-o", f"{tmp_path}/new.onnx"])
    assert "new" in OnnxDetector(tmp_path / "new.onnx").metadata.schema["user"].vocabulary


@pytest.mark.parametrize("job", sorted(RELEASED.glob("*/job")), ids=lambda path: path.parent.name)
def test_a_stored_job_counts_each_event_once_and_outlasts_an_update(job, tmp_path, monkeypatch):
    def run(line, rows):
        rows.to_csv("rows.csv", index=False)
        assert not main(line.split())

    def scores(rows):
        run("score model.onnx rows.csv --state state.npz -o out.csv", rows)
        return pd.read_csv("out.csv")["score"]

    monkeypatch.chdir(shutil.copytree(job, tmp_path / "job"))
    wanted = pd.read_csv("scores.csv")["score"]
    assert_parity(scores(later()[20:40]), wanted[20:40])
    assert_parity(scores(later()[30:50])[10:], wanted[40:50])
    run("update detector.npz rows.csv -o model.onnx", later()[:20])
    scores(later()[45:])
    with np.load("state.npz") as state:
        assert state["n_events"] == len(later())


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/ledgers/*")), ids=sample_id)
def test_a_stored_detector_knows_the_rows_that_it_has_learned(path):
    """A row is known out of order only by its time, and without a time only in its sequence."""
    detector = load(path)
    rows = misdated(later()) if "leapt" in path.name else later()
    for known in (history(), rows if "undated" in path.name else rows[::-2]):
        with pytest.warns(UserWarning, match=f"^{len(known)} of these rows were learned before"):
            detector.partial_fit(known)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/ledgers/leapt*")), ids=sample_id)
def test_a_stored_leap_can_be_undone(path):
    with pytest.warns(UserWarning, match="are undone"):
        detector = load(path).partial_fit(later())
    assert len(detector.decision_scores_) == len(history()) + len(later())


def test_a_burst_keeps_its_scores_in_a_stored_model_whose_pairs_have_weights():
    served = OnnxDetector(RELEASED / "2-6792749" / "cadi-weighted-pairs.onnx", "cpu")
    wanted = pd.read_csv(RELEASED / "2-6792749" / "cadi-weighted-pairs-burst.csv")["score"]
    assert_parity(served.decision_function(burst()), wanted)


@pytest.mark.filterwarnings("ignore:Most values of column")
@pytest.mark.parametrize("name", ["cwae-events.onnx", "cwae-events.pickle.gz"])
@pytest.mark.parametrize(
    ("folder", "kinds"), [("5", ["breadth of", "run of"]), ("8-state5", ["streak"])]
)
def test_signals_that_only_a_scan_sets_off_score_as_they_did(folder, kinds, name):
    wanted = pd.read_csv(RELEASED / folder / "scan.csv").drop(columns="expected")
    assert all(wanted.filter(like=kind).max(axis=None) > 1 for kind in kinds)
    found = answers(load(RELEASED / folder / name), scan())[wanted.columns]
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, rtol=1e-4, atol=1e-4)


def test_every_version_is_kept():
    assert Counter(path.parent.name for path in FILES) == {
        "1": 45,
        "2": 55,
        "2-6792749": 27,
        "3": 22,
        "4": 14,
        "5": 8,
        "5-a31bcdb": 32,
        "6": 2,
        "7": 6,
        "8": 10,
        "8-pace": 4,
        "8-state5": 2,
    }


def test_a_newer_pickle_is_refused():
    with pytest.raises(ValueError, match=r"state version 99.*Upgrade"):
        CWAE().__setstate__(fitted("CWAE").__getstate__() | {"state_version": 99})
