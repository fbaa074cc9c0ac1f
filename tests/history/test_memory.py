"""The store against plain definitions of what it holds, as machine code and in the plain loop."""

import math
from itertools import pairwise
from unittest.mock import Mock, patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyod_context.history import memory as memory_module
from pyod_context.history import store
from pyod_context.history.engine import engine_for
from pyod_context.history.history import History
from pyod_context.history.memory import Fading
from pyod_context.history.registers import Count, Ever, Lag, Repeats, TailScale
from pyod_context.history.signal import Signal
from pyod_context.history.signals.counts import Partners
from pyod_context.history.signals.streak import Oddness
from pyod_context.history.tracks import Events, Track
from pyod_context.runtime.compiler import targets

ACTOR, PAIR, SPANS = Track(0, "actor", None, 1.0), Track(1, "actor", "value", 1.0), (2.0, 30.0)
SUMS = [Ever(ACTOR), Oddness(ACTOR, 30.0), Count(ACTOR, SPANS)]
IN_ORDER = [Lag(ACTOR, ("value",)), Lag(ACTOR, ("value",), 2), Repeats(ACTOR, ("value",))]
PARTNERS = Partners(ACTOR, PAIR, SPANS)
examples = settings(deadline=None, derandomize=True, max_examples=200)


class Everything(Signal):
    registers, columns = (*SUMS, *IN_ORDER, PARTNERS, Count(PAIR, SPANS)), ("value",)


def history(end=-1.0, patience=1_000.0, lull=math.inf):
    parts = (
        None,
        (ACTOR, PAIR),
        (Everything(track=ACTOR),),
        Fading(SPANS, 30.0, end, patience, lull),
    )
    blank = History(*parts, TailScale(0, 1, 0, 0), 1.0, None, ())
    empty = store.Snapshot.empty(blank.layout.entry_widths)
    return History(*parts, blank.scale, 1.0, empty, ())


def as_events(events):
    """Each is (actor, time, oddness, value). An actor or a value of 0 is missing."""
    actors, times, oddness, values = np.array(events, float).reshape(-1, 4).T
    ids = np.column_stack([actors * 0 + 1, actors, values]).astype(np.int64)
    return Events(times, ids, np.column_stack([actors, values + 1]), oddness, 0 * oddness)


def observe(own, memory, events, registers=SUMS):
    """A row for each event: its actor's gap, and then the registers."""
    past = own.trace(as_events(events), memory).as_past
    return np.hstack([past.gap(ACTOR), *(past[register] for register in registers)])


def sums_by_definition(events, is_lane=False):
    """Each event's past, as plain sums over the events that came before it."""
    pasts, late = [], []
    for place, (actor, time, *_) in enumerate(events):
        earlier = [(t, odd) for a, t, odd, _ in events[:place] if a == actor]
        last = max((t for t, _ in earlier), default=math.nan)
        counts = [sum(math.exp((t - time) / span) for t, _ in earlier) for span in SPANS]
        oddness = sum(odd * math.exp((t - time) / 30) for t, odd in earlier)
        pasts.append([time - last, len(earlier), oddness, *counts])
        if not actor or time < last:
            pasts[-1] = [math.nan, math.nan, 0, 0, 0]
            late.append(place)
    lane = [] if is_lane else sums_by_definition([events[i] for i in late], True)
    for place, among_late in zip(late, lane, strict=False):
        pasts[place][3:] = among_late[3:]
    return pasts


EVENT = st.tuples(st.integers(0, 4), st.integers(0, 60), st.integers(0, 5), st.integers(0, 3))
BATCHES = st.lists(st.lists(EVENT, max_size=25), max_size=5)


def test_a_case_worked_by_hand():
    past = observe(history(), None, [(7, 0, 3, 1), (7, 2, 0, 1), (8, 2, 0, 1), (7, 2, 0, 1)])
    slow = math.exp(-2 / 30)
    wanted = [
        [np.nan, 0, 0, 0, 0],
        [2, 1, 3 * slow, 1 / math.e, slow],
        [np.nan, 0, 0, 0, 0],
        [0, 2, 3 * slow, 1 + 1 / math.e, 1 + slow],
    ]
    np.testing.assert_allclose(past, wanted)


@examples
@given(BATCHES, st.booleans())
def test_any_batches_give_the_sums_of_the_definition(batches, restarts):
    """Each batch is in order, but overlaps the others: so there are ties and late events."""
    batches, found = [sorted(batch, key=lambda event: event[1]) for batch in batches], []
    memory = (own := history()).memory()
    for batch in batches:
        found += list(observe(own, memory, batch))
        memory = own.memory(memory.snapshot()) if restarts else memory
    wanted = sums_by_definition([event for batch in batches for event in batch])
    np.testing.assert_allclose(found, wanted, atol=1e-9)


@examples
@given(st.lists(EVENT, max_size=40))
def test_lags_runs_and_partners_are_those_of_the_definition(events):
    events = sorted((event for event in events if event[0]), key=lambda event: event[1])
    found = observe(history(), None, events, [*IN_ORDER, PARTNERS])[:, 1:]
    for place, (actor, time, _, _) in enumerate(events):
        earlier = [(t, value) for a, t, _, value in events[:place] if a == actor]
        cells = [0, 0, *(value + 1 for _, value in earlier)]
        run = next(n for n, cell in enumerate(cells[::-1]) if cell != cells[-1] or not cell)
        latest = {value: t for t, value in earlier if value}
        partners = [sum(math.exp((t - time) / span) for t in latest.values()) for span in SPANS]
        assert found[place] == pytest.approx([cells[-1], cells[-2], max(run - 1, 0), *partners])


