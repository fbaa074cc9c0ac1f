"""How high each level of an actor's past usually gets. Further events add to what is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from pyod_context.fitting.history.peaks import Peaks
from pyod_context.scoring.history.history import History, Trace
from pyod_context.scoring.history.memory import COUNTS, EVER, GAP, ODDNESS
from pyod_context.scoring.history.tracks import NOBODY, Events, Track
from pyod_context.scoring.statistics.counts import add_padded, padded, shrinkage
from pyod_context.state.codec import stored
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name
from pyod_context.table.schema import Schema

_SPANS_IN_A_WINDOW = 4
"""A count has faded to 2% by then, so the peaks of two windows are nearly independent."""

_LEAST_WINDOWS = 16
"""In all of training, so that there are peaks to take a quantile of."""

_MEAN_GAPS = 2.0
"""Among events at random times, one gap in seven is longer than this many mean ones."""

_PRIOR_EVENTS = 20
"""An actor with fewer is taken to meet new values about as often as all do."""

_EVENTS_TO_ACCEPT = 3
"""A level is accepted once so many events have reached it. One or two may be chance."""


class _Tracked(NamedTuple):
    """The events that one track follows. `levels` is (levels, events)."""

    actors: np.ndarray
    times: np.ndarray
    levels: np.ndarray
    ever: np.ndarray
    size: int


@stored("habit")
@dataclass(frozen=True)
class Habit:
    """Of one track. Each array has an entry for each code of its actor.

    Attributes
    ----------
    n_once
        The values that the actor has had just once.
    peaks
        For each level that is judged by them.
    accepted : (codes, levels)
        Levels that are usual however few windows reach them.
    """

    n_events: np.ndarray
    n_once: np.ndarray
    longest_gap: np.ndarray
    peaks: dict[int, Peaks]
    accepted: np.ndarray

    @classmethod
    def of_no_events(cls, history: History, track: Track) -> Self:
        fading, most = history.fading, history.duration / _LEAST_WINDOWS
        spans = dict(enumerate(fading.spans[:-1], COUNTS))
        if track.value is None:
            spans[ODDNESS] = fading.streak_span
        peaks = {level: Peaks(min(_SPANS_IN_A_WINDOW * s, most)) for level, s in spans.items()}
        none = np.zeros(1, np.int64)
        return cls(none, none, np.zeros(1), peaks, np.zeros((1, fading.width - 1), np.float32))

    def with_events(self, events: _Tracked) -> Self:
        actors, times, levels, ever, size = events
        longest = padded(self.longest_gap, size)
        np.maximum.at(longest, actors, levels[GAP])
        firsts, seconds = (np.bincount(actors[ever == n], minlength=size) for n in (0, 1))
        return type(self)(
            add_padded(self.n_events, np.bincount(actors, minlength=size)),
            add_padded(self.n_once, firsts - seconds),
            longest,
            {n: old.with_events(actors, times, levels[n], size) for n, old in self.peaks.items()},
            padded(self.accepted, size),
        )

    def accepting(self, events: _Tracked) -> Self:
        """But for streaks, which end by themselves once the rows behind them are not odd."""
        ranked = pd.DataFrame(events.levels.T).groupby(events.actors).rank("first", ascending=False)
        accepted = self.accepted.copy()
        reached = np.where(ranked == _EVENTS_TO_ACCEPT, events.levels.T, 0)
        reached[:, ODDNESS] = 0
        np.maximum.at(accepted, events.actors, reached)
        return replace(self, accepted=accepted)

    def usual(self, history: History, track: Track) -> np.ndarray:
        usual = np.zeros_like(self.accepted)
        if track.value is None:
            usual[:, GAP] = self._usual_gap(history.duration / history.fading.spans[0])
        else:
            usual[:, EVER] = self._usual_novelty()
        for level, peaks in self.peaks.items():
            usual[:, level] = peaks.usual()
        return np.maximum(usual, self.accepted)

    def _usual_gap(self, duration: float) -> np.ndarray:
        """The actor's longest. Few events cannot show a long gap, so their mean sets a floor.

        `duration` is in shortest spans, as gaps are.
        """
        mean_gaps = duration / np.maximum(self.n_events, 1)
        return np.maximum(np.log1p(_MEAN_GAPS * mean_gaps), self.longest_gap)

    def _usual_novelty(self) -> np.ndarray:
        """log(1 + the values that an actor had once).

        By Good and Turing, that many over its events is the chance that its next value is new.
        """
        once, n_events = self.n_once.clip(0), self.n_events
        typical = once.sum() / max(np.count_nonzero(n_events), 1)
        return np.log1p(once + typical * (1 - shrinkage(n_events, _PRIOR_EVENTS)))


def no_habits(history: History) -> tuple[Habit, ...]:
    return tuple(Habit.of_no_events(history, track) for track in history.tracks)


def learn_habits(habits: Sequence[Habit], schema: Schema, trace: Trace) -> tuple[Habit, ...]:
    return tuple(map(Habit.with_events, habits, _by_track(schema, trace)))


def accept_habits(habits: Sequence[Habit], schema: Schema, trace: Trace) -> tuple[Habit, ...]:
    """What these events did is usual for their actors from now on."""
    return tuple(map(Habit.accepting, habits, _by_track(schema, trace)))


def with_habits(history: History, habits: Sequence[Habit]) -> History:
    both = zip(history.tracks, habits, strict=True)
    return replace(history, tracks=tuple(replace(t, usual=h.usual(history, t)) for t, h in both))


def with_values_counted(history: History, schema: Schema, events: Events) -> History:
    def counted(place: int, track: Track) -> Track:
        values = events.ids[_followed(history, place, events), history.value_places[place]]
        more = np.bincount(values, minlength=_size(schema, track.value))
        return replace(track, value_rows=add_padded(track.value_rows, more))

    return replace(history, tracks=tuple(counted(*both) for both in enumerate(history.tracks)))


def _by_track(schema: Schema, trace: Trace) -> Iterator[_Tracked]:
    history, events, n_tracks = trace.history, trace.events, len(trace.history.tracks)
    levels = history.signals.levels(trace.past)
    for place, track in enumerate(history.tracks):
        rows = _followed(history, place, events)
        yield _Tracked(
            events.ids[rows, history.actor_places[place]],
            events.times[rows],
            np.array([level[rows, place] for level in levels]),
            trace.past[rows, EVER * n_tracks + place].round(),
            max(_size(schema, track.actor), 2),
        )


def _followed(history: History, place: int, events: Events) -> np.ndarray:
    """The rows that have a time, and a track's actor and value."""
    ids = events.ids[:, [history.actor_places[place], history.value_places[place]]]
    return np.flatnonzero((ids != NOBODY).all(axis=1) & ~np.isnan(events.times))


def _size(schema: Schema, name: Name | None) -> int:
    column = None if name is None else schema[name]
    return column.size if isinstance(column, Category) else 0
