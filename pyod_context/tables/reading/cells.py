"""From a file's cells to what the table layer reads: its names, marks in numbers, and times."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Self

import pandas as pd
import pyarrow as pa

from pyod_context.tables.columns import Category, Column, Datetime, map_distinct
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
class Marks:
    """How numbers are written. With a decimal comma, points mark thousands unless others do."""

    decimal: str = "."
    thousands: str | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(options.decimal, options.thousands)

    @classmethod
    def that_read(cls, values: Iterable[object]) -> list[Self]:
        """The plainest marks, for each decimal mark, under which all values are numbers."""
        texts = [text for text in map(as_text, values) if not is_blank(text)]
        found = {}
        for decimal, thousands in product(",.", ("space", "'", ",", None)):
            marks = cls(decimal, thousands)
            is_read = (re.fullmatch(marks._number, t) or _is_bare(t) for t in texts)
            if decimal != thousands and marks != cls() and all(is_read):
                found[decimal] = marks
        return [*found.values()]

    def __str__(self) -> str:
        thousands = {None: "", "'": '--thousands "\'"'}.get(
            self.thousands, f"--thousands {self.thousands}"
        )
        return f"{'--decimal , ' * (self.decimal == ',')}{thousands}".strip()

    def numbers_in(self, frame: pd.DataFrame) -> list[str]:
        """The text columns that mostly hold such numbers, or that should. An address is none."""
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

    def removed(self, frame: pd.DataFrame, names: Iterable[object]) -> pd.DataFrame:
        """Turn 1.234,5 and the like into 1234.5, in the named columns."""
        frame = frame.copy()
        for name in names:
            if pd.api.types.is_string_dtype(cells := frame[name]):
                fits = cells.str.fullmatch(self._number)
                strays = cells[~fits & cells.str.fullmatch(r"[-+]?\d*\.\d+(e[-+]?\d+)?")]
                if len(strays):
                    message = (
                        f"Column {name!r} has {quoted(strays.iloc[0])}, but --decimal is a comma."
                    )
                    raise CellError(message, str(name), strays.iloc[0])
                plain = cells.str.replace(self._group, "", regex=True).str.replace(
                    self.decimal, "."
                )
                frame[name] = cells.mask(fits, plain)
        return frame

    @property
    def _group(self) -> str:
        return THOUSANDS[self.thousands or "."]

    @property
    def _number(self) -> str:
        whole = rf"\d+|[1-9]\d{{0,2}}({self._group}\d{{2,3}})*{self._group}\d{{3}}"
        fraction = rf"[{self.decimal}]\d+"
        return rf"[-+{MINUS}]?(({whole})({fraction})?|{fraction})([eE][-+]?\d+)?"


def frame_for(schema: Schema, table: pa.Table, data: "Data") -> pd.DataFrame:
    """The columns that a model uses, under its names for them."""
    kinds, frame = schema.describe(), as_frame(table)
    frame.columns = [match_case(n, map(str, kinds.index), frame.columns) for n in frame.columns]
    # Release 0.1.0 took a separator at the end of each line for a column.
    for name in {*map(str, kinds.index)} - {*frame.columns}:
        if re.fullmatch(r"column \d+", name):
            frame[name] = ""
    if data.is_sparse:
        frame = _with_absent_fields(frame, schema)
    frame, others = schema.select(frame), _in_other_formats(schema, data.options.time_format)
    if (marks := Marks.of(data.options)) != Marks():
        columns = (others.get(column.name, column) for column in schema.columns)
        frame = marks.removed(frame, [c.name for c in columns if _is_written_as_numbers(c)])
    for column in others.values():
        times = map_distinct(frame[column.name], column.read, object)
        frame[column.name] = pd.Series(times, dtype=object)
    return frame


def time_format_of(options: Options, names: Sequence[str]) -> TimeFormat:
    """As a detector's parameter of that name."""
    by_column: dict[Name, str] = {match_case(n, names): format for n, format in options.time_format}
    if "" in by_column and len(options.time_format) > 1:
        raise ValueError("Give each of several --time-format its column, as in created=dmy.")
    return by_column.get("", by_column) or None


def match_case(name: str, known: Iterable[str], taken: Collection[str] = ()) -> str:
    """The known name that differs from `name` in case or spaces only, if there is exactly one."""
    matches = [other for other in known if other.casefold().strip() == name.casefold().strip()]
    return matches[0] if len(matches) == 1 and matches[0] not in taken else name


def _with_absent_fields(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """A few lines may all lack a field. If training's never did, it is no time, nor most fields."""
    absent = [c for c in schema.columns if str(c.name) not in frame and c.name in schema.names]
    odd = [str(c.name) for c in absent if c.name not in schema.optional and c.kind != "datetime"]
    if 0 < len(odd) < len(schema.columns) / 2:
        warn(f"No line has {', '.join(map(repr, odd))}. Those cells count as missing.")
        frame = frame.assign(**dict.fromkeys(odd, ""))
    return frame.assign(**{str(c.name): "" for c in absent if c.name in schema.optional})


def _in_other_formats(schema: Schema, formats: Sequence[tuple[str, str]]) -> dict[Name, Datetime]:
    """Than training's. One without a column's name serves every datetime."""
    dated = {str(c.name): c for c in schema.columns if isinstance(c, Datetime)}
    changed = {}
    for name, format in formats:
        check_format(format)
        wanted = match_case(name, dated) if name else [*dated]
        for column in (dated[str(found)] for found in resolve(wanted, [*dated], "--time-format")):
            changed[column.name] = replace(column, format=format)
    return changed


def _is_written_as_numbers(column: Column) -> bool:
    """Whole-number IDs were numbers first, and lost their thousands marks in `fit`."""
    if isinstance(column, Figures | Span):
        return False
    if isinstance(column, Category):
        return "".join(column.vocabulary).isdecimal()
    return not isinstance(column, Datetime) or column.format in UNITS


def _is_bare(text: str) -> bool:
    return is_number(text) and "." not in text
