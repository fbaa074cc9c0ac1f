"""Learn what to follow through time, over which spans, and what is usual for each actor."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from pyod_context.fitting.habits import fit_habits
from pyod_context.fitting.tails import bulk
from pyod_context.scoring.features import Features
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.memory import Fading, Snapshot
from pyod_context.scoring.history.signals import TailScale
from pyod_context.scoring.history.tracks import NOBODY, Events, Track
from pyod_context.table.columns import Category, Position
from pyod_context.table.frames import Name
from pyod_context.table.time import Timeline

MAX_ACTORS = 6
"""Every two actors make a pair, so the cost grows with the square of their number."""

_MOST_VALUE_COLUMNS = 3
"""Paired with the first actor, besides the other actors. Each adds to the time and the memory, and
a first time says most in the columns with the most values."""

_QUICK_GAPS = 0.1
"""The shortest span is this quantile of the gaps between one actor's events."""

_EVENTS_IN_THE_LONGEST_SPAN = 16
"""Of the typical actor: enough for a streak, and soon enough forgotten."""

_LEAST_TURNS = 8
"""Training covers the longest span this often, or it could not tell what is usual over it."""

_MOST_STEP, _N_SPANS = 30, (3, 5)
"""A burst between two spans that are further apart than this would be faint in both."""

_ROUND_SECONDS = [
    *(0.001, 0.01, 0.1, 1, 2, 5, 10, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 30)),
    *(3_600 * hours for hours in (1, 2, 6, 12)),
    *(86_400 * days for days in (1, 2, 4, 7, 14, 30, 90, 365)),
]
"""Spans are read in reasons, so they are durations that people say."""

_PATIENCE = 10
"""In lengths of training. No real event is so late."""

_ODD_SHARE = 0.03
"""Of normal rows add to a streak. With more, the noise of ordinary rows hides a real one."""

_TAIL_SHARE = 0.01
"""The unit is measured from the median out to here, where most users set their threshold."""


def fit_history(
    features: Features,
    frame: pd.DataFrame,
    timeline: Timeline,
    entities: tuple[Name, ...],
    alone: np.ndarray,
    resolution: float,
) -> tuple[History, np.ndarray]:
    """Return also the scores of the training rows, each with the past that it had.

    `alone` are their scores by themselves, in which a difference of `resolution` is a trifle.
    """
    tracks = _tracks(features, entities)
    named = (name for track in tracks for name in (track.actor, track.value))
    followed = tuple(name for name in dict.fromkeys(named) if name is not None)
    scale, unknown = _tail_scale(alone, resolution), Fading((), -np.inf, np.inf)
    history = History(timeline, followed, tracks, unknown, scale, 0.0, Snapshot.empty(0))
    events = history.events(features.schema, frame, alone)
    times = np.unique(events.times[~np.isnan(events.times)])
    if len(times) < 2:
        raise ValueError(f"time: column {timeline.name!r} has fewer than two different times.")
    duration = _duration(times)
    spans = _spans(events, history.actor_places[0], duration, timeline)
    history = replace(history, fading=replace(unknown, spans=spans), duration=duration)

    memory = history.memory(Snapshot.empty(history.fading.width))
    past = history.past(events, memory)
    history = replace(
        history,
        tracks=fit_habits(history, features.schema, events, past),
        fading=Fading(spans, float(times[-1]), _PATIENCE * duration),
        remembered=replace(memory.snapshot().trimmed(), n_events=0),
    )
    return history, history.signals.scores(alone, history.nats(events, past))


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
    centre, odd_from, high = np.quantile(bulk(alone), [0.5, 1 - _ODD_SHARE, 1 - _TAIL_SHARE])
    unit = max((high - centre) / np.log(0.5 / _TAIL_SHARE), resolution)
    scale = TailScale(float(centre), float(unit), float(odd_from), 0.0)
    return replace(scale, mean_oddness=float(scale.oddness(alone).mean()))


def _duration(times: np.ndarray) -> float:
    """From the first to the last, less any stray date: a pause counts for no more than the bulk."""
    low, high = np.quantile(times, [0.05, 0.95])
    return float(np.minimum(np.diff(times), high - low).sum())


def _spans(events: Events, actor: int, duration: float, timeline: Timeline) -> tuple[float, ...]:
    """From the quickest repeats of the first actor, to a few events of its typical one."""
    log = pd.DataFrame({"actor": events.ids[:, actor], "time": events.times})
    log = log[log["actor"] != NOBODY].sort_values("time")
    gaps = log.groupby("actor")["time"].diff().loc[lambda gap: gap > 0]
    typical = gaps.groupby(log["actor"]).median().median()
    longest = np.fmin(_EVENTS_IN_THE_LONGEST_SPAN * typical, duration / _LEAST_TURNS)
    shortest = np.fmin(gaps.quantile(_QUICK_GAPS), longest / _EVENTS_IN_THE_LONGEST_SPAN)
    count = np.clip(np.ceil(np.log(longest / shortest) / np.log(_MOST_STEP)) + 1, *_N_SPANS)
    spans = np.geomspace(shortest, longest, int(count))
    return tuple(sorted({_rounded(span, timeline) for span in spans}))


def _rounded(span: float, timeline: Timeline) -> float:
    if isinstance(timeline, Position):
        return float(f"{span:.1g}")
    return float(min(_ROUND_SECONDS, key=lambda option: abs(np.log(option / span))))
