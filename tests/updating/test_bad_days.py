"""What an unattended job meets: stray times, rows that come again, nights, and changed settings."""

import pickle
from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest

from pyod_context.history import ledger
from tests.support import assert_parity, make
from tests.updating.days import START, days, payments, trained

STRAYS = pytest.mark.parametrize(("n", "by"), [(1, 3), (1, 10), (6, 365), (1, 70_000), (2, -7_000)])


def misdated(rows, by):
    return rows.assign(time=rows["time"] + pd.Timedelta(days=by))


def flood(day):
    rows = payments(day, 30)
    return rows.assign(time=rows["time"].iloc[0] + pd.to_timedelta(range(30), unit="s"))


def n_learned(detector):
    return detector.context_thresholds_["n_rows"].sum()


@pytest.mark.parametrize(("n", "by"), [(1, 10), (6, 365), (1, 70_000), (2, -7_000)])
def test_stray_times_in_a_fit_leave_history_as_it_is(n, by):
    rows = pd.concat([days(0, 20), misdated(payments(19, n), by)])
    with pytest.warns(UserWarning, match=f"{n} rows? ha.* a time that is taken for a mistake"):
        detector = make("CADI", time="time", contamination=0.02).fit(rows)
    found, wanted = (
        d.score_parts(flood(20))["user: rate"] for d in (detector, trained("CADI", "time"))
    )
    np.testing.assert_allclose(found, wanted, rtol=0.1)
    assert detector._state.history.fading == trained("CADI", "time")._state.history.fading


@pytest.mark.parametrize(("n", "by"), [(1, 2), (30, 3), (6, 365), (1, 70_000), (2, -7_000)])
def test_stray_times_in_an_update_change_nothing(n, by):
    clean, detector = trained("CADI", "time").partial_fit(days(20)), trained("CADI", "time")
    with pytest.warns(UserWarning, match="taken for a mistake.*not learned"):
        detector.partial_fit(pd.concat([misdated(payments(20, n, user="new"), by), days(20)]))
    assert pickle.dumps(detector.__getstate__()["_state"]) == pickle.dumps(
        clean.__getstate__()["_state"]
    )


def test_a_lone_stray_changes_nothing_and_a_log_that_resumes_is_learned():
    before = pickle.dumps(detector := trained("CADI", "time"))
    with pytest.warns(UserWarning, match="10 days after the rest"):
        detector.partial_fit(payments(29, 1).assign(time=START + pd.Timedelta(days=30)))
    assert pickle.dumps(detector) == before
    assert n_learned(detector.partial_fit(days(30))) > 4_190


def test_whole_days_with_the_wrong_year_are_undone_when_the_log_goes_back():
    clean = trained("CADI", "time").partial_fit(days(20))
    with pytest.warns(UserWarning, match="leap ahead by 365 days"):
        detector = copy(clean).partial_fit(misdated(days(21), 365))
    detector = copy(detector.partial_fit(misdated(days(22, 25), 365)))
    with pytest.warns(UserWarning, match="are undone"):
        detector.partial_fit(days(21, 23))
    assert_parity(
        *(d.decision_function(flood(23)) for d in (detector, clean.partial_fit(days(21, 23))))
    )


@pytest.mark.filterwarnings("ignore:These events")
def test_a_day_that_a_backfill_has_undone_can_be_passed_again():
    detector = trained("CADI", "time", 0).partial_fit(days(50)).partial_fit(days(20, 50))
    assert n_learned(detector.partial_fit(days(50))) == 51 * 200


def test_a_verdict_among_unreviewed_rows_is_no_stray():
    verdicts = np.where(np.isin(np.arange(2_400), [5, 2_399]), 1, np.nan)
    assert trained("CADI", "time").feedback(days(20, 32), verdicts)._experience.verdicts.size == 2


@STRAYS
def test_a_stray_verdict_leaves_the_others_their_effect(n, by):
    confirmed, probe = payments(19, 8, terminal="t7"), payments(20, 1, terminal="t7")
    rows, labels = pd.concat([days(19), confirmed]), [0] * 200 + [1] * 8
    detector = trained("CADI", "time").feedback(rows, labels)
    wanted = detector.score_parts(probe)["verdicts: confirmed"].item()
    with pytest.warns(UserWarning, match="taken for a mistake"):
        detector.feedback(misdated(payments(19, n, user="u1", terminal="t1"), by + 1), [0] * n)
    assert detector.score_parts(probe)["verdicts: confirmed"].item() == pytest.approx(wanted, 0.02)
    assert wanted > 1


