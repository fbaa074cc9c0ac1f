"""A reason never contradicts itself. These tests read its words as a person would."""

import re

import pandas as pd
from hypothesis import Phase, given, settings

from pyod_context import OnnxDetector
from pyod_context.tables.sampling import sample_values
from tests.detectors.test_properties import tables
from tests.support import make


def seems_usual(value, expected):
    if pd.isna(value):
        return "missing" in expected.split(", ")
    if isinstance(value, int | float) and re.fullmatch(r"[-+\d.,e]+( to [-+\d.,e]+)?", expected):
        ends = [float(end.replace(",", "")) for end in expected.split(" to ")]
        return ends[0] <= value <= ends[-1]
    if found := re.fullmatch(r"(\d\d):00 to (\d\d):00(?: on (.*))?", expected):
        start, end, days = int(found[1]), int(found[2]), found[3]
        hours = range(start, end) if start < end else [*range(start, 24), *range(end)]
        return value.hour in hours and (not days or f"{value:%a}" in days)
    return str(value) in expected.split(", ")


def test_the_reader():
    assert seems_usual(195.3, "123 to 501")
    assert seems_usual(0, "0.0 to 1.0")
    assert seems_usual("FR", "DE, FR")
    assert seems_usual(pd.Timestamp("2026-01-05 01:30"), "22:00 to 02:00 on Mon")
    assert not seems_usual(1_950.3, "123 to 1,501")


@settings(max_examples=60, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(case=tables())
def test_no_value_lies_within_what_is_said_to_be_expected(case):
    train, rows, _ = case
    context = train.columns[0] if sample_values(train.iloc[:, 0]) else None
    reasons = make("CADI", context, n_estimators=2).fit(train).reasons(pd.concat([train, rows]), 5)
    assert [r for r in reasons.itertuples() if seems_usual(r.value, r.expected)] == []


def test_a_clock_as_context_is_named_by_the_time_of_day_that_it_stands_for(tmp_path):
    times = pd.date_range("2026-01-05", periods=720, freq="h")
    rows = pd.DataFrame({"at": times, "load": 10.0 + 90 * (times.hour >= 12)})
    make("CADI", "at", n_estimators=2).fit(rows).to_onnx(path := tmp_path / "model.onnx")
    night = pd.DataFrame({"at": [pd.Timestamp("2026-02-10 03:20")], "load": [100.0]})
    review = OnnxDetector(path, "cpu").reviewer.review(night)
    assert review.phrases(1) == [["load 100; usual for at near 03:20: 10"]]
