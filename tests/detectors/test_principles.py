"""The five principles of the row model, on seeded tables, for every conditional detector."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from tests.support import CONTEXTUAL, make

N_TRAIN, N_TEST, N_ODD = 3_000, 1_000, 30

pytestmark = [
    pytest.mark.parametrize("detector", CONTEXTUAL),
    pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)]),
]


def payments(seed):
    """Return payments in which each user has a usual amount and three usual shops."""
    rng, n = np.random.default_rng(seed), N_TRAIN + N_TEST
    user = rng.integers(40, size=n)
    return pd.DataFrame(
        {
            "user": [f"user {number}" for number in user],
            "shop": [f"shop {number}" for number in (user + rng.integers(3, size=n)) % 12],
            "amount": np.exp(rng.normal(4, 1, 40)[user] + rng.normal(0, 0.25, n)).round(2),
            "paid": pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.uniform(0, 300, n), "D"),
        }
    )


def fit(detector, rows, seed, **options):
    return make(detector, random_state=seed, **options).fit(rows[:N_TRAIN])


def refunds(rows, rng, share=0.03):
    return rows.assign(amount=rows["amount"] * np.where(rng.random(len(rows)) < share, -1, 1))


def placeholders(rows, rng, value=-999.0):
    return rows.assign(amount=rows["amount"].mask(rng.random(len(rows)) < 0.03, value))


def second_mode(rows, rng):
    is_in_it = rng.random(len(rows)) < 0.03
    return rows.assign(amount=rows["amount"].mask(is_in_it, rng.normal(1e6, 1e4, len(rows))))


ROUTINES = {
    "refunds": refunds,
    "placeholder": placeholders,
    "zeros": lambda rows, rng: placeholders(rows, rng, 0.0),
    "second mode": second_mode,
}

NO_INFORMATION = {
    "a copy": lambda rows, rng: rows.assign(again=rows["amount"]),
    "another unit and offset": lambda rows, rng: rows.assign(amount=rows["amount"] * 100 + 1e6),
    "heavy noise": lambda rows, rng: rows.assign(noise=rng.standard_cauchy(len(rows))),
    "a few refunds": lambda rows, rng: refunds(rows, rng, share=0.002),
}


@pytest.mark.parametrize("change", ROUTINES)
def test_what_is_routine_is_never_an_anomaly(detector, seed, change):
    clean = payments(seed)
    rows = ROUTINES[change](clean, np.random.default_rng(seed))
    fitted, later = fit(detector, rows, seed, contamination=0.01), rows[N_TRAIN:]
    is_changed = later["amount"] != clean["amount"][N_TRAIN:]
    assert fitted.predict(later[is_changed]).mean() < 0.25
    assert fitted.predict(later[:50].assign(amount=1e9)).all()


def test_evidence_bounds_surprise(detector, seed):
    rows = payments(seed)
    fitted, later = fit(detector, rows, seed, contamination=0.01), rows[N_TRAIN:][:15]
    new_shop = fitted.decision_function(later.assign(shop="a new shop"))
    errors = [
        fitted.decision_function(later.assign(amount=later["amount"] * factor))
        for factor in (1e3, 1e4, 1e6, 1e12)
    ]
    assert (new_shop > fitted.threshold_).all()
    assert np.median(new_shop) < np.median(errors[0])
    assert (np.diff(errors, axis=0) > -1e-3).all()


@pytest.mark.parametrize("change", NO_INFORMATION)
def test_adding_no_information_changes_nothing(detector, seed, change):
    rows = payments(seed)
    rows.loc[len(rows) - N_ODD :, "amount"] *= 4
    is_odd = np.arange(N_TEST) >= N_TEST - N_ODD

    def precision(table):
        scores = fit(detector, table, seed).decision_function(table[N_TRAIN:])
        return average_precision_score(is_odd, scores)

    changed = NO_INFORMATION[change](rows, np.random.default_rng(seed))
    assert precision(changed) > 0.85 * precision(rows) > 0.5


def test_a_row_never_vouches_for_itself(detector, seed):
    rows = payments(seed)[:N_TRAIN]
    rows.loc[:19, "shop"] = [f"once {number}" for number in range(20)]
    rows.loc[20:39, "user"] = rows["user"][40:60].to_numpy()
    fitted = fit(detector, rows, seed, contamination=0.02)
    again = fitted.decision_function(rows)
    assert (again > fitted.threshold_)[fitted.labels_ == 1].mean() >= 0.85
    tops = (np.argsort(-scores)[:100] for scores in (again, fitted.decision_scores_))
    assert len(np.intersect1d(*tops)) >= 75


def test_a_training_row_scored_again_is_blamed_on_its_own_rare_value(detector, seed, serve):
    rows = payments(seed)[:N_TRAIN]
    rows.loc[:4, "shop"] = [f"once {number}" for number in range(5)]
    fitted = fit(detector, rows, seed, contamination=0.02)
    for scorer in (fitted, serve(fitted), serve(fitted, inputs="float32")):
        assert scorer.predict(rows[:5]).all()
        assert set(scorer.reasons(rows[:5], top=1)["column"]) == {"shop"}


def test_a_dirty_cell_is_a_finding(detector, seed):
    rows = payments(seed).astype({"amount": object, "paid": str})
    rows.loc[[5, N_TRAIN], "amount"] = "12x.50"
    rows.loc[[6, N_TRAIN + 1], "paid"] = "20x5-01-01"
    fitted, later = fit(detector, rows, seed, contamination=0.01), rows[N_TRAIN:][:2]
    assert fitted.labels_[[5, 6]].all()
    assert fitted.predict(later).all()
    reasons = fitted.reasons(later, top=1)
    assert reasons["column"].tolist() == ["amount", "paid"]
    assert reasons["expected"].tolist() == ["not a number", "not a date"]
