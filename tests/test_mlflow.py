"""Each way of keeping a model in MLflow. It is saved in one process and loaded in another."""

import pickle

import onnx
import pandas as pd
import pytest
from onnx.external_data_helper import ExternalDataInfo

from pyod_context import OnnxDetector
from tests.history.logs import burst, trained
from tests.support import assert_parity, fitted, history, make, run_python, today


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    today().to_parquet("today.parquet")


LOADER = "pyfunc.save_model('kept', loader_module='pyod_context.mlflow', data_path=sys.argv[1]"


def save(call, path, requirements="[]"):
    code = f"import mlflow, onnx, pickle, sys; mlflow.{call}, pip_requirements={requirements})"
    run_python(code, path)


def predicted():
    run_python(
        "import mlflow, pandas as pd; rows = pd.read_parquet('today.parquet');"
        "pd.DataFrame(mlflow.pyfunc.load_model('kept').predict(rows)).to_parquet('out.parquet')"
    )
    return pd.read_parquet("out.parquet")


def test_a_file_with_our_loader_scores_a_dataframe(exported):
    save(LOADER, exported())
    found = predicted()
    assert found.index.equals(today().index)
    assert_parity(found["score"], fitted("CWAE").decision_function(today()))
    assert found["label"].tolist() == fitted("CWAE").predict(today()).tolist()


def test_a_detector_is_a_scikit_learn_model(tmp_path):
    (tmp_path / "detector").write_bytes(pickle.dumps(fitted("CWAE")))
    detector = "pickle.load(open(sys.argv[1], 'rb'))"
    save(f"sklearn.save_model({detector}, 'kept', serialization_format='pickle'", "detector")
    assert predicted().iloc[:, 0].tolist() == fitted("CWAE").predict(today()).tolist()


def test_a_file_whose_weights_were_moved_aside_opens(exported, tmp_path):
    save("onnx.save_model(onnx.load(sys.argv[1]), 'kept'", exported())
    served = OnnxDetector("kept/model.onnx", "cpu")
    weights = onnx.load("kept/model.onnx", load_external_data=False).graph.initializer
    (side_file,) = {ExternalDataInfo(tensor).location for tensor in weights} - {""}
    (tmp_path / "kept" / side_file).unlink()
    served = pickle.loads(pickle.dumps(served))
    assert_parity(served.explain(today()), fitted("CWAE").explain(today()))
    with pytest.raises(ValueError, match="weights in a side file"):
        OnnxDetector("kept/model.onnx")


@pytest.mark.slow
def test_mlflow_finds_that_a_model_needs_this_package(exported, tmp_path):
    save(LOADER, exported(), requirements=None)
    assert "pyod-context" in (tmp_path / "kept/requirements.txt").read_text().replace("_", "-")


def test_each_form_of_request_goes_on_with_one_stream():
    trained().to_onnx("model.onnx")
    save(LOADER, "model.onnx")
    burst().to_json("events.json", orient="records", date_format="iso")
    script = """if True:
        import json, mlflow
        from mlflow.pyfunc.scoring_server import invocations

        model, events = mlflow.pyfunc.load_model("kept"), json.load(open("events.json"))
        scores = [model.predict(event)["score"][0] for event in events[:20]]
        columns = {name: [event[name] for event in events[30:35]] for name in events[0]}
        bodies = {"instances": events[20:30], "inputs": columns, "dataframe_records": events[35:]}
        for form, body in bodies.items():
            answer = invocations(json.dumps({form: body}), "application/json", model, None)
            scores += [row["score"] for row in json.loads(answer.response)["predictions"]]
        json.dump(scores, open("scores.json", "w"))
    """
    run_python(script)
    found = pd.read_json("scores.json", typ="series")
    assert_parity(found, trained().decision_function(burst()))


def test_long_ids_that_a_gap_has_made_floats_are_still_known(serve):
    def with_ids(rows, step):
        return rows.assign(user=1234567890123456789 + step * rows["user"].str[1:].astype(int))

    served, rows = serve(make("CADI").fit(with_ids(history(), 10**6))), with_ids(today(), 10**6)
    found = served.decision_function(rows.astype({"user": float}))
    assert_parity(found, served.decision_function(rows))
    served = serve(make("CADI").fit(with_ids(history(), 1)))
    with pytest.warns(UserWarning, match="'user' has values that are training's in another"):
        served.decision_function(with_ids(today(), 1).astype({"user": float}))
