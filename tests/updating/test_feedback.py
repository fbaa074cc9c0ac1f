import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pyod_context.datasets import make_payments
from pyod_context.updating.likeness_fitting import RecentRecord
from tests.support import CONTEXTUAL, MAKERS, assert_parity, make
from tests.updating.days import days, payments, trained

CONFIRMED, DISMISSED = "verdicts: confirmed", "verdicts: dismissed"


@cache
def taught(name="CWAE", time="time"):
    """Terminal t7 is compromised, and nothing in its rows shows it."""
    detector, reviewed = trained(name, time), days(0, 20)
    return detector.feedback(reviewed, reviewed["terminal"] == "t7")


@pytest.mark.parametrize("name", CONTEXTUAL)
@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.slow
def test_what_only_verdicts_reveal_is_flagged_in_python_and_in_the_file(name, time, serve):
    detector, rows = taught(name, time), days(20, 23)
    is_fraud = rows["terminal"] == "t7"
    before = trained(name, time).predict(rows)
    assert before[is_fraud].mean() < 0.2
    assert detector.predict(rows)[is_fraud].all()
    assert detector.predict(rows)[~is_fraud].sum() <= before[~is_fraud].sum() + 3
    served = serve(detector)
    assert_parity(served.decision_function(rows), detector.decision_function(rows))
    assert_parity(served.score_parts(rows).sum(axis=1), detector.decision_function(rows))
    main = served.reasons(rows[is_fraud & (before == 0)], top=1)
    assert (main["column"] == CONFIRMED).all()
    assert main["expected"].str.endswith("recent verdicts on terminal t7").all()


def test_a_step_in_a_number_is_learned_and_named():
    reviewed = days(0, 20)
    detector = trained().feedback(reviewed, reviewed["amount"] > 200)
    above, below = (payments(20, 3, user="u3", shop="garage").assign(amount=x) for x in (215, 170))
    assert detector.predict(above).all()
    assert not detector.predict(below).any()
    assert detector.reasons(above, top=1)["expected"].str.startswith("its oddest cell is").all()


def test_a_number_that_is_high_for_its_user_is_told_from_one_as_low(serve):
    def off_by(rows, factor):
        return rows.assign(amount=rows["amount"] * factor)

    week = days(20, 27).sample(800, random_state=0)  # Mixed, or the weekday would tell the label.
    reviewed = pd.concat([off_by(week[:200], 4), off_by(week[200:400], 1 / 4), week[400:]])
    detector = trained().feedback(reviewed, np.arange(len(reviewed)) < 200)
    rows = pd.concat([off_by(days(27, 37), 4), off_by(days(27, 37), 1 / 4)])
    scores = serve(detector).decision_function(rows)
    assert roc_auc_score(np.arange(4_000) < 2_000, scores) > 0.97


def test_a_kind_that_was_never_labelled_is_still_flagged():
    assert taught().predict(payments(20, 5, amount=900, terminal="t1")).all()


def test_a_suspect_terminals_rows_make_no_streak(serve):
    rows, served = payments(20, 6, terminal="t7"), serve(taught())
    plain = trained(time="time").score_parts(rows)["user: streak"]
    assert_parity(taught().score_parts(rows)["user: streak"], plain)
    stream = served.stream()
    records = [stream.score_record(row).score for row in rows.to_dict("records")]
    assert_parity(records, taught().decision_function(rows))


def test_verdicts_outlast_updates_and_pickling():
    detector = pickle.loads(pickle.dumps(taught()))
    for rows in (payments(20, 5, user="new", terminal="t99"), days(21, 26)):
        detector.partial_fit(rows)
        assert detector.predict(payments(26, 3, terminal="t7")).all()
    assert not detector.fit(days(0, 20)).predict(payments(36, 3, terminal="t7")).any()


