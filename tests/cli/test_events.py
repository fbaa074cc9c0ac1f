import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyod_context import OnnxDetector
from tests.history import test_sessions
from tests.history.logs import DAWN, burst, later, past, trained, with_burst
from tests.history.monitoring import monitor, of_h2_from, two_days
from tests.support import assert_parity

LOG = with_burst().sort_values("time", ignore_index=True)
CUTS = [0, 100, LOG["user"].eq("u7").rolling(20).sum().idxmax(), len(LOG)]
"""Three days. The second ends in the middle of the burst."""


@pytest.fixture(autouse=True)
def files(in_tmp):
    trained().to_onnx("model.onnx")
    LOG.to_csv("log.csv", index=False)
    for day in range(3):
        LOG[CUTS[day] : CUTS[day + 1]].to_csv(f"day{day}.csv", index=False)


def run_day(cli, name, **options):
    said = cli(f"score model.onnx {name} --state state -o out.csv", **options)
    return said if options else pd.read_csv("out.csv")["score"].tolist()


def n_counted():
    with np.load("state") as state:
        return state["n_events"]


def test_fit(cli):
    past().to_csv("past.csv", index=False)
    flags = "--context user --time TIME --entities terminal --contamination 0.01 --epochs 8"
    cli(f"fit past.csv {flags} -o new.onnx --scores train.csv")
    assert_parity(OnnxDetector("new.onnx").decision_function(LOG), trained().decision_function(LOG))
    assert_parity(pd.read_csv("train.csv")["score"], trained().decision_scores_)
    said = cli("inspect new.onnx")
    assert "time, counted over 30 minutes, " in said
    assert "user, terminal, user with terminal, user with app;" in said


def test_a_file_in_any_order_and_any_number_of_batches(cli, monkeypatch):
    monkeypatch.setattr("pyod_context.tables.reading.data._BATCH_BYTES", 1000)
    LOG[::-1].to_csv("reversed.csv", index=False)
    cli("score model.onnx reversed.csv -o out.csv")
    assert_parity(pd.read_csv("out.csv")["score"], trained().decision_function(LOG[::-1]))
    cli("score model.onnx reversed.csv --top 1 -o out.csv")
    assert pd.read_csv("out.csv")["reason"][0].startswith("40 events in 30 minutes for ")


def test_each_day_carries_on_and_running_it_twice_counts_it_once(cli):
    found = []
    for day in range(3):
        found += (scores := run_day(cli, f"day{day}.csv"))
        pd.read_csv(f"day{day}.csv")[::-1].to_parquet("again.parquet")
        assert_parity(run_day(cli, "again.parquet")[::-1], scores)
        cli(f"cases model.onnx day{day}.csv --state state -o cases.csv")
    assert_parity(found, trained().decision_function(LOG))


def test_a_log_that_grows_is_counted_once(cli):
    run_day(cli, "day0.csv")
    assert_parity(run_day(cli, "log.csv"), trained().decision_function(LOG))


def test_a_rolling_export_counts_each_event_once(cli):
    wanted = trained().decision_function(LOG)
    for start in range(0, 100, 20):
        LOG[start : start + 230].to_csv("rolling.csv", index=False)
        for _ in range(2):
            assert_parity(run_day(cli, "rolling.csv"), wanted[start : start + 230])
    LOG[300:305].to_csv("few.csv", index=False)
    assert "5 events were in an earlier run too" in run_day(cli, "few.csv", fails=False)
    assert n_counted() == 310


@pytest.mark.parametrize("has_amounts", [True, False])
def test_a_rolling_export_of_dates_counts_each_event_once(cli, has_amounts):
    """Without amounts, many events of a day are alike."""
    log = pd.concat([later(), later().assign(time=later()["time"] + pd.Timedelta("3D"))])
    log = log.assign(time=log["time"].dt.floor("D"), bytes=log["bytes"] if has_amounts else 20)
    dates = log["time"].unique()
    for yesterday, today in pairwise(dates):
        log[log["time"].between(yesterday, today)].to_csv("rolling.csv", index=False)
        last = run_day(cli, "rolling.csv")
    assert n_counted() == len(log)
    assert_parity(last, trained().decision_function(log)[-len(last) :])


def test_a_misdated_row_is_scored_and_changes_no_later_day(cli):
    stray = burst(1, start=DAWN + pd.Timedelta("30D"))
    pd.concat([LOG[: CUTS[2]], stray]).to_csv("days.csv", index=False)
    assert "taken for a mistake: 2026-04-23" in run_day(cli, "days.csv", fails=False)
    assert_parity(run_day(cli, "day2.csv"), trained().decision_function(LOG)[CUTS[2] :])


def test_another_formats_precision_is_the_same_day(cli):
    fine = LOG["time"].dt.as_unit("ns") + pd.to_timedelta(LOG.index * 1_237, unit="us")
    day = LOG.assign(time=fine).astype({"bytes": "float32"})
    day.to_csv("day.csv", index=False)
    day.to_parquet("day.parquet")
    assert_parity(run_day(cli, "day.csv"), run_day(cli, "day.parquet"))
    assert n_counted() == len(LOG)


def test_a_log_cut_among_alike_rows_loses_none(cli):
    log = pd.concat([burst(3, seconds=9), burst(seconds=0, start=DAWN + pd.Timedelta("1min"))])
    log[:15].to_csv("first.csv", index=False)
    log[15:].to_csv("second.csv", index=False)
    found = run_day(cli, "first.csv") + run_day(cli, "second.csv")
    assert_parity(found, trained().decision_function(log))


