"""Thresholds on public logs whose later rows differ from the earlier ones."""

import pytest

from benchmarks.later import earlier_and_later, measure
from pyod_context import CWAE
from tests.support import assert_parity

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("real_data"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def test_where_every_session_is_new():
    assert measure("hdfs", "CWAE", 0)["flagged"] < 0.02


def test_the_seed_hardly_matters_on_a_small_log():
    rates = [measure("cloudwalk, at 5%", "CWAE", seed)["flagged"] for seed in range(5)]
    assert max(rates) < min(2 * min(rates), 0.1)


def test_a_plant_whose_later_readings_are_rounded(serve):
    """One pump is nearly always off, and one pressure varies only in its third decimal."""
    train, later, is_normal = earlier_and_later("batadal", 0)
    detector = CWAE(time="DATETIME", contamination=0.01, random_state=0).fit(train)
    assert detector.predict(later)[is_normal].mean() < 0.03
    assert_parity(serve(detector).decision_function(later), detector.decision_function(later))
