"""An error about one cell, which whoever read the table can trace to its place."""

from collections.abc import Sequence

from pyod_context.table.frames import Name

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
