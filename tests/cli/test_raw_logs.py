"""Logs as their programs write them, and what a model remembers of how they are read."""

import gzip
import json
from pathlib import Path
from unittest import mock

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pyod_context import CADI, OnnxDetector, read_table
from pyod_context.tables.sampling import RowSampler
from tests.cli.conftest import N_TREES
from tests.support import assert_parity
from tests.tables.reading.logs import LOGS, events

FIT = "--detector cadi --contamination 0.02 -o model.onnx"


def scores(path="out.csv", **options):
    return pd.read_csv(path, **options)["score"]


def flags_of(options):
    return [text for name, value in options.items() for text in (f"--{name}", value)]


@pytest.mark.parametrize("name", LOGS)
def test_a_log_is_refused_without_its_flag_and_the_model_remembers_it(cli, name):
    log = LOGS[name]
    log.write(Path(name), events())
    log.write(later := Path(f"later-{name}"), events(40, "2026-01-09"))
    assert log.hint in cli(f"fit {name} {FIT}", fails=True)
    assert not Path("model.onnx").exists()

    cli(f"fit {name} --time {log.time} --context {log.actor} {FIT}", *flags_of(log.options))
    cli(f"score model.onnx {later} -o out.csv")
    detector = CADI(context=log.actor, time=log.time, contamination=0.02, random_state=0)
    detector.set_params(n_estimators=N_TREES).fit(read_table(name, **log.options))
    assert_parity(scores(), detector.decision_function(read_table(later, **log.options)))


