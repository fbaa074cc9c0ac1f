"""Each format against lines that are worked by hand."""

import gzip
import json
import re
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pyod_context import read_table
from tests.tables.reading.logs import LOGS, ZEEK_HEAD, events


@pytest.fixture
def read(tmp_path):
    def run(text, name="data.log", **options):
        (path := tmp_path / name).write_bytes(text.encode())
        return read_table(path, **options)

    return run


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def at(text):
    return pd.Timestamp(text)


def test_apache(read):
    log = read(
        '::1 - Ann Lee [05/Jan/2026:00:04:19 -0700] "GET /a b?c=\\"d\\" HTTP/1.0" 200 12\r\n'
        '10.0.0.1 - - [05/Jan/2026:23:59:60 -0700] "-" 408 - "-" "-"\n\n'
        '10.0.0.2 - - [06/Jan/2026:01:00:00 -0700] "\\x16\\x03" 400 7 "http://a/" "b \\"c\\""\n',
        format="apache",
    )
    assert " ".join(log) == "ip user time method url protocol status bytes referer agent"
    assert cells(log.drop(columns="time")) == [
        ["::1", "Ann Lee", "GET", '/a b?c=\\"d\\"', "HTTP/1.0", 200, 12, None, None],
        ["10.0.0.1", None, None, None, None, 408, 0, None, None],
        ["10.0.0.2", None, None, "\\x16\\x03", None, 400, 7, "http://a/", 'b \\"c\\"'],
    ]
    assert [*log["time"][:2]] == [at("2026-01-05 07:04:19Z"), at("2026-01-06 06:59:59Z")]


def test_syslog_by_rfc_3164(read):
    log = read(
        "<34>Dec 31 23:59:58 a sshd[12]: Failed: x [y]\n"
        "Jan  1 00:00:01 a kernel: [1.5] up\r"
        "Dec 31 23:59:59 b last message repeated 2 times\n"
        "Mar 09 01:00:00 b postfix/smtpd[3]:\n",
        format="syslog",
        year=2025,
    )
    assert [*log] == ["time", "host", "program", "pid", "message"]
    assert cells(log) == [
        [at("2025-12-31 23:59:58"), "a", "sshd", 12, "Failed: x [y]"],
        [at("2026-01-01 00:00:01"), "a", "kernel", None, "[1.5] up"],
        [at("2025-12-31 23:59:59"), "b", None, None, "last message repeated 2 times"],
        [at("2026-03-09 01:00:00"), "b", "postfix/smtpd", 3, None],
    ]


def test_syslog_with_years(read):
    log = read(
        '<165>1 2026-01-05T10:00:00.003Z a app 7 ID47 [x@1 k="a\\"] b"][y@2] \ufeffIt ran: well\n'
        "<13>1 - - - - - -\n"
        "2026-01-05T10:00:01.500000+00:00 b cron[8]: (root) CMD\n",
        format="syslog",
    )
    data = '[x@1 k="a\\"] b"][y@2]'
    assert cells(log) == [
        [at("2026-01-05 10:00:00.003Z"), "a", "app", 7, "It ran: well", "ID47", data],
        [None] * 7,
        [at("2026-01-05 10:00:01.5Z"), "b", "cron", 8, "(root) CMD", None, None],
    ]


def test_rotated_files_share_a_calendar(tmp_path):
    (tmp_path / "auth.log").write_text("Jan  2 00:00:00 a b: c\n")
    (tmp_path / "auth.log.2.gz").write_bytes(gzip.compress(b"Dec 20 00:00:00 a b: c\n"))
    times = read_table(tmp_path, "syslog", year=2025)["time"]
    assert [*times] == [at("2026-01-02"), at("2025-12-20")]


def test_zeek(read):
    text = f"{ZEEK_HEAD}1767571459.000123\t::1\t-\t5\n#close\t2026-01-05-01-00-00\n"
    other = "#fields\tts\tservice\tnote\n#types\ttime\tstring\tstring\n1767571460\t(empty)\t#a b\n"
    assert cells(read(text + other, format="zeek")) == [
        [at("2026-01-05 00:04:19.000123Z"), "::1", None, 5, None],
        [at("2026-01-05 00:04:20Z"), None, None, None, "#a b"],
    ]


def test_w3c(read):
    log = read(
        '#Version: 1.0\r\n#Fields: date time c-ip cs(User-Agent)\r\n2026-01-05 00:04:19 - "a ""b"""'
        "\r\n#Date: 2026-01-06 00:00:00\r\n#Fields: time sc-status c-ip\r\n01:02:03\t200\t::1\r\n",
        format="w3c",
    )
    assert [*log] == ["time", "c-ip", "cs(User-Agent)", "sc-status"]
    assert cells(log) == [
        [at("2026-01-05 00:04:19Z"), None, 'a "b"', None],
        [at("2026-01-06 01:02:03Z"), "::1", None, 200],
    ]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Title"], [], ["id", "when", "amount"], ["007", datetime(2026, 1, 5, 9), 1.5]):
        book.active.append(row)
    book.active.append(["008", None, 2])
    book.create_sheet("notes").append(["note"])
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match=r"starts with 'Title'.*skip_rows="):
        read_table(path, "xlsx", sheet="Sheet")
    with pytest.raises(ValueError, match=r"no sheet 'x', only \['Sheet', 'notes'\]"):
        read_table(path, "xlsx", sheet="x")
    with pytest.warns(UserWarning, match="the first is read"):
        table = read_table(path, "xlsx", skip_rows=1)
    assert cells(table) == [["007", at("2026-01-05 09:00"), 1.5], ["008", None, 2.0]]