def test_verdicts_add_up_and_a_later_one_replaces_the_earlier():
    rows, probe = days(0, 20), days(20)
    truth = (rows["terminal"] == "t7").to_numpy()
    at_once = trained().feedback(rows, truth).decision_function(probe)
    in_turn = trained().feedback(rows[:1_000], ~truth[:1_000]).feedback(rows[:2_000], truth[:2_000])
    assert_parity(in_turn.feedback(rows[2_000:], truth[2_000:]).decision_function(probe), at_once)


@pytest.mark.parametrize("time", [None, "time"])
def test_five_dismissals_take_a_kind_out_of_the_queue(time, serve):
    """u0 pays the rent. Nothing else that was odd is excused, not even for u0."""
    detector, rent = trained(time=time), {"amount": 900}
    dismissed = pd.concat([payments(day, 1, **rent) for day in range(20, 25)])
    others = [payments(27, 1, amount=90_000), payments(28, 1, user="u20", **rent)]
    assert detector.predict(pd.concat([dismissed, *others])).all()
    queue = detector.predict(days(26, 30))
    detector.feedback(dismissed, [0] * 5)
    for scorer in (detector, serve(detector, inputs="encoded")):
        assert not scorer.predict(again := payments(26, 4, **rent)).any()
        assert DISMISSED in scorer.reasons(again)["column"].tolist()
        assert scorer.predict(pd.concat(others)).all()
        assert scorer.predict(days(26, 30)).tolist() == queue.tolist()


@pytest.mark.filterwarnings("ignore:Most values of column 'shop'")
@pytest.mark.parametrize(("name", "time"), [*((name, None) for name in MAKERS), ("CADI", "time")])
def test_every_detector_forgives_a_new_shop(name, time):
    dismissed, again = (
        days(day).drop_duplicates("user").assign(shop="kiosk")[:n] for day, n in ((20, 5), (21, 30))
    )
    assert trained(name, time).predict(again).mean() > 0.9
    assert trained(name, time).feedback(dismissed, [1] * 5).predict(again).mean() > 0.9
    detector = trained(name, time).feedback(dismissed, [0] * 5)
    is_otherwise_normal = trained(name, time).predict(days(21).loc[again.index]) == 0
    assert detector.predict(again)[is_otherwise_normal].mean() <= 0.1
    assert detector.predict(again.assign(amount=1e5)).all()


def test_wild_payments_that_are_confirmed_do_not_condemn_the_victim():
    detector = trained(time="time").feedback(payments(20, 5, amount=900), [1] * 5)
    assert not detector.predict(payments(21, 5)).any()


def test_a_few_verdicts_against_a_terminal_fade():
    detector = trained(time="time").feedback(payments(19, 8, terminal="t7"), [1] * 8)
    assert detector.score_parts(payments(20, 1, terminal="t7"))[CONFIRMED].item() > 1
    detector.partial_fit(days(20, 60))
    assert CONFIRMED not in detector.score_parts(payments(60, 1, terminal="t7"))


def test_dismissed_bursts_become_usual_for_their_actor():
    def batch_job(day, user="u0"):
        rows = payments(day, 30, user=user)
        return rows.assign(time=rows["time"].iloc[0] + pd.to_timedelta(range(30), unit="s"))

    detector = trained(time="time")
    assert detector.predict(batch_job(26)).mean() > 0.7
    for day in range(20, 25):
        detector.partial_fit(pd.concat([days(day), batch_job(day)]))
        detector.feedback(batch_job(day), np.zeros(30))
    assert detector.predict(batch_job(26)).mean() < 0.15
    assert detector.predict(batch_job(26, "u20")).mean() > 0.7


def test_the_network_keeps_its_false_alarms_within_the_asked_share():
    """At a fifth of the terminals, one payment in three is a fraud. Nothing else tells which."""
    reviewed, later = days(0, 20), days(20, 30)
    is_risky = reviewed["terminal"].str[1:].astype(int) < 6
    labels = is_risky & (np.random.default_rng(0).random(len(reviewed)) < 1 / 3)
    scores = (detector := trained().feedback(reviewed, labels)).decision_function(later)
    assert roc_auc_score(later["terminal"].str[1:].astype(int) < 6, scores) > 0.9
    assert np.mean(scores > detector.threshold_) < 0.08


