"""The float32 form, on the CPU. `tests/gpu/test_webgpu.py` runs it on a GPU provider."""

import json
import runpy
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
from pyod.models.base import BaseDetector

from pyod_context import CWAE, OnnxDetector, register_converter, to_onnx
from pyod_context.export import arrays
from pyod_context.export.graph import Graph
from pyod_context.runtime.onnx_runtime import open_on_cpu
from pyod_context.runtime.reductions import Reduction, reduce_numbers
from tests.export.cases import PLAIN
from tests.gpu.cases import assert_scores_as_python, model_and_rows
from tests.support import MAKERS, QUICK, ROOT, assert_parity, fitted, numbers, run, today

CASES = json.loads((ROOT / "export" / "conformance-float32.json").read_text(encoding="utf-8"))
WIDE = onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64
SHAPE_OPERATORS = {"ReduceMax", "ReduceMin", "ReduceSum", "Reshape", "Slice"}
"""ONNX gives these their axes and shapes as int64 constants."""


@pytest.mark.parametrize("name", [*MAKERS, "no context", "several contexts", "verdicts"])
def test_a_detectors_graph_has_32_bits_throughout_and_scores_as_python_does(name, tmp_path):
    model_and_rows(name)[0].to_onnx(path := tmp_path / "model.onnx", inputs="float32")
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    assert [value.name for value in values if value.type.tensor_type.elem_type in WIDE] == []
    wide = {tensor.name for tensor in graph.initializer if tensor.data_type in WIDE}
    assert {node.op_type for node in graph.node if wide & {*node.input}} <= SHAPE_OPERATORS
    served = OnnxDetector(path, "cpu")
    assert served.metadata.entries["format_version"] == "6"
    assert_scores_as_python(served, name, 1e-3)


@pytest.mark.filterwarnings("ignore:.*events have come after later ones")
def test_history_keeps_float64_in_batches_and_in_streams(serve):
    detector, events = model_and_rows("events")
    served = serve(detector, inputs="float32")
    assert_scores_as_python(served, "events", 1e-3)
    streams = served.stream(), serve(detector).stream()
    scores = ([s.score_record(event).score for event in events.to_dict("records")] for s in streams)
    assert_parity(*scores)


@pytest.mark.parametrize("name", ["AutoEncoder", "GMM", "KNN", "LOF", "MCD", "PCA"])
def test_a_plain_model_that_centres_its_rows_keeps_a_large_offsets_digits(name, serve):
    offset = np.array([1e6 if name == "AutoEncoder" else 1.7e9, 0, 0, 0])
    model, rows = PLAIN[name]().fit(numbers() + offset), numbers(50, seed=1) + offset
    found = serve(model, inputs="float32").decision_function(rows)
    assert_parity(found, model.decision_function(rows))


@pytest.mark.parametrize("name", ["COPOD", "ECOD", "HBOS", "LODA"])
def test_a_model_that_is_too_sharp_is_refused_by_name(name, tmp_path):
    model = PLAIN[name]().fit(numbers() + np.array([1.7e9, 0, 0, 0]))
    message = f"{name} is too sharp for float32: use inputs='encoded'"
    with pytest.raises(ValueError, match=message):
        to_onnx(model, tmp_path / "model.onnx", inputs="float32")
    assert not [*tmp_path.iterdir()]


def test_tiny_scores_do_not_pass_the_check_by_their_size(tmp_path):
    class Tiny(BaseDetector):
        n_features_in_ = 4

        def __init__(self):
            super().__init__()

        def fit(self, X, y=None):
            self.decision_scores_ = self.decision_function(X)
            return self._process_decision_scores()

        def decision_function(self, X):
            return ((X * 1e-9 + 1).sum(axis=1) + -4) * 1e-3

    register_converter(Tiny, Tiny.decision_function)
    with pytest.raises(ValueError, match="Tiny is too sharp"):
        to_onnx(Tiny().fit(numbers()), tmp_path / "model.onnx", inputs="float32")


def test_rows_that_tie_at_the_threshold_keep_their_label(serve):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.choice([*"xyz"], 500), "b": rng.choice([*"uv"], 500)})
    for seed in range(4):
        detector = CWAE.from_paper(context="a", epoch_num=2, random_state=seed).fit(rows)
        served = serve(detector, inputs="float32")
        np.testing.assert_array_equal(served.predict(rows), detector.predict(rows))


def test_a_dismissed_row_stays_dismissed(serve):
    rows = pd.DataFrame(np.exp(5 * numbers(600, 3)) + 1e3).assign(user=np.arange(600) % 5)
    detector = CWAE(context="user", **QUICK).fit(rows)
    flagged = rows[detector.predict(rows) == 1]
    detector.feedback(flagged, [0] * len(flagged))
    assert (detector.score_parts(flagged)["verdicts: dismissed"] < 0).mean() > 0.9
    found = serve(detector, inputs="float32").decision_function(flagged)
    assert_parity(found, detector.decision_function(flagged))


def test_keys_beyond_int32_are_looked_up_or_refused():
    def look_up(width):
        graph = Graph(portable=True, is_32_bit=True)
        x, keys = graph.input("x", np.int32, 2), np.array([3, 5 * width + 7, 9_000 * width])
        found = arrays.look_up_sparse(keys, np.array([1.0, 2.0, 3.0]), x[:, :1], width, x[:, 1:2])
        graph.output("y", found, 1)
        cells = np.array([[0, 3], [5, 7], [9_000, 0], [6, 7], [5, 3], [70_000, 1]], np.int32)
        return open_on_cpu(graph.model().SerializeToString()).run(None, {"x": cells})[0]

    assert look_up(2**20).ravel().tolist() == [1, 2, 3, 0, 0, 0]
    with pytest.raises(OverflowError, match="int32"):
        look_up(2**31)


@pytest.mark.parametrize("reader", ["pyod_context", "serve.py"])
@pytest.mark.parametrize("group", CASES, ids=lambda group: group["reduction"]["kind"])
def test_conformance(group, reader):
    cells, wanted = np.array(group["cases"], float).T
    if reader == "serve.py":
        found = runpy.run_path(ROOT / "export" / "serve.py")["reduced"](group["reduction"], cells)
    else:
        found = reduce_numbers([Reduction(**group["reduction"])], cells[:, None])[:, 0]
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_a_client_without_our_code(tmp_path):
    fitted("CWAE").to_onnx(path := tmp_path / "model.onnx", inputs="float32")
    rows = today()
    rows.loc[800, ["amount", "time"]] = None
    rows.to_json(records := tmp_path / "records.json", orient="records", date_format="iso")
    printed = json.loads(run(sys.executable, ROOT / "export" / "serve.py", path, records))
    assert_parity(printed["score"], fitted("CWAE").decision_function(rows))
    assert printed["label"] == fitted("CWAE").predict(rows).tolist()
