"""Move a detector's memory of events on."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.history.learning import with_values_counted
from pyod_context.fitting.updating.kept import Kept
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.signals.streak import Oddness
from pyod_context.scoring.history.store import Table
from pyod_context.scoring.history.tracks import Events
from pyod_context.table.schema import Schema
from pyod_context.table.warnings import warn


def trace_of(history: History, schema: Schema, kept: Kept, past: np.ndarray) -> Trace:
    events = history.known_events(schema, kept.rows, kept.times, np.zeros(kept.size))
    return Trace(history, events, past)


def moved_on(history: History, events: Events) -> tuple[History, Trace]:
    """The history whose training ends with these events, and the past that each had."""
    fading, times, remembered = history.fading, events.times, history.remembered
    if np.isnan(times).all():
        return history, history.trace(events)
    # One date in the year 9999 would make every later event a replay.
    latest = max(np.nanmedian(times), fading.end) + fading.patience
    events = events._replace(times=np.where(times <= latest, times, np.nan))
    first, end = np.nanmin(events.times), float(np.nanmax(events.times, initial=fading.end))
    pauses = remembered.pauses.after(np.array([first]), fading.end, np.inf)
    # An event from before the end is late, and no replay.
    learner = replace(history, fading=replace(fading, end=-np.inf))
    trace = learner.trace(events, memory := learner.memory(replace(remembered, pauses=pauses)))
    if trace.is_late.mean() > 0.5:
        warn(
            "Most of these events are older than others that the detector has learned. They are "
            "learned too, but see little of their past. Pass each event once, in order of time."
        )
    moved = replace(
        with_values_counted(history, events),
        fading=replace(fading, end=end),
        duration=history.duration + max(end - max(first, fading.end), 0),
        remembered=memory.settled(),
    ).watched(trace)
    return moved, replace(trace, history=moved)


def without_streaks(history: History, events: Events) -> History:
    """For actors whose odd rows have turned out to be normal."""
    layout, keys, remembered = (
        history.layout,
        history.keys(events, is_replay=False),
        history.remembered,
    )
    tables = {t.width: Table(t.keys, t.entries.copy()) for t in remembered.tables}
    for register, columns in layout.in_entry.items():
        if isinstance(register, Oddness):
            table = tables[layout.entry_widths[number := register.track.number]]
            table.entries[np.isin(table.keys, keys[number]), columns] = 0
    return replace(history, remembered=replace(remembered, tables=(*tables.values(),)))
