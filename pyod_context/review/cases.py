"""Number the distinct rows of some columns.

Tell one kind of oddness from another, so that a loud one hides no quiet one.

Whether an event is more like other actors' than like its own actor's: the mark of an impostor.

A value that is rare everywhere says little about who is at work. One that others use every day and
this actor never does says much, and one of the actor's own favourites says the opposite.

Score the events of each case together.

Rows that differ only in their time are *alike*, and count once. In nats of `TailScale`, each is
some way above a bar by its own cells, and history lifts it further. The lift is much the same
evidence for all, so n of them count as √n:

    odd = log(1 + Σ own + the greatest lift · √n)
    score = √(odd² + foreignness²)
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from pyod_context.history.history import History, Trace
from pyod_context.history.signal import ADDING_SHARE
from pyod_context.history.tracks import NOBODY, Events
from pyod_context.model.counts import shrinkage
from pyod_context.review.reasons import Review, highest
from pyod_context.tables.frames import Name
from pyod_context.tables.values import as_text


def numbered(*columns: object) -> np.ndarray:
    """From 0, in the order that they come. Gaps are equal."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby([*table], sort=False, dropna=False, observed=True).ngroup().to_numpy(int)


_ROWS_OF_A_KIND = 3
"""Enough to see what the rows share."""

_ODD_CELL = 2.0
"""A cell that contributes more is odd. A typical one contributes 0. A cell must also have
a third of what the row's oddest does."""

_SHARED = 3
"""An odd value tells a kind if so many rows have it. A scan's thousand new pages are one kind."""


def kinds_of_oddness(review: Review) -> np.ndarray:
    """A number for each row, equal where the same cells are odd in the same way.

    A signal of the event itself, such as its order, counts as a cell. Rows without an odd cell go
    by the signal that adds most.
    """
    own, explained = review.reviewer.description.expectations, review.explain().to_numpy()
    cells, marks = explained[:, : len(own)], []
    is_odd = cells > np.maximum(cells.max(axis=1, keepdims=True) / 3, _ODD_CELL)
    for entry, odd in zip(own, is_odd.T, strict=True):
        values = numbered(review.frame[entry.name].array)
        is_shared = np.bincount(values, odd)[values] >= _SHARED
        marks.append(np.select([~odd, ~is_shared], [-2, -1], values))
    if review.trace:
        marks += [*(review.trace.nats[:, review.trace.history.is_fresh] > _ODD_CELL).T]
    return numbered(*marks, np.where(is_odd.any(axis=1), -1, explained.argmax(axis=1)))


def varied(review: Review, threshold: float, top: int) -> np.ndarray:
    """The places of the `top` rows, the highest first.

    Each actor and kind of flagged event gets one place, then a second and a third. Any room that
    is left goes by score.
    """
    scores = review.scores
    if not review.trace:
        return highest(scores, top)
    order = highest(scores, len(scores))
    flagged = order[: np.count_nonzero(scores > threshold)]
    actors = review.trace.history.keys(review.trace.events.take(flagged), is_replay=False)[0]
    kinds = pd.Series(numbered(actors, kinds_of_oddness(review.take(flagged))))
    turns = np.full(len(order), _ROWS_OF_A_KIND)
    turns[: len(flagged)] = kinds.groupby(kinds).cumcount().clip(upper=_ROWS_OF_A_KIND)
    return order[np.sort(np.argsort(turns, kind="stable")[:top])]


def foreignness(history: History, events: Events, actors: Collection[Name]) -> np.ndarray:
    """log (1 + expected) / (1 + found) for each event and track; 0 but for the `actors`' pairs.

    Both count the actor's training events with this value: as many as it would have had at the
    other actors' rate, and as many as it had.
    """
    found = history.n_learned(events)
    result = np.zeros(found.shape)
    for place, track in enumerate(history.tracks):
        if track.value is not None and track.actor in actors and history.value_rows[place].any():
            values, rows = events.ids[:, history.places[place][1]], history.value_rows[place]
            anywhere = rows[np.where(values < len(rows), values, NOBODY)]
            own, n_own = found[place], found[[t.actor for t in history.tracks].index(track.actor)]
            rate = (anywhere - own) / np.maximum(rows.sum() - n_own, 1)
            result[place] = track.weight * np.log((1 + rate * n_own) / (1 + own))
    return result.T


NOTHING, ALSO = "nothing unusual", ". Also "

_LEAST_BAR = 2.3
"""In nats: one normal row in twenty is higher. Among n rows the highest is about log n by chance,
so from ten on that is the bar, and a thousand ordinary rows add up to nothing."""

_FOREIGN_WEIGHT = 2.0
"""A window of values that are all e times commoner for others counts as much as one wild row."""

_PRIOR_ROWS = 20
"""A few rows may well all be someone else's by chance."""

