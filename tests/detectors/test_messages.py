"""text=: a message counts as its template, and its numbers are judged within that."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pyod_context
from pyod_context import CADI, CWAE, read_table
from pyod_context.datasets.download import fetch
from pyod_context.tables.messages import RULES
from tests.support import CONTEXTUAL, MAKERS, QUICK, assert_parity, make

NAMES = "ann", "bo", "cy", "di", "ed", "flo", "gus", "hal", "ivy", "jo"
ODD = {
    "new form": "Kernel panic in module ext4",
    "large number": "Query took 912345 ms on /db/7",
}


def log(n=600, seed=0, start="2026-01-05"):
    """Each stranger's name is new."""
    rng = np.random.default_rng(seed)

    def event():
        address = f"10.0.{rng.integers(99)}.{rng.integers(99)}"
        stranger = "".join(rng.choice([*"abcdefgh"], 6))
        return [
            ("ssh", f"Accepted key for {rng.choice(NAMES)} from {address}"),
            ("ssh", f"Invalid user {stranger} from {address}"),
            ("db", f"Query took {rng.integers(20, 90)} ms on /db/{rng.integers(99)}"),
        ][rng.integers(3)]

    rows = pd.DataFrame([event() for _ in range(n)], columns=["program", "message"])
    seconds = np.cumsum(rng.integers(60, 900, n))
    return rows.assign(time=pd.Timestamp(start) + pd.to_timedelta(seconds, unit="s"))


def later():
    rows = log(200, 1, "2026-01-09")
    rows.loc[[50, 150], ["program", "message"]] = [["db", text] for text in ODD.values()]
    return rows


@cache
def reader(time=None):
    return CWAE(context="program", text="message", time=time, contamination=0.01, **QUICK).fit(
        log()
    )


@pytest.mark.parametrize(
    ("message", "template"),
    [
        ("Failed for root from 10.0.0.1 port 22 ssh2", "Failed for root from <*> port <*>"),
        ("sent\tto  a@b.c (id=7f3a, path=C:\\x)", "sent to <*> (id=<*>, path=<*>)"),
        ("blocks [1, 2,3] due Mon Jan 5", "blocks [<*>] due <*>"),
        ("x" * 10**7, "x" * 1000),
    ],
    ids=range(4),
)
@pytest.mark.parametrize("rule", RULES)
def test_masking(message, template, rule):
    assert RULES[rule].masked(message) == template


WIDER = [
    ('Saved "a report of many words" in 5 ms', 'Saved "<*>" in <*> ms'),
    ("Welcome back Mary Jane Doe to host 7", "Welcome back <*> to host <*>"),
    ("GET:/orders/17:ok", "GET:/orders/<*>:ok"),
    ("\u7528\u623742\u767b\u5f55", "\u7528\u6237<*>\u767b\u5f55"),
]


@pytest.mark.parametrize(("message", "template"), WIDER)
def test_the_second_rule_masks_longer_names_and_reads_text_without_spaces(message, template):
    assert RULES[2].template_of(message, {template}) == template
    assert RULES[1].template_of(message, {template}) != template


def test_a_message_that_was_seen_once_stays_out_of_the_file(tmp_path):
    rows = log()
    rows.loc[7, "message"] = "Wrong password swordfish typed"
    make("CADI", "program", text="message").fit(rows).to_onnx(tmp_path / "model.onnx")
    assert b"swordfish" not in (tmp_path / "model.onnx").read_bytes()


def test_a_name_that_varies_is_masked_and_one_that_recurs_is_kept():
    vocabulary = reader()._state.schema["message"].vocabulary
    assert {"Invalid user <*> from <*>", "Accepted key for ann from <*>"} <= {*vocabulary}
    assert len([*filter(None, vocabulary)]) == len(NAMES) + 2
    assert reader().columns_["message"] == "message"


@pytest.mark.parametrize("name", CONTEXTUAL)
def test_a_new_form_is_flagged_and_new_numbers_are_not(name, serve):
    detector = make(name, "program", text="message", ignore="time", contamination=0.01).fit(log())
    labels = detector.predict(later())
    assert labels[50]
    assert labels.mean() < 0.05
    assert_parity(serve(detector).decision_function(later()), detector.decision_function(later()))


@pytest.mark.parametrize("time", [None, "time"])
def test_each_way_to_score_finds_both_and_says_why(time, serve, tmp_path):
    detector, rows = reader(time), later()
    scores, served = detector.decision_function(rows), serve(detector)
    assert {*np.argsort(-scores)[:2]} == {50, 150}
    assert detector.predict(rows)[[50, 150]].all()
    main = served.reasons(rows, top=1)
    assert "Kernel panic in module" in str(main["value"].iloc[50])
    assert [*main.iloc[150][["value", "expected"]]] == [ODD["large number"], "20 to 89"]

    scorer = served.stream() if time else served
    assert_parity([scorer.score_record(row).score for row in rows.to_dict("records")], scores)
    detector.save(tmp_path / "detector.npz")
    encoded, loaded = (
        serve(detector, inputs="encoded"),
        pyod_context.load(tmp_path / "detector.npz"),
    )
    for other in (encoded, loaded, pickle.loads(pickle.dumps(detector))):
        assert_parity(other.decision_function(rows), scores)


def test_drift_sees_templates():
    assert not reader().drift(log(300, 2)).loc["message", "drifted"]
    changed = log(300, 2).replace("Query took", "Statement ran for", regex=True)
    assert reader().drift(changed).loc["message", "drifted"]


def test_an_update_learns_a_new_form():
    detector = pickle.loads(pickle.dumps(reader())).set_params(adapt_after=0)
    changed = log(600, 2).replace("Query took", "Statement ran for", regex=True)
    assert detector.predict(changed)[changed["program"] == "db"].all()
    assert detector.partial_fit(changed).predict(changed).mean() < 0.05


def test_a_fit_in_blocks_reads_messages(monkeypatch):
    monkeypatch.setattr("pyod_context.model.large.sources.MAX_ROWS", 200)
    detector = MAKERS["CADI"](context="program", text="message", contamination=0.01)
    labels = detector.fit(pa.Table.from_pandas(log()).to_reader(100)).predict(later())
    assert labels[50]
    assert labels.mean() < 0.05


def test_messages_that_are_not_named_get_a_warning():
    with pytest.warns(UserWarning, match="Left out"), pytest.warns(match=r"text=\['message'\]"):
        CADI(context=None, n_estimators=2).fit(log().assign(id=range(600)))


@pytest.mark.slow
@pytest.mark.usefixtures("real_data")
def test_a_real_auth_log():
    rows = read_table(fetch("logs/auth.log"), "syslog", year=2017).drop(columns="pid")
    past, future = rows[: len(rows) * 7 // 10], rows[len(rows) * 7 // 10 :].copy()
    future.loc[future.index[-1], "message"] = "error: could not load the host's key"
    detector = CWAE(context="program", time="time", text="message", contamination=0.01)
    labels = detector.set_params(random_state=0).fit(past).predict(future)
    assert labels[-1]
    assert labels.mean() <= 0.05
