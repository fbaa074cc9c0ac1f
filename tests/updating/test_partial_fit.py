import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pyod_context import NPSAE
from pyod_context.datasets import make_payments
from pyod_context.updating import experience, update
from pyod_context.updating.experience import WAITING
from tests.history.logs import burst, later, past, timed
from tests.released.write import rows_to_score
from tests.support import MAKERS, ROOT, assert_parity, make
from tests.updating.days import FITTED_DAYS, days, payments, trained

WAYS = [("CWAE", None), ("CWAE", "time"), ("ContextWrapper", None), ("CADI", "time")]


@pytest.fixture(params=["whole", "sampled"])
def sample(request, monkeypatch):
    """Once rows outgrow the sample, only the statistics hold them all."""
    if request.param == "sampled":
        monkeypatch.setattr(experience, "_MAX_ROWS", 3_000)
    return request.param


@pytest.mark.parametrize("name", MAKERS)
def test_the_first_call_is_a_fit_and_later_ones_export(name, serve):
    detector, fitted = make(name), make(name).fit(days(0, 3))
    assert detector.partial_fit(days(0, 3)) is detector
    assert detector.decision_scores_.tolist() == fitted.decision_scores_.tolist()
    new = pd.concat([days(3), payments(3, 9, user="new", shop="kiosk")])
    detector = pickle.loads(pickle.dumps(detector.partial_fit(new)))
    rows = pd.concat([days(4), payments(4, 3, user="new", shop="kiosk")])
    assert_parity(serve(detector).decision_function(rows), detector.decision_function(rows))


@pytest.mark.parametrize("name", ["CWAE", "ContextWrapper"])
@pytest.mark.slow
def test_ten_chunks_end_like_one_fit(name, sample):
    rows, is_fraud = make_payments(30_000, n_users=300, contamination=0.02, random_state=0)
    # A fixed number of epochs would give the small sample too few steps.
    steps = {"epoch_num": None} if name == "CWAE" and sample == "sampled" else {}
    whole, updated = (make(name, contamination=0.02, **steps) for _ in range(2))
    for start in range(0, 15_000, 1_500):
        updated.partial_fit(rows[start : start + 1_500])
    one, ten = (
        roc_auc_score(is_fraud[15_000:], detector.decision_function(rows[15_000:]))
        for detector in (whole.fit(rows[:15_000]), updated)
    )
    assert ten > one - 0.01


@pytest.mark.parametrize(("name", "time"), WAYS)
def test_a_customer_first_seen_yesterday_is_judged_by_their_own_rows(name, time):
    """Each habit is an old user's too, so only the newcomers' own rows tell them apart."""
    habits = {"ann": {"amount": 7.4, "shop": "cafe"}, "bob": {"amount": 150, "shop": "garage"}}
    new = [payments(FITTED_DAYS, 8, user=user, **habit) for user, habit in habits.items()]
    detector = trained(name, time).partial_fit(pd.concat([days(FITTED_DAYS), *new]))
    for user, other in (("ann", "bob"), ("bob", "ann")):
        own, odd = (payments(FITTED_DAYS + 1, 3, user=user, **habits[u]) for u in (user, other))
        assert not detector.predict(own).any()
        assert detector.predict(odd).all()


def live(detector, n_days, odd):
    """On the days that `odd` gives rows for, they take the place of u0's own."""
    for day in range(FITTED_DAYS, FITTED_DAYS + n_days):
        rows, own = days(day), odd(day - FITTED_DAYS)
        if own:
            rows = pd.concat([rows[rows["user"] != "u0"], payments(day, own, amount=150)])
        detector.partial_fit(rows)
    return detector.predict(payments(FITTED_DAYS + n_days, 5, amount=150)).mean()


@pytest.mark.parametrize(("name", "time"), WAYS)
@pytest.mark.slow
def test_a_lasting_change_is_learned_after_ten_days(name, time):
    assert live(trained(name, time), 9, lambda day: 5) == 1
    assert live(trained(name, time), 12, lambda day: 5) < 0.5


@pytest.mark.parametrize(("time", "wait"), [(None, 3), ("time", 3), ("time", "3D")])
@pytest.mark.slow
def test_the_pace_is_adjustable(time, wait):
    assert live(trained(time=time, adapt_after=wait), 2, lambda day: 5) == 1
    assert live(trained(time=time, adapt_after=wait), 5, lambda day: 5) == 0


@pytest.mark.parametrize(("name", "time"), WAYS)
@pytest.mark.slow
def test_an_attack_is_never_learned_however_large(name, time):
    assert live(trained(name, time), 16, lambda day: 300 * (day in (1, 2, 3))) == 1


@pytest.mark.parametrize(("name", "time"), WAYS[:3])
@pytest.mark.slow
def test_a_day_in_cents_leaves_the_queue_as_it_was(name, time):
    detector, odd = trained(name, time), payments(40, 10, amount=40)
    for day in range(20, 40):
        factor = 100 if day == 20 else 1
        detector.partial_fit(days(day).assign(amount=days(day)["amount"] * factor))
        assert detector.predict(odd).all()
    assert 0.01 < detector.predict(days(40, 54)).mean() < 0.04


