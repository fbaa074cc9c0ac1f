from datetime import date, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from pyod_context.tables.frames import as_frame
from pyod_context.tables.inference import MAX_COLUMNS, infer_schema

N = 120


def read(values, **options):
    """The kind of a column that repeats `values`, and its first cells encoded."""
    cells = values if isinstance(values, pd.Series) else pd.Series(values * N, dtype=object)[:N]
    frame = pd.DataFrame({"x": cells, "other": np.linspace(0, 1, len(cells))})
    schema = infer_schema(frame, **options)
    return schema["x"].kind, schema.cells(schema.encode(schema.select(frame)), "x")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1.5, 2, None], "number"),
        (["1.5", " 2 ", "NA", ""], "number"),
        ([Decimal("1.5"), Decimal(2)], "number"),
        (pd.Series(pd.to_timedelta([1, 2] * 60, unit="h")), "number"),
        (["-", "-", "0.25"], "number"),
        (["\u22121.5", "2"], "number"),
        (["P0D", "P-1DT2H41M44S"], "number"),
        (["a", "b"], "category"),
        (["+", "-"], "category"),
        (["-"] * 20 + ["1001", "1002", "bob"], "category"),
        (["10.15.100", "11.20.101"], "category"),
        (["TLS 1.10", "ICD 250.00"], "category"),
        (["P1D", "P7D", "P1M"], "category"),
        (["1:10", "1:20"], "category"),
        ([f"A{i:02}.11" for i in range(40)], "category"),
        ([True, False, None], "category"),
        (["NA", "None", "nan"], "category"),
        (["007", "12"], "category"),
        (["3G", "4G", "5G"], "category"),
        ([f"10.0.{i}.1" for i in range(40)], "category"),
        (pd.Series([1, 2] * 60, dtype="category"), "category"),
        ([None], "category"),
        (["2026-03-01T10:00:00", "2026-03-02 11:30", ""], "datetime"),
        ([date(2026, 3, 1)], "datetime"),
        ([time(9, 30)], "datetime"),
        (pd.Series(pd.period_range("2026", periods=N, freq="D")), "datetime"),
    ],
)
def test_values_decide_the_kind(values, kind):
    assert read(values)[0] == kind


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([7, 8, 9], "category"),
        ([7.0, 8.0, None], "category"),
        (["7", "8", "A9"], "category"),
        ([7.5, 8.25], "number"),
        (list(range(N)), "number"),
    ],
)
def test_a_named_context_of_whole_numbers_that_repeat_is_a_category(values, kind):
    assert read(values, context=("x",))[0] == kind


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (["1,5", "2,5"], "1,5"),
        (["1,234", "2,500"], "1,234"),
        ([f"{i} kg" for i in range(60)], "0 kg"),
        (["01/02/2026", "03/02/2026"], "01/02/2026"),
    ],
)
def test_an_ambiguous_column_is_refused_and_can_be_declared(values, shown):
    with pytest.raises(ValueError, match=rf"'x'.*'{shown}'.*categorical=\['x'\]"):
        read(values)
    assert read(values, categorical="x")[0] == "category"


@pytest.mark.parametrize(
    "ids",
    [
        [f"t{i}" for i in range(N)],
        range(5, 1000 * N, 1000),
        np.random.default_rng(0).permutation(N),
    ],
)
def test_row_ids_are_left_out_with_one_warning(ids):
    frame = pd.DataFrame({"id": ids, "note": [f"text {i}" for i in range(N)], "x": 1.5})
    with pytest.warns(UserWarning, match="'id', 'note'.*categorical=") as caught:
        assert list(infer_schema(frame).describe()) == ["left out", "left out", "number"]
    assert len(caught) == 1
    assert infer_schema(frame, categorical="id", ignore="note")["id"].kind == "category"


def test_large_whole_amounts_that_happen_not_to_repeat_are_kept():
    assert read(pd.Series(np.random.default_rng(0).integers(10**9, size=N)))[0] == "number"


