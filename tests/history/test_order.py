"""A score never depends on a later row, however the rows and their times are given."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyod_context import OnnxDetector
from tests.history.logs import TODAY, awkward, burst, later, past, timed, trained, with_burst
from tests.support import CONTEXTUAL, assert_parity

pytestmark = pytest.mark.filterwarnings("ignore:Most values")
examples = settings(deadline=None, derandomize=True, max_examples=60)

# Few values, so that ties and bursts are common. Times below 0 are from the days of training.
MINUTES = st.sampled_from([-9_000, -3_000, 0, 0, 1, 1, 2, 30, 600, 90_000, None])
EVENT = st.tuples(
    MINUTES,
    st.sampled_from(["u7", "u7", "u7", "new", None]),
    st.sampled_from([107, 107, 999, None]),
    st.sampled_from([55.0, 900.0]),
)
EVENTS = st.lists(EVENT, min_size=1, max_size=30)


def log_of(events):
    minutes, user, terminal, size = zip(*events, strict=True)
    times = TODAY + pd.to_timedelta(np.array(minutes, float), unit="min")
    return pd.DataFrame(
        {"time": times, "user": user, "terminal": terminal, "app": "b", "bytes": size}
    )


def scores(log):
    return trained().decision_function(log)


def assert_same(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    trained().to_onnx(path := tmp_path_factory.mktemp("order") / "model.onnx")
    return OnnxDetector(path, "cpu")


@examples
@given(EVENTS, st.data())
def test_a_row_scores_the_same_without_the_rows_after_it(events, data):
    log, row = log_of(events), data.draw(st.integers(0, len(events) - 1))
    time = log["time"][row]
    is_kept = (log["time"] < time) | ((log["time"] == time) & (log.index < row))
    assert_same(scores(pd.concat([log[is_kept], log.loc[[row]]]))[-1], scores(log)[row])


@examples
@given(EVENTS, st.randoms(use_true_random=False))
def test_any_order_that_keeps_ties_in_theirs(events, random):
    log = log_of(events)
    keys = {time: random.random() for time in log["time"]}
    order = np.argsort([keys[time] for time in log["time"]], kind="stable")
    assert_same(scores(log.iloc[order]), scores(log)[order])


@examples
@given(EVENTS, st.data())
def test_any_split_of_a_stream_gives_one_calls_scores(served, tmp_path_factory, events, data):
    log, state = log_of(events), tmp_path_factory.getbasetemp() / "state"
    log = log.sort_values(
        "time", kind="stable", na_position=data.draw(st.sampled_from(["first", "last"]))
    )
    stream, found = served.stream(), []
    while len(found) < len(log):
        part = log[len(found) :][: data.draw(st.integers(1, 8))]
        if data.draw(st.booleans()):
            found += [stream.score_record(record).score for record in part.to_dict("records")]
        else:
            found += list(stream.decision_function(part))
        if data.draw(st.booleans()):
            stream.save(state)
            stream = served.stream(state)
    assert_same(found, served.decision_function(log))
    assert_parity(found, scores(log))


@pytest.mark.filterwarnings("ignore:.* events have come after later ones")
@examples
@given(EVENTS)
def test_late_events_are_counted_and_gain_nothing_from_later_ones_that_were_on_time(served, events):
    # Each has its own size, or it would be taken for one that is delivered again.
    log, stream = (
        log_of([*(e for e in events if e[0] != 90_000), (601, "u7", 107, 55.0)]),
        served.stream(),
    )
    log["bytes"] += log.index / 100
    found = [stream.score_record(record).score for record in log.to_dict("records")]
    assert_same(found[-1], served.decision_function(log)[-1])
    for row, time in enumerate(log["time"]):
        known = log[: row + 1]
        if not (known["time"] < known["time"].cummax())[:-1].any():  # Late ones see each other.
            without_later = served.decision_function(known[~(known["time"] > time)])[-1]
            assert found[row] <= without_later + 1e-4


def test_equal_times_keep_their_order():
    rates = trained().explain(burst(seconds=0))["user: rate"]
    assert rates.iloc[0] == 0
    assert rates.is_monotonic_increasing
    assert rates.iloc[-1] > 10


def test_a_row_without_a_time_has_no_past_and_leaves_no_trace():
    log = pd.concat([burst().assign(time=pd.NaT), burst(1)])
    assert not trained().explain(log).filter(like=": ").any(axis=None)


def test_training_rows_scored_again_are_not_counted_twice():
    both = scores(pd.concat([past(), with_burst()]))
    assert_same(both[len(past()) :], scores(with_burst()))
    assert np.mean(both[: len(past())] > trained().threshold_) < 0.015


@pytest.mark.parametrize("name", CONTEXTUAL)
@pytest.mark.parametrize("form", ["raw", "encoded"])
def test_the_file_agrees_with_python(name, form, serve):
    served = serve(trained(name), inputs=form)
    assert_parity(served.decision_function(awkward()), trained(name).decision_function(awkward()))
    found, wanted = served.explain(awkward()), trained(name).explain(awkward())
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-4, atol=1e-4)


def in_zone(log, zone, days=0):
    times = log["time"] + pd.Timedelta(days=days)
    return log.assign(time=times.dt.tz_localize("UTC").dt.tz_convert(zone))


@pytest.fixture(scope="module")
def in_berlin():
    return timed().fit(in_zone(past(), "Europe/Berlin"))


@examples
@given(
    EVENTS,
    st.sampled_from(["2026-03-29 00:59", "2026-10-25 00:59", "2026-10-25 00:45"]),
    st.sampled_from(["Europe/Berlin", "UTC", "America/Los_Angeles", "Asia/Kathmandu"]),
    st.booleans(),
)
def test_zones_and_daylight_saving_bend_no_gap(in_berlin, events, change, zone, as_text):
    """Berlin's clocks change a minute or so in. A week before, they do not."""
    days = (pd.Timestamp(change) - TODAY) / pd.Timedelta(days=1)
    log = log_of([event for event in events if (event[0] or 0) >= 0] or [(0, "u7", 107, 55.0)])
    given = in_zone(log, zone, days)
    if as_text:
        given["time"] = [None if pd.isna(time) else time.isoformat() for time in given["time"]]
    assert_same(
        in_berlin.decision_function(given),
        in_berlin.decision_function(in_zone(log, "Europe/Berlin", days)),
    )
    calm = in_zone(log, "UTC", days + 364 * 2 + 14)
    both = (in_berlin.explain(rows).filter(regex="pace|first") for rows in (given, calm))
    assert_same(*both)