def test_records_within_documents_that_follow_each_other(read):
    text = json.dumps({"took": 3, "hits": {"hits": [{"a": {"b": 10**19 + 1}}, {"c": [1]}]}})
    assert cells(read(text + text, "data.json", records="hits.hits")) == 2 * [
        ["10000000000000000001", None],
        [None, '["1"]'],
    ]
    with pytest.raises(ValueError, match=r"no list 'hits'. Name 'hits.hits' in records="):
        read(text, "data.json", records="hits")
    with pytest.warns(UserWarning, match="is one record.*hits.hits"):
        read(text, "data.json")


def test_a_list_within_an_event_is_no_document(read):
    line = json.dumps({"user": "a", "items": [{"n": 1}, {"n": 2}, {"n": 3}]})
    assert read(f"{line}\n{line}\n", "data.jsonl").shape == (2, 2)


def test_empty_fields_beside_a_list_of_records_do_not_hide_a_document(read):
    with pytest.raises(ValueError, match="records='R'"):
        read('{"R": [{"a": 1}], "meta": {}, "next": null}', format="jsonl")


def test_an_empty_object_is_a_missing_cell_in_a_short_file_and_a_long_one(read):
    for n_lines in (2, 5_000):
        table = read('{"n": 1, "tags": {}}\n' * n_lines, format="jsonl")
        assert cells(table) == [[1, None]] * n_lines


def test_types_and_what_stays_text(read):
    table = read(
        "zip;card;n;amount;day;local;answer\n"
        "01234;4000000000000002;1;1.234,5;07/01/26;2026-03-28T10:00+01:00;NA\n"
        "11234;4000000000000003;NA;2;08/01/26;2026-03-29T10:00+02:00;yes\n",
        sep=";",
        decimal=",",
        time_format={"day": "dmy"},
    )
    assert cells(table)[0] == [
        *("01234", "4000000000000002", 1, 1234.5, at("2026-01-07")),
        *("2026-03-28T10:00+01:00", "NA"),
    ]
    assert cells(read("version,x\n1.10,1.10\n1.2,1.20\n")) == [["1.10", 1.1], ["1.2", 1.2]]


GOOD = '::1 - - [05/Jan/2026:00:04:19 +0000] "GET / HTTP/1.1" 200 1\n'
BROKEN = [
    (GOOD + "\n" + GOOD[:40], {"format": "apache"}, "line 3: .* not in Apache's"),
    (GOOD.strip() + GOOD, {"format": "apache"}, "line 1: .* pattern="),
    ("Jan  2 00:00:00 sshd[1]: a b\n", {"format": "syslog"}, "line 1: .* is not syslog"),
    ("Feb 29 00:00:00 a b: c\n", {"format": "syslog", "year": 2026}, "line 1: .* Check year="),
    ("10:00:00 a\n10:00:01 b\n", {}, " has no header.* with format= or pattern="),
    (GOOD, {"format": "syslog"}, "line 1: .* is not syslog"),
    ("Jan  2 00:00:00 a b: c\n", {"format": "syslog"}, "line 1: its time has no year.* year="),
    (ZEEK_HEAD + "1\ta\tb\n", {"format": "zeek"}, "line 8: Expected 4 fields, got 3"),
    (ZEEK_HEAD + "x\ta\tb\t1\n", {"format": "zeek"}, "line 8: 'x' is not a Unix time"),
    ("a b\n", {"format": "w3c"}, "line 1: no line above it names the fields"),
    ("a 1\nb 2 more\n", {"pattern": r"(?P<a>\w) (?P<n>\d)"}, "line 2: .* the whole line"),
    ("a,b\n", {"format": "xlsx"}, " is not an .xlsx workbook"),
    ('{"a": [{"b": 1},\n2]}', {"records": "a"}, "record 2: each record must be one JSON object"),
    ('{"a": [{"b": 1},\n', {"records": "a"}, "line 2: Expecting value"),
    ("[" * 10**5, {"records": "a"}, " is nested too deeply"),
    ('{\n "a": [\n  {"b": 1}\n ]\n}', {"format": "jsonl"}, " holds a list.*records='a'"),
    ('{"a": 1}\n{"a": "cut \\ud83d"}', {"format": "jsonl"}, r"line 2: the escape \\ud83d is half"),
    ('{"\\udc00": 1}', {"format": "jsonl"}, r"line 1: the escape \\udc00 is half"),
    ("sep=;\na;b\n1;2\n", {}, "line 1: sep=; is a hint for Excel.* sep=';' skip_rows=1"),
    ("a,t\n1,2026-01-01\n2,x\n", {"time_format": {"t": "dmy"}}, "line 3: Column 't'"),
]


