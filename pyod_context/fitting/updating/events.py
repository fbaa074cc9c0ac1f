"""Move a detector's memory of events on."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.history.habits import with_values_counted
from pyod_context.fitting.updating.kept import Kept
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.memory import EVER, LAST, ODDNESS, Snapshot
from pyod_context.scoring.history.tracks import Events, known_events
from pyod_context.table.schema import Schema
from pyod_context.table.warnings import warn


def trace_of(history: History, schema: Schema, kept: Kept, past: np.ndarray) -> Trace:
    events = known_events(schema, history.followed, kept.rows, kept.times, np.zeros(kept.size))
    return Trace(history, events, past)


def moved_on(history: History, schema: Schema, events: Events) -> tuple[History, Trace]:
    """The history whose training ends with these events, and the past that each had."""
    fading, times = history.fading, events.times
    if np.isnan(times).all():
        return history, history.trace(events)
    # One date in the year 9999 would make every later event a replay.
    latest = max(np.nanmedian(times), fading.end) + fading.patience
    events = events._replace(times=np.where(times <= latest, times, np.nan))
    pause = max(np.nanmin(events.times) - fading.end, 0)
    end = float(np.nanmax(events.times, initial=fading.end))
    # An event from before the end is late, and no replay.
    learner = replace(history, fading=replace(fading, end=-np.inf))
    trace = learner.trace(events, memory := learner.memory(_after_pause(history, pause)))
    if trace.is_late.mean() > 0.5:
        warn(
            "Most of these events are older than others that the detector has learned. They are "
            "learned too, but see little of their past. Pass each event once, in order of time."
        )
    moved = replace(
        with_values_counted(history, schema, events),
        fading=replace(fading, end=end),
        duration=history.duration + max(end - fading.end - pause, 0),
        remembered=memory.settled(),
    )
    return moved, trace


def without_streaks(history: History, events: Events) -> History:
    """For actors whose odd rows have turned out to be normal."""
    remembered = history.remembered
    entries = remembered.entries.copy()
    entries[np.isin(remembered.keys, history.keys(events, is_replay=False)), ODDNESS] = 0
    return replace(history, remembered=replace(remembered, entries=entries))


def _after_pause(history: History, pause: float) -> Snapshot:
    """Nothing is known of a pause, so the sums fade over it and no gap counts it."""
    entries = history.remembered.entries.copy()
    entries[:, LAST] += pause
    entries[:, EVER:] *= history.fading.over(np.array([pause])).T
    return replace(history.remembered, entries=entries)
