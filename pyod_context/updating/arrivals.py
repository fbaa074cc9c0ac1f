"""Which rows an update takes: none that it has had before, and none with a stray time.

A whole table with the wrong year looks like a log that resumes, until the log goes back.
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
from pyod_context.tables.timeline import as_given, times_of
from pyod_context.updating.experience import Checkpoint, Experience
from pyod_context.updating.restating import widened, without_verdicts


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


_DAYS_OF_A_LEAP = 25
"""A mistyped month is further than this, and a job is seldom down so long. For as long again, the
leap can be undone."""


def on_track(now: Checkpoint, times: np.ndarray) -> Checkpoint:
    """What to go on from with events at these `times`, which are no strays."""
    if not (history := now.state.history) or np.isnan(times).all():
        return now
    leap, before = (
        max(_DAYS_OF_A_LEAP * history.pace.day, history.pace.lull),
        now.experience.before_leap,
    )
    if before and _end(before.state) < np.nanmedian(times) < now.experience.leapt_to - leap / 2:
        [since] = as_given(np.array([now.experience.leapt_to]), history.timeline)
        warn(
            f"These events go on from before the leap to {since}, so the updates from there on "
            "are undone. If their times were right, pass them again after these."
        )
        now, before = _restored(before, now), None
    ends = np.sort(np.append(_end(now.state), times[times > _end(now.state)]))
    if (gaps := np.diff(ends)).max(initial=0) > leap:
        warn(
            f"These events leap ahead by {show_duration(gaps.max(), history.timeline)}, and the "
            "log is taken to resume there. If an update soon goes back, that undoes this one."
        )
        before = before or replace(now, state=without_verdicts(now.state))
        return _keeping(now, before, float(ends[gaps.argmax() + 1]))
    is_settled = ends[-1] > now.experience.leapt_to + leap
    return _keeping(now, None, np.inf) if is_settled else now


def _restored(before: Checkpoint, now: Checkpoint) -> Checkpoint:
    """The verdicts stay, and so do the codes that they are in."""
    kept = {name: getattr(now.experience, name) for name in ("verdicts", "dismissed")}
    state, experience = widened(before.state, now.state.schema), replace(before.experience, **kept)
    return Checkpoint(state, experience, before.threshold)


def _keeping(now: Checkpoint, before: Checkpoint | None, leapt_to: float) -> Checkpoint:
    experience: Experience = replace(now.experience, before_leap=before, leapt_to=leapt_to)
    return replace(now, experience=experience)


def _end(state: FittedState) -> float:
    assert state.history
    return state.history.fading.end
