"""Decide what each column of a training table is. Values decide, not dtypes."""

import re
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.table import clocks
from pyod_context.table.columns import Category, Column, Number, distinct
from pyod_context.table.dates import is_time, needs_pattern, stopwatch
from pyod_context.table.frames import MAX_COLUMNS, Name, Names, has_names, names_of, resolve
from pyod_context.table.identifiers import (
    are_long,
    are_versions,
    is_called_id,
    is_counter,
    is_identifier,
    names_events,
    share_of_new,
    values_recur,
)
from pyod_context.table.messages import Figures, Message, are_messages
from pyod_context.table.sampling import mostly, some_values
from pyod_context.table.schema import Schema
from pyod_context.table.values import MINUS, as_number, is_blank, is_duration, is_number
from pyod_context.table.warnings import warn

_FEW_VALUES = 20
"""So few values such as "4G" are names. More, such as "12 kg", are measurements."""

_FEW_NAMES = 200
"""Among more, such as commands or tokens, letter case is likely to be meant."""

_OFTEN = 0.2
"""Where this share of training's last rows had a new value, a batch of new ones is no surprise."""

_ROWS_TO_TELL, _NEARLY_ALL = 250, 0.8
"""Where so many of the last fifty rows or more have a new ID, the old ones will not return."""

_PADDED = re.compile(r"0\d+")
_SIGN = r"[$£¥฿\u20a0-\u20bf]"
_CURRENCY = rf"{_SIGN}|[A-Z]{{1,2}}\$|kr[.\s]|(USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK)\s"
_PUNCTUATED = re.compile(
    rf"""[-+({MINUS}]?({_CURRENCY})?\s?[-+]?
    (\d{{1,3}}(?P<group>[.,'\s])\d{{3}}((?P=group)\d{{3}})*((?!(?P=group))[.,]\d+)?
    | \d\d?(,\d\d)+,\d{{3}}(\.\d+)?  # India's lakhs
    | \d+([.,]\d+)?)
    (\s?([%)-]|{_SIGN}|kr\.))?""",
    re.VERBOSE,
)
_WITH_UNIT = re.compile(_PUNCTUATED.pattern + r"(\s[^\W\d]{1,3} | [^\W\d]{1,2})?", re.VERBOSE)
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
    time_format: clocks.TimeFormat = None,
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
    formats = clocks.formats_by_column(
        time_format, frame, time, (*categories, *numbers, *ignored, *texts)
    )
    for name, (_, cells) in zip(names, frame.items(), strict=True):
        if name in context:
            _refuse_empty(name, cells)
        if name in texts:
            columns[name] = Message(name, ()).extended(cells, gaps=name not in context)
        elif name in formats:
            columns[name] = clocks.as_datetime(name, cells, formats[name])
        elif name in time:
            columns[name] = clocks.as_timeline(name, cells)
        elif name in numbers:
            columns[name] = Number(name, any(map(stopwatch, some_values(cells))))
        elif name in (*categories, *entities) or (
            time and name in context and _names_actors(cells)
        ):
            columns[name] = _category(name, cells, name in context)
        elif name not in ignored:
            columns[name] = _infer_column(name, cells, name in context)
            if time and not columns[name] and _is_running_total(name, cells):
                columns[name] = Number(name)
            elif name not in context and (ids := _whole_ids(columns[name], cells)) is not None:
                columns[name] = _as_ids(name, cells, ids)
                guessed.append(name)
        if name in columns and name not in (*formats, *numbers, *categories, *entities, *texts):
            _warn_of_cases(columns[name])
            if clocks.warn_if_clock(name, cells, columns[name]) or _warn_if_messages(name, cells):
                told.append(name)
    _warn_of_identifiers({n: c for n, c in columns.items() if n not in told}, guessed)
    if not any(column and name not in context for name, column in columns.items()):
        raise ValueError(
            f"No column is left to score: of {len(names)} feature(s) (shape={frame.shape}), "
            "every one is a context, ignored or left out."
        )
    is_array = not has_names(frame) and all(dtype.kind in "iuf" for dtype in frame.dtypes)
    unique = (n for n in columns if time and not columns[n] and names_events(n, by_name[n]))
    used = [column for column in columns.values() if column]
    figures = (Figures.of(name, by_name[name]) for name in texts)
    return Schema(
        (*used, *(own for own in figures if own.ranges and own.name not in names)),
        names,
        is_array,
        identifiers=(*islice(unique, 1),),
        optional=tuple(c.name for c in used if _has_gaps(by_name[c.name])),
        often_new=tuple(
            c.name for c in used if type(c) is Category and share_of_new(by_name[c.name]) > _OFTEN
        ),
    )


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
    declared = isinstance(cells.dtype, pd.CategoricalDtype)
    if not declared and _are_laps(sample):
        return Number(name, is_timed=True)
    if not declared and (cells.dtype.kind == "M" or mostly(sample, is_time)):
        return clocks.as_datetime(name, cells)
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
    """Whether text or objects are meant as numbers. If so, encoding will refuse any stray text."""
    if not mostly(sample, is_number):
        # "1,5" is a number in any column, but "4G" or "12 kg" only among many like it.
        dressed = _WITH_UNIT if len(set(sample)) > _FEW_VALUES and not is_context else _PUNCTUATED
        if mostly(sample, partial(_matches, _GROUPS if is_context else _ADDRESS)):
            return False
        return mostly(sample, lambda value: is_number(value) or _matches(dressed, value))
    values = distinct(cells)[1]
    if any(_matches(_PADDED, value) for value in values):
        return False
    is_mixed = not all(is_blank(value) or is_number(value) for value in values)
    whole = all(as_number(value) % 1 == 0 for value in sample if is_number(value))
    # A web log's users may be numbers, names and mostly dashes.
    is_code = is_context or cells.isin(["-"]).mean() > 0.5
    return not (is_code and whole and is_mixed)


