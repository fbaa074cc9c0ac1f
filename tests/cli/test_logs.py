"""Logs as they come: JSON Lines, compressed, in many files, down a pipe; and broken."""

import gzip
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pyod_context import OnnxDetector
from tests.support import assert_parity, fitted, history, today

ROWS = today()[:90].assign(time=lambda rows: rows["time"].dt.floor("s"))
TEXTS = {
    "csv": ROWS.to_csv(index=False),
    "jsonl": ROWS.to_json(orient="records", lines=True, date_format="iso"),
}
LINES = TEXTS["csv"].splitlines(keepends=True)
COMMAND = [sys.executable, "-c", "from pyod_context.cli import main; raise SystemExit(main())"]


def assert_scored(scores):
    assert_parity(scores, fitted("CWAE").decision_function(ROWS))


def score(cli, exported, files, *more, fails=False):
    return cli(f"score {exported()} {files} -o out.csv", *more, fails=fails)


@pytest.mark.parametrize("ending", ["", ".gz", ".zst"])
@pytest.mark.parametrize("format", TEXTS)
def test_text_files_plain_or_compressed_in_and_out(cli, exported, format, ending):
    with pa.output_stream(f"log.{format}{ending}") as file:
        file.write(TEXTS[format].encode())
    cli(f"score {exported()} log.{format}{ending} -o out.{format}{ending}")
    text = io.StringIO(pa.input_stream(f"out.{format}{ending}").read().decode())
    assert_scored(
        (pd.read_csv(text) if format == "csv" else pd.read_json(text, lines=True))["score"]
    )


def test_nested_fields_late_fields_long_ids_and_offsets_survive_json(cli):
    events = [
        {
            "at": f"2026-01-{n % 28 + 1:02}T09:00:00+02:00",
            "user": {"id": 2**62 + n % 3},
            "kb": n % 7,
        }
        for n in range(5_000)
    ]
    events[1]["user"], events[-1]["http"] = {}, {"tags": ["a"], "ok": True}
    Path("log.jsonl").write_text("\n".join(map(json.dumps, events)))
    cli("fit log.jsonl --context user.id --detector cadi -o model.onnx --scores out.csv")
    assert OnnxDetector("model.onnx").metadata.schema["user.id"].size == 4
    last = pd.read_csv("out.csv", dtype=str).iloc[-1]
    assert last[["at", "user.id", "kb", "http.tags", "http.ok"]].tolist() == [
        events[-1]["at"],
        str(2**62 + 1),
        "1",
        '["a"]',
        "true",
    ]


def test_several_files_are_one_table_whatever_their_columns_order(cli, exported):
    ROWS[:30].to_csv("a.csv", index=False)
    ROWS[30:].iloc[:, ::-1].rename(columns=str.upper).to_csv("b.csv.gz", index=False)
    score(cli, exported, "a.csv b.csv.gz")
    assert_scored(pd.read_csv("out.csv")["score"])
    ROWS.drop(columns="shop").to_csv("c.csv", index=False)
    assert "c.csv has a column 'shop'" in score(cli, exported, "a.csv c.csv", fails=True)
    assert "twice" in score(cli, exported, "a.csv ./a.csv", fails=True)


