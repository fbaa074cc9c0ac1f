"""Timestamps that are parsed by the column, against Python's own parser."""

from datetime import datetime
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from pyod_context.tables import dates
from pyod_context.tables.columns import UNREADABLE
from pyod_context.tables.time_formats import as_datetime

TIMES = pd.Series(pd.date_range("2026-01-13", periods=200, freq="4001s"))
SHAPES = [
    *("%Y-%m-%d", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M:%S+01:00"),
    *("%Y/%m/%d %H:%M:%S", "%d/%b/%Y:%H:%M:%S -0700", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %H:%M:%S"),
    *("%d.%m.%Y %H:%M:%S.%f", "%a, %d %b %Y %H:%M:%S +0530", "%B %d, %Y %H:%M:%S"),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_column_takes_no_call_for_each_cell(shape, monkeypatch):
    cells = TIMES.dt.strftime(shape)
    column, read, calls = as_datetime("at", cells), dates.as_time, []
    monkeypatch.setattr(dates, "as_time", lambda *given: calls.append(given) or read(*given))
    wanted = [(datetime.strptime(c, shape) - datetime(1970, 1, 1)).total_seconds() for c in cells]
    assert column.encode(cells).tolist() == wanted
    assert len(calls) <= 1


def test_each_distinct_day_is_parsed_once():
    cells = TIMES.dt.strftime("%d %b %Y %H:%M:%S")
    column = as_datetime("at", cells)
    with mock.patch.object(dates, "_parse_text", wraps=dates._parse_text) as parse:
        column.encode(cells)
    assert parse.call_count == TIMES.dt.day.nunique()


def test_odd_cells_among_them_are_read_as_they_are_alone():
    cells = TIMES.dt.strftime("%Y-%m-%dT%H:%M:%SZ").copy()
    cells[:5] = None, "", "2026-01-13T23:59:60Z", "13 Jan 2026", "2026-01-13T01:00:00+05:30"
    cells[8:11] = "13 Jan 2026 12:30:00 AM", "9999-12-31 23:59:59", "13 Jan 12:14:30:00"
    column = as_datetime("at", cells)
    np.testing.assert_array_equal(column.encode(cells), [*map(column.encode_one, cells)])
    cells[7] = "2026-02-30T00:00:00Z"
    assert np.flatnonzero(column.encode(cells) == UNREADABLE).tolist() == [7]


@pytest.mark.parametrize(
    ("text", "format", "wanted"),
    [
        ("20260107T101500+0100", None, "2026-01-07 10:15+01:00"),
        ("2026-01-07T10", None, "2026-01-07 10:00"),
        ("2016-12-31T23:59:60Z", None, "2016-12-31 23:59:59Z"),
        ("06/01/14 00", "dmy", "2014-01-06 00:00"),
    ],
)
def test_rarer_shapes(text, format, wanted):
    assert dates.as_time(text, format) == pd.Timestamp(wanted)
    assert as_datetime("at", pd.Series([text] * 60), format).read(text) == pd.Timestamp(wanted)


def test_a_pattern_is_not_bent_to_fit():
    with pytest.raises(ValueError, match="01/13/2026"):
        as_datetime("at", pd.Series(["07/01/2026"]), "%d/%m/%Y").read("01/13/2026")


def test_january_follows_december_where_one_year_is_given():
    cells = pd.Series(["Dec 30 23:00:00", "Dec 31 23:00:00", "Jan  1 00:00:00"])
    column = as_datetime("at", cells, "2025 %b %d %H:%M:%S")
    assert np.diff(column.encode(cells)).tolist() == [86_400, 3_600]
    assert column.read("Feb  1 00:00:00") == pd.Timestamp("2026-02-01")
