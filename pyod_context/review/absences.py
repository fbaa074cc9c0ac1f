"""Find the cases that have no events: actors that are overdue, and outages of the whole log.

No row can be flagged for these, so `ranking.find_cases` adds them to its table of cases.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.history.history import History, Trace
from pyod_context.history.signals.pace import Pace
from pyod_context.history.store import LAST_TIME, Snapshot
from pyod_context.history.tracks import EVERYONE, key_of
from pyod_context.storage.legacy_timing import Silence
from pyod_context.tables.phrases import show_duration

_MIN_EVENTS = 20
"""The fewest learned events that an actor needs for its absence to be reported."""

_MIN_OVERDUE_RATIO = 4
"""A silence is an absence beyond this multiple of the longest usual gap. Among events at random
times, hardly one gap in a million is so long."""

_MIN_JOINT_ACTORS = 3
"""Absent actors are reported together as one case if there are at least this many, and they are at
least half of the actors that are expected to return."""


class Absence(NamedTuple):
    """A period in which an actor, or the whole log, should have had events and had none.

    `code` is the absent actor's code in history's first actor column, or 0 for many actors or all.
    `overdue` is the length of the silence, as a multiple of the longest usual gap.
    """

    code: int
    start: float
    end: float
    overdue: float
    reason: str


def find_absences(trace: Trace) -> pd.DataFrame:
    """Return a table with the fields of `Absence`, and a `score` of log(1 + overdue)."""
    history, times = trace.history, trace.events.times
    found = []
    times = times[~history.strays(times)]
    if history.tracks[0].actor is not None and trace.memory and not np.isnan(times).all():
        snapshot = trace.memory.snapshot()
        period = np.nanmin(times), np.nanmax(times)
        found = [
            *_absent_actors(history, snapshot, *period),
            *_outage(history, snapshot, *period),
        ]
    table = pd.DataFrame(found, columns=Absence._fields)
    return table.assign(score=np.log1p(table["overdue"].astype(float)))


def _absent_actors(history: History, snapshot: Snapshot, start: float, end: float) -> list[Absence]:
    """Return an absence for each actor that is overdue at `end`, or one for all if most are.

    An actor is left out if it was already overdue at the start of the previous period of this
    length, since an earlier call has then reported it.
    """
    # A model of an earlier release has `Silence` in place of `Pace`.
    pace = next((s for s in history.signals if isinstance(s, Pace | Silence)), None)
    if not (pace and pace.are_expected):
        return []
    codes = np.flatnonzero(pace.n_events >= _MIN_EVENTS)
    usual_gaps = pace.longest_gaps(codes)
    ids = history.lineage.ids(pace.track.actor, codes).astype(np.uint64)
    keys = key_of(0 * ids, end <= history.fading.end, ids, 0 * ids + EVERYONE)
    last_seen = snapshot[history.layout.entry_widths[0]].recall(keys)[:, LAST_TIME]
    overdue_before, overdue = (
        (t - last_seen - snapshot.pauses.between(last_seen, t)) / usual_gaps
        for t in (2 * start - end, end)
    )
    absent = np.flatnonzero((overdue > _MIN_OVERDUE_RATIO) & (overdue_before <= _MIN_OVERDUE_RATIO))
    if len(absent) < max(_MIN_JOINT_ACTORS, len(codes) / 2):
        absences = []
        for k in absent:
            reason = _absence_reason(history, "no event", end - last_seen[k], usual_gaps[k])
            absences.append(Absence(codes[k], last_seen[k], end, overdue[k], reason))
        return absences
    column = history.tracks[0].actor
    what = f"no event of {len(absent):,} of the {len(codes):,} usual values of {column}"
    since = last_seen[absent].max()
    reason = _absence_reason(history, what, end - since, usual_gaps[absent].max())
    return [Absence(0, since, end, overdue[absent].max(), reason)]


def _outage(history: History, snapshot: Snapshot, start: float, end: float) -> list[Absence]:
    """Return the longest unusual pause of the whole log as an absence, if there is one.

    The pause between the end of training and the first new event does not count.
    """
    usual = history.fading.longest_lull / 2
    firsts, lasts = snapshot.pauses.bounds.T
    lengths = lasts - firsts
    is_in_period = (firsts > history.fading.end) & (lasts >= start) & (lasts <= end)
    long = np.flatnonzero(is_in_period & (lengths > _MIN_OVERDUE_RATIO * usual))
    if not len(long):
        return []
    first, last = snapshot.pauses.bounds[long[lengths[long].argmax()]]
    reason = _absence_reason(history, "no event at all", last - first, usual)
    if len(long) > 1:
        reason += f" (the longest of {len(long):,} such pauses)"
    return [Absence(0, first, last, (last - first) / usual, reason)]


def _absence_reason(history: History, what: str, length: float, usual: float) -> str:
    found, expected = (show_duration(x, history.timeline) for x in (length, usual))
    return f"{what} for {found}; usually one within {expected}"
