import math
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyod_context.scoring.history import memory as module
from pyod_context.scoring.history.memory import EVER, GAP, Fading, Memory, Snapshot

FADING = Fading(spans=(2.0, 30.0), streak_span=30.0, end=-1.0, patience=1_000.0)


def fresh(fading=FADING):
    return Memory(fading, Snapshot.empty(fading.width))


def observe(memory, *events):
    """Events are (key, time, oddness), on one track. The result has a row for each."""
    keys, times, oddness = np.array(events, float).reshape(-1, 3).T
    return memory.observe(keys.astype(np.uint64)[None], times, oddness)[:, 0].T


def by_definition(events, is_lane=False):
    """Each event's past, as plain sums over the events that came before it."""
    pasts, late = [], []
    for place, (key, time, _) in enumerate(events):
        earlier = [(t, odd) for k, t, odd in events[:place] if k == key]
        last = max((t for t, _ in earlier), default=math.nan)
        counts = [sum(math.exp((t - time) / span) for t, _ in earlier) for span in (2, 30)]
        oddness = sum(odd * math.exp((t - time) / 30) for t, odd in earlier)
        pasts.append([time - last, len(earlier), oddness, *counts])
        if not key or time < last:
            pasts[-1] = [math.nan] * 5
            late.append(place)
    for place, among_late in zip(
        late, [] if is_lane else by_definition([events[i] for i in late], True), strict=False
    ):
        pasts[place][3:] = among_late[3:]
    return pasts


EVENT = st.tuples(st.integers(0, 4), st.integers(0, 60), st.integers(0, 5))
BATCHES = st.lists(st.lists(EVENT, max_size=25), max_size=5)


def test_a_case_worked_by_hand():
    past = observe(fresh(), (7, 0, 3), (7, 2, 0), (8, 2, 0), (7, 2, 0))
    slow = math.exp(-2 / 30)
    wanted = [
        [np.nan, 0, 0, 0, 0],
        [2, 1, 3 * slow, 1 / math.e, slow],
        [np.nan, 0, 0, 0, 0],
        [0, 2, 3 * slow, 1 + 1 / math.e, 1 + slow],
    ]
    np.testing.assert_allclose(past, wanted, rtol=1e-6)


@settings(deadline=None, derandomize=True, max_examples=300)
@given(BATCHES, st.booleans())
def test_any_batches_give_the_sums_of_the_definition(batches, restarts):
    """Each batch is in order, but overlaps the others: so there are ties and late events."""
    batches, memory, found = [sorted(batch, key=lambda e: e[1]) for batch in batches], fresh(), []
    for batch in batches:
        found += list(observe(memory, *batch))
        memory = Memory(FADING, memory.snapshot()) if restarts else memory
    wanted = list(by_definition([event for batch in batches for event in batch]))
    np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-9)


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.lists(st.tuples(EVENT, st.integers(0, 4)), max_size=40))
def test_one_event_at_a_time_follows_the_rule_of_batches(events):
    """On two tracks, with a pause after training, mistaken times and frequent trims."""
    fading = Fading((2.0, 30.0), 30.0, end=20.0, patience=25.0)
    arrays, numbers = fresh(fading), fresh(fading)
    with patch.multiple(module, _EVENTS_BETWEEN_TRIMS=7, MOST_KEYS=5):
        for (key, time, oddness), other in events:
            keys = [key, other * 10]
            past, count = numbers.meet(keys, time)
            count(oddness)
            given = np.array(keys, np.uint64)[:, None], np.array([time], float), np.array([oddness])
            np.testing.assert_allclose(
                past[0], arrays.observe(*given).ravel(), rtol=1e-6, atol=1e-9
            )
    ours, theirs = numbers.snapshot(), arrays.snapshot()
    assert (ours.n_events, ours.resumed, *ours.keys) == (
        theirs.n_events,
        theirs.resumed,
        *theirs.keys,
    )
    np.testing.assert_allclose(ours.entries, theirs.entries)


def test_no_gap_counts_the_pause_after_training():
    memory = fresh(Fading((2.0,), 2.0, end=10.0, patience=1e3))
    past = observe(memory, (1, 7, 0), (2, 9, 0), (1, 500, 0), (1, 520, 0), (2, 530, 0))
    assert past[2:, GAP].tolist() == [3, 20, 31]


def test_a_time_far_in_the_future_does_not_blind_its_key():
    memory = fresh()
    observe(memory, (1, 1e12, 0))
    assert observe(memory, (1, 5, 0), (1, 6, 0), (1, 7, 0))[:, EVER].tolist() == [1, 2, 3]


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(module, "MOST_KEYS", 5)
    monkeypatch.setattr(module, "_EVENTS_BETWEEN_TRIMS", 16)


def test_the_longest_silent_keys_are_forgotten_first(small):
    memory = fresh()
    observe(memory, *[(key, key, 0) for key in range(1, 16)], (1, 16, 0))
    assert memory.snapshot().keys.tolist() == [1, 12, 13, 14, 15]


def test_every_split_forgets_alike(small):
    rng = np.random.default_rng(0)
    events = list(zip(rng.integers(1, 12, 200), np.arange(200) // 9, rng.random(200), strict=True))
    whole = observe(fresh(), *events)
    assert (whole[100:, EVER] == 0).any()
    memory, parts = fresh(), []
    for start, stop in pairwise([0, 1, 2, 16, 45, 46, 131, 200]):
        parts.append(observe(memory, *events[start:stop]))
        memory = Memory(FADING, memory.snapshot())
    np.testing.assert_allclose(np.vstack(parts), whole, rtol=1e-6, atol=1e-9)
