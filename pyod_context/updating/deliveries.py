"""Recognise rows that were delivered before, so that `arrivals.admit` can drop them.

Two equal rows may both be real, so one match proves nothing. Instead, any table is searched for
*runs*, long sequences of rows that came before in the same order. Rows that have times are also
looked up in a ledger of recent events.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from pyod_context.history.ledger import Ledger
from pyod_context.history.tracks import NOBODY
from pyod_context.model.clocks import clock_column
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import HASH_MULTIPLIER, Encoded, Schema, fingerprints

_MAX_RUNS = 1_000
"""The most runs (sequences of delivered rows) that are remembered. Each costs an update one pass
over its rows."""

_MIN_RUN_NATS = 40
"""The least information, in nats, that a sequence of rows needs to be remembered as a run. One with
less may recur by chance."""


@stored("deliveries")
@dataclass(frozen=True)
class Deliveries:
    """A bounded record of the rows that the fit and the updates have received.

    Attributes
    ----------
    has_time
        Whether the detector has `time=`, so that rows are expected in order of time.
    clock
        Without `time=`, the datetime column that says when each row happened, if there is one.
    ledger
        The latest events, by either kind of time.
    runs : (runs, 2) uint64
        The length and rolling hash of each table received, and of each part of one that was new.
    """

    has_time: bool
    clock: Name | None
    ledger: Ledger = field(default_factory=Ledger)
    runs: np.ndarray = field(default_factory=partial(np.zeros, (0, 2), np.uint64))

    @classmethod
    def of_fit(
        cls, schema: Schema, rows: Encoded, times: np.ndarray, ids: np.ndarray | None = None
    ) -> Self:
        """Start the record with the rows of the fit."""
        clock = clock_column(schema, rows) if np.isnan(times).all() else None
        empty = cls(bool(np.isfinite(times).any()), clock)
        return empty.record(schema, rows, times, ids)[0]

    def up_to(self, time: float) -> Self:
        """Return a copy that treats every event up to `time` as delivered."""
        return replace(self, ledger=replace(self.ledger, horizon=time))

    def record(
        self, schema: Schema, rows: Encoded, times: np.ndarray, ids: np.ndarray | None
    ) -> tuple[Self, np.ndarray]:
        """Return a copy that has recorded these rows, and a mask of the rows that are new.

        With `time=`, rows from before the ledger's horizon count as delivered. Without it rows may
        come in any order, so none is rejected for its age.
        """
        hashes = fingerprints(schema, rows, ids)
        updated, is_new = self._record_runs(hashes)
        if not self.has_time and self.clock is None:
            return updated, is_new
        if self.clock is not None:
            times = schema.cells(rows, self.clock)
        ledger = self.ledger
        has_id = np.zeros(len(times), bool) if ids is None else (ids != NOBODY).any(axis=1)
        latest = np.fmax.reduce(ledger.times, initial=-np.inf)
        is_new &= ledger.repeats(times, hashes, has_id, latest, is_live=False) < 0
        is_new &= ~(self.has_time & (times <= ledger.horizon))
        return replace(updated, ledger=ledger.joined(times[is_new], hashes[is_new])), is_new

    def _record_runs(self, hashes: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return a copy with this table's runs added, and a mask of the rows in no known run.

        A run is a sequence of rows delivered before, and is found by a Rabin-Karp search. A run's
        hash is Σ hashes[i] B^i modulo 2^64, for B = `HASH_MULTIPLIER`. So if the run starts at row
        j, the prefix sums across it differ by B^j times its hash.
        """
        powers = np.cumprod(
            np.append(np.uint64(1), np.full(len(hashes), HASH_MULTIPLIER, np.uint64))
        )
        sums = np.append(np.uint64(0), np.cumsum(hashes * powers[:-1]))
        is_new = np.ones(len(hashes), bool)
        for length, digest in self.runs[self.runs[:, 0] <= len(hashes)].tolist():
            is_run = sums[length:] - sums[:-length] == powers[:-length] * np.uint64(digest)
            for start in np.flatnonzero(is_run)[:1]:
                is_new[start : start + length] = False
        bounds = np.flatnonzero(np.diff(is_new, prepend=False, append=False)).reshape(-1, 2)
        # If any row is new, remember the whole table and each stretch of new rows.
        spans = {(0, len(hashes)), *map(tuple, bounds.tolist())} if len(bounds) else set()
        parts = (hashes[start:stop] for start, stop in spans)
        new = sorted(
            (len(part), int(part @ powers[: len(part)]))
            for part in parts
            if _run_nats(part) >= _MIN_RUN_NATS
        )
        runs = np.vstack([self.runs, np.array(new, np.uint64).reshape(-1, 2)])
        return replace(self, runs=runs[-_MAX_RUNS:]), is_new


def _run_nats(hashes: np.ndarray) -> float:
    """Return the information in a sequence of row hashes: its length times its entropy, in nats."""
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts @ np.log(len(hashes) / counts))
