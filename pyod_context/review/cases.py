"""Score and explain cases. A case is the events of one context in one window of time.

`ranking.find_cases` assigns events to cases and hands them to `WindowScores`. The `score` command
uses `diverse_top_rows` to pick its top rows.

Rows of a case that differ only in their time are duplicates, and only the highest counts. Scores
are measured in nats, on history's `TailScale`. A distinct row is *odd* if it exceeds the case's
*bar*, max(log(distinct rows), 2.3). Its excess has two parts:

- *direct*: what its own cells and the signals of the event itself (first times, order, repeats,
  forecasts) put above the bar. Each such signal is first reduced by the log(rows / 10)
  that chance gives it.
- *lift*: the rest, from lasting signals such as a high rate. This is much the same evidence for
  every row, so n odd rows count as √n.

A case also rises if its values are more typical of other actors than of its own, which is how an
impostor shows:

    odd     = log(1 + Σ direct + max(lift) √n)
    foreign = 2 max(mean `foreignness` of the distinct rows, 0) rows / (rows + 20)
    score   = √(odd² + foreign²), less how far the highest row is below the bar
"""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from pyod_context.history.history import History, Trace
from pyod_context.history.signal import ADDING_SHARE
from pyod_context.history.tracks import NOBODY, Events
from pyod_context.model.counts import shrinkage
from pyod_context.review.reasons import Review, highest
from pyod_context.tables.frames import Name
from pyod_context.tables.values import as_text

NOTHING_UNUSUAL = "nothing unusual"
"""The reason of a case in which nothing stood out."""

REASON_SEPARATOR = ". Also "

MAX_REASONS = 3
"""A case's reason joins up to this many phrases."""

_MIN_BAR = 2.3
"""The least score, in nats above the median, that a row must exceed to be odd in its case. One
normal row in twenty is higher. The highest of n rows is about log n by chance, so from ten rows on
that is the limit, and many ordinary rows add up to nothing."""

_FOREIGN_WEIGHT = 2.0
"""The weight of `foreignness` in a case's score. A case whose values are all e times commoner for
other actors counts like one extreme row."""

_PRIOR_ROWS = 20
"""A case of n rows has its `foreignness` multiplied by n / (n + this), since a few rows may all
look like another actor's by chance."""

_MIN_ODD_CONTRIBUTION = 2.0
"""A cell is odd if it contributes more than this, and over a third of what the row's oddest cell
does. A typical cell contributes 0."""

_MIN_SHARED_ROWS = 3
"""The fewest rows that must share an odd value for `kinds_of_oddness` to give it its own kind.
Rarer values of a column are pooled, so a scan's thousand new pages are one kind."""

_MAX_ROWS_PER_KIND = 3
"""How many rows of a kind `diverse_top_rows` favours: enough to see what they share."""


