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
    ],
)
def test_published_sizes(name, rows, anomalies):
    data = load_dataset(name)
    assert (len(data.X), (data.y == 1).sum()) == (rows, anomalies)


@pytest.mark.parametrize(
    ("name", "published"), [("cmc", (0.038, 1.579, 0.348)), ("sf", (0.124, 1.564, 0.176))]
)
def test_complexity_gives_the_papers_table_2(name, published):
    data = load_dataset(name)
    assert complexity(data.X, data.y)[:3] == pytest.approx(published, abs=6e-4)
