"""From a table to its scores and reasons. A detector and its exported file share all of this."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.history.history import History, Trace
from pyod_context.history.tracks import Events
from pyod_context.review.description import Description, lift_in, lifts_among
from pyod_context.review.expectations import WITHIN, Words, span, top_reasons
from pyod_context.tables.columns import Category, Datetime, Number
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import Name, Table
from pyod_context.tables.messages import Figures
from pyod_context.tables.phrases import show, show_group, show_name
from pyod_context.tables.schema import EXCERPT, ROWS_TO_WARN, Encoded, Schema
from pyod_context.tables.values import as_text
from pyod_context.updating.dismissals import DISMISSED
from pyod_context.updating.likeness import CONFIRMED
from pyod_context.updating.verdicts import like_confirmed

_CLOSE_TO_MAIN, _TELLING = 1 / 3, 7.0
"""A further reason is worth a phrase if it contributes this share of what the main one does, or so
many nats that it would be flagged alone."""


@dataclass(frozen=True)
class Reviewer:
    """A model, whatever computes it.

    Attributes
    ----------
    score_block, cells_block, parts_block
        For encoded rows by themselves: their scores, a contribution for each of the description's
        `expectations`, and a column for each of its `part_names`.
    expect
        Is told how many rows are about to be scored.
    """

    description: Description
    score_block: Callable[[Encoded], np.ndarray]
    cells_block: Callable[[Encoded], np.ndarray]
    parts_block: Callable[[Encoded], np.ndarray]
    threads: int = 1
    expect: Callable[[int], None] = lambda n_rows: None

    @property
    def schema(self) -> Schema:
        return self.description.schema

    @property
    def history(self) -> History | None:
        return self.description.history

    @property
    def has_lifts(self) -> bool:
        return bool(lifts_among(self.description.part_names))

    def scores(self, table: Table) -> np.ndarray:
        frame = self.select(table)
        if not self.history:
            return self.alone(frame)
        return self.history.scores(self.events(frame), threads=self.threads)

    def review(self, table: Table) -> "Review":
        frame = self.select(table)
        if not self.history:
            return Review(self, frame, is_new=True)
        return Review(self, frame, self.history.trace(self.events(frame)))

    def select(self, table: Table) -> pd.DataFrame:
        """Warns of a context that has gone missing, since every score then changes."""
        frame = self.schema.select(table)
        for name in self.description.context if len(frame) >= ROWS_TO_WARN else ():
            some = frame[name].iloc[:: len(frame) // ROWS_TO_WARN].tolist()
            if not any(as_text(value).strip() for value in some):
                warn(
                    f"The context {name!r} is empty in most rows. They are compared with all rows."
                )
        return frame

    def events(self, frame: pd.DataFrame, *, warns: bool = True) -> Events:
        history = self.history
        assert history

        def compute(rows: Encoded) -> np.ndarray:
            return np.hstack([self.alone_and_lift(rows), history.cells(self.schema, rows)])

        frame = self.schema.with_times_parsed(frame)
        self.expect(len(frame))
        own = self.each_block(compute, frame, 2 + len(history.layout.read), warns=warns)
        return history.events(self.schema, frame, own)

    @property
    def each_block(self) -> Callable[..., np.ndarray]:
        return partial(self.schema.each_block, threads=self.threads)

    def alone_and_lift(self, rows: Encoded) -> np.ndarray:
        """As `Events` have them: (n, 2)."""
        own = np.zeros((len(rows.codes), 2))
        if self.has_lifts:
            parts = self.parts_block(rows)
            own[:, 0], own[:, 1] = parts.sum(axis=1), lift_in(parts, self.description.part_names)
        else:
            own[:, 0] = self.score_block(rows)
        return own

    def alone(self, frame: pd.DataFrame) -> np.ndarray:
        self.expect(len(frame))
        scores = self.each_block(self.score_block, frame)
        if len(scores) and np.isnan(scores.max()):
            raise not_finite(f"Row {frame.index[np.isnan(scores).argmax()]}")
        return scores


@dataclass(frozen=True)
class Review:
    """The rows of a selected frame. Any few can be explained, each with the past that it had.

    Only a table that `is_new` warns of unseen values: its oddest few rows are full of them. A
    stream has `given_scores`, since it knows those of the events that it is sent again.
    """

    reviewer: Reviewer
    frame: pd.DataFrame
    trace: Trace | None = None
    is_new: bool = False
    given_scores: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Self:
        trace = self.trace and self.trace.take(rows)
        scores = None if self.given_scores is None else self.given_scores[rows]
        frame = self.frame.iloc[rows]
        frame.attrs = frame.attrs | {EXCERPT: True}
        return type(self)(self.reviewer, frame, trace, given_scores=scores)

    @cached_property
    def scores(self) -> np.ndarray:
        if self.given_scores is not None:
            return self.given_scores
        return self.trace.scores if self.trace else self.reviewer.alone(self.frame)

    def explain(self) -> pd.DataFrame:
        columns = np.hstack([self._cells, self._nats, self._verdicts])
        return pd.DataFrame(columns, self.frame.index, self._names)

    def score_parts(self) -> pd.DataFrame:
        history = self.reviewer.history
        signals = self._nats.astype(np.float64) * (history.scale.unit if history else 1)
        names = [*self._model.part_names, *(history.names if history else ())]
        return pd.DataFrame(np.hstack([self._parts, signals]), self.frame.index, names)

    def reasons(self, top: int) -> pd.DataFrame:
        """`expected` describes the row's own group of the column in `given`, or else all rows."""
        reasons = self._reasons(top)
        return reasons.assign(row=self.frame.index.to_flat_index()[reasons["row"]])

    def phrases(self, top: int) -> list[list[str]]:
        """For each row: its main reason, and up to `top` - 1 that come close.

        One is "amount 9,400; usual for user u7: 20 to 85". A plain PyOD model gives none.
        """
        return [[*things.values()] for things in self.things(top)]

    def things(self, top: int) -> list[dict[object, str]]:
        """The `phrases`, each under its subject: a kind of signal, a number or a category."""
        result: list[dict[object, str]] = [{} for _ in range(len(self.frame))]
        if self.frame.empty or not self._model.expectations:
            return result
        schema, reasons = self.reviewer.schema, self._reasons(top + (DISMISSED in self._names))
        reasons = reasons[reasons["column"] != DISMISSED]
        own, main = reasons["contribution"], reasons.groupby("row")["contribution"].transform("max")
        reasons = reasons[
            (own >= main) | (own > (main.abs() * _CLOSE_TO_MAIN).clip(upper=_TELLING))
        ]
        reasons = reasons.groupby("row").head(top)
        contexts = {name: self.frame[name].to_numpy(object) for name in self._model.context}
        kinds = {s.name: s.kind for s in (self.trace.history.signals if self.trace else ())}
        own_columns = {column.name: column for column in schema.columns}
        for row, column, value, expected, given, _ in zip(
            *(cells.tolist() for _, cells in reasons.items()), strict=True
        ):
            if column not in own_columns:
                result[row].setdefault(kinds.get(column, column), f"{value}; {expected}")
                continue
            where = "overall"
            if given is not None:
                where = f"for {given} {show_group(contexts[given][row], own_columns[given])}"
            cell = show(value, own_columns[column])
            usual = f"usual {where}: {expected}"
            if expected == WITHIN:
                usual = f"common {where}, but not with the rest of this row"
            if expected in (Number.fault, Datetime.fault):
                usual = expected
            is_category = isinstance(own_columns[column], Category)
            result[row][column, cell * is_category] = f"{column} {cell}; {usual}"
        return result

    def main_reasons(self, is_wanted: np.ndarray) -> np.ndarray:
        """A phrase for each wanted row, and "" for the others."""
        reasons, wanted = np.full(len(self.frame), "", object), np.flatnonzero(is_wanted)
        reasons[wanted] = ["".join(found) for found in self.take(wanted).phrases(1)]
        return reasons

    def _reasons(self, top: int) -> pd.DataFrame:
        """A column of weight 0 is never a reason, nor a past, number or verdict that adds nothing.

        A dismissal is one, though it lowers the score: it ranks by how much.
        """
        weights = self._model.column_weights
        is_blamed = [weights.get(entry.name, 1) > 0 for entry in self._model.expectations]
        signs = np.where(np.array(self._names, object) == DISMISSED, -1, 1)
        others = np.hstack([self._nats, self._verdicts])
        others[others * signs[len(is_blamed) :] <= 0] = np.nan
        columns = np.hstack([np.where(is_blamed, self._cells, np.nan), others])
        for place, entry in enumerate(self._model.expectations):
            if isinstance(self.reviewer.schema[entry.name], Figures):
                columns[self.reviewer.schema.cells(self._encoded, entry.name) == 0, place] = np.nan
        return top_reasons(self._names, columns, signs, top, self._describe)

    def _describe(self, place: int, rows: np.ndarray) -> Words:
        reviewer, some = self.reviewer, self.take(rows)
        if (name := self._names[place]) in self._verdict_names:
            return self._describe_verdicts(name, rows)
        if some.trace and place >= len(self._model.expectations):
            return some.trace.describe(
                place - len(self._model.expectations), reviewer.schema, some.frame
            )
        entry = self._model.expectations[place]
        if isinstance(column := reviewer.schema[entry.name], Figures):
            cells = some.frame[entry.name].to_numpy(object)
            ranges = (column.oddest(cell)[2] for cell in cells)
            return Words(cells, [span(*ends) for ends in ranges], [None] * len(rows))
        expected, is_specific = entry.expected(reviewer.schema, self._encoded.take(rows))
        given = np.array([None, entry.by], object)[is_specific.astype(int)]
        return Words(some.frame[entry.name].to_numpy(object), expected, given)

    def _describe_verdicts(self, name: Name, rows: np.ndarray) -> Words:
        """Where no category has a record, the likeness lies in the cells."""
        reviewer, n = self.reviewer, len(rows)
        if name == DISMISSED:
            excused = ["so its odd cells are excused"] * n
            return Words(["like dismissed alarms"] * n, excused, [None] * n)
        records = like_confirmed(self._model.tallies, reviewer.schema, self._encoded.take(rows))
        for place in np.flatnonzero(records == ""):
            column = self._model.expectations[self._cells[rows[place]].argmax()].name
            cell = show(self.frame[column].iloc[rows[place]], reviewer.schema[column])
            records[place] = f"its oddest cell is {show_name(column)} {cell}"
        return Words(["like confirmed anomalies"] * n, records, [None] * n)

    @property
    def _model(self) -> Description:
        return self.reviewer.description

    @cached_property
    def _encoded(self) -> Encoded:
        return self.reviewer.schema.encode(self.frame)

    @property
    def _names(self) -> list[Name]:
        history = self.reviewer.history
        names = [entry.name for entry in self._model.expectations]
        return [*names, *(history.names if history else ()), *self._verdict_names]

    @property
    def _verdict_names(self) -> list[Name]:
        return [name for name in self._model.part_names if name in (CONFIRMED, DISMISSED)]

    @property
    def _verdicts(self) -> np.ndarray:
        places = [self._model.part_names.index(name) for name in self._verdict_names]
        return self._parts[:, places] if places else np.zeros((len(self.frame), 0))

    @cached_property
    def _cells(self) -> np.ndarray:
        reviewer, width = self.reviewer, len(self._model.expectations)
        return reviewer.each_block(reviewer.cells_block, self.frame, width, warns=self.is_new)

    @cached_property
    def _parts(self) -> np.ndarray:
        reviewer, width = self.reviewer, len(self._model.part_names)
        return reviewer.each_block(reviewer.parts_block, self.frame, width, warns=self.is_new)

    @property
    def _nats(self) -> np.ndarray:
        return self.trace.nats if self.trace else np.zeros((len(self.frame), 0))


def highest(scores: np.ndarray, top: int) -> np.ndarray:
    """The places of the `top` scores, the highest first. Ties keep their order."""
    return np.argsort(-scores, kind="stable")[:top]


def not_finite(subject: str) -> ValueError:
    return ValueError(
        f"{subject} has a missing or infinite value, which this plain PyOD model cannot score. "
        "Impute it, or fit the model inside ContextWrapper."
    )
