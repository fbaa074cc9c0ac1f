"""Decide what each column of a training table is. Values decide, not dtypes."""

import re
from collections import Counter
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.tables import time_formats
from pyod_context.tables.columns import (
    UNREADABLE,
    Category,
    Column,
    Number,
    distinct,
    refuse_if_misread,
)
from pyod_context.tables.dates import is_time, needs_pattern, stopwatch
from pyod_context.tables.derived import networks_in, spans_in
from pyod_context.tables.errors import CellError, as_one_error, warn
from pyod_context.tables.frames import MAX_COLUMNS, Name, Names, has_names, names_of, resolve
from pyod_context.tables.identifiers import (
    are_long,
    are_serial_numbers,
    are_versions,
    is_called_id,
    is_counter,
    is_identifier,
    names_events,
    share_of_new,
    values_recur,
)
from pyod_context.tables.messages import LATEST_RULE, Figures, Message, are_messages
from pyod_context.tables.sampling import mostly, some_values
from pyod_context.tables.schema import Schema
from pyod_context.tables.values import (
    as_number,
    decimal_mark_of,
    is_blank,
    is_duration,
    is_number,
    parse_amount,
)

_FEW_VALUES = 20
"""So few values such as "4G" are names. More, such as "12 kg", are measurements."""

_FEW_NAMES = 200
"""Among more, such as commands or tokens, letter case is likely to be meant."""

_OFTEN = 0.2
"""Where this share of training's last rows had a new value, a batch of new ones is no surprise."""

_ROWS_TO_TELL, _NEARLY_ALL = 250, 0.8
"""Where so many of the last fifty rows or more have a new ID, the old ones will not return."""

_ROUTINE, _LEAST_PLACEHOLDERS = 0.02, 5
"""A word such as "unknown" that so many rows have in place of a number is a placeholder."""

_MOST_MISTYPED = 0.1
"""Whole numbers among which a greater share of cells are no numbers are IDs."""

_PADDED = re.compile(r"0\d+")
_UNIT = re.compile(r"(?<=[\d%])(\s[^\W\d]{1,3}|[^\W\d]{1,2})$")
_ADDRESS = re.compile(r"(\d{1,3}\.){3}\d{1,3}|0\d+([.,'\s]\d+)+")
"""They may pass for thousands, but are names: an IP address, or groups with a leading zero."""

_GROUPS = re.compile(rf"{_ADDRESS.pattern}|\d+([.,'\s])\d+(\3\d+)+")
"""As a context, any three groups are a name, such as a telephone number."""