def test_times_are_read_on_the_training_wall_clock():
    berlin = pd.Series(pd.to_datetime(["2026-07-01 12:00"] * N)).dt.tz_localize("Europe/Berlin")
    column = infer_schema(pd.DataFrame({"t": berlin}))["t"]
    noon = pd.Timestamp("2026-07-01 12:00").timestamp()
    for cells in (berlin, berlin.dt.tz_convert("Asia/Tokyo"), berlin.dt.tz_localize(None)):
        assert column.encode(cells)[0] == noon
    assert column.encode_one("2026-07-01T10:00:00Z") == noon
    with pytest.raises(ValueError, match="two readings"):
        infer_schema(pd.DataFrame({"t": berlin})).encode_record({"t": "07/01/2026"})


@pytest.mark.parametrize(
    ("trained", "spellings"),
    [
        (7, [7.0, "7", "7.0", np.int8(7), " 7"]),
        (True, ["True", "TRUE", np.True_, 1]),
        ("7.0", [7]),
        (str(10**30), [Decimal(10**30)]),
        (0.65, [np.float32(0.65)]),
        (pd.Timestamp("2026-03-01"), [date(2026, 3, 1)]),
    ],
)
def test_one_value_in_other_spellings_has_one_code(trained, spellings):
    column = infer_schema(pd.DataFrame({"x": [trained] * N}), categorical="x")["x"]
    assert [column.encode_one(value) for value in spellings] == [1] * len(spellings)
    assert column.encode_one("007") == 0


def test_limits_and_conflicts_are_refused():
    with pytest.raises(ValueError, match="limit is 2,000"):
        infer_schema(pd.DataFrame(np.ones((3, MAX_COLUMNS + 1))))
    with pytest.raises(ValueError, match="both categorical and numeric"):
        read([1], categorical="x", numeric="x")
    with pytest.raises(ValueError, match="'x' holds lists"):
        read([[1, 2]])


def test_text_with_local_offsets_keeps_its_clock_through_daylight_saving():
    _, seconds = read(["2026-01-05T09:00+01:00", "2026-07-06T09:00+02:00"])
    assert set(seconds % 86_400) == {9 * 3_600}


def test_true_and_false_are_one_and_zero_among_numbers():
    column = infer_schema(pd.DataFrame({"x": [0, 1] * 60}))["x"]
    assert column.encode(pd.Series(["True", "FALSE"])).tolist() == [1, 0]


RNG = np.random.default_rng(0)
POPULAR = RNG.permutation(3_000)[RNG.zipf(1.2, 20_000) % 3_000]


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("terminal", RNG.integers(10_000, size=20_000)),
        ("terminal", RNG.integers(70_000, 70_400, 2_000).astype(str)),
        ("merchant", np.where(RNG.random(20_000) < 0.05, -1, POPULAR)),
        ("store_id", RNG.geometric(0.1, 2_000)),
        ("shopID", RNG.geometric(0.1, 2_000)),
        ("id.resp_p", RNG.choice([22, 53, 80, 443], 2_000)),
        ("pan", RNG.choice(RNG.integers(4 * 10**15, 6 * 10**15, 40), 2_000).astype(str)),
        ("caller", RNG.choice([f"+141555501{n:02}" for n in range(40)], 2_000)),
        ("merchant", 1234567890123456789 + RNG.integers(40, size=2_000)),
    ],
)
def test_whole_numbers_that_look_like_identifiers_are_categories_with_one_warning(name, ids):
    frame = pd.DataFrame({name: ids, "x": 1.5})
    with pytest.warns(UserWarning, match=f"identifiers.*'{name}'.*categorical=") as caught:
        guessed = infer_schema(frame)
    assert len(caught) == 1
    assert guessed == infer_schema(frame, categorical=name)
    assert infer_schema(frame, numeric=name)[name].kind == "number"
    assert infer_schema(frame.set_axis([0, 1], axis=1))[0].kind == "number"