def test_a_folder_of_documents_is_one_table(cli):
    for day, rows in events().groupby(events()["time"].dt.day):
        (folder := Path("trail", str(day))).mkdir(parents=True)
        LOGS["trail.json"].write(plain := Path("day.json"), rows)
        (folder / "part.json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    Path("trail/.DS_Store").write_bytes(b"\0")
    assert "Pass --records Records" in cli(f"fit trail {FIT}", fails=True)
    assert "of 300 training rows" in cli(f"fit trail --records Records {FIT}")
    assert "of 300 rows" in cli("score model.onnx trail -o out.csv")
    assert "is inside trail" in cli("score model.onnx trail -o trail/out.csv", fails=True)


def test_a_fit_that_learns_nothing_is_an_error(cli):
    Path("data.csv").write_text("note,kind\n" + "".join(f"line {n},x\n" for n in range(99)))
    error = cli(f"fit data.csv --ignore note {FIT}", fails=True)
    assert "nothing to learn from data.csv" in error
    assert not Path("model.onnx").exists()


def test_marks_are_remembered_through_an_update_and_flags_come_first(cli):
    rows = events()[["user", "size"]].assign(size=lambda rows: rows["size"] / 8)
    text = "Title\n" + rows.replace("u1", "é").to_csv(index=False, sep=";", decimal=",")
    Path("german.csv").write_bytes(text.encode("cp1252"))
    Path("more.csv").write_bytes(text[: text.rindex("\n", 0, 900) + 1].encode("cp1252"))
    flags = "--sep ; --decimal , --encoding cp1252 --skip-rows 1"
    cli(f"fit german.csv --context user --save d.npz {flags} {FIT}")
    cli("update d.npz more.csv -o model.onnx")
    expected = OnnxDetector("model.onnx", "cpu").decision_function(rows.replace("u1", "é"))

    cli("score model.onnx german.csv -o out.csv")
    assert_parity(scores(sep=";", decimal=","), expected)
    reviewed = pd.read_csv("out.csv", sep=";", dtype=str).assign(verdict=0)
    reviewed[:5].to_csv("reviewed.csv", sep=";", index=False)

    rows.replace("u1", "é").to_json("other.jsonl", orient="records", lines=True)
    cli("score model.onnx other.jsonl -o out.csv")
    assert_parity(scores(), expected)
    rows.replace("u1", "é").to_csv("plain.csv", index=False)
    plain = "--sep , --decimal . --encoding utf-8 --skip-rows 0"
    cli(f"score model.onnx plain.csv -o out.csv {plain}")
    assert_parity(scores(), expected)
    assert "fit was told --sep ';'" in cli("score model.onnx plain.csv -o out.csv", fails=True)
    assert "5 dismissed" in cli("update d.npz --verdicts reviewed.csv -o model.onnx")


def test_a_raw_logs_verdicts_are_the_csv_that_score_wrote(cli):
    LOGS["access.log"].write(Path("access.log"), events())
    LOGS["access.log"].write(Path("next.log"), events(40, "2026-01-09"))
    cli(f"fit access.log --format apache --context ip --time time --save d.npz {FIT}")
    cli("score model.onnx next.log --top 3 -o out.csv")
    pd.read_csv("out.csv").assign(verdict=0).to_csv("reviewed.csv", index=False)
    said = cli("update d.npz next.log --format apache --verdicts reviewed.csv -o model.onnx")
    assert "40 rows; 0 confirmed and 3 dismissed" in said


def test_syslogs_year_turns_by_itself_unless_training_was_too_long_to_tell(cli):
    write = LOGS["auth.log"].write
    write(Path("december.log"), events(start="2025-12-20"))
    write(Path("january.log"), events(9, "2026-01-02"))
    cli(f"fit december.log --format syslog --year 2025 --time time --context program {FIT}")
    cli("score model.onnx january.log -o out.csv")
    assert pd.read_csv("out.csv")["time"][0].startswith("2026-01-02")

    write(Path("year.log"), events(start="2025-01-20", step="1D"))
    cli(f"fit year.log --format syslog --year 2025 --time time --context program {FIT}")
    assert "--year" in cli("score model.onnx january.log -o out.csv", fails=True)


def test_a_field_that_only_some_lines_have_is_missing_everywhere(cli):
    lines = json.loads(events().to_json(orient="records", date_format="iso"))
    for line in lines[::3]:
        line |= {"error": {"code": "denied"}, "closed": line["time"], "tries": len(line["page"])}
    Path("all.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    Path("one.jsonl").write_text(json.dumps(lines[1]))
    cli(f"fit all.jsonl --context user {FIT}")
    cli("score model.onnx all.jsonl -o all.csv")
    served, expected = OnnxDetector("model.onnx", "cpu"), scores("all.csv")
    assert "warning" not in cli("score model.onnx one.jsonl -o out.csv")
    assert_parity(scores(), expected[1:2])
    assert_parity(served.decision_function(read_table("one.jsonl")), expected[1:2])
    assert_parity(served.decision_function(lines[1:3]), expected[1:3])
    assert_parity([served.score_record(line).score for line in lines], expected)


def test_unused_fields_are_not_copied_and_too_many_stop_a_fit_early(cli):
    lines = json.loads(events().to_json(orient="records", date_format="iso"))
    Path("few.jsonl").write_text("\n".join(map(json.dumps, lines)))
    more = [line | {"seen": {f"{n}-{k}": 1 for k in range(7)}} for n, line in enumerate(lines)]
    Path("many.jsonl").write_text("\n".join(map(json.dumps, more)))
    cli(f"fit few.jsonl --context user {FIT}")
    with mock.patch.object(RowSampler, "add", autospec=True, side_effect=RowSampler.add) as add:
        assert cli("drift model.onnx many.jsonl") == cli("drift model.onnx few.jsonl")
        assert "2,104 columns; the limit is 2,000" in cli(f"fit many.jsonl {FIT}", fails=True)
    assert {call.args[1].num_columns for call in add.call_args_list} == {4}


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_output_keeps_every_cell(cli, output):
    events().to_csv("data.csv", index=False)
    cli(f"fit data.csv --context user {FIT}")
    cells = {
        "note": ["a\r=1+1", "b\r\nc"],
        "tiny": [1.2e-12, 0.1 + 0.2],
        "ids": [[*range(1500)]] * 2,
    }
    pq.write_table(pa.Table.from_pandas(events(2).assign(**cells)), "rows.parquet")
    cli(f"score model.onnx rows.parquet -o {output}")
    if output == "out.csv":
        found = pd.read_csv(output, converters={"ids": json.loads, "tiny": float})
    else:
        found = pd.DataFrame(map(json.loads, Path(output).read_text().splitlines()))
    assert found[[*cells]].to_dict("list") == cells


@pytest.mark.parametrize("more", ["", "--time time"])
def test_a_cut_line_is_flagged(cli, more):
    LOGS["access.log"].write(Path("access.log"), events())
    LOGS["access.log"].write(path := Path("next.log"), events(40, "2026-01-09"))
    path.write_text(path.read_text()[:-9])
    cli(f"fit access.log --format apache --context ip {more} {FIT}")
    assert "line 40" in cli("score model.onnx next.log -o out.csv")
    assert pd.read_csv("out.csv")["label"].iloc[-1] == 1


def test_a_remembered_decimal_comma_does_not_turn_fractions_into_thousands(cli):
    rows = events()[["user", "size"]].assign(size=lambda rows: rows["size"] / 64)
    rows.to_csv("comma.csv", index=False, sep=";", decimal=",")
    rows.to_csv("point.csv", index=False, sep=";", float_format="%.3f")
    cli(f"fit comma.csv --context user --sep ; --decimal , {FIT}")
    assert "line 2: Column 'size'" in cli("score model.onnx point.csv -o out.csv", fails=True)
    cli("score model.onnx point.csv -o out.csv --decimal .")
    cli("score model.onnx point.csv -o out.csv --decimal ,")
