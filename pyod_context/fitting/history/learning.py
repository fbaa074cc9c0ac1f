"""Decide what to follow through time, and go through the training events once."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from pyod_context.fitting.fields import clip_sentinels
from pyod_context.fitting.history.habits import (
    Habit,
    learn_habits,
    no_habits,
    with_habits,
    with_values_counted,
)
from pyod_context.fitting.history.incidents import Judged
from pyod_context.fitting.history.spans import choose_spans, sane_times
from pyod_context.scoring.features import Features
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.memory import Fading, Snapshot
from pyod_context.scoring.history.signals import TailScale
from pyod_context.scoring.history.tracks import Events, Track, known_events
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded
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
"""In resolutions, which makes one nat of calibrated scores. A smaller unit would let one odd row
make a streak where nearly all rows tie."""

_BURST_GROWTH = 3.0
"""Four times an actor's usual peak is then about to be flagged at 1%, and forty events where two
are usual outrank an amount that is ten times too high."""


class Stretch(NamedTuple):
    """Training rows, with their scores by themselves. Those `is_judged` are wanted with a past."""

    rows: Encoded
    times: np.ndarray
    alone: np.ndarray
    is_judged: np.ndarray

    def take(self, rows: np.ndarray) -> "Stretch":
        return Stretch(self.rows.take(rows), *(array[rows] for array in self[1:]))

    def join(self, *others: "Stretch") -> "Stretch":
        rows, *arrays = zip(self, *others, strict=True)
        return Stretch(Encoded.join(*rows), *map(np.concatenate, arrays))


def fit_history(
    features: Features,
    timeline: Timeline,
    entities: tuple[Name, ...],
    scale: TailScale,
    some_times: np.ndarray,
    stretches: Iterable[Stretch],
) -> tuple[History, tuple[Habit, ...], Judged]:
    """The `stretches` come in order of time, and `some_times` are from all over them.

    Each half of training is judged by the habits of the other, so no burst makes itself usual.
    """
    schema, first = features.schema, next(rest := iter(stretches))
    times = sane_times(np.append(some_times, first.times), timeline)
    history = _blank_history(features, timeline, entities, scale, times, first)
    memory, middle = history.memory(), np.nanmedian(some_times[some_times <= times[-1]])
    habits = early = late = no_habits(history)
    # Times after those that were sampled are no strays, unless they lie far beyond.
    end, latest, wanted = times[-1], times[-1] + np.ptp(times), []
    for rows, own_times, alone, is_judged in chain([first], rest):
        own_times = np.where(own_times <= latest, own_times, np.nan)
        events = known_events(schema, history.followed, rows, own_times, alone)
        trace, is_early = history.trace(events, memory), own_times < middle
        history = with_values_counted(history, schema, events)
        habits = learn_habits(habits, schema, trace)
        early = learn_habits(early, schema, trace.take(is_early))
        late = learn_habits(late, schema, trace.take(~is_early))
        end = np.nanmax(own_times, initial=end)
        wanted.append((*events.take(is_judged), trace.past[is_judged]))
    *parts, past = map(np.concatenate, zip(*wanted, strict=True))
    events = Events(*parts)
    # A value of the late half is seldom new by then, so only the early half counts single ones.
    late = tuple(replace(own, n_once=other.n_once) for own, other in zip(late, early, strict=True))
    by_late, by_early = (Trace(with_habits(history, half), events, past) for half in (late, early))
    both = zip(Judged.of(by_late), Judged.of(by_early), strict=True)
    judged = Judged(*(np.where(events.times < middle, one, other) for one, other in both))
    finished = replace(
        with_habits(history, habits),
        fading=replace(history.fading, end=float(end), patience=_PATIENCE * history.duration),
        remembered=memory.settled(),
    )
    return finished, habits, judged


def _blank_history(
    features: Features,
    timeline: Timeline,
    entities: tuple[Name, ...],
    scale: TailScale,
    times: np.ndarray,
    first: Stretch,
) -> History:
    tracks = _tracks(features, entities)
    named = (name for track in tracks for name in (track.actor, track.value))
    followed = tuple(name for name in dict.fromkeys(named) if name is not None)
    sane = np.where(first.times <= times[-1], first.times, np.nan)
    events = known_events(features.schema, followed, first.rows, sane, first.alone)
    spans = choose_spans(events, [None, *followed].index(tracks[0].actor), times, timeline)
    # While training lasts, no event is a replay.
    fading, duration = Fading(*spans, end=-np.inf, patience=np.inf), float(np.ptp(times))
    return History(
        timeline, followed, tracks, fading, scale, duration, Snapshot.empty(fading.width)
    )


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
        Track(number, *pair, weight(*pair), np.zeros((0, 0)), np.zeros(0, np.int64))
        for number, pair in enumerate(pairs)
    )


def tail_scale(alone: np.ndarray, resolution: float) -> TailScale:
    """Measure the upper tail of scores whose smallest meaningful difference is `resolution`.

    Where they have no upper tail to speak of, their spread or the model's own nats serve.
    """
    clipped = clip_sentinels(np.minimum(alone, np.quantile(alone, 0.99, method="lower")))
    centre, odd_from, high = np.quantile(clipped, [0.5, 1 - _ODD_SHARE, 1 - _TAIL_SHARE])
    unit = max((high - centre) / np.log(0.5 / _TAIL_SHARE), clipped.std(), _LEAST_UNIT * resolution)
    scale = TailScale(float(centre), float(unit), float(odd_from), 0.0, _BURST_GROWTH)
    return replace(scale, mean_oddness=float(scale.oddness(alone).mean()))
