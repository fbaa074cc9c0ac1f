"""Large tables are scored through the detector's graph, and get what small ones get."""

import copy
import pickle
from unittest.mock import Mock

import numpy as np
import pytest
from pyod.models.cblof import CBLOF

from pyod_context import CWAE, ContextWrapper
from pyod_context.datasets import make_payments
from pyod_context.model.scorer import Scorer
from tests.history.logs import awkward, trained
from tests.support import assert_parity, fitted, today


def repeated(table, n_rows):
    positions = np.arange(n_rows) % len(table)
    return table.iloc[positions].reset_index(drop=True), positions


@pytest.mark.parametrize("n_rows", [2**13, 2**16])
def test_a_large_table_is_scored_by_the_graph_as_a_small_one_is_by_numpy(n_rows, monkeypatch):
    detector = fitted("CWAE")
    scores, cells = detector.decision_function(today()), detector.explain(today())
    large, positions = repeated(today(), n_rows)
    stored = pickle.dumps(detector)
    first = detector.decision_function(large)
    in_numpy, compute = [], Scorer.compute
    monkeypatch.setattr(
        Scorer,
        "compute",
        lambda self, rows: in_numpy.append(len(rows.codes)) or compute(self, rows),
    )
    assert_parity(first, scores[positions])
    assert_parity(detector.explain(large).to_numpy(), cells.to_numpy()[positions])
    assert_parity(detector.score_parts(large).sum(axis=1), first)
    np.testing.assert_array_equal(detector.decision_function(large), first)
    assert sum(in_numpy) < n_rows / 20
    assert pickle.dumps(detector) == stored


def test_a_row_on_the_threshold_keeps_its_label_in_a_large_table():
    table = make_payments(2_000, n_users=10, random_state=0)[0]
    detector = CWAE(context="user", random_state=0).fit(table[:1_000])
    rows = table[1_000:1_008]
    large, positions = repeated(rows, 2**13)
    for score in detector.decision_function(rows)[:3]:
        for threshold in (score - 1e-9, score + 1e-9):
            detector.threshold_ = threshold
            np.testing.assert_array_equal(
                detector.predict(large), detector.predict(rows)[positions]
            )


def test_raw_scores_of_a_large_table_fall_on_the_same_side_of_each_threshold():
    detector = fitted("CWAE")
    large = today().iloc[[0] * 2**13].assign(amount=np.geomspace(1, 1_000, 2**13))
    exact = np.append(detector.raw_score(large[:-1]), detector.raw_score(large[-1:]))
    found = detector.raw_score(large)
    assert_parity(found, exact)
    assert (found != exact).any()
    assert not np.allclose(detector.decision_function(large), found)
    cuts = detector.context_thresholds_["threshold"].to_numpy()
    is_near = np.isclose(exact[:, None], cuts, rtol=5e-4, atol=5e-4).any(axis=1)
    assert is_near.any()
    np.testing.assert_array_equal(found[is_near], exact[is_near])


def test_rejection_scores_a_table_once(monkeypatch):
    detector = copy.copy(fitted("CWAE"))
    score = Mock(wraps=detector.decision_function)
    monkeypatch.setattr(CWAE, "decision_function", score)
    with pytest.warns(UserWarning, match="cost of rejection"):
        detector.predict_with_rejection(today())
    assert score.call_count == 1


def test_an_update_is_seen_by_the_next_large_table():
    table = make_payments(2_000, n_users=10, random_state=0)[0]
    detector = CWAE(context="user", random_state=0).fit(table[:1_000])
    large, positions = repeated(table[1_900:], 2**13)
    before = detector.decision_function(large)
    after = detector.partial_fit(table[1_000:1_900]).decision_function(large)
    assert_parity(after, detector.decision_function(table[1_900:])[positions])
    assert not np.allclose(before, after, atol=0.01)


@pytest.mark.filterwarnings("ignore:.*events have come after later ones")
def test_events_score_alike_through_the_graph(monkeypatch):
    scores = trained().decision_function(awkward())
    monkeypatch.setattr("pyod_context.detectors.base._MIN_ROWS_FOR_GRAPH", 1)
    assert_parity(trained().decision_function(awkward()), scores)


def test_a_model_without_a_converter_scores_large_tables_in_numpy():
    table = make_payments(1_000, n_users=10, random_state=0)[0]
    detector = ContextWrapper(CBLOF(random_state=0), context="user", random_state=0).fit(table)
    large, positions = repeated(table, 2**13)
    assert_parity(detector.decision_function(large), detector.decision_function(table)[positions])


@pytest.fixture
def numpy_calls(monkeypatch):
    """Compile from the third small table on, and count the calls that NumPy scores."""
    monkeypatch.setattr("pyod_context.detectors.base._CALLS_TO_COMPILE", 2)
    counter, compute = Mock(), Scorer.compute
    monkeypatch.setattr(Scorer, "compute", lambda self, rows: counter() and compute(self, rows))
    return counter


def test_many_small_tables_move_to_machine_code_and_keep_their_scores(numpy_calls):
    detector = copy.copy(fitted("CWAE"))
    first, _, third = (detector.decision_function(today()) for _ in range(3))
    np.testing.assert_allclose(third, first, rtol=1e-10, atol=1e-10)
    numpy_calls.reset_mock()
    detector.decision_function(today()[:5])
    assert not numpy_calls.called
    # A new threshold starts the count again, and a row that is on it is still scored by NumPy.
    detector.threshold_ = first[0]
    for n_calls in (1, 2):
        detector.decision_function(today()[1:5])
        assert numpy_calls.call_count == n_calls
    detector.decision_function(today()[1:5])
    numpy_calls.reset_mock()
    assert detector.predict(today()[:1]).tolist() == [0]
    assert numpy_calls.call_count == 1


def test_many_small_tables_stay_in_numpy_without_a_converter(numpy_calls):
    table = make_payments(300, n_users=5, random_state=0)[0]
    detector = ContextWrapper(CBLOF(random_state=0), context="user", random_state=0).fit(table)
    first, _, third = (detector.decision_function(table) for _ in range(3))
    np.testing.assert_array_equal(third, first)
