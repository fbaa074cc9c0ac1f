import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest

from pyod_context import OnnxDetector
from tests.history.logs import DAWN, awkward, burst, later, past, timed, trained, with_burst
from tests.support import assert_parity, fitted, today


@pytest.fixture
def served(serve):
    return serve(trained())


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


def test_an_event_dated_in_the_future_hides_no_burst(served):
    stream = served.stream()
    stream.decision_function(burst(1, start=DAWN + np.timedelta64(180, "D")))
    assert (stream.decision_function(burst())[-25:] > served.threshold_).all()


def test_a_scored_record_can_go_to_another_process(served, exported):
    stream = served.stream()
    last = [stream.score_record(record) for record in burst().to_dict("records")][-1]
    plain = OnnxDetector(exported(), "cpu").score_record(today().iloc[0].to_dict())
    for scored in (last, plain):
        assert pickle.loads(pickle.dumps(scored)).reasons().equals(scored.reasons())


def test_a_call_that_raises_counts_nothing(served):
    stream, bad = served.stream(), burst().astype(object)
    bad.loc[39, "bytes"] = "many"
    with pytest.raises(ValueError, match="'many'"):
        stream.decision_function(bad)
    with pytest.raises(ValueError, match="'time' is missing"):
        stream.score_record(burst().drop(columns="time").iloc[0].to_dict())
    assert_parity(stream.decision_function(burst()), served.decision_function(burst()))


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
def test_a_kill_during_save_leaves_the_earlier_state_whole(served, tmp_path):
    stream, log = served.stream(), with_burst().sort_values("time")
    stream.decision_function(log[:230])
    stream.save(state := tmp_path / "state")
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
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "model.onnx", state])
    assert done.returncode == -signal.SIGKILL
    found = served.stream(state).decision_function(log[230:])
    assert_parity(found, served.decision_function(log)[230:])


def test_a_model_without_time_streams_too_and_stays_version_1(exported, served, tmp_path):
    plain = OnnxDetector(exported(), "cpu")
    plain.stream().save(tmp_path / "state")
    found = plain.stream(tmp_path / "state").decision_function(today())
    assert_parity(found, fitted("CWAE").decision_function(today()))
    assert [model.metadata.entries["format_version"] for model in (plain, served)] == ["1", "4"]


def test_the_checksum_covers_the_history(served, tmp_path):
    content = (tmp_path / "model.onnx").read_bytes()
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
