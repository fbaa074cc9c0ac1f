"""The `Schema`: the columns that a detector was fitted on, and how rows are encoded for it.

`inference` builds the schema at fit. A table then passes through `select` and `encode`, and a
single record through `select_record` and `encode_record`, to give the codes and numbers that models
read. `fingerprints` hashes encoded rows, so that a row is recognised whatever file it comes in.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from pyod_context.tables.columns import (
    UNREADABLE,
    UNSEEN,
    Category,
    Column,
    Datetime,
    Number,
    Position,
    distinct,
    refuse_if_misread,
)
from pyod_context.tables.derived import NetworkPrefix, Span
from pyod_context.tables.errors import warn
from pyod_context.tables.frames import (
    SPARSE,
    Columns,
    Name,
    Table,
    abridge,
    as_cell,
    as_frame_and_names,
    inner_column,
    inner_value,
    names_of,
    refuse_index,
    refuse_repeated,
    suggest_name,
)
from pyod_context.tables.messages import Figures, Message
from pyod_context.tables.threads import map_ahead
from pyod_context.tables.values import as_number, as_text

_Result = TypeVar("_Result")

BLOCK_ROWS = 2**17
"""Rows encoded at a time, which bounds the memory that scoring needs."""

_MIN_ROWS_PER_THREAD = 2**13
"""The fewest rows in a thread's block. With fewer, threads would mostly wait for the GIL."""

MIN_ROWS_TO_WARN = 20
"""The fewest rows for a warning about unseen values. In fewer, most may be new by chance."""

EXCERPT = "pyod_context.excerpt"
"""A key of `DataFrame.attrs` that marks rows picked from a table that was already checked. They may
all be unreadable without meaning that a column's format is wrong."""

