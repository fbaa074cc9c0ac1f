"""Work out why each flagged row is odd, and which rows are odd for the same cause.

`findings.py` calls `group_by_cause`. The columns of `explain` are first added up by *topic*: a
column of the table with the signals that speak of it, or an actor's activity, or its pace. A
topic is *odd* in a row if it contributes much of the row's score. Flagged rows are then grouped:

- A value, or a shift in a number, that is odd for many actors is a *shared* cause.
- Any other row joins the rows of its own actor that are odd in the same topic.

A row that would be flagged even without its group's cause is also listed under its next one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from pyod_context.history.signal import OfColumn, Signal
from pyod_context.history.signals.readings import Reading
from pyod_context.review.cases import group_ids
from pyod_context.review.reasons import Review
from pyod_context.tables.columns import UNREADABLE, Category, Datetime, Number, map_distinct
from pyod_context.tables.frames import Name
from pyod_context.updating.likeness import CONFIRMED

_MIN_ODD_NATS = 2.0
"""The least contribution of a topic that is odd, unless it is the row's largest."""

_MIN_SHARE_OF_MAIN = 1 / 3
"""The least share of the main topic's contribution that another needs to be named beside it."""

_MIN_SHARING_ACTORS = 3
"""The fewest actors that make a cause a shared one."""

_MIN_SHIFTED_SHARE = 0.7
"""In a shift, a topic is odd in this share of the affected actors' rows of that period."""

_MIN_SHIFTED_ACTORS = 0.2
"""A shift affects this share of the period's actors, times three if it shows in only a row or two
of each."""

_MIN_SHIFTED_ROWS = 20
"""The fewest odd rows that make a shift."""

_ABSORBED_SHARE = 0.8
"""A shared cause with this share of its rows in a larger one is the same event, as when a
department's code changes with its name."""

_MIN_ACTORS = 16
"""The fewest values that a context column needs to identify actors. The rows of one of three
channels are not related just because they share it."""

_MAX_REFERENCE_ROWS = 5_000
"""The most unflagged rows on which the relation of contributions to scores is measured."""

_KINDS_OF_GAPS = "pace", "silence"
"""The kinds of signal that speak of the gaps between events."""


class Topic(NamedTuple):
    """What some contributions are about: a `column`, or the activity or the pace of an actor."""

    kind: Literal["column", "activity", "pace", "verdicts"]
    column: Name | None


