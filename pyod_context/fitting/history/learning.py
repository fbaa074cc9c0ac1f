"""Decide what to follow through time, and go through the training events once."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from pyod_context.fitting.history.habits import fit_habits
from pyod_context.fitting.history.incidents import Judged
from pyod_context.fitting.history.spans import choose_spans, sane_times
from pyod_context.fitting.tails import bulk
from pyod_context.scoring.features import Features
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.memory import Fading, Snapshot
from pyod_context.scoring.history.signals import TailScale
from pyod_context.scoring.history.tracks import Events, Track, read_events
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name
from pyod_context.table.schema import Schema
from pyod_context.table.time import Timeline

MAX_ACTORS = 6
"""Every two actors make a pair, so the cost grows with the square of their number."""

_MOST_VALUE_COLUMNS = 3
"""Paired with the first actor, besides the other actors. Each adds to the time and the memory, and
a first time says most in the columns with the most values."""

_PATIENCE = 10
"""In lengths of training. No real event is so late."""

_ODD_SHARE = 0.03
"""Of normal rows add to a streak. With more, the noise of ordinary rows hides a real one."""

_TAIL_SHARE = 0.01
"""The unit is measured from the median out to here, where most users set their threshold."""

_LEAST_UNIT = 10
"""In resolutions: half a nat of a network's own. Where no cell tells much, calibration magnifies
what little they differ by, and a burst must still outrank that."""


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
    times = sane_times(events.times, timeline)
    events = events._replace(times=np.where(events.times <= times[-1], events.times, np.nan))
    duration, first_actor = float(np.ptp(times)), [None, *followed].index(tracks[0].actor)
    # While training lasts, no event is a replay.
    fading = Fading(
        *choose_spans(events, first_actor, times, timeline), end=-np.inf, patience=np.inf
    )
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
