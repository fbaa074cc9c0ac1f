"""How high each level of an actor's past usually gets."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.memory import COUNTS, EVER, GAP, ODDNESS
from pyod_context.scoring.history.tracks import NOBODY, Events, Track
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name
from pyod_context.table.schema import Schema

_SPANS_IN_A_WINDOW = 4
"""A count has faded to 2% by then, so the peaks of two windows are nearly independent."""

_LEAST_WINDOWS = 16
"""In all of training, so that there are peaks to take a quantile of."""

_INCIDENT_SHARES, _INCIDENT_WINDOWS = (0.01, 0.1), 10
"""An actor's ten highest windows are taken for incidents, if that is within these shares of all.
An incident fills few windows however many rows it has, and a habit fills many."""

_WINDOWS_TO_HALF_TRUST = 3
"""An actor with fewer is judged mostly by all actors' peaks. One with more is never held to less
than its own, or a busy server would always be in a burst."""

_MEAN_GAPS = 2.0
"""Among events at random times, one gap in seven is longer than this many mean ones."""

_EVENTS_TO_HALF_TRUST = 20
"""An actor with fewer is taken to meet new values about as often as all do."""


def fit_habits(
    history: History, schema: Schema, events: Events, past: np.ndarray
) -> tuple[Track, ...]:
    """The tracks with their tables, from the training events and the past of each."""
    spans, levels = history.fading.spans, history.signals.levels(past)
    tracks = []
    for place, track in enumerate(history.tracks):
        actors = events.ids[:, history.actor_places[place]]
        values = events.ids[:, history.value_places[place]]
        rows = np.flatnonzero((actors != NOBODY) & (values != NOBODY) & ~np.isnan(events.times))
        actors, values, times = actors[rows], values[rows], events.times[rows]
        usual = np.zeros((max(_size(schema, track.actor), 2), len(levels)), np.float32)
        judged = {COUNTS + number: span for number, span in enumerate(spans[:-1])}
        if track.value is None:
            judged[ODDNESS] = history.fading.streak_span
            duration = history.duration / spans[0]
            usual[:, GAP] = _usual_gap(levels[GAP][rows, place], actors, duration, len(usual))
        else:
            usual[:, EVER] = _usual_novelty(actors, values, len(usual))
        for column, span in judged.items():
            windows = times // min(_SPANS_IN_A_WINDOW * span, history.duration / _LEAST_WINDOWS)
            usual[:, column] = _usual_peak(levels[column][rows, place], actors, windows, len(usual))
        value_rows = np.bincount(values, minlength=_size(schema, track.value))
        tracks.append(replace(track, usual=usual, value_rows=value_rows))
    return tuple(tracks)


def _usual_peak(
    levels: np.ndarray, actors: np.ndarray, windows: np.ndarray, size: int
) -> np.ndarray:
    """For each code: the highest peak of the actor's windows, but for any incidents."""
    if not len(levels):
        return np.zeros(size)
    peaks = pd.Series(levels).groupby([actors, windows], sort=False).max()
    by_actor, overall = peaks.groupby(level=0), peaks.quantile(1 - _INCIDENT_SHARES[1])
    others = by_actor.transform("size") - 1
    incidents = np.ceil(np.clip(_INCIDENT_WINDOWS, *np.outer(_INCIDENT_SHARES, others)))
    is_usual = by_actor.rank(method="first", ascending=False) == incidents + 1
    own, others = peaks[is_usual].droplevel(1), others[is_usual].droplevel(1)
    shrunk = overall + (own - overall) * others / (others + _WINDOWS_TO_HALF_TRUST)
    shrunk = shrunk.mask((others >= _WINDOWS_TO_HALF_TRUST) & (own > overall), own)
    return shrunk.reindex(range(size), fill_value=overall).clip(lower=0).to_numpy()


def _usual_gap(levels: np.ndarray, actors: np.ndarray, duration: float, size: int) -> np.ndarray:
    """The actor's longest. Few events cannot show a long gap, so their mean sets a floor.

    `duration` is in shortest spans, as gaps are.
    """
    mean_gaps = duration / np.maximum(np.bincount(actors, minlength=size), 1)
    longest = np.log1p(_MEAN_GAPS * mean_gaps)
    np.maximum.at(longest, actors, levels)
    return longest


def _usual_novelty(actors: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """log(1 + the values that an actor had once).

    By Good and Turing, that many over its events is the chance that its next value is new.
    """
    pairs = pd.Series(values).groupby([actors, values], sort=False).size()
    once = np.bincount(pairs.index.get_level_values(0)[pairs == 1].astype(int), minlength=size)
    n_events = np.bincount(actors, minlength=size)
    typical = once.sum() / max(np.count_nonzero(n_events), 1)
    return np.log1p(once + typical * _EVENTS_TO_HALF_TRUST / (n_events + _EVENTS_TO_HALF_TRUST))


def _size(schema: Schema, name: Name | None) -> int:
    column = None if name is None else schema[name]
    return column.size if isinstance(column, Category) else 0
