"""Cells and durations as people write them."""

import numpy as np

from pyod_context.tables.columns import UNREADABLE, WEEKDAYS, Category, Column, Datetime
from pyod_context.tables.errors import quoted
from pyod_context.tables.frames import Name
from pyod_context.tables.messages import RULES, Figures
from pyod_context.tables.values import as_text, is_blank

TOO_LONG_TO_WRITE = 1e15
"""From here on a float's last digits are noise, so it is written with an exponent."""

_UNITS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1, "millisecond": 0.001}


def show(value: object, column: Column) -> str:
    """A cell, and a time on the model's own clock."""
    if isinstance(column, Category):
        return column.text_of(value) or "missing"
    if isinstance(column, Figures):
        return f"{column.oddest(value)[1]:,.15g} in {RULES[column.rule].masked(as_text(value))}"
    if is_blank(value):
        return "missing"
    number = column.encode_one(value)
    if number == UNREADABLE:
        return quoted(as_text(value))
    if np.isnan(number):
        return "missing"
    if isinstance(column, Datetime):
        minutes = int(round(number) // 60)
        return (
            f"{WEEKDAYS[minutes // 1440 % 7]} {str(np.datetime64(minutes, 'm')).replace('T', ' ')}"
        )
    return (
        f"{number:,.{max(6, 3 + int(np.log10(abs(number))))}g}"
        if 1 <= abs(number) < TOO_LONG_TO_WRITE
        else f"{number:.6g}"
    )


def show_group(value: object, column: Column) -> str:
    """The rows that a context's cell is compared with. Datetimes compare by their time of day."""
    cell = show(value, column)
    if isinstance(column, Category):
        return cell
    return f"near {cell.split()[-1] if isinstance(column, Datetime) else cell}"


def show_name(name: Name) -> str:
    return name if isinstance(name, str) else f"column {name}"


def show_duration(length: float, clock: Column) -> str:
    """Such as "a minute" or "36 hours"; or "16 units of position", where time is a plain number."""
    if not isinstance(clock, Datetime):
        return f"{float(f'{length:.2g}'):,.15g} units of {show_name(clock.name)}"
    fitting = (
        unit
        for unit, size in _UNITS.items()
        if length >= 1.99 * size or 0.99 < length / size < 1.01
    )
    unit = next(fitting, "millisecond")
    count = max(round(length / _UNITS[unit]), 1)
    return f"{count:,} {unit}s" if count > 1 else f"{'an' if unit == 'hour' else 'a'} {unit}"
