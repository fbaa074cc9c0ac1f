"""Training rows as new rows would be: unknown to the model and the counts that judge them.

In a log, a row's own session would vouch for it. So there whole stretches are left out.
"""

from collections.abc import Iterator

import numpy as np

from pyod_context.scoring.rows import Rows
from pyod_context.scoring.statistics.frequencies import Frequencies
from pyod_context.table.columns import Datetime
from pyod_context.table.schema import Encoded, Schema

_HELD_OUT_SHARE, _HELD_OUT_ROWS = 0.15, (4, 5_000)
"""Few enough to cost the model little. A width needs 4 rows, and gains nothing past 5,000."""

_N_RUNS = 50
"""A log's held-out rows come in so many runs: enough to cover its days and nights."""

_N_PERIODS = 8
"""Each far outlasts a session, and leaving one out costs the counts only an eighth."""

_FIXED_SHARE = 0.95
"""A log's events often share their second with the last one, but not as often as this."""


def find_clock(schema: Schema, rows: Encoded) -> np.ndarray | None:
    """The times of the first datetime that is when a row happened, and not such as a birthday."""
    for column in schema.columns:
        times = schema.cells(rows, column.name)
        if isinstance(column, Datetime) and not any(_fixes(codes, times) for codes in rows.codes.T):
            return times
    return None


def hold_out(n_rows: int, times: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """A mask of rows that no model may learn: at random, or with `times` in random runs."""
    count = np.clip(round(_HELD_OUT_SHARE * n_rows), *_HELD_OUT_ROWS)
    if times is None:
        return rng.permutation(n_rows) < count
    runs = _ranks(times) // (length := max(count // _N_RUNS, 1))
    return rng.permutation(runs.max() + 1)[runs] < count // length


def periods_of(times: np.ndarray) -> np.ndarray:
    """Consecutive parts of about as many rows."""
    return _ranks(times) * _N_PERIODS // len(times)


def leave_out(
    frequencies: Frequencies, rows: Rows, periods: np.ndarray | None
) -> Iterator[tuple[np.ndarray, Frequencies]]:
    """A mask of some of the counted `rows` at a time, and the counts that those should meet."""
    if periods is None:
        yield np.ones(rows.size, bool), frequencies.less_one()
        return
    for period in np.unique(periods):
        chosen = periods == period
        others = frequencies.without(rows.groups[chosen], rows.codes[chosen])
        yield chosen, others.grown_to(frequencies.overall.n_rows)


def _fixes(codes: np.ndarray, times: np.ndarray) -> bool:
    """Whether most rows have the same time as the last row before them with their code."""
    order = np.argsort(codes, kind="stable")
    later, earlier = order[1:], order[:-1]
    has_both = (codes[later] == codes[earlier]) & ~np.isnan(times[later])
    is_same = times[later] == times[earlier]
    return np.sum(has_both & is_same) > _FIXED_SHARE * np.sum(has_both)


def _ranks(times: np.ndarray) -> np.ndarray:
    """Rows without a time come last."""
    return np.argsort(np.argsort(times, kind="stable"))
