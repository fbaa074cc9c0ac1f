"""The end of a graph whose rows are events. Their past is an input, so it stays stateless."""

from typing import Any

import numpy as np

from pyod_context.arrays import Array
from pyod_context.runtime.format import ALONE, HISTORY
from pyod_context.scoring.history.history import History
from pyod_context.table.schema import Encoded, Schema


def history_input(rows: Any, history: History) -> Array:
    return rows.codes.graph.input(HISTORY, np.float32, history.width)


def with_history(
    history: History, schema: Schema, rows: Encoded, alone: Array, unlifted: Array, past: Array
) -> dict[str, Array]:
    """The outputs that history adds or changes."""
    actors = [track.actor for track in history.tracks if track.actor is not None]
    if actors:
        codes = schema.columns_of(rows, actors)
    else:
        codes = np.isnan(past[:, : len(history.tracks)]).astype(np.int64) * 0
    nats = history.signals(codes, past)
    return {
        "score": history.signals.scores(alone, nats),
        ALONE: alone,
        "oddness": history.scale.oddness(unlifted),
        "signals": nats,
    }
