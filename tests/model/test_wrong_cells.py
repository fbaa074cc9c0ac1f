"""Wrong cells in tables for which no context is named."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from pyod_context import CWAE

N_ROWS = 3_000


def auroc(frame, is_wrong):
    detector = CWAE(context=None, categorical=frame.select_dtypes(int).columns, random_state=0)
    return roc_auc_score(is_wrong, detector.fit(frame).decision_scores_)


def test_a_common_value_from_another_row_outranks_rows_that_are_merely_uncommon():
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=N_ROWS)
    is_wrong = rng.random(N_ROWS) < 0.01
    family = rng.geometric(0.6, (N_ROWS, 1)).clip(max=4)
    traits = np.where(rng.random((N_ROWS, 24)) < 0.7, family, family - 1)
    frame = pd.DataFrame(traits).add_prefix("trait ")
    frame = frame.assign(kind=kind, label=np.where(is_wrong, (kind + 1) % 3, kind))
    assert auroc(frame, is_wrong) > 0.96


def test_a_typo_in_a_nearly_constant_column_outranks_the_tails_of_numbers():
    rng = np.random.default_rng(0)
    region = rng.integers(40, size=N_ROWS)
    is_wrong = rng.random(N_ROWS) < 0.08
    frame = pd.DataFrame(rng.normal(size=(40, 5))[region] + rng.normal(0, 0.5, (N_ROWS, 5)))
    status = np.where(is_wrong, rng.integers(1, 40, N_ROWS), 0)
    frame = frame.add_prefix("size ").assign(region=region, status=status)
    detector = CWAE(categorical=["region", "status"], random_state=0).fit(frame)
    assert roc_auc_score(is_wrong, detector.decision_scores_) > 0.82


def test_a_column_of_ever_new_names_does_not_lift_their_rows():
    rng = np.random.default_rng(0)
    is_new = rng.random(N_ROWS) < 0.2
    name = np.where(is_new, np.arange(N_ROWS) + 1_000, rng.integers(600, size=N_ROWS))
    frame = pd.DataFrame(rng.normal(size=(N_ROWS, 3))).add_prefix("size ").assign(name=name)
    assert auroc(frame, is_new) < 0.65
