import pytest

from pyod_context.datasets import load_dataset
from pyod_context.evaluation import complexity

pytestmark = pytest.mark.usefixtures("real_data")


@pytest.mark.parametrize(
    ("name", "rows", "anomalies"),
    [
        ("bank", 41_188, 4_640),
        ("census", 299_285, 18_568),
        ("cmc", 1_473, 29),
        ("sf", 1_066, 43),
        ("u2r", 60_821, 228),
        ("spotify", 113_550, 2_412),
        ("sales", 401_146, 1_270),
        ("sick", 3_772, 231),
        ("seismic", 2_584, 170),
        ("banknote", 1_372, 610),
        ("nsl-kdd", 25_192, 11_743),
        ("cardio", 1_831, 176),
        ("annthyroid", 7_200, 534),
        ("qcad-fish", 159, 20),
        ("masquerade", 50 * 15_000, 231 * 100),
        ("cards", 1_754_155, 14_681),
        ("batadal", 8_761 + 4_177, 492),
        ("cloudwalk", 3_199, 391),
        ("nab-taxi", 10_320, 1_035),
        ("skab", 37_401, 13_067),
    ],
)
@pytest.mark.slow
def test_published_sizes(name, rows, anomalies):
    data = load_dataset(name)
    assert (len(data.X), (data.y == 1).sum()) == (rows, anomalies)


def test_an_alert_log_is_in_time_order_with_its_attacks_named():
    log = load_dataset("alerts-russellmitchell")
    assert len(log.X) == 45_544
    assert log.X["time"].is_monotonic_increasing
    assert ((log.notes["attack"] != "-") == log.y).all()


def test_hdfs_has_a_session_for_each_line():
    log = load_dataset("hdfs")
    sessions = log.X["session"].groupby([log.notes["is_test"], log.y]).nunique()
    assert sessions.tolist() == [4_855, 5_583, 16_838]


def test_an_oddbench_table_keeps_its_clean_training_part():
    table = load_dataset("odd-ThreatType")
    assert table.notes["is_test"].value_counts().to_dict() == {False: 708, True: 1_078}
    assert not table.y[~table.notes["is_test"]].any()


@pytest.mark.parametrize(
    ("name", "published"), [("cmc", (0.038, 1.579, 0.348)), ("sf", (0.124, 1.564, 0.176))]
)
def test_complexity_gives_the_papers_table_2(name, published):
    data = load_dataset(name)
    assert complexity(data.X, data.y)[:3] == pytest.approx(published, abs=6e-4)
