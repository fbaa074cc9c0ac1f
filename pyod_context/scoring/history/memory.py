"""Fading sums by key, in bounded memory. export/FORMAT.md gives the same rule for one event."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from operator import add, mul
from typing import NamedTuple, Self

import numpy as np

from pyod_context.state.codec import stored

LAST, EVER, ODDNESS, COUNTS = range(4)
"""The columns of a key's entry: its latest time, all its events, their faded oddness, and from
there on a faded count for each span."""

GAP = LAST
"""An event's past is laid out as an entry, with the time since the last event in place of that."""

NO_KEY = 0
"""The key of an event that lacks a track's actor or its value."""

ALL_BITS = 2**64 - 1
"""Of a key."""

MOST_KEYS = 2**22
"""About a quarter of a GiB, which holds a million actors with three pairs each."""

_EVENTS_BETWEEN_TRIMS = 2**18
"""A trim copies every entry, which then costs an event under a microsecond. It goes by the count
of events, so that batches of any size forget alike."""


@stored("fading")
@dataclass(frozen=True)
class Fading:
    """How time acts on an entry.

    Attributes
    ----------
    spans
        Rising. Each count fades by exp(-time / span).
    streak_span
        The one of them by which oddness fades.
    end
        Of training. Nothing is known from then until events resume, so no gap counts that pause.
    patience
        An event that is later in coming than this shows that its key's latest time was a mistake,
        such as the year 9999. Its clock and fading sums start afresh.
    """

    spans: tuple[float, ...]
    streak_span: float
    end: float
    patience: float

    @property
    def width(self) -> int:
        return COUNTS + len(self.spans)

    def over(self, elapsed: np.ndarray) -> np.ndarray:
        """What is left of each sum after each elapsed time: (sums, times)."""
        return np.exp(np.array(self.rates)[:, None] * elapsed)

    @cached_property
    def rates(self) -> list[float]:
        """Of each sum's logarithm."""
        return [-1 / span for span in (math.inf, self.streak_span, *self.spans)]


@stored("snapshot")
@dataclass(frozen=True)
class Snapshot:
    """Sorted uint64 keys and their entries, after `n_events` events that `resumed` at some time."""

    keys: np.ndarray
    entries: np.ndarray
    n_events: int = 0
    resumed: float = np.inf

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(np.zeros(0, np.uint64), np.zeros((0, width)))

    def recall(self, keys: np.ndarray) -> np.ndarray:
        """Each key's entry. An unknown key has no latest time, and sums of 0."""
        places, is_known = self._find(keys)
        entries = np.zeros((len(keys), self.entries.shape[1]))
        entries[:, LAST] = np.nan
        entries[is_known] = self.entries[places[is_known]]
        return entries

    def updated(self, keys: np.ndarray, entries: np.ndarray) -> Self:
        order = np.argsort(keys)
        places, is_known = self._find(keys[order])
        is_new = ~is_known
        moved = places + np.cumsum(is_new) - is_new
        merged = np.insert(self.keys, places[is_new], keys[order][is_new])
        origins = np.insert(np.arange(len(self.keys)), places[is_new], 0)
        table = self.entries.take(origins, axis=0) if len(self.keys) else entries.copy()
        table[moved] = entries[order]
        return replace(self, keys=merged, entries=table)

    def trimmed(self) -> Self:
        """Without the keys that have been silent longest, if there are too many."""
        excess = len(self.keys) - MOST_KEYS
        if excess <= 0:
            return self
        lasts = self.entries[:, LAST]
        cut = np.partition(lasts, excess)[excess]
        is_kept = lasts > cut
        is_kept[np.flatnonzero(lasts == cut)[: MOST_KEYS - is_kept.sum()]] = True
        return replace(self, keys=self.keys[is_kept], entries=self.entries[is_kept])

    def _find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places = np.searchsorted(self.keys, keys)
        if not len(self.keys):
            return places, np.zeros(len(keys), bool)
        return places, self.keys.take(places, mode="clip") == keys


