"""Stock variants of each format, and files with continued, damaged or changing lines."""

import json
import uuid
from datetime import timedelta

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pyod_context import read_table
from pyod_context.tables.frames import as_frame
from tests.tables.reading.logs import LOGS, events

TIME = "[09/Feb/2026:08:00:00 +0100]"
COMMON = f'203.0.113.5 - eve {TIME} "GET /cart HTTP/2.0" 200 512'
COMBINED = f'{COMMON} "-" "Lynx \\\\"'
APP = r"(?P<time>\d{4}-\S+) (?P<level>[A-Z]+) (?P<message>.*)"


@pytest.fixture
def read(tmp_path):
    def run(lines, name="data.log", **options):
        (path := tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return read_table(path, **options)

    return run


@pytest.fixture(params=[200, 2**22])
def any_chunk_size(request, monkeypatch):
    monkeypatch.setattr("pyod_context.tables.reading.files.MAX_ROW_BYTES", request.param)
    monkeypatch.setattr("pyod_context.tables.reading.json_files._SAMPLE_BYTES", 1)


@pytest.mark.parametrize(
    ("line", "more"),
    [
        (f"shop.example:443 {COMBINED}", {"host": "shop.example:443"}),
        (f"shop.example {COMMON}", {"host": "shop.example"}),
        (f"{COMBINED} 310 840", {"bytes_in": 310, "bytes_out": 840}),
        (f'{COMBINED} "2001:db8::1, 10.1.1.1"', {"forwarded_for": "2001:db8::1, 10.1.1.1"}),
        (f'{COMBINED} "10.1.1.1" rt=0.2', {"forwarded_for": "10.1.1.1", "extra": "rt=0.2"}),
        (
            f'{TIME} 203.0.113.5 TLSv1.3 AES "GET /cart HTTP/2.0" 512',
            {"tls": "TLSv1.3", "cipher": "AES"},
        ),
    ],
)
def test_stock_access_logs(read, line, more):
    row = read([line], format="apache").iloc[0]
    assert row[["ip", "url", "bytes"]].tolist() == ["203.0.113.5", "/cart", 512]
    assert row.iloc[10:].to_dict() == more


@pytest.mark.usefixtures("any_chunk_size")
def test_a_stack_trace_joins_its_event(read):
    trace = ["Traceback (most recent call last):", *['  File "job.py", line 3'] * 20, "KeyError: 7"]
    plain = ["2026-02-09T08:00:00 INFO done"] * 9
    log = read([*plain, "2026-02-09T08:00:01 ERROR failed", *trace, *plain], pattern=APP)
    assert log["message"].tolist() == ["done"] * 9 + ["\n".join(["failed", *trace])] + ["done"] * 9


def test_events_that_a_pattern_misses_are_pointed_out(read):
    with pytest.warns(UserWarning, match="line 2 does not match.* in 5 of 5 events"):
        read(["INFO a", "WARN b"] * 5, pattern="INFO (?P<message>.*)")


@pytest.mark.usefixtures("any_chunk_size")
@pytest.mark.parametrize("name", ["access.log", "auth.log", "conn.log", "iis.log", "app.log"])
def test_a_cut_line_stays_a_row(tmp_path, read, name):
    LOGS[name].write(tmp_path / name, events(30))
    lines = (tmp_path / name).read_text().splitlines()
    lines[-5] = lines[-5][:12] + "?"
    with pytest.warns(UserWarning, match=f"line {len(lines) - 4}: .* kept as a row"):
        log = read(lines, **LOGS[name].options)
    assert log[LOGS[name].time].isna().tolist() == [False] * 25 + [True] + [False] * 4
    assert log.iloc[25].dropna().tolist() == [lines[-5].strip()]


@pytest.mark.usefixtures("any_chunk_size")
@pytest.mark.parametrize("name", ["access.log", "auth.log", "conn.log", "iis.log"])
def test_an_undecodable_byte_changes_only_its_cell(tmp_path, name):
    LOGS[name].write(path := tmp_path / name, events(30))
    clean = read_table(path, **LOGS[name].options)
    before, _, after = path.read_bytes().rpartition(b"shop")
    path.write_bytes(before + b"sh\xf6p" + after)
    line = before.count(b"\n") + 1
    with pytest.warns(UserWarning, match=f"not utf-8 text, such as in line {line}\\."):
        changes = read_table(path, **LOGS[name].options).compare(clean)
    assert [text.strip("/") for text in changes.to_numpy().ravel()] == ["sh\ufffdp", "shop"]


def test_too_long_a_line_is_named(read):
    with pytest.raises(ValueError, match="line 2: a row may be 4 MiB"):
        read(["a", "b" * 2**22, "c"], pattern="(?P<text>.*)")


@pytest.mark.usefixtures("any_chunk_size")
def test_w3c_days_advance_at_each_midnight(read):
    clocks = ["03:00:00", "12:00:00", "23:00:00", "-"] * 20
    log = read(["#Date: 2026-02-01 00:00:00", "#Fields: time", *clocks], format="w3c")
    assert log["time"].dropna().dt.day.tolist() == sorted([*range(1, 21)] * 3)


def test_a_cut_json_line_stays_a_row(read):
    with pytest.warns(UserWarning, match="line 151: .* kept as a row"):
        table = read([*['{"n": 1}'] * 150, '{"n": '], "a.jsonl")
    assert table["n"].isna().tolist() == [False] * 150 + [True]


@pytest.mark.usefixtures("any_chunk_size")
def test_json_fields_that_change_late_keep_their_values(read):
    usual = [{"id": 1, "at": "2026-02-09T08:00:00+02:00", "size": 0.5, "tags": ["a"]}] * 40
    odd = [{"id": 2**64 + 1}, {"size": 2**53 + 1}, {"id": "x", "new": {"on": True}}]
    table = read(map(json.dumps, [r for record in odd for r in (*usual, record)]), "a.jsonl")
    assert {*table["id"].dropna()} == {"1", str(2**64 + 1), "x"}
    assert {*table["size"].dropna()} == {"0.5", str(2**53 + 1)}
    assert {*table["tags"].dropna()} == {'["a"]'}
    assert table["new.on"].dropna().to_dict() == {122: "true"}
    assert table["at"][39].isoformat() == usual[0]["at"]


def test_a_journal(read):
    lines = [
        "-- Journal begins at Mon 2026-02-09 08:00:00 UTC. --",
        "Feb 09 08:00:00 pc Web Content[71]: slow",
        "                   script",
        "-- Reboot --",
        "Feb 09 08:05:00 pc launchd[1] (helper[9]): exited",
    ]
    log = read(lines, format="syslog", year=2026)
    assert log["program"].tolist() == ["Web Content", "launchd"]
    assert log["message"].str.split().tolist() == [["slow", "script"], ["(helper[9]):", "exited"]]


def test_times_of_zeek_and_of_the_windows_firewall(read):
    zeek = read(["#fields\tt", "#types\ttime", "-86400.0", "4.102445e+09"], format="zeek")
    assert zeek["t"].dt.year.tolist() == [1969, 2100]
    lines = ["#Time Format: Local", "#Fields: date time port", "2026-02-09 08:00:00 22"]
    assert read(lines, format="w3c")["time"].tolist() == [pd.Timestamp("2026-02-09 08:00")]


def test_cloudtrails_digests_hold_no_records(tmp_path):
    (tmp_path / "digest.json").write_text('{"digestStartTime": "2026-02-09", "logFiles": []}')
    (tmp_path / "log.json").write_text('{"Records": [{"eventName": "PutObject"}]}')
    assert read_table(tmp_path, records="Records")["eventName"].tolist() == ["PutObject"]


def test_rows_between_stray_quotes_stay_rows(read):
    lines = ["n,item", '1,"pipe', "2,tap", "", '3,screen 24"', "4,hose", "x,nail"]
    with pytest.warns(UserWarning, match="line 2: a quoted cell holds"):
        assert read(lines, "a.csv")["item"].tolist()[:3] == ['"pipe', "tap", 'screen 24"']
    with pytest.warns(UserWarning, match="not read as such"):
        assert len(read(["n,address", '1,"Flat 2', 'Leeds, UK"'], "a.csv")) == 1


def test_a_workbooks_durations_and_formulas(tmp_path):
    book = openpyxl.Workbook()
    for row in (["wait", "twice"], [timedelta(minutes=5), None], [timedelta(days=2), "=A3*2"]):
        book.active.append(row)
    book.active["B2"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(UserWarning, match="cell B3: a formula has no saved result"):
        table = read_table(tmp_path / "a.xlsx", "xlsx")
    assert table["wait"].tolist() == ["0 days 00:05:00", "2 days 00:00:00"]


def test_types_that_pandas_or_arrow_lack():
    key = uuid.UUID(int=7)
    columns = [pl.Series("key", [key], pl.Object), pl.Series("big", [2**100], pl.Int128)]
    assert as_frame(pl.DataFrame(columns).with_columns(n=1)).iloc[0].tolist() == [key, 2**100, 1]
    views = pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(pa.array(["x"], pa.string_view()))})
    assert as_frame(views)["a"].value_counts().to_dict() == {"x": 1}


def test_json_floats_keep_their_last_zero_in_a_long_file(tmp_path):
    lines = ['{"version": 1.10, "n": 1}', '{"version": 1.1, "n": 2}'] * 50_000
    (path := tmp_path / "rows.jsonl").write_text("\n".join(lines) + "\n")
    counts = read_table(path)["version"].value_counts()
    assert counts.to_dict() == {"1.10": 50_000, "1.1": 50_000}