HASH_MULTIPLIER = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio: the usual odd hash multiplier, which spreads near values apart."""

_COLUMN_TYPES = {
    cls.kind: cls
    for cls in (Category, Message, NetworkPrefix, Number, Position, Figures, Span, Datetime)
}

_OPTIONAL_JSON_FIELDS = "identifiers", "optional", "often_new"
"""The fields of `Schema` that its JSON omits when they are empty."""


class Encoded(NamedTuple):
    """Rows as arrays: int32 `codes` for categories, float64 `numbers` for the other columns."""

    codes: np.ndarray
    numbers: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Encoded":
        return Encoded(self.codes[rows], self.numbers[rows])

    def join(self, *others: "Encoded") -> "Encoded":
        return Encoded(*map(np.concatenate, zip(self, *others, strict=True))) if others else self


@dataclass(frozen=True)
class Schema:
    """How each column is read, decided once at fit.

    Attributes
    ----------
    columns
        The columns in use.
    names
        Every column of the training table, left-out ones too: the order that an array must have.
    is_array
        Whether the training table was numbers without column names.
    identifiers
        Left-out columns whose values never repeat. History reads them where a table has them.
    optional
        The columns that had missing values in training, which a record may omit.
    often_new
        The categories whose values were often new in training, so that new ones need no warning.
    is_strict
        Whether any unreadable cell is an error. A plain PyOD model cannot score one as an anomaly.
    ignored
        The columns named in `ignore=`, which a report must not show. An older model has None.
    """

    columns: tuple[Column, ...]
    names: tuple[Name, ...]
    is_array: bool
    identifiers: tuple[Name, ...] = ()
    optional: tuple[Name, ...] = ()
    often_new: tuple[Name, ...] = ()
    is_strict: bool = False
    ignored: tuple[Name, ...] | None = None

    @cached_property
    def categories(self) -> tuple[Category, ...]:
        """The columns of `Encoded.codes`."""
        return tuple(column for column in self.columns if isinstance(column, Category))

    @cached_property
    def measures(self) -> tuple[Number | Datetime, ...]:
        """The columns of `Encoded.numbers`."""
        return tuple(column for column in self.columns if not isinstance(column, Category))

    @cached_property
    def sources(self) -> dict[Name, Name]:
        """For each column in use, the column of a table that it is read from."""
        return {column.name: getattr(column, "source", column.name) for column in self.columns}

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        return tuple(column for column in self.columns if isinstance(column, Span))

    def __getitem__(self, name: Name) -> Column:
        return self.columns[self._places[name][0]]

    def index_of(self, name: Name) -> int:
        """Return a column's index in `Encoded.codes` if it is a category, or else in `numbers`."""
        return self._places[name][1]

    def cells(self, rows: Encoded, name: Name) -> np.ndarray:
        """Return one column of encoded rows. A time that could not be read is missing."""
        place, index = self._places[name]
        column = self.columns[place]
        if isinstance(column, Category):
            return rows.codes[:, index]
        cells = rows.numbers[:, index]
        is_time = isinstance(column, Datetime)
        return np.where(cells == UNREADABLE, np.nan, cells) if is_time else cells

    def columns_of(self, rows: Encoded, names: Sequence[Name]) -> np.ndarray:
        """Return some columns of encoded rows. Either all or none must be categories."""
        is_category = isinstance(self[names[0]], Category)
        array = rows.codes if is_category else rows.numbers
        n_columns = len(self.categories if is_category else self.measures)
        indices = [self.index_of(name) for name in names]
        return array if indices == list(range(n_columns)) else array[:, indices]

    def select(self, table: Table) -> pd.DataFrame:
        """Return a table's columns in use, under their fitted names, ready for `encode`.

        Columns are matched by name, or else by position. Nested fields are extracted, derived
        columns added, and any `identifiers` that the table has are kept.
        """
        if isinstance(table, list | tuple) and not table:
            table = np.empty((0, len(self.names)))
        frame, names = as_frame_and_names(table)
        if self._matches_by_name(names, isinstance(table, pd.DataFrame)):
            labels = [*map(str, names)]
        elif len(names) == len(self.names):
            labels = [str(name) for name in self.names]
        else:
            raise ValueError(
                f"X has {len(names)} features, but the detector is expecting "
                f"{len(self.names)} features as input: {abridge(self.names)}."
            )
        index_of = {label: index for index, label in enumerate(labels)}
        is_sparse = isinstance(table, list | tuple) or frame.attrs.get(SPARSE)
        for name in self.sources.values():
            if str(name) in index_of:
                continue
            cells = inner_column(frame, name)
            if cells is None and not (is_sparse and name in self.optional):
                refuse_index(frame, [name])
                raise _missing_column_error(name, labels)
            index_of[str(name)] = frame.shape[1]
            frame = frame.assign(**{str(name): cells})
        sources = self.sources | {name: name for name in self.identifiers if str(name) in index_of}
        indices = [index_of[str(name)] for name in sources.values()]
        is_in_order = indices == [*range(frame.shape[1])]
        frame = frame.copy(deep=False) if is_in_order else frame.take(indices, axis=1)
        frame.columns = _column_index(*sources).view()
        for column in self.categories:
            if column.holds_lists:
                frame[column.name] = frame[column.name].astype(object).map(as_cell)
        for span in self.spans:
            ends = (self[name].encode(frame[name]) for name in (span.start, span.source))
            frame[span.name] = span.days(*ends)
        return frame

    def select_to_encode(self, table: Table) -> pd.DataFrame | Columns:
        """Return `select(table)`, or just its `Columns` if it is short and needs no conversion."""
        is_short = isinstance(table, pd.DataFrame) and len(table) <= _min_block_rows()
        if not (is_short and self._reads_named_columns_as_they_are):
            return self.select(table)
        names = names_of(table)
        refuse_repeated(names)
        sources = self.sources | {name: name for name in self.identifiers if name in names}
        if {*names}.issuperset(sources.values()):
            with suppress(KeyError):  # A label such as a tuple only matches its name as text.
                columns = Columns(table, sources)
                if not columns.has_arrow_types:
                    return columns
        return self.select(table)

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """Encode a frame that `select` returned.

        Raises `CellError` if a column seems to be written in another format than in training.
        """
        rows = self._encode_unchecked(frame, "C")
        for index in _columns_with_unreadable_cells(rows):
            self._refuse_if_misread(frame, index, rows.numbers[:, index])
        return rows

    def map_blocks(
        self,
        compute: Callable[[pd.DataFrame, Encoded], _Result],
        frame: pd.DataFrame,
        warns: bool = True,
        threads: int = 1,
        max_rows: int | None = None,
    ) -> Iterator[_Result]:
        """Encode a selected frame in blocks, to bound memory, and yield `compute` of each in order.

        `compute` takes a block's rows as they are, and encoded. Each thread encodes a block and
        computes it, so one's encoding overlaps another's computing, and the caller's work on the
        results. `warns` enables warnings of unseen values, which come after the last block. An
        empty frame is one block.
        """
        n_rows = len(frame)
        rows_per_thread = math.ceil(min(n_rows, BLOCK_ROWS) / threads)
        size = max(rows_per_thread, _min_block_rows())
        size = min(size, max_rows or size)
        n_unseen = np.zeros(len(self.categories), np.int64)
        checked: set[int] = set()

        def computed(start: int) -> tuple[_Result, Encoded]:
            block = frame if size >= n_rows else frame.iloc[start : start + size]
            rows = self._encode_unchecked(block, "C" if n_rows < _MIN_ROWS_PER_THREAD else "F")
            for index in _columns_with_unreadable_cells(rows):
                if index not in checked:  # A format is judged by the whole column, and only once.
                    numbers = rows.numbers[:, index] if block is frame else None
                    self._refuse_if_misread(frame, index, numbers)
                    checked.add(index)
            return compute(block, rows), rows

        starts = range(0, max(n_rows, 1), size)
        is_parallel = min(threads, len(starts)) > 1
        results = map_ahead(computed, starts, threads) if is_parallel else map(computed, starts)
        for result, rows in results:
            if warns and np.count_nonzero(rows.codes) < rows.codes.size:
                n_unseen += (rows.codes == UNSEEN).sum(axis=0)
            yield result
        if np.count_nonzero(n_unseen):
            self.warn_of_unseen(frame, n_unseen)

    def warn_of_unseen(self, frame: pd.DataFrame, counts: np.ndarray) -> None:
        """Warn, at most once per column, of unseen values that suggest a change of format.

        `counts` holds each category's number of unseen cells.
        """
        for column, count in zip(self.categories, counts, strict=True):
            if not count:
                continue
            cells = frame[column.name]
            has_warned = column.warn_of_twins(distinct(cells[column.encode(cells) == UNSEEN])[1])
            if not has_warned and column.name not in self.often_new:
                _warn_if_mostly_unseen(column, cells, count)

    def select_record(self, record: Mapping[Any, object]) -> dict[Any, object]:
        """Return a copy of a record with the columns in use under their fitted names.

        This is `select` for a single record.
        """
        copy = dict(record)
        if copy.keys() >= self._places.keys() and not self.spans:
            return copy
        by_text = {str(label): value for label, value in copy.items()}
        for name in self.sources.values():
            if str(name) in by_text:
                continue
            try:
                by_text[str(name)] = inner_value(by_text, name)
            except KeyError:
                if name not in self.optional:
                    raise _missing_column_error(name, list(copy)) from None
        sources = self.sources | {name: name for name in self.identifiers}
        named = {name: by_text.get(str(source)) for name, source in sources.items()}
        for span in self.spans:
            ends = (self[name].encode_one(named[name]) for name in (span.start, span.source))
            named[span.name] = float(span.days(*ends))
        return named

    def with_times_parsed(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a selected frame with its times parsed, for a caller that reads them again."""
        for column in self.measures:
            if isinstance(column, Datetime):
                cells = frame[column.name]
                if cells.dtype.kind != "M":
                    frame = frame.copy(deep=False)
                    frame[column.name] = column.parsed(cells)
        return frame

    def encode_record(self, record: Mapping[Any, object]) -> tuple[list[int], list[float]]:
        """Return the codes and the numbers of a record that `select_record` returned."""
        # Loops are faster than comprehensions, which are function calls before Python 3.12.
        codes, numbers = [], []
        for column in self.categories:
            codes.append(column.encode_one(record[column.name]))
        for measure in self.measures:
            numbers.append(measure.encode_one(record[measure.name]))
        if UNSEEN in codes:
            for column, code in zip(self.categories, codes, strict=True):
                if code == UNSEEN:
                    column.warn_of_twins([record[column.name]])
        if UNREADABLE in numbers:
            for measure, number in zip(self.measures, numbers, strict=True):
                cell = record[measure.name]
                is_unreadable = number == UNREADABLE and not isinstance(cell, float)
                if is_unreadable and (self.is_strict or measure.has_other_reading(cell)):
                    raise measure.unreadable_error(cell)
        return codes, numbers

    def with_missing_codes(self, but: Sequence[Name]) -> Self:
        """Return a copy in which each category, except those in `but`, has a code for "missing".

        A missing cell then does not count as an unseen value.
        """
        gap = pd.Series([None])
        columns = (
            column.extended(gap)
            if isinstance(column, Category) and column.name not in but
            else column
            for column in self.columns
        )
        return replace(self, columns=tuple(columns))

    def learn(self, frame: pd.DataFrame, context: Sequence[Name]) -> tuple[Self, Encoded]:
        """Return a schema with codes for a selected frame's new values, and the encoded rows.

        Existing codes do not change. A missing value in a `context` column stays unseen.
        """
        rows = self.encode(frame)
        grown = {}
        for column, codes in zip(self.categories, rows.codes.T, strict=True):
            is_new = codes == UNSEEN
            if is_new.any():
                cells = frame[column.name][is_new]
                grown[column.name] = column.extended(cells, gaps=column.name not in context)
                codes[is_new] = grown[column.name].encode(cells)
        return replace(self, columns=tuple(grown.get(c.name, c) for c in self.columns)), rows

    def mask_new_codes(self, rows: Encoded) -> Encoded:
        """Return rows encoded by an extension of this schema, with the added codes as `UNSEEN`."""
        is_known = rows.codes < [column.size for column in self.categories]
        return rows._replace(codes=np.where(is_known, rows.codes, UNSEEN))

    def as_matrix(self, rows: Encoded, unseen: float) -> np.ndarray:
        """Decode rows into the float64 array of all columns that a detector was fitted on.

        Columns that were left out are 0, and a category that was never seen becomes `unseen`.
        """
        matrix = np.zeros((len(rows.codes), len(self.names)))
        for column in self.columns:
            cells = self.cells(rows, column.name)
            if isinstance(column, Category):
                cells = np.array([unseen, *map(as_number, column.vocabulary)])[cells]
            matrix[:, self.names.index(column.name)] = cells
        return matrix

    def describe(self) -> pd.Series:
        """Return each training column's kind, such as "category", "number" or "left out"."""
        kinds = {column.name: column.kind for column in self.columns}
        return pd.Series({name: kinds.get(name, "left out") for name in self.names}, name="kind")

    def to_json(self) -> dict[str, Any]:
        columns = [{"kind": column.kind, **asdict(column)} for column in self.columns]
        extras = {
            name: getattr(self, name) for name in _OPTIONAL_JSON_FIELDS if getattr(self, name)
        }
        if self.ignored is not None:
            extras["ignored"] = self.ignored
        return {"columns": columns, "names": self.names, "is_array": self.is_array} | extras

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        columns = tuple(_column_from_json(**column) for column in data["columns"])
        lists: dict[str, Any] = {name: tuple(data.get(name, ())) for name in _OPTIONAL_JSON_FIELDS}
        lists["ignored"] = tuple(data["ignored"]) if "ignored" in data else None
        return cls(columns, tuple(data["names"]), data["is_array"], **lists)

    def _encode_unchecked(self, frame: pd.DataFrame, order: Literal["C", "F"]) -> Encoded:
        """Encode a selected frame. Column-major `order`, "F", is faster to fill if it is long."""
        n_rows = len(frame)
        codes = np.empty((n_rows, len(self.categories)), np.int32, order)
        numbers = np.empty((n_rows, len(self.measures)), np.float64, order)
        for array, columns in ((codes, self.categories), (numbers, self.measures)):
            for index, column in enumerate(columns):
                array[:, index] = column.encode(frame[column.name])
        return Encoded(codes, numbers)

    def _refuse_if_misread(
        self, frame: pd.DataFrame, index: int, numbers: np.ndarray | None
    ) -> None:
        """Raise if the numeric or datetime column at `index` is written in a wrong format.

        `numbers` is the encoded column, or None to encode it here.
        """
        if frame.attrs.get(EXCERPT):
            return
        column = self.measures[index]
        cells = frame[column.name]
        numbers = column.encode(cells) if numbers is None else numbers
        refuse_if_misread(column, cells, numbers, self.is_strict)

    def _matches_by_name(self, names: tuple[Name, ...], is_labelled: bool) -> bool:
        """Return whether to match a table's columns by their `names` and not by position.

        The labels 0, 1, 2... count as positions, unless the other side (training's table or this
        one) has integer labels too. `is_labelled` says that the user passed a DataFrame.
        """
        has_names = names != tuple(range(len(names)))
        if self.names == tuple(range(len(self.names))):
            return has_names and any(isinstance(name, int) for name in names)
        return has_names or (is_labelled and all(isinstance(n, int) for n in self.names))

    @cached_property
    def _reads_named_columns_as_they_are(self) -> bool:
        """Whether all columns have text for a name, and `select` derives or rewrites none."""
        has_names = all(isinstance(name, str) for name in self.names)
        return has_names and not (self.spans or any(c.holds_lists for c in self.categories))

    @cached_property
    def _places(self) -> dict[Name, tuple[int, int]]:
        """Each column's index in `columns`, and its index in `Encoded.codes` or `numbers`."""
        inner = {
            c.name: i for group in (self.categories, self.measures) for i, c in enumerate(group)
        }
        return {column.name: (i, inner[column.name]) for i, column in enumerate(self.columns)}


def fingerprints(schema: Schema, rows: Encoded, ids: np.ndarray | None = None) -> np.ndarray:
    """Return a uint64 hash of each encoded row, together with its `ids` if they are given.

    Values are first rounded to the precision that every file format keeps: float32 for a plain
    number, and whole thousandths (milliseconds, for a time) for the other types.
    """
    is_number = [type(column) is Number for column in schema.measures]
    with np.errstate(over="ignore"):
        thousandths = np.floor(np.round(rows.numbers * 1e6) / 1e3)
        numbers = np.where(is_number, rows.numbers.astype(np.float32), thousandths)
    # Equal values need equal bits: adding 0 turns -0 into 0, and NaN has many bit patterns.
    bits = np.where(np.isnan(numbers), np.e, numbers + 0.0).view(np.int64)
    parts = [rows.codes, bits] if ids is None else [rows.codes, bits, ids]
    cells = np.hstack(parts).view(np.uint64)
    cells += np.arange(cells.shape[1], dtype=np.uint64) * np.uint64(HASH_MULTIPLIER)
    for _ in range(3):
        cells = (cells ^ cells >> np.uint64(32)) * np.uint64(HASH_MULTIPLIER)
    return cells.sum(axis=1)


def _min_block_rows() -> int:
    """Return the length up to which `Schema.map_blocks` takes a table as one block."""
    return min(_MIN_ROWS_PER_THREAD, BLOCK_ROWS)


def _columns_with_unreadable_cells(rows: Encoded) -> list[int]:
    """Return the indices of the columns of `Encoded.numbers` that have an unreadable cell."""
    is_unreadable = rows.numbers == UNREADABLE
    if not np.count_nonzero(is_unreadable):  # This is the fastest test for the usual case.
        return []
    return np.flatnonzero(is_unreadable.any(axis=0)).tolist()


@lru_cache(maxsize=64)
def _column_index(*names: Name) -> pd.Index:
    """Return names as an index of objects, in which pandas finds a column faster than in text."""
    return pd.Index(names, object)


def _column_from_json(kind: str, name: Name, **details: Any) -> Column:
    """Rebuild a column from its JSON. Unknown keys are ignored, and lists become tuples."""
    cls: Any = _COLUMN_TYPES[kind]
    known = {field.name: details[field.name] for field in fields(cls) if field.name in details}
    return cls(name, **{k: tuple(v) if isinstance(v, list) else v for k, v in known.items()})


def _missing_column_error(name: Name, present: list[Any]) -> ValueError:
    return ValueError(f"Column {name!r} is missing. {suggest_name(name, present)}")


def _warn_if_mostly_unseen(column: Category, cells: pd.Series, count: int) -> None:
    """Warn if most of a batch's cells are unseen and not blank. `count` includes blank ones."""
    if len(cells) < MIN_ROWS_TO_WARN or count <= len(cells) / 2:
        return
    sample = cells.iloc[:: max(1, len(cells) // 1000)]
    new = [text for text in map(as_text, sample[column.encode(sample) == UNSEEN]) if text.strip()]
    if len(new) > len(sample) / 2:
        known = next(filter(None, column.vocabulary), "")
        warn(
            f"Most values of column {column.name!r} were not seen in training, such as "
            f"{new[0]!r}. Training had values like {known!r}.",
        )
