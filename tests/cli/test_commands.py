import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyod_context import OnnxDetector, to_onnx
from pyod_context.storage.names import NAMES
from tests.export.cases import PLAIN
from tests.support import assert_parity, fitted, history, make, numbers, today


@pytest.fixture(autouse=True)
def files(in_tmp, exported):
    history().to_csv("history.csv", index=False)
    today().to_csv("today.csv", index=False)
    Path("model.onnx").write_bytes(exported().read_bytes())


def test_fit_gives_the_librarys_model_and_says_what_it_did(cli):
    history().assign(id=[f"t{i}" for i in range(800)]).to_csv("history.csv", index=False)
    said = cli("fit history.csv --context USER --epochs 8 -o new.onnx --scores train.csv")
    for line in (
        "datetime:  time",
        "left out:  id",
        "context:   user",
        "flags 80 of 800",
        "name it in --categorical or --numeric",
    ):
        assert line in said
    assert_parity(
        OnnxDetector("new.onnx").decision_function(today()),
        fitted("CWAE").decision_function(today()),
    )
    assert_parity(pd.read_csv("train.csv")["score"], fitted("CWAE").decision_scores_)


@pytest.mark.parametrize("detector", NAMES)
def test_every_detector(cli, detector):
    epochs = "--epochs 1" if detector in ("cwae", "cvae", "cmdn", "npsae") else ""
    said = cli(f"fit history.csv --detector {detector} {epochs} --ignore fee currency -o new.onnx")
    assert ("user (chosen" in said) == (detector != "npsae")
    assert detector in cli("inspect new.onnx").lower()


def test_npsae_with_a_context_is_wrapped(cli):
    cli("fit history.csv --detector npsae --context user --epochs 1 --inputs encoded -o new.onnx")
    assert "ContextWrapper(NPSAE)" in cli("inspect new.onnx")


@pytest.mark.parametrize("source", ["today.csv", "today.parquet"])
@pytest.mark.parametrize("target", ["out.csv", "out.parquet"])
def test_score_streams(cli, source, target, monkeypatch):
    monkeypatch.setattr("pyod_context.tables.reading.data._BATCH_BYTES", 1000)
    monkeypatch.setattr("pyod_context.tables.reading.data._BATCH_ROWS", 17)
    today().to_parquet("today.parquet", index=False)
    read, wanted = (
        pd.read_csv if target == "out.csv" else pd.read_parquet,
        fitted("CWAE").decision_function(today()),
    )
    cli(f"score model.onnx {source} -o {target}")
    scored = read(target)
    assert list(scored) == [*today(), "score", "label", "reason"]
    assert_parity(scored["score"], wanted)
    assert (scored["label"] == fitted("CWAE").predict(today())).all()
    cli(
        f"score model.onnx {source} -o {target} --top 7 --threshold {np.sort(wanted)[-4:-2].mean()}"
    )
    assert_parity(read(target)["score"], np.sort(wanted)[::-1][:7])
    assert read(target)["label"].tolist() == [1, 1, 1, 0, 0, 0, 0]


def test_a_reason_is_in_words(cli):
    today()[:1].assign(amount=9400, user="u7").to_csv("one.csv", index=False)
    cli("score model.onnx one.csv -o out.csv")
    low, high = history().query("user == 'u7'")["amount"].quantile([0.1, 0.9])
    assert (
        pd.read_csv("out.csv")["reason"][0]
        == f"amount 9,400; usual for user u7: {low:.0f} to {high:.0f}"
    )


def test_users_text_stays_text(cli):
    rows = today()[:3].assign(
        country=["=1+1", "<script>x</script>", "@a"], amount=-5.5, label="old"
    )
    rows.rename(columns={"label": "+note"}).assign(label=1).to_csv("odd.csv", index=False)
    cli("score model.onnx odd.csv -o out.csv")
    scored = pd.read_csv("out.csv")
    assert scored["country"].tolist() == ["'=1+1", "<script>x</script>", "'@a"]
    assert {"'+note", "label_input", "label"} < set(scored)
    assert scored["amount"].tolist() == [-5.5] * 3
    today()[:1].assign(country="<script>x", user="<b>").to_csv("odd.csv", index=False)
    cli("report model.onnx odd.csv -o out.html --threshold 0")
    page = Path("out.html").read_text()
    assert "&lt;script&gt;x" in page
    assert page.count("<script") == 1
    assert "<b>" not in page


