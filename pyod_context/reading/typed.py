"""`read_table`: what the commands read, as a DataFrame with numbers and times."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import pandas as pd

from pyod_context.reading.cells import Marks, time_format_of
from pyod_context.reading.data import Data, opened
from pyod_context.reading.options import NAMES, checked
from pyod_context.table import clocks, dates
from pyod_context.table.columns import distinct, map_distinct
from pyod_context.table.errors import CellError
from pyod_context.table.frames import SPARSE, as_frame
from pyod_context.table.identifiers import are_versions
from pyod_context.table.sampling import mostly, some_values
from pyod_context.table.values import NO_NUMBER

_WHOLE = r"-?(0|[1-9]\d{0,14})"
_NUMBER = rf"{_WHOLE}(\.\d+)?([eE][-+]?\d\d?)?"
"""Without leading zeros, a plus sign or more digits than a float holds. Those belong to IDs."""

_FLAG = re.compile(
    rf"--({'|'.join(NAMES).replace('_', '-')})\b(?: (?!or |and )'?(\S+?)'?(?=$| --))?"
)


def read_table(
    path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    format: str | None = None,
    *,
    pattern: str | None = None,
    records: str | None = None,
    year: int | None = None,
    sheet: str | None = None,
    sep: str = ",",
    decimal: Literal[".", ","] = ".",
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    time_format: str | Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read a file, a folder or several files as the commands do. A broken line is an error.

    Numbers and times get their types, and an empty cell is missing. IDs with leading zeros or over
    15 digits stay text, and so do times with several UTC offsets or several readings.

    Parameters
    ----------
    path : str or path, or a list of them
    format : {"csv", "jsonl", "parquet", "apache", "syslog", "zeek", "w3c", "xlsx"}, optional
        By default, the name's ending tells the first three apart.
    pattern : str, optional
        In place of a format: a regular expression for a whole line. Its named groups are columns.
    records : str, optional
        The name of the list of records in a JSON document, or "." if the document is that list.
    year : int, optional
        That of the earliest line, for syslog's times that have none.
    sheet : str, optional
        Of a workbook. By default, the first.
    sep, decimal, thousands, encoding, skip_rows, time_format
        As the commands' flags of these names. See docs/tables.md.
    """
    given = {name: value for name, value in locals().items() if name in NAMES and value is not None}
    paths = [*map(Path, [path] if isinstance(path, str | os.PathLike) else path)]
    try:
        with opened(paths, {name: checked(name, value) for name, value in given.items()}) as data:
            try:
                return _typed(data)
            except CellError as error:
                raise ValueError(f"{data.place_of(error) or data}: {error.args[0]}") from None
    except ValueError as error:
        raise ValueError(_FLAG.sub(_as_keyword, str(error))) from None


def _typed(data: Data) -> pd.DataFrame:
    frame = as_frame(data.whole())
    if (marks := Marks.of(data.options)) != Marks():
        frame = marks.removed(frame, marks.numbers_in(frame))
    formats = clocks.formats_by_column(time_format_of(data.options, data.names), frame, (), ())
    columns = {
        name: _column(str(name), cells, formats.get(name), is_text=data.kind != "parquet")
        for name, cells in frame.items()
    }
    frame = pd.DataFrame(columns, frame.index)
    frame.attrs |= {SPARSE: True} if data.is_sparse else {}
    return frame


def _column(name: str, cells: pd.Series, format: str | None, *, is_text: bool) -> pd.Series:
    cells = cells.mask(cells == "") if is_text else cells
    if format:
        return _times(name, cells, format)
    if not is_text or not (sample := some_values(cells)):
        return cells
    if mostly(sample, _is_dated):
        try:
            return _times(name, cells, None)
        except CellError:
            return cells
    filled = cells[cells.notna() & ~cells.str.lower().isin(NO_NUMBER)]
    if not (len(filled) and filled.str.fullmatch(_NUMBER).all()):
        return cells
    if filled.str.fullmatch(_WHOLE).all():
        return filled.astype("int64" if len(filled) == len(cells) else "Int64").reindex(cells.index)
    is_version = are_versions(name, distinct(cells)[1])
    return cells if is_version else filled.astype(float).reindex(cells.index)


def _is_dated(text: str) -> bool:
    """With its year first, or its month in letters. A model must settle the order of any other."""
    return dates.is_time(text) and bool(re.match(r"\d{4}|.*[A-Za-z]{3}", text))


def _times(name: str, cells: pd.Series, format: str | None) -> pd.Series:
    column = clocks.as_datetime(name, cells, format)
    if (parsed := column.parsed(cells)).dtype.kind != "M":
        parsed = pd.Series([*map_distinct(cells, column.read, object)], cells.index)
    return parsed if parsed.dtype.kind == "M" or format else cells


def _as_keyword(flag: re.Match[str]) -> str:
    value = "" if flag[2] is None else flag[2] if flag[2].isdecimal() else repr(flag[2])
    return f"{flag[1].replace('-', '_')}={value}"
