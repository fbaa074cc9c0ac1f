"""Which rows an update takes: none that it has had before, and none with a stray time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.fitting.history.spans import longest_lull
from pyod_context.fitting.updating.experience import Checkpoint, Experience
from pyod_context.fitting.updating.leaps import on_track
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.strays import describe_strays
from pyod_context.scoring.history.tracks import identifiers_in
from pyod_context.table.frames import Table
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.time import times_of
from pyod_context.table.warnings import warn


class Arrivals(NamedTuple):
    """New rows, under a `schema` that has codes for their values."""

    schema: Schema
    rows: Encoded
    times: np.ndarray
    identifiers: np.ndarray


def admit(start: Checkpoint, table: Table) -> tuple[Checkpoint, Arrivals]:
    frame, history = start.state.schema.select(table), start.state.history
    times = times_of(history.timeline if history else None, frame)
    if history:
        history = _paced(history, start.experience)
        start, is_sane = (
            replace(start, state=replace(start.state, history=history)),
            ~_strays(history, times),
        )
        frame, times = frame[is_sane], times[is_sane]
        start = on_track(start, times)
    state, experience = start.state, start.experience
    schema, rows = state.schema.learn(frame, state.scorer.features.context)
    ids = identifiers_in(schema, frame)
    deliveries, is_new = experience.deliveries.taking(schema, rows, times, ids)
    if not is_new.all():
        warn(f"{np.sum(~is_new):,} of these rows were learned before, and are not counted again.")
    arrivals = Arrivals(schema, rows.take(is_new), times[is_new], ids[is_new])
    return replace(start, experience=replace(experience, deliveries=deliveries)), arrivals


def _strays(history: History, times: np.ndarray) -> np.ndarray:
    """Where a table goes on from the last, any few rows beyond a long gap are strays."""
    pace, (start, end) = history.pace, history.bounds(times[:0])
    goes_on = np.any((times > end) & (times <= end + pace.long_gap))
    is_stray = replace(pace, rate=np.inf if goes_on else 0).ahead(times, end)
    if (is_stray := is_stray | pace.ahead(-times, -start)).any():
        found = describe_strays(
            history.timeline, times[is_stray], *history.bounds(times[~is_stray])
        )
        warn(f"{found} Such rows are not learned. If the log does go on there, pass more of it.")
    return is_stray


def _paced(history: History, experience: Experience) -> History:
    """An earlier release did not measure how long the log is ever quiet."""
    if history.fading.usual_lull:
        return history
    times = experience.reservoir.times
    lull = longest_lull(np.unique(times[~np.isnan(times)]))
    pause = np.inf if history.tracks[0].actor is None else lull
    return replace(history, fading=replace(history.fading, longest_lull=pause, usual_lull=lull))