@pytest.mark.parametrize(("text", "options", "message"), BROKEN, ids=range(len(BROKEN)))
def test_an_error_names_the_file_and_the_place(read, text, options, message):
    with pytest.raises(ValueError, match=f"data.log(, )?{message}"):
        read(text, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "nginx"}, "'nginx' is not csv"),
        ({"pattern": r"(\w+)"}, "names no column"),
        ({"pattern": "(?P<a"}, "not a regular expression"),
        ({"pattern": "(?P<a>.*)", "format": "apache"}, "a format of its own"),
        ({"year": 2026}, "year= is for format='syslog'"),
        ({"year": 26, "format": "syslog"}, "not a year"),
    ],
)
def test_mistaken_options_are_named(read, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read("a,b\n", **options)


@pytest.mark.parametrize("name", LOGS)
def test_many_small_blocks_are_the_same_table(tmp_path, monkeypatch, name):
    (log := LOGS[name]).write(path := tmp_path / name, events())
    whole = read_table(path, **log.options)
    monkeypatch.setattr("pyod_context.tables.reading.rows._MAX_TABLE_CELLS", 50)
    pd.testing.assert_frame_equal(read_table(path, **log.options), whole)
    wall_clock = whole[log.time].dt.tz_localize(None).dt.floor("s")
    assert [*wall_clock] == [*events()["time"]]


def test_sparks_timestamps_are_instants(tmp_path):
    times = [datetime(2026, 1, 5, 9, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)]
    as_spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"t": times}), tmp_path / "part.parquet", **as_spark)
    assert [*read_table(tmp_path)["t"]] == times


@pytest.mark.parametrize(
    ("mark", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_that_keeps_deleted_rows_is_refused(tmp_path, mark, name):
    events().to_parquet(tmp_path / "part.parquet")
    (tmp_path / mark).parent.mkdir()
    (tmp_path / mark).write_text("{}")
    with pytest.raises(ValueError, match=name):
        read_table(tmp_path)


def test_partitions_are_columns_only_below_the_folder_that_is_named(tmp_path):
    rows = pl.DataFrame({"day": [1, 2], "kind": ["a", "b"], "x": [0.5, 1.5]})
    rows.write_parquet(folder := tmp_path / "dt=jan" / "rows", partition_by=["day", "kind"])
    assert cells(read_table(folder)) == [[1, "a", 0.5], [2, "b", 1.5]]
    rows.write_parquet(file := tmp_path / "dt=jan" / "one.parquet")
    assert [*read_table(file)] == ["day", "kind", "x"]


def test_a_stray_month_turns_no_year(read):
    text = "".join(f"{month}  1 00:00:00 a b: c\n" for month in ("Jun", "Jan", "Jun"))
    with pytest.warns(UserWarning, match="leaps by months"):
        assert read(text, format="syslog", year=2026)["time"].dt.year.tolist() == [2026] * 3
    with pytest.warns(UserWarning, match="taken to begin in Jun 2027"):
        read(text[:23], format="syslog", year="2026-08")


def test_a_formats_own_numbers_keep_their_point(read, tmp_path):
    assert cells(read('{"a": 1.234, "b": "1.234,5"}', "a.jsonl", decimal=",")) == [[1.234, 1234.5]]
    pd.DataFrame({"a": [1.234, "2,5"]}).to_excel(tmp_path / "a.xlsx", index=False)
    assert cells(read_table(tmp_path / "a.xlsx", "xlsx", decimal=",")) == [[1.234], [2.5]]


def test_tables_that_only_look_like_logs(read):
    assert read("user,at 08:00:00,time\na,1,2026-01-05 09:00:00\n").shape == (1, 3)
    assert read("#Version: 2,x\n1,2\n", format="csv").shape == (1, 2)
    assert read('{"items": [{"a": 1}]}\n{"b": 2}\n', "a.jsonl").shape == (2, 2)


def test_w3c_with_stray_quotes_and_past_midnight(read):
    head = "#Date: 2026-01-05 23:00:00\n#Fields: time a b\n"
    assert cells(read(head + '23:59:00 "><x> y"\n00:01:00\t\tz\n', format="w3c")) == [
        [at("2026-01-05 23:59Z"), '"><x>', 'y"'],
        [at("2026-01-06 00:01Z"), None, "z"],
    ]


def test_a_skipped_event_is_pointed_out(read):
    with pytest.warns(UserWarning, match="line 1 looks like an event"):
        assert len(read(GOOD * 2, format="apache", skip_rows=1)) == 1
