import numpy as np
import pytest

from pyod_context import CADI, CMDN, CWAE, NPSAE
from tests.support import MAKERS, history, make, numbers, today


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("context", ["user", "auto"])
def test_no_calibration_leaves_the_raw_scores_as_they_are(name, context):
    usual, bare = (make(name, context, calibration=c).fit(history()) for c in ("held_out", None))
    assert (bare.decision_function(today()) == usual.raw_score(today())).all()


def test_nor_does_it_change_a_published_model():
    usual, bare = (
        CWAE.from_paper(calibration=method, epoch_num=2, random_state=0).fit(history())
        for method in ("max", None)
    )
    assert (bare.decision_function(today()) == usual.raw_score(today())).all()


@pytest.mark.parametrize("kind", [CWAE, CMDN])
def test_validation_rows_raise_the_published_maxima(kind, serve):
    detector = kind.from_paper(context="user", random_state=0)
    assert detector.fit(history()[:200]).predict(today()).any()
    raw = detector.raw_score(today())
    detector.fit(history()[:200], validation=today())
    assert (detector.raw_score(today()) == raw).all()
    assert not detector.predict(today()).any()
    assert not serve(detector).predict(today()).any()


@pytest.mark.parametrize("kind", [NPSAE, CADI])
def test_validation_rows_set_a_published_models_threshold(kind):
    wider = 1.5 * numbers(1000, seed=1)
    detector = kind.from_paper(contamination=0.1, random_state=0).fit(numbers(), validation=wider)
    assert detector.predict(wider).mean() == pytest.approx(0.1, abs=0.005)
    assert detector.recalibrate(contamination=0.2).predict(wider).mean() == pytest.approx(
        0.2, abs=0.005
    )
    assert len(detector.labels_) == 300


def test_a_warning_points_at_the_users_line(serve):
    with pytest.warns(UserWarning, match="row IDs") as left_out:
        detector = make("CADI").fit(history().assign(row=np.arange(800)))
    for scorer in (detector, serve(detector)):
        with pytest.warns(UserWarning, match="not seen") as unseen:
            scorer.reasons(today().assign(shop="new"))
        assert left_out[0].filename == unseen[0].filename == __file__


def test_the_maximum_is_the_highest_training_score():
    detector = make("CADI", contamination="max").fit(history())
    assert detector.threshold_ == detector.decision_scores_.max()
