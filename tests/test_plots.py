import matplotlib.pyplot as plt
import pytest

from pyod_context import OnnxDetector, plots
from tests.support import fitted, history, make, today


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    figure.canvas.draw()
    plt.close(figure)


def bars(ax):
    return {
        label.get_text(): bar.get_width()
        for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)
    }


def test_candidates(ax):
    assert plots.plot_context_scores(make("CADI", "auto").fit(history()), ax) is ax
    assert max(bars(ax), key=bars(ax).get) == "user"
    assert bars(ax)["no context"] == 0


def test_a_few_thresholds_are_named(ax, exported):
    wanted = fitted("CWAE").context_thresholds_.set_index("user")["threshold"]
    assert bars(plots.plot_thresholds(OnnxDetector(exported()), ax)) == wanted.to_dict()


def test_many_thresholds_are_points(ax):
    detector = make("CADI", ["user", "shop"]).fit(history())
    points = plots.plot_thresholds(detector, ax).collections[0].get_offsets()
    assert (points == detector.context_thresholds_[["n_rows", "threshold"]].to_numpy()).all()


def test_the_histogram_has_its_cut(ax):
    plots.plot_histogram(fitted("NPSAE"), ax)
    assert [patch.get_data().values.sum() for patch in ax.patches] == [880, 800]
    assert ax.lines[0].get_xdata()[0] == fitted("NPSAE").context_thresholds_["threshold"].item()


def test_one_rows_contributions_keep_users_text(ax):
    plots.plot_contributions(fitted("CWAE"), today()[:1].assign(country=r"$\bad{$"), ax)
    assert next(iter(bars(ax))) == r"country = $\bad{$"