def test_a_folder_of_parquet_with_partitions(cli, exported):
    ROWS.assign(part=np.arange(90) // 40).to_parquet("logs", partition_cols="part")
    score(cli, exported, "logs")
    assert_scored((found := pd.read_csv("out.csv"))["score"])
    assert found["part"].tolist() == [0] * 40 + [1] * 40 + [2] * 10
    assert "inside logs" in cli(f"score {exported()} logs -o logs/out.parquet", fails=True)


def test_a_partition_keeps_its_leading_zeros(cli, exported):
    ROWS.assign(branch="007").to_parquet("logs", partition_cols="branch")
    score(cli, exported, "logs")
    assert set(pd.read_csv("out.csv", dtype=str)["branch"]) == {"007"}


def test_a_column_that_one_file_of_a_folder_lacks_is_named(cli, exported):
    Path("logs").mkdir()
    ROWS.to_parquet("logs/a.parquet")
    ROWS.rename(columns={"amount": "sum"}).to_parquet("logs/b.parquet")
    assert re.search(r"\.parquet has no column '(amount|sum)'", score(cli, exported, "logs"))


def test_parquet_files_keep_their_values_or_are_refused(cli, exported):
    ROWS.assign(amount=7, shop=None).astype({"user": "category"}).to_parquet("a.parquet")
    ROWS.to_parquet("b.parquet")
    score(cli, exported, "a.parquet b.parquet")
    assert_scored(pd.read_csv("out.csv")["score"][90:])
    for times in (ROWS["time"].dt.date, ROWS["time"].dt.tz_localize("Asia/Tokyo")):
        ROWS.assign(time=times).to_parquet("a.parquet")
        error = score(cli, exported, "a.parquet b.parquet", fails=True)
        assert re.search("b.parquet is unlike.*time", error)


@pytest.mark.parametrize("flags", ["", "--time at"])
def test_json_scores_alike_as_lines_records_frames_and_structs(cli, flags):
    events = [
        {
            "at": f"2026-01-01T{n // 60:02}:{n % 60:02}:00",
            "who": {"id": f"u{n % 3}", "geo": {"city.name": "abc"[n % 3]} if n % 9 else None},
            "tags": [[1.0, 2.5], [1.0], []][n % 4 % 3],
            "kb": n % 7 + 0.5,
        }
        | ({"error": "denied"} if n == 100 else {})
        for n in range(200)
    ]
    Path("log.json.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, events)).encode()))
    cli(f"fit log.json.gz --context who.id --detector cadi -o model.onnx --save d.npz {flags}")
    served, few = OnnxDetector("model.onnx"), events[:12]
    assert {*served.columns_.index} == {"at", "who.id", "who.geo.city.name", "tags", "kb", "error"}
    Path("few.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, few)).encode()))
    Path("none").touch()
    assert "warning" not in cli("score model.onnx none few.gz --format jsonl -o out.csv")
    Path("bare.jsonl").write_text(json.dumps({n: v for n, v in few[0].items() if n != "kb"}))
    assert "No line has 'kb'" in cli("score model.onnx bare.jsonl -o bare.csv")
    wanted, few = pd.read_csv("out.csv")["score"], [event | {"error": None} for event in few]
    stream = served.stream()
    assert_parity([stream.score_record(event).score for event in few], wanted)
    for table in (few, pd.DataFrame(few), pa.Table.from_pylist(few), pl.DataFrame(few)):
        assert_parity(served.decision_function(table), wanted)
        assert not served.drift(table)["drifted"].any()
    pd.DataFrame(few).to_parquet("few.parquet")
    assert "12 of these rows were learned before" in cli("update d.npz few.parquet -o model.onnx")


@pytest.mark.parametrize(
    "last", ["Colgate Total,5,1", "Lump sum,5,", '"1 Main St",5,"Flat 2\nLeeds"', "soap,-999,1"]
)
def test_ordinary_rows_raise_no_doubt(cli, last):
    rows = "".join(f"soap,{1 + n / 7 + 0.0004:.3f},{n % 5}\n" for n in range(40))
    Path("data.csv").write_text(f"product,price,months\n{rows}{last}\n")
    assert "warning" not in cli("fit data.csv --ignore months --detector cadi -o model.onnx")


def test_joined_files_are_pointed_out(cli):
    Path("data.csv").write_text(ROWS[["user", "shop"]].to_csv(index=False) * 2)
    assert "line 92 repeats the header" in cli("fit data.csv --detector cadi -o model.onnx")


def test_drift_names_the_line_of_a_cell_that_it_cannot_read(cli, exported):
    Path("data.csv").write_text(changed(7, with_cell(2, '"1,234"')))
    assert re.search("data.csv, line 7.*--categorical amount", cli(f"drift {exported()} data.csv"))


def test_update_skips_only_the_files_that_it_has_learned(cli):
    for name, rows in {"a": history(), "b": ROWS[:50], "c": ROWS[50:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    cli("fit a.csv b.csv --context user --detector cadi -o m.onnx --save d.npz")
    assert re.search(
        r"(?s)Took 40 rows.*b.csv were learned", cli("update d.npz b.csv c.csv -o m.onnx")
    )


def test_a_pipe_in_and_a_pipe_out(exported):
    arguments = ["score", exported(), "-", "--format", "jsonl.gz", "-o", "-"]
    given = gzip.compress(TEXTS["jsonl"].encode())
    done = subprocess.run([*COMMAND, *arguments], input=given, capture_output=True, check=True)
    assert_scored(pd.read_csv(io.BytesIO(done.stdout))["score"])
    assert done.stderr.startswith(b"Flagged")


def test_a_reader_that_stops_early_is_no_error(exported):
    Path("long.csv").write_text(TEXTS["csv"] + "".join(LINES[1:]) * 1000)
    line = shlex.join([*COMMAND, "score", str(exported()), "long.csv", "-o", "-"])
    done = subprocess.run(f"{line} | head -1", shell=True, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (LINES[0].strip() + ",score,label,reason\n", "")


def changed(number, change, lines=LINES):
    return "".join(change(line) if n == number else line for n, line in enumerate(lines, 1))


def with_cell(place, text):
    return lambda line: (
        ",".join([*(c := line[:-1].split(","))[:place], text, *c[place + 1 :]]) + "\n"
    )


SPACIOUS = [LINES[0], "\n", " \n", with_cell(4, '"a\nb"')(LINES[1]), *LINES[2:]]
JSON = TEXTS["jsonl"].splitlines(keepends=True)
BROKEN = {
    "open quote.csv": (changed(11, with_cell(9, '"x')), "line 11: a quote"),
    "open quote at the end.csv": (changed(91, with_cell(9, '"x')), "line 91: a quote"),
    "old mac.csv": (changed(11, with_cell(9, '"x')).replace("\n", "\r"), "line 11: a quote"),
    "two open quotes.csv": (
        changed(20, with_cell(9, '"y'), changed(11, with_cell(9, '"x')).splitlines(True)),
        "line 11: a quote",
    ),
    "huge cell.csv": (changed(9, with_cell(4, "x" * 10**7)), "line 9: a row may be 4 MiB"),
    "long first row.csv": (changed(2, lambda line: line[:-1] + ",\n"), "line 2: Expected 10"),
    "short row.csv": (changed(33, lambda line: line[:9] + "\n"), "line 33: Expected 10 columns"),
    "empty.csv": ("", " is empty"),
    "empty.jsonl": ("\n", " is empty"),
    "cut.jsonl": ("\n" + changed(5, lambda line: line[:30] + "\n", JSON), "line 6: .*JSON object"),
    "plain.csv.gz": (TEXTS["csv"], ": "),
}


@pytest.mark.parametrize("command", ["fit", "score"])
@pytest.mark.parametrize("name", BROKEN)
def test_an_error_names_the_file_and_the_line(cli, exported, name, command):
    text, message = BROKEN[name]
    Path(name).write_text(text)
    start = "fit" if command == "fit" else f"score {exported()}"
    assert re.search(f"{name}(, )?{message}", cli(f"{start} -o out", name, fails=True))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("cell.csv", changed(50, with_cell(2, '"1,234"'), SPACIOUS), 51),
        (
            "cell.jsonl",
            changed(8, lambda x: x.replace('unt":', 'unt":"1,234","_":'), JSON),
            8,
        ),
    ],
    ids=["csv", "jsonl"],
)
def test_an_error_names_the_line_of_an_ambiguous_amount(cli, exported, name, text, line):
    Path(name).write_text(text)
    message = cli(f"score {exported()} -o out", name, fails=True)
    assert f"{name}, line {line}: Column 'amount'" in message


def test_an_error_names_the_right_one_of_several_files(cli, exported):
    rows = ROWS.astype({"amount": str})
    rows[:50].to_parquet("a.parquet")
    rows[50:].assign(amount=["1"] * 6 + ["1,234"] * 34).to_parquet("b.parquet")
    assert "b.parquet, row 7: " in score(cli, exported, "a.parquet b.parquet", fails=True)


def test_a_failure_in_a_long_file_ends_with_status_1(exported):
    Path("long.csv").write_text(
        TEXTS["csv"] + "".join(LINES[1:]) * 999 + "x\n" + TEXTS["csv"] * 999
    )
    arguments = ["score", exported(), "long.csv", "-o", "out.csv"]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "line 90002: " in done.stderr


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (TEXTS["csv"] + "Total,,9000.5,,,,,,,\n", "line 92 looks like a total"),
        (TEXTS["csv"] + ",,9000.5,,,,,,,\n", "line 92 looks like a total"),
        (changed(30, lambda line: line + "u1 Total,,90.5,,,,,,,\n"), "line 31 looks like a total"),
        (changed(91, with_cell(0, "Total")), "line 91 looks like a total"),
        (
            changed(12, with_cell(4, '55"'), changed(11, with_cell(4, '"x')).splitlines(True)),
            "line 11: a quoted cell holds",
        ),
        (
            changed(
                20, with_cell(9, 'y"'), changed(11, with_cell(4, '"x')).splitlines(True)
            ).replace(',y"\n', '",' + LINES[1].split(",", 5)[5]),
            "line 11: a quoted cell holds",
        ),
    ],
)
def test_a_row_that_may_not_be_one_is_pointed_out(cli, exported, text, warning):
    Path("data.csv").write_text(text)
    assert f"data.csv, {warning}" in score(cli, exported, "data.csv")


def test_a_separator_at_the_end_of_each_line_is_no_column(cli):
    Path("data.csv").write_text(TEXTS["csv"].replace("\n", ",,\n"))
    cli("fit data.csv --detector cadi -o model.onnx")
    assert OnnxDetector("model.onnx").columns_.index.tolist() == list(ROWS)


LARGE = ROWS[["user", "time"]].assign(amount=(ROWS["amount"] * 100).round(1))
LARGE["time"] = LARGE["time"].map(lambda time: time.replace(day=time.day % 12 + 1))


def grouped(marks):
    return {"amount": LARGE["amount"].map(lambda x: f"{x:,}".translate(str.maketrans(",.", marks)))}


WRITTEN = {
    "points": grouped(".,"),
    "no-break spaces": grouped("\u00a0,"),
    "day first": {"time": LARGE["time"].dt.strftime("%d/%m/%Y %T")},
    "unix": {"time": (LARGE["time"] - pd.Timestamp(0)) // pd.Timedelta("1ms")},
    "serial": {"time": (LARGE["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")},
}


@pytest.mark.parametrize("marks", [",.", "'."])
def test_grouped_digits_with_a_decimal_point_need_no_hint(cli, marks):
    LARGE.to_csv("clean.csv", index=False)
    LARGE.assign(**grouped(marks)).to_csv("data.csv", index=False)
    for name in "clean", "data":
        cli(f"fit {name}.csv --context user --detector cadi -o {name}.onnx")
    cli("score clean.onnx data.csv -o out.parquet")
    wanted = OnnxDetector("clean.onnx").decision_function(LARGE)
    assert_parity(OnnxDetector("data.onnx").decision_function(LARGE), wanted)
    assert_parity(pd.read_parquet("out.parquet")["score"], wanted)


@pytest.mark.parametrize(
    ("place", "text", "reason"), [(2, "12x", "not a number"), (1, "2026-02-30", "not a date")]
)
def test_a_dirty_cell_is_flagged_with_its_reason(cli, exported, place, text, reason):
    Path("data.csv").write_text(changed(7, with_cell(place, text)))
    cli(f"score {exported()} data.csv -o out.csv")
    row = pd.read_csv("out.csv").iloc[5]
    assert row["label"] == 1
    assert reason in row["reason"]


@pytest.mark.parametrize("form", WRITTEN)
def test_following_the_hint_gives_the_clean_result(cli, form):
    def hinted(line, fails):
        flags = re.findall(r"--(?:decimal|thousands|time-format) \S+", cli(line, fails=fails))
        return shlex.split(" ".join(flag.rstrip(".") for flag in flags[: 1 + ("," in flags[0])]))

    LARGE.to_csv("clean.csv", index=False)
    LARGE.assign(**WRITTEN[form]).to_csv("data.csv", index=False)
    fit = "fit {}.csv --context user --detector cadi -o {}.onnx".format
    cli(fit("clean", "clean"))
    wanted = OnnxDetector("clean.onnx").decision_function(LARGE)
    cli(fit("data", "data"), *hinted(fit("data", "data"), fails=form not in ("unix", "serial")))
    assert_parity(OnnxDetector("data.onnx").decision_function(LARGE), wanted)
    line = "score clean.onnx data.csv -o out.parquet"
    cli(line, *hinted(line, fails=True))
    assert_parity(pd.read_parquet("out.parquet")["score"], wanted)
    if "time" in WRITTEN[form]:  # The file remembers its format.
        cli("score data.onnx data.csv -o out.parquet")
        assert_parity(pd.read_parquet("out.parquet")["score"], wanted)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York"])
@pytest.mark.parametrize("command", ["score", "cases --window 1h", "report"])
def test_the_end_of_time_gets_a_score_and_a_reason(cli, command, zone):
    history().assign(time=history()["time"].dt.tz_localize(zone)).to_parquet("past.parquet")
    cli("fit past.parquet --context user --time time --detector cadi -o model.onnx")
    Path("data.csv").write_text(changed(5, with_cell(1, "9999-12-31 23:59:59.999")))
    cli(f"{command} model.onnx data.csv --top 90 -o out.txt")
    assert not re.search(r"\b(nan|inf)\b", Path("out.txt").read_text())
