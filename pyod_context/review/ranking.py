"""Cases without events: an actor that should have come and did not, and an outage of all.

Judge each case as a finished session: its order, its counts and its end.

Cut events into cases, and put those into one table, the most suspicious first.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.history.history import History, Trace
from pyod_context.history.sessions import Sessions
from pyod_context.history.signals.timing import Silence
from pyod_context.history.store import LAST, Snapshot
from pyod_context.history.tracks import EVERYONE, key_of
from pyod_context.review.cases import ALSO, NOTHING, THINGS, Windows, numbered
from pyod_context.review.reasons import Review
from pyod_context.tables.columns import Category
from pyod_context.tables.frames import Name, Names, resolve
from pyod_context.tables.phrases import show, show_duration, show_name
from pyod_context.tables.timeline import Window, as_given, bounds_of, length_of

_LEAST_EVENTS = 20
"""In training. An actor with fewer has no habit of coming."""

_OVERDUE = 4
"""Times the longest usual gap. Among events at random times, hardly one gap in a million is so."""

_LEAST_IN_AN_OUTAGE = 3
"""So many absent actors are one case, if they are also most of the regular ones."""


class Absence(NamedTuple):
    """Of the first actor with this `code`, or of all for 0. Its score is log(1 + how `overdue`)."""

    code: int
    start: float
    end: float
    overdue: float
    reason: str


def find_absences(trace: Trace) -> pd.DataFrame:
    """With the fields of `Absence`, and a `score`."""
    history, times, found = trace.history, trace.events.times, []
    times = times[~history.strays(times)]
    silence = next(signal for signal in history.signals if isinstance(signal, Silence))
    if silence.track.actor is not None and trace.memory and not np.isnan(times).all():
        snapshot, period = trace.memory.snapshot(), (np.nanmin(times), np.nanmax(times))
        found = [
            *_of_actors(history, silence, snapshot, *period),
            *_outage(history, snapshot, *period),
        ]
    table = pd.DataFrame(found, columns=Absence._fields)
    return table.assign(score=np.log1p(table["overdue"].astype(float)))


def _of_actors(
    history: History, silence: Silence, snapshot: Snapshot, start: float, end: float
) -> list[Absence]:
    """One that was long overdue before these events began has had its case."""
    codes = np.flatnonzero((silence.n_events >= _LEAST_EVENTS) & silence.are_expected)
    ids = history.lineage.ids(silence.track.actor, codes).astype(np.uint64)
    usual = silence.longest_gaps(codes)
    keys = key_of(0 * ids, end <= history.fading.end, ids, 0 * ids + EVERYONE)
    lasts = snapshot[history.layout.entry_widths[0]].recall(keys)[:, LAST]
    before, now = (
        (t - lasts - snapshot.pauses.between(lasts, t)) / usual for t in (2 * start - end, end)
    )
    absent = np.flatnonzero((now > _OVERDUE) & (before <= _OVERDUE))
    if len(absent) < max(_LEAST_IN_AN_OUTAGE, len(codes) / 2):
        return [
            Absence(
                codes[k],
                lasts[k],
                end,
                now[k],
                _words(history, "no event", end - lasts[k], usual[k]),
            )
            for k in absent
        ]
    what = (
        f"no event of {len(absent):,} of the {len(codes):,} usual values of {silence.track.actor}"
    )
    since = lasts[absent].max()
    return [
        Absence(
            0,
            since,
            end,
            now[absent].max(),
            _words(history, what, end - since, usual[absent].max()),
        )
    ]


def _outage(history: History, snapshot: Snapshot, start: float, end: float) -> list[Absence]:
    """Only the longest pause is a case. That after training is none."""
    usual, (firsts, lasts) = history.fading.longest_lull / 2, snapshot.pauses.bounds.T
    is_own = (firsts > history.fading.end) & (lasts >= start) & (lasts <= end)
    if not len(long := np.flatnonzero(is_own & (lasts - firsts > _OVERDUE * usual))):
        return []
    first, last = snapshot.pauses.bounds[long[(lasts - firsts)[long].argmax()]]
    words = _words(history, "no event at all", last - first, usual)
    words += f" (the longest of {len(long):,} such pauses)" * (len(long) > 1)
    return [Absence(0, first, last, (last - first) / usual, words)]


def _words(history: History, what: str, length: float, usual: float) -> str:
    found, expected = (show_duration(x, history.timeline) for x in (length, usual))
    return f"{what} for {found}; usually one within {expected}"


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


WHOLE = "all"
"""The window that holds all of a context's events."""

_FIGURES = ("start", "end", "n_rows", "score", "reason")


class Cases(NamedTuple):
    """The `table` that users get, `by` some columns and windows of this `length`.

    Attributes
    ----------
    numbers
        For each row of the table, a number for its case. One without events has -1.
    members, contexts
        For each event: the number of its case, and one for its context.
    bounds : (rows of the table, 2)
        Each case's start and end, as times are encoded.
    wholes
        If the cases were judged as sessions.
    """

    table: pd.DataFrame
    by: tuple[Name, ...]
    length: float
    numbers: np.ndarray
    members: np.ndarray
    contexts: np.ndarray
    bounds: np.ndarray
    wholes: Wholes | None
    n_cases: int


