"""From a file's cells to what the table layer reads: its names, marks in numbers, and times."""

import re
from argparse import Namespace
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import pandas as pd
import pyarrow as pa

from pyod_context.table.columns import Datetime, map_distinct
from pyod_context.table.dates import check_format
from pyod_context.table.errors import CellError, quoted
from pyod_context.table.frames import as_frame, resolve
from pyod_context.table.schema import Schema
from pyod_context.table.values import as_text, is_number

THOUSANDS = {",": ",", ".": r"\.", "'": "['\u2019]", "space": "[ \u00a0\u202f]"}
"""What --thousands takes, and the marks that each stands for."""


@dataclass(frozen=True)
class Marks:
    """How numbers are written. With a decimal comma, points mark thousands unless others do."""

    decimal: str = "."
    thousands: str | None = None

    @classmethod
    def of(cls, options: Namespace) -> Self:
        if options.decimal == options.thousands:
            raise ValueError(f"--decimal and --thousands are both {options.decimal!r}.")
        return cls(options.decimal, options.thousands)

    @classmethod
    def that_read(cls, values: Iterable[object]) -> list[Self]:
        """The plainest marks, for each decimal mark, under which all values are numbers."""
        texts = [text for text in map(as_text, values) if text]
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
        texts = ((n, c[c != ""]) for n, c in frame.items() if pd.api.types.is_string_dtype(c))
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
        whole = rf"\d*|[1-9]\d{{0,2}}({self._group}\d{{2,3}})*{self._group}\d{{3}}"
        return rf"[-+]?({whole})([{self.decimal}]\d+)?([eE][-+]?\d+)?"


def frame_for(schema: Schema, table: pa.Table, options: Namespace) -> pd.DataFrame:
    """The columns that a model uses, under its names for them."""
    kinds, frame = schema.describe(), as_frame(table)
    frame.columns = [match_case(n, map(str, kinds.index), frame.columns) for n in frame.columns]
    # Release 0.1.0 took a separator at the end of each line for a column.
    for name in {*map(str, kinds.index)} - {*frame.columns}:
        if re.fullmatch(r"column \d+", name):
            frame[name] = ""
    frame = _with_times(schema, schema.select(frame), options.time_format or ())
    if (marks := Marks.of(options)) == Marks():
        return frame
    # Whole-number IDs were numbers first, and lost their thousands marks in `fit`.
    whole = [c.name for c in schema.categories if "".join(c.vocabulary).isdecimal()]
    return marks.removed(frame, [*kinds.index[kinds.isin(["number", "position"])], *whole])


def match_case(name: str, known: Iterable[str], taken: Collection[str] = ()) -> str:
    """The known name that differs from `name` in case or spaces only, if there is exactly one."""
    matches = [other for other in known if other.casefold().strip() == name.casefold().strip()]
    return matches[0] if len(matches) == 1 and matches[0] not in taken else name


def _with_times(
    schema: Schema, frame: pd.DataFrame, formats: Sequence[tuple[str, str]]
) -> pd.DataFrame:
    """In other formats than training's. One without a column's name serves every datetime."""
    dated = {str(c.name): c for c in schema.columns if isinstance(c, Datetime)}
    for name, format in formats:
        check_format(format)
        for found in resolve(
            match_case(name, dated) if name else [*dated], [*dated], "--time-format"
        ):
            column = replace(dated[str(found)], format=format)
            frame[column.name] = pd.Series(
                map_distinct(frame[column.name], column.read, object), dtype=object
            )
    return frame


def _is_bare(text: str) -> bool:
    return is_number(text) and "." not in text