class WindowScores:
    """The scores and reasons of cases, by the formulas in the module's docstring.

    `cases` and `duplicates` give each row the id of its case, and that of its set of duplicates.

    Attributes
    ----------
    tally
        For each case: its `score`, `n_rows`, `n_odd` distinct odd rows, the index of its `worst`
        row, and `is_foreign`, whether foreignness is the larger part of the score.
    """

    def __init__(
        self,
        review: Review,
        trace: Trace,
        context: Sequence[Name],
        cases: np.ndarray,
        duplicates: np.ndarray,
    ) -> None:
        self._review, self._trace, self._context = review, trace, context
        history, scale = trace.history, trace.history.scale
        n_rows = np.bincount(cases)
        # A signal of the event itself adds something to a tenth of normal events, so by chance it
        # adds log(n / 10) to one of n.
        event_nats = trace.nats[:, history.is_independent]
        by_chance = np.log(n_rows * ADDING_SHARE).clip(0)[cases, None]
        beyond_chance = (event_nats - by_chance).clip(0).sum(axis=1)
        nats = scale.nats(review.scores) - event_nats.sum(axis=1) + beyond_chance

        distinct = pd.Series(nats).groupby(duplicates).idxmax().to_numpy(int)
        case = cases[distinct]
        events = trace.events.take(distinct)
        bar = np.maximum(np.log(np.bincount(case)), _MIN_BAR)[case]
        excess = nats[distinct] - bar
        direct = (scale.nats(events.row_scores) + beyond_chance[distinct] - bar).clip(0)
        rows = {
            "case": case,
            "excess": excess,
            "direct": direct,
            "lift": excess.clip(0) - direct,
            "foreign": foreignness(history, events, context).sum(axis=1),
        }
        self._rows = pd.DataFrame(rows, distinct)

        by_case = self._rows.groupby("case")
        n_odd = np.bincount(case, excess > 0).astype(int)
        odd = np.log1p(np.bincount(case, direct) + by_case["lift"].max() * np.sqrt(n_odd))
        trust = shrinkage(n_rows, _PRIOR_ROWS)
        foreign = _FOREIGN_WEIGHT * trust * by_case["foreign"].mean().clip(lower=0)
        self.tally = pd.DataFrame(
            {
                # Cases with no row above the bar are ranked by how near their highest comes.
                "score": np.hypot(odd, foreign) + by_case["excess"].max().clip(upper=0),
                "n_rows": n_rows,
                "n_odd": n_odd,
                "is_foreign": foreign > odd,
                "worst": by_case["excess"].idxmax().astype(int),
            }
        )

    def reasons(self, cases: pd.Index) -> pd.Series:
        """Return the reason of each of these cases, indexed by case."""
        tally = self.tally.loc[cases]
        reasons = pd.Series(NOTHING_UNUSUAL, cases, object)
        rows = self._rows[self._rows["case"].isin(cases)]
        reasons.update(self._odd_row_reasons(rows[rows["excess"] > 0]))
        is_foreign = tally["is_foreign"] & (tally["score"] > 0)
        reasons.update(self._foreign_reasons(rows[rows["case"].isin(cases[is_foreign])]))
        return reasons

    def _odd_row_reasons(self, rows: pd.DataFrame) -> pd.Series:
        """Explain each case by its worst row, and then by the oddest rows of other kinds."""
        rows = rows.assign(kind=kinds_of_oddness(self._review.take(rows.index.to_numpy())))
        is_worst = rows.index.isin(self.tally["worst"])
        ranked = rows.assign(is_worst=is_worst).sort_values(
            ["is_worst", "direct", "excess"], ascending=False
        )
        shown = ranked.drop_duplicates(["case", "kind"]).groupby("case").head(MAX_REASONS)
        by_case: dict[int, list[dict[object, str]]] = {}
        row_reasons = self._review.take(shown.index.to_numpy()).reasons_by_subject(MAX_REASONS)
        for case, phrases in zip(shown["case"].tolist(), row_reasons, strict=True):
            by_case.setdefault(case, []).append(phrases)
        n_odd = self.tally["n_odd"].to_dict()
        return pd.Series(
            {case: _join_reasons(reasons, n_odd[case]) for case, reasons in by_case.items()},
            dtype=object,
        )

    def _foreign_reasons(self, rows: pd.DataFrame) -> pd.Series:
        """Explain each case by its value that is most typical of other actors."""
        history = self._trace.history
        most_foreign = rows.groupby("case")["foreign"].idxmax().astype(int)
        events = self._trace.events.take(most_foreign.to_numpy())
        by_track = foreignness(history, events, self._context)
        tracks = (history.tracks[index] for index in by_track.argmax(axis=1))
        reasons = [
            f"the events are more like those of another {track.actor}, "
            f"such as {track.value} {as_text(self._review.frame[track.value].iat[row])}"
            for row, track in zip(most_foreign, tracks, strict=True)
        ]
        return pd.Series(reasons, most_foreign.index, object)


def _join_reasons(rows: list[dict[object, str]], n_odd: int) -> str:
    """Join the rows' phrases into one reason. Each row in turn adds one on a new subject."""
    chosen: dict[object, str] = {}
    row_of: dict[object, int] = {}
    for number, phrases in [*enumerate(rows)] * MAX_REASONS:
        for subject, phrase in phrases.items():
            if subject not in chosen:
                chosen[subject], row_of[subject] = phrase, number
                break
    # Each row's phrases stay together, so that no reader takes two rows for one.
    subjects = sorted([*chosen][:MAX_REASONS], key=row_of.__getitem__)
    texts = [chosen[subjects[0]]] if subjects else []
    for before, subject in pairwise(subjects):
        texts.append("in another event, " * (row_of[before] != row_of[subject]) + chosen[subject])
    reason = REASON_SEPARATOR.join(texts)
    if n_odd > 1:
        reason += f" (the worst of {n_odd:,} distinct odd events)"
    return reason