def infer_schema(
    frame: pd.DataFrame,
    *,
    context: tuple[Name, ...] = (),
    categorical: Names = None,
    numeric: Names = None,
    ignore: Names = None,
    text: Names = None,
    time: tuple[Name, ...] = (),
    entities: tuple[Name, ...] = (),
    time_format: time_formats.TimeFormat = None,
) -> Schema:
    """Return the schema of a training table, given the columns' roles and the user's overrides."""
    names = names_of(frame)
    categories = resolve(categorical, names, "categorical")
    numbers = resolve(numeric, names, "numeric")
    ignored = resolve(ignore, names, "ignore")
    texts = resolve(text, names, "text")
    _refuse_overlap(texts, (*categories, *numbers, *ignored, *time), "text and another kind")
    _refuse_overlap(categories, numbers, "categorical and numeric")
    _refuse_overlap(context, ignored, "context and ignore")
    by_name = dict(zip(names, (cells for _, cells in frame.items()), strict=True))
    actors = [name for name in context if name in time and _names_actors(by_name[name])]
    _refuse_overlap(time, (*actors, *entities), "time and context or entities")
    _refuse_overlap(time, (*categories, *ignored), "time and categorical or ignore")
    _refuse_overlap(entities, (*numbers, *ignored), "entities and numeric or ignore")
    if len(names) - len(ignored) > MAX_COLUMNS:
        raise ValueError(f"The table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")

    columns: dict[Name, Column | None] = {}
    guessed, told = list[Name](), list[Name]()
    formats = time_formats.formats_by_column(
        time_format, frame, time, (*categories, *numbers, *ignored, *texts)
    )
    is_log = bool(time or formats) or any(map(_looks_dated, by_name.values()))

    def column_for(name: Name, cells: pd.Series) -> Column | None:
        if name in texts:
            return Message(name, (), LATEST_RULE).extended(cells, gaps=name not in context)
        if name in formats:
            return time_formats.as_datetime(name, cells, formats[name])
        if name in time:
            return time_formats.as_timeline(name, cells)
        if name in numbers:
            return _checked(_number(name, cells, any(map(stopwatch, some_values(cells)))), cells)
        if name in (*categories, *entities) or (time and name in context and _names_actors(cells)):
            return _category(name, cells, name in context)
        column = _infer_column(name, cells, name in context)
        if time and not column and _is_running_total(name, cells):
            return Number(name)
        if name not in context and (ids := _whole_ids(column, cells)) is not None:
            guessed.append(name)
            return _as_ids(name, cells, ids, is_log=is_log)
        return _checked(column, cells) if isinstance(column, Number) else column

    refusals = list[CellError]()
    for name, cells in by_name.items():
        if name in context:
            _refuse_empty(name, cells)
        if name in ignored and name not in (*formats, *numbers, *categories):
            continue
        try:
            columns[name] = column_for(name, cells)
        except CellError as error:
            refusals.append(error)
            continue
        if name not in (*formats, *numbers, *categories, *entities, *texts):
            _warn_of_cases(columns[name])
            if time_formats.warn_if_clock(name, cells, columns[name]) or _warn_if_messages(
                name, cells
            ):
                told.append(name)
    if refusals:
        raise as_one_error(refusals)
    _warn_of_identifiers({n: c for n, c in columns.items() if n not in told}, guessed)
    if not any(column and name not in context for name, column in columns.items()):
        raise ValueError(
            f"No column is left to score: of {len(names)} feature(s) (shape={frame.shape}), "
            "every one is a context, ignored or left out."
        )
    is_array = not has_names(frame) and all(dtype.kind in "iuf" for dtype in frame.dtypes)
    unique = (n for n in columns if time and not columns[n] and names_events(n, by_name[n]))
    used = [column for column in columns.values() if column]
    figures = [Figures.of(name, by_name[name]) for name in texts]
    addresses = {name: by_name[name] for name in columns if name not in (*context, *texts)}
    derived: list[Column] = [
        *(own for own in figures if own.ranges),
        *networks_in(addresses),
        *spans_in(used, by_name),
    ]
    return Schema(
        (*used, *(column for column in derived if column.name not in names)),
        names,
        is_array,
        identifiers=(*islice(unique, 1),),
        optional=tuple(c.name for c in used if _has_gaps(by_name[c.name])),
        often_new=tuple(
            c.name for c in used if type(c) is Category and share_of_new(by_name[c.name]) > _OFTEN
        ),
    )


def _looks_dated(cells: pd.Series) -> bool:
    return cells.dtype.kind == "M" or any(map(is_time, cells.iloc[:3].tolist()))


def _has_gaps(cells: pd.Series) -> bool:
    return bool(cells.isna().any() or (cells.dtype.kind in "OU" and cells.isin([""]).any()))


def _warn_if_messages(name: Name, cells: pd.Series) -> bool:
    if is_so := cells.dtype.kind in "OU" and are_messages(some_values(cells)):
        warn(
            f"Column {name!r} looks like messages, of which each would be a value of its own. "
            f"To judge their templates, pass text=[{name!r}]. To silence this, name it in "
            "categorical= or ignore=."
        )
    return is_so


def _infer_column(name: Name, cells: pd.Series, is_context: bool) -> Column | None:
    """The column's kind, or None for a row ID or free text."""
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: see column {name!r}.")
    sample = some_values(cells)
    if cells.dtype.kind in "iufm" and sample:
        return _infer_numbers(name, cells, is_context)
    # R and Arrow often hold text as categories, but many sums of money are amounts all the same.
    is_money = len({*sample}) > _FEW_VALUES and mostly(sample, lambda v: parse_amount(v).is_marked)
    declared = isinstance(cells.dtype, pd.CategoricalDtype) and not is_money
    if not declared and _are_laps(sample):
        return _number(name, cells, is_timed=True)
    if not declared and (cells.dtype.kind == "M" or mostly(sample, is_time)):
        return time_formats.as_datetime(name, cells)
    if (
        not declared
        and _holds_numbers(cells, sample, is_context)
        and not are_versions(name, distinct(cells)[1])
    ):
        return _infer_numbers(name, cells, is_context)
    return _category(name, cells, is_context) if is_context or values_recur(cells) else None


