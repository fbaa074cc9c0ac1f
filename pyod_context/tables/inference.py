"""Infer the `Schema` of a training table: the type of each column, and which to leave out.

Fitting calls `infer_schema` once. A column's type follows from the user's parameters, or else from
its values rather than its dtype, so text that holds numbers is read as numbers. A doubtful guess
gives a warning that names the parameter to override it with.
"""

import re
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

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
from pyod_context.tables.sampling import mostly, sample_values
from pyod_context.tables.schema import Schema
from pyod_context.tables.values import (
    as_number,
    decimal_mark_of,
    is_blank,
    is_duration,
    is_number,
    parse_amount,
)

_MAX_LABELS = 20
"""Up to this many distinct texts are labels, like "4G". More are measurements, like "12 kg"."""

_MAX_SIZE_FOR_CASE_WARNING = 200
"""The largest vocabulary that gets a warning about values that differ only in letter case.

In a larger one, such as one of commands or tokens, letter case is likely to be meant.
"""

_MIN_OFTEN_NEW_SHARE = 0.2
"""If over this share of training's last rows had a new value, new values need no warning."""

_MAX_NEW_ID_SHARE = 0.8
"""If over this share of a log's last rows have a new ID, the known IDs are unlikely to return."""

_MIN_ROWS_FOR_TURNOVER = 250
"""The fewest rows in which to test whether a column's IDs are short-lived.

The share of new IDs is measured on the last fifth of the rows, which should be 50 or more.
"""

_MIN_PLACEHOLDER_SHARE = 0.02
"""A word such as "unknown" that replaces a number in this share of the rows means "missing"."""

_MIN_PLACEHOLDER_ROWS = 5
"""The fewest rows in which a word must replace a number for it to mean "missing".

In a small table, a word in fewer rows may reach `_MIN_PLACEHOLDER_SHARE` and still be an error.
"""

_MAX_TYPO_SHARE = 0.1
"""The largest share of codes, such as A-1042, that count as typos in a column of whole numbers.

With more, the column holds IDs.
"""

_ZERO_PADDED = re.compile(r"0\d+")
_UNIT_SUFFIX = re.compile(r"(?<=[\d%])(\s[^\W\d]{1,3}|[^\W\d]{1,2})$")
_ADDRESS = re.compile(r"(\d{1,3}\.){3}\d{1,3}|0\d+([.,'\s]\d+)+")
"""Labels that could pass for numbers in thousands: an IP address, or groups with a leading zero."""

_DIGIT_GROUPS = re.compile(rf"{_ADDRESS.pattern}|\d+([.,'\s])\d+(\3\d+)+")
"""In a context column, any three or more groups of digits are a label, such as a phone number."""


class _Roles(NamedTuple):
    """The columns that each of the user's parameters names."""

    context: tuple[Name, ...]
    time: tuple[Name, ...]
    entities: tuple[Name, ...]
    categorical: tuple[Name, ...]
    numeric: tuple[Name, ...]
    ignore: tuple[Name, ...]
    text: tuple[Name, ...]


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
    table = dict(zip(names, (cells for _, cells in frame.items()), strict=True))
    roles = _Roles(
        context=context,
        time=time,
        entities=entities,
        categorical=resolve(categorical, names, "categorical"),
        numeric=resolve(numeric, names, "numeric"),
        ignore=resolve(ignore, names, "ignore"),
        text=resolve(text, names, "text"),
    )
    _refuse_conflicting_roles(table, roles)
    if len(names) - len(roles.ignore) > MAX_COLUMNS:
        raise ValueError(f"The table has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")

    not_times = (*roles.categorical, *roles.numeric, *roles.ignore, *roles.text)
    formats = time_formats.formats_by_column(time_format, frame, time, not_times)
    columns = _choose_columns(table, roles, formats)
    used = [column for column in columns.values() if column]
    if all(column.name in context for column in used):
        raise ValueError(
            f"No column is left to score: of {len(names)} feature(s) (shape={frame.shape}), "
            "every one is a context, ignored or left out."
        )

    derived = _derive_columns(table, roles, columns)
    return Schema(
        columns=(*used, *derived),
        names=names,
        is_array=not has_names(frame) and all(dtype.kind in "iuf" for dtype in frame.dtypes),
        ignored=roles.ignore,
        identifiers=_find_event_id(table, columns) if time else (),
        optional=tuple(column.name for column in used if _has_gaps(table[column.name])),
        often_new=tuple(
            column.name for column in used if _is_often_new(column, table[column.name])
        ),
    )


