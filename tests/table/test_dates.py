from datetime import date

import numpy as np
import pandas as pd
import pytest

from pyod_context.table.columns import Datetime
from pyod_context.table.inference import infer_schema
from pyod_context.table.phrases import show

EVENING = pd.Timestamp("2026-01-07 21:10:37")
TIMES = pd.Series(pd.date_range(EVENING, periods=60, freq="19h"))


def fitted(cells, **options):
    frame = pd.DataFrame({"at": cells, "x": 1.5})
    column = infer_schema(frame, **options)["at"]
    return column, column.encode(frame["at"])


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
        "07/Jan/2026:21:10:37 -0500",
        "[07/Jan/2026:21:10:37 +0000]",
        "Wed, 07 Jan 2026 21:10:37 GMT",
        "Wed, 7 Jan 2026 21:10:37 +0100 (CET)",
        "Wed Jan  7 21:10:37 2026",
        "Wed Jan 07 21:10:37 UTC 2026",
    ],
)
def test_a_time_with_one_reading_needs_no_format(text):
    assert Datetime("at", None).encode_one(text) == EVENING.timestamp()
    assert fitted([text] * 20)[0].kind == "datetime"


@pytest.mark.parametrize("text", ["07/01/2026", "13/01/26", "31/02/2026", "7 Jan", "1:2", "46023"])
def test_no_reading_is_guessed(text):
    with pytest.raises(ValueError, match=f"'at'.*'{text}'.*time_format="):
        Datetime("at", None).encode_one(text)


@pytest.mark.parametrize(("pattern", "order"), [("%d/%m/%Y %T", "dmy"), ("%m-%d-%Y %T", "mdy")])
def test_one_day_above_twelve_settles_the_whole_column(pattern, order):
    cells = TIMES.dt.strftime(pattern)
    assert_reads(cells)
    with pytest.raises(ValueError, match=r"two readings.*'dmy'.*'mdy'"):
        fitted(cells[:5])
    assert fitted(cells[:5], time_format=order)[0] == fitted(cells)[0]
    with pytest.raises(ValueError, match="Row 60: Column 'at'"):
        fitted([*cells, "01/31/2026" if order == "dmy" else "31/01/2026"], time_format=order)


SECONDS = (TIMES - pd.Timestamp(0)) // pd.Timedelta("1s")
CLOCKS = {
    "s": SECONDS,
    "ms": SECONDS * 1000,
    "ns": (SECONDS * 10**9).astype(str),
    "%Y%m%dT%H%M%S%z": TIMES.dt.strftime("%Y%m%dT%H%M%SZ"),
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