@cache
def swapped():
    rows, is_fraud = make_payments(16_000, n_users=100, contamination=0.03, random_state=0)
    return make("CWAE", contamination=0.03).fit(rows[:6_000]), rows[6_000:], is_fraud[6_000:]


@pytest.mark.parametrize("which", ["top", "random", "frauds", "normal", "dismissed"])
def test_few_verdicts_or_those_of_one_class_do_no_harm(which):
    detector, rows, labels = swapped()
    scores = detector.decision_function(rows)
    queue = np.argsort(-scores[:5_000])
    reviewed = {
        "top": queue[:20],
        "random": np.arange(20),
        "frauds": np.flatnonzero(labels[:5_000]),
        "normal": np.flatnonzero(labels[:5_000] == 0),
        "dismissed": queue[:300][labels[queue[:300]] == 0],
    }[which]
    detector = pickle.loads(pickle.dumps(detector)).feedback(rows.iloc[reviewed], labels[reviewed])
    after = roc_auc_score(labels[5_000:], detector.decision_function(rows[5_000:]))
    assert after > roc_auc_score(labels[5_000:], scores[5_000:]) - 0.003


def test_a_detector_survives_having_every_training_row_confirmed():
    detector = trained().feedback(days(0, 20), np.ones(4_000)).partial_fit(days(20))
    assert detector.predict(payments(21, 3, amount=900)).all()


@pytest.mark.parametrize(
    ("verdicts", "message"),
    [
        ([1, 0], "There are 3 rows"),
        ([[1], [0], [1]], "There are 3 rows"),
        ([1, -1, 0], "-1 is no verdict"),
        (["1", "fraud", ""], "'fraud' is no verdict"),
        (pd.Series([1, 0, 0], [2, 1, 0]), "another order"),
    ],
)
def test_bad_verdicts_are_refused_and_nothing_is_lost(verdicts, message):
    before = pickle.dumps(detector := taught())
    with pytest.raises(ValueError, match=message):
        detector.feedback(days(20)[:3], verdicts)
    assert pickle.dumps(detector.feedback(days(20)[:3], [np.nan, None, pd.NA])) == before


def test_a_record_by_hand():
    """Code 1 is normal at time 0, and then an anomaly at 2 and at 5. Code 2 is normal at 3."""
    codes, times = np.array([1, 1, 2, 1]), np.array([5.0, 0, 3, 2])
    is_anomaly, missed = np.array([True, False, False, True]), np.array([1.0, 0, 0, 0.5])
    record = RecentRecord(codes, 3, is_anomaly, missed, times, np.array([10.0]), delay=1.0)
    faded = [[0, 0], [1 + np.exp(-0.3), np.exp(-0.5)], [0, np.exp(-0.2)]]
    np.testing.assert_allclose(record.tallies(), faded)
    sums, runs = record._at(np.array([1, 1, 1, 2]), np.array([1.0, 4, 6, 2]))
    assert runs.T.tolist() == [[0, 0, 0], [1, 0.5, 2], [2, 1.5, 4], [0, 0, 0]]
    assert not sums[0, 3].any()
    # A row at 5 meets what was known at 4, and so never its own verdict.
    met = record.for_training(codes[:1], times[:1], np.array([0]))
    assert met[0, 0] == pytest.approx(0.5 * np.log1p(np.exp(-0.2)))


def test_contamination_does_not_change_how_verdicts_rank_rows():
    reviewed, later = days(0, 20), days(20, 30)
    labels = (reviewed["terminal"].str[1:].astype(int) < 2) & (reviewed.index % 2 == 0)
    rankings = [
        make("CWAE", contamination=share)
        .fit(reviewed)
        .feedback(reviewed, labels)
        .decision_function(later)
        for share in (0.02, 0.1)
    ]
    assert pd.Series(rankings[0]).corr(pd.Series(rankings[1]), "spearman") > 0.99