def _refuse_conflicting_roles(table: dict[Name, pd.Series], roles: _Roles) -> None:
    """Raise ValueError if two parameters that exclude each other name the same column."""
    not_text = (*roles.categorical, *roles.numeric, *roles.ignore, *roles.time)
    _refuse_overlap(roles.text, not_text, "text and another kind")
    _refuse_overlap(roles.categorical, roles.numeric, "categorical and numeric")
    _refuse_overlap(roles.context, roles.ignore, "context and ignore")
    # The time column may also be a context, unless its values look like IDs.
    actors = [name for name in roles.context if name in roles.time and _names_actors(table[name])]
    _refuse_overlap(roles.time, (*actors, *roles.entities), "time and context or entities")
    _refuse_overlap(
        roles.time, (*roles.categorical, *roles.ignore), "time and categorical or ignore"
    )
    _refuse_overlap(
        roles.entities, (*roles.numeric, *roles.ignore), "entities and numeric or ignore"
    )


def _choose_columns(
    table: dict[Name, pd.Series], roles: _Roles, formats: dict[Name, str]
) -> dict[Name, Column | None]:
    """Return the type of each column, or None if it is left out, and warn of doubtful guesses.

    Ignored columns get no entry. All unreadable columns are reported together in one error.
    """
    is_log = bool(roles.time or formats) or any(map(_looks_dated, table.values()))
    overrides_ignore = {*formats, *roles.numeric, *roles.categorical}
    has_given_type = {*overrides_ignore, *roles.entities, *roles.text}
    columns: dict[Name, Column | None] = {}
    guessed_ids: list[Name] = []
    warned: list[Name] = []
    errors: list[CellError] = []
    for name, cells in table.items():
        if name in roles.context:
            _refuse_empty(name, cells)
        if name in roles.ignore and name not in overrides_ignore:
            continue
        try:
            column = _column_from_role(name, cells, roles, formats)
            if column is None:
                column, is_id = _column_from_values(name, cells, roles, is_log=is_log)
                if is_id:
                    guessed_ids.append(name)
        except CellError as error:
            errors.append(error)
            continue
        columns[name] = column
        if name not in has_given_type:
            _warn_of_case_variants(column)
            if time_formats.warn_if_clock(name, cells, column) or _warn_if_messages(name, cells):
                warned.append(name)
    if errors:
        raise as_one_error(errors)
    not_warned = {name: column for name, column in columns.items() if name not in warned}
    _warn_of_identifiers(not_warned, guessed_ids)
    return columns


def _column_from_role(
    name: Name, cells: pd.Series, roles: _Roles, formats: dict[Name, str]
) -> Column | None:
    """Return the type that the user's parameters imply, or None if they leave it open."""
    is_context = name in roles.context
    if name in roles.text:
        return Message(name, (), LATEST_RULE).extended(cells, gaps=not is_context)
    if name in formats:
        return time_formats.as_datetime(name, cells, formats[name])
    if name in roles.time:
        return time_formats.as_timeline(name, cells)
    if name in roles.numeric:
        is_timed = any(map(stopwatch, sample_values(cells)))
        return _require_readable(_fit_number(name, cells, is_timed), cells)
    if name in roles.categorical or name in roles.entities:
        return _fit_category(name, cells, is_context)
    if roles.time and is_context and _names_actors(cells):
        return _fit_category(name, cells, is_context)
    return None


