"""From a detector as state version 2 stored it to today's, where its history had fixed signals."""

from dataclasses import replace
from typing import Any

from pyod_context.scoring.legacy.history import History


def migrate(attributes: dict[str, Any]) -> dict[str, Any]:
    """The `attributes` are decoded already."""
    state, kept = attributes.get("_state"), attributes.get("_experience")
    if not (state and isinstance(old := state.history, History)):
        return attributes
    history = old.current(kept.habits if kept else ())
    if kept:
        events = {"waiting": kept.waiting, "dismissed": kept.dismissed}
        relaid = {
            n: replace(rows, past=old.relaid(rows.past, history)) for n, rows in events.items()
        }
        kept = replace(kept, habits=(), **relaid)
    return attributes | {"_state": replace(state, history=history), "_experience": kept}
