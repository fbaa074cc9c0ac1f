"""Score a table and explain its rows.

A `Reviewer` wraps a model's scoring functions, which come from a fitted detector or from its ONNX
file, so both give the same reasons. `Reviewer.review` returns a `Review` of one table. That backs
`explain`, `score_parts` and `reasons`, and is the input of cases and the report.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.history.history import History, Trace
from pyod_context.history.tracks import Events
from pyod_context.review.description import Description, lift_indices, total_lift
from pyod_context.review.expectations import WITHIN, Words, span, top_reasons
from pyod_context.tables.columns import Category, Datetime, Number
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Name, Table
from pyod_context.tables.messages import Figures
from pyod_context.tables.phrases import show, show_group, show_name
from pyod_context.tables.schema import EXCERPT, MIN_ROWS_TO_WARN, Encoded, Schema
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

    @property
    def has_lifts(self) -> bool:
        """Whether some part of the score is kept out of history's streaks. See `lift_indices`."""
        return bool(lift_indices(self.description.part_names))

    def scores(self, table: Table) -> np.ndarray:
        """Return each row's full score, with what history adds."""
        frame = self.select(table)
        if not self.history:
            return self.row_scores(frame)
        memory = self.history.memory(compiles=self.compiles)
        return self.history.scores(self.events(frame), memory, self.threads)

    def review(self, table: Table) -> "Review":
        """Return a `Review` of the table, with the past of each event if the model has history."""
        frame = self.select(table)
        if not self.history:
            return Review(self, frame, is_new=True)
        memory = self.history.memory(compiles=self.compiles)
        return Review(self, frame, self.history.trace(self.events(frame), memory))

    def select(self, table: Table) -> pd.DataFrame:
        """Return the model's columns. Warn of an empty context, which changes every score."""
        frame = self.schema.select(table)
        for name in self.description.context if len(frame) >= MIN_ROWS_TO_WARN else ():
            sampled = frame[name].iloc[:: len(frame) // MIN_ROWS_TO_WARN].tolist()
            if not any(as_text(value).strip() for value in sampled):
                warn(
                    f"The context {name!r} is empty in most rows. They are compared with all rows."
                )
        return frame

    def events(self, frame: pd.DataFrame, *, warns: bool = True) -> Events:
        """Return the rows of a selected frame as events for history, with their row scores."""
        history = self.history
        assert history

        def compute(rows: Encoded) -> np.ndarray:
            return np.hstack([self.row_scores_and_lifts(rows), history.cells(self.schema, rows)])

        frame = self.schema.with_times_parsed(frame)
        self.expect(len(frame))
        computed = self.map_blocks(compute, frame, 2 + len(history.layout.read), warns=warns)
        return history.events(self.schema, frame, computed)

    @property
    def map_blocks(self) -> Callable[..., np.ndarray]:
        """`Schema.map_blocks`, with this reviewer's number of threads."""
        return partial(self.schema.map_blocks, threads=self.threads)

    def row_scores_and_lifts(self, rows: Encoded) -> np.ndarray:
        """Return each row's score before history, and the `total_lift` in it, with shape (n, 2)."""
        result = np.zeros((len(rows.codes), 2))
        if self.has_lifts:
            parts = self.parts_block(rows)
            result[:, 0], result[:, 1] = (
                parts.sum(axis=1),
                total_lift(parts, self.description.part_names),
            )
        else:
            result[:, 0] = self.score_block(rows)
        return result

    def row_scores(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the row scores of a selected frame, without history. Raise if one is NaN."""
        self.expect(len(frame))
        scores = self.map_blocks(self.score_block, frame)
        if len(scores) and np.isnan(scores.max()):
            raise not_finite_error(f"Row {frame.index[np.isnan(scores).argmax()]}")
        return scores


@dataclass(frozen=True)
class Review:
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
        columns = np.hstack([self._cells, self._nats, self._verdicts])
        return pd.DataFrame(columns, self.frame.index, self.names)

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
        reasons = self._reasons(top)
        return reasons.assign(row=self.frame.index.to_flat_index()[reasons["row"]])

    def phrases(self, top: int) -> list[list[str]]:
        """Return each row's main reason as a phrase, and up to `top` - 1 others that come close.

        An example is "amount 9,400; usual for user u7: 20 to 85". A plain PyOD model gives none.
        """
        return [[*phrases.values()] for phrases in self.reasons_by_subject(top)]

    def reasons_by_subject(self, top: int) -> list[dict[object, str]]:
        """Return each row's `phrases`, keyed by subject so that a case can avoid repeating one.

        A subject is a kind of signal, a numeric column, or one value of a categorical column.
        """
        result: list[dict[object, str]] = [{} for _ in range(len(self.frame))]
        if self.frame.empty or not self._description.expectations:
            return result
        schema = self.reviewer.schema
        # A dismissal gets no phrase, so one more reason is fetched to take its place.
        reasons = self._reasons(top + 1 if DISMISSED in self.names else top)
        reasons = reasons[reasons["column"] != DISMISSED]
        contribution = reasons["contribution"]
        main = reasons.groupby("row")["contribution"].transform("max")
        minimum = (main.abs() * _MIN_SHARE_OF_MAIN).clip(upper=_SUFFICIENT_NATS)
        reasons = reasons[(contribution >= main) | (contribution > minimum)]
        reasons = reasons.groupby("row").head(top)
        contexts = {name: self.frame[name].to_numpy(object) for name in self._description.context}
        kinds = {s.name: s.kind for s in (self.trace.history.signals if self.trace else ())}
        columns = {column.name: column for column in schema.columns}
        for row, column, value, expected, given, _ in zip(
            *(cells.tolist() for _, cells in reasons.items()), strict=True
        ):
            if column not in columns:
                result[row].setdefault(kinds.get(column, column), f"{value}; {expected}")
                continue
            where = "overall"
            if given is not None:
                where = f"for {given} {show_group(contexts[given][row], columns[given])}"
            cell = show(value, columns[column])
            usual = f"usual {where}: {expected}"
            if expected == WITHIN:
                usual = f"common {where}, but not with the rest of this row"
            if expected in (Number.fault, Datetime.fault):
                usual = expected
            is_category = isinstance(columns[column], Category)
            subject = (column, cell if is_category else "")
            result[row][subject] = f"{column} {cell}; {usual}"
        return result

    def main_reasons(self, is_wanted: np.ndarray) -> np.ndarray:
        """Return the main phrase for each wanted row, and "" for the others."""
        reasons = np.full(len(self.frame), "", object)
        wanted = np.flatnonzero(is_wanted)
        reasons[wanted] = ["".join(found) for found in self.take(wanted).phrases(1)]
        return reasons

    def _reasons(self, top: int) -> pd.DataFrame:
        """Return the `top` reasons of each row, with `row` as a position.

        A column of weight 0 is never a reason, nor is a signal, a message's number or a verdict
        that adds nothing. A dismissal is a reason, and ranks by how much it lowers the score.
        """
        weights = self._description.column_weights
        is_blamed = [weights.get(entry.name, 1) > 0 for entry in self._description.expectations]
        signs = np.where(np.array(self.names, object) == DISMISSED, -1, 1)
        others = np.hstack([self._nats, self._verdicts])
        others[others * signs[len(is_blamed) :] <= 0] = np.nan
        columns = np.hstack([np.where(is_blamed, self._cells, np.nan), others])
        for index, entry in enumerate(self._description.expectations):
            if isinstance(self.reviewer.schema[entry.name], Figures):
                columns[self.reviewer.schema.cells(self._encoded, entry.name) == 0, index] = np.nan
        return top_reasons(self.names, columns, signs, top, self.describe)

    def describe(self, index: int, rows: np.ndarray) -> Words:
        """Describe the column, signal or verdict at `index` of `names`, for some rows."""
        reviewer = self.reviewer
        subset = self.take(rows)
        name = self.names[index]
        if name in self._verdict_names:
            return self._describe_verdicts(name, rows)
        if subset.trace and index >= len(self._description.expectations):
            return subset.trace.describe(
                index - len(self._description.expectations), reviewer.schema, subset.frame
            )
        entry = self._description.expectations[index]
        column = reviewer.schema[entry.name]
        if isinstance(column, Figures):
            cells = subset.frame[entry.name].to_numpy(object)
            ranges = (column.most_unusual_number(cell)[2] for cell in cells)
            return Words(cells, [span(*ends) for ends in ranges], [None] * len(rows))
        expected, is_specific = entry.expected(reviewer.schema, self._encoded.take(rows))
        given = np.array([None, entry.by], object)[is_specific.astype(int)]
        return Words(subset.frame[entry.name].to_numpy(object), expected, given)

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
            cell = show(self.frame[column].iloc[rows[index]], reviewer.schema[column])
            phrases[index] = f"its oddest cell is {show_name(column)} {cell}"
        return Words(["like confirmed anomalies"] * n, phrases, [None] * n)

    @property
    def _description(self) -> Description:
        return self.reviewer.description

    @cached_property
    def _encoded(self) -> Encoded:
        return self.reviewer.schema.encode(self.frame)

    @property
    def names(self) -> list[Name]:
        """The columns of `explain`: scored columns, then signals, then verdicts."""
        history = self.reviewer.history
        names = [entry.name for entry in self._description.expectations]
        return [*names, *(history.names if history else ()), *self._verdict_names]

    @property
    def _verdict_names(self) -> list[Name]:
        return [name for name in self._description.part_names if name in (CONFIRMED, DISMISSED)]

    @property
    def _verdicts(self) -> np.ndarray:
        """What each of `_verdict_names` adds to each row's score."""
        indices = [self._description.part_names.index(name) for name in self._verdict_names]
        return self._parts[:, indices] if indices else np.zeros((len(self.frame), 0))

    @cached_property
    def _cells(self) -> np.ndarray:
        reviewer, width = self.reviewer, len(self._description.expectations)
        return reviewer.map_blocks(reviewer.cells_block, self.frame, width, warns=self.is_new)

    @cached_property
    def _parts(self) -> np.ndarray:
        reviewer, width = self.reviewer, len(self._description.part_names)
        return reviewer.map_blocks(reviewer.parts_block, self.frame, width, warns=self.is_new)

    @property
    def _nats(self) -> np.ndarray:
        """What each signal of history adds, with shape (n, signals)."""
        return self.trace.nats if self.trace else np.zeros((len(self.frame), 0))


def highest(scores: np.ndarray, top: int) -> np.ndarray:
    """Return the indices of the `top` scores, the highest first. Ties keep their order."""
    return np.argsort(-scores, kind="stable")[:top]


def not_finite_error(subject: str) -> ValueError:
    """Return the error for a row that a plain PyOD model cannot score."""
    return ValueError(
        f"{subject} has a missing or infinite value, which this plain PyOD model cannot score. "
        "Impute it, or fit the model inside ContextWrapper."
    )
