"""Decide which rows of a table an update takes. This is the first step of `update.Update`.

Rows that the `Ledger` has counted are dropped, and so are a few rows with *stray* times, far from
the rest of the log. A whole table beyond the `Watermark` is learned, but the state from before it
is kept, and is restored if a later update goes back.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyod_context.history.fitting import longest_lull
from pyod_context.history.gaps import describe_strays
from pyod_context.history.history import History
from pyod_context.history.ledger import Watermark
from pyod_context.history.tracks import identifiers_in
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Table
from pyod_context.tables.phrases import show_duration
from pyod_context.tables.schema import Encoded, Schema
from pyod_context.tables.timeline import decode_times
from pyod_context.updating.experience import Checkpoint, Experience, event_times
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
    times = event_times(start.state, frame)
    if history:
        history = _with_lull_measured(history, start.experience)
        start = replace(start, state=replace(start.state, history=history))
        is_plausible = ~_find_stray_times(history, times)
        frame, times = frame[is_plausible], times[is_plausible]
        if not np.isnan(times).all():
            start = _undo_refuted_leap(start, times)
            start = _note_leap(start, times)
    state, experience = start.state, start.experience
    schema, rows = state.schema.learn(frame, state.scorer.features.context)
    ids = identifiers_in(schema, frame)
    ledger, is_new = experience.ledger.with_table(schema, rows, times, ids)
    if not is_new.all():
        warn(f"{np.sum(~is_new):,} of these rows were learned before, and are not counted again.")
    arrivals = Arrivals(schema, rows.take(is_new), times[is_new], ids[is_new])
    return replace(start, experience=replace(experience, ledger=ledger)), arrivals


def _find_stray_times(history: History, times: np.ndarray) -> np.ndarray:
    """Return a mask of the times that lie far from the rest of the log, and warn of any."""
    is_stray = _watermark(history).strays(times, can_wait=False)
    start, _ = history.bounds(times[:0])
    is_stray |= history.density.ahead(-times, -start)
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


def _undo_refuted_leap(current: Checkpoint, times: np.ndarray) -> Checkpoint:
    """Return the checkpoint from before a recent leap if most `times` go back there, or `current`.

    The verdicts since then are kept, with the codes that they use.
    """
    latest = current.experience
    before = latest.before_leap
    history = before.state.history if before else None
    median = np.nanmedian(times, keepdims=True)
    if not (before and history and _watermark(history).goes_back(median, latest.leapt_to)):
        return current
    [since] = decode_times(np.array([latest.leapt_to]), history.timeline)
    warn(
        f"These events go on from before the leap to {since}, so the updates from there on "
        "are undone. If their times were right, pass them again after these."
    )
    experience = replace(before.experience, verdicts=latest.verdicts, dismissed=latest.dismissed)
    return Checkpoint(widened(before.state, current.state.schema), experience, before.threshold)


def _note_leap(current: Checkpoint, times: np.ndarray) -> Checkpoint:
    """Keep a checkpoint to go back to if `times` leap ahead, until the log has run on for long."""
    history, experience = current.state.history, current.experience
    assert history
    watermark = _watermark(history)
    later = np.sort(np.append(watermark.time, times[times > watermark.time]))
    gaps = np.diff(later)
    if gaps.max(initial=0) > watermark.min_leap:
        warn(
            f"These events leap ahead by {show_duration(gaps.max(), history.timeline)}, and the "
            "log is taken to resume there. If an update soon goes back, that undoes this one."
        )
        before = experience.before_leap or replace(current, state=without_verdicts(current.state))
        leapt_to = float(later[gaps.argmax() + 1])
        experience = replace(experience, before_leap=before, leapt_to=leapt_to)
    elif later[-1] > experience.leapt_to + watermark.min_leap:
        experience = replace(experience, before_leap=None, leapt_to=np.inf)
    return replace(current, experience=experience)


def _watermark(history: History) -> Watermark:
    return Watermark(history.fading.end, history.density, _MIN_LEAP_DAYS)
