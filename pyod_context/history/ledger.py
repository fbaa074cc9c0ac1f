"""Recognise rows that are delivered twice, or with a wrong date.

A stream (`feed.Feed`) and an update (`updating.arrivals`) put the same two questions to each
delivery. The `Ledger` says which rows were counted before, and the `Watermark` says which times are
too far ahead of the log to be trusted yet.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from pyod_context.history.gaps import Density
from pyod_context.history.tracks import NOBODY
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.schema import HASH_MULTIPLIER, Encoded, Schema, fingerprints

MAX_EVENTS = 2**19
"""The most events in a ledger, which take 12 MiB. Of earlier ones only the `horizon` is kept."""

MILLISECOND = 1e-3
"""The tolerance for times, in seconds. Two files may write the same time this far apart."""

_MIN_MATCHED_SHARE = 0.9
"""The share of a period's events that must match for the period to count as delivered again. It is
below 1 because an export that starts partway through a second lacks a few."""

_MAX_TWIN_SHARE = 0.01
"""The greatest share of identical events in a log at which a match alone shows a redelivery."""

_TWIN_SAMPLE_SIZE = 1_000
"""The number of latest events on which the share of identical events is measured."""

_MIN_DISTINCT_IF_EQUAL = 4
"""The fewest distinct fingerprints that show a redelivery, if a batch's events at the latest time
equal the ledger's. Fewer may match by chance where a log is cut among events of one time."""

_MIN_DISTINCT_IF_SUPERSET = 32
"""The same, if the batch has the ledger's events at the latest time and more."""

_MAX_RUNS = 1_000
"""The most runs in a ledger. Each costs an update one pass over its rows."""

_MIN_RUN_NATS = 40
"""The least information in a run, in nats. A sequence of rows with less may recur by chance."""


