import json

import numpy as np
import onnx
import pandas as pd
import pytest
from pyod.models.base import BaseDetector
from pyod.models.cblof import CBLOF
from pyod.models.knn import KNN
from sklearn.exceptions import NotFittedError

from pyod_context import CADI, CWAE, ContextWrapper, register_converter, to_onnx
from pyod_context.export import converters
from pyod_context.export.graph import Graph
from pyod_context.history.registers import Past
from tests.export.cases import feeds, open_file
from tests.history.logs import past, timed
from tests.support import ROOT, assert_parity, fitted, history, make, numbers, today


class Radius(BaseDetector):
    def __init__(self, contamination=0.1):
        super().__init__(contamination)

    def fit(self, X, y=None):
        self.centre_ = np.mean(X, axis=0)
        self.decision_scores_ = self.decision_function(X)
        return self._process_decision_scores()

    def decision_function(self, X):
        return np.abs(X - self.centre_).sum(axis=1)


class MyKNN(KNN):
    pass


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(converters, "_CONVERTERS", dict(converters._CONVERTERS))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: CBLOF(random_state=0).fit(numbers()), TypeError, "Cannot export CBLOF"),
        (lambda: MyKNN().fit(numbers()), TypeError, r"register_converter\(MyKNN, KNN\)"),
        (lambda: ContextWrapper(Radius()).fit(numbers()), TypeError, "Cannot export Radius"),
        (lambda: KNN(metric="cosine").fit(numbers()), ValueError, "KNN with metric='cosine'"),
        (KNN, NotFittedError, "KNN"),
        (CWAE, NotFittedError, "CWAE"),
    ],
)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(make, error, message, tmp_path):
    with pytest.raises(error, match=message):
        to_onnx(make(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pyod_context.export.writer.MAX_BYTES", 5_000)
    with pytest.raises(ValueError, match="over 2 GiB"):
        to_onnx(KNN().fit(numbers()), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_users_register_converters(serve):
    register_converter(Radius, lambda model, x: (x - model.centre_).op("Abs").reduce("Sum"))
    register_converter(MyKNN, KNN)
    for model in (Radius(), MyKNN(), ContextWrapper(Radius())):
        wanted = model.fit(numbers()).decision_function(numbers(seed=1))
        assert_parity(serve(model, sample=numbers()).decision_function(numbers(seed=1)), wanted)


def test_a_wrong_converter_is_caught_and_the_old_file_stays(tmp_path):
    register_converter(Radius, lambda model, x: x.op("Abs").reduce("Sum"))
    (path := tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ValueError, match=r"Nothing was written.*Radius"):
        to_onnx(Radius().fit(numbers()), path, sample=numbers())
    assert path.read_text() == "old"


@pytest.mark.parametrize("make", [lambda: fitted("CWAE"), lambda: KNN().fit(numbers())])
def test_an_empty_sample_is_refused(make, tmp_path):
    with pytest.raises(ValueError, match="sample has no rows"):
        to_onnx(make(), tmp_path / "model.onnx", sample=today()[:0])
    assert not list(tmp_path.iterdir())


def test_wrong_contributions_are_caught_though_the_scores_are_right(tmp_path, monkeypatch):
    def output(graph, name, tensor, *width):
        genuine(graph, name, tensor * 1.01 if name == "contributions" else tensor, *width)

    genuine = Graph.output
    monkeypatch.setattr(Graph, "output", output)
    with pytest.raises(ValueError, match=r"Nothing was written.*a contribution of row"):
        fitted("CWAE").to_onnx(tmp_path / "model.onnx")


def test_a_subclass_of_ours_is_refused_until_registered(serve):
    class Mine(CADI):
        pass

    detector = Mine(n_estimators=5).fit(history())
    with pytest.raises(TypeError, match=r"register_converter\(Mine, CADI\)"):
        serve(detector)
    register_converter(Mine, CADI)
    assert_parity(serve(detector).decision_function(today()), detector.decision_function(today()))


def test_cmdns_file_agrees_on_huge_values(serve):
    """Its Gaussians square a distance, and so magnify whatever float32 would lose of it."""
    rows = today().assign(amount=10.0 ** np.linspace(-40, 300, 100), items=-(7.0 ** np.arange(100)))
    detector, served = fitted("CMDN"), serve(fitted("CMDN"))
    np.testing.assert_allclose(
        served.decision_function(rows), detector.decision_function(rows), 3e-7
    )
    np.testing.assert_allclose(served.explain(rows), detector.explain(rows), 3e-7, 1e-7)


def test_a_sample_names_a_plain_models_columns(serve):
    frame = pd.DataFrame(numbers(), columns=list("abcd"))
    model = KNN().fit(frame)
    assert_parity(
        serve(model, sample=frame).decision_function(frame[list("dcba")]),
        model.decision_function(frame),
    )


def test_the_file_is_as_specified(exported):
    model, detector = onnx.load(exported()), fitted("CWAE")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert (model.ir_version, model.opset_import[0].version) == (8, 18)
    assert [value.name for value in model.graph.input] == ["numbers", "text"]
    assert [value.name for value in model.graph.output] == ["score", "label", "contributions"]
    assert (metadata["format_version"], metadata["detector"]) == ("1", "CWAE")
    assert float(metadata["threshold"]) == detector.threshold_
    assert (
        json.loads(metadata["context_thresholds"])["data"]
        == detector.context_thresholds_.to_numpy().tolist()
    )
    specification, content = (ROOT / "export" / "FORMAT.md").read_text(), exported().read_bytes()
    assert all(f"`{key}`" in specification for key in metadata)
    assert str(ROOT).encode() not in content
    assert sum(amount.tobytes() in content for amount in history()["amount"].to_numpy()) < 8


def test_codes_out_of_range_are_unseen(tmp_path):
    fitted("CWAE").to_onnx(tmp_path / "model.onnx", inputs="encoded")
    session = open_file(tmp_path / "model.onnx")
    given = feeds(session, today()[:1])
    scores = [
        session.run(["score"], given | {"codes": given["codes"] * 0 + code})[0]
        for code in (0, -1, 99_999)
    ]
    assert scores[0] == scores[1] == scores[2]


def test_a_network_that_is_very_sure_exports(serve):
    rows = history()[["user"]].sample(3_500, replace=True, random_state=0).assign(currency="EUR")
    detector = make("CWAE", lr=0.05).fit(rows)
    odd = rows[:10].assign(currency="USD")
    assert_parity(serve(detector).decision_function(odd), detector.decision_function(odd))


def test_a_model_that_is_too_sharp_for_float32_is_written_in_float64(serve, monkeypatch):
    def difference():
        found = serve(fitted("CWAE")).explain(today())
        return np.abs(found - fitted("CWAE").explain(today())).to_numpy().mean()

    in_float32 = difference()
    monkeypatch.setattr("pyod_context.export.writer._FLOAT32_MARGIN", 1e6)
    assert difference() < in_float32 / 3


def test_the_check_covers_history(tmp_path, monkeypatch):
    """Without an actor, the graph and Python must agree on the code that stands for everyone."""
    detector = timed(context=None, entities=None).fit(past()[["time", "bytes"]])
    detector.to_onnx(tmp_path / "model.onnx")
    genuine = Past.codes
    monkeypatch.setattr(
        Past, "codes", lambda past, *args: genuine(past, *args) * (type(past.array) is np.ndarray)
    )
    with pytest.raises(ValueError, match="Nothing was written"):
        detector.to_onnx(tmp_path / "model.onnx")
