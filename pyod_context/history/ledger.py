"""A stream's records of what was delivered, which `Feed` consults before it counts an event.

The `Ledger` lists the latest events that were counted, so that none is counted twice. `Held` has
the events that are not counted yet, because their times are far ahead of the rest.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from pyod_context.history.gaps import Pace
from pyod_context.history.tracks import Events
from pyod_context.storage.codec import stored

MAX_EVENTS = 2**19
"""The most events in a ledger, which take 12 MiB. Of earlier ones only the `horizon` is kept."""

_MIN_MATCHED_SHARE = 0.9
"""The share of a run of events that must match the ledger for the run to count as delivered again.
It is below 1 because an export that starts partway through a second lacks a few."""

MILLISECOND = 1e-3
"""The tolerance for times, in seconds. Two files may write the same time this far apart."""

_MAX_TWIN_SHARE = 0.01
"""The greatest share of identical events in a log at which a match alone shows a redelivery."""

_TWIN_SAMPLE_SIZE = 1_000
"""The number of latest events on which the share of identical events is measured."""

_MIN_DISTINCT_IF_EQUAL = 4
"""The fewest distinct fingerprints that show a redelivery, if a batch's events at the latest time
equal the ledger's. Fewer may match by chance where a log is cut among events of one time."""

_MIN_DISTINCT_IF_SUPERSET = 32
"""The fewest distinct fingerprints that show a redelivery, if a batch's events at the latest time
contain the ledger's and more. So many are unlikely to match by chance."""


@stored("ledger")
@dataclass(frozen=True)
class Ledger:
    """The latest events that were counted, by which repeated deliveries are recognised.

    Attributes
    ----------
    times, prints
        Each event's time and fingerprint.
    nats
        What its past added to its score, so that a repeat can be given the same score.
    horizon
        The latest time that was trimmed away. Any event up to this time is treated as counted.
    """

    times: np.ndarray = field(default_factory=partial(np.zeros, 0))
    prints: np.ndarray = field(default_factory=partial(np.zeros, 0, np.uint64))
    nats: np.ndarray = field(default_factory=partial(np.zeros, 0))
    horizon: float = -np.inf

    def joined(self, times: np.ndarray, prints: np.ndarray) -> Self:
        """Return a trimmed copy with these events added, each with 0 nats."""
        return replace(
            self,
            times=np.append(self.times, times),
            prints=np.append(self.prints, prints),
            nats=np.append(self.nats, np.zeros(len(times))),
        ).trimmed()

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.times[rows], self.prints[rows], self.nats[rows], self.horizon)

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
        return replace(self.take(is_kept), horizon=float(times[~is_kept].max(initial=self.horizon)))

    def matches(self, times: np.ndarray, prints: np.ndarray) -> np.ndarray:
        """Return the index in the ledger of an event with each one's fingerprint, or -1.

        Each ledger event is matched at most once, so two identical events need two in the ledger.
        """
        near = np.flatnonzero(~(self.times < np.fmin.reduce(times, initial=np.inf) - MILLISECOND))
        near = near[np.argsort(self.prints[near], kind="stable")]
        order = np.argsort(prints, kind="stable")
        known = self.prints[near]
        wanted = prints[order]
        indices = np.full(len(prints), -1)
        # The nth event with a fingerprint takes the ledger's nth event with that fingerprint.
        at = (
            np.searchsorted(known, wanted)
            + np.arange(len(wanted))
            - np.searchsorted(wanted, wanted)
        )
        is_found = at < np.searchsorted(known, wanted, "right")
        indices[order[is_found]] = near[at[is_found]]
        return indices

    def repeats(
        self,
        times: np.ndarray,
        prints: np.ndarray,
        has_id: np.ndarray,
        latest: float,
        *,
        is_live: bool,
    ) -> np.ndarray:
        """Return the `matches` that are redeliveries, with -1 for events that only look alike.

        A match that `has_id` is always a repeat. The others are decided together, mainly by whether
        they cover a whole stretch of the ledger, and whether this log has identical events anyway.

        `latest` is the latest time delivered so far. A feed that `is_live` may be cut anywhere
        among the events of that time, so matches there need more evidence. A feed of exported files
        is more likely to overlap its last delivery.
        """
        indices = self.matches(times, prints)
        is_known = indices >= 0
        if not is_known.any():
            return indices
        first = np.fmin.reduce(times[is_known])
        last = np.fmax.reduce(times[is_known])
        n_between = np.count_nonzero((self.times >= first) & (self.times <= last))
        is_stretch = is_known.sum() >= _MIN_MATCHED_SHARE * n_between
        if first != latest:
            is_resent = not is_live and is_known.sum() >= _MIN_MATCHED_SHARE * np.sum(times <= last)
            are_same = is_stretch or is_resent or not self._has_twins()
        else:
            n_distinct = len(np.unique(prints[is_known]))
            is_equal = is_stretch and is_known[times == first].all()
            min_distinct = _MIN_DISTINCT_IF_EQUAL if is_equal else _MIN_DISTINCT_IF_SUPERSET
            are_same = n_distinct >= min_distinct and is_stretch
            are_same |= not is_live and (is_equal or not self._has_twins(prints))
        return np.where(are_same | has_id, indices, -1)

    def _has_twins(self, *others: np.ndarray) -> bool:
        """Return whether identical events are common in the ledger, or in other fingerprints."""
        latest = (prints[-_TWIN_SAMPLE_SIZE:] for prints in (self.prints, *others))
        return any(
            len(np.unique(sample)) < (1 - _MAX_TWIN_SHARE) * len(sample) for sample in latest
        )


