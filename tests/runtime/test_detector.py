import pickle
from concurrent.futures import ThreadPoolExecutor

import onnx
import pandas as pd
import pytest

from pyod_context import OnnxDetector
from tests.support import assert_parity, fitted, run_python, today


@pytest.fixture
def served(exported):
    return OnnxDetector(exported(), "cpu")


def test_it_answers_as_the_detector_does(served):
    detector, rows = fitted("CWAE"), today()
    assert (served.threshold_, served.context_) == (detector.threshold_, ("user",))
    assert (served.predict(rows) == detector.predict(rows)).all()
    pd.testing.assert_frame_equal(
        served.context_thresholds_, detector.context_thresholds_, check_dtype=False
    )
    pd.testing.assert_frame_equal(served.reasons(rows), detector.reasons(rows), atol=1e-4)


def test_one_record(served):
    rows = today()
    record = rows.iloc[0].to_dict() | {"time": rows["time"].iloc[0].isoformat(), "other": 1}
    result = served.score_record(record)
    assert_parity(result.score, served.decision_function(rows)[0])
    assert result.label == served.predict(rows)[0]
    assert result.reasons()["column"].tolist() == served.reasons(rows[:1])["column"].tolist()
    record["amuont"] = record.pop("amount")
    with pytest.raises(ValueError, match=r"'amount' is missing.*'amuont'"):
        served.score_record(record)


def test_blocks_and_chunks_join_up(served, monkeypatch):
    wanted = served.decision_function(today()), served.explain(today())
    monkeypatch.setattr("pyod_context.tables.schema.BLOCK_ROWS", 33)
    monkeypatch.setattr("pyod_context.runtime.sessions._CPU_CHUNK_BYTES", 1)
    assert_parity(served.decision_function(today()), wanted[0])
    assert_parity(served.explain(today()), wanted[1])
    assert_parity(fitted("CWAE").decision_function(today()), wanted[0])


def test_threads_share_one_detector(served):
    parts = [today()[i::8] for i in range(8)] * 5
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(served.explain, parts))
    assert all(cells.equals(served.explain(part)) for cells, part in zip(found, parts, strict=True))


def test_a_pickle_needs_no_file(served, tmp_path, exported):
    (path := tmp_path / "copy.onnx").write_bytes(exported().read_bytes())
    state = pickle.dumps(OnnxDetector(path, "cpu"))
    path.unlink()
    assert pickle.loads(state).reasons(today()).equals(served.reasons(today()))


def test_serving_imports_no_training_library(exported, tmp_path):
    today().to_csv(tmp_path / "today.csv", index=False)
    code = """
import sys, pandas
from pyod_context import OnnxDetector
from pyod_context.cli import main
model, rows, out = sys.argv[1:]
OnnxDetector(model).reasons(pandas.read_csv(rows))
assert not main(["score", model, rows, "-o", out]) + main(["report", model, rows, "-o", out])
print({"torch", "pyod", "sklearn", "scipy"} & set(sys.modules))
"""
    assert run_python(code, exported(), tmp_path / "today.csv", tmp_path / "out").endswith(
        "set()\n"
    )


def edited(content, key, value):
    model = onnx.load_model_from_string(content)
    entries = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, entries | {key: value})
    return model.SerializeToString()


def flipped(content):
    weights = max(
        (t.raw_data for t in onnx.load_model_from_string(content).graph.initializer), key=len
    )
    return content.replace(weights, weights[::-1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"user,amount\n", "not an ONNX file"),
        (lambda content: content[: len(content) // 2], "truncated"),
        (
            lambda content: onnx.ModelProto(producer_name="other").SerializeToString(),
            "not written by",
        ),
        (lambda content: edited(content, "format_version", "99"), "format version 99.*Upgrade"),
        (lambda content: edited(content, "threshold", "0.0"), "changed after export"),
        (lambda content: edited(content, "schema", "{"), "changed after export"),
        (flipped, "damaged"),
    ],
)
def test_bad_files_are_refused_by_name(damage, message, exported, tmp_path):
    (tmp_path / "bad.onnx").write_bytes(damage(exported().read_bytes()))
    with pytest.raises(ValueError, match=f"bad.onnx.*{message}"):
        OnnxDetector(tmp_path / "bad.onnx")


def test_others_may_add_metadata(served, exported, tmp_path):
    (tmp_path / "tagged.onnx").write_bytes(edited(exported().read_bytes(), "owner", "fraud team"))
    assert OnnxDetector(tmp_path / "tagged.onnx").threshold_ == served.threshold_
