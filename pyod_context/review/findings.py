"""Rank the groups of odd rows as a review queue, and say in a sentence or two what each one is.

`find_findings` serves the `findings` methods, the report and the `audit` command. `causes.py` makes
the groups. A finding's score is that of its oddest row. With an impact column, findings are ranked
by the money at risk instead:

    priority = Σ |amount| × P(anomaly),  where logit P = score - threshold - 4

A reason states only what the finding's own rows show. Where it has two sentences, both are about
the same rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.review.causes import Causes, Group, group_by_cause
from pyod_context.review.expectations import WITHIN
from pyod_context.review.reasons import Review
from pyod_context.tables.columns import UNREADABLE, UNSEEN, Category, Datetime, Number
from pyod_context.tables.frames import Name, Table, as_frame, names_of, suggest_name
from pyod_context.tables.phrases import show, show_group, show_name

_EVEN_ODDS = 4.0
"""How far above the threshold a row must score to be as likely an anomaly as not. Most flagged rows
are merely rare."""

_MAX_NAMED_VALUES = 2
"""The most values that a reason names. It counts the others."""

_MIDNIGHT = "00:00 to 01:00 "
"""The usual hours of a column of plain dates, which a reason leaves out."""

_MAX_TEXT_LENGTH = 60
"""The most characters of one value that a reason quotes."""


class Finding(NamedTuple):
    """A group of rows, the most important first, with its score, its reason and any impact."""

    group: Group
    score: float
    impact: float
    reason: str


@dataclass(frozen=True)
class Findings:
    """The ranked findings of a table, with what the report needs to draw them.

    `listed` are the top ones among `n_findings`. `causes` is None for a plain PyOD model.
    """

    listed: list[Finding]
    n_findings: int
    causes: Causes | None
    has_impact: bool

    def table(self, labels: pd.Index) -> pd.DataFrame:
        """Return what users get. `labels` has the name of each row."""
        names = labels.to_flat_index().tolist()
        listed = self.listed
        columns = {
            "score": np.array([finding.score for finding in listed]),
            "impact": np.array([finding.impact for finding in listed]),
            "n_rows": np.array([len(finding.group.rows) for finding in listed], int),
            "rows": pd.Series([[names[r] for r in f.group.rows] for f in listed], dtype=object),
            "reason": pd.Series([finding.reason for finding in listed], dtype=str),
        }
        table = pd.DataFrame(columns)
        return table if self.has_impact else table.drop(columns="impact")


def findings_table(review: Review, threshold: float, X: Table, impact: Name | None) -> pd.DataFrame:
    """Return all findings of the table `X`, of which `review` is the review."""
    amounts = read_impact(review, as_frame(X), impact)
    return find_findings(review, threshold, amounts).table(review.frame.index)


def read_impact(review: Review, frame: pd.DataFrame, name: Name | None) -> np.ndarray | None:
    """Return the sizes of the amounts in a column of `frame`, or 0 where there is none."""
    if name is None:
        return None
    schema = review.reviewer.schema
    if name in schema.sources:
        frame = review.frame
    names = [str(label) for label in names_of(frame)]
    if str(name) not in names:
        raise ValueError(f"impact: there is no column {name!r}. {suggest_name(name, names)}")
    cells = frame.iloc[:, names.index(str(name))]
    column = schema[name] if name in schema.sources else Number(name)
    is_numeric = type(column) is Number and cells.dtype.kind not in "Mb"
    amounts = column.encode(cells) if is_numeric else np.full(len(cells), UNREADABLE)
    is_unreadable = amounts == UNREADABLE
    is_known = np.isfinite(amounts) & ~is_unreadable
    if is_unreadable.any() and is_known.sum() <= is_unreadable.sum():
        raise ValueError(f"impact: column {name!r} must hold amounts, and is not numeric.")
    return np.where(is_known, np.abs(amounts), 0)


def find_findings(
    review: Review, threshold: float, amounts: np.ndarray | None, top: int | None = None
) -> Findings:
    """Group the flagged rows and rank the groups. Only the `top` are worded and listed."""
    scores = review.scores
    review = replace(review, frame=review.frame.reset_index(drop=True), given_scores=scores)
    flagged = np.flatnonzero(scores > threshold)
    causes = None
    if review.reviewer.description.expectations and len(flagged):
        causes = Causes(review, threshold)
        groups = group_by_cause(causes)
    else:
        groups = [Group(0, None, row, scores[row]) for row in flagged[:, None]]

    ranked = []
    for group in groups:
        weights, priority, impact = group.scores, group.scores.max(), 0.0
        if amounts is not None:
            log_odds = (group.scores - threshold - _EVEN_ODDS).clip(-50, 50)
            weights = amounts[group.rows] / (1 + np.exp(-log_odds))
            priority = weights.sum()
            impact = float(f"{amounts[group.rows].sum():.15g}")  # This drops the rounding noise.
        order = np.lexsort([-group.scores, -weights])
        group = group._replace(rows=group.rows[order], scores=group.scores[order])
        ranked.append((-priority, Finding(group, group.scores.max(), impact, "")))
    ranked.sort(key=lambda pair: (pair[0], -pair[1].score))
    listed = [finding for _, finding in ranked[:top]]
    if causes:
        reasons = _Wording(causes, [finding.group for finding in listed]).reasons()
        listed = [f._replace(reason=reason) for f, reason in zip(listed, reasons, strict=True)]
    return Findings(listed, len(groups), causes, amounts is not None)


class _Told(NamedTuple):
    """One row's `Words` for one column of `explain`."""

    value: object
    expected: str
    given: Name | None


