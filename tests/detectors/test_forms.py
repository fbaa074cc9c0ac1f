"""One table in the many forms that Python gives it."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pyod.models.lof import LOF
from scipy import sparse

from pyod_context import CADI, ContextWrapper
from tests.support import MAKERS, assert_parity, fitted, history, make, numbers, today


def small(context=None, **parameters):
    return CADI(context=context, n_estimators=5, random_state=0, **parameters)


def test_names_that_are_tuples_work_everywhere(serve):
    rows = history().groupby(["user", "shop"], observed=True).agg({"amount": ["mean", "max"]})
    rows = rows.reset_index()
    detector = small(("user", ""), direction={("amount", "max"): "high"}).fit(rows)
    served, scores = serve(detector), detector.decision_function(rows)
    scored = served.score_record(rows.iloc[0].to_dict())
    assert_parity([scored.score, *served.decision_function(rows)], [scores[0], *scores])
    assert scored.reasons()["column"].tolist() == detector.reasons(rows[:1])["column"].tolist()


def test_an_index_is_said_to_be_one():
    for work in (small("user").fit, fitted("CADI").decision_function):
        with pytest.raises(ValueError, match=r"'user' is the index.*reset_index"):
            work(history().set_index("user"))
    with pytest.raises(ValueError, match="The columns are user, "):
        small("zzz").fit(history())


ROWS = numbers().round(1)
MASK = np.arange(ROWS.size).reshape(ROWS.shape) % 7 == 0
FIELDS = [(f"f{place}", ">f8") for place in range(4)]


@pytest.mark.parametrize(
    ("form", "meaning"),
    [
        (np.ma.array(ROWS, mask=MASK), np.where(MASK, np.nan, ROWS)),
        (np.ma.array(ROWS.astype(int), mask=MASK), np.where(MASK, np.nan, ROWS.astype(int))),
        (np.ma.array(ROWS.astype(str), mask=MASK), np.where(MASK, np.nan, ROWS)),
        (list(np.ma.array(ROWS, mask=MASK)), np.where(MASK, np.nan, ROWS)),
        (ROWS.astype(">f8"), ROWS),
        (ROWS.astype(np.longdouble), ROWS),
        (ROWS.astype("S8"), ROWS),
        (sparse.csr_matrix(ROWS), ROWS),
        (sparse.coo_array(ROWS), ROWS),
    ],
)
def test_an_array_means_what_numpy_means(form, meaning):
    detector = small().fit(meaning)
    assert_parity(detector.decision_function(form), detector.decision_function(meaning))
    assert_parity(small().fit(form).decision_scores_, detector.decision_scores_)


def test_a_masked_record_array_has_gaps():
    records = np.ma.array([*map(tuple, ROWS)], FIELDS, mask=[*map(tuple, MASK)])
    frame = pd.DataFrame(np.where(MASK, np.nan, ROWS)).add_prefix("f")
    assert_parity(small().fit(records).decision_scores_, small().fit(frame).decision_scores_)


@pytest.mark.parametrize("form", ["192.168.100.{}", "010.001.002.{}", "555-123-4{}", "1.2.{}"])
@pytest.mark.parametrize("context", ["source", None])
def test_digits_with_punctuation_are_names(form, context):
    rows = pd.DataFrame(
        {"source": [form.format(100 + n % 30) for n in range(300)], "x": ROWS[:, 0]}
    )
    assert small(context).fit(rows).columns_["source"] == "category"


def test_a_telephone_number_is_a_context():
    rows = pd.DataFrame({"caller": [f"555 123 45{n % 9}" for n in range(300)], "x": ROWS[:, 0]})
    assert small("caller").fit(rows).columns_["caller"] == "category"


def test_another_letter_case_is_pointed_out(serve):
    rows = today()[:1].assign(country=today()["country"].iloc[0].lower())
    served, both = serve(fitted("CADI")), f"'{rows['country'].iloc[0]}' for '[A-Z]+'"
    with pytest.warns(match=both):
        fitted("CADI").predict(rows)
    with pytest.warns(match=both):
        served.score_record(rows.iloc[0].to_dict())
    with pytest.warns(match="differ only in case"):
        small("user").fit(pd.concat([history(), rows]))


@pytest.mark.parametrize("blank", [None, "", " "])
def test_an_empty_context_is_never_passed_over(blank):
    with pytest.warns(match="context 'user' is empty"):
        fitted("CADI").predict(today().assign(user=blank))
    with pytest.raises(ValueError, match="'user' is empty"):
        small("user").fit(history().assign(user=blank))


def test_an_error_names_the_rows_label():
    rows = today().astype({"amount": object}).set_axis(np.arange(len(today())) + 1000)
    rows.loc[1007, "amount"] = "2,026"
    with pytest.raises(ValueError, match=r"Row 1007: Column 'amount'.*'2,026'"):
        fitted("CADI").predict(rows)


def test_what_polars_writes_scores_as_it_did_in_memory():
    times = history()["time"]
    frame = pl.from_pandas(
        pd.DataFrame({"at": times.dt.tz_localize("Europe/Berlin"), "day": times.dt.floor("7D")})
    ).with_columns(clock=pl.col("at").dt.time(), date=pl.col("at").dt.date(), big=pl.lit(True))
    detector = make("CWAE", None, categorical="day").fit(frame)
    text = pd.read_csv(io.StringIO(frame.write_csv()), dtype=str)
    assert_parity(detector.decision_function(text), detector.decision_function(frame))


@pytest.mark.parametrize("name", [*MAKERS, "LOF"])
def test_the_commonest_fee_is_never_flagged(name):
    """Each threshold rests on twelve rows, so the rate is judged over five tables."""
    rates = [share_of_fees_flagged(name, seed) for seed in range(5)]
    assert min(rates) > 0.002
    assert 0.01 < np.mean(rates) < 0.04


def share_of_fees_flagged(name, seed):
    rng = np.random.default_rng(seed)
    # The other fees have a tail. Uniform ones would all be equally odd, and a tie is not flagged.
    fees = np.where(rng.random(3600) < 0.9, 5.0, rng.exponential(10, 3600).round(2))
    rows = pd.DataFrame({"user": rng.choice(list("abcd"), 3600), "fee": fees})
    options = {"contamination": 0.02, "random_state": seed}
    detector = ContextWrapper(LOF(), context="user") if name == "LOF" else make(name)
    labels = detector.set_params(**options).fit(rows[:600]).predict(rows[600:])
    assert not labels[fees[600:] == 5].any()
    return labels.mean()
