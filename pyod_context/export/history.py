"""The end of a graph whose rows are events. Entries go in and come out, so it stays stateless."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array
from pyod_context.runtime.format import ALONE, CELLS, ENTRIES, NEW_ENTRIES, PAST, SIGNALS, TIMES
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.rule import advance
from pyod_context.scoring.history.tracks import Events
from pyod_context.table.schema import Encoded, Schema


def history_inputs(history: History, graph: Any) -> dict[str, Array]:
    widths = {TIMES: 1 + len(history.tracks), ENTRIES: 2 * sum(history.layout.entry_widths)}
    return {name: graph.input(name, np.float64, width) for name, width in widths.items()}


def history_outputs(
    history: History,
    schema: Schema,
    rows: Encoded,
    alone: Array,
    lift: Array,
    given: dict[str, Array],
) -> dict[str, Array]:
    """The outputs that history adds or changes, for the `given` tensors or arrays."""
    cells, times = history.cells(schema, rows), given[TIMES]
    events = Events(times[:, 0], np.zeros((0, 0)), cells, alone, lift)
    rule = history.layout, history.scale, history.fading.patience
    past, entries = advance(*rule, events, times, given[ENTRIES])
    nats = history.nats(past)
    found = {"score": history.total(alone, nats), ALONE: alone, SIGNALS: nats.astype(np.float32)}
    return found | {NEW_ENTRIES: entries, CELLS: cells, PAST: past.array}


def probe_history(history: History, n_rows: int) -> dict[str, np.ndarray]:
    """Entries from the end of training, and none. Events come soon or long after them, or late."""
    rng, widths = np.random.default_rng(0), history.layout.entry_widths
    times = history.fading.end + rng.choice(history.fading.spans, n_rows) * rng.normal(1, 1, n_rows)
    parts = []
    for width in 2 * widths:
        kept, none = history.remembered[width].entries, np.full((2, width), np.nan)
        none[0, 1:] = 0
        options = np.vstack([kept[:: len(kept) // 16 + 1], none])
        parts.append(options[rng.integers(len(options), size=n_rows)])
    paused = rng.choice([0, 0, history.fading.spans[0]], (n_rows, len(widths)))
    return {TIMES: np.column_stack([times, paused]), ENTRIES: np.hstack(parts)}
