"""Learn what to follow through time, over which spans, and what is usual for each actor."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.fitting.habits import fit_habits
from pyod_context.fitting.tails import bulk
from pyod_context.scoring.features import Features
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.memory import Fading, Snapshot
from pyod_context.scoring.history.signals import TailScale
from pyod_context.scoring.history.tracks import NOBODY, Events, Track, read_events
from pyod_context.table.columns import Category, Position
from pyod_context.table.frames import Name, Table
from pyod_context.table.schema import Schema
from pyod_context.table.time import Timeline

MAX_ACTORS = 6
"""Every two actors make a pair, so the cost grows with the square of their number."""

_MOST_VALUE_COLUMNS = 3
"""Paired with the first actor, besides the other actors. Each adds to the time and the memory, and
a first time says most in the columns with the most values."""

_QUICK_GAPS = 0.1
"""The shortest span is this quantile of the gaps between one actor's events."""

_EVENTS_IN_A_STREAK = 16
"""Of the typical actor: enough to tell a run from chance, and soon enough forgotten."""

_LONGEST_SPANS_IN_TRAINING = 8
"""So that even those sums are full for most of the rows."""

_LEAST_RANGE = 30
"""Of the longest span over the shortest, however seldom actors return."""

_MOST_STEP, _N_SPANS = 30, (3, 5)
"""A burst between two spans that are further apart than this would be faint in both."""

_ROUND_SECONDS = [
    *(1, 2, 5, 10, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 30)),
    *(3_600 * hours for hours in (1, 2, 6, 12)),
    *(86_400 * days for days in (1, 2, 4, 7, 14, 30, 90, 365)),
]
"""Spans are read in reasons, so they are durations that people say."""

_STRAY_SHARE = 0.05
"""Of the times at either end may be mistakes, such as 1970 or 9999."""

_PATIENCE = 10
"""In lengths of training. No real event is so late."""

_ODD_SHARE = 0.03
"""Of normal rows add to a streak. With more, the noise of ordinary rows hides a real one."""

_TAIL_SHARE = 0.01
"""The unit is measured from the median out to here, where most users set their threshold."""

_LEAST_UNIT = 10
"""In resolutions: half a nat of a network's own. Where no cell tells much, calibration magnifies
what little they differ by, and a burst must still outrank that."""


class Judged(NamedTuple):
    """Rows that a threshold is set on, each scored with the past that it had."""

    scores: np.ndarray
    in_incident: np.ndarray


def judge(history: History, schema: Schema, table: Table, alone: np.ndarray) -> Judged:
    """Rows other than training's, given their scores by themselves."""
    trace = history.trace(history.events(schema, schema.select(table), alone))
    return Judged(trace.scores, trace.in_incident)


def thresholded_on(state: FittedState, judged: Judged) -> FittedState:
    """One flood may outnumber the share to flag, and would then hide every lesser attack.

    So incidents are flagged on top of that share.
    """
    calm = judged.scores[~judged.in_incident]
    return replace(state, calibration=replace(state.calibration, validation_scores=calm))


def fit_history(
    features: Features,
    frame: pd.DataFrame,
    timeline: Timeline,
    entities: tuple[Name, ...],
    alone: np.ndarray,
    resolution: float,
) -> tuple[History, Judged]:
    """Return also the training rows, judged.

    `alone` are their scores by themselves, in which a difference of `resolution` is a trifle.
    """
    tracks = _tracks(features, entities)
    named = (name for track in tracks for name in (track.actor, track.value))
    followed = tuple(name for name in dict.fromkeys(named) if name is not None)
    events = read_events(features.schema, timeline, followed, frame, alone)
    times = _sane_times(events.times, timeline)
    events = events._replace(times=np.where(events.times <= times[-1], events.times, np.nan))
    duration, first_actor = float(np.ptp(times)), [None, *followed].index(tracks[0].actor)
    # While training lasts, no event is a replay.
    fading = Fading(*_spans(events, first_actor, times, timeline), end=-np.inf, patience=np.inf)
    scale, blank = _tail_scale(alone, resolution), Snapshot.empty(fading.width)
    learner = History(timeline, followed, tracks, fading, scale, duration, blank)
    past = learner.trace(events, memory := learner.memory()).past
    history = replace(
        learner,
        tracks=fit_habits(learner, features.schema, events, past),
        fading=replace(fading, end=float(times[-1]), patience=_PATIENCE * duration),
        remembered=replace(memory.snapshot().trimmed(), n_events=0, resumed=np.inf),
    )
    return history, _as_if_new(learner, features.schema, events, past)


