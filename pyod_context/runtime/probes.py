"""Made-up inputs, on which two ways of running a graph must agree."""

import numpy as np

from pyod_context.runtime.format import CODES, ENTRIES, MEASURES, TIMES, Metadata
from pyod_context.scoring.history.history import History
from pyod_context.table.columns import Datetime


def probe_file(metadata: Metadata, n_rows: int) -> dict[str, np.ndarray]:
    """Every kind of code; and numbers that are usual, of any scale, or missing."""
    rng, schema = np.random.default_rng(0), metadata.schema
    shape, marks = (n_rows, len(schema.measures)), {p.name: p.marks for p in metadata.profiles}
    numbers = rng.standard_normal(shape) * 10 ** rng.uniform(-1, 3, (n_rows, 1))
    for cells, column in zip(numbers.T, schema.measures, strict=True):
        if isinstance(column, Datetime):
            cells[:] = rng.uniform(1e9, 2e9, n_rows)
        elif usual := marks.get(column.name):
            cells[::2] = rng.choice(usual, len(cells[::2]))
    numbers[rng.random(shape) < 0.03] = np.nan
    codes = rng.random((n_rows, len(schema.categories))) * [c.size for c in schema.categories]
    history = probe_history(metadata.history, n_rows) if metadata.history else {}
    return {CODES: codes.astype(np.int32), MEASURES: numbers, **history}


def probe_history(history: History, n_rows: int) -> dict[str, np.ndarray]:
    """Entries from the end of training, and none. Events come soon or long after them, or late."""
    rng, widths = np.random.default_rng(0), history.layout.entry_widths
    times = history.fading.end + rng.choice(history.fading.spans, n_rows) * rng.normal(1, 1, n_rows)
    parts = []
    for width in 2 * widths:
        kept, none = history.remembered[width].entries, np.full((2, width), np.nan)
        none[0, 1:] = 0
        options = np.vstack([kept[:: len(kept) // 16 + 1], none])
        parts.append(options[rng.integers(len(options), size=n_rows)])
    paused = rng.choice([0, 0, history.fading.spans[0]], (n_rows, len(widths)))
    return {TIMES: np.column_stack([times, paused]), ENTRIES: np.hstack(parts)}
