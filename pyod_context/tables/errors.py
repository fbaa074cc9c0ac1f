"""Errors and warnings about the user's data.

Column types raise `CellError`, which carries enough for a file reader to trace the cell to its
place in the file. `warn` attributes a warning to the user's own line of code.
"""

import inspect
import traceback
import warnings
from collections.abc import Sequence

from pyod_context.tables.frames import Name

_MAX_QUOTED_LENGTH = 60
"""The length to which a cell is cut when it is quoted, so that a message stays one short line."""


class CellError(ValueError):
    """An error about a cell that cannot be read.

    `value` is the first such cell in `column`. Once they are known, `row` is its index label and
    `others` holds all the column's distinct values.
    """

    def __init__(self, message: str, column: Name = "", value: object = None) -> None:
        super().__init__(message)
        self.column = column
        self.value = value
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
    """Return a cell's `repr`, shortened to fit in a message."""
    text = repr(value)
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}..."


def warn(message: str) -> None:
    """Issue a warning that points at the first caller outside this package."""
    stack = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    internal = ("pyod_context.", "functools")  # functools runs our cached properties.
    depth = next((i for i, name in enumerate(modules) if not name.startswith(internal)), 0)
    warnings.warn(message, stacklevel=depth + 1)