def _are_laps(sample: list[Any]) -> bool:
    """Whether texts such as 0:02:41 are durations: varied and mostly short, or over a day."""
    seconds = [seconds for seconds in map(stopwatch, sample) if seconds is not None]
    if len(seconds) <= len(sample) / 2:
        return False
    is_short = len({*seconds}) > _FEW_VALUES and 0 < float(np.median(seconds)) < 3_600
    return is_short or max(seconds) > 86_400


def _names_actors(cells: pd.Series) -> bool:
    """Whether a context names actors, however seldom they recur: it is no time and no amount."""
    sample = some_values(cells)
    is_amount = all(map(is_number, sample)) and any(as_number(value) % 1 for value in sample)
    return not (is_amount or mostly(sample, is_time))


def _holds_numbers(cells: pd.Series, sample: list[Any], is_context: bool) -> bool:
    """Whether text or objects are meant as numbers. If so, any stray text is unreadable."""
    if not mostly(sample, is_number):
        if mostly(sample, partial(_matches, _GROUPS if is_context else _ADDRESS)):
            return False
        # "1,5" is a number in any column, but "4G" or "12 kg" only among many like it.
        allows_units = len(set(sample)) > _FEW_VALUES and not is_context
        return mostly(sample, partial(_is_amount, allows_units=allows_units))
    values = distinct(cells)[1]
    if any(_matches(_PADDED, value) for value in values):
        return False
    is_mixed = not all(is_blank(value) or is_number(value) for value in values)
    whole = all(as_number(value) % 1 == 0 for value in sample if is_number(value))
    # A web log's users may be numbers, names and mostly dashes.
    is_code = is_context or cells.isin(["-"]).mean() > 0.5
    return not (is_code and whole and is_mixed)


def _is_amount(value: object, *, allows_units: bool) -> bool:
    if allows_units and isinstance(value, str):
        value = _UNIT.sub("", value.strip())
    return is_number(value) or bool(parse_amount(value).readings)


def _number(name: Name, cells: pd.Series, is_timed: bool = False) -> Number:
    """Return a column of numbers, with the decimal mark and placeholders that its texts show."""
    if cells.dtype.kind not in "OU":
        return Number(name, is_timed)
    places, values = distinct(cells)
    rows = zip(values, np.bincount(places + 1, minlength=1)[1:].tolist(), strict=True)
    texts = Counter({value: n for value, n in rows if isinstance(value, str)})
    if all(map(is_number, texts)):
        return Number(name, is_timed)
    least_rows = max(_ROUTINE * len(cells), _LEAST_PLACEHOLDERS)
    words = (text for text, n in texts.items() if n >= least_rows and not is_number(text))
    placeholders = tuple(word.strip() for word in words if not re.search(r"\d", word))
    return Number(name, is_timed, decimal_mark_of(texts), placeholders)


def _checked(column: Number, cells: pd.Series) -> Number:
    """Refuse a column of which most cells are no numbers, or numbers as others write them."""
    if cells.dtype.kind in "OU":
        numbers = column.encode(cells)
        refuse_if_misread(column, cells, numbers)
        is_dirty = numbers == UNREADABLE
        if is_dirty.sum() > np.isfinite(numbers).sum():
            raise column.refusal(cells[is_dirty].iloc[0])
    return column


def _infer_numbers(name: Name, cells: pd.Series, is_context: bool) -> Column | None:
    column = _number(name, cells)
    numbers = _finite_numbers(column, cells)
    if not len(numbers) or np.any(numbers % 1):
        return column
    if is_context:
        repeats = cells.nunique() <= 0.9 * len(numbers)
        return _category(name, cells, is_context) if repeats else column
    return None if is_counter(numbers) else column


