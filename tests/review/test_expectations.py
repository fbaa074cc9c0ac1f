from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.review.expectations import Expectation
from pyod_context.tables.inference import infer_schema


def expected(frame, name, context, within=None):
    schema = infer_schema(frame, context=context)
    rows = schema.encode(schema.select(frame))
    expectation = replace(Expectation.fit(schema, rows, name, context), within=within)
    words, is_own = expectation.expected(schema, rows)
    return list(zip(words, is_own, strict=True))


def test_a_number_is_its_middle_eighty_percent_and_a_small_group_gives_nothing_away():
    amounts = [*np.arange(0.0, 101, 10), 5000.5, 5000.5]
    words = expected(pd.DataFrame({"user": ["a"] * 11 + ["b"] * 2, "x": amounts}), "x", ("user",))
    assert words[0] == ("10 to 90", True)
    assert words[-1] == ("12 to 4,020", False)


def test_a_category_is_its_commonest_values():
    frame = pd.DataFrame({"user": "a", "x": ["DE"] * 6 + ["FR"] * 3 + ["IT"]})
    assert expected(frame, "x", ("user",))[0] == ("DE, FR", True)


def test_a_time_is_its_hours_and_days():
    mondays = pd.date_range("2026-01-05 09:30", periods=10, freq="7D")
    assert expected(pd.DataFrame({"t": mondays}), "t", ())[0] == ("09:00 to 10:00 on Mon", False)


def test_the_context_column_that_narrows_most_describes():
    frame = pd.DataFrame({"day": ["x", "x", "y", "y"] * 10, "shop": ["a", "b"] * 20})
    frame["price"] = frame["shop"].map({"a": 1.5, "b": 9.5})
    assert expected(frame, "price", ("day", "shop"))[:2] == [("1.5", True), ("9.5", True)]


def test_a_night_shift_spans_midnight():
    nights = pd.date_range("2026-01-05 22:30", periods=70, freq="D") + pd.to_timedelta(
        np.arange(70) % 4, unit="h"
    )
    assert expected(pd.DataFrame({"t": nights}), "t", ())[0] == ("22:00 to 02:00", False)


def test_a_cell_within_the_usual_gets_other_words():
    frame = pd.DataFrame({"user": "a", "x": np.arange(0.0, 101, 10)})
    words = [words for words, _ in expected(frame, "x", ("user",), within="within")]
    assert words == ["10 to 90", *["within"] * 9, "10 to 90"]
