"""Which rows of a table were learned before: by runs of rows, and events by a ledger too."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from pyod_context.history.ledger import Ledger
from pyod_context.history.tracks import NOBODY
from pyod_context.model.clocks import clock_column
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import GOLDEN, Encoded, Schema, fingerprints

_MOST_RUNS = 1_000
"""Each costs an update one pass over its rows."""

_LEAST_NATS = 40
"""A run that is less surprising by its own frequencies may come again by chance."""


@stored("deliveries")
@dataclass(frozen=True)
class Deliveries:
    """What has come so far.

    Attributes
    ----------
    has_time, clock
        Whether rows come with times, and so in order; or else any column that says when they were.
    ledger
        The latest events, in either case.
    runs : (runs, 2) uint64
        Rows may well be alike, but a long run of them is not. These are the length
        and the rolling hash of each table that has come, and of each part of one that was new.
    """

    has_time: bool
    clock: Name | None
    ledger: Ledger = field(default_factory=Ledger)
    runs: np.ndarray = field(default_factory=partial(np.zeros, (0, 2), np.uint64))

    @classmethod
    def of_fit(
        cls, schema: Schema, rows: Encoded, times: np.ndarray, ids: np.ndarray | None = None
    ) -> Self:
        clock = clock_column(schema, rows) if np.isnan(times).all() else None
        return cls(bool(np.isfinite(times).any()), clock).taking(schema, rows, times, ids)[0]

    def up_to(self, time: float) -> Self:
        """With every event up to a time taken for learned."""
        return replace(self, ledger=replace(self.ledger, horizon=time))

    def taking(
        self, schema: Schema, rows: Encoded, times: np.ndarray, ids: np.ndarray | None
    ) -> tuple[Self, np.ndarray]:
        """Return also which rows are new. Only rows that come in order of time can be too old."""
        prints = fingerprints(schema, rows, ids)
        taken, is_new = self._taking_runs(prints)
        if not self.has_time and self.clock is None:
            return taken, is_new
        times, ledger = times if self.clock is None else schema.cells(rows, self.clock), self.ledger
        has_id = np.zeros(len(times), bool) if ids is None else (ids != NOBODY).any(axis=1)
        latest = np.fmax.reduce(ledger.times, initial=-np.inf)
        is_new &= ledger.repeats(times, prints, has_id, latest, is_live=False) < 0
        is_new &= ~(self.has_time & (times <= ledger.horizon))
        return replace(taken, ledger=ledger.joined(times[is_new], prints[is_new])), is_new

    def _taking_runs(self, prints: np.ndarray) -> tuple[Self, np.ndarray]:
        """A run's hash is Σ print[i] B^i, for B = GOLDEN. From place j on, the sum is B^j of it."""
        powers = np.cumprod(np.append(np.uint64(1), np.full(len(prints), GOLDEN, np.uint64)))
        sums = np.append(np.uint64(0), np.cumsum(prints * powers[:-1]))
        is_new = np.ones(len(prints), bool)
        for length, digest in self.runs[self.runs[:, 0] <= len(prints)].tolist():
            is_run = sums[length:] - sums[:-length] == powers[:-length] * np.uint64(digest)
            for start in np.flatnonzero(is_run)[:1]:
                is_new[start : start + length] = False
        bounds = np.flatnonzero(np.diff(is_new, prepend=False, append=False)).reshape(-1, 2)
        parts = (
            prints[a:b] for a, b in {(0, len(prints)), *map(tuple, bounds.tolist())} if len(bounds)
        )
        new = sorted((len(p), int(p @ powers[: len(p)])) for p in parts if _nats(p) >= _LEAST_NATS)
        runs = np.vstack([self.runs, np.array(new, np.uint64).reshape(-1, 2)])
        return replace(self, runs=runs[-_MOST_RUNS:]), is_new


def _nats(prints: np.ndarray) -> float:
    counts = np.unique(prints, return_counts=True)[1]
    return float(counts @ np.log(len(prints) / counts))