def _infer_numbers(name: Name, cells: pd.Series, is_context: bool) -> Column | None:
    numbers = _finite_numbers(name, cells)
    if not len(numbers) or np.any(numbers % 1):
        return Number(name)
    if is_context:
        repeats = cells.nunique() <= 0.9 * len(numbers)
        return _category(name, cells, is_context) if repeats else Number(name)
    return None if is_counter(numbers) else Number(name)


def _is_running_total(name: Name, cells: pd.Series) -> bool:
    """Whether numbers rise by more than a row ID does, and are neither called IDs nor a clock."""
    if cells.dtype.kind not in "iuf" or clocks.unit_of(name, some_values(cells)):
        return False
    steps = np.diff(_finite_numbers(name, cells))
    return bool(steps.min() > 0 and np.median(steps) > 2 and not is_called_id(name))


def _whole_ids(column: Column | None, cells: pd.Series) -> np.ndarray | None:
    """The column's numbers, if they look like identifiers."""
    if not isinstance(column, Number) or column.is_timed:
        return None
    name, numbers = column.name, _finite_numbers(column.name, cells)
    if not len(numbers) or np.any(numbers % 1):
        return None
    if not (sample := some_values(cells)) or is_duration(sample[0]):
        return None
    if is_identifier(name, numbers):
        return numbers
    if not (isinstance(name, str) and are_long(sample)):
        return None
    return None if clocks.unit_of(name, sample) or needs_pattern(sample[0]) else numbers


def _as_ids(name: Name, cells: pd.Series, ids: np.ndarray) -> Category | None:
    """IDs that come and go, such as those of sessions and processes, are all new tomorrow."""
    only_rise = np.all(np.diff(ids) >= 0) and ids[0] < ids[-1]
    come_and_go = len(ids) >= _ROWS_TO_TELL and share_of_new(cells) > _NEARLY_ALL
    is_kept = values_recur(cells) and not (only_rise or come_and_go)
    return _category(name, cells, is_context=False) if is_kept else None


def _finite_numbers(name: Name, cells: pd.Series) -> np.ndarray:
    numbers = Number(name).encode(cells)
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
