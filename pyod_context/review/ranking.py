"""Cut events into cases, and rank the cases in one table, the most suspicious first.

`find_cases` serves the detectors' `cases` method, the `cases` command and the report. There are
three sorts of case:

- The events of one context in one window of time, scored by `cases.WindowScores`.
- With `window="all"`, a finished session, which `SessionScores` also scores by its order and
  counts.
- An `absences.Absence`, which has no events: an actor that is overdue, or an outage of the log.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.history.history import Trace
from pyod_context.history.sessions import Sessions
from pyod_context.review.absences import find_absences
from pyod_context.review.cases import (
    MAX_REASONS,
    NOTHING_UNUSUAL,
    REASON_SEPARATOR,
    WindowScores,
    group_ids,
)
from pyod_context.review.reasons import Review
from pyod_context.tables.columns import Category
from pyod_context.tables.frames import Name, Names, resolve
from pyod_context.tables.phrases import show, show_name
from pyod_context.tables.timeline import (
    Window,
    calendar_bounds,
    calendar_window,
    decode_times,
    window_bounds,
    window_length,
)

WHOLE_WINDOW = "all"
"""The value of `window` that makes one case of all of a context's events."""

_RESULT_COLUMNS = ("start", "end", "n_rows", "score", "reason")
"""The columns of the table of cases, after those that it is grouped by."""

_MIN_ODD_NATS = 2.3
"""The surprise, in nats, above which a session's order, its counts or one of its events is shown as
odd. One normal session in ten exceeds it."""

_MAX_NAMED_COUNTS = 3
"""A session's reason names this many of the counts that differ most."""


class SessionScores:
    """The scores and reasons of cases that are judged as finished sessions.

    `history.sessions` measures two things: how surprising a session's worst step (one event, or its
    end) is, and how far its counts of values are from those of the nearest session in training.
    `cases` gives each event the id of its session, and `cells` are the events' values in `column`.

    Attributes
    ----------
    nats : (sessions, 2)
        How surprising each session's order is, and its counts.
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
        self._judged = sessions.judge(cases[order], column.encode(cells)[order])
        self.nats = sessions.tail(self._judged.misses)

    def scores(self, window_scores: pd.Series) -> pd.Series:
        """Return log(exp(order) + exp(counts) + exp(window score)), a soft maximum."""
        return np.logaddexp(np.logaddexp(*self.nats.T), window_scores)

    def reasons(self, case: int, event_reasons: list[str]) -> list[str]:
        """Return the session's reasons, then the `event_reasons` that do not repeat them."""
        step, usual = self._step(case)
        session_reasons = [f"{step}; {usual}", self._counts(case)]
        is_odd = self.nats[case] > _MIN_ODD_NATS
        others = [
            text for text in event_reasons if not (is_odd[0] and text.startswith(f"{step} for "))
        ]
        return [session_reasons[k] for k in np.argsort(-self.nats[case]) if is_odd[k]] + others

    def steps(self, case: int) -> list[tuple[str, bool]]:
        """Return the text of each event in a session and of its end, and whether each is odd."""
        assert self._sessions.tail
        is_in_case = self._judged.steps[:, 0] == case
        nats = self._sessions.tail.component(0).of_one(self._judged.surprises[is_in_case])
        return [
            *zip(
                map(self._cell, np.flatnonzero(is_in_case).tolist()),
                nats > _MIN_ODD_NATS,
                strict=True,
            )
        ]

    def _step(self, case: int) -> tuple[str, str]:
        """Return phrases for the session's most surprising event or end, and for what is usual."""
        transitions = self._sessions.transitions
        index = self._judged.worst[case]
        step = self._judged.steps[index]
        name = show_name(self._column.name)
        usual = self._value(transitions.likeliest(step[None] * [0, 1, 1, 1])[0])
        found = "it ends" if step[3] == self._sessions.end else f"{name} {self._cell(index)}"
        return f"{found} {transitions.after(step, self._value)}", f"usually {usual} comes then"

    def _counts(self, case: int) -> str:
        """Describe the counts that differ most from those of the nearest session in training."""
        counts = self._judged.counts[case]
        nearest = self._sessions.patterns[self._judged.nearest[case]]
        differences = np.abs(np.log1p(counts) - np.log1p(nearest))
        n_named = min(np.count_nonzero(differences), _MAX_NAMED_COUNTS)
        codes = np.argsort(-differences, kind="stable")[:n_named]
        found = ", ".join(f"{counts[code]:,} for {self._value(code)}" for code in codes)
        usual = ", ".join(f"{nearest[code]:,}" for code in codes)
        return f"its count is {found}; the nearest session in training has {usual}"

    def _cell(self, index: int) -> str:
        """Return an event's value as it was written, even if training never had it."""
        return show(self._cells[index], self._column) if index < len(self._cells) else "the end"

    def _value(self, code: int) -> str:
        return "the end" if code == self._sessions.end else self._column.label_of(code)


class Cases(NamedTuple):
    """The ranked cases, with what the report needs to chart them.

    Attributes
    ----------
    table
        What users get: a row for each case.
    by
        The columns that events were grouped by.
    numbers
        The case id of each row of the table, or -1 for an absence.
    members, contexts
        Each event's case id, and the id of its values in the `by` columns.
    session_scores
        Set if the cases were judged as sessions.
    n_cases
        The number of cases before the table was cut to the top ones.
    """

    table: pd.DataFrame
    by: tuple[Name, ...]
    numbers: np.ndarray
    members: np.ndarray
    contexts: np.ndarray
    session_scores: SessionScores | None
    n_cases: int


