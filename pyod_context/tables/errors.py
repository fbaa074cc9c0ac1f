"""An error about one cell, which whoever read the table can trace to its place.

Warnings that point at the user's own line.
"""

import inspect
import traceback
import warnings
from collections.abc import Sequence

from pyod_context.tables.frames import Name

_MOST_SHOWN = 60
"""Characters of a cell, so that a message stays one short line."""


class CellError(ValueError):
    """`value` is the column's first such cell, at the label `row`. `others` are all its values."""

    def __init__(self, message: str, column: Name = "", value: object = None) -> None:
        super().__init__(message)
        self.column, self.value = column, value
        self.row: object = None
        self.others: Sequence[object] = ()

    def __str__(self) -> str:
        return self.args[0] if self.row is None else f"Row {self.row}: {self.args[0]}"


def as_one_error(errors: Sequence[CellError]) -> CellError:
    """Return the first error, with the other columns' messages listed after its own."""
    first, *others = errors
    if others:
        count = "One more column" if len(others) == 1 else f"{len(others)} more columns"
        listed = "".join(f"\n- {error.args[0]}" for error in others)
        first.args = (f"{first.args[0]}\n{count} cannot be read either:{listed}",)
    return first


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}..."


def warn(message: str) -> None:
    """However deep in the package the call is."""
    modules = (
        f.f_globals.get("__name__", "") for f, _ in traceback.walk_stack(inspect.currentframe())
    )
    ours = ("pyod_context.", "functools")  # The second runs our cached properties.
    depth = next((i for i, name in enumerate(modules) if not name.startswith(ours)), 0)
    warnings.warn(message, stacklevel=depth + 1)