def test_a_stray_time_makes_nobody_absent():
    cases = trained("CADI", "time").cases(pd.concat([days(20), misdated(payments(20, 1), 5)]))
    assert cases["n_rows"].min() > 0


@pytest.mark.parametrize("clock", ["dates", "office hours"])
@pytest.mark.slow
def test_a_silence_keeps_its_nights_through_daily_updates(clock):
    def logged(rows):
        dates = rows["time"].dt.floor("D")
        hours = pd.Timedelta("9h") + (rows["time"] - dates) / 3
        return rows.assign(time=dates if clock == "dates" else dates + hours)

    at_once = make("CADI", time="time", contamination=0.02).fit(logged(days(0, 20)))
    daily, back = copy(at_once), logged(payments(39, 1))
    at_once.partial_fit(logged(days(20, 39).query("user != 'u0'")))
    for day in range(20, 39):
        daily.partial_fit(logged(days(day).query("user != 'u0'")))
    found, wanted = (
        d.reasons(back, top=9).set_index("column").loc["user: pace"] for d in (daily, at_once)
    )
    assert found["value"] == wanted["value"] == "first event in 20 days for user u0"
    assert found["contribution"] == pytest.approx(wanted["contribution"], 0.01)


SHAPES = {
    "events": (lambda rows: rows, "time"),
    "dates": (
        lambda rows: rows.assign(time=rows["time"].dt.floor("D"))[["user", "shop", "time"]],
        "time",
    ),
    "a clock": (lambda rows: rows, None),
    "no clock": (lambda rows: rows.drop(columns="time"), None),
    "few kinds": (lambda rows: rows[["user", "shop"]], None),
}


@cache
def fitted_on(shape):
    shaped, time = SHAPES[shape]
    return make("CADI", time=time, adapt_after=0).fit(shaped(days(0, 20)))


