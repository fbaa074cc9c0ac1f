"""Convert a table of text to a DataFrame with numbers and times, for `read_table`.

A column is converted only if all of its text clearly has that type. The rest is left for a detector
to infer.
"""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.tables import dates, time_formats
from pyod_context.tables.arrow_text import (
    all_match,
    contiguous,
    empty_as_null,
    has_any,
    map_columns,
)
from pyod_context.tables.columns import map_distinct
from pyod_context.tables.errors import CellError
from pyod_context.tables.frames import as_frame
from pyod_context.tables.identifiers import are_versions
from pyod_context.tables.reading.cells import NumberFormat, time_format_of
from pyod_context.tables.reading.files import Options
from pyod_context.tables.sampling import mostly, sample_values
from pyod_context.tables.values import NO_NUMBER, is_blank

_NUMBER = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE][-+]?\d\d?)?"
"""Matches text that is safe to convert to a number.

A leading zero, a plus sign or more digits than a float holds is the mark of an ID.
"""

_YEAR_FIRST_OR_MONTH_NAME = re.compile(r"\d{4}|(?=.*\d).*[A-Za-z]{3}")

_PROBE_CELLS = 32
"""The number of evenly spaced cells that are tried as numbers or times before a whole column is."""


def typed_frame(table: pa.Table, options: Options, *, is_text: bool) -> pd.DataFrame:
    """Return the table with its numbers and times converted, and with empty text as missing.

    Unless the table `is_text`, its columns have types, and only the options change them.
    """
    marks = NumberFormat.of(options)
    time_format = time_format_of(options, table.column_names)
    formats = {}
    if marks != NumberFormat() or time_format or not is_text:
        frame = as_frame(table)
        if marks != NumberFormat():
            frame = marks.normalize(frame, marks.numeric_columns(frame))
        formats = time_formats.formats_by_column(time_format, frame, (), ())
        if not is_text:
            for name, format in formats.items():
                frame[name] = _parse_times(str(name), frame[name], format)
            return frame
        table = pa.table({name: pa.array(frame[name], pa.large_string()) for name in frame})

    def convert(name: str) -> pd.Series:
        texts = empty_as_null(table[name])
        if name in formats:
            return _parse_times(name, texts.to_pandas(), formats[name])
        return _typed_column(name, texts)

    return pd.DataFrame(map_columns(convert, table), pd.RangeIndex(len(table)), copy=False)


def _typed_column(name: str, texts: pa.ChunkedArray) -> pd.Series:
    """Return a column as times, integers or floats if its text clearly is that, else as text."""
    step = len(texts) // _PROBE_CELLS + 1
    probe = [texts[row].as_py() for row in range(0, len(texts), step)]
    probe = [text for text in probe if not is_blank(text)] or sample_values(texts.to_pandas())
    converted = None
    if probe and all(re.fullmatch(_NUMBER, text) for text in probe):
        converted = _as_numbers(name, _joined(texts), probe)
    elif mostly(probe, _is_unambiguous_time):
        converted = _as_times(name, _joined(texts))
    return texts.to_pandas() if converted is None else converted


def _joined(texts: pa.ChunkedArray) -> pa.Array:
    """Return a column as one array, whose text may exceed the 2 GiB of Arrow's plain strings."""
    return contiguous(texts.cast(pa.large_string()))


def _as_numbers(name: str, texts: pa.Array, probe: list[str]) -> pd.Series | None:
    """Return a column as numbers, or None if it has other text or holds version numbers."""
    numbers = texts
    if not all_match(texts, _NUMBER):
        is_gap = pc.is_in(pc.utf8_lower(texts), pa.array(sorted(NO_NUMBER), texts.type))
        numbers = pc.if_else(is_gap, None, texts)
        if not all_match(numbers, _NUMBER):
            return None
    if not has_any(numbers, ".eE"):
        nullable = {pa.int64(): pd.Int64Dtype()} if numbers.null_count else {}
        return numbers.cast(pa.int64()).to_pandas(types_mapper=nullable.get).copy()
    # Versions are few, so a column whose probe has hardly any repeats is judged by the probe alone.
    is_varied = len({*probe}) > 0.9 * _PROBE_CELLS
    values = probe if is_varied else texts.drop_null().unique().to_pylist()
    return None if are_versions(name, values) else numbers.cast(pa.float64()).to_pandas().copy()


def _as_times(name: str, texts: pa.Array) -> pd.Series | None:
    """Return a column as times, or None if too many of its cells are something else."""
    if (times := dates.parse_iso(texts)) is not None:
        return pd.Series(times, copy=True)
    try:
        return _parse_times(name, texts.to_pandas(), None)
    except CellError:
        return None


def _is_unambiguous_time(text: str) -> bool:
    """Return whether text is a time with its year first or its month in letters.

    The order of day and month in any other time is left for the model to infer.
    """
    return bool(_YEAR_FIRST_OR_MONTH_NAME.match(text)) and dates.is_time(text)


def _parse_times(name: str, cells: pd.Series, format: str | None) -> pd.Series:
    """Parse a column of times. Without a `format`, it stays text if no one dtype holds them all."""
    column = time_formats.as_datetime(name, cells, format)
    parsed = column.parsed(cells)
    if parsed.dtype.kind != "M":
        parsed = pd.Series([*map_distinct(cells, column.read, object)], cells.index)
    return parsed if parsed.dtype.kind == "M" or format else cells
