"""Test and convert whole columns of Arrow text, for the file readers, encoders and writers.

Most columns have no stray space, line break or quote. Reading an array's bytes with NumPy shows
that in a fraction of the time that a regular expression takes for each cell.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_Result = TypeVar("_Result")

_MIN_CELLS_FOR_THREADS = 2**17
"""The fewest cells that threads convert faster, since they take turns at the work in Python."""

_PLAIN_FLOATS = 1e-4, 1e10
"""The range of magnitudes that both Arrow and Python write without an exponent."""


def is_arrow_text(cells: pd.Series | pd.Index) -> bool:
    """Return whether the cells are text that is stored in Arrow, as pandas 3 does by default."""
    dtype = cells.dtype
    return getattr(dtype, "storage", "") == "pyarrow" and dtype.type is str


def as_arrow(cells: pd.Series) -> pa.Array:
    """Return a Series of text as one Arrow array, in which missing cells are null."""
    if is_arrow_text(cells):
        return contiguous(cells.array.__arrow_array__())
    return contiguous(pa.array(cells, pa.large_string(), from_pandas=True))


def contiguous(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array. It is copied only if it has several chunks."""
    if isinstance(cells, pa.Array):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def utf8_of(cells: pa.Array) -> np.ndarray:
    """Return a view of the bytes of all the cells, one after another."""
    offsets = _offsets(cells)
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def lengths_of(cells: pa.Array) -> np.ndarray:
    """Return the number of bytes in each cell."""
    return np.diff(_offsets(cells))


def first_bytes(cells: pa.Array) -> np.ndarray:
    """Return the first byte of each cell. An empty cell gives a byte of a neighbour, or 0."""
    return _bytes_at(cells, _offsets(cells)[:-1])


def has_any(cells: pa.Array, characters: str) -> bool:
    """Return whether any cell holds one of the characters."""
    content = utf8_of(cells).tobytes()
    return any(character.encode() in content for character in characters)


def has_empty(cells: pa.Array | pa.ChunkedArray) -> bool:
    """Return whether any cell is the empty text."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return any((ends[1:] == ends[:-1]).any() for ends in map(_offsets, chunks))


def trimmed(cells: pa.Array) -> pa.Array:
    """Return the cells without white space at either end."""
    # As signed bytes, both ASCII's white space and all other scripts are at most a space.
    if utf8_of(cells).view(np.int8).min(initial=127) > ord(" "):
        return cells
    ends = first_bytes(cells), _bytes_at(cells, _offsets(cells)[1:] - 1)
    if all(end.view(np.int8).min() > ord(" ") for end in ends):
        return cells
    return pc.utf8_trim_whitespace(cells)


def empty_as_null(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the cells with null in place of the empty text."""
    return pc.if_else(pc.equal(cells, ""), None, cells) if has_empty(cells) else cells


def nth(lists: pa.ListArray, index: int) -> pa.Array:
    """Return the item at `index` of each list, or null where a list is too short."""
    offsets = lists.offsets.to_numpy()
    positions = offsets[:-1] + index
    is_short = positions >= offsets[1:]
    return lists.values.take(pa.array(positions, mask=is_short) if is_short.any() else positions)


def replaced(cells: pa.Array, rows: np.ndarray, others: pa.Array) -> pa.Array:
    """Return a column of any type in which `others` take the place of the cells at `rows`."""
    if not len(rows):
        return cells
    order = np.arange(len(cells))
    order[rows] = len(cells) + np.arange(len(rows))
    return pa.concat_arrays([cells, others]).take(order)


def map_columns(convert: Callable[[str], _Result], table: pa.Table) -> dict[str, _Result]:
    """Call `convert` with each column's name, on as many threads as Arrow uses."""
    names = table.column_names
    if len(table) * len(names) < _MIN_CELLS_FOR_THREADS:
        return {name: convert(name) for name in names}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return dict(zip(names, pool.map(convert, names), strict=True))


def all_match(cells: pa.Array, pattern: str) -> bool:
    """Return whether every cell that is not null matches a pattern that cannot match a line break.

    The cells are joined into lines, because one long search is faster than many short ones.
    """
    filled = cells.drop_null().cast(pa.large_string())
    if not len(filled):
        return True
    if has_any(filled, "\n"):
        return False
    as_list = pa.LargeListArray.from_arrays([0, len(filled)], filled)
    lines = pc.binary_join(as_list, pa.scalar("\n", pa.large_string()))
    return pc.match_substring_regex(lines, rf"^(?:{pattern})(?:\n(?:{pattern}))*$")[0].as_py()


def floats_as_text(numbers: pa.Array) -> pa.Array:
    """Return float64 numbers as Python's `repr` writes them. Null stays null."""
    texts = numbers.cast(pa.string())
    values = numbers.to_numpy(zero_copy_only=False)
    sizes = np.abs(values)
    whole = np.flatnonzero(values == np.floor(values))
    if len(whole):
        texts = replaced(texts, whole, pc.binary_join_element_wise(texts.take(whole), ".0", ""))
    smallest, largest = _PLAIN_FLOATS
    extreme = np.flatnonzero((sizes >= largest) | ((sizes > 0) & (sizes < smallest)))
    return replaced(texts, extreme, pa.array([*map(repr, values[extreme].tolist())], pa.string()))


def _offsets(cells: pa.Array) -> np.ndarray:
    """Return the position in the array's buffer at which each cell starts, and the last ends."""
    if not len(cells):
        return np.zeros(1, np.int64)
    dtype = np.dtype(np.int64 if pa.types.is_large_string(cells.type) else np.int32)
    return np.frombuffer(cells.buffers()[1], dtype, len(cells) + 1, cells.offset * dtype.itemsize)


def _bytes_at(cells: pa.Array, positions: np.ndarray) -> np.ndarray:
    content = np.frombuffer(cells.buffers()[2] or b"\0", np.uint8)
    return content.take(positions, mode="clip")