class _Change(NamedTuple):
    """An entry as an event finds it, and the share of the event that each of its sums gets."""

    slot: int
    last: float
    sums: list[float]
    own: list[float]


class Memory:
    """A snapshot, which it never changes, and the entries that events have changed since."""

    def __init__(self, fading: Fading, snapshot: Snapshot) -> None:
        self._fading, self._n_events, self._resumed = fading, snapshot.n_events, snapshot.resumed
        self._start_from(snapshot)

    def observe(self, keys: np.ndarray, times: np.ndarray, oddness: np.ndarray) -> np.ndarray:
        """Count events that are in order of time, and return the past of each.

        `keys` is (tracks, events), and the result (columns of an entry, tracks, events). The past
        is NaN where there is no key.
        """
        past = np.full((self._fading.width, *keys.shape), np.nan, np.float32)
        self._resumed, start = times[times > self._fading.end].min(initial=self._resumed), 0
        while start < len(times):
            until_trim = _EVENTS_BETWEEN_TRIMS - self._n_events % _EVENTS_BETWEEN_TRIMS
            stop = min(start + until_trim, len(times))
            tracks, events = np.nonzero(keys[:, start:stop] != NO_KEY)
            if len(events):
                order = np.argsort(keys[:, start:stop][tracks, events], kind="stable")
                tracks, events = tracks[order], events[order] + start
                past[:, tracks, events] = self._with_late_lane(
                    keys[tracks, events], times[events], oddness[events]
                )
            self._pass(stop - start)
            start = stop
        return past

    def meet(self, keys: list[int], time: float) -> tuple[np.ndarray, Callable[[float], None]]:
        """As `observe` for one event, which arrays would take ten times as long over.

        Returns its past as one row, and what counts the event once that is told its oddness.
        """
        pasts, changes = [[math.nan] * self._fading.width for _ in keys], list[_Change]()
        if math.isnan(time):
            return np.array(pasts, np.float32).reshape(1, -1), lambda oddness: None
        if time > self._fading.end:
            self._resumed = min(self._resumed, time)
        for past, key in zip(pasts, keys, strict=True):
            if key != NO_KEY:
                past[:] = self._advance_one(key, time, changes)
                if math.isnan(past[EVER]):
                    past[COUNTS:] = self._advance_one(key ^ ALL_BITS, time, changes)[COUNTS:]
        return np.array(pasts, np.float32).T.reshape(1, -1), partial(self._count_one, changes)

    def snapshot(self) -> Snapshot:
        keys = np.fromiter(self._slots, np.uint64, len(self._slots))
        settled = self._settled.updated(keys, self._recent[: len(keys)])
        return replace(settled, n_events=self._n_events, resumed=float(self._resumed))

    def settled(self) -> Snapshot:
        """As the end of training: nothing has come since."""
        return replace(self.snapshot().trimmed(), n_events=0, resumed=np.inf)

    def _start_from(self, snapshot: Snapshot) -> None:
        self._settled = snapshot
        self._slots: dict[int, int] = {}
        self._recent = snapshot.entries[:0].copy()

    def _with_late_lane(
        self, keys: np.ndarray, times: np.ndarray, oddness: np.ndarray
    ) -> np.ndarray:
        """A late event has no past, since its key's sums hold later events by then.

        But late events are also counted apart, and see those counts. So a delayed burst still
        shows, and so does one that follows an event dated in the future.
        """
        past = self._advance(keys, times, oddness)
        if len(late := np.flatnonzero(np.isnan(past[EVER]))):
            past[COUNTS:, late] = self._advance(~keys[late], times[late], oddness[late])[COUNTS:]
        return past

    def _advance(self, keys: np.ndarray, times: np.ndarray, oddness: np.ndarray) -> np.ndarray:
        """The rule itself, for events in order of time within each run of equal keys."""
        fading = self._fading
        bounds = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        firsts, lasts = bounds[:-1], bounds[1:] - 1
        slots = self._slots_of(keys[firsts])
        known = self._recent[slots].T
        is_mistaken = known[LAST] - times[firsts] > fading.patience
        known[LAST, is_mistaken], known[ODDNESS:, is_mistaken] = np.nan, 0

        clock = np.fmax(times, known[LAST].repeat(lasts - firsts + 1))
        before = np.concatenate([[np.nan], clock[:-1]])
        before[firsts] = known[LAST]
        late = np.flatnonzero(times < clock)
        own = np.ones((fading.width - EVER, len(keys)))
        own[ODDNESS - EVER] = oddness
        own[:, late] *= fading.over(clock[late] - times[late])

        kept, added = fading.over(np.fmax(clock - before, 0)), own.copy()
        added[:, firsts] += kept[:, firsts] * known[EVER:]
        kept[:, firsts] = 0
        sums = running_sums(kept, added)
        self._recent[slots, LAST], self._recent[slots, EVER:] = clock[lasts], sums[:, lasts].T

        is_across = (before <= fading.end) & (times > fading.end)
        gaps = times - before - np.where(is_across, self._resumed - fading.end, 0)
        past = np.concatenate([gaps[None], sums - own])
        past[:, late] = np.nan
        return past

    def _advance_one(self, key: int, time: float, changes: list[_Change]) -> list[float]:
        """The same rule in plain numbers. A test holds the two together."""
        fading, slot = self._fading, self._slots.get(key)
        if slot is None:
            slot = int(self._slots_of(np.array([key], np.uint64))[0])
        last, *sums = self._recent[slot].tolist()
        if last - time > fading.patience:
            last, sums[1:] = math.nan, [0.0] * len(sums[1:])
        elapsed = 0.0 if math.isnan(last) else abs(time - last)
        left = [math.exp(rate * elapsed) for rate in fading.rates]
        if time < last:
            changes.append(_Change(slot, last, sums, left))
            return [math.nan] * fading.width
        sums = [*map(mul, sums, left)]
        changes.append(_Change(slot, time, sums, [1.0] * len(sums)))
        return [
            time - last - (self._resumed - fading.end if last <= fading.end < time else 0),
            *sums,
        ]

    def _count_one(self, changes: list[_Change], oddness: float) -> None:
        for slot, last, sums, own in changes:
            own[ODDNESS - EVER] *= oddness
            self._recent[slot] = [last, *map(add, sums, own)]
        self._pass(1)

    def _pass(self, n_events: int) -> None:
        self._n_events += n_events
        if not self._n_events % _EVENTS_BETWEEN_TRIMS:
            self._start_from(self.snapshot().trimmed())

    def _slots_of(self, keys: np.ndarray) -> np.ndarray:
        """Where distinct keys lie among the recent entries, which any that were not now join."""
        slots = np.fromiter(map(self._slots.get, keys.tolist(), repeat(-1)), np.int64, len(keys))
        if len(new := keys[slots < 0]):
            start, stop = len(self._slots), len(self._slots) + len(new)
            if stop > len(self._recent):
                room = np.empty((stop, self._fading.width))
                self._recent = np.concatenate([self._recent, room])
            self._recent[start:stop] = self._settled.recall(new)
            self._slots.update(zip(new.tolist(), range(start, stop), strict=True))
            slots[slots < 0] = np.arange(start, stop)
        return slots


def running_sums(kept: np.ndarray, added: np.ndarray) -> np.ndarray:
    """s[i] = kept[i] * s[i - 1] + added[i] along each row, in place of `added`.

    Two steps make one of the same form. So the odd places are a problem of half the size, and the
    even ones follow from them.
    """
    if kept[:, 1:].any():
        even, odd = np.s_[:, :-1:2], np.s_[:, 1::2]
        added[odd] = running_sums(kept[odd] * kept[even], added[odd] + kept[odd] * added[even])
        added[:, 2::2] += kept[:, 2::2] * added[:, 1:-1:2]
    return added
