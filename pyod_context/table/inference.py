"""Decide what each column of a training table is. Values decide, not dtypes."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import time as time_of_day
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pyod_context.table.columns import Category, Column, Datetime, Number, Position, distinct
from pyod_context.table.frames import Name, Names, has_names, names_of, resolve
from pyod_context.table.identifiers import is_counter, is_identifier, values_recur
from pyod_context.table.schema import Schema
from pyod_context.table.values import ISO_TIME, TIME_TYPES, as_number, as_time, is_blank
from pyod_context.table.warnings import warn

MAX_COLUMNS = 2_000
"""Beyond this, a fit outgrows a laptop's memory, and a file its 2 GiB."""

_FEW_VALUES = 20
"""So few values such as "4G" are names. More, such as "12 kg", are measurements."""

_PADDED = re.compile(r"0\d+")
_PUNCTUATED = re.compile(
    r"""[-+(]?[$€£¥]?\ ?[-+]?
    (\d{1,3}(?P<group>[.,'\s])\d{3}((?P=group)\d{3})*((?!(?P=group))[.,]\d+)? | \d+([.,]\d+)?)
    (\s?[%$€£¥)-])?""",
    re.VERBOSE,
)
_WITH_UNIT = re.compile(_PUNCTUATED.pattern + r"(\s[^\W\d]{1,3} | [^\W\d]{1,2})?", re.VERBOSE)
_LOCAL_DATE = re.compile(
    r"(\d\d?([./-])(\d\d?|[A-Za-z]{3})\2\d{4} | \d\d?([/-])(\d\d?|[A-Za-z]{3})\4\d\d"
    r"| \d{4}[./]\d\d?[./]\d\d? | [A-Z][a-z]{2,8}\ \d\d?,\ \d{4} | \d\d?\ [A-Z][a-z]{2,8}\ \d{4})"
    r"(,?\ \d\d?:\d\d.*)?",
    re.VERBOSE,
)


def infer_schema(
    frame: pd.DataFrame,
    *,
    context: tuple[Name, ...] = (),
    categorical: Names = None,
    numeric: Names = None,
    ignore: Names = None,
    time: tuple[Name, ...] = (),
    entities: tuple[Name, ...] = (),
) -> Schema:
    """Return the schema of a training table, given the columns' roles and the user's overrides."""
    names = names_of(frame)
    categories = resolve(categorical, names, "categorical")
    numbers = resolve(numeric, names, "numeric")
    ignored = resolve(ignore, names, "ignore")
    _refuse_overlap(categories, numbers, "categorical and numeric")
    _refuse_overlap(context, ignored, "context and ignore")
    _refuse_overlap(time, (*context, *entities), "time and context or entities")
    _refuse_overlap(time, (*categories, *ignored), "time and categorical or ignore")
    _refuse_overlap(entities, (*numbers, *ignored), "entities and numeric or ignore")
    if len(names) - len(ignored) > MAX_COLUMNS:
        raise ValueError(f"The table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")

    columns: dict[Name, Column | None] = {}
    guessed: list[Name] = []
    for name, (_, cells) in zip(names, frame.items(), strict=True):
        if name in time:
            columns[name] = _infer_time(name, cells)
        elif name in numbers:
            columns[name] = Number(name)
        elif name in (*categories, *entities) or (
            time and name in context and _names_actors(cells)
        ):
            columns[name] = _category(name, cells, name in context)
        elif name not in ignored:
            columns[name] = _infer_column(name, cells, name in context)
            if name not in context and (ids := _whole_ids(columns[name], cells)) is not None:
                columns[name] = _as_ids(name, cells, ids)
                guessed.append(name)
    _warn_of_identifiers(columns, guessed)
    if not any(column and name not in context for name, column in columns.items()):
        raise ValueError(
            f"No column is left to score: of {len(names)} feature(s) (shape={frame.shape}), "
            "every one is a context, ignored or left out."
        )
    is_array = not has_names(frame) and all(dtype.kind in "iuf" for dtype in frame.dtypes)
    return Schema(tuple(filter(None, columns.values())), names, is_array)


def _infer_column(name: Name, cells: pd.Series, is_context: bool) -> Column | None:
    """The column's kind, or None for a row ID or free text."""
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: see column {name!r}.")
    sample = _sample(cells)
    if cells.dtype.kind in "iufm" and sample:
        return _infer_numbers(name, cells, is_context)
    declared = isinstance(cells.dtype, pd.CategoricalDtype)
    if not declared and (datetime := _as_datetime(name, cells, sample)):
        return datetime
    if not declared and _holds_numbers(cells, sample, is_context):
        return _infer_numbers(name, cells, is_context)
    if not declared and _mostly(sample, lambda value: _matches(_LOCAL_DATE, value)):
        raise ValueError(
            f"Column {name!r} holds dates such as {sample[0]!r}, which can be read in more than "
            f"one way. Convert them to datetimes or ISO 8601, or fit with categorical=[{name!r}]."
        )
    return _category(name, cells, is_context) if is_context or values_recur(cells) else None


def _as_datetime(name: Name, cells: pd.Series, sample: list[Any]) -> Datetime | None:
    if cells.dtype.kind == "M":
        return Datetime(name, getattr(pa.array(cells.iloc[:1]).type, "tz", None))
    if not _mostly(sample, _is_time):
        return None
    Datetime(name, None).encode(pd.Series(sample))  # Names any cell that is no real date.
    return Datetime(name, _zone(sample))