@stored("ledger")
@dataclass(frozen=True)
class Ledger:
    """A bounded record of the rows that were counted.

    Attributes
    ----------
    times, prints, nats
        Each recent event's time and fingerprint, and what its past added to its score in a stream.
    horizon
        The latest time that was trimmed away. Any event up to this time is treated as counted.
    runs : (runs, 2) uint64
        The length and rolling hash of each table that was learned, and of each new part of one.
        They identify rows that have no time, or that are too many to be listed.
    clock
        Without `time=`, the datetime column that says when each row happened, if there is one.
        Such rows may come in any order, so the horizon does not apply to them.
    """

    times: np.ndarray = field(default_factory=partial(np.zeros, 0))
    prints: np.ndarray = field(default_factory=partial(np.zeros, 0, np.uint64))
    nats: np.ndarray = field(default_factory=partial(np.zeros, 0))
    horizon: float = -np.inf
    runs: np.ndarray = field(default_factory=partial(np.zeros, (0, 2), np.uint64))
    clock: Name | None = None

    def with_table(
        self, schema: Schema, rows: Encoded, times: np.ndarray, ids: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Return a copy that has recorded a fit's or an update's rows, and a mask of the new."""
        prints = fingerprints(schema, rows, ids)
        runs, is_new = _record_runs(self.runs, prints)
        if self.clock is not None:
            times = schema.cells(rows, self.clock)
        elif not len(self.times) and np.isnan(times).all():
            return replace(self, runs=runs), is_new
        latest = np.fmax.reduce(self.times, initial=-np.inf)
        is_new &= ~self.repeats(times, prints, ids, latest, is_live=False)[0]
        times = np.append(self.times, times[is_new])
        prints = np.append(self.prints, prints[is_new])
        ledger = replace(self, times=times, prints=prints, nats=np.zeros(len(times)), runs=runs)
        return ledger.trimmed(), is_new

    def trimmed(self) -> Self:
        """Return a copy without the oldest events beyond `MAX_EVENTS`.

        Events of one time are kept or dropped together. So the latest time, at which more events
        may yet come, is never dropped.
        """
        n_over = len(self.times) - MAX_EVENTS
        if n_over <= 0:
            return self
        times = np.nan_to_num(self.times, nan=-np.inf)
        is_kept = times >= np.partition(times, n_over)[n_over]
        horizon = float(times[~is_kept].max(initial=self.horizon))
        times, prints, nats = self.times[is_kept], self.prints[is_kept], self.nats[is_kept]
        return replace(self, times=times, prints=prints, nats=nats, horizon=horizon)

    def matches(self, times: np.ndarray, prints: np.ndarray) -> np.ndarray:
        """Return the index in the ledger of an event with each one's fingerprint, or -1.

        The nth event with a fingerprint takes the ledger's nth, so no event is matched twice.
        """
        near = np.flatnonzero(~(self.times < np.fmin.reduce(times, initial=np.inf) - MILLISECOND))
        near = near[np.argsort(self.prints[near], kind="stable")]
        order = np.argsort(prints, kind="stable")
        known = self.prints[near]
        wanted = prints[order]
        n_earlier = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
        at = np.searchsorted(known, wanted) + n_earlier
        is_found = at < np.searchsorted(known, wanted, "right")
        indices = np.full(len(prints), -1)
        indices[order[is_found]] = near[at[is_found]]
        return indices

    def repeats(
        self,
        times: np.ndarray,
        prints: np.ndarray,
        ids: np.ndarray,
        latest: float,
        *,
        is_live: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which events were counted before, and the nats that each got (NaN if lost).

        Two identical events may both be real, so a match is sure only if it has one of the `ids`,
        the cells of identifier columns. The other matches are decided together. They are repeats if
        they cover a whole period, or if this log seldom has identical events.

        `latest` is the latest time delivered so far. A feed that `is_live` may be cut anywhere
        among the events of that time, so matches there need more evidence. A feed of exported files
        is more likely to overlap its last delivery.
        """
        indices = self.matches(times, prints)
        is_match = indices >= 0
        if is_match.any() and not self._is_redelivery(times, prints, is_match, latest, is_live):
            is_match &= (ids != NOBODY).any(axis=1)
        nats = np.full(len(times), np.nan)
        nats[is_match] = self.nats[indices[is_match]]
        is_too_old = (times <= self.horizon) & (self.clock is None)
        return is_match | is_too_old, nats

    def _is_redelivery(
        self, times: np.ndarray, prints: np.ndarray, is_match: np.ndarray, latest: float, live: bool
    ) -> bool:
        """Return whether a batch's matches are repeats, by the rule of `repeats`."""
        first = np.fmin.reduce(times[is_match])
        last = np.fmax.reduce(times[is_match])
        n_between = np.count_nonzero((self.times >= first) & (self.times <= last))
        covers_ledger = is_match.sum() >= _MIN_MATCHED_SHARE * n_between
        if first != latest:
            covers_batch = not live and is_match.sum() >= _MIN_MATCHED_SHARE * np.sum(times <= last)
            return bool(covers_ledger or covers_batch or not _has_twins(self.prints))
        is_equal = covers_ledger and is_match[times == first].all()
        if not live and (is_equal or not (_has_twins(self.prints) or _has_twins(prints))):
            return True
        min_distinct = _MIN_DISTINCT_IF_EQUAL if is_equal else _MIN_DISTINCT_IF_SUPERSET
        return bool(covers_ledger and len(np.unique(prints[is_match])) >= min_distinct)


def _has_twins(prints: np.ndarray) -> bool:
    """Return whether identical events are common among the latest of these fingerprints."""
    sample = prints[-_TWIN_SAMPLE_SIZE:]
    return len(np.unique(sample)) < (1 - _MAX_TWIN_SHARE) * len(sample)


def _record_runs(runs: np.ndarray, prints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `runs` with those of a table added, and a mask of its rows that are in no earlier run.

    Runs are found by a Rabin-Karp search. A run's hash is Σ prints[i] B^i modulo 2^64, for B =
    `HASH_MULTIPLIER`. So if it starts at row j, the prefix sums across it differ by B^j times that.
    """
    powers = np.cumprod(np.append(np.uint64(1), np.full(len(prints), HASH_MULTIPLIER, np.uint64)))
    sums = np.append(np.uint64(0), np.cumsum(prints * powers[:-1]))
    is_new = np.ones(len(prints), bool)
    for length, digest in runs[runs[:, 0] <= len(prints)].tolist():
        is_run = sums[length:] - sums[:-length] == powers[:-length] * np.uint64(digest)
        for start in np.flatnonzero(is_run)[:1]:
            is_new[start : start + length] = False
    new_parts = np.flatnonzero(np.diff(is_new, prepend=False, append=False)).reshape(-1, 2)
    parts = {(0, len(prints)), *map(tuple, new_parts.tolist())} if is_new.any() else set()
    for start, stop in sorted(parts):
        length = stop - start
        counts = np.unique(prints[start:stop], return_counts=True)[1]
        if counts @ np.log(length / counts) >= _MIN_RUN_NATS:
            runs = np.vstack([runs, [np.uint64(length), prints[start:stop] @ powers[:length]]])
    return runs[-_MAX_RUNS:], is_new


@dataclass(frozen=True)
class Watermark:
    """The `time` up to which a log is trusted, and the rules for events far beyond it.

    A *leap* is a gap of over `min_leap`. The events beyond it are misdated, or the log has resumed
    there, and only later deliveries can tell. If those go back to before the leap, its events were
    misdated. So they are accepted in a way that can be undone: a stream holds them outside its
    memory, and an update keeps the state from before them.
    """

    time: float
    density: Density
    min_leap_days: float = 1

    @property
    def min_leap(self) -> float:
        return max(self.min_leap_days * self.density.day, self.density.lull)

    def strays(self, times: np.ndarray, *, can_wait: bool) -> np.ndarray:
        """Return which `times` are beyond a long gap, and too few for the log to resume there.

        Any few are strays, however slow the log is, if they `can_wait` without loss or if other
        events go on from the watermark.
        """
        end = self.time
        is_strict = can_wait or np.any((times > end) & (times <= end + self.density.long_gap))
        return replace(self.density, rate=np.inf if is_strict else 0).ahead(times, end)

    def goes_back(self, times: np.ndarray, leapt_to: float) -> bool:
        """Return whether some of `times` are after the watermark, but well before a leap's end."""
        return bool(np.any((times > self.time) & (times < leapt_to - self.min_leap / 2)))