@dataclass(frozen=True)
class _Wording:
    """Words the reasons of some groups."""

    causes: Causes
    groups: Sequence[Group]

    def reasons(self) -> list[str]:
        return [" ".join(self._sentences(group)) for group in self.groups]

    def _topics(self, group: Group) -> list[int]:
        """Return a group's topic, and for a lone row any other that is odd in it."""
        if len(group.rows) > 1 or group.scores[0] < self.causes.review.scores[group.rows[0]]:
            return [group.topic]
        return [*dict.fromkeys([group.topic, *self.causes.odd_topics(group.rows[0])])][:2]

    def _sentences(self, group: Group) -> list[str]:
        if group.sharing == "value":
            return [self._shared_value(group)]
        if group.sharing == "shift":
            topic = self.causes.topics[group.topic]
            what = (
                f"{show_name(topic.column)} is"
                if topic.column is not None and topic.kind == "column"
                else "Events are"
            )
            example = self._sentence(group.topic, group.rows[[group.scores.argmax()]])
            return [f"{what} unusual in {self._extent(group.rows)}.", f"In one, {example}"]
        oddest_first = group.rows[np.argsort(-group.scores, kind="stable")]
        return [self._sentence(topic, oddest_first) for topic in self._topics(group)]

    def _shared_value(self, group: Group) -> str:
        review, name = self.causes.review, self.causes.topics[group.topic].column
        assert name is not None
        column, cell = review.reviewer.schema[name], review.frame[name].iat[group.rows[0]]
        encoded = column.encode_one(cell)
        verdict = "unusual"
        if isinstance(column, Category):
            verdict = "new" if encoded == UNSEEN else verdict
        elif encoded == UNREADABLE:
            verdict = column.fault
        value = self._values(name, group.rows[:1])
        clause = "" if value == "missing" else f", which is {verdict},"
        return f"{show_name(name)} is {value}{clause} in {self._extent(group.rows)}."

    def _extent(self, rows: np.ndarray) -> str:
        actor = self.causes.actor
        if actor is None:
            return f"{len(rows):,} rows"
        n_actors = len(np.unique(self.causes.cells(actor)[rows]))
        return f"{len(rows):,} rows with {n_actors:,} values of {show_name(actor)}"

    def _sentence(self, topic: int, rows: np.ndarray) -> str:
        """Say what is odd about one topic in some rows of one actor."""
        causes, row = self.causes, int(rows[0])
        review = causes.review
        schema = review.reviewer.schema
        subject = causes.subject(row, topic)
        told = self._told[subject, row]
        if subject >= len(review.reviewer.description.expectations):
            sentence = f"{told.value}; {told.expected}."
            return (
                sentence[0].upper() + sentence[1:] if sentence.startswith(_OWN_WORDS) else sentence
            )

        name = review.names[subject]
        column, actor = schema[name], told.given or causes.actor
        found = f"{show_name(name)} is {self._values(name, rows)}"
        if len(rows) > 1:
            found += f" in {len(rows):,} rows"
        if actor not in (None, name) and len(self._groups_of(actor, rows)) > 1:
            # What is usual differs between these rows, so it is given for the oddest alone.
            example = self._sentence(topic, rows[:1])
            return f"{found}{self._whose(causes.actor, name, rows)}; in one, {example}"
        whose = self._whose(actor, name, rows)
        if show(review.frame[name].iat[row], column) == "missing" and " or " not in found:
            return f"{found}{whose}."
        if told.expected in (Number.fault, Datetime.fault):
            return f"{found}{whose}, which is {told.expected}."
        if isinstance(column, Category):
            if column.encode_one(review.frame[name].iat[row]) == UNSEEN and len(rows) == 1:
                return f"{found}{whose}, which is new."
            if told.expected == WITHIN or told.expected.startswith("one of "):
                return f"{found}{whose}. {self._how_often(name, rows, actor)}"
        if (
            told.expected == WITHIN
            or np.mean([self._told[subject, r].expected == WITHIN for r in rows.tolist()]) >= 0.5
        ):
            return f"{found}{whose}, which is unusual beside the other cells."
        usual = told.expected.removeprefix(_MIDNIGHT)
        if told.given is None:
            return f"{found}{whose}, but usually {usual} overall."
        return f"{found}, but usually {usual}{whose}."

    def _groups_of(self, context: Name | None, rows: np.ndarray) -> set[str]:
        """Return the distinct ways in which the rows' cells in a context column are shown."""
        if context is None:
            return set()
        review = self.causes.review
        cells = review.frame[context].array[rows]
        return {show_group(cell, review.reviewer.schema[context]) for cell in cells}

    def _whose(self, context: Name | None, name: Name, rows: np.ndarray) -> str:
        """Return a phrase such as " for user u7", or nothing unless all rows have that context."""
        groups = self._groups_of(context, rows)
        if context is None or context == name or len(groups) != 1:
            return ""
        if groups == {"missing"}:
            return f" where {show_name(context)} is missing"
        return f" for {show_name(context)} {groups.pop()}"

    def _values(self, name: Name, rows: np.ndarray) -> str:
        """Name the cells of some rows: the range of numbers or times, or the first categories."""
        review = self.causes.review
        column, cells = review.reviewer.schema[name], review.frame[name]
        encoded = pd.Series(self.causes.cells(name)[rows], rows)
        if not isinstance(column, Category):
            known = encoded[encoded != UNREADABLE].dropna()
            is_range = len(known) == len(rows)
            ends = [known.idxmin(), known.idxmax()] if is_range else rows[:1]
            shown = " to ".join(dict.fromkeys(show(cells.iat[end], column) for end in ends))
            return shown if is_range or encoded.nunique(False) == 1 else f"{shown} or otherwise odd"
        distinct = encoded.drop_duplicates().index
        named = [_quote(column.text_of(cells.iat[row])) for row in distinct[:_MAX_NAMED_VALUES]]
        n_others = len(distinct) - len(named)
        if not n_others:
            return " or ".join(named)
        return f"{', '.join(named)} or {n_others:,} other value{'s' * (n_others > 1)}"

    def _how_often(self, name: Name, rows: np.ndarray, actor: Name | None) -> str:
        """Say how many of the actor's rows in this table have one of these rows' values."""
        values = self.causes.cells(name)
        among = np.arange(len(values))
        if actor is not None and actor == self.causes.actor and actor != name:
            among = self._rows_by_actor[self.causes.cells(actor)[rows[0]]]
        n_alike = np.isin(values[among], values[rows]).sum()
        whose = "all" if len(among) == len(values) else "its"
        return (
            f"That is so in {n_alike:,} of {whose} {len(among):,} row{'s' * (len(among) > 1)} here."
        )

    @cached_property
    def _rows_by_actor(self) -> dict[int, np.ndarray]:
        assert self.causes.actor is not None
        actors = self.causes.cells(self.causes.actor)
        return pd.Series(actors).groupby(actors).indices

    @cached_property
    def _told(self) -> dict[tuple[int, int], _Told]:
        """The words for each group's oddest row and odd cells, by column of `explain` and row."""
        wanted: dict[int, set[int]] = {}
        n_cells = len(self.causes.review.reviewer.description.expectations)
        for group in self.groups:
            row = int(group.rows[group.scores.argmax()])
            for topic in self._topics(group):
                subject = self.causes.subject(row, topic)
                is_own_cell = subject < n_cells and not group.sharing
                wanted.setdefault(subject, set()).update(
                    group.rows.tolist() if is_own_cell else [row]
                )
        told = {}
        for subject, rows in wanted.items():
            words = self.causes.review.describe(subject, np.array([*rows]))
            for row, parts in zip(rows, zip(*words, strict=True), strict=True):
                told[subject, row] = _Told._make(parts)
        return told


_OWN_WORDS = (
    "first ",
    "again ",
    "about ",
    "at least ",
    "at the ",
    "only ",
    "lately ",
    "like ",
    "event ",
)
"""How a signal's phrase starts if it does not start with a column's name, whose case must stay."""


def _quote(text: str) -> str:
    if len(text) > _MAX_TEXT_LENGTH:
        text = text[: _MAX_TEXT_LENGTH - 1] + "…"
    return f"'{text}'" if text else "missing"