def _column_from_values(
    name: Name, cells: pd.Series, roles: _Roles, *, is_log: bool
) -> tuple[Column | None, bool]:
    """Return the type that the values suggest, and whether numbers were taken for IDs.

    The type is None if the column is left out.
    """
    is_context = name in roles.context
    column = _infer_column(name, cells, is_context)
    if roles.time and column is None and _is_running_total(name, cells):
        return Number(name), False
    ids = None if is_context else _numbers_if_ids(column, cells)
    if ids is not None:
        return _id_category(name, cells, ids, is_log=is_log), True
    if isinstance(column, Number):
        _require_readable(column, cells)
    return column, False


def _derive_columns(
    table: dict[Name, pd.Series], roles: _Roles, columns: dict[Name, Column | None]
) -> list[Column]:
    """Return the columns computed from others: numbers in messages, IP networks and date spans.

    One whose name the table already uses is dropped.
    """
    figures = [Figures.of(name, table[name]) for name in roles.text]
    not_addresses = (*roles.context, *roles.text)
    candidates = {name: table[name] for name in columns if name not in not_addresses}
    used = [column for column in columns.values() if column]
    derived: list[Column] = [
        *(column for column in figures if column.ranges),
        *networks_in(candidates),
        *spans_in(used, table),
    ]
    return [column for column in derived if column.name not in table]


def _find_event_id(
    table: dict[Name, pd.Series], columns: dict[Name, Column | None]
) -> tuple[Name, ...]:
    """Return the first left-out column that gives each event a unique ID, if there is one."""
    for name, column in columns.items():
        if column is None and names_events(name, table[name]):
            return (name,)
    return ()


def _is_often_new(column: Column, cells: pd.Series) -> bool:
    """Return whether a plain category kept gaining values until the end of training."""
    return type(column) is Category and share_of_new(cells) > _MIN_OFTEN_NEW_SHARE


def _infer_column(name: Name, cells: pd.Series, is_context: bool) -> Column | None:
    """Return the basic type of a column's values, or None for a row ID or free text."""
    if cells.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: see column {name!r}.")
    sample = sample_values(cells)
    if cells.dtype.kind in "iufm" and sample:
        return _infer_numbers(name, cells, is_context)
    # A categorical dtype is trusted, except for varied sums of money: R and Arrow often store any
    # text as categories.
    is_varied = len(set(sample)) > _MAX_LABELS
    is_money = is_varied and mostly(sample, lambda value: parse_amount(value).is_marked)
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype) and not is_money
    if not is_categorical:
        if _are_durations(sample):
            return _fit_number(name, cells, is_timed=True)
        if cells.dtype.kind == "M" or mostly(sample, is_time):
            return time_formats.as_datetime(name, cells)
        if _holds_numbers(cells, sample, is_context) and not are_versions(name, distinct(cells)[1]):
            return _infer_numbers(name, cells, is_context)
    return _fit_category(name, cells, is_context) if is_context or values_recur(cells) else None


def _are_durations(sample: list[Any]) -> bool:
    """Return whether texts such as 0:02:41 are durations rather than times of day.

    They are if they are varied and mostly under an hour, or if any is longer than a day.
    """
    seconds = [seconds for seconds in map(stopwatch, sample) if seconds is not None]
    if len(seconds) <= len(sample) / 2:
        return False
    is_short = len({*seconds}) > _MAX_LABELS and 0 < float(np.median(seconds)) < 3_600
    return is_short or max(seconds) > 86_400


def _names_actors(cells: pd.Series) -> bool:
    """Return whether a context column holds IDs of actors, such as users.

    Any column does, however rarely its values recur, unless it holds times or fractional numbers.
    """
    sample = sample_values(cells)
    is_amount = all(map(is_number, sample)) and any(as_number(value) % 1 for value in sample)
    return not (is_amount or mostly(sample, is_time))


