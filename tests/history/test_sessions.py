"""Order within sessions, and sessions as a whole."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from pyod_context.history.sessions import Sessions
from pyod_context.history.transitions import Transitions
from tests.history.logs import burst, later, trained
from tests.support import assert_parity, make

pytestmark = pytest.mark.filterwarnings("ignore:Most values of column 'order'")

USUAL = ["open", "check", "approve", "pay", "close"]
ODD = {
    "skipped": ["open", "approve", "pay", "close"],
    "swapped": ["open", "check", "pay", "approve", "close"],
    "cut short": ["open", "check", "approve"],
    "too long": ["open", *["check"] * 30, "approve", "pay", "close"],
}


def orders(first, n, **others):
    """An order is checked up to three times, and one in five is refused."""
    rng, steps = np.random.default_rng(first), {}
    for number in range(first, first + n):
        end = ["refuse", "close"] if rng.random() < 0.2 else USUAL[2:]
        steps[f"o{number}"] = ["open", *["check"] * rng.integers(1, 4), *end]
    log = pd.Series(steps | others).explode().rename_axis("order").reset_index(name="step")
    times = 10 * (first + pd.factorize(log["order"])[0]) + 7 * log.groupby("order").cumcount()
    return log.assign(time=times)


@cache
def detector():
    return make("CADI", "order", time="time", contamination=0.01).fit(orders(0, 600))


def test_witten_and_bell_by_hand():
    """After the values 1 and 1, 2 has come twice and 1 once."""
    learned = Transitions(3).with_steps(
        np.array([[0, 1, 1, 2], [0, 1, 1, 2], [0, 1, 1, 1], [0, 2, 0, 1]])
    )
    overall = 2.25 / 4.75
    alone = (2 + 2 * overall) / (4 + 2)
    after_one = (2 + 2 * alone) / (3 + 2)
    wanted = [alone, after_one, (2 + 2 * after_one) / (3 + 2)]
    assert np.ravel(learned.chances(np.array([[0, 1, 1, 2]]))) == pytest.approx(wanted)
    every = np.array([[0, 2, 1, value] for value in range(3)])
    assert np.sum(learned.chances(every), axis=1) == pytest.approx(1)


def test_a_common_step_in_the_wrong_place_is_flagged():
    log = orders(1000, 30, swapped=ODD["swapped"])
    assert detector().predict(log)[:-5].mean() < 0.03
    reason = detector().reasons(log, top=1).iloc[-3]
    assert reason["value"] == "step pay after open and check for order swapped"
    assert reason["expected"] == "usually check comes then"
    assert detector().predict(log)[-3]


def test_whole_sessions_lead_with_what_is_wrong(serve):
    log = orders(1000, 200, **ODD).sample(frac=1, random_state=0)
    cases = detector().cases(log, "all")
    assert len(cases) == 204
    assert set(cases["order"][:4]) == set(ODD)
    reasons = cases.set_index("order")["reason"]
    assert "it ends after check and approve; usually pay comes then" in reasons["cut short"]
    assert "its count is 30 for check; the nearest session in training has 3" in reasons["too long"]
    assert reasons.iloc[-1] == "nothing unusual"
    served = serve(detector()).cases(log, "all").set_index("order")["score"]
    assert_parity(served[cases["order"]], cases["score"])


def test_a_reason_names_a_new_step_and_tells_of_each_step_once():
    log = orders(1000, 200, new=["open", "check", "bribe", "pay", "close"], **ODD)
    reasons = detector().cases(log, "all").set_index("order")["reason"]
    assert "step bribe after open and check; usually " in reasons["new"]
    assert reasons["skipped"].count("step approve after open") == 1


def test_a_session_misses_alike_when_all_sessions_are_read_backwards():
    rng = np.random.default_rng(0)
    sessions, codes = np.arange(400) % 40, rng.choice(5, 400, p=[0.6, 0.2, 0.1, 0.07, 0.03])
    new = np.arange(30) % 5, rng.integers(5, size=30)
    forwards = Sessions.of("step", 5, sessions, codes).judge(*new)
    backwards = Sessions.of("step", 5, sessions[::-1], codes[::-1]).judge(*np.flip(new, axis=1))
    assert forwards.misses == pytest.approx(backwards.misses)
    assert forwards.surprises[forwards.worst] != pytest.approx(forwards.misses[:, 0])


def test_a_session_runs_from_its_first_event_to_its_last():
    case = detector().cases(orders(1000, 0, one=USUAL), "all").iloc[0]
    assert case[["start", "end", "n_rows"]].tolist() == [10_000, 10_028, 5]


def test_order_scores_alike_in_a_stream(serve):
    log, stream = (
        orders(1000, 20, new=["open", "?", None, "pay"], **ODD),
        serve(detector()).stream(),
    )
    log = log.sort_values("time", kind="stable")
    scores = [stream.score_record(record).score for record in log.to_dict("records")]
    assert_parity(scores, detector().decision_function(log))


def test_actors_that_last_have_one_case_each_too():
    cases = trained().cases(pd.concat([later(), burst()]), "all")
    assert cases["user"].is_unique
    assert cases["user"][0] == "u7"
    assert detector().cases(orders(0, 1)[:0], "all").empty


def test_order_is_not_followed_where_it_tells_nothing():
    assert trained().explain(later()).filter(like="order").empty


def test_a_session_that_has_ended_is_not_absent():
    long = {f"long {n}": ["open", *["check"] * 25, *USUAL[2:]] for n in range(5)}
    fitted = make("CADI", "order", time="time").fit(orders(0, 300, **long))
    assert (fitted.cases(orders(1000, 900), "all")["n_rows"] > 0).all()
