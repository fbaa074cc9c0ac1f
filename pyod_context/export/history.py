"""The end of a graph whose rows are events. Their past is an input, so it stays stateless."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array
from pyod_context.export.probes import probe_past
from pyod_context.runtime.format import ALONE, HISTORY
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.tracks import EVERYONE, Events
from pyod_context.table.schema import Encoded, Schema


def record_history(
    history: History, schema: Schema, rows: Any, alone: Array, unlifted: Array
) -> dict[str, Array]:
    """Add the input `history` to the graph, and return the outputs that it adds or changes."""
    past = rows.codes.graph.input(HISTORY, np.float32, history.width)
    if actors := [track.actor for track in history.tracks if track.actor is not None]:
        codes = schema.columns_of(rows, actors)
    else:
        codes = np.isnan(past[:, : len(history.tracks)]).astype(np.int64) * 0 + EVERYONE
    return _outputs(history, alone, unlifted, history.signals(codes, past))


def compute_history(
    history: History, schema: Schema, rows: Encoded, alone: Array, unlifted: Array
) -> dict[str, Array]:
    """The same outputs for a made-up past, by the way that scores a batch."""
    ids = [np.full(len(alone), EVERYONE), *(schema.cells(rows, name) for name in history.followed)]
    events = Events(np.zeros(len(alone)), np.column_stack(ids), alone, alone - unlifted)
    return _outputs(
        history, alone, unlifted, Trace(history, events, probe_past(rows, history)).nats
    )


def _outputs(history: History, alone: Array, unlifted: Array, nats: Array) -> dict[str, Array]:
    return {
        "score": history.signals.scores(alone, nats),
        ALONE: alone,
        "oddness": history.scale.oddness(unlifted),
        "signals": nats,
    }