@cache
def updated_on(shape):
    shaped = SHAPES[shape][0]
    return copy(fitted_on(shape)).partial_fit(shaped(days(20))).partial_fit(shaped(days(21)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "spans",
    [[(20, 21), (20, 21), (21, 22)], [(20, 21), (20, 22)], [(0, 21), (0, 22)]],
    ids=["twice", "rolling", "grown"],
)
def test_each_row_is_learned_once(shape, spans):
    shaped, detector, clean = SHAPES[shape][0], copy(fitted_on(shape)), updated_on(shape)
    with pytest.warns(UserWarning, match="were learned before"):
        [detector.partial_fit(shaped(days(*span))) for span in spans]
    assert n_learned(detector) == n_learned(clean) == 4_400
    assert_parity(*(own.decision_function(shaped(days(22))) for own in (detector, clean)))


def test_an_overlap_of_one_row_and_a_late_row_are_told_apart():
    detector = copy(fitted_on("events")).partial_fit(days(20).drop(100))
    with pytest.warns(UserWarning, match="^1 of these rows"):
        detector.partial_fit(pd.concat([days(20).loc[[100, 199]], days(21)]))
    assert n_learned(detector) == 4_400


def test_alike_rows_of_one_date_that_come_in_parts_are_all_learned():
    detector, rows = copy(fitted_on("dates")), SHAPES["dates"][0](days(20))
    for part in (rows[:150], rows[150:197], rows[197:]):
        detector.partial_fit(part)
    with pytest.warns(UserWarning, match="^47 of these rows"):
        assert n_learned(detector.partial_fit(rows[150:197])) == 4_200


def test_a_copy_with_whole_milliseconds_is_known():
    rows = days(20).assign(time=days(20)["time"] + pd.to_timedelta(np.arange(200) * 37, unit="us"))
    detector = copy(fitted_on("events")).partial_fit(rows)
    with pytest.warns(UserWarning, match="^200 of these rows"):
        detector.partial_fit(rows.assign(time=rows["time"].dt.floor("ms"))[::-1])


def test_a_log_that_has_grown_beyond_the_ledger_is_learned_once(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_EVENTS", 100)
    detector = make("CADI", time="time", adapt_after=0).fit(days(0, 5))
    with pytest.warns(UserWarning, match="^1,000 of these rows"):
        assert n_learned(detector.partial_fit(days(0, 6))) == 1_200


@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.parametrize("how", ["recalibrate", "validation"])
def test_a_calibration_holds_through_retraining(how, time):
    def noisier(*span):
        rows = days(*span)
        noise = np.random.default_rng(span).lognormal(0, 0.35, len(rows))
        return rows.assign(amount=(rows["amount"] * noise).round(2))

    if how == "recalibrate":
        detector = trained(time=time).recalibrate(noisier(20, 30))
    else:
        detector = make("CWAE", time=time, contamination=0.02).fit(
            days(0, 20), validation=noisier(20, 30)
        )
    assert trained(time=time).predict(noisier(32, 90)).mean() > 0.06
    assert 0.01 < detector.predict(noisier(32, 90)).mean() < 0.03
    assert detector.partial_fit(noisier(30, 32))._experience.trained_at > 4_000
    assert 0.01 < detector.predict(noisier(32, 90)).mean() < 0.03


@pytest.mark.parametrize(
    "change",
    [{"context": "shop"}, {"time": "time"}, {"ignore": ["shop"]}, {"direction": {"amount": "low"}}],
)
def test_a_columns_role_cannot_change_between_updates(change):
    detector = pickle.loads(pickle.dumps(trained("CADI").set_params(**change)))
    with pytest.raises(ValueError, match=f"^{next(iter(change))} is .* now, but was .* at fit"):
        detector.partial_fit(days(20))
    assert n_learned(detector.fit(days(0, 2)).partial_fit(days(2))) > 500


def test_other_parameters_can():
    detector = trained("CADI").set_params(context=["user"], adapt_after=0, n_estimators=9)
    assert n_learned(detector.partial_fit(days(20))) == 4_200


def hosts(day, change=None):
    """Four hosts report each hour."""
    rng, host, hour = np.random.default_rng(day), np.tile(range(4), 24), np.arange(24).repeat(4)
    rows = pd.DataFrame(
        {
            "host": [f"h{n}" for n in host],
            "time": START + pd.to_timedelta(24 * day + hour, unit="h"),
            "cpu": rng.normal(20 + 8 * host, 1.5).round(2),
            "limit": 2_048.0,
        }
    )
    own = rows["host"] == "h2"
    if change == "faster":
        more = (misdated(rows[own], n / 96).assign(cpu=rng.normal(36, 1.5, 24)) for n in (1, 2, 3))
        return pd.concat([rows, *more], ignore_index=True)
    return (
        rows.assign(**{change: rows[change] + own * {"cpu": 6, "limit": 2_048}[change]})
        if change
        else rows
    )


@pytest.mark.parametrize("change", ["limit", "cpu", "faster"])
@pytest.mark.slow
def test_a_changed_setting_is_quiet_after_the_wait_and_dulls_nothing_else(change):
    detector = make("CWAE", "host", time="time", contamination=0.01, adapt_after="3D", epoch_num=20)
    detector, flagged = detector.fit(pd.concat(map(hosts, range(14)))), []
    for day in range(14, 24):
        rows = hosts(day, change)
        flagged.append(detector.predict(rows)[rows["host"] == "h2"].mean())
        assert detector.predict(rows.assign(cpu=rows["cpu"] + 12 * (rows.index == 48)))[48]
        detector.partial_fit(rows)
    assert min(flagged[1:3]) > 0.9
    assert np.mean(flagged[5:]) < 0.05


@pytest.mark.parametrize("factor", [1.03, 0.97, 1])
@pytest.mark.slow
def test_drift_names_an_actor_whose_amount_has_crept(factor, serve):
    def creeping(day):
        rows = days(day)
        return rows.assign(
            amount=rows["amount"] * np.where(rows["user"] == "u5", factor ** (day - 20), 1)
        )

    detector = make("CADI", time="time", contamination=0.01, n_estimators=5).fit(days(0, 20))
    for day in range(20, 90, 2):
        detector.partial_fit(pd.concat(map(creeping, range(day, day + 2))))
    for scorer in (detector, serve(detector)):
        detail = scorer.drift(creeping(90)).loc["amount", "detail"]
        assert detail.startswith("has crept for user u5: lately") if factor != 1 else not detail
        assert ";" not in detail
        assert not scorer.drift(creeping(90).query("user != 'u5'"))["drifted"].any()
