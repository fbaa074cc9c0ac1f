"""Judge each case as a finished session: its order, its counts and its end."""

import numpy as np
import pandas as pd

from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.history.sessions import Sessions
from pyod_context.table.columns import Category
from pyod_context.table.phrases import show, show_name

_ODD = 2.3
"""In nats. One normal session in ten has more, and only that is put into words."""

_DIFFERENCES = 3
"""Of the counts, so many are named."""


class Wholes:
    """`cases` numbers each event's session, and `cells` are its values in the sessions' `column`.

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
        cells: pd.Series,
    ) -> None:
        assert sessions.tail
        self._sessions, self._column = sessions, column
        order = np.argsort(trace.events.times, kind="stable")
        self._cells = cells.array[order]
        self._found = sessions.judge(cases[order], column.encode(cells)[order])
        self.nats = sessions.tail(self._found.misses)

    def scores(self, of_windows: pd.Series) -> pd.Series:
        """A session is odd by its order, by its counts, or by its score as a window."""
        return np.logaddexp(np.logaddexp(*self.nats.T), of_windows)

    def reasons(self, case: int, of_events: list[str]) -> list[str]:
        """Its own reasons, and then those of its events that tell of another step."""
        step, usual = self._step(case)
        own, is_odd = [f"{step}; {usual}", self._counts(case)], self.nats[case] > _ODD
        others = [text for text in of_events if not (is_odd[0] and text.startswith(f"{step} for "))]
        return [own[k] for k in np.argsort(-self.nats[case]) if is_odd[k]] + others

    def steps(self, case: int) -> list[tuple[str, bool]]:
        """Each step and then the end, and whether it is odd."""
        assert self._sessions.tail
        is_own = self._found.steps[:, 0] == case
        nats = self._sessions.tail.component(0).of_one(self._found.surprises[is_own])
        return [*zip(map(self._cell, np.flatnonzero(is_own).tolist()), nats > _ODD, strict=True)]

    def _step(self, case: int) -> tuple[str, str]:
        """Its worst step, and what usually comes in that place."""
        transitions, place = self._sessions.transitions, self._found.worst[case]
        step, name = self._found.steps[place], show_name(self._column.name)
        usual = self._value(transitions.likeliest(step[None] * [0, 1, 1, 1])[0])
        found = "it ends" if step[3] == self._sessions.end else f"{name} {self._cell(place)}"
        return f"{found} {transitions.after(step, self._value)}", f"usually {usual} comes then"

    def _counts(self, case: int) -> str:
        own, nearest = self._found.counts[case], self._sessions.patterns[self._found.nearest[case]]
        differences = np.abs(np.log1p(own) - np.log1p(nearest))
        codes = np.argsort(-differences, kind="stable")[
            : min(np.count_nonzero(differences), _DIFFERENCES)
        ]
        found = ", ".join(f"{own[code]:,} for {self._value(code)}" for code in codes)
        usual = ", ".join(f"{nearest[code]:,}" for code in codes)
        return f"its count is {found}; the nearest session in training has {usual}"

    def _cell(self, place: int) -> str:
        """A step's value as it was written, even if training never had it."""
        return show(self._cells[place], self._column) if place < len(self._cells) else "the end"

    def _value(self, code: int) -> str:
        return "the end" if code == self._sessions.end else self._column.spell(code)
