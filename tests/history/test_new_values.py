"""How much a value that is new for its actor counts, and a run of such rows."""

import numpy as np
import pandas as pd
import pytest

from tests.history.logs import burst, past, timed, trained


@pytest.mark.filterwarnings("ignore:.*'app'")
def test_a_new_value_is_cheap_for_an_actor_whose_new_values_came_in_bursts():
    days = pd.date_range("2026-03-03", periods=18)
    visits = [
        burst(20, user, day, 80_000, app=app)
        for day in days
        for user, app in (("steady", "b"), ("restless", f"app {day:%d}"))
    ]
    detector = timed(entities=None).fit(pd.concat([past(), *visits]))
    rows = pd.concat([burst(1, user, app="brand new") for user in ("steady", "restless")])
    steady, restless = detector.explain(rows)["user with app: first"]
    assert restless < steady / 3


@pytest.mark.filterwarnings("ignore:.*'app'")
def test_a_new_value_is_dear_for_an_actor_who_met_all_its_values_at_the_start():
    apps = {"settled": np.arange(360).clip(max=17), "restless": np.arange(360) // 20}
    visits = [
        burst(360, user, past()["time"].min(), 18 * 86_400, app=[f"app {n}" for n in numbers])
        for user, numbers in apps.items()
    ]
    detector = timed(entities=None).fit(pd.concat([past(), *visits]))
    rows = pd.concat([burst(1, user, app="brand new") for user in apps])
    settled, restless = detector.explain(rows)["user with app: first"]
    assert restless < settled / 3


def test_an_odd_state_that_lasts_does_not_drown_other_evidence_by_its_streak():
    detector = timed(entities=None).fit(past())
    streak = detector.explain(burst(300, seconds=86_400, bytes=5_000.0))["user: streak"]
    assert 3 < streak.max() < 8


def test_a_streak_ends_once_the_odd_state_has_become_the_actors_normal():
    rows = burst(4_000, seconds=600 * 86_400, bytes=5_000.0)
    streak = trained().explain(rows)["user: streak"]
    assert streak[20:200].min() > 3
    assert streak[-500:].max() == 0


def test_a_newcomers_first_odd_rows_make_no_streak():
    known, new = (burst(12, user, seconds=3_600, bytes=5_000.0) for user in ("u7", "new"))
    assert trained().explain(known)["user: streak"].max() > 3
    assert trained().explain(new)["user: streak"].max() == 0


@pytest.mark.filterwarnings("ignore:.*events have come after later ones")
def test_late_events_count_towards_the_actors_normal(serve):
    rows = burst(4_000, seconds=600 * 86_400, bytes=5_000.0)
    in_order, shuffled = serve(trained()).stream(), serve(trained()).stream()
    for start in range(0, 3_900, 100):
        in_order.decision_function(rows[start : start + 100])
        shuffled.decision_function(rows[start + 90 : start + 100])
        shuffled.decision_function(rows[start : start + 90])
    last = rows[3_900:]
    assert shuffled.decision_function(last) == pytest.approx(in_order.decision_function(last))
