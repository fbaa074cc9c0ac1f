"""Which rows an update takes: none that it has had before, and none with a stray time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.fitting.history.spans import longest_lull
from pyod_context.fitting.updating.experience import Experience
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.strays import describe_strays
from pyod_context.scoring.history.tracks import identifiers_in
from pyod_context.table.frames import Table
from pyod_context.table.phrases import show_duration
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.time import times_of
from pyod_context.table.warnings import warn

_DAYS_OF_A_LEAP = 25
"""A mistyped month is further than this, and a job that was down is seldom down so long."""


class Arrivals(NamedTuple):
    """New rows, under a `schema` that has codes for their values."""

    schema: Schema
    rows: Encoded
    times: np.ndarray
    identifiers: np.ndarray


def admit(
    state: FittedState, experience: Experience, table: Table
) -> tuple[FittedState, Experience, Arrivals]:
    frame, history = state.schema.select(table), state.history
    times = times_of(history.timeline if history else None, frame)
    if history and not np.isnan(times).all():
        history, experience = _on_track(_paced(history, experience), experience, times)
        if (is_stray := history.strays(times)).any():
            strays = describe_strays(
                history.timeline, times[is_stray], *history.bounds(times[~is_stray])
            )
            warn(
                f"{strays} Such rows are not learned. If the log does go on there, pass more of it."
            )
            frame, times = frame[~is_stray], times[~is_stray]
    schema, rows = state.schema.learn(frame, state.scorer.features.context)
    ids = identifiers_in(schema, frame)
    deliveries, is_new = experience.deliveries.taking(schema, rows, times, ids)
    if not is_new.all():
        warn(f"{np.sum(~is_new):,} of these rows were learned before, and are not counted again.")
    arrivals = Arrivals(schema, rows.take(is_new), times[is_new], ids[is_new])
    return replace(state, history=history), replace(experience, deliveries=deliveries), arrivals


def _on_track(
    history: History, experience: Experience, times: np.ndarray
) -> tuple[History, Experience]:
    """A whole table with the wrong year looks like a log that resumes, until the next one comes."""
    leap, middle = max(_DAYS_OF_A_LEAP * history.pace.day, history.pace.lull), np.nanmedian(times)
    before = experience.before_leap
    if before and before.fading.end < middle < history.fading.end - leap / 2:
        warn(
            "These events go on from before the last update, whose times were thus a mistake. "
            "History forgets that update."
        )
        history = replace(before, scale=history.scale, lineage=history.lineage)
        rows = experience.reservoir
        rows = replace(rows, times=np.minimum(rows.times, history.fading.end))
        experience = replace(experience, reservoir=rows)
    sane = times[~history.strays(times) & (times > history.fading.end)]
    gaps = np.diff(np.sort(sane), prepend=history.fading.end)
    if is_leap := gaps.max(initial=0) > leap:
        warn(
            f"These events leap ahead by {show_duration(gaps.max(), history.timeline)}, and the "
            "log is taken to resume there. If their times are a mistake, the next update undoes it."
        )
    return history, replace(experience, before_leap=history if is_leap else None)


def _paced(history: History, experience: Experience) -> History:
    """An earlier release did not measure how long the log is ever quiet."""
    if history.fading.usual_lull:
        return history
    times = experience.reservoir.times
    lull = longest_lull(np.unique(times[~np.isnan(times)]))
    pause = np.inf if history.tracks[0].actor is None else lull
    return replace(history, fading=replace(history.fading, longest_lull=pause, usual_lull=lull))