THINGS = 3
"""A reason names up to so many."""


class Windows:
    """`cases` and `alike` number each row's case, and its set of alike rows.

    Attributes
    ----------
    tally
        For each case: its `score`, its `n_rows`, and its `worst` row.
    """

    def __init__(
        self,
        review: Review,
        trace: Trace,
        context: Sequence[Name],
        cases: np.ndarray,
        alike: np.ndarray,
    ) -> None:
        self._review, self._trace, self._context = review, trace, context
        history, scale, n_rows = trace.history, trace.history.scale, np.bincount(cases)
        # A fresh signal adds something to a tenth of normal events, so log(n / 10) to one of n.
        fresh = trace.nats[:, history.is_fresh]
        beyond_chance = (
            (fresh - np.log(n_rows * ADDING_SHARE).clip(0)[cases, None]).clip(0).sum(axis=1)
        )
        nats = scale.nats(review.scores) - fresh.sum(axis=1) + beyond_chance
        worst = pd.Series(nats).groupby(alike).idxmax().to_numpy(int)
        case, some = cases[worst], trace.events.take(worst)
        bar = np.maximum(np.log(np.bincount(case)), _LEAST_BAR)[case]
        excess, own = (
            nats[worst] - bar,
            (scale.nats(some.alone) + beyond_chance[worst] - bar).clip(0),
        )
        foreign = foreignness(history, some, context).sum(axis=1)
        rows = {
            "case": case,
            "excess": excess,
            "own": own,
            "lift": excess.clip(0) - own,
            "foreign": foreign,
        }
        self._rows = pd.DataFrame(rows, worst)
        by_case, n_odd = self._rows.groupby("case"), np.bincount(case, excess > 0).astype(int)
        odd = np.log1p(np.bincount(case, own) + by_case["lift"].max() * np.sqrt(n_odd))
        trust = shrinkage(n_rows, _PRIOR_ROWS)
        foreign = _FOREIGN_WEIGHT * trust * by_case["foreign"].mean().clip(lower=0)
        self.tally = pd.DataFrame(
            {
                # With no row above the bar, the nearest to it keeps ordinary cases in order.
                "score": np.hypot(odd, foreign) + by_case["excess"].max().clip(upper=0),
                "n_rows": n_rows,
                "n_odd": n_odd,
                "is_foreign": foreign > odd,
                "worst": by_case["excess"].idxmax().astype(int),
            }
        )

    def reasons(self, cases: pd.Index) -> pd.Series:
        tally, reasons = self.tally.loc[cases], pd.Series(NOTHING, cases, object)
        rows = self._rows[self._rows["case"].isin(cases)]
        reasons.update(self._odd_things(rows[rows["excess"] > 0]))
        is_foreign = tally["is_foreign"] & (tally["score"] > 0)
        reasons.update(self._foreign_values(rows[rows["case"].isin(cases[is_foreign])]))
        return reasons

    def _odd_things(self, rows: pd.DataFrame) -> pd.Series:
        """The worst row's reasons, and then those of the oddest rows of other kinds."""
        rows = rows.assign(kind=kinds_of_oddness(self._review.take(rows.index.to_numpy())))
        is_worst = rows.index.isin(self.tally["worst"])
        ranked = rows.assign(is_worst=is_worst).sort_values(
            ["is_worst", "own", "excess"], ascending=False
        )
        shown = ranked.drop_duplicates(["case", "kind"]).groupby("case").head(THINGS)
        found: dict[int, list[dict[object, str]]] = {}
        for case, phrases in zip(
            shown["case"], self._review.take(shown.index.to_numpy()).things(THINGS), strict=True
        ):
            found.setdefault(case, []).append(phrases)
        n_odd = self.tally["n_odd"]
        return pd.Series(
            {case: _joined(own, n_odd[case]) for case, own in found.items()}, dtype=object
        )

    def _foreign_values(self, rows: pd.DataFrame) -> pd.Series:
        history, most = self._trace.history, rows.groupby("case")["foreign"].idxmax().astype(int)
        places = foreignness(history, self._trace.events.take(most.to_numpy()), self._context)
        reasons = [
            f"the events are more like those of another {track.actor}, "
            f"such as {track.value} {as_text(self._review.frame[track.value].iat[row])}"
            for row, track in zip(
                most, (history.tracks[p] for p in places.argmax(axis=1)), strict=True
            )
        ]
        return pd.Series(reasons, most.index, object)


def _joined(rows: list[dict[object, str]], n_odd: int) -> str:
    """A new thing from each row that has one, and then more from the first rows."""
    told = dict[object, str]()
    for things in rows * THINGS:
        told |= dict([item for item in things.items() if item[0] not in told][:1])
    return ALSO.join(
        [*told.values()][:THINGS]
    ) + f" (the worst of {n_odd:,} distinct odd events)" * int(n_odd > 1)
