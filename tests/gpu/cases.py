"""The models and rows on which each GPU engine is compared with Python."""

from functools import cache

import numpy as np

from tests.export.cases import MODELS, PLAIN, hard_rows, model_named
from tests.history.logs import awkward, trained
from tests.support import history, make, numbers

TOO_SHARP_FOR_FLOAT32 = "wrapped COPOD", "wrapped ECOD"
"""They count the training rows whose features equal a row's, and rounding breaks those ties."""

NAMES = [*MODELS, *(f"plain {name}" for name in PLAIN), "events", "verdicts"]
FLOAT32_NAMES = [name for name in NAMES if name not in TOO_SHARP_FOR_FLOAT32]


@cache
def model_and_rows(name):
    """Our own detectors get rows with missing, unseen and infinite values too."""
    if name.startswith("plain "):
        # Clearly skewed, or one far row would turn the skew that PyOD's ECOD and COPOD see.
        model = PLAIN[name.removeprefix("plain ")]().fit(np.exp(numbers() / 2))
        return model, np.exp(numbers(60, seed=1) / 2)
    if name == "events":
        return trained(), awkward()
    if name == "verdicts":
        detector = make("CWAE").fit(history()).feedback(history(), history()["amount"] > 100)
        return detector, hard_rows()
    return model_named(name), hard_rows()


def assert_scores_as_python(served, name, tolerance):
    """Compare scores, labels and any contributions."""
    model, rows = model_and_rows(name)
    if name in ("plain COPOD", "plain ECOD"):  # PyOD's own scores depend on the batch.
        wanted = np.concatenate([model.decision_function(row[None]) for row in rows])
    else:
        wanted = model.decision_function(rows)
    np.testing.assert_allclose(served.decision_function(rows), wanted, tolerance, tolerance)
    np.testing.assert_array_equal(served.predict(rows), wanted > model.threshold_)
    if not name.startswith("plain "):
        np.testing.assert_allclose(served.explain(rows), model.explain(rows), tolerance, tolerance)
