import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from pyod_context import CWAE, OnnxDetector
from pyod_context.review.reasons import Explainer
from pyod_context.runtime.service import Service
from tests.history.logs import awkward, burst, later, trained
from tests.support import assert_parity


def records(rows):
    return json.loads(rows.to_json(orient="records", date_format="iso"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "model.onnx"
    trained().to_onnx(path)
    return path


def test_a_bad_event_is_refused_alone_and_in_a_batch_and_counts_nothing(model):
    service = Service(model, None, "cpu")
    events = records(burst())
    good = events[0]
    misnamed = {name.replace("bytes", "byte"): value for name, value in good.items()}
    nested = [good | {name: value} for name in good for value in ([1], {"id": 1}, [], {})]
    for bad in [misnamed, *nested]:
        with pytest.raises(ValueError, match=r"is missing|single value"):
            service.score_record(bad)
        with pytest.raises(ValueError, match="at index 3: Column"):
            service.score_batch([*events[:3], bad])
    found = [service.score_record(event | {"unused": {"a": []}})["score"] for event in events]
    assert_parity(found, trained().decision_function(burst()))


@pytest.mark.filterwarnings("ignore")
def test_any_single_value_is_refused_or_gets_its_reasons(model, caplog):
    service = Service(model, None, "cpu")
    good = records(burst(1, bytes=1e9))[0]
    values = [None, True, "", "\ud800", "9999-12-31", 10**400, -1e308, np.inf, -np.inf, np.nan]
    for event in (good | {name: value} for name in good for value in values):
        for score, body in ((service.score_record, event), (service.score_batch, [event])):
            try:
                answer = score(body)
            except ValueError:
                continue
            json.dumps(answer, allow_nan=False)
    assert not caplog.records


def test_a_counted_event_is_answered_even_if_its_reasons_fail(model, monkeypatch, caplog):
    monkeypatch.setattr(Explainer, "phrases", lambda self, top: int("no number"))
    service = Service(model, None, "cpu")
    first, second = records(burst(2, bytes=1e9))
    for answer in (service.score_record(first), *service.score_batch([second])):
        assert (answer["label"], answer["reasons"]) == (1, [])
    assert "Could not give the reasons" in caplog.text


def test_numbered_columns_are_matched_by_name_in_a_batch(tmp_path):
    rows = np.random.default_rng(0).normal([0, 50, 0], 1, (300, 3))
    detector = CWAE(context=0, ignore=[2], random_state=0).fit(rows)
    detector.to_onnx(tmp_path / "model.onnx")
    events = [{"1": second, "0": first} for first, second, _ in rows[:5].tolist()]
    answers = Service(tmp_path / "model.onnx", None, "cpu").score_batch(events)
    assert_parity([answer["score"] for answer in answers], detector.decision_function(rows[:5]))


def test_unused_fields_take_no_memory(model):
    served = OnnxDetector(model)
    events = records(later()) * 4
    expected = served.decision_function(events)
    padded = [{f"tag{n}": 1} | event for n, event in enumerate(events)]
    tracemalloc.start()
    found = served.decision_function(padded)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_parity(found, expected)
    assert peak < 4 * len(events) ** 2  # A column for each field takes 8 bytes for each cell.


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("compiles", [True, False])
def test_a_record_has_the_reasons_of_a_table_of_one_row(model, compiles):
    served = OnnxDetector(model, compile=compiles)
    by_record, by_table = served.stream(), served.stream()
    for event in records(awkward().sort_values("time")[45:350:3]):
        found = by_record.score_record(event)._review()
        expected, _ = by_table._review([event])
        assert found.phrases(3) == expected.phrases(3)
        pd.testing.assert_frame_equal(found.reasons(2), expected.reasons(2), atol=1e-3)