def find_cases(
    review: Review, window: Window | None, by: Names = None, top: int | None = None
) -> Cases:
    """Group the events into cases and rank them. Only the `top` are explained and listed."""
    trace = review.trace
    if not trace:
        raise ValueError("Cases are windows of time, and this model has none. Fit it with time=.")
    history, events, frame = trace.history, trace.events, review.frame
    timeline = history.timeline
    context = _columns_to_group_by(review, trace, by)
    is_whole = isinstance(window, str) and window == WHOLE_WINDOW
    # A column that history follows is compared by its ids, under which 7 and "7" are one actor.
    schema = review.reviewer.schema
    columns = {c.name: frame[c.name].array for c in schema.columns if c.name != timeline.name}
    columns |= dict(zip(history.followed(schema), events.ids.T[1:], strict=False))
    contexts = group_ids(events.ids[:, 0], *(columns[name] for name in context))
    if is_whole:
        times = pd.Series(events.times).groupby(contexts)
        starts, ends = (times.transform(end).to_numpy() for end in ("min", "max"))
    elif calendar := calendar_window(window):
        starts, ends = calendar_bounds(events.times, *calendar, timeline)
    else:
        length = history.fading.streak_span if window is None else window_length(window, timeline)
        starts, ends = window_bounds(events.times, length, timeline)
    cases = group_ids(contexts, starts)
    duplicates = group_ids(cases, *columns.values())
    windows = WindowScores(review, trace, context, cases, duplicates)
    tally = windows.tally
    session_scores = _as_sessions(review, trace, context, cases) if is_whole else None
    found = tally.assign(start=starts[tally["worst"]], end=ends[tally["worst"]], case=tally.index)
    if session_scores:
        found["score"] = session_scores.scores(found["score"])
    if context == (history.tracks[0].actor,):
        absences = find_absences(trace).assign(n_rows=0, case=-1, worst=-1)
        if len(absences):
            found = pd.concat([found, absences], ignore_index=True)
    ranked = found.sort_values(["score", "start"], ascending=[False, True], kind="stable")[:top]
    table = _table(review, trace, context, ranked, _reasons(ranked, windows, session_scores))
    numbers = ranked["case"].to_numpy()
    return Cases(table, context, numbers, cases, contexts, session_scores, len(found))


def _columns_to_group_by(review: Review, trace: Trace, by: Names) -> tuple[Name, ...]:
    """Return the columns that `by` names, or by default the categorical context columns.

    A continuous context column would make a case of each row.
    """
    schema = review.reviewer.schema
    if by is None:
        return tuple(
            n for n in review.reviewer.description.context if isinstance(schema[n], Category)
        )
    names = resolve(by, schema.names, "by")
    for name in names:
        if (
            name == trace.history.timeline.name
            or name not in review.frame
            or name in schema.identifiers
        ):
            raise ValueError(f"by: column {name!r} is the time, ignored or left out.")
    return names


def _as_sessions(
    review: Review, trace: Trace, context: tuple[Name, ...], cases: np.ndarray
) -> SessionScores | None:
    """Score the cases as sessions, if the model has sessions and each case has a single actor."""
    sessions = trace.history.sessions
    if not (sessions and len(cases) and trace.history.tracks[0].actor in context):
        return None
    column = review.reviewer.schema[sessions.column]
    assert isinstance(column, Category)
    return SessionScores(sessions, column, trace, cases, review.frame[column.name])


def _reasons(
    ranked: pd.DataFrame, windows: WindowScores, session_scores: SessionScores | None
) -> list[str]:
    """Return the reason of each ranked case. An absence comes with its own."""
    by_case = windows.reasons(pd.Index(ranked["case"][ranked["case"] >= 0])).to_dict()
    if session_scores:
        for case, reason in by_case.items():
            event_reasons = [] if reason == NOTHING_UNUSUAL else reason.split(REASON_SEPARATOR)
            phrases = session_scores.reasons(case, event_reasons)
            by_case[case] = REASON_SEPARATOR.join(phrases[:MAX_REASONS]) or NOTHING_UNUSUAL
    absence_reasons = ranked.get("reason", ranked["case"])
    return [
        by_case.get(case, reason)
        for case, reason in zip(ranked["case"], absence_reasons, strict=True)
    ]


def _table(
    review: Review,
    trace: Trace,
    context: tuple[Name, ...],
    ranked: pd.DataFrame,
    reasons: list[str],
) -> pd.DataFrame:
    """Build the table that users get: the grouping columns, and then `_RESULT_COLUMNS`."""
    named = {}
    is_absent = (ranked["case"] < 0).to_numpy()
    for name in context:
        cells = review.frame[name].iloc[ranked["worst"]].reset_index(drop=True)
        column = review.reviewer.schema[name] if is_absent.any() else None
        if isinstance(column, Category):
            texts = [column.label_of(int(c)) if c else None for c in ranked["code"][is_absent]]
            cells = _with_values(cells, is_absent, texts)
        named[f"{name} (context)" if name in _RESULT_COLUMNS else name] = cells
    times = (
        decode_times(ranked[end].to_numpy(float), trace.history.timeline)
        for end in ("start", "end")
    )
    results = [*times, ranked["n_rows"].to_numpy(), ranked["score"].to_numpy(), reasons]
    return pd.DataFrame(named | dict(zip(_RESULT_COLUMNS, results, strict=True)))


def _with_values(cells: pd.Series, mask: np.ndarray, texts: list[str | None]) -> pd.Series:
    """Put vocabulary `texts` into the masked cells, as integers if the column holds integers."""
    is_integer = pd.api.types.is_integer_dtype(cells) and all(
        t is None or t.lstrip("-").isdecimal() for t in texts
    )
    cells = cells.astype(object)
    cells[mask] = [text and int(text) if is_integer else text for text in texts]
    return cells.convert_dtypes() if is_integer else cells.infer_objects()
