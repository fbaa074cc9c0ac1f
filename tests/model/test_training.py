"""What a training row is judged by, against a count in pandas."""

import numpy as np
import pandas as pd
import pytest

from pyod_context.model.feature_fitting import fit_features
from pyod_context.model.fields import standard
from pyod_context.model.training import Training, fit_statistics
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.inference import infer_schema

RNG = np.random.default_rng(0)
LOG = pd.DataFrame({"user": RNG.zipf(1.5, 800), "page": RNG.zipf(1.5, 800)}).map("id {}".format)
TIMES = RNG.permutation(800).astype(float)


def training_of(times):
    schema = infer_schema(LOG, context=("user",), categorical=["user", "page"])
    encoded = schema.encode(LOG)
    features = fit_features(schema, encoded, standard, ("user",), trusts_context=True)
    rows = features.compute(encoded)
    statistics = fit_statistics(features, rows, 1)
    return Training.of(features, rows, statistics, np.random.default_rng(0), True, times)


def rows_of_the_user(training):
    return training.out_of_fold(lambda rows, others: others.group_rows[0][rows.groups[:, 0]])


def count(column, sees):
    """How many of the rows that each row `sees` have its value. All but one are scaled to 800."""
    values = LOG[column].to_numpy()
    found = (sees & (values[:, None] == values)).sum(axis=1)
    return np.where(found, 1 + (found - 1) * 800 / sees.sum(axis=1), 0)


def test_with_a_clock_the_later_half_knows_only_its_past_and_the_earlier_only_its_future():
    training, eighth = training_of(TIMES), TIMES // 100
    own = eighth[:, None]
    sees = np.where(own >= 4, eighth < own, eighth > own)
    assert rows_of_the_user(training) == pytest.approx(count("user", sees), abs=1)
    assert (training.out_of_fold_rows.codes[:, 0] == UNSEEN).tolist() == (
        count("page", sees) == 0
    ).tolist()
    assert training.held_out.tolist() == (TIMES >= 680).tolist()


def test_without_one_a_row_knows_all_but_a_random_eighth():
    training = training_of(None)
    eighth = training.ranks // 100
    assert rows_of_the_user(training) == pytest.approx(
        count("user", eighth[:, None] != eighth), abs=1
    )
    assert np.corrcoef(eighth, np.arange(800))[0, 1] == pytest.approx(0, abs=0.15)
