"""A session as a whole: the order of its steps, their counts, and how it ends.

Learn what whole sessions look like, in a log whose actors come, act and go.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from pyod_context.history.log import Log
from pyod_context.history.transitions import Transitions
from pyod_context.model.tails import Tail, fit_score_tail
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import Category
from pyod_context.tables.frames import Name

_MOST_PATTERNS = 2_048
"""The commonest so many are kept. Each is held against every distinct session."""

_NUMBERS_AT_ONCE = 2**22
"""32 MiB of their overlaps."""

_SHARED = 0, 1, 1, 1
"""Takes the session off a step, since all sessions share their transitions."""


class Judgement(NamedTuple):
    """What is found in some sessions.

    Attributes
    ----------
    misses : (sessions, 2)
        The miss of its order, and its distance from the nearest pattern.
    steps, surprises : (events + sessions, 4) and (events + sessions,)
        As `Transitions` takes them, with the session first: each event's, and then each end.
    worst : (sessions,)
        The place of its worst step.
    counts, nearest : (sessions, codes) and (sessions,)
        Its counts, and the place of the nearest pattern.
    """

    misses: np.ndarray
    steps: np.ndarray
    surprises: np.ndarray
    worst: np.ndarray
    counts: np.ndarray
    nearest: np.ndarray


@stored("sessions")
@dataclass(frozen=True)
class Sessions:
    """What training's sessions did in one `column`. Its methods take events in order of time.

    Attributes
    ----------
    transitions
        Their last code stands for the end of a session.
    patterns : (patterns, codes)
        The distinct counts of values that sessions had.
    backwards
        The transitions of sessions read from their end. Stored state may lack them.
    """

    column: Name
    transitions: Transitions
    patterns: np.ndarray
    tail: Tail | None = None
    backwards: Transitions | None = None

    @classmethod
    def of(cls, column: Name, size: int, sessions: np.ndarray, codes: np.ndarray) -> Self:
        """`sessions` are numbered from 0, without a gap."""
        blank = cls(column, Transitions(size + 1), np.zeros((0, size), np.int32))
        patterns, sizes = np.unique(blank._counts(sessions, codes), axis=0, return_counts=True)
        forwards, backwards = (
            blank.transitions.with_steps(blank._steps(sessions[::way], codes[::way]) * _SHARED)
            for way in (1, -1)
        )
        commonest = patterns[np.argsort(-sizes, kind="stable")[:_MOST_PATTERNS]]
        return cls(column, forwards, commonest, backwards=backwards)

    @property
    def end(self) -> int:
        return self.transitions.size - 1

    def judge(self, sessions: np.ndarray, codes: np.ndarray) -> Judgement:
        """The miss of order is the mean of the worst steps' surprises, forwards and backwards.

        A value that training seldom saw may be followed by anything, so it is less of a fault. The
        distance is Bray and Curtis's, between logs of 1 + the counts.
        """
        codes = np.where(codes < self.end, codes, 0)
        steps, counts = self._steps(sessions, codes), self._counts(sessions, codes)
        surprises = _surprises(self.transitions, steps)
        worst = pd.Series(surprises).groupby(steps[:, 0]).idxmax().to_numpy(int)
        of_order = surprises[worst]
        if self.backwards:
            back = self._steps(sessions[::-1], codes[::-1])
            found_back = pd.Series(_surprises(self.backwards, back)).groupby(back[:, 0]).max()
            of_order = (of_order + found_back.to_numpy()) / 2
        distinct, places = np.unique(counts, axis=0, return_inverse=True)
        n_parts = int(np.count_nonzero(distinct)) * len(self.patterns) // _NUMBERS_AT_ONCE + 1
        found = map(self._nearest, np.array_split(distinct, min(n_parts, len(distinct))))
        nearest, distances = (np.concatenate(x)[places.ravel()] for x in zip(*found, strict=True))
        misses = np.column_stack([of_order, distances])
        return Judgement(misses, steps, surprises, worst, counts, nearest)

    def _nearest(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Only the values that a session has can overlap with a pattern."""
        own, known, (rows, codes) = np.log1p(counts), np.log1p(self.patterns.T), counts.nonzero()
        shared = np.minimum(own[rows, codes, None], known[codes])
        overlaps = np.add.reduceat(shared, np.searchsorted(rows, np.arange(len(own))))
        distances = 1 - 2 * overlaps / (own.sum(axis=1, keepdims=True) + known.sum(axis=0))
        return distances.argmin(axis=1), distances.min(axis=1).round(12)

    def _counts(self, sessions: np.ndarray, codes: np.ndarray) -> np.ndarray:
        size = (sessions.max(initial=-1) + 1) * self.end
        counts = np.bincount(sessions * self.end + codes, minlength=size)
        return counts.reshape(-1, self.end).astype(np.int32)

    def _steps(self, sessions: np.ndarray, codes: np.ndarray) -> np.ndarray:
        every = np.arange(sessions.max(initial=-1) + 1)
        sessions, codes = np.append(sessions, every), np.append(codes, 0 * every + self.end)
        by_session = pd.Series(codes).groupby(sessions)
        lags = (by_session.shift(lag, fill_value=self.transitions.size) for lag in (2, 1))
        return np.column_stack([sessions, *lags, codes]).astype(np.int64)


def _surprises(transitions: Transitions, steps: np.ndarray) -> np.ndarray:
    """log P(value) / P(value | the last one or two), whichever is the less."""
    alone, *in_order = np.log(transitions.chances(steps * _SHARED))[:, :, 0]
    return alone - np.max(in_order, axis=0)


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
