"""Tables as users bring them, for every detector, fitted and served."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from pyod_context import OnnxDetector
from tests.support import (
    CONTEXTUAL,
    MAKERS,
    NEURAL,
    assert_parity,
    fitted,
    history,
    make,
    numbers,
    today,
)

FORMS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda frame: frame.astype(object),
    "text": lambda frame: frame.astype(str),
    "category": lambda frame: frame.astype(dict.fromkeys(["user", "shop", "online"], "category")),
    "float": lambda frame: frame.astype({"items": float}),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "records": lambda frame: frame.to_dict("records"),
    "array": lambda frame: frame.to_numpy(),
    "lists": lambda frame: frame.to_numpy().tolist(),
}


@pytest.fixture(params=MAKERS)
def name(request):
    return request.param


@pytest.fixture(params=["fitted", "served"])
def scorer(request, name, exported):
    return fitted(name) if request.param == "fitted" else OnnxDetector(exported(name), "cpu")


def test_any_form_scores_the_same(scorer):
    rows = today()
    wanted = scorer.decision_function(rows)
    pd.testing.assert_frame_equal(rows, today())
    for form, convert in FORMS.items():
        assert (scorer.decision_function(convert(rows)) == wanted).all(), form
    assert (
        scorer.decision_function(rows.iloc[:, ::-1].assign(extra=[[1]] * len(rows))) == wanted
    ).all()


@pytest.mark.parametrize("form", FORMS)
def test_any_form_fits_the_same(form):
    detector = make("CWAE", 0).fit(FORMS[form](history()))
    assert (detector.decision_function(today()) == fitted("CWAE").decision_function(today())).all()


def test_wrong_columns_are_named(scorer):
    with pytest.raises(ValueError, match=r"'amount' is missing.*'Amount '"):
        scorer.decision_function(today().rename(columns={"amount": "Amount "}))
    with pytest.raises(ValueError, match="'shop' is used more than once"):
        scorer.decision_function(today().rename(columns={"channel": "shop"}))
    with pytest.raises(ValueError, match=r"3 features.*10 features"):
        scorer.decision_function(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"'amount'.*'1,5'.*categorical="):
        scorer.decision_function(today().assign(amount="1,5"))


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_an_unknown_or_all_consuming_context_is_refused(name):
    with pytest.raises(ValueError, match=r"no column 'usr'.*'user'"):
        make(name, "usr").fit(history())
    with pytest.raises(ValueError, match="No column is left to score"):
        make(name, list(history())).fit(history())


def test_every_kind_of_missing_is_one_finite_score(scorer):
    for column in today():
        rows = today().iloc[[0] * 5].astype(object)
        rows[column] = pd.array([np.nan, None, pd.NA, "", pd.NaT], object)
        scores = scorer.decision_function(rows)
        assert np.isfinite(scores).all()
        assert np.ptp(scores) < 1e-5


def test_the_text_na_is_a_category(name):
    frame = history().assign(country=np.resize(["NA", "None", "nan"], 800))
    cells = make(name).fit(frame).explain(frame[:2].assign(country=["NA", None]))["country"]
    assert cells.iloc[1] > cells.iloc[0]


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e300])
def test_extreme_numbers(scorer, name, value):
    scores = scorer.decision_function(today().assign(amount=value))
    assert np.isfinite(scores).all()
    if name in NEURAL:
        assert (scores > scorer.threshold_).all()


def test_an_unseen_category_and_a_changed_constant_stand_out(scorer, name):
    rows = today()[:15]
    usual = scorer.decision_function(rows).mean()
    assert scorer.decision_function(rows.assign(country="XX")).mean() > usual
    for change in ({"currency": "USD"}, {"fee": 1.6}):
        assert (scorer.explain(rows.assign(**change)).idxmax(axis=1) == next(iter(change))).all()
        assert scorer.decision_function(rows.assign(**change)).mean() > usual


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_an_unknown_context_is_no_anomaly(name):
    with pytest.warns(UserWarning, match="is empty"):
        missing = fitted(name).decision_function(today().assign(user=None))
    with pytest.warns(UserWarning, match="'user'"):
        assert (fitted(name).decision_function(today().assign(user="new")) == missing).all()
    assert np.mean(missing > fitted(name).threshold_) < 0.25


def test_a_mostly_unseen_column_warns_once(scorer):
    with pytest.warns(UserWarning, match=r"'country'.*such as '[a-z]{2}'") as caught:
        scorer.predict(today().assign(country=today()["country"].str.lower()))
    assert len(caught) == 1


def test_next_week_is_not_anomalous(scorer):
    later = today().assign(time=today()["time"] + pd.Timedelta(weeks=52))
    assert (scorer.decision_function(later) == scorer.decision_function(today())).all()


def test_no_rows(scorer):
    for nothing in (today()[:0], [], np.empty((0, 10))):
        assert scorer.decision_function(nothing).shape == scorer.predict(nothing).shape == (0,)
    assert scorer.explain(today()[:0]).empty
    assert scorer.reasons(today()[:0]).empty


@pytest.mark.parametrize(
    "dress", [lambda x: 1.7e9 + x, lambda x: np.exp(2 * x)], ids=["offset", "tails"]
)
def test_offsets_and_heavy_tails(name, dress, serve):
    train, test = numbers(600, 3), numbers(120, 3, seed=1)
    test[:20] += 4
    detector = make(name, None).fit(dress(train))
    scores = detector.decision_function(dress(test))
    assert roc_auc_score(np.arange(120) < 20, scores) > 0.95
    assert_parity(serve(detector).decision_function(dress(test)), scores)


def test_a_hundred_thousand_contexts(serve):
    rng = np.random.default_rng(0)
    users = np.tile(np.arange(100_000), 3)
    frame = pd.DataFrame(
        {
            "user": users,
            "x": rng.normal(size=100_000)[users] + 0.1 * rng.normal(size=len(users)),
            "shop": (users % 7).astype(str),
        }
    )
    frame["shop"] = "s" + frame["shop"]
    detector = make("CWAE", epoch_num=1, batch_size=2048).fit(frame)
    rows = pd.concat([frame[:500], frame[:500].assign(user=lambda rows: rows["user"] + 1)])
    scores = detector.decision_function(rows)
    assert roc_auc_score(np.arange(1000) >= 500, scores) > 0.95
    assert_parity(serve(detector).decision_function(rows), scores)


def test_integer_labels_are_names():
    frame = pd.DataFrame(numbers() * [1, 10, 100, 1000])
    shuffled, plain = (make("CADI", None).fit(rows) for rows in (frame[[2, 0, 1]], frame))
    wanted = shuffled.decision_function(frame[[2, 0, 1]].to_numpy())
    assert (shuffled.decision_function(frame) == wanted).all()
    assert shuffled.reasons([[0, 50, 0]], top=1)["column"].item() == 0
    assert (plain.predict(frame.iloc[:, ::-1].assign(label=0)) == plain.predict(frame)).all()
    with pytest.raises(ValueError, match="Column 2 is missing"):
        shuffled.predict(frame[[0, 1]])


def test_awkward_column_names(serve):
    frame = history().rename(columns={"user": "threshold", "shop": 400.5})
    detector = make("CADI", ["threshold", 400.5]).fit(frame)
    assert list(serve(detector).context_thresholds_) == [
        "threshold (context)",
        "400.5",
        "n_rows",
        "threshold",
    ]
    with pytest.raises(ValueError, match="'user' is ignored"):
        make("CADI", "auto", candidates="user", ignore="user").fit(history())


def test_pandas_row_labels_in_arrow_are_no_column():
    table = pa.Table.from_pandas(
        history().sample(400, random_state=0).set_index("user", append=True)
    )
    assert set(make("CADI").fit(table).columns_.index) == set(history())


def test_ids_beyond_float64_in_an_array_name_the_cure(serve):
    rows = np.c_[np.arange(200) % 8 + 2**60, np.arange(200) % 7]
    detector = make("CADI", 0).fit(rows)
    with pytest.raises(ValueError, match="inputs='encoded'"):
        serve(detector)
    assert_parity(
        serve(detector, inputs="encoded").decision_function(rows), detector.decision_function(rows)
    )


@pytest.mark.parametrize("name", ["CWAE", "CVAE", "CMDN"])
def test_infinities_among_the_training_rows(name, serve):
    train = history()
    train.loc[train["user"] == train["user"].mode()[0], "amount"] = np.inf
    detector = make(name).fit(train)
    assert_parity(serve(detector).decision_function(today()), detector.decision_function(today()))


def test_numbers_too_small_for_float32(name, serve):
    frame = pd.DataFrame({"x": [-1e-60, None, -1e-60] * 20, "shop": ["a", "b"] * 30})
    detector = make(name, None).fit(frame)
    assert_parity(serve(detector).decision_function(frame), detector.decision_function(frame))
