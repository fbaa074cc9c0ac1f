import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

from pyod_context import OnnxDetector, load
from pyod_context.model.large import sources
from pyod_context.storage import detectors
from pyod_context.storage.names import NAMES
from tests.support import assert_parity, make
from tests.updating.days import days, payments

FIT = "fit past.csv --context user --contamination 0.02 --save detector.npz -o model.onnx"
UPDATE = "update detector.npz today.csv -o model.onnx"


@pytest.fixture(autouse=True)
def files(in_tmp):
    days(0, 5).to_csv("past.csv", index=False)
    days(5).to_csv("today.csv", index=False)


def scores(rows=None):
    return OnnxDetector("model.onnx", "cpu").decision_function(days(6) if rows is None else rows)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_the_daily_job_does_what_python_does(cli):
    cli(FIT, "--time", "time", "--epochs", 8, "--adapt-after", "2D")
    detector = make("CWAE", time="time", contamination=0.02, adapt_after="2D").fit(days(0, 5))
    reviewed = days(0, 5).assign(verdict=lambda rows: rows["terminal"] == "t7")
    reviewed.to_csv("reviewed.csv", index=False)
    confirmed = reviewed["verdict"].sum()
    assert f"Took 200 rows; {confirmed} confirmed" in cli(UPDATE, "--verdicts", "reviewed.csv")
    detector.partial_fit(days(5)).feedback(reviewed, reviewed["verdict"])
    assert_parity(scores(), detector.decision_function(days(6)))


@pytest.mark.parametrize("form", ["raw", "encoded", "float32"])
@pytest.mark.parametrize("roles", ["--context user", "--context none --ignore user shop terminal"])
def test_an_update_keeps_the_form_of_the_graph(form, roles, cli):
    """Without categories, the raw and encoded forms of a forest differ only in their operators."""

    def inputs_and_has_trees():
        graph = onnx.load("model.onnx").graph
        has_trees = any(node.op_type == "TreeEnsembleRegressor" for node in graph.node)
        return [(given.name, given.type) for given in graph.input], has_trees

    cli(f"fit past.csv {roles} --detector cadi --inputs {form} --save detector.npz -o model.onnx")
    before = inputs_and_has_trees()
    cli(UPDATE)
    assert inputs_and_has_trees() == before
    assert before[1] == (form == "raw")


@pytest.mark.parametrize("name", NAMES)
def test_every_detector_is_stored_whole_and_without_pickle(name, cli):
    epochs = ["--epochs", 2] if name in ("cwae", "cvae", "cmdn", "npsae") else []
    cli(FIT, "--detector", name, *epochs)
    with np.load("detector.npz", allow_pickle=False) as archive:
        assert {archive[key].dtype.kind for key in archive} == {"i", "u"}
    assert_parity(load("detector.npz").decision_function(days(6)), scores())
    before = scores()
    cli(UPDATE)
    assert not np.allclose(scores(), before)


def test_a_file_is_learned_once(cli):
    cli(FIT, "--detector", "cadi")
    cli(UPDATE)
    once = scores()
    for name in ("today.csv", "past.csv"):
        assert "learned before" in cli("update detector.npz -o model.onnx", name)
    assert scores().tolist() == once.tolist()


def test_a_copy_in_another_format_and_a_folder_that_has_grown_are_learned_once(cli):
    cli(FIT, "--detector", "cadi", "--time", "time")
    cli(UPDATE)
    days(5).to_csv("copy.csv.gz", index=False)
    assert "Took nothing new" in cli("update detector.npz copy.csv.gz -o model.onnx")
    for day in (6, 7):
        Path(f"log/day={day}").mkdir(parents=True)
        days(day).to_parquet(f"log/day={day}/part.parquet")
        assert "Took 200 rows" in cli("update detector.npz log -o model.onnx")


def test_a_file_whose_rows_were_strays_can_be_given_again(cli):
    cli(FIT, "--detector", "cadi", "--time", "time")
    days(15)[:3].to_csv("late.csv", index=False)
    days(15)[3:].to_csv("more.csv", index=False)
    assert "Took nothing new" in cli("update detector.npz late.csv -o model.onnx")
    assert "Took 200 rows" in cli("update detector.npz late.csv more.csv -o model.onnx")


def test_two_jobs_at_once_lose_no_work(cli):
    cli(FIT, "--detector", "cadi", "--adapt-after", 0)
    days(6).to_csv("other.csv", index=False)
    main = "import sys; from pyod_context.cli import main; sys.exit(main())"
    commands = (UPDATE.split(), UPDATE.replace("today", "other").split())
    jobs = [subprocess.Popen([sys.executable, "-c", main, *command]) for command in commands]
    n_done = [job.wait() for job in jobs].count(0)
    assert load("detector.npz").context_thresholds_["n_rows"].sum() == 1_000 + 200 * n_done > 1_000


