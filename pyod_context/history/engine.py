"""The one loop that counts events: fetch each one's entries, run a graph's step, store the entries.

Records, batches, streams, fitting and Spark all reach it through `Memory`. For a table, the step is
`registers.advance`, which `engine_for` records as a graph. For a single record, it is the whole
graph of the exported file, which ends with the same rule.

The loop runs as machine code (`runtime/compiler/scan.py`). Where that cannot run, a Python loop
calls the same `State.locate`, and ONNX Runtime on the same graph. `SignalKernel` compiles what
follows the loop for a table: the signals, from the events' past.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from ctypes import POINTER, Structure, addressof, c_double, c_uint64
from functools import lru_cache, partial
from typing import Any

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.export.graph import Graph
from pyod_context.history.gaps import Clock
from pyod_context.history.registers import Layout, Past, TailScale, advance
from pyod_context.history.store import LAST_TIME, NO_ENTRY, Pool, SortedKeys
from pyod_context.history.tracks import ALL_BITS, NO_KEY, Events, key_of
from pyod_context.runtime.compiler.plan import UnsupportedError
from pyod_context.runtime.compiler.procedures import compile_procedure, pointer_to
from pyod_context.runtime.compiler.scan import Scan
from pyod_context.runtime.compiler.targets import Kernel
from pyod_context.runtime.onnx_runtime import open_on_cpu, side_by_side

Step = Callable[[Sequence[np.ndarray]], np.ndarray]
"""Runs a graph on its inputs, the entries last, and returns its outputs side by side."""

_EVENTS_TO_COMPILE = 2**19
"""The number of events after which signals are compiled. NumPy takes about as long to compute the
signals of this many as the compiler takes."""

_CALL_OVERHEAD_EVENTS = 2**11
"""The fixed cost of computing the signals in NumPy, in events."""


class _Batch(Structure):
    """The arrays of some events, with a row for each. `State.locate` fills in all that is unknown.

    `ids` are `History.key_ids`, `times` are as `registers.advance` takes them, and `offsets` say
    where each track's entry is in the pool, and then each late lane's.
    """

    _fields_ = (
        ("n_ids", c_uint64),
        ("ids", POINTER(c_uint64)),
        ("times", POINTER(c_double)),
        ("offsets", POINTER(c_uint64)),
    )


class KeyedTrack(Structure):
    """The columns of `Events.ids` that have a track's actor and value, and its stored entries."""

    _fields_ = ("actor", c_uint64), ("value", c_uint64), ("table", SortedKeys)


class State(Structure):
    """All that the loop reads and changes of a `Memory`. The engine compiles these methods."""

    _fields_ = (
        ("n_tracks", c_uint64),
        ("tracks", POINTER(KeyedTrack)),
        ("pool", POINTER(Pool)),
        ("clock", POINTER(Clock)),
        ("patience", c_double),
        ("n_late", c_uint64),
    )

    def key(self, batch: _Batch, event: int, number: int) -> int:
        """Return an event's key on the track of this number, or `NO_KEY` if it has no time."""
        time = batch.times[event * (1 + self.n_tracks)]
        actor = batch.ids[event * batch.n_ids + self.tracks[number].actor]
        value = batch.ids[event * batch.n_ids + self.tracks[number].value]
        is_replay = time <= self.clock[0].end
        return NO_KEY if math.isnan(time) else key_of(number, is_replay, actor, value)

    def locate(self, batch: _Batch, event: int) -> Any:
        """Note an event's time, fill in its offsets and pauses, and return the pool's numbers."""
        pool = self.pool[0]
        clock = self.clock[0]
        time = batch.times[event * (1 + self.n_tracks)]
        clock.note(time)
        paused = clock.paused_until(time)
        for number in range(self.n_tracks):
            table = self.tracks[number].table
            key = self.key(batch, event, number)
            offset = pool.offset_of(table, key)
            last_time = pool.numbers[offset + LAST_TIME]
            late_offset = NO_ENTRY
            if 0 < last_time - time <= self.patience:
                late_offset = pool.offset_of(table, key ^ ALL_BITS)
                self.n_late += number == 0
            batch.offsets[2 * event * self.n_tracks + number] = offset
            batch.offsets[(2 * event + 1) * self.n_tracks + number] = late_offset
            paused_since = paused - clock.paused_until(last_time) if last_time < time else 0.0
            batch.times[event * (1 + self.n_tracks) + 1 + number] = paused_since
        return pool.numbers


Run = Callable[[int], bool]
"""Counts the events that are then in some arrays, into the `State` at an address. It returns
whether the graph read outside a table."""


class Engine:
    """Runs events in order through a step whose first output is their updated entries.

    `kernel` is the step as machine code for single rows. Without it, `step` serves.
    """

    def __init__(self, layout: Layout, step: Step, kernel: Kernel | None) -> None:
        # Each track has an entry, and another for its late events.
        self._widths = 2 * layout.entry_widths
        self._step = step
        self._scan = None
        if kernel:
            with suppress(UnsupportedError):
                locate = compile_procedure(State.locate, State, _Batch, c_uint64)
                self._scan = Scan(locate, kernel, self._widths)

    def bind(self, ids: np.ndarray, inputs: Sequence[np.ndarray], results: np.ndarray) -> Run:
        """Return a function that counts the events that are then in these arrays.

        Each array has a row for each event, in C order. The last of the step's `inputs` is the
        `times` of `_Batch`, and `results` receives the step's outputs after the entries.
        """
        offsets = np.empty((len(ids), len(self._widths)), np.int64)
        pointers = map(pointer_to, (ids, inputs[-1], offsets), (c_uint64, c_double, c_uint64))
        batch = _Batch(ids.shape[1], *pointers)
        if self._scan:
            return self._scan.bind(batch, inputs, offsets, results)
        return partial(self._run_in_python, batch, inputs, offsets, results)

    def _run_in_python(
        self,
        batch: _Batch,
        inputs: Sequence[np.ndarray],
        offsets: np.ndarray,
        results: np.ndarray,
        address: int,
    ) -> bool:
        state = State.from_address(address)
        pool = state.pool[0]
        start = addressof(pool.numbers.contents)
        numbers = np.frombuffer((c_double * pool.capacity).from_address(start))
        columns = np.concatenate([np.arange(width) for width in self._widths])
        for rows in _located_runs(state, batch, len(results)):
            starts = offsets[rows].repeat(self._widths, axis=1)
            outputs = self._step([*(x[rows] for x in inputs), numbers[starts + columns]])
            entries, results[rows] = np.hsplit(outputs, [len(columns)])
            has_key = starts != NO_ENTRY
            numbers[(starts + columns)[has_key]] = entries[has_key]
        return False


