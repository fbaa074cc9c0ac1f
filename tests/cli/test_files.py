"""Files as people save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyod_context import OnnxDetector
from tests.support import assert_parity, fitted, history, today

CLEAN = today().to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
FULL_WIDTH = {ord(character): ord(character) + 0xFEE0 for character in "0123456789.-"}
HARMLESS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,,,,,,\n"),
    "header case and spaces": HEADER.upper().replace(",", " , ") + "\n" + BODY,
    "spaces after commas": CLEAN.replace(",", ", "),
    "spreadsheet booleans": CLEAN.replace("True", "TRUE").replace("False", "FALSE"),
    "full-width numbers": today()
    .assign(amount=today()["amount"].map(lambda x: str(x).translate(FULL_WIDTH)))
    .to_csv(index=False),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on the rows alone": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separators on the header alone": "\ufeff" + HEADER + ",,\n" + BODY,
}
NEED_A_FLAG = {
    "semicolons": (CLEAN.replace(",", ";").encode(), "--sep ;"),
    "tabs": (CLEAN.replace(",", "\t").encode(), "--sep tab"),
    "decimal commas": (today().to_csv(index=False, decimal=",").encode(), "--decimal ,"),
    "both": (today().to_csv(index=False, sep=";", decimal=",").encode(), "--sep ; --decimal ,"),
    "title": (f"Payments\n{CLEAN}".encode(), "--skip-rows 1"),
    "padded title": (f"Payments,,,,,,,,,\n{CLEAN}".encode(), "--skip-rows 1"),
    "json": (
        today().to_json(orient="records", lines=True, date_format="iso").encode(),
        "--format jsonl",
    ),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
    "cp1252": (CLEAN.replace("\n", ",é\n").encode("cp1252"), "--encoding cp1252"),
}


def assert_clean_result(cli, exported, flags=""):
    cli(f"score {exported()} data.csv -o out.parquet {flags}")
    assert_parity(
        pd.read_parquet("out.parquet")["score"], fitted("CWAE").decision_function(today())
    )


@pytest.mark.parametrize("form", HARMLESS)
def test_harmless_forms_change_nothing(cli, exported, form):
    Path("data.csv").write_bytes(HARMLESS[form].encode())
    assert_clean_result(cli, exported)


@pytest.mark.parametrize("form", NEED_A_FLAG)
def test_other_forms_name_the_flag_that_reads_them(cli, exported, form):
    content, flags = NEED_A_FLAG[form]
    Path("data.csv").write_bytes(content)
    assert flags.split()[0] in cli(f"score {exported()} data.csv -o out.csv", fails=True)
    assert flags.split()[0] in cli("fit data.csv -o out.onnx", fails=True)
    assert_clean_result(cli, exported, flags)


def test_fit_reads_decimal_commas_and_thousands(cli):
    rows = history()[["user", "amount"]].assign(amount=lambda r: r["amount"] * 100, ip="10.0.0.1")
    rows.to_csv("clean.csv", index=False)
    german = rows["amount"].map(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")))
    rows.assign(amount=german).to_csv("german.csv", index=False, sep=";")
    cli("fit clean.csv --epochs 1 -o clean.onnx")
    cli("fit german.csv --epochs 1 -o german.onnx --sep ; --decimal ,")
    assert_parity(
        *(OnnxDetector(f"{name}.onnx").decision_function(rows) for name in ("clean", "german"))
    )
    assert "but --decimal is a comma" in cli(
        "score clean.onnx clean.csv -o out.csv --decimal ,", fails=True
    )


def test_fit_and_score_agree_on_every_cell(cli):
    rows = pd.DataFrame(
        {
            "agent": np.resize(["007", "7", "12"], 120),
            "country": np.resize(["NA", "DE", "FR"], 120),
            "amount": np.resize(["1.5", "NA", "2.5", "4"], 120),
            "time": "2026-03-01T10:00:00",
        }
    )
    rows.to_csv("data.csv", index=False)
    cli("fit data.csv --context agent --epochs 8 -o model.onnx")
    served = OnnxDetector("model.onnx")
    assert served.columns_.tolist() == ["category", "category", "number", "datetime"]
    assert set(served.context_thresholds_["agent"]) == {"007", "7", "12"}
    # Alone, this row's cells would pass for a whole number and a missing value.
    rows[:1].to_csv("one.csv", index=False)
    cli("score model.onnx one.csv -o out.csv")
    assert Path("out.csv").read_text().splitlines()[1].startswith("007,NA,1.5,")
    assert_parity(pd.read_csv("out.csv")["score"], served.decision_function(rows[:1]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "data.csv"),
        (CLEAN + "u1,2026-01-01\n", "Expected 10 columns"),
        (CLEAN.replace("shop", "user", 1), "more than once"),
    ],
)
def test_broken_files(cli, exported, text, message):
    Path("data.csv").write_text(text)
    assert message in cli(f"score {exported()} data.csv -o out.csv", fails=True)


def test_a_header_alone_gives_a_header(cli, exported):
    Path("data.csv").write_text(HEADER + "\n")
    cli(f"score {exported()} data.csv -o out.csv")
    assert Path("out.csv").read_text() == HEADER + ",score,label,reason\n"


def test_ids_with_thousands_marks_match_in_fit_and_score(cli):
    rows = pd.DataFrame(
        {"user": np.resize(["1.000", "1.001"], 60), "x": np.resize(["1,5", "7"], 60)}
    )
    rows.to_csv("data.csv", index=False, sep=";")
    cli("fit data.csv --context user --detector cadi -o model.onnx --sep ; --decimal ,")
    assert "warning" not in cli("score model.onnx data.csv -o out.csv --sep ; --decimal ,")


def test_retyped_categories_are_known_or_pointed_out(cli):
    def write(name, places):
        rows = pd.DataFrame({"place": np.resize(places, 60), "x": np.arange(60) % 7 / 2})
        rows.to_csv(f"{name}.csv", index=False)

    write("clean", ["Malm\u00f6", "Land's End", "1200"])
    cli("fit clean.csv --context place --detector cadi -o model.onnx")
    write("accents", ["Malmo\u0308", "Land's End", "1200"])
    for name in "clean", "accents":
        assert "warning" not in cli(f"score model.onnx {name}.csv -o {name}.parquet")
    assert_parity(*(pd.read_parquet(f"{name}.parquet")["score"] for name in ("clean", "accents")))
    for place in "Land\u2019s End", "1,200":
        write("retyped", ["1200", "1200", place])
        assert f"such as {place!r} for" in cli("score model.onnx retyped.csv -o out.csv")


def test_a_parquet_files_row_labels_are_not_learned(cli):
    history().sample(200, random_state=0).to_parquet("data.parquet")
    assert "index" not in cli("fit data.parquet --detector cadi -o model.onnx")


@pytest.mark.parametrize("gap", ["-", "N/A"])
def test_marks_are_read_in_a_column_that_is_mostly_gaps(cli, gap):
    sizes = np.resize([gap, gap, gap, "1,530", "602"], 60)
    pd.DataFrame({"user": "ann", "size": sizes}).to_csv("data.csv", index=False)
    line = "fit data.csv --context user --detector cadi -o model.onnx"
    assert "or --thousands ," in cli(line, fails=True)
    assert "number:    size" in cli(f"{line} --thousands ,")


def test_serial_days_with_a_decimal_comma(cli):
    rows = history()[["user", "time", "amount"]]
    days = (rows["time"] - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")
    rows.assign(time=days).to_csv("data.csv", index=False, sep=";", decimal=",")
    cli("fit data.csv --detector cadi -o model.onnx --sep ; --decimal , --time-format excel")
    for more in ("", "--time-format excel"):
        cli(f"score model.onnx data.csv -o out.parquet --sep ; --decimal , {more}")
        found = pd.read_parquet("out.parquet")["score"]
        assert_parity(found, OnnxDetector("model.onnx").decision_function(rows))


def test_whole_amounts_with_points_for_thousands_are_doubted(cli):
    rows = history()[["user"]].assign(amount=(history()["amount"] * 40).round().astype(int))
    rows.assign(amount=rows["amount"] / 1_000).to_csv("plain.csv", index=False)
    rows["amount"] = rows["amount"].map("{:,}".format).str.replace(",", ".")
    rows.to_csv("german.csv", index=False)
    line = "fit {}.csv --context user --detector cadi -o model.onnx".format
    assert "pass --decimal ," in cli(line("german"))
    assert "warning" not in cli(line("german") + " --decimal ,") + cli(line("plain"))


def test_a_file_without_a_header_is_doubted(cli):
    Path("data.csv").write_text(history()[["user", "amount"]].to_csv(index=False, header=False))
    assert "starts with what looks like a row" in cli("fit data.csv --detector cadi -o model.onnx")


@pytest.mark.parametrize("name", ["data.xlsx", "data.csv.zip", "data.tar.gz"])
def test_a_workbook_or_an_archive_is_refused_by_name(cli, exported, name):
    Path("data.csv").write_text(CLEAN)
    assert "not supported" in cli(f"score {exported()} data.csv -o {name}", fails=True)
    Path(name).write_bytes(b"PK\x03\x04")
    assert "not supported" in cli(f"score {exported()} {name} -o out.csv", fails=True)