class OpenLedger:
    """A growable ledger, to which events can be appended without copying it each time."""

    def __init__(self, ledger: Ledger) -> None:
        self._buffer = ledger
        self._size = len(ledger.times)

    @property
    def horizon(self) -> float:
        return self._buffer.horizon

    def add(self, times: np.ndarray, prints: np.ndarray, nats: np.ndarray) -> None:
        if self._size + len(times) > len(self._buffer.times):
            self._make_room(len(times))
        rows = slice(self._size, self._size + len(times))
        self._buffer.times[rows] = times
        self._buffer.prints[rows] = prints
        self._buffer.nats[rows] = nats
        self._size = rows.stop

    def closed(self) -> Ledger:
        """Return the events so far as a `Ledger`, which later additions do not change."""
        return self._buffer.take(slice(self._size))

    def _make_room(self, n_coming: int) -> None:
        """Trim the ledger, and reallocate it with space for `n_coming` events and some to spare."""
        kept = self.closed().trimmed()
        self._size = len(kept.times)
        padding = 0, n_coming + self._size // 2
        times, prints, nats = (np.pad(x, padding) for x in (kept.times, kept.prints, kept.nats))
        self._buffer = Ledger(times, prints, nats, kept.horizon)


_MAX_PASSED_OVER = 1_000
"""The most passed-over events that `Held` keeps. Older ones are dropped, since scoring a held event
costs a pass over all that are held."""


@dataclass(frozen=True)
class Held:
    """The events that a stream has not counted yet, because they are far ahead of the rest.

    They start as *pending*. If more events follow them, the log has resumed there, and they are
    counted. If the log goes on where it was, they are *passed over*: they were misdated, or their
    sender is ahead of the others. Those are counted when the log reaches their time. The first
    `n_passed_over` of `events` are passed over.
    """

    events: Events
    n_passed_over: int = 0

    @property
    def pending(self) -> np.ndarray:
        """The times of the events that are not passed over."""
        return self.events.times[self.n_passed_over :]

    def passed_over(self) -> Self:
        """Return a copy in which every event is passed over."""
        events = self.events.take(slice(-_MAX_PASSED_OVER, None))
        return type(self)(events, len(events.times))

    def are_ahead(self, pace: Pace, latest: float) -> np.ndarray:
        """Return which events must still be held, once the memory has counted up to `latest`."""
        is_ahead = pace.ahead(self.pending, latest)
        newest = np.fmax.reduce(self.pending[~is_ahead], initial=latest)
        return np.append(self.events.times[: self.n_passed_over] > newest, is_ahead)

    def take(self, is_kept: np.ndarray) -> Self:
        return type(self)(self.events.take(is_kept), int(is_kept[: self.n_passed_over].sum()))
