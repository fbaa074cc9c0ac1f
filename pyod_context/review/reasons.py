"""Score a table and explain its rows.

A `Reviewer` wraps a model's scoring functions, which come from a fitted detector or from its ONNX
file, so both give the same reasons. `Reviewer.review` returns a `Review` of one table. That backs
`explain`, `score_parts` and `reasons`, and is the input of cases and the report. Its base
class, `Explainer`, chooses and words the reasons, and does so for single records too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.history.history import EVENTS_AT_ONCE, History, Trace
from pyod_context.history.tracks import Events
from pyod_context.review.description import Description, lift_indices, total_lift
from pyod_context.review.expectations import WITHIN, Reasons, Words, span, top_reasons
from pyod_context.tables.columns import Category, Column, Datetime, Number
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Name, Table
from pyod_context.tables.messages import Figures
from pyod_context.tables.phrases import show, show_group, show_name
from pyod_context.tables.schema import EXCERPT, MIN_ROWS_TO_WARN, Encoded, Schema
from pyod_context.tables.timeline import is_in_order, times_of
from pyod_context.tables.values import as_text
from pyod_context.updating.dismissals import DISMISSED
from pyod_context.updating.likeness import CONFIRMED
from pyod_context.updating.verdicts import describe_worst_tally

_MIN_SHARE_OF_MAIN = 1 / 3
"""A further reason gets a phrase if it contributes this share of what the main reason does."""

_SUFFICIENT_NATS = 7.0
"""The contribution, in nats, above which a reason gets a phrase however large the main reason is,
since it alone would get a row flagged."""


@dataclass(frozen=True)
class Reviewer:
    """Scores tables with a model, whether NumPy or ONNX Runtime computes it.

    Attributes
    ----------
    score_block, cells_block, parts_block
        Each takes a block of encoded rows, and ignores history. They return the row scores, a
        contribution for each of the description's `expectations`, and a column for each of its
        `part_names`.
    expect
        Is called with the number of rows that are about to be scored.
    compiles
        Whether history may run as machine code.
    """

    description: Description
    score_block: Callable[[Encoded], np.ndarray]
    cells_block: Callable[[Encoded], np.ndarray]
    parts_block: Callable[[Encoded], np.ndarray]
    threads: int = 1
    expect: Callable[[int], None] = lambda n_rows: None
    compiles: bool = True

    @property
    def schema(self) -> Schema:
        return self.description.schema

    @property
    def history(self) -> History | None:
        return self.description.history

    @cached_property
    def has_lifts(self) -> bool:
        """Whether some part of the score is kept out of history's streaks. See `lift_indices`."""
        return bool(lift_indices(self.description.part_names))

    @cached_property
    def verdict_names(self) -> list[Name]:
        """The parts of the score that come from verdicts."""
        return [name for name in self.description.part_names if name in (CONFIRMED, DISMISSED)]

    @cached_property
    def names(self) -> list[Name]:
        """The columns of `explain`: scored columns, then signals, then verdicts."""
        names = [entry.name for entry in self.description.expectations]
        return [*names, *(self.history.names if self.history else ()), *self.verdict_names]

    @cached_property
    def signs(self) -> np.ndarray:
        """For each of `names`, -1 if it ranks by how much it lowers a score, and otherwise 1."""
        return np.array([-1.0 if name == DISMISSED else 1.0 for name in self.names])

    @cached_property
    def floors(self) -> np.ndarray:
        """For each of `names`, what its contribution times its sign must exceed to be a reason.

        A column is always a reason, or never if its weight is 0. A signal or a verdict is one if it
        changes the score.
        """
        floors = np.zeros(len(self.names))
        for index, entry in enumerate(self.description.expectations):
            is_blamed = self.description.column_weights.get(entry.name, 1) > 0
            floors[index] = -np.inf if is_blamed else np.inf
        return floors

    @cached_property
    def figures(self) -> dict[int, Name]:
        """The columns that hold the numbers in messages, by their index in `names`."""
        names = (entry.name for entry in self.description.expectations)
        return {i: name for i, name in enumerate(names) if isinstance(self.schema[name], Figures)}

    def scores(self, table: Table) -> np.ndarray:
        """Return each row's full score, with what history adds."""
        frame = self.select(table, only_to_score=True)
        if not self.history:
            return self.row_scores(frame)
        memory = self.history.memory(compiles=self.compiles)
        if self.threads == 1 or len(frame) <= EVENTS_AT_ONCE:
            return self.history.scores(self.events(frame), memory)
        frame = self.schema.with_times_parsed(frame)
        times = times_of(self.history.timeline, frame)
        if is_in_order(times):  # The first events can be counted while later rows are scored.
            blocks = (events for events, _ in self.event_blocks(frame, max_rows=EVENTS_AT_ONCE))
            return self.history.scores_of_blocks(blocks, memory)
        events, order = self.events(frame), np.argsort(times, kind="stable")
        batches = np.array_split(order, len(order) // EVENTS_AT_ONCE + 1)
        scores = np.empty(len(order))
        scores[order] = self.history.scores_of_blocks(map(events.take, batches), memory)
        return scores

    def review(self, table: Table) -> "Review":
        """Return a `Review` of the table, with the past of each event if the model has history."""
        frame = self.select(table)
        if not self.history:
            return Review(self, frame, is_new=True)
        memory = self.history.memory(compiles=self.compiles)
        return Review(self, frame, self.history.trace(self.events(frame), memory))

    def select(self, table: Table, *, only_to_score: bool = False) -> pd.DataFrame:
        """Return the model's columns. Warn of an empty context, which changes every score.

        With `only_to_score`, the result is that of `Schema.select_to_encode`.
        """
        select = self.schema.select_to_encode if only_to_score else self.schema.select
        frame = select(_without_unused_fields(table, self.schema))
        n_rows = len(frame)
        for name in self.description.context if n_rows >= MIN_ROWS_TO_WARN else ():
            cells = frame[name].array
            sampled = range(0, n_rows, n_rows // MIN_ROWS_TO_WARN)
            if not any(as_text(cells[row]).strip() for row in sampled):
                warn(
                    f"The context {name!r} is empty in most rows. They are compared with all rows."
                )
        return frame

    def events(self, frame: pd.DataFrame, *, warns: bool = True) -> Events:
        """Return the rows of a selected frame as events for history, with their row scores."""
        return Events.join(*(events for events, _ in self.event_blocks(frame, warns=warns)))

    def event_blocks(
        self, frame: pd.DataFrame, *, warns: bool = True, max_rows: int | None = None
    ) -> Iterator[tuple[Events, Encoded]]:
        """Encode and score a frame in blocks, and yield each block's events and encoded rows."""
        history, schema = self.history, self.schema
        assert history

        def compute(block: pd.DataFrame, rows: Encoded) -> tuple[Events, Encoded]:
            return history.events(schema, block, rows, *self.row_scores_and_lifts(rows)), rows

        if not history.shares_times_with(schema):
            frame = schema.with_times_parsed(frame)
        self.expect(len(frame))
        return schema.map_blocks(compute, frame, warns, self.threads, max_rows)

    def row_scores_and_lifts(self, rows: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's score before history, and the `total_lift` in it."""
        zeros = np.zeros(len(rows.codes))
        if not len(zeros):
            return zeros, zeros
        if not self.has_lifts:
            return np.asarray(self.score_block(rows), np.float64), zeros
        parts = np.asarray(self.parts_block(rows), np.float64)
        return parts.sum(axis=1), total_lift(parts, self.description.part_names)

    def map_rows(
        self,
        compute: Callable[[Encoded], np.ndarray],
        frame: pd.DataFrame,
        *width: int,
        warns: bool = True,
    ) -> np.ndarray:
        """Encode a frame in blocks, apply `compute` to each, and return the results in one array.

        `width` is the shape of one row's result.
        """
        result = np.empty((len(frame), *width))
        if not len(frame):
            return result
        start = 0
        for block in self.schema.map_blocks(lambda _, x: compute(x), frame, warns, self.threads):
            result[start : start + len(block)] = block
            start += len(block)
        return result

    def row_scores(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the row scores of a selected frame, without history. Raise if one is NaN."""
        self.expect(len(frame))
        scores = self.map_rows(self.score_block, frame)
        if len(scores) and np.isnan(scores.max()):
            raise not_finite_error(f"Row {frame.index[np.isnan(scores).argmax()]}")
        return scores


class Explainer(ABC):
    """Base class that chooses some rows' reasons and puts them into words.

    A subclass supplies the rows' values and contributions. `Review` takes them from a table, and
    `runtime.records.RecordReview` from a single record.
    """

    reviewer: Reviewer
    trace: Trace | None

    def phrases(self, top: int) -> list[list[str]]:
        """Return each row's main reason as a phrase, and up to `top` - 1 others that come close.

        An example is "amount 9,400; usual for user u7: 20 to 85". A plain PyOD model gives none.
        """
        return [[*phrases.values()] for phrases in self.reasons_by_subject(top)]

    def reasons_by_subject(self, top: int) -> list[dict[object, str]]:
        """Return each row's `phrases`, keyed by subject so that a case can avoid repeating one.

        A subject is a kind of signal, a numeric column, or one value of a categorical column.
        """
        result: list[dict[object, str]] = [{} for _ in range(self._n_rows)]
        if not result or not self._description.expectations:
            return result
        rows, words, _ = self._reasons_to_phrase(top)
        contexts = {name: self._values(name, rows) for name in self._description.context}
        kinds = {s.name: s.kind for s in (self.trace.history.signals if self.trace else ())}
        columns = {column.name: column for column in self.reviewer.schema.columns}
        for index, (row, name, value, expected, given) in enumerate(
            zip(rows.tolist(), *words.tolist(), strict=True)
        ):
            if name not in columns:
                result[row].setdefault(kinds.get(name, name), f"{value}; {expected}")
                continue
            where = "overall"
            if given is not None:
                where = f"for {given} {show_group(contexts[given][index], columns[given])}"
            subject, phrase = _phrase_for_cell(columns[name], value, expected, where)
            result[row][subject] = phrase
        return result

    def _reasons_to_phrase(self, top: int) -> Reasons:
        """Return each row's main reason, and up to `top` - 1 others that come close to it."""
        # A dismissal gets no phrase, so one more reason is fetched to take its place.
        rows, words, contributions = self._reasons(top + 1 if DISMISSED in self.names else top)
        kept = (words[0] != DISMISSED).nonzero()[0]
        # A row's reasons are together and in falling order, so its first is the main one.
        firsts = rows[kept].searchsorted(rows[kept])
        own = contributions[kept]
        main = own[firsts]
        minimum = np.minimum(np.abs(main) * _MIN_SHARE_OF_MAIN, _SUFFICIENT_NATS)
        is_in_top = np.arange(len(kept)) - firsts < top
        kept = kept[is_in_top & ((own >= main) | (own > minimum))]
        return Reasons(rows[kept], words[:, kept], contributions[kept])

    def _reasons(self, top: int) -> Reasons:
        """Return the `top` reasons of each row.

        A column of weight 0 is never a reason, nor is a signal, a message's number or a verdict
        that adds nothing. A dismissal is a reason, and ranks by how much it lowers the score.
        """
        reviewer = self.reviewer
        columns = self._contributions()
        columns[columns * reviewer.signs <= reviewer.floors] = np.nan
        for index, name in reviewer.figures.items():
            columns[reviewer.schema.cells(self._encoded, name) == 0, index] = np.nan
        return top_reasons(self.names, columns, reviewer.signs, top, self.describe)

    def _contributions(self) -> np.ndarray:
        """Return a new array of what each of `names` contributes to each row."""
        columns = [self._cells, self._nats]
        if names := self.reviewer.verdict_names:
            columns.append(self._parts[:, [*map(self._description.part_names.index, names)]])
        return np.concatenate(columns, axis=1, dtype=np.float64)

    def describe(self, index: int, rows: np.ndarray) -> Words:
        """Describe the column, signal or verdict at `index` of `names`, for some rows."""
        schema, expectations = self.reviewer.schema, self._description.expectations
        name = self.names[index]
        if name in self.reviewer.verdict_names:
            return self._describe_verdicts(name, rows)
        if index >= len(expectations):
            assert self.trace
            values_of = partial(self._values, rows=rows)
            return self.trace.take(rows).describe(index - len(expectations), schema, values_of)
        entry, column = expectations[index], schema[name]
        values = self._values(name, rows)
        if isinstance(column, Figures):
            ranges = (column.most_unusual_number(value)[2] for value in values)
            return Words(values, [span(*ends) for ends in ranges], [None] * len(rows))
        expected, is_specific = entry.expected(schema, self._encoded_rows(rows))
        given = np.empty(len(rows), object)
        given[is_specific] = entry.by
        return Words(values, expected, given)

    def _describe_verdicts(self, name: Name, rows: np.ndarray) -> Words:
        """Describe the effect of verdicts on some rows.

        Likeness to confirmed anomalies is explained by the category with the highest share of them,
        or else by the oddest cell.
        """
        reviewer, n = self.reviewer, len(rows)
        if name == DISMISSED:
            excused = ["so its odd cells are excused"] * n
            return Words(["like dismissed alarms"] * n, excused, [None] * n)
        phrases = describe_worst_tally(
            self._description.tallies, reviewer.schema, self._encoded.take(rows)
        )
        for index in np.flatnonzero(phrases == ""):
            column = self._description.expectations[self._cells[rows[index]].argmax()].name
            cell = show(self._values(column, rows[index : index + 1])[0], reviewer.schema[column])
            phrases[index] = f"its oddest cell is {show_name(column)} {cell}"
        return Words(["like confirmed anomalies"] * n, phrases, [None] * n)

    @property
    def _description(self) -> Description:
        return self.reviewer.description

    @property
    def names(self) -> list[Name]:
        return self.reviewer.names

    @property
    def _nats(self) -> np.ndarray:
        """What each signal of history adds, with shape (n, signals)."""
        return self.trace.nats if self.trace else np.zeros((self._n_rows, 0))

    def _encoded_rows(self, rows: np.ndarray) -> Encoded:
        """Return the encoded rows at these positions."""
        return self._encoded.take(rows)

    @abstractmethod
    def _values(self, name: Name, rows: np.ndarray) -> np.ndarray:
        """Return a column's values as they were given, at these positions, as an object array."""

    @property
    @abstractmethod
    def _n_rows(self) -> int:
        """The number of rows."""

    @property
    @abstractmethod
    def _encoded(self) -> Encoded:
        """The rows' codes and numbers."""

    @property
    @abstractmethod
    def _cells(self) -> np.ndarray:
        """What each scored column contributes, with shape (n, expectations)."""

    @property
    @abstractmethod
    def _parts(self) -> np.ndarray:
        """The parts of each row's score before history, with shape (n, part names)."""


@dataclass(frozen=True)
class Review(Explainer):
    """The scores and explanations of one table, computed on demand.

    Attributes
    ----------
    frame
        The model's columns of the table.
    trace
        Each event's past, if the model has history.
    is_new
        Whether to warn of unseen values. A subset does not, as the oddest rows are full of them.
    given_scores
        Replaces the computed scores. A stream sets it, since it knows the scores of events that it
        is sent again.
    """

    reviewer: Reviewer
    frame: pd.DataFrame
    trace: Trace | None = None
    is_new: bool = False
    given_scores: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        """Return a review of some rows, in which each keeps the past that it had in the whole."""
        trace = self.trace and self.trace.take(rows)
        scores = None if self.given_scores is None else self.given_scores[rows]
        frame = self.frame.iloc[rows]
        frame.attrs = frame.attrs | {EXCERPT: True}
        return type(self)(self.reviewer, frame, trace, given_scores=scores)

    @cached_property
    def scores(self) -> np.ndarray:
        if self.given_scores is not None:
            return self.given_scores
        return self.trace.scores if self.trace else self.reviewer.row_scores(self.frame)

    def explain(self) -> pd.DataFrame:
        """Return what each scored column, signal of history and kind of verdict contributes."""
        return pd.DataFrame(self._contributions(), self.frame.index, self.names)

    def score_parts(self) -> pd.DataFrame:
        """Return named columns that add up to the scores."""
        history = self.reviewer.history
        signals = self._nats.astype(np.float64) * (history.scale.unit if history else 1)
        names = [*self._description.part_names, *(history.names if history else ())]
        return pd.DataFrame(np.hstack([self._parts, signals]), self.frame.index, names)

    def reasons(self, top: int) -> pd.DataFrame:
        """Return each row's `top` reasons, with `row` as a label of the frame's index.

        `expected` describes the row's group in the context column `given`, or else all rows.
        """
        reasons = self._reasons(top).to_frame()
        return reasons.assign(row=self.frame.index.to_flat_index()[reasons["row"]])

    def main_reasons(self, is_wanted: np.ndarray) -> np.ndarray:
        """Return the main phrase for each wanted row, and "" for the others."""
        reasons = np.full(len(self.frame), "", object)
        wanted = np.flatnonzero(is_wanted)
        reasons[wanted] = ["".join(found) for found in self.take(wanted).phrases(1)]
        return reasons

    def _values(self, name: Name, rows: np.ndarray) -> np.ndarray:
        return self.frame[name].iloc[rows].to_numpy(object)

    @property
    def _n_rows(self) -> int:
        return len(self.frame)

    @cached_property
    def _encoded(self) -> Encoded:
        return self.reviewer.schema.encode(self.frame)

    @cached_property
    def _cells(self) -> np.ndarray:
        reviewer, width = self.reviewer, len(self._description.expectations)
        return reviewer.map_rows(reviewer.cells_block, self.frame, width, warns=self.is_new)

    @cached_property
    def _parts(self) -> np.ndarray:
        reviewer, width = self.reviewer, len(self._description.part_names)
        return reviewer.map_rows(reviewer.parts_block, self.frame, width, warns=self.is_new)


def _phrase_for_cell(
    column: Column, value: object, expected: str, where: str
) -> tuple[object, str]:
    """Return the subject and the phrase of a reason. `where` names the rows that are compared."""
    cell = show(value, column)
    usual = f"usual {where}: {expected}"
    if expected == WITHIN:
        usual = f"common {where}, but not with the rest of this row"
    if expected in (Number.fault, Datetime.fault):
        usual = expected
    subject = (column.name, cell if isinstance(column, Category) else "")
    return subject, f"{column.name} {cell}; {usual}"


def _without_unused_fields(table: Table, schema: Schema) -> Table:
    """Drop the fields that a model never reads from a list of records. Other tables are unchanged.

    Each distinct field would become a column, so memory could grow with the square of the number of
    records. The first few fields are always kept, so that records can still be matched by position,
    and an error can name a misspelt field.
    """
    if not (isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table)):
        return table
    fields = dict.fromkeys(chain.from_iterable(table))
    kept = set(islice(fields, 2 * len(schema.names)))
    if len(kept) == len(fields):
        return table
    # A nested column such as "user.id" is read from the field "user".
    paths = [str(name).split(".") for name in (*schema.sources.values(), *schema.identifiers)]
    read = {".".join(path[: depth + 1]) for path in paths for depth in range(len(path))}
    kept.update(field for field in fields if str(field) in read)
    return [{field: row[field] for field in row if field in kept} for row in table]


def highest(scores: np.ndarray, top: int) -> np.ndarray:
    """Return the indices of the `top` scores, the highest first. Ties keep their order."""
    return np.argsort(-scores, kind="stable")[:top]


def not_finite_error(subject: str) -> ValueError:
    """Return the error for a row that a plain PyOD model cannot score."""
    return ValueError(
        f"{subject} has a missing or infinite value, which this plain PyOD model cannot score. "
        "Impute it, or fit the model inside ContextWrapper."
    )