def test_a_reviewed_queue_comes_back_as_score_wrote_it(cli):
    """With a user whose name a spreadsheet would take for a formula."""
    pd.concat([days(0, 5), payments(4, 30, user="=u")]).to_csv("past.csv", index=False)
    pd.concat([days(5), payments(5, 5, user="=u", amount=900)]).to_csv("today.csv", index=False)
    cli(FIT, "--epochs", 8)
    cli("score model.onnx today.csv --top 7 -o queue.csv")
    queue = pd.read_csv("queue.csv")
    queue.assign(Verdict=[0] * 5 + [None] * 2).to_csv("queue.csv", index=False)
    assert "warning" not in cli("update detector.npz --verdicts queue.csv -o model.onnx")
    threshold = OnnxDetector("model.onnx", "cpu").threshold_
    assert (scores(payments(6, 3, user="=u", amount=900)) < threshold).all()


def test_times_that_a_spreadsheet_has_cut_to_minutes_get_a_warning(cli):
    cli(FIT, "--detector", "cadi")
    days(5)[:3].assign(verdict=1).to_csv("cut.csv", index=False, date_format="%Y-%m-%d %H:%M")
    assert "No 'time' in cut.csv has seconds" in cli(UPDATE, "--verdicts", "cut.csv")


def test_verdicts_alone_go_with_the_new_rows(cli):
    cli(FIT, "--detector", "cadi")
    Path("verdicts.csv").write_text("verdict\n" + "1\nNA\n0\n0\n" * 50)
    assert "50 confirmed and 100 dismissed" in cli(UPDATE, "--verdicts", "verdicts.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("verdict\n1\n0\n", "has 2 verdicts for 200 rows"),
        ("verdict\n" + "1\n\n" * 100, "Blank lines do not count: write NA"),
        ("user;verdict\nu1;1\n", "run update once for each"),
        ("verdict\n" + "maybe\n" * 200, "'maybe' is no verdict"),
        ("user,outcome\nu1,1\n", "has no column 'verdict'"),
        ("user,verdict\nu1,1\n", "verdicts.csv: Column 'time' is missing"),
    ],
)
def test_bad_verdicts_lose_nothing(text, message, cli):
    cli(FIT, "--detector", "cadi")
    Path("verdicts.csv").write_text(text)
    before = contents()
    assert message in cli(UPDATE, "--verdicts", "verdicts.csv", fails=True)
    assert contents() == before


def test_a_write_that_fails_loses_nothing(cli, monkeypatch):
    def full_disk(file, **_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "")

    cli(FIT, "--detector", "cadi")
    before = contents()
    monkeypatch.setattr(np, "savez", full_disk)
    assert "No space left on device: 'detector.npz'" in cli(UPDATE, fails=True)
    assert contents() == before
    monkeypatch.setattr(np, "savez", lambda *_, **__: np.zeros(2**58))
    assert "not enough memory for today.csv, detector.npz" in cli(UPDATE, fails=True)
    assert contents() == before


def test_other_files_are_refused_by_name(cli, monkeypatch):
    cli(FIT, "--detector", "cadi")
    assert "--save detector.npz" in cli("update model.onnx today.csv -o new.onnx", fails=True)
    assert "would overwrite" in cli("update detector.npz today.csv -o detector.npz", fails=True)
    assert "nothing to learn" in cli("update detector.npz -o model.onnx", fails=True)
    monkeypatch.setattr(detectors, "SAVED_VERSION", 0)
    assert "newer than this release" in cli(UPDATE, fails=True)
    Path("detector.npz").write_bytes(Path("detector.npz").read_bytes()[:-999])
    assert "truncated or damaged" in cli(UPDATE, fails=True)


def test_drift_is_told_by_its_command_the_report_and_update(cli):
    cli(FIT, "--detector", "cadi")
    assert "0 of 5 columns have moved" in cli("drift model.onnx today.csv")
    days(5)[:0].to_csv("none.csv", index=False)
    assert "has no rows" in cli("drift model.onnx none.csv", fails=True)
    rows = days(5).assign(amount=lambda rows: rows["amount"] * 100)
    rows.replace({"shop": {"cafe": "<b>cafe"}}).to_csv("today.csv", index=False)
    assert "amount: about 100 times larger" in cli("drift model.onnx today.csv -o drift.csv")
    assert pd.read_csv("drift.csv").query("drifted")["column"].tolist() == ["shop", "amount"]
    cli("report model.onnx today.csv -o report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "about 100 times larger" in page
    assert "<b>" not in page
    assert "Column 'amount' has drifted" in cli(UPDATE)


def test_fit_streams_a_large_file(cli, monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", 300)
    assert "of 300 rows sampled from 1,000" in cli(FIT, "--detector", "cadi")
    with_points = scores()
    days(0, 5).to_csv("past.csv", index=False, sep=";", decimal=",")
    cli(FIT, "--detector", "cadi", "--sep", ";", "--decimal", ",")
    assert scores().tolist() == with_points.tolist()
