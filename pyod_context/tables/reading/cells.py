"""Adapt the cells that were read from a file to the form that a model expects.

The commands call `frame_for` on each table before scoring it. It matches column names whatever
their case, rewrites numbers such as 1.234,5, and applies --time-format. `read_table` and the fit
command use `NumberFormat` and `time_format_of` directly.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Self

import pandas as pd
import pyarrow as pa

from pyod_context.tables.columns import Category, Column, Datetime, Number, map_distinct
from pyod_context.tables.dates import UNITS, check_format
from pyod_context.tables.derived import Span
from pyod_context.tables.errors import CellError, quoted, warn
from pyod_context.tables.frames import Name, as_frame, resolve
from pyod_context.tables.messages import Figures
from pyod_context.tables.reading.files import THOUSANDS, Options
from pyod_context.tables.schema import Schema
from pyod_context.tables.time_formats import TimeFormat
from pyod_context.tables.values import MINUS, NO_NUMBER, as_text, is_blank, is_number

if TYPE_CHECKING:
    from pyod_context.tables.reading.data import Data


@dataclass(frozen=True)
class NumberFormat:
    """The decimal mark and thousands separator with which a file writes numbers.

    With a decimal comma and no `thousands`, the separator is a point. Its `str` is its flags.
    """

    decimal: str = "."
    thousands: str | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(options.decimal, options.thousands)

    @classmethod
    def candidates(cls, values: Iterable[object]) -> list[Self]:
        """Return the non-default formats under which all values are numbers.

        There is at most one for each decimal mark: the simplest, which is tried last.
        """
        texts = [text for text in map(as_text, values) if not is_blank(text)]
        by_decimal = {}
        for decimal, thousands in product(",.", ("space", "'", ",", None)):
            marks = cls(decimal, thousands)
            is_read = (re.fullmatch(marks._number, t) or _is_number_without_point(t) for t in texts)
            if decimal != thousands and marks != cls() and all(is_read):
                by_decimal[decimal] = marks
        return [*by_decimal.values()]

    def __str__(self) -> str:
        flags = ["--decimal ,"] if self.decimal == "," else []
        if self.thousands == "'":
            flags.append('--thousands "\'"')
        elif self.thousands is not None:
            flags.append(f"--thousands {self.thousands}")
        return " ".join(flags)

    def numeric_columns(self, frame: pd.DataFrame) -> list[str]:
        """Return the names of the text columns in which most cells are numbers.

        Numbers with the wrong decimal mark count, so that `normalize` reports them. A column of IP
        addresses does not.
        """
        texts = (
            (name, cells[~cells.str.lower().isin(NO_NUMBER)])
            for name, cells in frame.items()
            if pd.api.types.is_string_dtype(cells)
        )
        return [
            name
            for name, cells in texts
            if cells.str.fullmatch(rf"{self._number}|[-+]?\d*[.,]\d+").mean() > 0.5
            and (cells.str.contains(",").any() or cells.str.count(r"\.").max() < 3)
        ]

    def normalize(self, frame: pd.DataFrame, names: Iterable[object]) -> pd.DataFrame:
        """Return a copy in which the named columns have 1234.5 for 1.234,5 and the like.

        The cells stay text. Raises CellError at a decimal point where a comma is expected.
        """
        frame = frame.copy()
        for name in names:
            cells = frame[name]
            if not pd.api.types.is_string_dtype(cells):
                continue
            fits = cells.str.fullmatch(self._number)
            wrong = cells[~fits & cells.str.fullmatch(r"[-+]?\d*\.\d+(e[-+]?\d+)?")]
            if len(wrong):
                message = f"Column {name!r} has {quoted(wrong.iloc[0])}, but --decimal is a comma."
                raise CellError(message, str(name), wrong.iloc[0])
            ungrouped = cells.str.replace(self._separator, "", regex=True)
            frame[name] = cells.mask(fits, ungrouped.str.replace(self.decimal, "."))
        return frame

    @property
    def _separator(self) -> str:
        """A regular expression for the thousands separator."""
        return THOUSANDS[self.thousands or "."]

    @property
    def _number(self) -> str:
        """A regular expression for a number in this format. Inner groups may have two digits."""
        whole = rf"\d+|[1-9]\d{{0,2}}({self._separator}\d{{2,3}})*{self._separator}\d{{3}}"
        fraction = rf"[{self.decimal}]\d+"
        return rf"[-+{MINUS}]?(({whole})({fraction})?|{fraction})([eE][-+]?\d+)?"


def frame_for(schema: Schema, table: pa.Table, data: "Data") -> pd.DataFrame:
    """Return the columns of `table` that a model uses, named and formatted as in its `schema`.

    `data` is the input that the table came from, whose options say how it writes numbers and times.
    """
    kinds = schema.describe()
    frame = as_frame(without_unused_fields(schema, table, data))
    frame.columns = [match_case(n, map(str, kinds.index), frame.columns) for n in frame.columns]
    # A model from release 0.1.0 has an empty column for a separator at the end of each line.
    for name in {*map(str, kinds.index)} - {*frame.columns}:
        if re.fullmatch(r"column \d+", name):
            frame[name] = ""
    if data.is_sparse:
        frame = _with_absent_fields(frame, schema)
    frame = schema.select(frame)
    overrides = _time_format_overrides(schema, data.options.time_format)
    marks = NumberFormat.of(data.options)
    if marks != NumberFormat():
        columns = (overrides.get(column.name, column) for column in schema.columns)
        if marks == NumberFormat(",") and "decimal" not in data.given:
            _refuse_decimal_points(frame, [c.name for c in schema.columns if type(c) is Number])
        frame = marks.normalize(frame, [c.name for c in columns if _is_written_as_numbers(c)])
    for column in overrides.values():
        times = map_distinct(frame[column.name], column.read, object)
        frame[column.name] = pd.Series(times, dtype=object)
    return frame


def without_unused_fields(schema: Schema, table: pa.Table, data: "Data") -> pa.Table:
    """Drop the fields of records that a model does not read, of which there may be thousands.

    If a required field is absent, all are kept, so that the error can suggest one of them.
    """
    names = [name.casefold().strip() for name in table.column_names]
    used = {str(n).casefold().strip(): n for n in (*schema.sources.values(), *schema.identifiers)}
    absent = {used[name] for name in used.keys() - names} - {*schema.optional, *schema.identifiers}
    if absent or not data.is_sparse:
        return table
    return table.select([index for index, name in enumerate(names) if name in used])


def time_format_of(options: Options, names: Sequence[str]) -> TimeFormat:
    """Return --time-format as a detector's `time_format`: one format, a dict by column, or None."""
    by_column: dict[Name, str] = {match_case(n, names): format for n, format in options.time_format}
    if "" in by_column and len(options.time_format) > 1:
        raise ValueError("Give each of several --time-format its column, as in created=dmy.")
    return by_column.get("", by_column) or None