def test_the_hour_that_clocks_repeat_is_no_burst(in_berlin):
    twice = burst(2, start=pd.Timestamp("2026-10-25 00:30"), seconds=7_200).loc[[0] * 3 + [1] * 3]
    rates = in_berlin.explain(in_zone(twice, "Europe/Berlin"))["user: rate"]
    at_once = in_berlin.explain(in_zone(twice.iloc[[0] * 6], "Europe/Berlin"))["user: rate"]
    assert rates.iloc[-1] < at_once.iloc[-1] - 1


def test_a_time_without_a_zone_is_on_trainings_clock(in_berlin, serve):
    zoned = in_zone(with_burst(), "Europe/Berlin")
    bare = zoned.assign(time=zoned["time"].dt.tz_localize(None))
    assert_same(in_berlin.decision_function(bare), in_berlin.decision_function(zoned))
    stream, wanted = serve(in_berlin).stream(), in_berlin.decision_function(zoned[-40:])
    assert_parity([stream.score_record(r).score for r in bare[-40:].to_dict("records")], wanted)


def test_offsets_without_a_zone_cannot_place_a_bare_time():
    detector = timed("CADI").fit(in_zone(past(), "Europe/Berlin").astype({"time": str}))
    with pytest.raises(ValueError, match="had UTC offsets in training"):
        detector.decision_function(later())