def find_cases(
    review: Review, window: Window | None, by: Names = None, top: int | None = None
) -> Cases:
    """Only the `top` cases are put into words, and into the table."""
    if not (trace := review.trace):
        raise ValueError("Cases are windows of time, and this model has none. Fit it with time=.")
    history, events, frame = trace.history, trace.events, review.frame
    timeline, context = history.timeline, _columns_to_group_by(review, trace, by)
    is_whole = isinstance(window, str) and window == WHOLE
    length = (
        history.fading.streak_span if window is None or is_whole else length_of(window, timeline)
    )
    # A followed column goes by its ids, under which 7 and "7" are one actor.
    schema = review.reviewer.schema
    columns = {c.name: frame[c.name].array for c in schema.columns if c.name != timeline.name}
    columns |= dict(zip(history.followed(schema), events.ids.T[1:], strict=False))
    contexts = numbered(events.ids[:, 0], *(columns[name] for name in context))
    if is_whole:
        times = pd.Series(events.times).groupby(contexts)
        starts, ends = (times.transform(end).to_numpy() for end in ("min", "max"))
    else:
        starts, ends = bounds_of(events.times, length, timeline)
    cases = numbered(contexts, starts)
    windows = Windows(review, trace, context, cases, numbered(cases, *columns.values()))
    tally, wholes = windows.tally, _as_sessions(review, trace, context, cases) if is_whole else None
    found = tally.assign(start=starts[tally["worst"]], end=ends[tally["worst"]], case=tally.index)
    if wholes:
        found["score"] = wholes.scores(found["score"])
    if context == (history.tracks[0].actor,) and len(absences := find_absences(trace)):
        found = pd.concat([found, absences.assign(n_rows=0, case=-1, worst=-1)], ignore_index=True)
    ranked = found.sort_values(["score", "start"], ascending=[False, True], kind="stable")[:top]
    table = _table(review, trace, context, ranked, _reasons(ranked, windows, wholes))
    numbers, bounds = ranked["case"].to_numpy(), ranked[["start", "end"]].to_numpy(float)
    return Cases(table, context, length, numbers, cases, contexts, bounds, wholes, len(found))


def _columns_to_group_by(review: Review, trace: Trace, by: Names) -> tuple[Name, ...]:
    """By default the context's categories. A continuous context would make a case of each row."""
    schema = review.reviewer.schema
    if by is None:
        return tuple(
            n for n in review.reviewer.description.context if isinstance(schema[n], Category)
        )
    for name in (names := resolve(by, schema.names, "by")):
        if (
            name == trace.history.timeline.name
            or name not in review.frame
            or name in schema.identifiers
        ):
            raise ValueError(f"by: column {name!r} is the time, ignored or left out.")
    return names


def _as_sessions(
    review: Review, trace: Trace, context: tuple[Name, ...], cases: np.ndarray
) -> Wholes | None:
    sessions = trace.history.sessions
    if not (sessions and len(cases) and trace.history.tracks[0].actor in context):
        return None
    column = review.reviewer.schema[sessions.column]
    assert isinstance(column, Category)
    return Wholes(sessions, column, trace, cases, review.frame[column.name])


def _reasons(ranked: pd.DataFrame, windows: Windows, wholes: Wholes | None) -> list[str]:
    own = windows.reasons(pd.Index(ranked["case"][ranked["case"] >= 0])).to_dict()
    if wholes:
        for case, reason in own.items():
            things = wholes.reasons(case, reason.split(ALSO) * (reason != NOTHING))
            own[case] = ALSO.join(things[:THINGS]) or NOTHING
    absent = ranked.get("reason", ranked["case"])
    return [own.get(case, reason) for case, reason in zip(ranked["case"], absent, strict=True)]


def _table(
    review: Review,
    trace: Trace,
    context: tuple[Name, ...],
    ranked: pd.DataFrame,
    reasons: list[str],
) -> pd.DataFrame:
    named, is_absent = {}, (ranked["case"] < 0).to_numpy()
    for name in context:
        cells = review.frame[name].iloc[ranked["worst"]].reset_index(drop=True)
        if is_absent.any() and isinstance(column := review.reviewer.schema[name], Category):
            texts = [column.spell(int(c)) if c else None for c in ranked["code"][is_absent]]
            cells = _with_values(cells, is_absent, texts)
        named[f"{name} (context)" if name in _FIGURES else name] = cells
    times = (
        as_given(ranked[end].to_numpy(float), trace.history.timeline) for end in ("start", "end")
    )
    figures = [*times, ranked["n_rows"].to_numpy(), ranked["score"].to_numpy(), reasons]
    return pd.DataFrame(named | dict(zip(_FIGURES, figures, strict=True)))


def _with_values(cells: pd.Series, places: np.ndarray, texts: list[str | None]) -> pd.Series:
    """A vocabulary is text, and the column may hold whole numbers."""
    is_whole = pd.api.types.is_integer_dtype(cells) and all(
        t is None or t.lstrip("-").isdecimal() for t in texts
    )
    cells = cells.astype(object)
    cells[places] = [text and int(text) if is_whole else text for text in texts]
    return cells.convert_dtypes() if is_whole else cells.infer_objects()