def _infer_time(name: Name, cells: pd.Series) -> Datetime | Position:
    if not (sample := _sample(cells)):
        raise ValueError(f"time: column {name!r} is empty.")
    if isinstance(sample[0], time_of_day):
        raise ValueError(f"time: column {name!r} has times of day, which need their dates.")
    if datetime := _as_datetime(name, cells, sample):
        return datetime
    if strays := [value for value in sample if not _is_number(value)]:
        raise ValueError(
            f"time: column {name!r} must hold datetimes or numbers, but has {strays[0]!r}. "
            "Text must be ISO 8601, as in 2026-03-31 14:05."
        )
    return Position(name)


def _names_actors(cells: pd.Series) -> bool:
    """Whether a context names actors, however seldom they recur: it is no time and no amount."""
    sample = _sample(cells)
    is_amount = all(map(_is_number, sample)) and any(as_number(value) % 1 for value in sample)
    return not (is_amount or _mostly(sample, _is_time))


def _holds_numbers(cells: pd.Series, sample: list[Any], is_context: bool) -> bool:
    """Whether text or objects are meant as numbers. If so, encoding will refuse any stray text."""
    if not _mostly(sample, _is_number):
        # "1,5" is a number in any column, but "4G" or "12 kg" only among many like it.
        dressed = _WITH_UNIT if len(set(sample)) > _FEW_VALUES and not is_context else _PUNCTUATED
        return _mostly(sample, lambda value: _is_number(value) or _matches(dressed, value))
    values = distinct(cells)[1]
    if any(_matches(_PADDED, value) for value in values):
        return False
    is_mixed = not all(is_blank(value) or _is_number(value) for value in values)
    whole = all(as_number(value) % 1 == 0 for value in sample if _is_number(value))
    return not (is_context and whole and is_mixed)


def _infer_numbers(name: Name, cells: pd.Series, is_context: bool) -> Column | None:
    numbers = _finite_numbers(name, cells)
    if not len(numbers) or np.any(numbers % 1):
        return Number(name)
    if is_context:
        repeats = cells.nunique() <= 0.9 * len(numbers)
        return _category(name, cells, is_context) if repeats else Number(name)
    return None if is_counter(numbers) else Number(name)


def _whole_ids(column: Column | None, cells: pd.Series) -> np.ndarray | None:
    """The column's numbers, if they look like identifiers."""
    if not isinstance(column, Number) or cells.dtype.kind == "m":
        return None
    numbers = _finite_numbers(column.name, cells)
    return numbers if not np.any(numbers % 1) and is_identifier(column.name, numbers) else None


def _as_ids(name: Name, cells: pd.Series, ids: np.ndarray) -> Category | None:
    """IDs that only rise, such as those of sessions, are all new tomorrow."""
    recur = values_recur(cells) and np.any(np.diff(ids) < 0)
    return _category(name, cells, is_context=False) if recur else None


def _finite_numbers(name: Name, cells: pd.Series) -> np.ndarray:
    numbers = Number(name).encode(cells)
    return numbers[np.isfinite(numbers)]


def _category(name: Name, cells: pd.Series, is_context: bool) -> Category:
    """A missing context is an unknown one."""
    return Category(name, ()).extended(cells, gaps=not is_context)


def _sample(cells: pd.Series) -> list[Any]:
    """Up to about 2,000 cells that hold a value, spread over the column."""
    if cells.dtype.kind in "iufM":
        filled = cells.dropna()
    else:
        places, values = distinct(cells)
        filled = cells[np.array([*(not is_blank(value) for value in values), False])[places]]
    return filled.iloc[:: max(1, len(filled) // 1000)].tolist()


def _mostly(sample: list[Any], test: Callable[[Any], bool]) -> bool:
    return sum(n for value, n in Counter(sample).items() if test(value)) > len(sample) / 2


def _matches(pattern: re.Pattern[str], value: object) -> bool:
    return isinstance(value, str) and bool(pattern.fullmatch(value.strip()))


def _is_time(value: object) -> bool:
    return isinstance(value, TIME_TYPES) or _matches(ISO_TIME, value)


def _is_number(value: object) -> bool:
    try:
        as_number(value)
    except (TypeError, ValueError):
        return False
    return not isinstance(value, bool | np.bool_)


def _zone(sample: list[Any]) -> str | None:
    """Text gives offsets but no zone. Unless they are all UTC's, its own wall clock is kept."""
    times = list(filter(_is_time, sample))
    if isinstance(times[0], str):
        return (
            "UTC"
            if all(as_time(time).utcoffset() == timedelta(0) for time in times[::10])
            else None
        )
    return pa.scalar(as_time(times[0])).type.tz


def _refuse_overlap(first: tuple[Name, ...], second: tuple[Name, ...], parameters: str) -> None:
    for name in first:
        if name in second:
            raise ValueError(f"Column {name!r} is in both {parameters}.")


def _warn_of_identifiers(columns: dict[Name, Column | None], guessed: list[Name]) -> None:
    left_out = ", ".join(repr(name) for name, column in columns.items() if column is None)
    categories = ", ".join(repr(name) for name in guessed if columns[name])
    if left_out:
        warn(
            f"Left out as row IDs or free text: {left_out}. To keep a column, "
            "name it in categorical= or numeric=; to silence this, in ignore=."
        )
    if categories:
        warn(
            f"Read as identifiers, and not as amounts: {categories}. To silence this, name a "
            "column in categorical=; if it does hold amounts, in numeric=."
        )