def test_report(cli, monkeypatch):
    monkeypatch.setattr("pyod_context.tables.reading.data._BATCH_BYTES", 1000)
    today().assign(ref=[f"R{i}" for i in range(100)]).to_csv("today.csv", index=False)
    cli("report model.onnx today.csv -o out.html --top 5 --show REF")
    page, detector = Path("out.html").read_text(), fitted("CWAE")
    labels, worst = detector.predict(today()), detector.decision_function(today()).argmax()
    by_user = pd.Series(labels).groupby(today()["user"].to_numpy()).agg(["sum", "size"])
    assert f"{labels.sum()} of 100 rows" in page
    assert re.search(rf"<tbody>\n<tr><td>{worst + 1}</td>.*<td>R{worst}</td>", page)
    assert all(
        f"<td>{u}</td><td>{n}</td><td>{size}</td>" in page
        for u, n, size in by_user.nlargest(2, "sum").itertuples()
    )
    assert page.count("<li data-finding") == 5
    assert "http:" not in page.replace("http-equiv", "")


def test_a_plain_model_is_scored_without_reasons(cli):
    model = PLAIN["KNN"]().fit(numbers())
    to_onnx(model, "knn.onnx")
    pd.DataFrame(numbers(9), columns=list("abcd")).to_csv("rows.csv", index=False)
    cli("score knn.onnx rows.csv -o out.csv")
    cli("report knn.onnx rows.csv -o out.html")
    assert_parity(pd.read_csv("out.csv")["score"], model.decision_function(numbers(9)))


def test_inspect(cli):
    facts = json.loads(cli("inspect model.onnx --json"))
    assert (facts["threshold"], facts["context"], facts["format_version"]) == (
        fitted("CWAE").threshold_,
        ["user"],
        1,
    )
    assert "10 of 15 groups" in cli("inspect model.onnx")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit history.csv --context usr -o x.onnx", "nearest name is 'user'"),
        ("fit history.csv --contamination 5% -o x.onnx", "'5%' is not a number"),
        ("fit history.csv --detector knn --epochs 3 -o x.onnx", "for neural detectors"),
        ("fit history.csv -o history.csv", "would overwrite history.csv"),
        ("fit history.csv -o x.onnx --scores x.onnx", "would overwrite x.onnx"),
        ("fit history.csv -o nowhere/x.onnx", "does not exist"),
        ("score model.onnx absent.csv -o x.csv", "no file absent.csv"),
        ("score today.csv model.onnx -o x.csv", "today.csv is not an ONNX file"),
        ("report model.onnx today.csv -o ./model.onnx", "would overwrite"),
        ("score model.onnx today.csv", "required: -o"),
    ],
)
def test_errors_are_one_line_and_write_nothing(cli, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(line, fails=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_bad_row_late_in_the_stream_leaves_the_old_output(cli, monkeypatch):
    monkeypatch.setattr("pyod_context.tables.reading.data._BATCH_BYTES", 1000)
    today().assign(amount=[1] * 99 + ["1,234"]).to_csv("bad.csv", index=False)
    Path("out.csv").write_text("old")
    assert "'1,234'" in cli("score model.onnx bad.csv -o out.csv", fails=True)
    assert [path.read_text() for path in Path().glob("*out.csv")] == ["old"]


def test_direction_and_weights_reach_the_file(cli):
    flags = "--direction AMOUNT=High --column-weights channel=0.5 shop=0"
    cli(f"fit history.csv --context user --epochs 8 {flags} -o new.onnx")
    wanted = make("CWAE", direction={"amount": "high"}, column_weights={"channel": 0.5, "shop": 0})
    assert_parity(
        OnnxDetector("new.onnx").decision_function(today()),
        wanted.fit(history()).decision_function(today()),
    )
    said = " ".join(cli("inspect new.onnx").split())
    assert "amount number high" in said
    assert "channel category 3 0.5" in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--direction amount", "an = and a value"),
        ("--direction amount=up", "'high' or 'low'"),
        ("--column-weights shop=much", "'much' is not a number"),
    ],
)
def test_mistaken_pairs_are_named(cli, flags, message):
    assert message in cli(f"fit history.csv --context user {flags} -o new.onnx", fails=True)


def test_an_ordinary_row_has_no_main_reason(cli):
    cli("fit history.csv --context user --epochs 8 -o new.onnx --scores train.csv")
    cli("score new.onnx today.csv -o out.csv")
    for scored in (pd.read_csv("train.csv"), pd.read_csv("out.csv")):
        assert 0 < scored["label"].sum() < len(scored)
        assert (scored["reason"].notna() == scored["label"]).all()
