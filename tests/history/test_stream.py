import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

from pyod_context import OnnxDetector
from pyod_context.history import ledger
from pyod_context.history.registers import Count, Ever
from tests.history.logs import DAWN, awkward, burst, later, past, timed, trained, with_burst
from tests.support import assert_parity, fitted, today


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    trained().to_onnx(path := tmp_path_factory.mktemp("stream") / "model.onnx")
    return path


@pytest.fixture(scope="module")
def served(model):
    return OnnxDetector(model, "cpu")


def test_a_stream_remembers_and_its_detector_does_not(served):
    stream, records = served.stream(), burst().to_dict("records")
    scored = [stream.score_record(record) for record in records]
    assert [scored[0].label, scored[-1].label] == [0, 1]
    assert (
        served.score_record(records[-1]).label
        == served.stream().score_record(records[-1]).label
        == 0
    )
    assert scored[19].reasons(top=1)["value"][0].startswith("about 20 events")


def send(stream, log, how):
    if how == "records":
        return [stream.score_record(record).score for record in log.to_dict("records")]
    return stream.decision_function(log).tolist()


HOW = pytest.mark.parametrize("how", ["records", "batches"])
LOG = with_burst().sort_values("time", ignore_index=True)
IN_THE_BURST = LOG.index[LOG["time"] >= DAWN][30]


@HOW
@pytest.mark.parametrize(("n", "days"), [(1, 2), (1, 10), (4, 365), (1, 70_000)])
def test_misdated_events_change_nothing_over_a_restart(served, tmp_path, how, n, days):
    stream, strays = served.stream(), burst(n, start=DAWN + pd.Timedelta(days=days))
    send(stream, pd.concat([LOG[:IN_THE_BURST], strays]), how)
    stream.save(tmp_path / "state")
    with pytest.warns(UserWarning, match="taken for a mistake"):
        found = send(served.stream(tmp_path / "state"), LOG[IN_THE_BURST:], how)
    assert_parity(found, served.decision_function(LOG)[IN_THE_BURST:])


@pytest.mark.filterwarnings("ignore:.*taken for a mistake")
def test_a_sender_that_is_ahead_of_the_others_loses_no_event(served):
    """Its burst is flagged as it comes, and is in the memory once the others have caught up."""
    stream, ahead = served.stream(), burst(41, start=DAWN + pd.Timedelta("30h"))
    for n in range(40):
        last = send(stream, pd.concat([later()[n : n + 1], ahead[n : n + 1]]), "records")[1]
    assert last > served.threshold_
    rest = pd.concat([later()[40:], ahead[40:]])
    whole = served.decision_function(pd.concat([later()[:40], ahead[:40], rest]))
    assert_parity(stream.decision_function(rest), whole[80:])


def test_an_event_stays_held_while_the_log_is_over_half_a_day_behind_it(served):
    """Counting it at once would make its actor's events of the next 20 hours late."""
    stream, log = served.stream(), burst(start=DAWN + pd.Timedelta("10h"))
    first, ahead = burst(1), burst(1, start=DAWN + pd.Timedelta("30h"))
    send(stream, pd.concat([later()[later()["time"] < DAWN], first, ahead]), "records")
    with pytest.warns(UserWarning, match="taken for a mistake"):
        found = stream.decision_function(log)
    in_order = pd.concat([later()[later()["time"] < DAWN], first, log])
    assert_parity(found, served.decision_function(in_order)[-len(log) :])


@HOW
def test_a_log_that_resumes_after_a_year_loses_no_event(served, how):
    log, stream = burst(start=DAWN + pd.Timedelta(days=365)), served.stream()
    found = [score for start in range(0, 40, 2) for score in send(stream, log[start:][:2], how)]
    assert_parity(found, served.decision_function(log))


@HOW
def test_events_that_are_delivered_again_count_once_and_keep_their_scores(served, tmp_path, how):
    stream, wanted = served.stream(), served.decision_function(LOG)
    send(stream, LOG[:IN_THE_BURST], how)
    stream.save(tmp_path / "state")
    stream = served.stream(tmp_path / "state")
    assert_parity(send(stream, LOG[100 : IN_THE_BURST - 1], how), wanted[100 : IN_THE_BURST - 1])
    assert_parity(stream.decision_function(LOG[50:]), wanted[50:])