def test_a_late_event_leaves_the_order_as_it_was():
    memory = (own := history()).memory()
    observe(own, memory, [(1, 10, 0, 1), (1, 20, 0, 2)])
    assert not observe(own, memory, [(1, 15, 0, 3)], IN_ORDER)[0, 1:].any()
    assert observe(own, memory, [(1, 30, 0, 1)], [*IN_ORDER, Ever(ACTOR)]).tolist() == [
        [10, 3, 2, 0, 3]
    ]


@examples
@given(BATCHES)
def test_machine_code_and_the_plain_loop_agree(batches):
    """With a pause after training, outages, late events, mistaken times and frequent trims."""
    own = history(end=20.0, patience=25.0, lull=8.0)
    in_batches, by_rule = own.memory(), own.memory(compiles=False)
    with (
        patch.object(memory_module, "_EVENTS_BETWEEN_TRIMS", 7),
        patch.object(store, "MAX_KEYS", 9),
    ):
        for events in map(as_events, batches):
            plain, compiled = (own.trace(events, memory).past for memory in (by_rule, in_batches))
            np.testing.assert_allclose(plain, compiled, atol=1e-9)
    ours, theirs = by_rule.snapshot(), in_batches.snapshot()
    assert ours.pauses.bounds.tolist() == theirs.pauses.bounds.tolist()
    for one, other in zip(ours.tables, theirs.tables, strict=True):
        assert one.keys.tolist() == other.keys.tolist()
        np.testing.assert_allclose(one.entries, other.entries)


@pytest.mark.parametrize("compiles", [True, False])
def test_entries_survive_the_growth_of_the_pool(compiles):
    own = history()
    memory = own.memory(compiles=compiles)
    for lap in range(3):
        for first in range(1, 1_000, 111):
            actors = range(first, first + 111)
            found = observe(own, memory, [(actor, lap, 0, 1) for actor in actors])
            assert (found[:, 1] == lap).all()
    assert memory.snapshot().n_keys == 2 * 999


@pytest.mark.parametrize("compiles", [True, False])
def test_a_fork_sees_the_snapshot_and_the_changes_and_alters_neither(compiles):
    own = history(lull=50.0)
    trained = own.memory()
    observe(own, trained, [(1, 1, 0, 1), (2, 2, 0, 1)])
    memory = own.memory(trained.snapshot(), compiles=compiles)
    observe(own, memory, [(2, 3, 0, 1)])
    later = [(1, 500, 0, 1), (2, 501, 0, 1), (3, 502, 0, 1)]
    on_fork = observe(own, memory.fork(), later)
    assert on_fork[:, 1].tolist() == [1, 2, 0]
    assert (memory.latest, len(memory.snapshot().pauses.bounds)) == (3, 0)
    np.testing.assert_array_equal(observe(own, memory, later), on_fork)


def test_the_loop_is_compiled_unless_the_host_forbids_it(monkeypatch):
    layout = history().layout
    assert engine_for(layout, True)._scan
    assert not engine_for(layout, False)._scan
    monkeypatch.setattr("llvmlite.binding.check_jit_execution", Mock(side_effect=OSError))
    targets._llvm_for_host.cache_clear()
    targets.compile_for_host.cache_clear()
    assert not engine_for.__wrapped__(layout, True)._scan


def test_pauses_are_the_time_after_training_and_any_long_lull():
    own = history(end=10.0, lull=50.0)
    memory = own.memory(store.Snapshot(own.remembered.tables, store.Pauses(10.0)))
    times = [40, 60, 70, 300, 310]
    past = own.trace(as_events([(n % 2 + 1, t, 0, 1) for n, t in enumerate(times)]), memory).as_past
    assert memory.snapshot().pauses.bounds.tolist() == [[10, 40], [70, 300]]
    assert past.paused(ACTOR)[:, 0].tolist() == [0, 0, 0, 230, 230]


def test_a_time_far_in_the_future_blinds_neither_its_key_nor_silence():
    memory = (own := history(lull=50.0)).memory()
    for events in ([(2, 1, 0, 1)], [(1, 1e12, 0, 1)]):
        observe(own, memory, events)
    assert observe(own, memory, [(1, t, 0, 1) for t in (5, 6, 7)])[:, 1].tolist() == [1, 2, 3]
    assert own.trace(as_events([(2, 40, 0, 1)]), memory).as_past.paused(ACTOR) == 4


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(store, "MAX_KEYS", 5)
    monkeypatch.setattr(memory_module, "_EVENTS_BETWEEN_TRIMS", 16)


@pytest.mark.parametrize(("most_numbers", "kept"), [(1e9, [12, 13, 14, 15, 16]), (25, [15, 16])])
def test_the_longest_silent_keys_are_forgotten_first(small, monkeypatch, most_numbers, kept):
    monkeypatch.setattr(store, "MAX_NUMBERS", most_numbers)
    memory = (own := history()).memory()
    observe(own, memory, [*((key, key, 0, 0) for key in range(1, 16)), (1, 16, 0, 0)])
    assert sorted(memory.snapshot()[10].entries[:, store.LAST_TIME]) == kept


def test_every_split_forgets_alike(small):
    rng, own = np.random.default_rng(0), history()
    events = np.column_stack([rng.integers(1, 12, 200), np.arange(200) // 9, np.ones((200, 2))])
    whole = observe(own, None, events)
    assert (whole[100:, 1] == 0).any()
    memory, parts = own.memory(), []
    for start, stop in pairwise([0, 1, 2, 16, 45, 46, 131, 200]):
        parts.append(observe(own, memory, events[start:stop]))
        memory = own.memory(memory.snapshot())
    np.testing.assert_allclose(np.vstack(parts), whole, atol=1e-9)
