"""Numbers that grow, wander or count upwards, which the row model leaves to history."""

import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest

from tests.history.logs import TODAY
from tests.history.monitoring import HOUR, fit, main_reason, monitor, of_h2_from, readings, two_days
from tests.support import make


def test_a_number_that_starts_to_wander_later_is_still_judged():
    detector, log = fit(readings(-100, 100, 0), adapt_after=0), readings(0, 100, 1)
    detector.partial_fit(log.assign(load=log["load"] + log.index / 10))
    assert [name in detector.explain(two_days()) for name in ("load", "total")] == [True, False]


def growing(first_hour, n_hours, hourly=1 / 168):
    """One hourly reading with a daily rhythm, which grows by so many deviations of its noise."""
    hours = np.arange(first_hour, first_hour + n_hours)
    noise = np.random.default_rng(n_hours).normal(size=n_hours)
    load = 50 + hourly * hours + 3 * np.sin(hours * np.pi / 12) + noise
    return pd.DataFrame({"time": TODAY + hours * HOUR, "load": load})


@cache
def of_growth(hourly=1 / 168):
    return fit_alone(growing(-1500, 1500, hourly))


def fit_alone(log):
    return make("CWAE", "auto", time="time", contamination=0.01).fit(log)


def test_a_lone_reading_may_go_on_growing():
    assert of_growth().predict(growing(0, 1400)).mean() < 0.03


@pytest.mark.parametrize("n_hours", [100, 600])
def test_steep_growth_is_normal_even_after_a_short_training(n_hours):
    assert fit_alone(growing(-n_hours, n_hours, 0.5)).predict(growing(0, 3000, 0.5)).mean() < 0.05


def test_a_wild_cell_in_training_hides_no_growth():
    log = growing(-1500, 1500)
    log.loc[500, "load"] = -9999
    assert fit_alone(log).predict(growing(0, 1400)).mean() < 0.03


def test_reasons_of_a_growing_reading_make_sense_for_any_cell():
    log = growing(0, 50)
    log.loc[20, "load"], log.loc[30, "time"] = np.inf, pd.NaT
    assert re.match(
        r"load is inf; its last readings suggested 4\d", main_reason(of_growth(), log, 20)
    )
    assert main_reason(of_growth(), log, 30).endswith("; any value")


def test_growth_is_still_normal_after_an_update():
    detector = pickle.loads(pickle.dumps(of_growth())).partial_fit(growing(0, 1000))
    assert detector.predict(growing(1000, 900)).mean() < 0.03


@pytest.mark.parametrize("hourly", [0.02, 0.5])
def test_steep_growth_hides_no_fault(hourly):
    log = growing(0, 720, hourly)
    log.loc[700:, "load"] -= 6
    labels = of_growth(hourly).predict(log)
    assert labels[700:704].all()
    assert labels[708:].mean() > 0.6


def test_a_growing_reading_that_falls_back_is_flagged_with_its_own_figures(serve):
    """It falls by four deviations, to where it was in training."""
    log = growing(0, 720)
    log.loc[700:, "load"] -= 4
    assert of_growth().predict(log)[700]
    reason = re.fullmatch(
        r"load is (.+); its last readings suggested (.+) to (.+)",
        main_reason(of_growth(), log, 700),
    )
    level, low, high = map(float, reason.groups())
    assert level == pytest.approx(log["load"][700], abs=0.1)
    assert level < low < level + 4 < high
    stream = serve(of_growth()).stream()
    scores = [stream.score_record(row).score for row in log.to_dict("records")]
    assert scores == pytest.approx(of_growth().decision_function(log), abs=1e-3)


@pytest.mark.parametrize(("load", "wake"), [(35, 30), (0, 200), (-9999, 100), (np.inf, 150)])
def test_a_days_fault_in_a_growing_reading_leaves_a_bounded_wake(load, wake):
    log = growing(0, 800)
    log.loc[100:123, "load"] = load
    labels = of_growth().predict(log)
    assert labels[102:124].all()
    without_fault = of_growth().predict(growing(0, 800))
    assert (labels == without_fault)[124 + wake :].all()


def test_a_reading_that_moved_once_and_settled_is_still_judged_by_its_level():
    log = readings(-800, 800, 0)
    log.loc[log["time"] > TODAY - 500 * HOUR, "load"] += 10
    assert "load" in fit(log).explain(two_days())


def test_a_lone_running_total_is_no_row_id():
    def alone(log):
        return log.query("host == 'h0'")[["time", "total"]].astype({"total": int})

    detector, log = fit(alone(readings(-200, 200, 0)), context="auto"), alone(two_days())
    assert detector.predict(log).sum() <= 2
    assert detector.predict(log.assign(total=log["total"] + 900 * (log.index > 100)))[17]


def test_a_counter_that_was_reset_in_training_and_has_gaps_is_still_one():
    def with_gaps(log):
        return log.assign(total=log["total"].where(log.index % 7 < 3))

    log = with_gaps(readings(-336, 336, 0))
    log.loc[log["time"] < TODAY - 170 * HOUR, "total"] += 170_000
    assert fit(log).predict(with_gaps(two_days())).mean() < 0.04


@pytest.mark.filterwarnings("ignore:Most values of column 'host'")
@pytest.mark.parametrize("how", ["after a gap", "after a missing cell", "of a newcomer"])
def test_a_counters_drop_is_flagged(how):
    log = two_days()
    row, before = of_h2_from(20, log).idxmax(), of_h2_from(17, log) & ~of_h2_from(20, log)
    log.loc[of_h2_from(20, log), "total"] -= 50_000
    changed = {
        "after a gap": log[~before],
        "after a missing cell": log.assign(total=log["total"].mask(before)),
        "of a newcomer": log.replace({"host": {"h2": "new"}}),
    }[how]
    jumps = monitor().explain(changed)["host: forecast"]
    assert jumps.idxmax() == row
    assert jumps[row] > 10
