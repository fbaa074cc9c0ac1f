"""`score_parts`: an auditor can add any score up."""

from copy import deepcopy

import numpy as np
import pytest
from pyod.models.knn import KNN

from pyod_context import CWAE, OnnxDetector
from tests.history import logs
from tests.support import MAKERS, QUICK, ROOT, assert_parity, fitted, history, make, numbers, today


def assert_adds_up(detector, rows, serve):
    parts, served = detector.score_parts(rows), serve(detector)
    assert parts.index.equals(rows.index)
    np.testing.assert_allclose(parts.sum(axis=1), detector.decision_function(rows), 1e-6, 1e-5)
    assert list(served.score_parts(rows)) == list(parts)
    assert_parity(served.score_parts(rows).sum(axis=1), served.decision_function(rows))
    return parts


@pytest.mark.parametrize("name", MAKERS)
def test_the_parts_add_up(name, serve):
    assert_adds_up(fitted(name), today(), serve)


def test_they_lead_from_explain_to_the_score():
    detector, rows = fitted("CWAE"), today()
    parts, cells = detector.score_parts(rows), detector.explain(rows)
    assert list(parts) == [*cells, "never seen", "calibration: location", "calibration: scale"]
    assert_parity(parts[[*cells, "never seen"]].sum(axis=1), cells.sum(axis=1))
    # A row is flagged where its raw score passes its user's threshold in the table.
    published = rows["user"].map(detector.context_thresholds_.set_index("user")["threshold"])
    is_flagged = parts.sum(axis=1) > detector.threshold_
    assert 0 < is_flagged.sum() < len(rows)
    assert is_flagged.tolist() == (cells.sum(axis=1) > published).tolist()
    assert (parts.groupby(rows["user"])["calibration: location"].std().dropna() < 1e-6).all()


def test_a_forest_is_one_part_since_it_adds_no_cells():
    parts = fitted("CADI").score_parts(today())
    raw = parts["detector: raw score"] + parts["never seen"]
    assert_parity(raw, fitted("CADI").raw_score(today()))
    assert "amount" not in parts


def test_history_rarity_and_recalibration_are_parts(serve):
    parts = assert_adds_up(logs.trained(), logs.with_burst(), serve)
    assert parts.iloc[-1].idxmax() == "user: rate"
    chosen = make("CWAE", "auto").fit(history())
    assert "context: rarity" in assert_adds_up(chosen, today(), serve)
    assert_adds_up(deepcopy(fitted("CWAE")).recalibrate(today()), today(), serve)
    assert_adds_up(CWAE.from_paper(context="user", **QUICK).fit(history()), today(), serve)


def test_a_plain_model_is_one_part(serve):
    model, new = KNN().fit(numbers()), numbers(seed=1)
    assert_parity(serve(model).score_parts(new), model.decision_function(new)[:, None])


def test_an_older_file_says_what_to_do():
    served = OnnxDetector(ROOT / "tests" / "released" / "1" / "cwae.onnx", "cpu")
    with pytest.raises(ValueError, match="Export the detector again"):
        served.score_parts(today())
