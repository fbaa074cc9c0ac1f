"""What the fit finds in a column of numbers, and what follows for scores."""

import numpy as np
import pandas as pd
import pytest

from pyod_context import CWAE
from pyod_context.datasets import make_payments
from pyod_context.model.shapes import Shape
from tests.support import make

N = 3_000


def shape_of(numbers):
    return Shape.of(numbers, np.arange(N) >= 0.85 * N, lambda _: False, lambda: True)


def table(x):
    return pd.DataFrame({"user": np.resize([*"abc"], len(x)), "x": x})


@pytest.mark.parametrize("kind", ["standard_normal", "lognormal", "random", "standard_exponential"])
def test_a_smooth_column_is_not_cut(kind):
    shape = shape_of(getattr(np.random.default_rng(0), kind)(size=N))
    assert (shape.atoms, shape.valleys, shape.is_signed) == ((), (), False)


def test_a_placeholder_is_no_edge_and_a_counter_has_none():
    numbers = np.random.default_rng(0).uniform(10, 20, N)
    shape = shape_of(np.where(np.arange(N) % 30, numbers, -999))
    assert np.ravel(shape.atoms) == pytest.approx(-999, abs=0.1)
    assert (shape.low, shape.high) == pytest.approx((10, 20), abs=0.2)
    assert shape_of(numbers.cumsum()).high == np.inf


@pytest.mark.parametrize("column", ["amount", "shop"])
@pytest.mark.parametrize("n_blanks", [1, 2, 5])
def test_a_few_blank_cells_in_training_do_not_vouch_for_each_other(column, n_blanks):
    rows = make_payments(2_000, n_users=20, contamination=0, random_state=0)[0]
    is_blank = rows.index.isin(np.random.default_rng(0).choice(len(rows), n_blanks, replace=False))
    rows[column] = rows[column].mask(is_blank)
    detector = CWAE(context="user", contamination=0.01, random_state=0).fit(rows)
    assert detector.labels_[is_blank].all()
    assert detector.predict(rows)[is_blank].all()


@pytest.mark.parametrize("column", ["amount", "shop"])
def test_blank_cells_are_usual_for_a_small_context_that_always_has_them(column):
    rows = make_payments(2_000, n_users=20, contamination=0, random_state=0)[0]
    own = rows[rows["user"] == rows["user"][0]].assign(user="small")
    own[column] = own[column].mask(own.index >= 0)
    detector = CWAE(context="user", contamination=0.01, random_state=0)
    assert detector.fit(pd.concat([rows, own[:8]])).predict(own[8:]).mean() < 0.5


def test_a_gap_between_modes_and_a_step_past_a_hard_edge_are_odd(serve):
    rng = np.random.default_rng(0)
    detector = make("CWAE", contamination=0.01)
    detector.fit(table(rng.uniform(0, 10, N) + 90 * (rng.random(N) < 0.3)))
    rows = table([5, 95, 50, -2, 103])
    for scorer in (detector, serve(detector), serve(detector, inputs="float32")):
        assert scorer.predict(rows).tolist() == [0, 0, 1, 1, 1]


def test_a_chosen_context_gets_the_blame_where_all_that_it_determines_disagree():
    rng = np.random.default_rng(0)
    site = rng.integers(30, size=N)
    names = {"site": site, "city": site // 2, "brand": site % 7, "size": site % 4}
    rows = pd.DataFrame({name: [f"{name} {n}" for n in own] for name, own in names.items()})
    detector = make("CWAE", "auto").fit(rows)
    mistyped = rows[site == 0][:1].assign(site="site 17")
    assert detector.context_ == ("site",)
    assert detector.explain(mistyped).idxmax(axis=1).tolist() == ["site"]


def test_an_unknown_users_reason_quotes_no_other_users_card():
    user = np.arange(N) % 60
    cards = [f"4000-1234-0000-{n:04}" for n in user]
    rows = pd.DataFrame({"user": [f"u{n}" for n in user], "card": cards})
    reasons = make("CADI").fit(rows).reasons(rows[:1].assign(user="new", card="5000-1"))
    assert reasons["expected"].tolist() == ["one of 60 known values"]