def _holds_numbers(cells: pd.Series, sample: list[Any], is_context: bool) -> bool:
    """Return whether a column of text or objects is meant to hold numbers.

    If it is, any other text in it will count as unreadable.
    """
    if not mostly(sample, is_number):
        if mostly(sample, partial(_matches, _DIGIT_GROUPS if is_context else _ADDRESS)):
            return False
        # "1,5" is a number in any column, but "4G" or "12 kg" only among many like it.
        allows_units = len(set(sample)) > _MAX_LABELS and not is_context
        return mostly(sample, partial(_is_amount, allows_units=allows_units))
    values = distinct(cells)[1]
    if any(_matches(_ZERO_PADDED, value) for value in values):
        return False
    is_mixed = not all(is_blank(value) or is_number(value) for value in values)
    is_whole = all(as_number(value) % 1 == 0 for value in sample if is_number(value))
    # Whole numbers mixed with text are codes in a context column, or if most cells are dashes, as
    # in the user column of a web log.
    is_code = is_context or cells.isin(["-"]).mean() > 0.5
    return not (is_code and is_whole and is_mixed)


def _is_amount(value: object, *, allows_units: bool) -> bool:
    """Return whether a cell is a number or an amount, perhaps with a short unit such as "kg"."""
    if allows_units and isinstance(value, str):
        value = _UNIT_SUFFIX.sub("", value.strip())
    return is_number(value) or bool(parse_amount(value).readings)


def _fit_number(name: Name, cells: pd.Series, is_timed: bool = False) -> Number:
    """Return a number column, with the decimal mark and placeholders found in its text cells."""
    if cells.dtype.kind not in "OU":
        return Number(name, is_timed)
    indices, values = distinct(cells)
    counts = np.bincount(indices + 1, minlength=1)[1:].tolist()  # Missing cells have index -1.
    pairs = zip(values, counts, strict=True)
    texts = Counter({value: n for value, n in pairs if isinstance(value, str)})
    if all(map(is_number, texts)):
        return Number(name, is_timed)
    min_rows = max(_MIN_PLACEHOLDER_SHARE * len(cells), _MIN_PLACEHOLDER_ROWS)
    words = (text for text, n in texts.items() if n >= min_rows and not is_number(text))
    placeholders = tuple(word.strip() for word in words if not re.search(r"\d", word))
    return Number(name, is_timed, decimal_mark_of(texts), placeholders)


def _require_readable(column: Number, cells: pd.Series) -> Number:
    """Return `column`, or raise if its cells are mostly not numbers or are in another notation."""
    if cells.dtype.kind in "OU":
        numbers = column.encode(cells)
        refuse_if_misread(column, cells, numbers)
        is_unreadable = numbers == UNREADABLE
        if is_unreadable.sum() > np.isfinite(numbers).sum():
            raise column.unreadable_error(cells[is_unreadable].iloc[0])
    return column


def _infer_numbers(name: Name, cells: pd.Series, is_context: bool) -> Column | None:
    """Return the type of a column of numeric values, or None if it is a row ID.

    Whole numbers in a context column are a category if they repeat.
    """
    column = _fit_number(name, cells)
    numbers = _finite_numbers(column, cells)
    if not len(numbers) or np.any(numbers % 1):
        return column
    if is_context:
        repeats = cells.nunique() <= 0.9 * len(numbers)
        return _fit_category(name, cells, is_context) if repeats else column
    return None if is_counter(numbers) else column


def _is_running_total(name: Name, cells: pd.Series) -> bool:
    """Return whether numbers always rise, faster than a row ID, and are neither IDs nor times."""
    if cells.dtype.kind not in "iuf" or time_formats.unit_of(name, sample_values(cells)):
        return False
    steps = np.diff(_finite_numbers(Number(name), cells))
    return bool(steps.min() > 0 and np.median(steps) > 2 and not is_called_id(name))


def _numbers_if_ids(column: Column | None, cells: pd.Series) -> np.ndarray | None:
    """Return a number column's finite values if they look like identifiers, or else None."""
    if not isinstance(column, Number) or column.is_timed:
        return None
    name = column.name
    numbers = _finite_numbers(column, cells)
    if not len(numbers) or np.any(numbers % 1):
        return None
    sample = sample_values(cells)
    if not sample or is_duration(sample[0]):
        return None
    if is_identifier(name, numbers):
        return numbers
    is_plain = mostly(sample, is_number)  # No currency signs, units or thousands separators.
    if is_plain and _has_many_codes(column, sample):
        return numbers
    is_long = are_long(sample) or (is_plain and are_serial_numbers(numbers) and values_recur(cells))
    if not (isinstance(name, str) and is_long):
        return None
    is_timestamp = time_formats.unit_of(name, sample) or needs_pattern(sample[0])
    return None if is_timestamp else numbers