@pytest.mark.filterwarnings("ignore:Left out as row IDs")
def test_alike_records_in_one_instant_all_count_unless_they_share_an_id(serve):
    served = serve(timed().fit(past().assign(id=[f"e{n + 7}" for n in range(len(past()))])))
    alike = send(served.stream(), burst(seconds=0), "records")
    retried = send(served.stream(), burst(seconds=0, id="e1"), "records")
    assert alike[-1] > served.threshold_
    assert_parity(retried, alike[:1] * 40)


def test_events_before_all_that_the_ledger_keeps_are_not_counted(served, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_EVENTS", 20)
    stream = served.stream()
    for rows in (*np.array_split(np.arange(IN_THE_BURST), 9), np.arange(IN_THE_BURST)):
        stream.decision_function(LOG.iloc[rows])
    assert len(stream._feed.remembered().ledger.times) < 80
    found = stream.decision_function(LOG[IN_THE_BURST:])
    assert_parity(found, served.decision_function(LOG)[IN_THE_BURST:])


def test_a_burst_that_comes_newest_first_is_flagged_with_a_warning(served):
    with pytest.warns(UserWarning, match="10 events have come after later ones"):
        scores = send(served.stream(), burst()[::-1], "records")
    assert min(scores[-25:]) > served.threshold_


@pytest.mark.parametrize("user", ["u7", "new"])
@pytest.mark.parametrize("n_learned", [0, 10, 40])
def test_a_state_carries_over_to_later_updates(served, serve, tmp_path, user, n_learned):
    """The updates have learned none, some or all of the burst, and given its values codes."""
    before, flood = (
        later()[later()["time"] < DAWN - pd.Timedelta("1h")],
        burst(41, user, terminal=7),
    )
    first = burst(1, user, DAWN - pd.Timedelta("50min"), terminal=7)
    stream = served.stream()
    stream.decision_function(pd.concat([before, first, flood[:40]]))
    stream.save(tmp_path / "state")
    detector = (
        deepcopy(trained()).partial_fit(before).partial_fit(pd.concat([first, flood[:n_learned]]))
    )
    updated = serve(detector)
    for how in ("records", "batches"):
        found = send(updated.stream(tmp_path / "state"), flood[40:], how)
        assert found[0] > updated.threshold_ + 5
    kept, carried = (
        s._review(flood[40:])[0].trace for s in (stream, updated.stream(tmp_path / "state"))
    )
    counts = [c for r, c in kept.history.layout.in_past.items() if isinstance(r, Count | Ever)]
    assert_parity(carried.past[:, np.r_[*counts]], kept.past[:, np.r_[*counts]])


def test_a_stream_that_was_down_takes_in_what_the_update_learned(served, serve, tmp_path):
    stream = served.stream()
    stream.decision_function(LOG[:50])
    stream.save(tmp_path / "state")
    updated = serve(deepcopy(trained()).partial_fit(LOG[:IN_THE_BURST]))
    found = updated.stream(tmp_path / "state").decision_function(LOG[IN_THE_BURST:])
    assert_parity(found, updated.decision_function(LOG[IN_THE_BURST:]))


def test_a_second_stream_does_not_save_over_the_firsts_work(served, tmp_path):
    served.stream().save(state := tmp_path / "state")
    first, second = served.stream(state), served.stream(state)
    for rows in (LOG[:10], LOG[10:20]):
        first.decision_function(rows)
        first.save(state)
    with pytest.raises(FileExistsError, match="Another job has written"):
        second.save(state)
    second.save(tmp_path / "other")


def test_a_scored_record_can_go_to_another_process(served, exported):
    stream = served.stream()
    last = [stream.score_record(record) for record in burst().to_dict("records")][-1]
    plain = OnnxDetector(exported(), "cpu").score_record(today().iloc[0].to_dict())
    for scored in (last, plain):
        assert pickle.loads(pickle.dumps(scored)).reasons().equals(scored.reasons())


def test_a_call_that_raises_counts_nothing(served):
    stream, bad = served.stream(), burst().astype(object)
    bad.loc[39, "bytes"] = "1,234"
    with pytest.raises(ValueError, match="'1,234'"):
        stream.decision_function(bad)
    with pytest.raises(ValueError, match="'time' is missing"):
        stream.score_record(burst().drop(columns="time").iloc[0].to_dict())
    assert_parity(stream.decision_function(burst()), served.decision_function(burst()))


@pytest.mark.parametrize("order", ["as it is", "in order", "reversed"])
def test_a_second_thread_changes_no_score(order, model, monkeypatch):
    monkeypatch.setattr("pyod_context.review.reasons.EVENTS_AT_ONCE", 7)
    monkeypatch.setattr("pyod_context.tables.schema.BLOCK_ROWS", 7)
    log = awkward()[::-1] if order == "reversed" else awkward()
    if order == "in order":
        log = log.dropna(subset="time")
    one, two = (OnnxDetector(model, "cpu", n_jobs=n).decision_function(log) for n in (1, 2))
    assert_parity(two, one)
    assert_parity(two, trained().decision_function(log))


def test_threads_lose_no_event(served):
    stream, log = served.stream(), burst(200, seconds=0)
    with ThreadPoolExecutor(4) as pool:
        scores = [r.score for r in pool.map(stream.score_record, log.to_dict("records"))]
    assert_parity(sorted(scores), sorted(served.decision_function(log)))


def test_state_from_another_model_is_refused(served, serve, tmp_path):
    served.stream().save(state := tmp_path / "state")
    with pytest.raises(ValueError, match="another model"):
        serve(timed(random_state=1).fit(past())).stream(state)
    # Another threshold or input form is the same model.
    serve(deepcopy(trained()).recalibrate(contamination=0.1), inputs="encoded").stream(state)


def test_damaged_state_is_refused(served, tmp_path):
    served.stream().save(state := tmp_path / "state")
    whole = state.read_bytes()
    for content in (b"", b"user,time\n", whole[:-50], whole[:3_000] + b"oops" + whole[3_004:]):
        state.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved stream, or is truncated or damaged"):
            served.stream(state)
    with pytest.raises(FileNotFoundError):
        served.stream(tmp_path / "absent")


def test_newer_state_is_refused(served, tmp_path):
    np.savez(state := tmp_path / "state.npz", stream_version=99, model="")
    with pytest.raises(ValueError, match=r"stream version 99.*Upgrade"):
        served.stream(state)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="no SIGKILL")