def match_case(name: str, known: Iterable[str], taken: Collection[str] = ()) -> str:
    """Return the `known` name that equals `name` but for case and surrounding spaces.

    Return `name` itself if there is not exactly one such name, or if that one is already `taken`.
    """
    matches = [other for other in known if other.casefold().strip() == name.casefold().strip()]
    return matches[0] if len(matches) == 1 and matches[0] not in taken else name


def _refuse_decimal_points(frame: pd.DataFrame, names: Sequence[Name]) -> None:
    """Raise CellError if numbers for which a model remembers a decimal comma may have points.

    They may if none has a comma, and every cell of one column is like 32.770.
    """
    texts = [frame[name] for name in names if pd.api.types.is_string_dtype(frame[name])]
    if any(cells.str.contains(",", regex=False).any() for cells in texts):
        return
    for cells in texts:
        filled = cells[~cells.str.lower().isin(NO_NUMBER)]
        if len(filled) and filled.str.fullmatch(r"[-+]?\d{1,3}\.\d{3}").all():
            message = (
                f"Column {cells.name!r} has {quoted(filled.iloc[0])}, and no number has a decimal "
                "comma. If points mark thousands, pass --decimal , and if not, --decimal ."
            )
            raise CellError(message, str(cells.name), filled.iloc[0])


def _with_absent_fields(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Add an empty column for each of the model's fields that no record of this batch has.

    A field that was never missing in training gives a warning. It is not added, so that the schema
    raises, if it is a datetime or if such fields are half of the columns or more.
    """
    absent = [c for c in schema.columns if str(c.name) not in frame and c.name in schema.names]
    required = [
        str(c.name) for c in absent if c.name not in schema.optional and c.kind != "datetime"
    ]
    if 0 < len(required) < len(schema.columns) / 2:
        warn(f"No line has {', '.join(map(repr, required))}. Those cells count as missing.")
        frame = frame.assign(**dict.fromkeys(required, ""))
    return frame.assign(**{str(c.name): "" for c in absent if c.name in schema.optional})


def _time_format_overrides(
    schema: Schema, formats: Sequence[tuple[str, str]]
) -> dict[Name, Datetime]:
    """Return the datetime columns whose training format --time-format overrides, by name.

    A format without a column name applies to every datetime column.
    """
    datetimes = {str(c.name): c for c in schema.columns if isinstance(c, Datetime)}
    changed = {}
    for name, format in formats:
        check_format(format)
        wanted = match_case(name, datetimes) if name else [*datetimes]
        for column in (
            datetimes[str(found)] for found in resolve(wanted, [*datetimes], "--time-format")
        ):
            changed[column.name] = replace(column, format=format)
    return changed


def _is_written_as_numbers(column: Column) -> bool:
    """Return whether a column's cells are numbers in a file, and so follow its number format.

    That includes a category of integer IDs, whose thousands separators the fit command removed.
    """
    if isinstance(column, Figures | Span):
        return False
    if isinstance(column, Category):
        return "".join(column.vocabulary).isdecimal()
    return not isinstance(column, Datetime) or column.format in UNITS


def _is_number_without_point(text: str) -> bool:
    return is_number(text) and "." not in text