def _has_many_codes(column: Number, sample: list[Any]) -> bool:
    """Return whether codes, such as A-1042 among 1041 and 1043, are too common to be typos."""
    unreadable = [value for value in sample if column.encode_one(value) == UNREADABLE]
    codes = [value for value in unreadable if not _is_amount(value, allows_units=True)]
    return len(codes) > _MAX_TYPO_SHARE * len(sample)


def _id_category(name: Name, cells: pd.Series, ids: np.ndarray, *, is_log: bool) -> Category | None:
    """Return a category for numeric IDs, or None if future rows are unlikely to repeat them.

    In a log, IDs that only rise or are short-lived, such as those of sessions and processes, will
    all be new tomorrow. In a table without times, the same pattern may only mean that it is sorted.
    """
    only_rise = np.all(np.diff(ids) >= 0) and ids[0] < ids[-1]
    are_short_lived = len(ids) >= _MIN_ROWS_FOR_TURNOVER and share_of_new(cells) > _MAX_NEW_ID_SHARE
    is_kept = values_recur(cells) and not (is_log and (only_rise or are_short_lived))
    return _fit_category(name, cells, is_context=False) if is_kept else None


def _finite_numbers(column: Number, cells: pd.Series) -> np.ndarray:
    numbers = column.encode(cells)
    return numbers[np.isfinite(numbers)]


def _fit_category(name: Name, cells: pd.Series, is_context: bool) -> Category:
    """Return a category of the cells' values. In a context column, a missing value is unseen."""
    return Category(name, ()).extended(cells, gaps=not is_context)


def _matches(pattern: re.Pattern[str], value: object) -> bool:
    return isinstance(value, str) and bool(pattern.fullmatch(value.strip()))


def _looks_dated(cells: pd.Series) -> bool:
    """Return whether a column has a datetime dtype, or a time among its first three cells."""
    return cells.dtype.kind == "M" or any(map(is_time, cells.iloc[:3].tolist()))


def _has_gaps(cells: pd.Series) -> bool:
    return bool(cells.isna().any() or (cells.dtype.kind in "OU" and cells.isin([""]).any()))


def _refuse_empty(context: Name, cells: pd.Series) -> None:
    if len(cells) and not sample_values(cells):
        raise ValueError(f"context: column {context!r} is empty, so it cannot tell rows apart.")


def _refuse_overlap(first: tuple[Name, ...], second: tuple[Name, ...], parameters: str) -> None:
    for name in first:
        if name in second:
            raise ValueError(f"Column {name!r} is in both {parameters}.")


def _warn_of_case_variants(column: Column | None) -> None:
    """Warn if a small category has two values that differ only in letter case or form."""
    if not isinstance(column, Category) or column.size > _MAX_SIZE_FOR_CASE_WARNING:
        return
    if pair := column.in_two_cases():
        warn(
            f"Column {column.name!r} has values that differ only in case or form, such as "
            f"{pair[0]!r} and {pair[1]!r}. They count as two. To silence this, name it in "
            "categorical=."
        )


def _warn_if_messages(name: Name, cells: pd.Series) -> bool:
    """Warn if a column looks like log messages, and return whether it does."""
    is_messages = cells.dtype.kind in "OU" and are_messages(sample_values(cells))
    if is_messages:
        warn(
            f"Column {name!r} looks like messages, of which each would be a value of its own. "
            f"To judge their templates, pass text=[{name!r}]. To silence this, name it in "
            "categorical= or ignore=."
        )
    return is_messages


def _warn_of_identifiers(columns: dict[Name, Column | None], guessed: list[Name]) -> None:
    """Warn of the columns that were left out, and of the numbers that were `guessed` to be IDs."""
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
