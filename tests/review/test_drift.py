import numpy as np
import pandas as pd
import pytest
from pyod.models.knn import KNN
from scipy.stats import ks_2samp

from pyod_context import OnnxDetector
from pyod_context.datasets import make_payments
from tests.support import MAKERS, ROOT, make, numbers
from tests.updating.days import days, trained


def moved(rows, detector=None):
    drift = (detector or trained()).drift(rows)
    return drift.loc[drift["drifted"], "detail"].to_dict()


@pytest.mark.parametrize("name", MAKERS)
def test_the_file_tells_what_the_detector_tells(name, serve):
    rows = days(20).assign(amount=lambda rows: rows["amount"] * 100)
    drift = trained(name).drift(rows)
    assert list(drift) == ["distance", "drifted", "detail"]
    assert drift["drifted"].to_dict() == {column: column == "amount" for column in rows}
    pd.testing.assert_frame_equal(serve(trained(name)).drift(rows), drift)


@pytest.mark.parametrize("n_training", [60, 600, 6_000])
def test_it_is_quiet_on_fresh_rows_at_any_size(n_training):
    rows = make_payments(100_000, n_users=2_000, random_state=0)[0].sample(frac=1, random_state=0)
    rows["amount"] = rows["amount"].mask(np.arange(len(rows)) % 17 == 0)
    detector, fresh = make("CADI").fit(rows[:n_training]), rows[n_training:]
    for size in (0, 1, 2, 5, 30, 300, 3_000):
        for start in range(0, 30_000, 3_000):
            assert moved(fresh[start : start + size], detector) == {}
    assert moved(fresh, detector) == {}


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("amount", lambda x: x * 100, "about 100 times larger, as if in another unit: typically"),
        ("amount", lambda x: x / 1_000, "about 1,000 times smaller, as if in another unit"),
        ("amount", lambda x: x * 4, "times larger: typically"),
        ("amount", lambda x: x.mask(x.index % 5 == 0, x * 100), "higher: above"),
        ("amount", lambda x: x.mask(x.index % 5 == 0, 0), "lower: below"),
        ("amount", lambda x: np.nan, "empty in 100% of rows, against 0%"),
        ("amount", lambda x: x.map("{} kg".format), "cannot be read"),
        ("shop", lambda x: x.replace("cafe", "Cafe"), "new spelling of 'cafe'"),
        ("shop", lambda x: x.replace("butcher", "butchers"), "new spelling of 'butcher'"),
        ("shop", lambda x: x.replace("cafe", "bistro"), "such as 'bistro'; 'cafe' in 0% of rows"),
        ("shop", lambda x: x.replace("cafe", "baker"), "'baker' in"),
        ("shop", lambda x: "", "empty in 100% of rows, against 0%"),
        ("user", lambda x: None, "empty in 100% of rows, against 0%"),
        ("user", lambda x: x.str.upper(), "new spelling of 'u"),
        ("time", lambda x: pd.NaT, "empty in 100% of rows, against 0%"),
    ],
)
def test_it_names_the_column_and_how_it_moved(column, change, words):
    rows = days(20, 23)
    found = moved(rows.assign(**{column: change(rows[column])}))
    assert list(found) == [column]
    assert words in found[column]


def test_a_numbers_distance_is_kolmogorov_and_smirnovs():
    rows = days(20, 30).assign(amount=lambda rows: rows["amount"] * 2)
    wanted = ks_2samp(days(0, 20)["amount"], rows["amount"]).statistic
    assert trained().drift(rows).loc["amount", "distance"] == pytest.approx(wanted, abs=0.02)


def test_a_log_may_swing_as_far_as_it_did_in_training():
    def with_busy_day(rows, day):
        return rows.assign(shop=rows["shop"].mask(rows["time"].dt.day == day, "cafe"))

    detector = make("CADI").fit(with_busy_day(days(0, 8), 4))
    assert moved(with_busy_day(days(9), 11), detector) == {}
    assert list(moved(days(9).assign(shop="garage"), detector)) == ["shop"]


def test_a_short_stretch_of_a_log_of_sessions_is_quiet():
    def in_sessions(rows):
        sessions = np.random.default_rng(len(rows)).choice(list("abcde"), len(rows) // 100)
        return rows.assign(shop=sessions.repeat(100))

    detector, later = make("CADI").fit(in_sessions(days(0, 20))), in_sessions(days(20, 25))
    assert not any(moved(later[start : start + 100], detector) for start in range(0, 1_000, 100))
    assert list(moved(later[:100].assign(shop="A"), detector)) == ["shop"]


def test_updates_do_not_hide_it_nor_make_any_up():
    def in_cents(rows):
        """A third of the users change. A change that most share would be learned at once."""
        is_changed = rows["user"].str[1:].astype(int) % 3 == 0
        return rows.assign(amount=rows["amount"].mask(is_changed, rows["amount"] * 100))

    detector = trained()
    for day in range(20, 24):
        detector.partial_fit(in_cents(days(day)))
    assert list(moved(in_cents(days(24, 28)), detector)) == ["amount"]
    assert moved(days(24, 60), detector) == {}


def test_a_file_without_profiles_says_so(serve):
    old = OnnxDetector(ROOT / "tests" / "released" / "1" / "cwae.onnx", "cpu")
    for served in (old, serve(KNN().fit(numbers()))):
        with pytest.raises(ValueError, match="cannot tell drift"):
            served.drift(numbers())