@pytest.mark.parametrize("ids", [RNG.integers(10**12, size=2_000), np.arange(2_000) // 5])
def test_identifiers_that_will_not_recur_are_left_out(ids):
    log = pd.DataFrame({"session": ids, "at": pd.date_range("2026", periods=2_000, freq="min")})
    with pytest.warns(UserWarning, match="Left out.*'session'.*categorical="):
        assert infer_schema(log).describe()["session"] == "left out"


@pytest.mark.parametrize("n_rows", [300, 1_000, 5_000, 100_000])
def test_measurements_in_whole_numbers_stay_numbers(n_rows):
    rng = np.random.default_rng(0)
    columns = {f"bell {sd}": rng.normal(0, sd, n_rows) for sd in (30, 100, 300, 3_000)}
    columns |= {f"cents {sd}": rng.lognormal(7, sd, n_rows) for sd in (0.1, 0.3, 1)}
    columns |= {"paid": rng.exponential(200, n_rows), "age": rng.uniform(18, 90, n_rows)}
    columns |= {f"bytes {size}": rng.normal(size, size / 12, n_rows) for size in (6e9, 3e13)}
    columns |= {"payments_per_card": rng.poisson(5, n_rows)}
    assert set(infer_schema(pd.DataFrame(columns).round()).describe()) == {"number"}


def test_durations_as_text_are_no_identifiers():
    durations = pd.Series(pd.to_timedelta(RNG.permutation(10**5)[:400], "s"))
    assert read(durations.astype(str))[1].tolist() == durations.dt.total_seconds().tolist()


def test_spaces_around_a_value_make_no_other():
    assert read(["FR ", "DE", "FR"])[1][:3].tolist() == [2, 1, 2]


@pytest.mark.parametrize(
    ("known", "changed"), [("02134", "2134"), ("FR", "FR\u200b"), ("@a", "'@a")]
)
def test_what_a_spreadsheet_has_changed_gets_a_warning(known, changed):
    schema = infer_schema(pd.DataFrame({"x": [known, "other"] * 10}))
    with pytest.warns(match=f"for '{known}'"):
        schema.encode_record({"x": changed})


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="It is new in NumPy 2.")
def test_an_array_of_numpys_own_strings():
    frame = as_frame(np.array([["a", "1.5"], ["b", "2"]] * 10, np.dtypes.StringDType()))
    assert infer_schema(frame).describe().tolist() == ["category", "number"]


@pytest.mark.parametrize("name", ["dstport", "accountId", "status", "id.resp_p", "sc-status"])
def test_ports_accounts_and_statuses_are_names(name):
    frame = pd.DataFrame({name: [443, 445, 80, 443] * 20, "x": 1.5})
    with pytest.warns(UserWarning, match="Read as identifiers"):
        assert infer_schema(frame)[name].kind == "category"


@pytest.mark.parametrize(("name", "other"), [("version", "1.2"), ("client", "1.1")])
def test_versions_are_text(name, other):
    frame = pd.DataFrame({name: ["1.10", other, "1.9"] * 20, "x": 1.5})
    assert "1.10" in infer_schema(frame)[name].vocabulary


def test_steps_that_only_rise_are_pointed_out():
    frame = pd.DataFrame({"time": np.arange(300) // 3, "x": 1.5})
    with pytest.warns(UserWarning, match="'time' only rises.*time="):
        infer_schema(frame)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_format_is_judged_by_the_whole_column_and_not_by_a_block(threads):
    schema = infer_schema(pd.DataFrame({"x": np.linspace(0.5, 9.5, 50)}))

    def encode(cells):
        frame = schema.select(pd.DataFrame({"x": cells}))
        blocks = schema.map_blocks(
            lambda _, rows: rows.numbers, frame, threads=threads, max_rows=10
        )
        return np.vstack([*blocks])

    assert np.isfinite(encode(["1.5"] * 30 + ["1,5"])).sum() == 30
    with pytest.raises(ValueError, match="Row 19: Column 'x' holds numbers"):
        encode(["1.5"] * 19 + ["1,5"] * 12)


def test_new_ids_get_a_warning_only_where_training_saw_few():
    def encode(past):
        schema = infer_schema(pd.DataFrame({"who": past, "x": 1.5}), context=("who",))
        new = schema.select(pd.DataFrame({"who": [f"n{n}" for n in range(50)], "x": 1.5}))
        list(schema.map_blocks(lambda _, rows: rows.codes, new))

    encode([f"s{n // 3}" for n in range(300)])
    with pytest.warns(UserWarning, match="Most values of column 'who'"):
        encode([f"s{n % 9}" for n in range(300)])
