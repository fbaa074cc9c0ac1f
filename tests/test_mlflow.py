"""Each way of keeping a model in MLflow. It is saved in one process and loaded in another."""

import pickle

import pandas as pd
import pytest

from pyod_context import OnnxDetector
from tests.support import assert_parity, fitted, run_python, today


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    today().to_parquet("today.parquet")


def save(call, path):
    run_python(f"import mlflow, onnx, pickle, sys; mlflow.{call}, pip_requirements=[])", path)


def predicted():
    run_python(
        "import mlflow, pandas as pd; rows = pd.read_parquet('today.parquet');"
        "pd.DataFrame(mlflow.pyfunc.load_model('kept').predict(rows)).to_parquet('out.parquet')"
    )
    return pd.read_parquet("out.parquet")


def test_a_file_with_our_loader_scores_a_dataframe(exported):
    call = "pyfunc.save_model('kept', loader_module='pyod_context.mlflow', data_path=sys.argv[1]"
    save(call, exported())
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
    (side_file,) = (tmp_path / "kept").glob("*.data")
    side_file.unlink()
    served = pickle.loads(pickle.dumps(served))
    assert_parity(served.explain(today()), fitted("CWAE").explain(today()))
    with pytest.raises(ValueError, match="weights in a side file"):
        OnnxDetector("kept/model.onnx")
