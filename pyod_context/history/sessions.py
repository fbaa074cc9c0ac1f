"""A model of whole sessions: the order of their steps, how they end, and their mix of values.

A session is all the events of one short-lived first actor, and its steps are their values in one
categorical column. `fitting` calls `fit_sessions`, and `review.ranking` judges sessions with the
result. It adds nothing to the scores of single events.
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

_MAX_PATTERNS = 2_048
"""The most patterns (vectors of a session's value counts) that are kept. Only the commonest are,
since each is compared with every distinct session."""

_NUMBERS_AT_ONCE = 2**22
"""The approximate chunk size, in floats (32 MiB), for comparing sessions with patterns."""

_WITHOUT_SESSION = 0, 1, 1, 1
"""A mask that zeroes the session column of `Judgement.steps`, since sessions share transitions."""


class Judgement(NamedTuple):
    """What `Sessions.judge` finds in some sessions.

    Attributes
    ----------
    misses : (sessions, 2)
        Each session's test statistics: the surprise of its order, and the distance of its value
        counts from the nearest in `Sessions.patterns`.
    steps : (events + sessions, 4)
        The step of each event and then of each session's end, as `Transitions` takes them, with the
        session in place of the actor.
    surprises : (events + sessions,)
        How surprising each step is, in nats.
    worst : (sessions,)
        The index of each session's most surprising step.
    counts : (sessions, codes)
        How often each session had each value.
    nearest : (sessions,)
        The index of the nearest pattern.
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
    """A model of the order and the counts of one `column`'s values in the training sessions.

    Methods take each event's session and code, in time order. Sessions are numbered consecutively
    from 0.

    Attributes
    ----------
    transitions
        The transitions of all sessions. An extra last code stands for the end of a session.
    patterns : (patterns, codes)
        The distinct vectors of value counts that sessions had.
    tail
        Converts the two test statistics in `Judgement.misses` to nats.
    backwards
        The transitions of sessions read from their end. Older stored state lacks them.
    """

    column: Name
    transitions: Transitions
    patterns: np.ndarray
    tail: Tail | None = None
    backwards: Transitions | None = None

    @classmethod
    def of(cls, column: Name, size: int, sessions: np.ndarray, codes: np.ndarray) -> Self:
        """Learn the transitions and patterns of some sessions, in a column of `size` codes."""
        blank = cls(column, Transitions(size + 1), np.zeros((0, size), np.int32))
        counts = blank._counts(sessions, codes)
        patterns, frequencies = np.unique(counts, axis=0, return_counts=True)
        forwards, backwards = (
            blank.transitions.with_steps(
                blank._steps(sessions[::direction], codes[::direction]) * _WITHOUT_SESSION
            )
            for direction in (1, -1)
        )
        commonest = patterns[np.argsort(-frequencies, kind="stable")[:_MAX_PATTERNS]]
        return cls(column, forwards, commonest, backwards=backwards)

    @property
    def end(self) -> int:
        """The code for the end of a session, which is also the number of real codes."""
        return self.transitions.size - 1

    def judge(self, sessions: np.ndarray, codes: np.ndarray) -> Judgement:
        """Compute each session's two test statistics: for its order, and for its value counts.

        The first is the surprise of its worst step, averaged with the same for the session read
        backwards. A value that training seldom saw may be followed by anything, so it is less of a
        fault. The second is the Bray-Curtis distance from the nearest pattern, on log(1 + counts).
        """
        codes = np.where(codes < self.end, codes, 0)
        steps = self._steps(sessions, codes)
        counts = self._counts(sessions, codes)
        surprises = _surprises(self.transitions, steps)
        worst = pd.Series(surprises).groupby(steps[:, 0]).idxmax().to_numpy(int)
        order_miss = surprises[worst]
        if self.backwards:
            back = self._steps(sessions[::-1], codes[::-1])
            worst_backwards = pd.Series(_surprises(self.backwards, back)).groupby(back[:, 0]).max()
            order_miss = (order_miss + worst_backwards.to_numpy()) / 2
        distinct, inverse = np.unique(counts, axis=0, return_inverse=True)
        n_parts = int(np.count_nonzero(distinct)) * len(self.patterns) // _NUMBERS_AT_ONCE + 1
        found = map(self._nearest, np.array_split(distinct, min(n_parts, len(distinct))))
        nearest, distances = (np.concatenate(x)[inverse.ravel()] for x in zip(*found, strict=True))
        misses = np.column_stack([order_miss, distances])
        return Judgement(misses, steps, surprises, worst, counts, nearest)

    def _nearest(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each session's nearest pattern, and the distance to it."""
        log_counts = np.log1p(counts)
        log_patterns = np.log1p(self.patterns.T)
        # Only the values that a session has can overlap with a pattern.
        rows, codes = counts.nonzero()
        shared = np.minimum(log_counts[rows, codes, None], log_patterns[codes])
        overlaps = np.add.reduceat(shared, np.searchsorted(rows, np.arange(len(log_counts))))
        totals = log_counts.sum(axis=1, keepdims=True) + log_patterns.sum(axis=0)
        distances = 1 - 2 * overlaps / totals
        return distances.argmin(axis=1), distances.min(axis=1).round(12)

    def _counts(self, sessions: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return how often each session had each value, as (sessions, codes)."""
        size = (sessions.max(initial=-1) + 1) * self.end
        counts = np.bincount(sessions * self.end + codes, minlength=size)
        return counts.reshape(-1, self.end).astype(np.int32)

    def _steps(self, sessions: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return (session, two previous codes, code) for each event, then each session's end."""
        every = np.arange(sessions.max(initial=-1) + 1)
        sessions = np.append(sessions, every)
        codes = np.append(codes, 0 * every + self.end)
        by_session = pd.Series(codes).groupby(sessions)
        lags = (by_session.shift(lag, fill_value=self.transitions.size) for lag in (2, 1))
        return np.column_stack([sessions, *lags, codes]).astype(np.int64)


def _surprises(transitions: Transitions, steps: np.ndarray) -> np.ndarray:
    """Return log P(value) / P(value | the last one or two values), whichever is smaller."""
    marginal, *conditional = np.log(transitions.chances(steps * _WITHOUT_SESSION))[:, :, 0]
    return marginal - np.max(conditional, axis=0)


_MAX_VALUES = 512
"""The most codes in a session's column. One with more is unlikely to name its actions."""

_MIN_SESSIONS = 20
"""The fewest sessions for a model. Each half of them must be enough to calibrate on."""

_RESOLUTIONS = 1.0, 0.01
"""The smallest meaningful difference in each test statistic: in nats for order, and in distance for
counts, where one value among twenty makes about 0.03."""


def fit_sessions(log: Log) -> Sessions | None:
    """Fit a model of sessions, or return None if the log has too few or no suitable column.

    It models the column in which order predicts most. The tails are fitted out of sample:
    the odd sessions are judged by the even ones, and the reverse.
    """
    actors = log.actors[log.first.actor]
    columns = [column for column in log.values(_MAX_VALUES) if log.cells[column.name].nunique() > 1]
    if not (columns and log.is_short_lived(log.first) and actors.nunique() >= _MIN_SESSIONS):
        return None
    sessions = pd.factorize(actors.dropna())[0]

    def learned(column: Category, is_used: np.ndarray) -> Sessions:
        return Sessions.of(column.name, column.size, *events(column, is_used))

    def events(column: Category, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = log.cells[column.name][actors.notna()].to_numpy()
        return pd.factorize(sessions[is_used])[0], codes[is_used]

    column = max(columns, key=lambda c: log.order_gain(c, by_actor=False))
    is_odd = sessions % 2 == 1
    found = [learned(column, ~half).judge(*events(column, half)) for half in (is_odd, ~is_odd)]
    # Weight each session by its events, since the many short or truncated ones seldom miss.
    misses = np.vstack([part.misses.repeat(part.counts.sum(axis=1), axis=0) for part in found])
    tails = map(fit_score_tail, misses.T, _RESOLUTIONS)
    tail = Tail(*map(np.vstack, zip(*((t.knots, t.slopes) for t in tails), strict=True)))
    return replace(learned(column, sessions >= 0), tail=tail)
