"""What earlier releases stored. Never regenerate these files: add a folder for a new version."""

import gzip
import pickle

import pandas as pd
import pytest

from pyod_context import CWAE, OnnxDetector
from tests.support import ROOT, assert_parity, fitted

RELEASED = ROOT / "tests" / "released"
FILES = sorted([*RELEASED.glob("*/*.onnx"), *RELEASED.glob("*/*.pickle.gz")])


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_opens_whole(path, serve):
    """rows.csv holds rows to score, and each model's score, label and main reason for them."""
    rows, name = pd.read_csv(path.with_name("rows.csv")), path.name.partition(".")[0]
    if path.suffix == ".onnx":
        scorers = [OnnxDetector(path, "cpu")]
    else:
        detector = pickle.loads(gzip.decompress(path.read_bytes()))
        scorers = [detector, serve(detector.recalibrate())]
    for scorer in scorers:
        assert_parity(scorer.decision_function(rows), rows[f"{name} score"])
        assert (scorer.predict(rows) == rows[f"{name} label"]).all()
        assert (scorer.reasons(rows, top=1)["expected"] == rows[f"{name} expected"]).all()
        assert scorer.context_thresholds_["n_rows"].sum() == 200


def test_version_1_is_kept():
    assert sum(path.parent.name == "1" for path in FILES) == 8


def test_a_newer_pickle_is_refused():
    with pytest.raises(ValueError, match=r"state version 99.*Upgrade"):
        CWAE().__setstate__(fitted("CWAE").__getstate__() | {"state_version": 99})