def test_the_part_of_an_attack_that_passes_is_not_learned_either():
    def rows_of_u0(detector):
        return detector.context_thresholds_.set_index("user")["n_rows"]["u0"]

    detector, attack = trained(adapt_after=3), [payments(20, 20, amount=900), payments(20, 60)]
    before = rows_of_u0(detector)
    detector.partial_fit(pd.concat([days(20).query("user != 'u0'"), *attack]))
    for day in range(21, 26):
        detector.partial_fit(days(day).query("user != 'u0'"))
    assert rows_of_u0(detector) == before
    assert detector._experience.reservoir.with_status(WAITING).size < 20


def test_a_newcomers_first_odd_rows_leave_no_streak():
    first, second = (payments(day, 8, user="new", amount=600) for day in (20, 21))
    assert trained(time="time").predict(first).all()
    assert not trained(time="time").partial_fit(first).predict(second).any()


def test_a_rule_that_flags_every_row_can_be_updated():
    detector = NPSAE.from_paper(epoch_num=2, random_state=0).fit(days(0, 5))
    detector.contamination_ = 1.0
    assert len(detector.partial_fit(days(5)).decision_scores_) > 1_000


@pytest.mark.parametrize(("name", "time"), WAYS[:3])
@pytest.mark.slow
def test_false_alarms_hold_over_thirty_updates(name, time, sample):
    detector, flagged = make(name, contamination=0.1, time=time).fit(days(0, 10)), []
    for day in range(10, 40):
        flagged.append(detector.predict(days(day)).mean())
        detector.partial_fit(days(day))
    assert 0.67 < np.mean(flagged[-15:]) / 0.1 < 1.5


def test_smoothing_changes_only_when_the_model_is_retrained():
    def strengths(detector):
        return detector._state.scorer.model.features.frequencies.parts[0].strength.tolist()

    detector = make("CADI", adapt_after=0).fit(days(0, 20))
    before, loyal = strengths(detector), days(20).assign(terminal=lambda rows: rows["user"])
    assert strengths(detector.partial_fit(loyal)) == before
    assert (
        strengths(detector.partial_fit(days(21, 30).assign(terminal=lambda rows: rows["user"])))
        != before
    )


def test_the_memory_moves_on_as_a_streams_does():
    detector, rows = timed().fit(past()), burst(60)
    unsplit = detector.score_parts(pd.concat([later()[:150], rows]))[-30:]
    unaware = detector.score_parts(rows[30:])
    detector.partial_fit(pd.concat([later()[:150], rows[:30]]))
    found = detector.score_parts(rows[30:])
    assert found["user: rate"].iloc[0] > unaware["user: rate"].iloc[0] + 1
    np.testing.assert_allclose(found["user: rate"], unsplit["user: rate"], rtol=0.15)


def test_an_update_that_fails_changes_nothing(monkeypatch):
    detector, new = trained(time="time"), pd.concat([days(20), payments(20, 5, user="new")])
    before = pickle.dumps(detector)
    with pytest.raises(ValueError, match="'amount' holds numbers"):
        detector.partial_fit(new.assign(amount="a lot"))
    with pytest.raises(TypeError, match="Only fit takes a path"):
        detector.partial_fit("today.parquet")
    monkeypatch.setattr(update, "thresholded_on", lambda *_: 1 / 0)  # The last step.
    with pytest.raises(ZeroDivisionError):
        detector.partial_fit(new)
    assert pickle.dumps(detector) == before
    assert pickle.dumps(detector.partial_fit(new[:0])) == before


@pytest.mark.parametrize("wait", [-1, 2.5, "soon", "3D", True])
def test_a_wait_that_means_nothing_is_refused(wait):
    with pytest.raises(ValueError, match="adapt_after must be a number of updates"):
        make("CADI", adapt_after=wait).fit(days(0))


def test_an_older_pickle_says_that_it_cannot_learn():
    stored = (ROOT / "tests" / "released" / "2" / "cwae-events.pickle.gz").read_bytes()
    detector, rows = pickle.loads(gzip.decompress(stored)), rows_to_score()
    scores = detector.decision_function(rows)
    for learn in (detector.partial_fit, detector.drift, lambda X: detector.feedback(X, scores > 0)):
        with pytest.raises(ValueError, match=r"older release.*Fit it again"):
            learn(rows)
    assert detector.decision_function(rows).tolist() == scores.tolist()


def test_a_change_that_most_actors_share_is_learned_at_the_next_update():
    detector = make("CWAE", time="time", contamination=0.01).fit(days(0, 20).assign(version=3))
    first, second = (days(day).assign(version=4) for day in (20, 21))
    assert detector.predict(first).mean() > 0.9
    assert detector.partial_fit(first).predict(second).mean() < 0.1
    assert detector.predict(second.assign(amount=1e6)).all()


def test_a_newcomer_far_beyond_everyones_range_is_not_learned():
    def with_newcomer(day):
        rows = days(day)
        return pd.concat([rows, rows[::20].assign(user="new", amount=rows["amount"].max() * 40)])

    detector = trained().partial_fit(with_newcomer(20).sort_values("time"))
    rows = with_newcomer(21)
    assert detector.predict(rows)[rows["user"] == "new"].all()
