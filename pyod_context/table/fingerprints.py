"""Know a row again by the cells that a model reads, whatever file it comes in."""

import numpy as np

from pyod_context.table.columns import Number
from pyod_context.table.schema import Encoded, Schema

GOLDEN = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio: the usual odd multiplier, which spreads neighbours far apart."""


def fingerprints(schema: Schema, rows: Encoded, ids: np.ndarray | None = None) -> np.ndarray:
    """A uint64 for each row and any further `ids`: equal to the precision that every file keeps.

    That is the whole milliseconds of a time, and float32 for a number.
    """
    is_number = [type(column) is Number for column in schema.measures]
    with np.errstate(over="ignore"):
        numbers = np.where(
            is_number, rows.numbers.astype(np.float32), np.floor(np.round(rows.numbers * 1e6) / 1e3)
        )
    # Adding 0 makes -0 plain, and a gap has many spellings in bits.
    bits = np.where(np.isnan(numbers), np.e, numbers + 0.0).view(np.int64)
    cells = np.hstack([rows.codes, bits, bits[:, :0] if ids is None else ids]).view(np.uint64)
    cells += np.arange(cells.shape[1], dtype=np.uint64) * np.uint64(GOLDEN)
    for _ in range(3):
        cells = (cells ^ cells >> np.uint64(32)) * np.uint64(GOLDEN)
    return cells.sum(axis=1)
