"""What each tuned constant is for. Every case holds as the code stands, and fails without it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from pyod_context import CADI, CWAE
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
    return mall > 1.15 * kiosk


def a_value_never_seen_ranks_first_even_in_a_varied_context():
    varied = pd.DataFrame({"user": "eve", "shop": list("abcdefghijklmnopqrst") * 20})
    frame = pd.concat([shops()] * 3 + [varied])
    elsewhere, never = scores(frame, [["bob", "mall"], ["eve", "casino"]])
    return never > 1.2 * elsewhere


def a_rare_value_is_not_excused_for_being_rare_everywhere():
    frame = pd.concat([shops(), pd.DataFrame({"user": ["ann"], "shop": "vault"})])
    mall, vault = scores(frame, [["ann", "mall"], ["ann", "vault"]])
    return vault > 0.8 * mall


def another_users_amount_outranks_an_equal_step_away_from_all():
    user = np.arange(2000) % 5
    frame = pd.DataFrame({"user": user, "amount": 4.0 * (user == 0) + numbers(2000, 1)[:, 0]})
    towards, away = scores(frame, [[0, 0.5], [0, 7.5]])
    return towards > away + 1.1


def a_routinely_new_terminal_does_not_outrank_a_high_amount():
    rng, user = np.random.default_rng(0), np.arange(4000) % 50
    terminal = np.where(rng.random(4000) < 0.7, user, rng.integers(400, size=4000)).astype(str)
    frame = pd.DataFrame(
        {"user": user, "terminal": terminal, "amount": user + rng.normal(size=4000)}
    )
    new, high = scores(frame, [[3, "4", 3], [3, "3", 6.5]], categorical="terminal")
    return high > new


def noise_adds_next_to_nothing():
    frame = pd.DataFrame(numbers(3000, 20)).assign(user="ann")
    return CWAE(context="user", epoch_num=8, random_state=0).fit(frame).raw_score(frame).std() < 0.5


def clusters(n_rows=2000):
    rng = np.random.default_rng(0)
    return rng.normal(size=(30, 6))[rng.integers(30, size=n_rows)] + 0.03 * numbers(n_rows, 6)


def a_row_just_off_its_cluster_stands_out():
    rows = (
        clusters()[:400] + 0.1 * numbers(400, 6, seed=1) * (is_off := np.arange(400) < 40)[:, None]
    )
    return average_precision_score(is_off, scores(clusters(), rows, None)) > 0.7


def a_clump_of_anomalies_does_not_shelter_its_kind():
    rows = numbers(1000, 4) @ numbers(4, 4, seed=1)
    rows[:30] = 3.5 * rows.std(axis=0) + 0.02 * numbers(30, 4)
    found = scores(rows, rows, None)
    return np.mean(found[30:] < np.median(found[:30])) > 0.6


def a_price_between_the_usual_ones_stands_out():
    prices = np.random.default_rng(0).choice(np.arange(1, 20) + 0.99, (2000, 1))
    return scores(prices, [[9.5]], None) > scores(prices, prices, None).max()


def anomalies_in_training_do_not_excuse_each_other():
    table = load_dataset("qcad-heartFailure")
    fits = (CWAE(context=table.context, random_state=seed).fit(table.X) for seed in range(3))
    return np.mean([average_precision_score(table.y, fit.decision_scores_) for fit in fits]) > 0.86


def a_rare_chosen_context_raises_the_score():
    frame = pd.concat([shops(), pd.DataFrame([["eve", "mall"]] * 2, columns=["user", "shop"])])
    rare, common = scores(frame, [["eve", "mall"], ["user 0", "mall"]], "auto", candidates="user")
    return rare > common + 5


def a_forest_tells_far_from_farther():
    far, farther = (
        CADI(context=None, random_state=0).fit(numbers(50, 1)).decision_function([[9], [99]])
    )
    return farther > far + 3


CASES = {
    "models.weighing._CONTRAST": (0, another_users_habit_outranks_what_is_uncommon_everywhere),
    "models.weighing._CONTRAST_REACH": (
        np.inf,
        a_rare_value_is_not_excused_for_being_rare_everywhere,
    ),
    "models.weighing._NUMBER_CONTRAST": (
        0,
        another_users_amount_outranks_an_equal_step_away_from_all,
    ),
    "models.views._CONTEXT_WORTH": (0, a_rare_chosen_context_raises_the_score),
    "models.leniency._SPREADS_ALLOWED": (
        0,
        a_routinely_new_terminal_does_not_outrank_a_high_amount,
    ),
    "models.leniency._NEVER_SEEN": (
        0,
        a_value_never_seen_ranks_first_even_in_a_varied_context,
    ),
    "models.leniency._TELLING": (1e-9, noise_adds_next_to_nothing),
    "models.neighbourhood._MIXTURE_WEIGHT": (0, a_row_just_off_its_cluster_stands_out),
    "models.neighbourhood._DISTANCE_WEIGHT": (0, a_clump_of_anomalies_does_not_shelter_its_kind),
    "models.neighbourhood._TRIMMED": (0, a_clump_of_anomalies_does_not_shelter_its_kind),
    "models.neighbourhood._HISTOGRAM_WEIGHT": (0, a_price_between_the_usual_ones_stands_out),
    "models.relative._NATS_IN_A_RANGE": (1e9, a_forest_tells_far_from_farther),
    "torch.conditional._MOST_SUSPECTS": (0, anomalies_in_training_do_not_excuse_each_other),
}


@pytest.mark.parametrize("constant", CASES)
def test_a_constant_does_its_job(constant, monkeypatch, request):
    removed, holds = CASES[constant]
    if holds is anomalies_in_training_do_not_excuse_each_other:
        request.getfixturevalue("real_data")
    assert holds()
    monkeypatch.setattr(f"pyod_context.fitting.{constant}", removed)
    assert not holds()
