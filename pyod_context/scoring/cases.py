"""Cases: the events of one context in one window, ranked for an analyst.

Rows that differ only in their time are one *kind*, and count once. In nats of `TailScale`, each
kind is some way above a bar by its own cells, and history lifts it further. The lift is much the
same evidence for all kinds, so n of them count as √n:

    odd = log(1 + Σ own + the greatest lift · √n)
    score = √(odd² + foreignness²)
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.scoring.history.foreignness import foreignness
from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.review import Review
from pyod_context.scoring.statistics.counts import shrinkage
from pyod_context.table.frames import Name, Names, resolve
from pyod_context.table.values import as_text
from pyod_context.table.windows import Window, as_given, bounds_of, length_of

_LEAST_BAR = 2.3
"""In nats: one normal row in twenty is higher. Among n kinds the highest is about log n by chance,
so from ten on that is the bar, and a thousand ordinary rows add up to nothing."""

_FOREIGN_WEIGHT = 2.0
"""A window of values that are all e times commoner for others counts as much as one wild row."""

_PRIOR_ROWS = 20
"""A few rows may well all be someone else's by chance."""

_FIGURES = ("start", "end", "n_rows", "score", "reason")


class Cases(NamedTuple):
    """The `table` that users get, `by` some columns and windows of this `length`.

    For each row: its case's rank, a number for its context, and the start of its window.
    """

    table: pd.DataFrame
    by: tuple[Name, ...]
    members: np.ndarray
    contexts: np.ndarray
    starts: np.ndarray
    length: float


def find_cases(
    review: Review, window: Window | None, by: Names = None, top: int | None = None
) -> Cases:
    """The highest score first. Only the `top` cases are put into words, and into the table."""
    if not review.trace:
        raise ValueError("Cases are windows of time, and this model has none. Fit it with time=.")
    history, events, frame = review.trace.history, review.trace.events, review.frame
    timeline, names = history.timeline, review.reviewer.schema.names
    context = review.reviewer.description.context if by is None else resolve(by, names, "by")
    for name in context:
        if name == timeline.name or name not in frame:
            raise ValueError(f"by: column {name!r} is the time, ignored or left out.")
    length = history.fading.streak_span if window is None else length_of(window, timeline)
    starts, ends = bounds_of(events.times, length, timeline)
    # A followed column goes by its ids, under which 7 and "7" are one actor.
    columns = {name: frame[name].array for name in frame.columns if name != timeline.name}
    columns |= dict(zip(history.followed, events.ids.T[1:], strict=True))
    contexts = _numbered(events.ids[:, 0], *(columns[name] for name in context))
    cases = _numbered(contexts, starts)
    tally = _tally(review, review.trace, context, cases, _numbered(cases, *columns.values()))

    tally["start"] = starts[tally["worst"]]
    tally = tally.sort_values(["score", "start"], ascending=[False, True], kind="stable")
    members, tally = np.argsort(tally.index.to_numpy())[cases], tally[:top]
    figures = [
        as_given(starts[tally["worst"]], timeline),
        as_given(ends[tally["worst"]], timeline),
        tally["n_rows"].to_numpy(),
        tally["score"].to_numpy(),
        _reasons(review, review.trace, context, tally),
    ]
    named = {
        f"{name} (context)" if name in _FIGURES else name: frame[name].array[tally["worst"]]
        for name in context
    }
    table = pd.DataFrame(named | dict(zip(_FIGURES, figures, strict=True)))
    return Cases(table, context, members, contexts, starts, length)


def _tally(
    review: Review, trace: Trace, context: Sequence[Name], cases: np.ndarray, kinds: np.ndarray
) -> pd.DataFrame:
    """For each case: its score, the two parts of that, and the row that shows each best."""
    history, events, scale = trace.history, trace.events, trace.history.scale
    worst = pd.Series(review.scores).groupby(kinds).idxmax().to_numpy(int)
    case, some = cases[worst], events.take(worst)
    bar = np.maximum(np.log(np.bincount(case)), _LEAST_BAR)[case]
    excess, own = scale.nats(review.scores[worst]) - bar, (scale.nats(some.alone) - bar).clip(0)
    foreign = foreignness(history, some, context).sum(axis=1)
    by_kind = {"excess": excess, "lift": excess.clip(0) - own, "foreign": foreign}
    by_case = pd.DataFrame(by_kind, worst).groupby(case)
    n_rows, n_odd = np.bincount(cases), np.bincount(case, excess > 0).astype(int)
    odd = np.log1p(np.bincount(case, own) + by_case["lift"].max() * np.sqrt(n_odd))
    trust = shrinkage(n_rows, _PRIOR_ROWS)
    foreign = _FOREIGN_WEIGHT * trust * by_case["foreign"].mean().clip(lower=0)
    return pd.DataFrame(
        {
            # With no row above the bar, the nearest to it keeps ordinary cases in order.
            "score": np.hypot(odd, foreign) + by_case["excess"].max().clip(upper=0),
            "n_rows": n_rows,
            "n_odd": n_odd,
            "is_foreign": foreign > odd,
            "worst": by_case["excess"].idxmax().astype(int),
            "most_foreign": by_case["foreign"].idxmax().astype(int),
        }
    )


def _reasons(
    review: Review, trace: Trace, context: Sequence[Name], tally: pd.DataFrame
) -> list[str]:
    history, events = trace.history, trace.events
    reasons = np.full(len(tally), "nothing unusual", object)
    is_odd, is_foreign = (tally["n_odd"] > 0).to_numpy(), tally["is_foreign"].to_numpy()
    odd = tally[is_odd]
    reasons[is_odd] = [
        ". Also ".join(phrases) + (f" (the worst of {n:,} distinct odd events)" if n > 1 else "")
        for phrases, n in zip(
            review.take(odd["worst"].to_numpy()).phrases(2), odd["n_odd"], strict=True
        )
    ]
    is_foreign = is_foreign & (tally["score"] > 0).to_numpy()
    rows = tally["most_foreign"].to_numpy()[is_foreign]
    places = foreignness(history, events.take(rows), context).argmax(axis=1)
    reasons[is_foreign] = [
        f"the events are more like those of another {track.actor}, "
        f"such as {track.value} {as_text(review.frame[track.value].iat[row])}"
        for row, track in zip(rows, (history.tracks[place] for place in places), strict=True)
    ]
    return reasons.tolist()


def _numbered(*columns: object) -> np.ndarray:
    """A number from 0 for each distinct row of some columns. Gaps are equal."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby([*table], sort=False, dropna=False, observed=True).ngroup().to_numpy(int)