def test_an_older_day_keeps_its_scores_and_a_failed_run_counts_nothing(cli):
    found = run_day(cli, "day0.csv") + run_day(cli, "day1.csv")
    assert_parity(run_day(cli, "day0.csv"), found[: CUTS[1]])
    cli("score model.onnx day2.csv --state state -o absent/out.csv", fails=True)
    assert_parity(found + run_day(cli, "day2.csv"), trained().decision_function(LOG))


def test_late_events_get_a_warning(cli):
    run_day(cli, "day2.csv")
    assert re.search(r"warning: \d+ events are older", run_day(cli, "day0.csv", fails=False))


def test_a_stream_and_a_daily_job_share_their_state(cli):
    stream = OnnxDetector("model.onnx").stream()
    found = list(stream.decision_function(LOG[: CUTS[1]]))
    stream.save("state")
    found += run_day(cli, "day1.csv")
    found += list(OnnxDetector("model.onnx").stream("state").decision_function(LOG[CUTS[2] :]))
    assert_parity(found, trained().decision_function(LOG))


def test_the_state_is_never_another_file(cli):
    assert "would overwrite" in cli("score model.onnx log.csv --state log.csv -o o.csv", fails=True)
    before = Path("day0.csv").read_bytes()
    said = cli("score model.onnx log.csv --state day0.csv -o out.csv", fails=True)
    assert "not a saved stream" in said
    assert Path("day0.csv").read_bytes() == before


def test_cases(cli):
    said = cli("cases model.onnx log.csv --window 10min --top 5 -o cases.csv")
    found, wanted = pd.read_csv("cases.csv", parse_dates=[1, 2]), trained().cases(LOG, "10min")
    pd.testing.assert_frame_equal(found, wanted[:5], check_dtype=False, rtol=1e-4)
    assert f"Ranked {len(wanted)} cases of {len(LOG)} events" in said
    for command in ("cases model.onnx log.csv -o cases.csv", "report model.onnx log.csv -o r.html"):
        cli(f"{command} --by TERMINAL")
    assert pd.read_csv("cases.csv")["terminal"][0] == 107
    assert "<h3>terminal 107</h3>" in Path("r.html").read_text(encoding="utf-8")
    assert "a duration" in cli("cases model.onnx log.csv --window 10 -o cases.csv", fails=True)


def test_a_day_without_events(cli):
    LOG[:0].to_csv("none.csv", index=False)
    assert run_day(cli, "none.csv") == []
    assert "Ranked 0 cases" in cli("cases model.onnx none.csv -o cases.csv")


def test_the_report_draws_each_case_and_keeps_text_as_text(cli):
    name = "=<img src=x>"
    pd.concat([later(), burst(user=name)]).to_csv("log.csv", index=False)
    cli("report model.onnx log.csv --window 1h -o report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    first = page.partition("<li>")[2].partition("</li>")[0]
    assert "<img" not in page
    assert "<h3>user =&lt;img src=x&gt;</h3>" in first
    assert "Tue 2026-03-24 06:00 to 07:00 &middot; 40 events" in first
    assert re.search(r"<title>40, 40 flagged</title>", first)
    cli("cases model.onnx log.csv -o cases.csv")
    assert pd.read_csv("cases.csv")["user"][0] == f"'{name}"


def test_a_timeline_spans_the_data(cli):
    cli("report model.onnx log.csv --window 1D -o report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    chart = page.partition("aria-label='Events over time'")[2].partition("</svg>")[0]
    assert all(f">{time:%Y-%m-%d %H:%M}<" in chart for time in LOG["time"].agg(["min", "max"]))


@pytest.mark.parametrize("command", ["cases", "score --state state", "report --window 1h"])
def test_a_model_without_time_says_so(cli, command, exported):
    assert "Fit it with --time" in cli(f"{command} -o out", exported(), "log.csv", fails=True)


def test_the_top_rows_are_not_all_of_one_flood(cli):
    quiet = burst(1, "u8", terminal=108, app="c", bytes=3_000)
    pd.concat([later(), burst(300), quiet]).to_csv("log.csv", index=False)
    cli("score model.onnx log.csv --top 12 -o top.csv")
    top = pd.read_csv("top.csv")
    assert len(top) == 12
    assert top["score"].is_monotonic_decreasing
    assert 3_000 in top["bytes"].tolist()


def test_inspect_lists_the_signals(cli):
    assert "user with terminal: first\n" in cli("inspect model.onnx")


def test_the_report_draws_a_reading_in_its_band_and_an_absence(cli):
    log = two_days()[two_days()["host"].ne("h5") | (two_days().index < 12)]
    log.assign(load=log["load"] + 4 * of_h2_from(10, log)).to_csv("hosts.csv", index=False)
    monitor().to_onnx("hosts.onnx")
    cli("report hosts.onnx hosts.csv -o report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert re.search(r"<h3>host h2</h3>.*<polygon class='band'.*load, recent mean", page)
    assert re.search(r"<h3>host h5</h3>.* 0 events .*no event for 46 hours", page)


@pytest.mark.filterwarnings("ignore:Most values of column 'order'")
def test_the_report_marks_a_sessions_odd_steps(cli):
    test_sessions.orders(1000, 30, odd=["open", "<b>", "pay"]).to_csv("orders.csv", index=False)
    test_sessions.detector().to_onnx("orders.onnx")
    cli("report orders.onnx orders.csv --window all -o report.html")
    first = (
        Path("report.html")
        .read_text(encoding="utf-8")
        .partition("<h2>Cases")[2]
        .partition("</li>")[0]
    )
    assert "<span class=''>open</span>" in first
    assert "<span class='flagged'>the end</span>" in first
    assert "<b>" not in first
