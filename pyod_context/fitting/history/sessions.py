"""Learn what whole sessions look like, in a log whose actors come, act and go."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyod_context.fitting.tails import fit_score_tail
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.sessions import Sessions
from pyod_context.scoring.tail import Tail
from pyod_context.table.columns import Category

_MOST_VALUES = 512
"""A column with more is no list of steps."""

_LEAST_SESSIONS = 20
"""Half of them must calibrate."""

_RESOLUTIONS = 1.0, 0.01
"""Of a step's miss, in nats; and of a distance, where one value among twenty makes about 0.03."""


def fit_sessions(log: Log) -> Sessions | None:
    """The steps are the values of the column whose order says most."""
    actors = log.actors[log.first.actor]
    columns = [
        column for column in log.values(_MOST_VALUES) if log.cells[column.name].nunique() > 1
    ]
    if not (columns and log.is_short_lived(log.first) and actors.nunique() >= _LEAST_SESSIONS):
        return None
    sessions = pd.factorize(actors.dropna())[0]

    def learned(column: Category, is_used: np.ndarray) -> Sessions:
        return Sessions.of(column.name, column.size, *events(column, is_used))

    def events(column: Category, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = log.cells[column.name][actors.notna()].to_numpy()
        return pd.factorize(sessions[is_used])[0], codes[is_used]

    column, is_odd = (
        max(columns, key=lambda c: log.order_gain(c, by_actor=False)),
        sessions % 2 == 1,
    )
    found = [learned(column, ~half).judge(*events(column, half)) for half in (is_odd, ~is_odd)]
    # Each counts by its events. Many short ones, and those that the log cuts short, seldom miss.
    misses = np.vstack([own.misses.repeat(own.counts.sum(axis=1), axis=0) for own in found])
    tails = map(fit_score_tail, misses.T, _RESOLUTIONS)
    tail = Tail(*map(np.vstack, zip(*((t.knots, t.slopes) for t in tails), strict=True)))
    return replace(learned(column, sessions >= 0), tail=tail)
