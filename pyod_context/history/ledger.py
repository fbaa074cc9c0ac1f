"""The latest events that were counted, so that none is counted again.

The events that a stream holds back, since they are far ahead of the rest.

If more follow them, the log has resumed there. If it goes on where it was, they are *passed over*:
they were misdated, or their sender is ahead of the others. They are counted when their time comes.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from pyod_context.history.gaps import Pace
from pyod_context.history.tracks import Events
from pyod_context.storage.codec import stored

MOST_EVENTS = 2**19
"""They take 12 MiB. Of earlier ones only the `horizon` is kept."""

_NEARLY_ALL = 0.9
"""Of the known events between two times. An export that starts within a second lacks a few."""

MILLISECOND = 1e-3
"""Times that differ by less may be one time in two files."""

_TWINS, _EVENTS_TO_TELL = 0.01, 1_000
"""In a log where this share of the latest events is like another, a match alone shows nothing."""

_KINDS_IF_EQUAL, _KINDS_IF_MORE = 4, 32
"""Where a log is cut within one time, the second part may hold all the first by chance. But it is
not the same as a first of four kinds, nor does it hold one of thirty-two."""


@stored("ledger")
@dataclass(frozen=True)
class Ledger:
    """Each event's time and fingerprint, and the `nats` that its past added to its score.

    Every event up to the `horizon` is taken for counted.
    """

    times: np.ndarray = field(default_factory=partial(np.zeros, 0))
    prints: np.ndarray = field(default_factory=partial(np.zeros, 0, np.uint64))
    nats: np.ndarray = field(default_factory=partial(np.zeros, 0))
    horizon: float = -np.inf

    def joined(self, times: np.ndarray, prints: np.ndarray) -> Self:
        return replace(
            self,
            times=np.append(self.times, times),
            prints=np.append(self.prints, prints),
            nats=np.append(self.nats, np.zeros(len(times))),
        ).trimmed()

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.times[rows], self.prints[rows], self.nats[rows], self.horizon)

    def trimmed(self) -> Self:
        """It never forgets the latest time, at which more events may yet come."""
        if (n_over := len(self.times) - MOST_EVENTS) <= 0:
            return self
        times = np.nan_to_num(self.times, nan=-np.inf)
        is_kept = times >= np.partition(times, n_over)[n_over]
        return replace(self.take(is_kept), horizon=float(times[~is_kept].max(initial=self.horizon)))

    def matches(self, times: np.ndarray, prints: np.ndarray) -> np.ndarray:
        """The place of each event's like, or -1. A second alike event needs a second like."""
        near = np.flatnonzero(~(self.times < np.fmin.reduce(times, initial=np.inf) - MILLISECOND))
        near = near[np.argsort(self.prints[near], kind="stable")]
        order = np.argsort(prints, kind="stable")
        known, own, places = self.prints[near], prints[order], np.full(len(prints), -1)
        at = np.searchsorted(known, own) + np.arange(len(own)) - np.searchsorted(own, own)
        is_found = at < np.searchsorted(known, own, "right")
        places[order[is_found]] = near[at[is_found]]
        return places

    def repeats(
        self,
        times: np.ndarray,
        prints: np.ndarray,
        has_id: np.ndarray,
        latest: float,
        *,
        is_live: bool,
    ) -> np.ndarray:
        """The `matches` that are the same events again, and not others that look alike.

        A feed that `is_live` may be cut anywhere within the `latest` time. An export is more likely
        to overlap the last.
        """
        places = self.matches(times, prints)
        if not (is_known := places >= 0).any():
            return places
        first, last = (end.reduce(times[is_known]) for end in (np.fmin, np.fmax))
        n_between = np.count_nonzero((self.times >= first) & (self.times <= last))
        is_stretch = is_known.sum() >= _NEARLY_ALL * n_between
        if first != latest:
            is_resent = not is_live and is_known.sum() >= _NEARLY_ALL * np.sum(times <= last)
            are_same = is_stretch or is_resent or not self._has_twins()
        else:
            n_kinds = len(np.unique(prints[is_known]))
            is_equal = is_stretch and is_known[times == first].all()
            are_same = n_kinds >= (_KINDS_IF_EQUAL if is_equal else _KINDS_IF_MORE) and is_stretch
            are_same |= not is_live and (is_equal or not self._has_twins(prints))
        return np.where(are_same | has_id, places, -1)

    def _has_twins(self, *others: np.ndarray) -> bool:
        latest = (prints[-_EVENTS_TO_TELL:] for prints in (self.prints, *others))
        return any(len(np.unique(some)) < (1 - _TWINS) * len(some) for some in latest)


class OpenLedger:
    """A ledger that takes one event at a time without being copied."""

    def __init__(self, ledger: Ledger) -> None:
        self._room, self._size = ledger, len(ledger.times)

    @property
    def horizon(self) -> float:
        return self._room.horizon

    def add(self, times: np.ndarray, prints: np.ndarray, nats: np.ndarray) -> None:
        if self._size + len(times) > len(self._room.times):
            self._make_room(len(times))
        rows, room = slice(self._size, self._size + len(times)), self._room
        room.times[rows], room.prints[rows], room.nats[rows] = times, prints, nats
        self._size = rows.stop

    def closed(self) -> Ledger:
        """What is added later does not change it."""
        return self._room.take(slice(self._size))

    def _make_room(self, n_coming: int) -> None:
        kept = self.closed().trimmed()
        self._size = len(kept.times)
        more = 0, n_coming + self._size // 2
        times, prints, nats = (np.pad(x, more) for x in (kept.times, kept.prints, kept.nats))
        self._room = Ledger(times, prints, nats, kept.horizon)


_MOST_PASSED_OVER = 1_000
"""An event that is held sees all the others, at a cost of their number. Older ones are dropped."""


@dataclass(frozen=True)
class Held:
    """Of the `events`, the first so many are passed over."""

    events: Events
    n_passed_over: int = 0

    @property
    def pending(self) -> np.ndarray:
        """The times of the others."""
        return self.events.times[self.n_passed_over :]

    def passed_over(self) -> Self:
        events = self.events.take(slice(-_MOST_PASSED_OVER, None))
        return type(self)(events, len(events.times))

    def are_ahead(self, pace: Pace, latest: float) -> np.ndarray:
        """Which must still be held, where the memory has counted events up to `latest`."""
        is_ahead = pace.ahead(self.pending, latest)
        newest = np.fmax.reduce(self.pending[~is_ahead], initial=latest)
        return np.append(self.events.times[: self.n_passed_over] > newest, is_ahead)

    def take(self, is_kept: np.ndarray) -> Self:
        return type(self)(self.events.take(is_kept), int(is_kept[: self.n_passed_over].sum()))