class Group(NamedTuple):
    """Rows that are odd for one cause.

    Attributes
    ----------
    sharing
        Whether many actors share a "value" or a "shift". It is None for one actor's rows.
    rows, scores
        The rows' positions, and their scores without any cause that another group already covers.
    """

    topic: int
    sharing: Literal["value", "shift"] | None
    rows: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Causes:
    """The contributions of a review's flagged rows, by topic. The review's index is positions."""

    review: Review
    threshold: float

    @cached_property
    def flagged(self) -> np.ndarray:
        return np.flatnonzero(self.review.scores > self.threshold)

    @cached_property
    def actor(self) -> Name | None:
        """The first categorical column of the context, if there is one."""
        reviewer = self.review.reviewer
        context = reviewer.description.context
        return next((name for name in context if isinstance(reviewer.schema[name], Category)), None)

    @cached_property
    def times(self) -> np.ndarray | None:
        """Each row's time, from history or else from the first column of datetimes."""
        if self.review.trace:
            return self.review.trace.events.times
        columns = (c for c in self.review.reviewer.schema.columns if isinstance(c, Datetime))
        return next((self.cells(column.name) for column in columns), None)

    @property
    def topics(self) -> list[Topic]:
        return self._by_topic[0]

    @property
    def nats(self) -> np.ndarray:
        """What each topic contributes to each flagged row, as (flagged, topics)."""
        return self._by_topic[1]

    def place(self, rows: np.ndarray | int) -> np.ndarray:
        """Return the index of some flagged rows among all that are flagged."""
        return np.searchsorted(self.flagged, rows)

    def odd_topics(self, row: int) -> list[int]:
        """Return a row's main topic, and then any that come close to it."""
        nats = self.nats[self.place(row)]
        main, *others = np.argsort(-nats, kind="stable").tolist()
        least = max(_MIN_ODD_NATS, nats[main] * _MIN_SHARE_OF_MAIN)
        return [main, *(topic for topic in others if nats[topic] > least)]

    def subject(self, row: int, topic: int) -> int:
        """Return the column of `explain` that best tells why a topic is odd in a row."""
        return int(self._by_topic[2][self.place(row), topic])

    def cells(self, name: Name) -> np.ndarray:
        """Return a column of all rows as numbers. Each category, even a new one, has its own."""
        if name not in self._cells:
            column, cells = self.review.reviewer.schema[name], self.review.frame[name]
            if isinstance(column, Category):
                self._cells[name] = group_ids(map_distinct(cells, column.text_of, object))
            else:
                numbers = column.encode(cells)
                is_time = isinstance(column, Datetime)
                self._cells[name] = np.where(is_time & (numbers == UNREADABLE), np.nan, numbers)
        return self._cells[name]

    def scores_without(self, removed: np.ndarray) -> np.ndarray:
        """Estimate the flagged rows' scores if their contributions were less by `removed`."""
        explained = self._explained[: len(self.flagged)]
        totals = explained.sum(axis=1)
        return (
            self.review.scores[self.flagged]
            + self._score_of(totals - removed)
            - self._score_of(totals)
        )

    @cached_property
    def of_no_topic(self) -> np.ndarray:
        """What the signals that only amplify other causes, such as `streak`, add to each row."""
        trace = self.review.trace
        if not trace:
            return np.zeros(len(self.flagged))
        return trace.take(self.flagged).of_signal("streak")

    def _score_of(self, totals: np.ndarray) -> np.ndarray:
        """Map sums of contributions to scores, by matching their quantiles in this table."""
        known = np.sort(self._explained.sum(axis=1))
        scores = np.sort(self.review.scores[self._explained_rows])
        slope = np.ptp(scores) / np.ptp(known) if np.ptp(known) else 1.0
        return np.interp(totals, known, scores) + (totals - known[0]).clip(max=0) * slope

    @cached_property
    def _cells(self) -> dict[Name, np.ndarray]:
        return {}

    @cached_property
    def _explained_rows(self) -> np.ndarray:
        others = np.flatnonzero(~(self.review.scores > self.threshold))
        return np.append(self.flagged, others[:: len(others) // _MAX_REFERENCE_ROWS + 1])

    @cached_property
    def _explained(self) -> np.ndarray:
        """The columns of `explain` for the flagged rows, and then for a sample of the others."""
        return self.review.take(self._explained_rows).explain().to_numpy()

    @cached_property
    def _by_topic(self) -> tuple[list[Topic], np.ndarray, np.ndarray]:
        """The topics, their contributions, and the `subject` of each in each flagged row."""
        review, n_rows = self.review, len(self.flagged)
        description, trace = review.reviewer.description, review.trace
        explained = self._explained[:n_rows]
        parts: dict[Topic, list[tuple[int, np.ndarray]]] = {}
        for index, entry in enumerate(description.expectations):
            if description.column_weights.get(entry.name, 1):
                parts[Topic("column", entry.name)] = [(index, explained[:, index])]
        past = trace.take(self.flagged).as_past if trace else None
        signals = trace.history.signals if trace else ()
        for index, signal in enumerate(signals, len(description.expectations)):
            nats = explained[:, index]
            if isinstance(signal, Reading) and past:
                worst = signal.worst(past)[1]
                for number, name in enumerate(signal.names):
                    own = index, nats * (worst == number)
                    parts.setdefault(Topic("column", name), []).append(own)
            elif signal.kind != "streak":
                parts.setdefault(_topic_of(signal), []).append((index, nats))
        if CONFIRMED in review.names:
            index = review.names.index(CONFIRMED)
            parts[Topic("verdicts", None)] = [(index, explained[:, index])]

        totals, subjects = [], []
        for of_topic in parts.values():
            indices, nats = (np.array(x) for x in zip(*of_topic, strict=True))
            is_cell = indices[:, None] < len(description.expectations)
            # A cell is easier to check than a signal, so it speaks unless it adds far less.
            # A signal that adds nothing has nothing to say.
            voices = np.where(is_cell, nats / _MIN_SHARE_OF_MAIN, np.where(nats > 0, nats, -np.inf))
            totals.append(np.where(voices.max(axis=0) > -np.inf, nats.sum(axis=0), -np.inf))
            subjects.append(indices[voices.argmax(axis=0)])
        return [*parts], np.transpose(totals), np.transpose(subjects)


def _topic_of(signal: Signal) -> Topic:
    if isinstance(signal, OfColumn):
        return Topic("column", signal.column)
    if signal.kind in ("first", "repeat"):
        return Topic("column", signal.track.value)
    if signal.kind == "newcomer":
        return Topic("column", signal.track.actor)
    return Topic("pace" if signal.kind in _KINDS_OF_GAPS else "activity", signal.track.actor)


def group_by_cause(causes: Causes) -> list[Group]:
    """Return the groups of flagged rows. Each row is in one, and a few are in a second."""
    flagged, nats = causes.flagged, causes.nats.copy()
    scores = causes.review.scores[flagged]
    is_odd = (nats > _MIN_ODD_NATS) | (nats == nats.max(axis=1, keepdims=True))

    groups = []
    is_grouped = np.zeros(len(flagged), bool)
    removed = causes.of_no_topic.copy()
    for topic, sharing, members in sorted(_shared_causes(causes, is_odd), key=lambda c: -len(c[2])):
        if is_grouped[members].mean() < _ABSORBED_SHARE:
            groups.append(Group(topic, sharing, flagged[members], scores[members]))
        else:  # A larger cause has most of these rows. The others are left to their actors.
            members = members[is_grouped[members]]
        is_grouped[members] = True
        removed[members] += nats[members, topic]
        nats[members, topic] = -np.inf

    # A row with a shared cause goes on only if the rest of it is odd too.
    scores = np.where(is_grouped, causes.scores_without(removed), scores)
    is_left = ~is_grouped | _is_still_odd(causes, nats, scores)
    own = _groups_by_actor(causes, np.flatnonzero(is_left), nats.argmax(axis=1), scores)

    # In one actor's group, a row stands out if it is odd in a topic that the oddest row is not.
    stands_out = np.zeros(len(flagged), bool)
    for group in own:
        members = causes.place(group.rows)
        if len(members) > 1:
            covered = [group.topic, *causes.odd_topics(group.rows[group.scores.argmax()])]
            for topic in {*covered}:
                removed[members] += nats[members, topic].clip(0)
                nats[members, topic] = -np.inf
            stands_out[members] = True
    scores = causes.scores_without(removed)
    is_left = stands_out & _is_still_odd(causes, nats, scores)
    return groups + own + _groups_by_actor(causes, np.flatnonzero(is_left), nats.argmax(1), scores)


def _is_still_odd(causes: Causes, nats: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return (scores > causes.threshold) & (nats.max(axis=1) > 2 * _MIN_ODD_NATS)


def _shared_causes(
    causes: Causes, is_odd: np.ndarray
) -> list[tuple[int, Literal["value", "shift"], np.ndarray]]:
    """Return each cause that many actors share: its topic, its kind, and its flagged rows."""
    flagged = causes.flagged
    # Without a context, each row is its own actor.
    actors = (
        np.arange(len(causes.review.frame)) if causes.actor is None else causes.cells(causes.actor)
    )
    found: list[tuple[int, Literal["value", "shift"], np.ndarray]] = []
    for number, topic in enumerate(causes.topics):
        members = np.flatnonzero(is_odd[:, number])
        is_cell = topic.kind == "column" and topic.column in causes.review.reviewer.schema.sources
        if is_cell and len(members):
            assert topic.column is not None
            values = group_ids(causes.cells(topic.column))
            odd = pd.DataFrame(
                {"value": values[flagged[members]], "actor": actors[flagged[members]]}
            )
            by_value = odd.groupby("value")["actor"]
            # A value that is usual for most of its actors is no cause that they share.
            is_mostly_odd = by_value.size() >= np.bincount(values)[by_value.size().index] / 2
            is_shared = is_mostly_odd & (by_value.nunique() >= _MIN_SHARING_ACTORS)
            indices = by_value.indices
            found += [(number, "value", members[indices[v]]) for v in is_shared.index[is_shared]]
            members = members[~odd["value"].map(is_shared).to_numpy(bool)]
        members = _shifted(causes, members, causes.nats[:, number], actors)
        found += [(number, "shift", members)] if len(members) else []
    return found


def _shifted(
    causes: Causes, members: np.ndarray, nats: np.ndarray, actors: np.ndarray
) -> np.ndarray:
    """Return those of a topic's odd rows that are one shift, or none if they are too sparse.

    `actors` has the actor of every row. A row that is far odder than the rest is no part of a
    shift.
    """
    if len(members) < _MIN_SHIFTED_ROWS:
        return members[:0]
    rows = pd.DataFrame(
        {"actor": actors, "is_odd": np.isin(range(len(actors)), causes.flagged[members])}
    )
    if causes.times is not None:
        times = pd.Series(causes.times)
        rows = rows[times.between(*times[rows["is_odd"]].quantile([0.1, 0.9]))]
    by_actor = rows.groupby("actor")["is_odd"].agg(["sum", "size"])
    affected = by_actor[by_actor["sum"] > 0]
    least_actors = _MIN_SHIFTED_ACTORS * (1 if affected["sum"].mean() >= 3 else 3) * len(by_actor)
    is_dense = affected["sum"].sum() >= _MIN_SHIFTED_SHARE * affected["size"].sum()
    if not (is_dense and len(affected) >= max(least_actors, _MIN_SHARING_ACTORS)):
        return members[:0]
    low, high = np.quantile(nats[members], [0.25, 0.75])
    return members[nats[members] <= high + 3 * max(high - low, _MIN_ODD_NATS)]


def _groups_by_actor(
    causes: Causes, members: np.ndarray, topics: np.ndarray, scores: np.ndarray
) -> list[Group]:
    """Group some flagged rows by their entry in `topics` and by their actor.

    Rows that are barely flagged are kept apart from an actor's far odder ones, and high numbers
    from low ones.
    """
    groups = []
    for topic in np.unique(topics[members]).tolist():
        of_topic = members[topics[members] == topic]
        rows = causes.flagged[of_topic]
        keys = _related(causes, causes.topics[topic], rows)
        if causes.topics[topic].kind == "column":
            excess = pd.Series(scores[of_topic] - causes.threshold)
            bar = (excess.groupby(keys).transform("max") / 4).clip(upper=_MIN_ODD_NATS)
            keys = group_ids(keys, _sides(causes, causes.topics[topic].column, rows), excess < bar)
        for indices in pd.Series(keys).groupby(keys).indices.values():
            groups.append(Group(topic, None, rows[indices], scores[of_topic[indices]]))
    return groups


def _related(causes: Causes, topic: Topic, rows: np.ndarray) -> np.ndarray:
    """Return an id for each of a topic's odd rows, equal for those that belong together."""
    trace = causes.review.trace
    if trace and topic.kind in ("activity", "pace"):
        actors = 0 * rows if topic.column is None else causes.cells(topic.column)[rows]
        fading = trace.history.fading
        # A burst may come in waves, but two that are weeks apart are two findings.
        longest_gap = np.sqrt(
            fading.streak_span * fading.spans[0 if topic.kind == "activity" else -1]
        )
        return _episodes(actors, trace.events.times[rows], longest_gap)
    actors = 0 * rows if causes.actor is None else causes.cells(causes.actor)[rows]
    schema = causes.review.reviewer.schema
    actor_column = None if causes.actor is None else schema[causes.actor]
    if isinstance(actor_column, Category) and actor_column.size > _MIN_ACTORS:
        return actors
    if topic.column in schema.sources and isinstance(schema[topic.column], Category):
        return group_ids(actors, causes.cells(topic.column)[rows])
    if trace:
        return _episodes(actors, trace.events.times[rows], trace.history.fading.streak_span)
    return rows


def _sides(causes: Causes, name: Name | None, rows: np.ndarray) -> np.ndarray:
    """Return 0 for a number below its actor's median, NaN for none, and 1 or 2 for a high one.

    It is 2 if the actor has another that is over a hundred times as large, and should stand alone.
    """
    schema = causes.review.reviewer.schema
    if name is None or name not in schema.sources or type(schema[name]) is not Number:
        return np.zeros(len(rows))
    numbers = pd.Series(causes.cells(name)).replace(UNREADABLE, np.nan)
    actors = np.zeros(len(numbers)) if causes.actor is None else causes.cells(causes.actor)
    # An actor whose rows are all flagged has no usual level here, and they stay together.
    usual = numbers.where(~numbers.index.isin(causes.flagged)).groupby(actors).transform("median")
    odd = numbers[rows]
    is_dwarfed = odd.abs() * 100 < odd.groupby(actors[rows]).transform("max")
    return np.where(odd.isna(), np.nan, np.where(odd < usual[rows], 0, 1 + is_dwarfed))


def _episodes(actors: np.ndarray, times: np.ndarray, longest_gap: float) -> np.ndarray:
    """Return an id for each run of one actor's events without a longer gap than this."""
    order = np.lexsort([times, actors])
    goes_on = (np.diff(actors[order]) == 0) & (np.diff(times[order]) <= longest_gap)
    return np.append(0, np.cumsum(~goes_on))[np.argsort(order)]
