from datetime import timedelta

import numpy as np
import pytest
from pyod.models.kde import KDE
from pyod.models.knn import KNN
from pythresh.thresholds.zscore import ZSCORE
from sklearn.exceptions import NotFittedError

from pyod_context import NPSAE, ContextWrapper, load
from tests.support import MAKERS, QUICK, make
from tests.updating.days import days, trained


@pytest.mark.parametrize(
    "detector",
    [
        *map(make, MAKERS),
        ContextWrapper(KNN(n_neighbors=9, method="mean"), context="user", random_state=0),
        ContextWrapper(NPSAE(**QUICK), context="user", min_context_rows=20, random_state=0),
        make("CADI", time="time", adapt_after=timedelta(days=2), contamination=ZSCORE(factor=2)),
        make("CADI", context=np.array(["user"]), column_weights={"shop": np.float32(0.5)}),
    ],
    ids=lambda detector: type(detector).__name__,
)
def test_a_saved_detector_learns_on_as_the_original_does(detector, tmp_path):
    detector.fit(days(0, 4)).feedback(days(3), days(3)["terminal"] == "t7").save(tmp_path / "saved")
    loaded = load(tmp_path / "saved")
    assert str(loaded.get_params()) == str(detector.get_params())
    for _ in range(2):
        found, wanted = (own.decision_function(days(6)) for own in (loaded, detector))
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
        if not loaded._experience.n_updates:
            loaded.partial_fit(days(4)), detector.partial_fit(days(4))


def test_what_has_no_plain_form_is_refused_and_the_old_file_stays(tmp_path):
    trained("CADI").save(path := tmp_path / "detector.npz")
    with pytest.raises(TypeError, match="holds a KDE, which has no plain form: pickle it"):
        ContextWrapper(KDE(), context="user", random_state=0).fit(days(0, 4)).save(path)
    with pytest.raises(NotFittedError):
        make("CADI").save(path)
    assert type(load(path)).__name__ == "CADI"


def test_the_second_of_two_jobs_does_not_save_over_the_first(tmp_path):
    trained("CADI").save(path := tmp_path / "detector.npz")
    first, second = load(path), load(path)
    first.partial_fit(days(20)).save(path)
    first.partial_fit(days(21)).save(path)
    with pytest.raises(FileExistsError, match=r"Another job has written .*detector\.npz"):
        second.partial_fit(days(22)).save(path)
    assert load(path).context_thresholds_.equals(first.context_thresholds_)