def _as_if_new(history: History, schema: Schema, events: Events, past: np.ndarray) -> Judged:
    """Each half of training, judged by the habits of the other: no burst makes itself usual."""
    judged = Judged(np.empty(len(past)), np.empty(len(past), bool))
    is_early = events.times < np.nanmedian(events.times)
    for half in (is_early, ~is_early):
        tracks = fit_habits(history, schema, events.take(~half), past[~half])
        trace = Trace(replace(history, tracks=tracks), events, past).take(half)
        judged.scores[half], judged.in_incident[half] = trace.scores, trace.in_incident
    return judged


def _tracks(features: Features, entities: tuple[Name, ...]) -> tuple[Track, ...]:
    """Each actor, each two of them, and the first with a few other categories."""
    schema, weights = features.schema, features.column_weights
    named = dict.fromkeys([*features.context, *entities])
    actors: list[Name | None] = [name for name in named if isinstance(schema[name], Category)]
    if len(actors) > MAX_ACTORS:
        raise ValueError(
            f"With time=, the context and entities may have {MAX_ACTORS} columns of identifiers "
            f"between them; got {len(actors)}."
        )
    actors = actors or [None]
    # Beside a gap and the unseen, a category needs two values for one to be new.
    others = [c for c in schema.categories if c.name not in named and c.size > 3]
    others.sort(key=lambda column: -column.size)
    values = [column.name for column in others if weights.get(column.name, 1)]
    pairs = [
        *((actor, None) for actor in actors),
        *combinations(actors, 2),
        *((actors[0], value) for value in values[:_MOST_VALUE_COLUMNS]),
    ]

    def weight(*names: Name | None) -> float:
        return float(np.prod([weights.get(name, 1.0) for name in names if name is not None]))

    return tuple(
        Track(number, *pair, weight(*pair), np.zeros((0, 0)), np.zeros(0))
        for number, pair in enumerate(pairs)
    )


def _tail_scale(alone: np.ndarray, resolution: float) -> TailScale:
    """Where scores have no upper tail to speak of, their spread or the model's own nats serve."""
    tamed = bulk(alone)
    centre, odd_from, high = np.quantile(tamed, [0.5, 1 - _ODD_SHARE, 1 - _TAIL_SHARE])
    unit = max((high - centre) / np.log(0.5 / _TAIL_SHARE), tamed.std(), _LEAST_UNIT * resolution)
    scale = TailScale(float(centre), float(unit), float(odd_from), 0.0)
    return replace(scale, mean_oddness=float(scale.oddness(alone).mean()))


def _sane_times(times: np.ndarray, timeline: Timeline) -> np.ndarray:
    """The distinct times, sorted, less stray ones: those beyond a pause longer than the bulk."""
    times = np.unique(times[~np.isnan(times)])
    if len(times) < 2:
        raise ValueError(f"time: column {timeline.name!r} has fewer than two different times.")
    low, high = round(_STRAY_SHARE * len(times)), round((1 - _STRAY_SHARE) * len(times)) - 1
    stretches = np.cumsum(np.diff(times, prepend=times[0]) > times[high] - times[low])
    return times[stretches == stretches[low]]


def _spans(
    events: Events, actor: int, times: np.ndarray, timeline: Timeline
) -> tuple[tuple[float, ...], float]:
    """From the first actor's quickest repeats to a good part of training; and that of a streak."""
    log = pd.DataFrame({"actor": events.ids[:, actor], "time": events.times})
    log = log[log["actor"] != NOBODY].sort_values("time")
    gaps = log.groupby("actor")["time"].diff().loc[lambda gap: gap > 0]
    longest = np.ptp(times) / _LONGEST_SPANS_IN_TRAINING
    shortest = np.fmin(gaps.quantile(_QUICK_GAPS), longest / _LEAST_RANGE)
    # Dates tell nothing of hours.
    shortest = max(shortest, np.diff(times).min())
    longest = max(longest, _LONGEST_SPANS_IN_TRAINING * shortest)
    count = np.clip(np.ceil(np.log(longest / shortest) / np.log(_MOST_STEP)) + 1, *_N_SPANS)
    spans = sorted(
        {_rounded(span, timeline) for span in np.geomspace(shortest, longest, int(count))}
    )
    streak = _EVENTS_IN_A_STREAK * gaps.groupby(log["actor"]).median().median()
    return tuple(spans), _nearest(spans, np.fmin(streak, longest))


def _rounded(span: float, timeline: Timeline) -> float:
    """To a duration that people say, if one is near, or else to one digit."""
    is_sayable = not isinstance(timeline, Position) and 1 <= span <= _ROUND_SECONDS[-1]
    return _nearest(_ROUND_SECONDS, span) if is_sayable else float(f"{span:.1g}")


def _nearest(options: Sequence[float], span: float) -> float:
    return float(min(options, key=lambda option: abs(np.log(option / span))))
