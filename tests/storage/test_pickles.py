import gzip
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from pyod.models.ecod import ECOD

from pyod_context import CWAE, ContextWrapper
from tests.support import (
    MAKERS,
    ROOT,
    fitted,
    history,
    make,
    run_python,
    skip_if_its_libraries_are_newer,
    today,
)

OLD = sorted((ROOT / "tests" / "released" / "1").glob("c*.pickle.gz"))


def names_in(detector):
    """Everything that its pickle imports."""
    found = set()

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Spy(io.BytesIO(pickle.dumps(detector))).load()
    return found


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("context", ["auto", ["user", "amount"]])
def test_a_pickle_names_its_detector_and_nothing_else(name, context):
    wrapper = ContextWrapper(ECOD(), context=context)
    detector = (wrapper if name == "ContextWrapper" else make(name, context)).fit(history())
    detector.recalibrate(today()).predict_with_rejection(today(), c_r=0.001)
    own = f"{type(detector).__module__}.{name}"
    assert names_in(detector) - {"pyod.models.ecod.ECOD"} == {own}


def test_parameters_of_other_libraries_become_plain():
    detector = CWAE(
        context=history().columns[:1],
        ignore=pd.Series(["shop"]),
        device=torch.device("cpu"),
        random_state=np.random.RandomState(3),
        latent_dim=np.int64(4),
        epoch_num=1,
    ).fit(history())
    assert len(names_in(detector)) == 1
    refitted = pickle.loads(pickle.dumps(detector)).fit(history())
    assert (refitted.decision_scores_ == detector.decision_scores_).all()


@pytest.mark.parametrize("path", OLD, ids=lambda p: p.name)
def test_an_old_pickle_saved_again_is_plain(path):
    skip_if_its_libraries_are_newer(path)
    stored = pickle.loads(gzip.decompress(path.read_bytes()))
    assert len([name for name in names_in(stored) if name.startswith("pyod_context")]) == 1
    assert not any(name.startswith(("torch", "pandas")) for name in names_in(stored))


def test_loading_scoring_explaining_and_exporting_import_no_torch(tmp_path):
    (tmp_path / "all.pickle").write_bytes(pickle.dumps([fitted(name) for name in MAKERS]))
    today().to_parquet(tmp_path / "rows.parquet")
    code = """
import pickle, sys, pandas
rows = pandas.read_parquet(sys.argv[1] + "/rows.parquet")
for detector in pickle.load(open(sys.argv[1] + "/all.pickle", "rb")):
    detector.predict(rows), detector.explain(rows), detector.reasons(rows), repr(detector)
    detector.recalibrate(rows).to_onnx(sys.argv[1] + "/model.onnx")
print("torch" in sys.modules)
"""
    assert run_python(code, tmp_path).strip() == "False"


def test_a_part_from_a_later_release_is_named():
    state = fitted("CWAE").__getstate__()
    state["_state"]["fields"]["scorer"]["kind"] = "oracle"
    with pytest.raises(ValueError, match=r"'oracle'.*Upgrade"):
        CWAE().__setstate__(state)
