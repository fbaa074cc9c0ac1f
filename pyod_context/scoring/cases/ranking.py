"""Cut events into cases, and put those into one table, the most suspicious first."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.scoring.cases.absences import find_absences
from pyod_context.scoring.cases.numbering import numbered
from pyod_context.scoring.cases.wholes import Wholes
from pyod_context.scoring.cases.windows import ALSO, NOTHING, THINGS, Windows
from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.review import Review
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name, Names, resolve
from pyod_context.table.windows import Window, as_given, bounds_of, length_of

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
