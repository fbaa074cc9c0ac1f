"""Fits beyond memory, with room for only 2,000 rows."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from sklearn.metrics import roc_auc_score

from pyod_context.datasets import make_payments
from pyod_context.model.large import sources
from pyod_context.tables.sampling import RowSampler
from tests.history.logs import burst, later, past, timed
from tests.support import MAKERS, assert_parity, fitted, history, make, today


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", 2_000)


@cache
def payments():
    rows, is_fraud = make_payments(26_000, n_users=600, contamination=0.02, random_state=0)
    return rows[:16_000], rows[16_000:], is_fraud[16_000:]


def reader(rows):
    return pa.Table.from_pandas(rows).to_reader(700)


def forms(rows, folder):
    rows.to_parquet(folder / "all.parquet", row_group_size=300)
    (folder / "parts").mkdir()
    for start in range(0, len(rows), 250):
        rows[start : start + 250].to_parquet(folder / "parts" / f"{start:06}.parquet")
    dataset = pyarrow.dataset.dataset(folder / "parts")
    return [folder / "all.parquet", str(folder / "parts"), dataset, reader(rows)]


def test_a_table_that_fits_is_fitted_just_as_in_memory(tmp_path):
    for table in forms(history(), tmp_path):
        found = make("CWAE").fit(table)
        assert found.decision_scores_.tolist() == fitted("CWAE").decision_scores_.tolist()
        assert_parity(found.decision_function(today()), fitted("CWAE").decision_function(today()))


@pytest.mark.parametrize("name", MAKERS)
def test_every_row_is_counted_and_the_detector_is_whole(name, serve):
    train, test, _ = payments()
    detector = make(name).fit(reader(train))
    assert len(detector.decision_scores_) == 2_000
    groups = detector.context_thresholds_
    assert groups["n_rows"].sum() == len(train)
    if "user" in groups:
        assert (
            groups.set_index("user")["n_rows"].to_dict() == train["user"].value_counts().to_dict()
        )
    assert not detector.drift(test)["drifted"].any()
    detector.partial_fit(test[:500])
    assert_parity(serve(detector).decision_function(test), detector.decision_function(test))


@pytest.mark.parametrize("name", ["CWAE", "ContextWrapper"])
@pytest.mark.parametrize("order", ["time", "user"])
@pytest.mark.slow
def test_it_detects_as_well_as_a_fit_in_memory(name, order, monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", 5_000)  # Fewer place the threshold only to a fifth.
    train, test, is_fraud = payments()
    whole, large = (
        make(name, contamination=0.1).fit(rows)
        for rows in (train, reader(train.sort_values(order)))
    )
    one, other = (roc_auc_score(is_fraud, d.decision_function(test)) for d in (whole, large))
    assert other > one - 0.01
    assert 0.67 < large.predict(test).mean() / 0.1 < 1.5


def test_events_in_any_order_leave_the_memory_of_a_fit_in_memory(monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", 900)
    whole, large = timed().fit(past()), timed().fit(reader(past().sample(frac=1, random_state=0)))
    one, other = (d._state.history for d in (whole, large))
    assert other.fading.end == one.fading.end
    events = (np.concatenate([t.entries[:, 1] for t in h.remembered.tables]) for h in (one, other))
    assert np.array_equal(*map(np.sort, events))
    assert large.predict(burst()).mean() > 0.8
    assert large.predict(later()).mean() < 0.03


def test_customer_numbers_that_seldom_meet_in_the_sample_are_still_contexts():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": rng.integers(20_000, size=60_000), "x": rng.normal(size=60_000)})
    assert make("CADI").fit(reader(rows)).columns_["user"] == "category"


def test_a_reservoir_is_even_and_in_order():
    reservoir = RowSampler(np.random.default_rng(0))
    for start in range(0, 100_000, 700):
        reservoir.add(pa.table({"n": np.arange(start, min(start + 700, 100_000))}), 4_000)
    kept = reservoir.table["n"].to_numpy()
    assert (reservoir.n_rows, len(kept)) == (100_000, 4_000)
    assert np.all(np.diff(kept) > 0)
    np.testing.assert_allclose(np.bincount(kept // 25_000), 1_000, rtol=0.1)


def test_progress_is_shown_when_asked(capsys):
    make("CWAE", verbose=1).fit(reader(payments()[0]))
    assert "Reading: 16.0k rows" in capsys.readouterr().err


def test_what_cannot_be_read_is_named(tmp_path):
    history().to_csv(tmp_path / "rows.csv")
    history()[:0].to_parquet(tmp_path / "none.parquet")
    with pytest.raises(ValueError, match=r"rows\.csv is not a Parquet file"):
        make("CADI").fit(tmp_path / "rows.csv")
    with pytest.raises(ValueError, match="too few rows"):
        make("CADI").fit(tmp_path / "none.parquet")
    with pytest.raises(FileNotFoundError, match="absent"):
        make("CADI").fit(tmp_path / "absent.parquet")
