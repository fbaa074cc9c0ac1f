"""The one loop that counts events: fetch each one's entries, run a graph's step, store the entries.

Records, batches, streams, fitting and Spark all reach it through `Memory`. For a table, the step is
`registers.advance`, which `engine_for` records as a graph. For a single record, it is the whole
graph of the exported file, which ends with the same rule.

The loop runs as machine code (`runtime/compiler/scan.py`). Where that cannot run, a Python loop
calls ONNX Runtime on the same graph. `SignalKernel` compiles what follows the loop for a table: the
signals, from the events' past.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from pyod_context.export.graph import Graph
from pyod_context.history.registers import Layout, Past, TailScale, advance
from pyod_context.history.store import NO_ENTRY, Pool
from pyod_context.history.tracks import Events
from pyod_context.runtime.compiler.plan import UnsupportedError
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


class Engine:
    """Runs events in order through a step whose first output is their updated entries.

    `kernel` is the step as machine code for single rows. Without it, `step` serves.
    """

    def __init__(self, layout: Layout, step: Step, kernel: Kernel | None) -> None:
        # Each track has an entry, and another for its late events.
        self._widths = 2 * layout.entry_widths
        self._step = step
        self._scan = kernel and Scan(kernel, self._widths)

    def bind(
        self, inputs: Sequence[np.ndarray], offsets: np.ndarray, results: np.ndarray
    ) -> Callable[[Pool], None]:
        """Return a function that counts the events that are then in these arrays into a pool.

        Each array has a row for each event, in C order. `offsets` says where each of its entries
        is in the pool, and `results` receives the step's outputs after the entries.
        """
        if not self._scan:
            return partial(self._run_in_python, inputs, offsets, results)
        scan = self._scan.bind(inputs, offsets, results)

        def run(pool: Pool) -> None:
            if scan(pool.address):
                raise ValueError("The model is damaged: its graph reads outside a table.")

        return run

    def _run_in_python(
        self, inputs: Sequence[np.ndarray], offsets: np.ndarray, results: np.ndarray, pool: Pool
    ) -> None:
        columns = np.concatenate([np.arange(width) for width in self._widths])
        for rows in _runs_without_a_shared_entry(offsets):
            starts = offsets[rows].repeat(self._widths, axis=1)
            outputs = self._step([*(x[rows] for x in inputs), pool.numbers[starts + columns]])
            entries, results[rows] = np.hsplit(outputs, [len(columns)])
            has_key = starts != NO_ENTRY
            pool.numbers[(starts + columns)[has_key]] = entries[has_key]


def _runs_without_a_shared_entry(offsets: np.ndarray) -> Iterator[slice]:
    """Cut events into consecutive runs that can each go through the step at once."""
    start = 0
    taken: set[int] = set()
    for index, of_event in enumerate(offsets.tolist()):
        if not taken.isdisjoint(of_event):
            yield slice(start, index)
            start, taken = index, set()
        taken.update(of_event)
        taken.discard(NO_ENTRY)
    yield slice(start, len(offsets))


def step_input(past: Past, patience: float) -> np.ndarray:
    """Return the input of the step of `engine_for`, for the events of a blank `past`."""
    events = past.events
    patiences = np.full(len(events.times), patience)
    columns = np.column_stack([events.times, patiences, past.oddness, events.cells])
    return np.ascontiguousarray(columns, float)


@lru_cache(maxsize=32)
def engine_for(layout: Layout, compiles: bool) -> Engine:
    """Return the engine that takes a `step_input`, and whose results are the events' past.

    What an update may change is an input and not a constant, so one fit needs one compilation.
    """
    graph = Graph(portable=False)
    given: Any = graph.input("events", np.float64, 3 + len(layout.read))
    entries: Any = graph.input("entries", np.float64, 2 * sum(layout.entry_widths))
    cells = given[:, 3 : 3 + len(layout.read)]
    events = Events(given[:, 0], np.zeros((0, 0)), cells, given[:, 2], np.zeros(1))
    times = given[:, [0] * (1 + len(layout.tracks))]  # `Memory` fills in the pauses afterwards.
    # Under this scale, a row score is its own oddness.
    scale = TailScale(centre=0.0, unit=1.0, odd_from=0.0, mean_oddness=0.0)
    past: Any
    moved: Any
    past, moved = advance(layout, scale, given[:, 1:2], events, times, entries)
    graph.output("new_entries", moved, 2 * sum(layout.entry_widths))
    graph.output("past", past.array, layout.past_width)
    model = graph.model()

    @lru_cache(maxsize=1)
    def session() -> Any:
        return open_on_cpu(model.SerializeToString())

    def step(inputs: Sequence[np.ndarray]) -> np.ndarray:
        return side_by_side(session().run(None, {"events": inputs[0], "entries": inputs[1]}))

    try:
        return Engine(layout, step, Kernel(model.graph, for_batches=False) if compiles else None)
    except UnsupportedError:
        return Engine(layout, step, None)


class SignalKernel:
    """Computes one history's signals, in NumPy at first and as machine code once that pays.

    Both run the same formulas in float64, so they differ only in the last digit.
    """

    def __init__(self) -> None:
        self._n_events = 0
        self._kernel: Kernel | None = None

    def __call__(self, nats: Callable[[Past], Any], past: Past) -> np.ndarray:
        """Return `nats(past)`. Every call must pass the same formula."""
        was_due = self._n_events >= _EVENTS_TO_COMPILE
        self._n_events += len(past.array) + _CALL_OVERHEAD_EVENTS
        if self._n_events >= _EVENTS_TO_COMPILE and not was_due:
            self._kernel = _compile_signals(nats, past)
        if not self._kernel:
            return nats(past)
        events = past.events
        columns = np.column_stack([events.times, events.row_scores, events.lift, events.cells])
        found = self._kernel(columns, past.array)
        return nats(past) if found is None else found

    def __reduce__(self) -> tuple[type, tuple]:
        """Leave the machine code out of a copy or a pickle."""
        return type(self), ()


def _compile_signals(nats: Callable[[Past], Any], example: Past) -> Kernel | None:
    """Record a formula of a `Past` like `example` and compile it, or return None if that fails."""
    layout = example.layout
    graph = Graph(portable=False, narrow=np.float64)
    given: Any = graph.input("events", np.float64, 3 + len(layout.read))
    array: Any = graph.input("past", np.float64, layout.past_width)
    cells = given[:, 3 : 3 + len(layout.read)]
    events = Events(given[:, 0], np.zeros((0, 0)), cells, given[:, 1], given[:, 2])
    width = nats(example.take(slice(1))).shape[1]
    graph.output("nats", nats(Past(layout, example.scale, events, array)), width)
    try:
        return Kernel(graph.model().graph, for_batches=True)
    except UnsupportedError:
        return None