def _located_runs(state: State, batch: _Batch, n_events: int) -> Iterator[slice]:
    """Locate events, and yield runs of them that share no key and so can take the step at once."""
    start = 0
    taken: set[int] = set()
    for event in range(n_events):
        keys = {state.key(batch, event, number) for number in range(state.n_tracks)}
        if not taken.isdisjoint(keys):
            yield slice(start, event)
            start, taken = event, set()
        taken |= keys - {NO_KEY}
        state.locate(batch, event)
    yield slice(start, n_events)


def _packed(events: Events) -> np.ndarray:
    """Return events as one matrix, for the input that `_events_input` adds to a graph."""
    packed = np.empty((len(events.times), 3 + events.cells.shape[1]))
    packed[:, 0] = events.times
    packed[:, 1] = events.row_scores
    packed[:, 2] = events.lift
    packed[:, 3:] = events.cells
    return packed


def _events_input(graph: Graph, layout: Layout) -> Events:
    """Add an input for `_packed` events to a graph, and return the events as its tensors."""
    given: Any = graph.input("events", np.float64, 3 + len(layout.read))
    cells = given[:, 3 : 3 + len(layout.read)]
    return Events(given[:, 0], np.zeros((0, 0)), cells, given[:, 1], given[:, 2])


def step_inputs(layout: Layout, events: Events, scale: TailScale, patience: float) -> list[Array]:
    """Return the inputs of the step of `engine_for`, for these events."""
    packed = _packed(events)
    packed[:, 1] = scale.oddness(events.row_scores - events.lift)
    packed[:, 2] = 0
    times = packed[:, :1].repeat(1 + len(layout.tracks), axis=1)
    return [packed, np.full((len(packed), 1), patience, float), times]


@lru_cache(maxsize=32)
def engine_for(layout: Layout, compiles: bool) -> Engine:
    """Return the engine that takes `step_inputs`, and whose results are the events' past.

    What an update may change is an input and not a constant, so one fit needs one compilation.
    """
    graph = Graph(portable=False)
    events = _events_input(graph, layout)
    patience = graph.input("patience", np.float64, 1)
    times: Any = graph.input("times", np.float64, 1 + len(layout.tracks))
    entries: Any = graph.input("entries", np.float64, 2 * sum(layout.entry_widths))
    # Under this scale, a row score is its own oddness.
    scale = TailScale(centre=0.0, unit=1.0, odd_from=0.0, mean_oddness=0.0)
    past: Any
    moved: Any
    past, moved = advance(layout, scale, patience, events, times, entries)
    graph.output("new_entries", moved, 2 * sum(layout.entry_widths))
    graph.output("past", past.array, layout.past_width)
    model = graph.model()
    names = [value.name for value in model.graph.input]

    @lru_cache(maxsize=1)
    def session() -> Any:
        return open_on_cpu(model.SerializeToString())

    def step(inputs: Sequence[np.ndarray]) -> np.ndarray:
        return side_by_side(session().run(None, dict(zip(names, inputs, strict=True))))

    try:
        return Engine(layout, step, Kernel(model.graph, for_batches=False) if compiles else None)
    except UnsupportedError:
        return Engine(layout, step, None)


class SignalKernel:
    """Computes one history's signals as machine code, once there have been enough events.

    It runs the same formulas as NumPy does in float64, so the two differ only in the last digit.
    """

    def __init__(self) -> None:
        self._n_events = 0
        self._kernel: Kernel | None = None

    def __call__(self, nats: Callable[[Past], Any], past: Past) -> np.ndarray | None:
        """Return `nats(past)` from machine code, or None. Every call must pass the same formula."""
        was_due = self._n_events >= _EVENTS_TO_COMPILE
        self._n_events += len(past.array) + _CALL_OVERHEAD_EVENTS
        if self._n_events >= _EVENTS_TO_COMPILE and not was_due:
            self._kernel = _compile_signals(nats, past)
        return self._kernel(_packed(past.events), past.array) if self._kernel else None

    def __reduce__(self) -> tuple[type, tuple]:
        """Leave the machine code out of a copy or a pickle."""
        return type(self), ()


def _compile_signals(nats: Callable[[Past], Any], example: Past) -> Kernel | None:
    """Record a formula of a `Past` like `example` and compile it, or return None if that fails."""
    layout = example.layout
    graph = Graph(portable=False, narrow=np.float64)
    events = _events_input(graph, layout)
    array: Any = graph.input("past", np.float64, layout.past_width)
    width = nats(example.take(slice(1))).shape[1]
    graph.output("nats", nats(Past(layout, example.scale, events, array)), width)
    try:
        return Kernel(graph.model().graph, for_batches=True)
    except UnsupportedError:
        return None
