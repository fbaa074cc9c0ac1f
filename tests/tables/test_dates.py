import re
import warnings
from datetime import date

import numpy as np
import pandas as pd
import pytest

from pyod_context.tables.columns import UNREADABLE, Datetime
from pyod_context.tables.inference import infer_schema
from pyod_context.tables.phrases import show
from pyod_context.tables.schema import Schema

EVENING = pd.Timestamp("2026-01-07 21:10:37")
TIMES = pd.Series(pd.date_range(EVENING, periods=60, freq="19h"))


def fitted(cells, **options):
    frame = pd.DataFrame({"at": cells, "x": 1.5})
    schema = infer_schema(frame, **options)
    return schema["at"], schema.cells(schema.encode(frame), "at")


def alone(column):
    return Schema((column,), (column.name,), is_array=False)


def assert_reads(cells, **options):
    column, seconds = fitted(cells, **options)
    wanted = [time.timestamp() for time in TIMES]
    np.testing.assert_allclose(seconds, wanted, atol=1e-3, rtol=0)
    np.testing.assert_allclose([*map(column.encode_one, cells)], wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "text",
    [
        "2026/01/07 21:10:37",
        "2026.1.7 21:10:37",
        "2026-01-07T21:10:37.000000000+0100",
        "2026-01-07 21:10:37,000",
        "7 Jan 2026 21:10:37",
        "7 January 2026, 9:10:37 PM",
        "07-JAN-26 21:10:37",
        "Jan 7, 2026 9:10:37 pm",
        "Jan 07, 2026 @ 21:10:37.000",
        "07/Jan/2026:21:10:37 -0500",
        "[07/Jan/2026:21:10:37 +0000]",
        "Wed, 07 Jan 2026 21:10:37 GMT",
        "Wed, 7 Jan 2026 21:10:37 +0100 (CET)",
        "Wed Jan  7 21:10:37 2026",
        "[Wed Jan 07 21:10:37.000000 2026]",
        "Jan 7, 2026, 9:10:37\u202fPM",
        "2026-01-07 21:10:37 +0100 CET",
        "2026-01-07 21:10:37 (UTC)",
        "2026-01-07T21:10:37+01:00[Europe/Paris]",
        "Wed Jan 07 21:10:37 UTC 2026",
    ],
)
def test_a_time_with_one_reading_needs_no_format(text):
    assert Datetime("at", None).encode_one(text) == EVENING.timestamp()
    assert fitted([text] * 20)[0].kind == "datetime"


@pytest.mark.parametrize("text", ["07/01/2026", "13/01/26", "31/02/2026", "7 Jan", "1:2", "46023"])
def test_no_reading_is_guessed(text):
    assert Datetime("at", None).encode_one(text) == UNREADABLE
    with pytest.raises(ValueError, match=f"'at'.*'{text}'.*time_format="):
        alone(Datetime("at", None)).encode(pd.DataFrame({"at": [text] * 20}))


@pytest.mark.parametrize(("pattern", "order"), [("%d/%m/%Y %T", "dmy"), ("%m-%d-%Y %T", "mdy")])
def test_one_day_above_twelve_settles_the_whole_column(pattern, order):
    cells = TIMES.dt.strftime(pattern)
    assert_reads(cells)
    with pytest.raises(ValueError, match=r"two readings.*'dmy'.*'mdy'"):
        fitted(cells[:5])
    assert fitted(cells[:5], time_format=order)[0] == fitted(cells)[0]
    in_the_other_order = "01/31/2026" if order == "dmy" else "31/01/2026"
    assert fitted(cells)[0].encode_one(in_the_other_order) == UNREADABLE


