"""Small tables in which it is plain which row should rank first."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from pyod_context import CWAE
from pyod_context.datasets import load_dataset
from tests.support import numbers


def scores(train, rows, context="user", **parameters):
    """The mean of three seeds: one fit's noise is as large as some of these effects."""
    rows = pd.DataFrame(rows, columns=pd.DataFrame(train).columns)
    fits = (CWAE(context=context, epoch_num=8, random_state=s, **parameters) for s in range(3))
    return np.mean([detector.fit(train).decision_function(rows) for detector in fits], axis=0)


def shops():
    """Ann goes once each to the mall, where all others go, and to a kiosk that few know."""
    visits = {("ann", "home"): 300, ("ann", "mall"): 1, ("ann", "kiosk"): 1, ("bob", "kiosk"): 50}
    visits |= {(f"user {number}", "mall"): 100 for number in range(10)}
    return pd.DataFrame(
        [pair for pair, n in visits.items() for _ in range(n)], columns=["user", "shop"]
    )


def another_users_habit_outranks_what_is_uncommon_everywhere():
    mall, kiosk = scores(shops(), [["ann", "mall"], ["ann", "kiosk"]])
    return mall > kiosk + 0.2


def a_routinely_new_terminal_does_not_outrank_a_high_amount():
    rng, user = np.random.default_rng(0), np.arange(4000) % 50
    terminal = np.where(rng.random(4000) < 0.7, user, rng.integers(400, size=4000)).astype(str)
    frame = pd.DataFrame(
        {"user": user, "terminal": terminal, "amount": user + rng.normal(size=4000)}
    )
    new, high = scores(frame, [[3, "4", 3], [3, "3", 6.5]], categorical="terminal")
    return high > new + 2


def noise_does_not_drown_the_column_that_matters():
    user = np.arange(3000) % 10
    frame = pd.DataFrame(numbers(3000, 20)).assign(user=user)
    frame[0] += 3 * user
    rows = frame[:1000].copy()
    rows[0] += 3.5 * (is_off := np.arange(1000) < 100)
    return average_precision_score(is_off, scores(frame, rows)) > 0.65


def a_routine_flag_does_not_drown_a_high_amount():
    rng, user = np.random.default_rng(0), np.arange(3000) % 10
    frame = pd.DataFrame({"user": user, "amount": 3 * user + rng.normal(size=3000)})
    frame["abroad"] = (rng.random(3000) < 0.08).astype(int)
    rows = frame[:1000].copy()
    rows["amount"] += 4 * (is_off := np.arange(1000) < 30)
    return average_precision_score(is_off, scores(frame, rows)) > 0.7


def mistyped_prices_in_training_stand_out_though_each_product_has_one_price():
    rng, product = np.random.default_rng(0), np.arange(3000) % 30
    frame = pd.DataFrame(numbers(3000, 2) + product[:, None]).assign(product=product)
    frame["price"] = (product + 4.99) * np.where(is_off := rng.random(3000) < 0.04, 10, 1)
    return average_precision_score(is_off, scores(frame, frame, "product")) > 0.9


def twin_columns_forecast_each_other_whatever_the_seed():
    frame = pd.DataFrame(numbers(2000, 6)).assign(user=np.arange(2000) % 10)
    frame[1] = frame[0] + 0.1 * frame[1]
    rows, is_off = frame[:400].copy(), np.arange(400) < 40
    rows.loc[is_off, 1] *= -1
    fits = (CWAE(context="user", random_state=seed).fit(frame) for seed in range(8))
    return min(average_precision_score(is_off, fit.decision_function(rows)) for fit in fits) > 0.5


def clusters(n_rows=2000):
    rng = np.random.default_rng(0)
    return rng.normal(size=(30, 6))[rng.integers(30, size=n_rows)] + 0.03 * numbers(n_rows, 6)


def a_row_just_off_its_cluster_stands_out():
    rows = (
        clusters()[:400] + 0.1 * numbers(400, 6, seed=1) * (is_off := np.arange(400) < 40)[:, None]
    )
    return average_precision_score(is_off, scores(clusters(), rows, None)) > 0.7


def a_far_row_stands_out_among_skewed_numbers():
    rows = np.exp(2 * numbers(2000, 8))
    far = rows[:200].copy()
    far[:, 0] = 1.2 * rows[:, 0].max()
    return np.mean(scores(rows, far, None) > np.quantile(scores(rows, rows, None), 0.99)) > 0.97


def anomalies_in_training_do_not_excuse_each_other():
    table = load_dataset("qcad-heartFailure")
    fits = (CWAE(context=table.context, random_state=seed).fit(table.X) for seed in range(3))
    return np.mean([average_precision_score(table.y, fit.decision_scores_) for fit in fits]) > 0.8


def a_quiet_user_is_hardly_blamed_for_it():
    users = np.append(np.arange(4000) % 40, [40] * 10)
    frame = pd.DataFrame({"user": users, "amount": users % 40 + numbers(4010, 1)[:, 0]})
    quiet, busy = scores(frame, [[40, 0], [0, 0]], "auto", candidates="user", categorical="user")
    return quiet < busy + 0.7


@pytest.mark.parametrize(
    "holds",
    [
        another_users_habit_outranks_what_is_uncommon_everywhere,
        noise_does_not_drown_the_column_that_matters,
        twin_columns_forecast_each_other_whatever_the_seed,
        a_routinely_new_terminal_does_not_outrank_a_high_amount,
        mistyped_prices_in_training_stand_out_though_each_product_has_one_price,
        a_routine_flag_does_not_drown_a_high_amount,
        a_row_just_off_its_cluster_stands_out,
        a_far_row_stands_out_among_skewed_numbers,
        a_quiet_user_is_hardly_blamed_for_it,
        anomalies_in_training_do_not_excuse_each_other,
    ],
)
@pytest.mark.slow
def test_the_defaults_rank_as_users_expect(holds, request):
    if holds is anomalies_in_training_do_not_excuse_each_other:
        request.getfixturevalue("real_data")
    assert holds()


def test_a_rare_chosen_context_raises_the_score():
    frame = pd.concat([shops(), pd.DataFrame([["eve", "mall"]] * 2, columns=["user", "shop"])])
    rare, common = scores(frame, [["eve", "mall"], ["user 0", "mall"]], "auto", candidates="user")
    assert rare > common + 1.5


def test_a_rare_value_is_not_excused_for_being_rare_everywhere():
    frame = pd.concat([shops(), pd.DataFrame({"user": ["ann"], "shop": "vault"})])
    mall, vault = scores(frame, [["ann", "mall"], ["ann", "vault"]])
    assert vault > 0.8 * mall


def test_a_value_never_seen_outranks_nearly_all_rows_even_in_a_varied_context():
    varied = pd.DataFrame({"user": "eve", "shop": list("abcdefghijklmnopqrst") * 20})
    frame = pd.concat([shops()] * 3 + [varied])
    assert scores(frame, [["eve", "casino"]]) > np.quantile(scores(frame, frame), 0.995)