def _is_running_total(name: Name, cells: pd.Series) -> bool:
    """Whether numbers rise by more than a row ID does, and are neither called IDs nor a clock."""
    if cells.dtype.kind not in "iuf" or time_formats.unit_of(name, some_values(cells)):
        return False
    steps = np.diff(_finite_numbers(Number(name), cells))
    return bool(steps.min() > 0 and np.median(steps) > 2 and not is_called_id(name))


def _whole_ids(column: Column | None, cells: pd.Series) -> np.ndarray | None:
    """The column's numbers, if they look like identifiers."""
    if not isinstance(column, Number) or column.is_timed:
        return None
    name, numbers = column.name, _finite_numbers(column, cells)
    if not len(numbers) or np.any(numbers % 1):
        return None
    if not (sample := some_values(cells)) or is_duration(sample[0]):
        return None
    if is_identifier(name, numbers):
        return numbers
    is_bare = mostly(sample, is_number)
    if is_bare and _strays_are_codes(column, sample):
        return numbers
    is_long = are_long(sample) or (is_bare and are_serial_numbers(numbers) and values_recur(cells))
    if not (isinstance(name, str) and is_long):
        return None
    return None if time_formats.unit_of(name, sample) or needs_pattern(sample[0]) else numbers


def _strays_are_codes(column: Number, sample: list[Any]) -> bool:
    """Whether too many cells for typing errors are codes, such as A-1042 among 1041 and 1043."""
    strays = [value for value in sample if column.encode_one(value) == UNREADABLE]
    codes = [value for value in strays if not _is_amount(value, allows_units=True)]
    return len(codes) > _MOST_MISTYPED * len(sample)


def _as_ids(name: Name, cells: pd.Series, ids: np.ndarray, *, is_log: bool) -> Category | None:
    """IDs that come and go, such as those of sessions and processes, are all new tomorrow.

    In a table without any time, they may only be sorted.
    """
    only_rise = np.all(np.diff(ids) >= 0) and ids[0] < ids[-1]
    come_and_go = len(ids) >= _ROWS_TO_TELL and share_of_new(cells) > _NEARLY_ALL
    is_kept = values_recur(cells) and not (is_log and (only_rise or come_and_go))
    return _category(name, cells, is_context=False) if is_kept else None


def _finite_numbers(column: Number, cells: pd.Series) -> np.ndarray:
    numbers = column.encode(cells)
    return numbers[np.isfinite(numbers)]


def _category(name: Name, cells: pd.Series, is_context: bool) -> Category:
    """A missing context is an unknown one."""
    return Category(name, ()).extended(cells, gaps=not is_context)


def _matches(pattern: re.Pattern[str], value: object) -> bool:
    return isinstance(value, str) and bool(pattern.fullmatch(value.strip()))


def _refuse_empty(context: Name, cells: pd.Series) -> None:
    if len(cells) and not some_values(cells):
        raise ValueError(f"context: column {context!r} is empty, so it cannot tell rows apart.")


def _warn_of_cases(column: Column | None) -> None:
    if (
        isinstance(column, Category)
        and column.size <= _FEW_NAMES
        and (pair := column.in_two_cases())
    ):
        warn(
            f"Column {column.name!r} has values that differ only in case or form, such as "
            f"{pair[0]!r} and {pair[1]!r}. They count as two. To silence this, name it in "
            "categorical=."
        )


def _refuse_overlap(first: tuple[Name, ...], second: tuple[Name, ...], parameters: str) -> None:
    for name in first:
        if name in second:
            raise ValueError(f"Column {name!r} is in both {parameters}.")


def _warn_of_identifiers(columns: dict[Name, Column | None], guessed: list[Name]) -> None:
    left_out = ", ".join(repr(name) for name, column in columns.items() if column is None)
    categories = ", ".join(repr(name) for name in guessed if columns.get(name))
    if left_out:
        warn(
            f"Left out as row IDs or free text: {left_out}. To keep a column, "
            "name it in categorical= or numeric=, or messages in text=; to silence this, "
            "in ignore=."
        )
    if categories:
        warn(
            f"Read as identifiers, and not as amounts: {categories}. To silence this, name a "
            "column in categorical=; if it does hold amounts, in numeric=."
        )
