"""Move history on: its memory with every event, and its baselines with the learned ones."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.history.walking import with_values_counted
from pyod_context.fitting.updating.kept import DismissedEvents
from pyod_context.fitting.updating.reservoir import Reservoir
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.signals.streak import Oddness
from pyod_context.scoring.history.store import Table
from pyod_context.scoring.history.tracks import Events
from pyod_context.table.schema import Schema
from pyod_context.table.warnings import warn


def trace_of(history: History, schema: Schema, kept: Reservoir | DismissedEvents) -> Trace:
    """Of rows that all have a `past`."""
    events = history.known_events(schema, kept.rows, kept.times, np.zeros(kept.size))
    return Trace(history, events, kept.past)


def moved_on(history: History, events: Events) -> tuple[History, Trace]:
    """The history whose training ends with these events, and the past that each had.

    To the learner training has no end. So an earlier event is late and no replay, and the night
    between two updates is no pause.
    """
    fading = history.fading
    learner = replace(history, fading=replace(fading, end=-np.inf))
    trace = learner.trace(events, memory := learner.memory())
    if trace.is_late.mean() > 0.5:
        warn(
            "Most of these events are older than others that the detector has learned. They are "
            "learned too, but see little of their past. Pass events in order of time."
        )
    end, remembered = float(np.fmax.reduce(events.times, initial=fading.end)), memory.settled()
    paused = remembered.pauses.between(np.array([fading.end]), end).item()
    moved = replace(
        with_values_counted(history, events),
        fading=replace(fading, end=end),
        duration=history.duration + end - fading.end - paused,
        remembered=remembered,
    ).watched(trace)
    return moved, replace(trace, history=moved)


def with_events(
    history: History, schema: Schema, learned: Reservoir, changed: Reservoir
) -> History:
    """Those that are `changed` are among the `learned`, and show what is usual from now on."""
    history = history.learned(trace_of(history, schema, learned))
    if not changed.size:
        return history
    change = trace_of(history, schema, changed)
    history = history.with_signals(lambda signal, past: signal.accepting(past), change)
    return _without_streaks(history, change.events)


def _without_streaks(history: History, events: Events) -> History:
    """For actors whose odd rows have turned out to be normal."""
    layout, keys = history.layout, history.keys(events, is_replay=False)
    tables = {t.width: Table(t.keys, t.entries.copy()) for t in history.remembered.tables}
    for register, columns in layout.in_entry.items():
        if isinstance(register, Oddness):
            table = tables[layout.entry_widths[number := register.track.number]]
            table.entries[np.isin(table.keys, keys[number]), columns] = 0
    return replace(history, remembered=replace(history.remembered, tables=(*tables.values(),)))