SECONDS = (TIMES - pd.Timestamp(0)) // pd.Timedelta("1s")
CLOCKS = {
    "s": SECONDS,
    "ms": SECONDS * 1000,
    "ns": (SECONDS * 10**9).astype(str),
    "%Y%m%d_%H%M%S%z": TIMES.dt.strftime("%Y%m%d_%H%M%SZ"),
    "excel": (TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"),
    f"{date.today().year} %b %d %H:%M:%S": TIMES.dt.strftime("%b %e %T"),
}


@pytest.mark.parametrize("time", [(), ("at",)])
@pytest.mark.parametrize("format", CLOCKS)
def test_a_clock_in_disguise_names_the_format_that_reads_it(format, time):
    frame, hint = (
        pd.DataFrame({"at": CLOCKS[format], "x": 1.5}),
        f"time_format={{'at': '{format}'}}",
    )
    is_refused = time and "%" in format
    with pytest.raises(ValueError, match=hint) if is_refused else pytest.warns(match=hint):
        infer_schema(frame, time=time)
    format_in_2026 = format.replace(str(date.today().year), "2026")
    for given in (format_in_2026, {"at": format_in_2026}):
        assert_reads(CLOCKS[format], time_format=given, time=time)


def test_any_pattern_works_and_iso_stays_readable():
    cells = TIMES.dt.strftime("%Y%m%d-%H:%M:%S")
    with pytest.warns(match="looks like a clock.*strptime"):
        infer_schema(pd.DataFrame({"at": cells, "x": 1.5}))
    assert_reads(cells, time_format="%Y%m%d-%H:%M:%S")
    assert_reads([str(EVENING), *cells[1:]], time_format="%Y%m%d-%H:%M:%S")


@pytest.mark.parametrize(
    ("format", "message"), [("iso", "must be"), ("%b %d", "no year"), ("%Y|%j", "no column")]
)
def test_a_format_that_cannot_work_is_refused(format, message):
    with pytest.raises(ValueError, match=message):
        fitted(TIMES.astype(str).str[:4] + "x", time_format=format)


def test_a_pattern_for_no_named_column_leaves_other_numbers_alone():
    frame = pd.DataFrame({"at": ["0930", "1745"] * 20, "items": [15, 23] * 20})
    assert infer_schema(frame, time_format="%H%M").describe().tolist() == ["datetime", "number"]


def test_salaries_are_no_clock():
    salaries = np.random.default_rng(0).uniform(40_000, 50_000, 200)
    assert infer_schema(pd.DataFrame({"pay": salaries}))["pay"].kind == "number"


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
@pytest.mark.parametrize(
    "text", ["9999-12-31 23:59:59.9999999", "9999-12-31T23:59:59Z", "0001-01-01"]
)
def test_the_ends_of_time_are_read_and_shown(text, zone):
    column = Datetime("at", zone)
    assert abs(column.encode_one(text)) > 6e10
    assert show(text, column).split()[1][:4] in ("9999", "1000", "0001")


@pytest.mark.parametrize(
    ("pattern", "order"), [("%d.%m.%y %T", "dmy"), ("%m/%d/%y %T", "mdy"), ("%y-%m-%d %T", "ymd")]
)
def test_a_short_year_is_read_in_the_order_that_the_hint_offers(pattern, order):
    with pytest.raises(ValueError, match=f"'at': '{order}'"):
        fitted(TIMES.dt.strftime(pattern))
    assert_reads(TIMES.dt.strftime(pattern), time_format=order)


def test_versions_are_no_dates_even_beside_dates():
    frame = pd.DataFrame({"at": "07/01/2026", "version": ["1.2.10", "1.3.11"] * 30})
    assert infer_schema(frame, time_format="dmy").describe().tolist() == ["datetime", "category"]


@pytest.mark.parametrize("dtype", [int, float, str])
@pytest.mark.parametrize(("given", "true"), [("ms", "s"), ("s", "ms"), ("excel", "ns")])
def test_unix_time_in_another_unit_is_refused(given, true, dtype):
    cells = CLOCKS[true].astype(int).astype(dtype)
    with pytest.raises(ValueError, match=f"'at': '{true}'"):
        alone(Datetime("at", "UTC", given)).encode(pd.DataFrame({"at": cells}))
    with pytest.raises(ValueError, match=f"'at': '{true}'"):
        fitted(cells, time_format={"at": given})


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (TIMES.dt.strftime("%Y%m%d").astype(int), "2026-01-07"),
        (TIMES.dt.strftime("%Y%m%d%H%M%S").astype(int), EVENING),
        (TIMES.dt.strftime("%H:%M"), "1970-01-01 21:10"),
        (TIMES.dt.strftime("%b %e %T.250"), f"{date.today().year}-01-07 21:10:37.25"),
    ],
)
def test_the_hinted_pattern_reads_the_column(cells, first):
    with pytest.warns(match="looks like a clock") as caught:
        infer_schema(pd.DataFrame({"at": cells, "x": 1.5}))
    hinted = re.search("{'at': '(.*)'}", str(caught[0].message))[1]
    assert fitted(cells, time_format=hinted)[1][0] == pd.Timestamp(first).timestamp()


def test_times_of_day_and_durations_are_told_apart():
    column, seconds = fitted(["8:07 AM", "9:30:05 pm", "7:00:00"] * 20)
    assert (column.kind, *seconds[:3]) == ("datetime", 29_220, 77_405, 25_200)
    column, seconds = fitted(["0:02:41", "00:00:07.5", "1 day, 2:00:00"] * 20)
    assert (column.kind, *seconds[:3]) == ("number", 161, 7.5, 93_600)
    assert fitted([f"0:{minutes:02}:00" for minutes in range(40)])[0].kind == "number"
    assert fitted(["00:05:00", "00:05:00", "14:00:00"] * 20)[0].kind == "datetime"
    with pytest.raises(ValueError, match="'10:30:00' is not one"):
        alone(fitted(["1.5"] * 20)[0]).encode_record({"at": "10:30:00"})
    assert fitted(["08:00:00"] * 20, numeric="at")[1][0] == 28_800


def test_text_from_one_zone_reads_other_zones_as_its_datetimes_do():
    local = TIMES.dt.tz_localize("America/New_York")
    (text, seconds), typed = fitted(local.astype(str)), fitted(local)[0]
    for other in (local.dt.tz_convert("UTC"), local.dt.tz_convert("Asia/Tokyo").astype(str)):
        assert text.encode(other).tolist() == typed.encode(other).tolist() == seconds.tolist()
    assert text.encode_one("2026-07-06T09:00-04:00") % 86_400 == 9 * 3_600
    everywhere, _ = fitted(["2026-01-05T09:00+09:00", "2026-01-05T09:00-05:00"] * 10)
    assert everywhere.encode_one("2026-01-05T09:00+02:00") % 86_400 == 9 * 3_600


def test_utc_an_hour_from_training_may_be_a_change_of_clocks_and_is_pointed_out():
    paris, _ = fitted(["2026-01-05T09:00+01:00"] * 20)
    with pytest.warns(match="times in UTC, an hour from"):
        assert paris.encode_one("2026-01-06T08:00Z") % 86_400 == 8 * 3_600
    london, _ = fitted(["2026-01-05T09:00+00:00"] * 10 + ["2026-07-05T09:00+01:00"] * 10)
    with warnings.catch_warnings(action="error"):
        assert london.encode_one("2026-12-06T09:00+00:00") % 86_400 == 9 * 3_600
