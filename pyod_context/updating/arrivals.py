"""Decide which rows of a table an update takes. This is the first step of `update.Update`.

It guards against three mistakes of operators:

- Rows that were delivered before are dropped (see `deliveries`).
- A few rows with *stray* times, far from the rest of the log, are dropped.
- A whole table with the wrong year cannot be told from a log that resumes after a break. Such a
  *leap* is accepted, but the state before it is kept, and is restored if a later update goes back.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.history.fitting import longest_lull
from pyod_context.history.gaps import describe_strays
from pyod_context.history.history import History
from pyod_context.history.tracks import identifiers_in
from pyod_context.model.fitted import FittedState
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Table
from pyod_context.tables.phrases import show_duration
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.timeline import decode_times, times_of
from pyod_context.updating.experience import Checkpoint, Experience
from pyod_context.updating.restating import widened, without_verdicts

_MIN_LEAP_DAYS = 25
"""A gap between events must exceed this many days to be a leap, which can then be undone for as
many days. A mistyped month is further off, and a job is seldom down so long."""


class Arrivals(NamedTuple):
    """The rows that an update takes, encoded by a `schema` that has codes for their new values.

    `times` are NaN without `time=`. `identifiers` are the ids of the cells in identifier columns.
    """

    schema: Schema
    rows: Encoded
    times: np.ndarray
    identifiers: np.ndarray


def admit(start: Checkpoint, table: Table) -> tuple[Checkpoint, Arrivals]:
    """Return the checkpoint that the update continues from, and the table's new rows.

    The checkpoint records this delivery. It is an earlier one than `start` if a leap is undone.
    """
    frame = start.state.schema.select(table)
    history = start.state.history
    times = times_of(history.timeline if history else None, frame)
    if history:
        history = _with_lull_measured(history, start.experience)
        start = replace(start, state=replace(start.state, history=history))
        is_plausible = ~_find_stray_times(history, times)
        frame, times = frame[is_plausible], times[is_plausible]
        start = _handle_leap(start, times)
    state, experience = start.state, start.experience
    schema, rows = state.schema.learn(frame, state.scorer.features.context)
    ids = identifiers_in(schema, frame)
    deliveries, is_new = experience.deliveries.record(schema, rows, times, ids)
    if not is_new.all():
        warn(f"{np.sum(~is_new):,} of these rows were learned before, and are not counted again.")
    arrivals = Arrivals(schema, rows.take(is_new), times[is_new], ids[is_new])
    return replace(start, experience=replace(experience, deliveries=deliveries)), arrivals


def _find_stray_times(history: History, times: np.ndarray) -> np.ndarray:
    """Return a mask of the times that lie far from the rest of the log, and warn of any.

    If the table continues from the last update, any few rows beyond a long gap are masked.
    """
    pace = history.pace
    start, end = history.bounds(times[:0])
    continues = np.any((times > end) & (times <= end + pace.long_gap))
    is_stray = replace(pace, rate=np.inf if continues else 0).ahead(times, end)
    is_stray = is_stray | pace.ahead(-times, -start)
    if is_stray.any():
        strays = describe_strays(
            history.timeline, times[is_stray], *history.bounds(times[~is_stray])
        )
        warn(f"{strays} Such rows are not learned. If the log does go on there, pass more of it.")
    return is_stray


def _with_lull_measured(history: History, experience: Experience) -> History:
    """Fill in the log's longest usual gap between events, if an older release did not store it."""
    if history.fading.usual_lull:
        return history
    times = experience.reservoir.times
    lull = longest_lull(np.unique(times[~np.isnan(times)]))
    pause = np.inf if history.tracks[0].actor is None else lull
    return replace(history, fading=replace(history.fading, longest_lull=pause, usual_lull=lull))


def _handle_leap(current: Checkpoint, times: np.ndarray) -> Checkpoint:
    """Return the checkpoint to continue from with events at `times`, which are all plausible.

    Roll back if the events continue from before a recent leap, a long jump ahead in time. Keep a
    rollback point if they leap ahead themselves, and drop it once the log has run on for long
    enough.
    """
    history = current.state.history
    if not history or np.isnan(times).all():
        return current
    min_leap = max(_MIN_LEAP_DAYS * history.pace.day, history.pace.lull)
    before, leapt_to = current.experience.before_leap, current.experience.leapt_to
    if before and _end_time(before.state) < np.nanmedian(times) < leapt_to - min_leap / 2:
        [since] = decode_times(np.array([leapt_to]), history.timeline)
        warn(
            f"These events go on from before the leap to {since}, so the updates from there on "
            "are undone. If their times were right, pass them again after these."
        )
        current = _rolled_back(before, current)
        before = None

    end = _end_time(current.state)
    later_times = np.sort(np.append(end, times[times > end]))
    gaps = np.diff(later_times)
    if gaps.max(initial=0) > min_leap:
        warn(
            f"These events leap ahead by {show_duration(gaps.max(), history.timeline)}, and the "
            "log is taken to resume there. If an update soon goes back, that undoes this one."
        )
        before = before or replace(current, state=without_verdicts(current.state))
        return _with_rollback_point(current, before, float(later_times[gaps.argmax() + 1]))
    is_final = later_times[-1] > current.experience.leapt_to + min_leap
    return _with_rollback_point(current, None, np.inf) if is_final else current


def _rolled_back(before: Checkpoint, current: Checkpoint) -> Checkpoint:
    """Return the earlier checkpoint, with the current verdicts and the codes that they use."""
    latest = current.experience
    experience = replace(before.experience, verdicts=latest.verdicts, dismissed=latest.dismissed)
    return Checkpoint(widened(before.state, current.state.schema), experience, before.threshold)


def _with_rollback_point(
    current: Checkpoint, before: Checkpoint | None, leapt_to: float
) -> Checkpoint:
    experience: Experience = replace(current.experience, before_leap=before, leapt_to=leapt_to)
    return replace(current, experience=experience)


def _end_time(state: FittedState) -> float:
    assert state.history
    return state.history.fading.end
