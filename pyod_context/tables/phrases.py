"""Format cells, column names and durations for the reasons that explain a score."""

import numpy as np

from pyod_context.tables.columns import UNREADABLE, WEEKDAYS, Category, Column, Datetime
from pyod_context.tables.errors import quoted
from pyod_context.tables.frames import Name
from pyod_context.tables.messages import RULES, Figures
from pyod_context.tables.values import as_text, is_blank

TOO_LONG_TO_WRITE = 1e15
"""The magnitude from which a float is written with an exponent, as its last digits are noise."""

_SECONDS_PER_UNIT = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1, "millisecond": 0.001}


def show(value: object, column: Column) -> str:
    """Return a cell as text for a reason. A time is shown on the training data's wall clock."""
    if isinstance(column, Category):
        return column.text_of(value) or "missing"
    if isinstance(column, Figures):
        _, number, _ = column.most_unusual_number(value)
        template = RULES[column.rule].masked(as_text(value))
        return f"{number:,.15g} in {template}"
    if is_blank(value):
        return "missing"
    number = column.encode_one(value)
    if number == UNREADABLE:
        return quoted(as_text(value))
    if np.isnan(number):
        return "missing"
    if isinstance(column, Datetime):
        minutes = int(round(number) // 60)
        weekday = WEEKDAYS[minutes // 1440 % 7]
        timestamp = str(np.datetime64(minutes, "m")).replace("T", " ")
        return f"{weekday} {timestamp}"
    if 1 <= abs(number) < TOO_LONG_TO_WRITE:
        digits = max(6, 3 + int(np.log10(abs(number))))  # Enough for two decimals.
        return f"{number:,.{digits}g}"
    return f"{number:.6g}"


def show_group(value: object, column: Column) -> str:
    """Describe the rows that share a context cell: the category itself, or "near" a number.

    Datetimes are compared by their time of day, so only that is shown.
    """
    cell = show(value, column)
    if isinstance(column, Category):
        return cell
    return f"near {cell.split()[-1] if isinstance(column, Datetime) else cell}"


def show_name(name: Name) -> str:
    return name if isinstance(name, str) else f"column {name}"


def show_duration(length: float, clock: Column) -> str:
    """Return a length of time in words, such as "a minute" or "36 hours".

    If `clock` holds plain numbers, the result is like "16 units of position".
    """
    if not isinstance(clock, Datetime):
        rounded = float(f"{length:.2g}")
        return f"{rounded:,.15g} units of {show_name(clock.name)}"
    # Use the largest unit that fits at least twice, or almost exactly once.
    fitting = (
        unit
        for unit, size in _SECONDS_PER_UNIT.items()
        if length >= 1.99 * size or 0.99 < length / size < 1.01
    )
    unit = next(fitting, "millisecond")
    count = max(round(length / _SECONDS_PER_UNIT[unit]), 1)
    if count > 1:
        return f"{count:,} {unit}s"
    return "an hour" if unit == "hour" else f"a {unit}"
