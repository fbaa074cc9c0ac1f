"""The end of a graph whose rows are events. Entries go in and come out, so it stays stateless."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array
from pyod_context.runtime.format import (
    ALONE,
    CELLS,
    ENTRIES,
    MEASURES,
    NEW_ENTRIES,
    PAST,
    SIGNALS,
    TIMES,
)
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.rule import advance
from pyod_context.scoring.history.tracks import Events
from pyod_context.table.schema import Encoded, Schema


def continue_in_64_bits(graph: Any, schema: Schema, rows: Encoded) -> Encoded:
    """End the 32-bit part of a graph, and return the rows as history reads them.

    History needs the numbers before they were reduced, so they become one more input.
    """
    graph.is_32_bit = False
    if not schema.measures:
        return rows
    return rows._replace(numbers=graph.input(MEASURES, np.float64, len(schema.measures)))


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
    wide = alone.astype(np.float64)
    events = Events(times[:, 0], np.zeros((0, 0)), cells, wide, lift.astype(np.float64))
    rule = history.layout, history.scale, history.fading.patience
    past, entries = advance(*rule, events, times, given[ENTRIES])
    nats = history.nats(past)
    found = {"score": history.total(wide, nats), ALONE: alone, SIGNALS: nats.astype(np.float32)}
    return found | {NEW_ENTRIES: entries, CELLS: cells, PAST: past.array}
