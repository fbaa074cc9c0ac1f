"""Cases without events: an actor that should have come and did not, and an outage of all."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.signals.silence import Silence
from pyod_context.scoring.history.store import LAST, Snapshot
from pyod_context.scoring.history.tracks import EVERYONE, key_of
from pyod_context.table.phrases import show_duration

_LEAST_EVENTS = 20
"""In training. An actor with fewer has no habit of coming."""

_OVERDUE = 4
"""Times the longest usual gap. Among events at random times, hardly one gap in a million is so."""

_LEAST_IN_AN_OUTAGE = 3
"""So many absent actors are one case, if they are also most of the regular ones."""


class Absence(NamedTuple):
    """Of the first actor with this `code`, or of all for 0. Its score is log(1 + how `overdue`)."""

    code: int
    start: float
    end: float
    overdue: float
    reason: str


def find_absences(trace: Trace) -> pd.DataFrame:
    """With the fields of `Absence`, and a `score`."""
    history, times, found = trace.history, trace.events.times, []
    times = times[~history.strays(times)]
    silence = next(signal for signal in history.signals if isinstance(signal, Silence))
    if silence.track.actor is not None and trace.memory and not np.isnan(times).all():
        snapshot, period = trace.memory.snapshot(), (np.nanmin(times), np.nanmax(times))
        found = [
            *_of_actors(history, silence, snapshot, *period),
            *_outage(history, snapshot, *period),
        ]
    table = pd.DataFrame(found, columns=Absence._fields)
    return table.assign(score=np.log1p(table["overdue"].astype(float)))


def _of_actors(
    history: History, silence: Silence, snapshot: Snapshot, start: float, end: float
) -> list[Absence]:
    """One that was long overdue before these events began has had its case."""
    codes = np.flatnonzero((silence.n_events >= _LEAST_EVENTS) & silence.are_expected)
    ids = history.lineage.ids(silence.track.actor, codes).astype(np.uint64)
    usual = silence.longest_gaps(codes)
    keys = key_of(0 * ids, end <= history.fading.end, ids, 0 * ids + EVERYONE)
    lasts = snapshot[history.layout.entry_widths[0]].recall(keys)[:, LAST]
    before, now = (
        (t - lasts - snapshot.pauses.between(lasts, t)) / usual for t in (2 * start - end, end)
    )
    absent = np.flatnonzero((now > _OVERDUE) & (before <= _OVERDUE))
    if len(absent) < max(_LEAST_IN_AN_OUTAGE, len(codes) / 2):
        return [
            Absence(
                codes[k],
                lasts[k],
                end,
                now[k],
                _words(history, "no event", end - lasts[k], usual[k]),
            )
            for k in absent
        ]
    what = (
        f"no event of {len(absent):,} of the {len(codes):,} usual values of {silence.track.actor}"
    )
    since = lasts[absent].max()
    return [
        Absence(
            0,
            since,
            end,
            now[absent].max(),
            _words(history, what, end - since, usual[absent].max()),
        )
    ]


def _outage(history: History, snapshot: Snapshot, start: float, end: float) -> list[Absence]:
    """Only the longest pause is a case. That after training is none."""
    usual, (firsts, lasts) = history.fading.longest_lull / 2, snapshot.pauses.bounds.T
    is_own = (firsts > history.fading.end) & (lasts >= start) & (lasts <= end)
    if not len(long := np.flatnonzero(is_own & (lasts - firsts > _OVERDUE * usual))):
        return []
    first, last = snapshot.pauses.bounds[long[(lasts - firsts)[long].argmax()]]
    words = _words(history, "no event at all", last - first, usual)
    words += f" (the longest of {len(long):,} such pauses)" * (len(long) > 1)
    return [Absence(0, first, last, (last - first) / usual, words)]


def _words(history: History, what: str, length: float, usual: float) -> str:
    found, expected = (show_duration(x, history.timeline) for x in (length, usual))
    return f"{what} for {found}; usually one within {expected}"
