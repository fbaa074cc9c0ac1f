"""Judge each case as a finished session: its order, its counts and its end."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.history.sessions import Sessions
from pyod_context.table.columns import Category
from pyod_context.table.phrases import show_name

_ODD = 2.3
"""In nats. One normal session in ten has more, and only that is put into words."""

_DIFFERENCES = 3
"""Of the counts, so many are named."""


class Wholes:
    """`cases` numbers each event's session, and `codes` are its values in the sessions' `column`.

    Attributes
    ----------
    nats : (sessions, 2)
        Of its order, and of its counts.
    """

    def __init__(
        self,
        sessions: Sessions,
        column: Category,
        trace: Trace,
        cases: np.ndarray,
        codes: np.ndarray,
    ) -> None:
        assert sessions.tail
        self._sessions, self._column = sessions, column
        self._order = np.argsort(trace.events.times, kind="stable")
        self._found = sessions.judge(cases[self._order], codes[self._order])
        self.nats = sessions.tail(self._found.misses)

    def scores(self, of_windows: pd.Series) -> pd.Series:
        """A session is odd by its order, by its counts, or by its score as a window."""
        return np.logaddexp(np.logaddexp(*self.nats.T), of_windows)

    def reasons(self, case: int) -> list[str]:
        tellers: list[Callable[[int], str]] = [self._step, self._counts]
        return [tellers[k](case) for k in np.argsort(-self.nats[case]) if self.nats[case, k] > _ODD]

    def steps(self, case: int) -> list[tuple[str, bool]]:
        """Each step and then the end, and whether it is odd."""
        assert self._sessions.tail
        is_own = self._found.steps[:, 0] == case
        nats = self._sessions.tail.component(0).of_one(self._found.surprises[is_own])
        return [*zip(map(self._value, self._found.steps[is_own, 3]), nats > _ODD, strict=True)]

    def _step(self, case: int) -> str:
        transitions, step = self._sessions.transitions, self._found.steps[self._found.worst[case]]
        usual, name = (
            self._value(transitions.likeliest(step[None] * [0, 1, 1, 1])[0]),
            show_name(self._column.name),
        )
        found = "it ends" if step[3] == self._sessions.end else f"{name} {self._value(step[3])}"
        return f"{found} {transitions.after(step, self._value)}; usually {usual} comes then"

    def _counts(self, case: int) -> str:
        own, nearest = self._found.counts[case], self._sessions.patterns[self._found.nearest[case]]
        differences = np.abs(np.log1p(own) - np.log1p(nearest))
        codes = np.argsort(-differences, kind="stable")[
            : min(np.count_nonzero(differences), _DIFFERENCES)
        ]
        found = ", ".join(f"{self._value(code)} {_times(own[code])}" for code in codes)
        usual = ", ".join(_times(nearest[code]) for code in codes)
        return f"it has {found}; the nearest in training: {usual}"

    def _value(self, code: int) -> str:
        return "the end" if code == self._sessions.end else self._column.spell(code)


def _times(count: int) -> str:
    return {0: "never", 1: "once"}.get(count, f"{count:,} times")
