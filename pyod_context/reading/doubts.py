"""What a CSV file may mean otherwise than it reads. Each doubt is a warning."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyod_context.table.dates import is_time
from pyod_context.table.values import as_number, is_number

_ROWS_TO_TELL = 10
"""Among fewer, a row with gaps of its own is nothing special, nor are three decimals."""

_ROWS_TO_PROBE = 1_000
"""Among so many true fractions, some would have fewer than three decimals."""

_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum(me)?|gesamt(ergebnis)?)(:| \(.*\))?$"
_SUBTOTAL = r" (Total|Ergebnis)$"
"""As Excel labels a group's."""

_MOST_TOTALS = 0.2
"""Of the rows. A label that is more common is a value."""


def doubts(table: pa.Table, checks_points: bool) -> Iterator[tuple[int, str]]:
    """The first row of each kind, and what to say of it."""
    if not len(table):
        return
    for row in np.flatnonzero(_are_totals(table))[:1].tolist():
        yield row, "looks like a total, and is taken as a row. If it is one, delete it."
    for row in np.flatnonzero(_are_headers(table))[:1].tolist():
        yield (
            row,
            "repeats the header, and is taken as a row. Name the files, and do not join them.",
        )
    for name, cells in zip(table.column_names, table.columns, strict=True) if checks_points else ():
        if (row := _first_thousand(cells[:_ROWS_TO_PROBE])) is not None:
            yield (
                row,
                f"has {cells[row]} in column {name!r}, which is read as a fraction. If points mark "
                "thousands, pass --decimal , and if not, --thousands ,",
            )


def looks_like_a_row(names: list[str], below: list[str]) -> bool:
    """Whether a header has a time above a time; or fractions that are no scale, such as a
    spectrum's, and numbers above all numbers.
    """
    pairs = [(name, cell.strip()) for name, cell in zip(names, below, strict=False) if name]
    is_alike = all(is_number(name) == is_number(cell) for name, cell in pairs if cell)
    fractions = [as_number(name) for name in names if "." in name and is_number(name)]
    is_scale = len(fractions) > 2 and fractions == sorted(fractions)
    has_time = any(is_time(name) and is_time(cell) for name, cell in pairs)
    return has_time or bool(pairs and is_alike and fractions and not is_scale)


def _are_totals(table: pa.Table) -> np.ndarray:
    """A labelled row with a gap where others have none, or the last. Without a label: the last, if
    half its cells are such gaps.
    """
    is_plain, is_labelled = (
        np.any([pc.match_substring_regex(cells, label) for cells in table.columns[:2]], axis=0)
        for label in (_TOTAL, f"{_TOTAL}|{_SUBTOTAL}")
    )
    gaps = np.column_stack([pc.equal(cells, "") for cells in table.columns])
    odd_gaps = gaps & ~gaps[:-1][~is_labelled[:-1]].any(axis=0)
    is_total = (
        is_labelled & odd_gaps.any(axis=1) & (is_labelled[:-1].sum() <= _MOST_TOTALS * len(gaps))
    )
    is_total[-1] |= is_plain[-1] and not is_plain[:-1].any()
    is_total[-1] |= len(gaps) > _ROWS_TO_TELL and odd_gaps[-1].mean() >= 0.5
    return is_total


def _are_headers(table: pa.Table) -> np.ndarray:
    """By its first few names. A number may well be both a name and a value."""
    names = [name for name in table.column_names if not is_number(name)][:3]
    same = (pc.equal(table.column(table.column_names.index(name)), name) for name in names)
    return np.asarray(reduce(pc.and_, same)) if len(names) > 1 else np.zeros(0)


def _first_thousand(cells: pa.ChunkedArray) -> int | None:
    """Where every point has three digits behind it, and only numbers below 1,000 have none."""
    grouped, small, pointed = (
        np.asarray(pc.match_substring_regex(cells, pattern))
        for pattern in (r"^-?[1-9]\d{0,2}\.\d{3}$", r"^[1-9]\d\d$", r"\.|\d{4}")
    )
    is_likely = grouped.sum() > _ROWS_TO_TELL and small.any() and (grouped == pointed).all()
    return int(grouped.argmax()) if is_likely else None
