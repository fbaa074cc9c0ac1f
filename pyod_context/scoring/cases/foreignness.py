"""Whether an event is more like other actors' than like its own actor's: the mark of an impostor.

A value that is rare everywhere says little about who is at work. One that others use every day and
this actor never does says much, and one of the actor's own favourites says the opposite.
"""

from collections.abc import Collection

import numpy as np

from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.tracks import NOBODY, Events
from pyod_context.table.frames import Name


def foreignness(history: History, events: Events, actors: Collection[Name]) -> np.ndarray:
    """log (1 + expected) / (1 + found) for each event and track; 0 but for the `actors`' pairs.

    Both count the actor's training events with this value: as many as it would have had at the
    other actors' rate, and as many as it had.
    """
    found = history.n_learned(events)
    result = np.zeros(found.shape)
    for place, track in enumerate(history.tracks):
        if track.value is not None and track.actor in actors and history.value_rows[place].any():
            values, rows = events.ids[:, history.places[place][1]], history.value_rows[place]
            anywhere = rows[np.where(values < len(rows), values, NOBODY)]
            own, n_own = found[place], found[[t.actor for t in history.tracks].index(track.actor)]
            rate = (anywhere - own) / np.maximum(rows.sum() - n_own, 1)
            result[place] = track.weight * np.log((1 + rate * n_own) / (1 + own))
    return result.T
