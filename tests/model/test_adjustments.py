from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pytest

from pyod_context.model.scorer import Adjustment
from pyod_context.storage.codec import stored
from tests.support import assert_parity, fitted, today


@stored("test_surcharge")
@dataclass(frozen=True)
class Surcharge(Adjustment):
    """All that a new adjustment needs."""

    rate: float

    def __call__(self, scored, rows):
        return scored._replace(scores=scored.scores + self.extra(rows))

    def undo(self, scores, rows):
        return scores - self.extra(rows)

    def itemise(self, change, rows):
        return {"surcharge": change}

    def extra(self, rows):
        return self.rate * np.where(rows.groups[:, 0] == 1, 1.0, 0.0)


def test_a_new_adjustment_scores_pickles_recalibrates_updates_and_exports_as_it_is(serve):
    plain, detector = fitted("CWAE"), deepcopy(fitted("CWAE"))
    scorer = detector._state.scorer
    scorer = replace(scorer, adjustments=(*scorer.adjustments, Surcharge(50.0)))
    detector._state = replace(detector._state, scorer=scorer)

    is_charged = today()["user"] == scorer.features.schema["user"].vocabulary[0]
    wanted = plain.decision_function(today()) + 50 * is_charged
    assert is_charged.any()
    for scoring in (
        detector,
        deepcopy(detector),
        serve(detector),
        serve(detector, inputs="encoded"),
    ):
        assert_parity(scoring.decision_function(today()), wanted)
        assert_parity(scoring.score_parts(today())["surcharge"], 50 * is_charged)
    assert detector.recalibrate(today()).predict(today())[~is_charged].sum() == pytest.approx(
        max(10 - is_charged.sum(), 0)
    )
    assert_parity(
        detector.partial_fit(today()[:5]).score_parts(today())["surcharge"], 50 * is_charged
    )
