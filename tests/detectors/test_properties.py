"""Random mixed tables."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from pyod_context import OnnxDetector
from pyod_context.tables.sampling import sample_values
from tests.support import MAKERS, assert_parity, make

VALUES = [
    st.floats(-1e12, 1e12) | st.none(),
    st.floats(-100, 100, width=32),
    st.integers(-3, 3) | st.none(),
    st.booleans() | st.none(),
    st.text("abc é=\"',\N{SNOWMAN}", max_size=3) | st.none(),
    st.datetimes(pd.Timestamp("1950").to_pydatetime(), pd.Timestamp("2100").to_pydatetime())
    | st.none(),
]


@st.composite
def tables(draw):
    """Training rows and rows to score, each column drawn from a small pool of values."""
    rng, n_rows = np.random.default_rng(draw(st.integers(0, 99))), draw(st.integers(10, 80))
    columns = {}
    for place, values in enumerate(draw(st.lists(st.sampled_from(VALUES), min_size=2, max_size=5))):
        pool = np.array(draw(st.lists(values, min_size=1, max_size=8)), object)
        columns[f"column {place}"] = np.r_[
            rng.choice(pool[: max(1, len(pool) - 1)], n_rows), rng.choice(pool, 12)
        ]
    frame = pd.DataFrame(columns, dtype=object)
    for name in frame:  # Any float at all may turn up when scoring.
        if any(isinstance(value, float) for value in frame[name][:n_rows]):
            frame.loc[n_rows, name] = draw(st.floats())
    contexts = ["auto", None, frame.columns[0], list(frame.columns[:-1])]
    return frame[:n_rows], frame[n_rows:], draw(st.sampled_from(contexts))


@pytest.mark.parametrize("name", MAKERS)
@settings(max_examples=25, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(case=tables(), inputs=st.sampled_from(["raw", "encoded"]))
@pytest.mark.filterwarnings("ignore:Column .* has values that are training's")
@pytest.mark.slow
def test_scores_are_finite_independent_and_exportable(name, case, inputs):
    train, rows, context = case
    named = [] if context in ("auto", None) else np.atleast_1d(context)
    assume(all(sample_values(train[column]) for column in named))  # An empty one is refused.
    detector = make(name, context).fit(train)
    scores = detector.decision_function(rows)
    assert np.isfinite([*scores, *detector.decision_scores_, detector.threshold_]).all()
    assert (detector.decision_function(rows.iloc[3:6, ::-1]) == scores[3:6]).all()
    with tempfile.TemporaryDirectory() as folder:
        detector.to_onnx(path := Path(folder, "model.onnx"), inputs=inputs)
        served = OnnxDetector(path, "cpu")
    assert_parity(served.decision_function(rows), scores)
    assert len(served.reasons(rows, top=1)) == len(rows)