def test_a_kill_during_save_leaves_the_earlier_state_whole(served, model, tmp_path):
    stream, log = served.stream(), with_burst().sort_values("time")
    stream.decision_function(log[:230])
    stream.save(state := tmp_path / "state")
    state.chmod(0o600)
    code = """
import os, signal, sys, numpy
from pyod_context import OnnxDetector
stream, write = OnnxDetector(sys.argv[1], "cpu").stream(), numpy.lib.format.write_array
def die_half_way(file, array, **options):
    write(file, array, **options)
    if array.ndim == 1:
        os.kill(os.getpid(), signal.SIGKILL)
numpy.lib.format.write_array = die_half_way
stream.save(sys.argv[2])
"""
    done = subprocess.run([sys.executable, "-c", code, model, state])
    assert done.returncode == -signal.SIGKILL
    found = served.stream(state).decision_function(log[230:])
    assert_parity(found, served.decision_function(log)[230:])
    assert (tmp_path / ".state.partial").stat().st_mode == state.stat().st_mode
    stream.save(state)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["state"]
    assert state.stat().st_mode & 0o777 == 0o600


def test_a_model_without_time_streams_too_and_stays_version_1(exported, served, tmp_path):
    plain = OnnxDetector(exported(), "cpu")
    plain.stream().save(tmp_path / "state")
    found = plain.stream(tmp_path / "state").decision_function(today())
    assert_parity(found, fitted("CWAE").decision_function(today()))
    assert [model.metadata.entries["format_version"] for model in (plain, served)] == ["1", "8"]


def test_the_checksum_covers_the_history(model, tmp_path):
    content = model.read_bytes()
    (tmp_path / "edited.onnx").write_bytes(content.replace(b'"spans":[1', b'"spans":[9'))
    with pytest.raises(ValueError, match="checksum"):
        OnnxDetector(tmp_path / "edited.onnx")


def test_no_rows_change_nothing(served):
    assert served.stream().decision_function(later()[:0]).shape == (0,)


def test_records_and_batches_agree_where_there_is_no_actor(serve):
    detector = timed(context=None, entities=None).fit(past()[["time", "bytes"]])
    log, stream = awkward()[["time", "bytes"]], serve(detector).stream()
    scores = [stream.score_record(event).score for event in log.to_dict("records")]
    assert_parity(scores, detector.decision_function(log))
