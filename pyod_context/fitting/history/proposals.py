"""Decide what to follow through time, and ask each kind of signal whether the log supports it."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from pyod_context.fitting.history.sessions import fit_sessions
from pyod_context.fitting.history.spans import choose_spans, longest_lull
from pyod_context.scoring.features import Features
from pyod_context.scoring.history.history import History
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.memory import Fading
from pyod_context.scoring.history.scale import TailScale
from pyod_context.scoring.history.signals import KINDS
from pyod_context.scoring.history.store import Snapshot
from pyod_context.scoring.history.tracks import EVERYONE, Track
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name
from pyod_context.table.schema import Encoded
from pyod_context.table.time import Timeline

MAX_ACTORS = 6
"""Every two actors make a pair, so the cost grows with the square of their number."""

_MOST_VALUE_COLUMNS = 3
"""Paired with the first actor, besides the other actors. Each adds to the time and the memory, and
a first time says most in the columns with the most values."""


def blank_history(
    features: Features,
    timeline: Timeline,
    entities: tuple[Name, ...],
    scale: TailScale,
    sane: np.ndarray,
    rows: Encoded,
    times: np.ndarray,
) -> History:
    """`sane` are distinct times from all over training. The `rows` are all of its first part."""
    schema, tracks = features.schema, _tracks(features, entities)
    order = np.argsort(times, kind="stable")[: np.count_nonzero(times <= sane[-1])]
    rows, own_times = rows.take(order), pd.Series(times[order])
    cells = {column.name: pd.Series(schema.cells(rows, column.name)) for column in schema.columns}
    actors = {
        name: 0 * own_times + EVERYONE
        if name is None
        else cells[name].where(cells[name] != schema[name].encode_one(None)).astype(float)
        for name in (track.actor for track in tracks)
    }
    spans = choose_spans(actors[tracks[0].actor], own_times, sane, timeline)
    lull = np.inf if tracks[0].actor is None else longest_lull(own_times.to_numpy())
    # While training lasts, no event is a replay.
    fading, duration = Fading(*spans, -np.inf, np.inf, lull), float(np.ptp(sane))
    unique = tuple(
        Track(n, tracks[0].actor, name, 1.0)
        for n, name in enumerate(schema.identifiers, len(tracks))
    )
    log = Log(features, timeline.name, own_times, cells, actors, tracks, fading, duration, unique)
    tracks += unique
    signals = tuple(signal for kind in KINDS for signal in kind.propose(log))
    none = (np.zeros(1, np.int64),) * len(tracks)
    history = History(timeline, tracks, signals, fading, scale, duration, Snapshot(()), none)
    return replace(
        history, remembered=Snapshot.empty(history.layout.entry_widths), sessions=fit_sessions(log)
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

    return tuple(Track(number, *pair, weight(*pair)) for number, pair in enumerate(pairs))