def foreignness(history: History, events: Events, actors: Collection[Name]) -> np.ndarray:
    """Return how much more typical of other actors each event's values are: (events, tracks).

    It is log((1 + expected) / (1 + found)), times the track's weight. `found` counts the actor's
    training events with this value, and `expected` is the count at the other actors' rate. Tracks
    that do not pair one of the `actors` columns with a value get 0.

    A value that is rare everywhere says little about who is at work. One that others use every day
    and this actor never does says much, and one of the actor's favourites says the opposite.
    """
    counts = history.n_learned(events)
    track_actors = [track.actor for track in history.tracks]
    result = np.zeros(counts.shape)
    for index, track in enumerate(history.tracks):
        if track.value is not None and track.actor in actors and history.value_rows[index].any():
            values = events.ids[:, history.layout.places[index][1]]
            value_counts = history.value_rows[index]
            n_value = value_counts[np.where(values < len(value_counts), values, NOBODY)]
            n_actor = counts[track_actors.index(track.actor)]
            found = counts[index]
            others_rate = (n_value - found) / np.maximum(value_counts.sum() - n_actor, 1)
            result[index] = track.weight * np.log((1 + others_rate * n_actor) / (1 + found))
    return result.T


def kinds_of_oddness(review: Review) -> np.ndarray:
    """Return an id for each row, equal for rows whose same cells are odd in the same way.

    A signal of the event itself, such as its order, counts as a cell. Rows without an odd cell are
    grouped by their largest contribution. Showing one row of each kind keeps a loud kind from
    hiding a quiet one.
    """
    expectations = review.reviewer.description.expectations
    explained = review.explain().to_numpy()
    cells = explained[:, : len(expectations)]
    keys = []
    is_odd = cells > np.maximum(cells.max(axis=1, keepdims=True) / 3, _MIN_ODD_CONTRIBUTION)
    for entry, odd in zip(expectations, is_odd.T, strict=True):
        values = group_ids(review.frame[entry.name].array)
        is_shared = np.bincount(values, odd)[values] >= _MIN_SHARED_ROWS
        # -2 stands for any ordinary value, and -1 for any odd value that few rows have.
        keys.append(np.select([~odd, ~is_shared], [-2, -1], values))
    if review.trace:
        keys += [
            *(review.trace.nats[:, review.trace.history.is_independent] > _MIN_ODD_CONTRIBUTION).T
        ]
    return group_ids(*keys, np.where(is_odd.any(axis=1), -1, explained.argmax(axis=1)))


def diverse_top_rows(review: Review, threshold: float, top: int) -> np.ndarray:
    """Return the indices of `top` rows that cover many kinds of anomaly, the highest score first.

    Each pair of an actor and a kind of flagged event gets one row, then a second and a third. Any
    room that is left goes by score, as do all rows of a model without `time=`.
    """
    scores = review.scores
    if not review.trace:
        return highest(scores, top)
    order = highest(scores, len(scores))
    flagged = order[: np.count_nonzero(scores > threshold)]
    actors = review.trace.history.keys(review.trace.events.take(flagged), is_replay=False)[0]
    kinds = pd.Series(group_ids(actors, kinds_of_oddness(review.take(flagged))))
    rounds = np.full(len(order), _MAX_ROWS_PER_KIND)
    rounds[: len(flagged)] = kinds.groupby(kinds).cumcount().clip(upper=_MAX_ROWS_PER_KIND)
    return order[np.sort(np.argsort(rounds, kind="stable")[:top])]


def group_ids(*columns: object) -> np.ndarray:
    """Number the distinct rows of some columns from 0, by first appearance. NaNs are equal."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby([*table], sort=False, dropna=False, observed=True).ngroup().to_numpy(int)
