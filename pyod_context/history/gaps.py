"""Long gaps in the log as a whole: outages, and misdated events.

A *pause* is a stretch in which no event came at all, such as an outage. Nothing is known of it, so
`Memory` records it and the `Pace` signal does not hold it against any actor.

A *stray* is one of a few events far from all the others, as from a mistyped year. `Density` has the
one rule for strays, which fitting, updates and streams share.
"""

import math
import sys
from ctypes import POINTER, Structure, c_double, c_uint64
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from pyod_context.history.baselines import DAY
from pyod_context.runtime.compiler.procedures import grown, pointer_to
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import Datetime
from pyod_context.tables.phrases import show_duration
from pyod_context.tables.timeline import Timeline, decode_times

_MAX_PAUSES = 4_096
"""The most pauses kept: enough for ten years of daily updates, which may each start with one."""


@stored("pauses")
@dataclass(frozen=True)
class Pauses:
    """The pauses in a log so far: intervals in which no event came at all.

    Attributes
    ----------
    latest
        The time of the latest event.
    bounds : (pauses, 2)
        The start and the stop of each pause, in time order.
    """

    latest: float = -np.inf
    bounds: np.ndarray = field(default_factory=partial(np.zeros, (0, 2)))

    def after(self, times: np.ndarray, end: float, longest_lull: float) -> "Pauses":
        """Return the pauses once events have come at these sorted times."""
        clock = Clock(self, end, longest_lull)
        clock.reserve(len(times))
        for time in times.tolist():
            clock.note(time)
        return clock.closed()

    def between(self, starts: np.ndarray, ends: np.ndarray | float) -> np.ndarray:
        """Return how much of each interval was paused, or 0 if it is reversed or unknown."""
        if not len(self.bounds):
            return np.zeros(starts.shape)
        totals = np.append(0, np.diff(self.bounds).cumsum().repeat(2)[:-1])
        until = partial(np.interp, xp=self.bounds.ravel(), fp=totals)
        return np.fmax(until(ends) - until(starts), 0)

    def followed_by(self, later: "Pauses") -> Self:
        """Return these pauses, followed by the parts of `later`'s that are after `self.latest`."""
        bounds = later.bounds[later.bounds[:, 1] > self.latest].clip(self.latest)
        return type(self)(max(self.latest, later.latest), np.vstack([self.bounds, bounds]))

    def trimmed(self) -> Self:
        return replace(self, bounds=self.bounds[-_MAX_PAUSES:])


class _Pause(Structure):
    """One pause, and the total length of those `before` it."""

    _fields_ = ("start", c_double), ("stop", c_double), ("before", c_double)


class Clock(Structure):
    """The mutable form of `Pauses`. The engine compiles `note` and `paused_until`.

    Pause 0 is empty and precedes every time, so that there is always a last pause.
    """

    _fields_ = (
        ("latest", c_double),
        ("end", c_double),
        ("longest_lull", c_double),
        ("n_pauses", c_uint64),
        ("pauses", POINTER(_Pause)),
    )

    def __init__(self, pauses: Pauses, end: float, longest_lull: float) -> None:
        super().__init__(pauses.latest, end, longest_lull, 1 + len(pauses.bounds))
        self._array = np.zeros((self.n_pauses, 3))
        self._array[0, :2] = -sys.float_info.max
        self._array[1:, :2] = pauses.bounds
        self._array[2:, 2] = (pauses.bounds[:-1, 1] - pauses.bounds[:-1, 0]).cumsum()

    def reserve(self, n_events: int) -> None:
        """Make room for the pauses that this many calls of `note` may add."""
        self._array = grown(self._array, self.n_pauses, n_events)
        self.pauses = pointer_to(self._array, _Pause)

    def closed(self) -> Pauses:
        """Return the pauses so far, which later events do not change."""
        return Pauses(self.latest, self._array[1 : self.n_pauses, :2].copy())

    def note(self, time: float) -> None:
        """Record that an event came at this time. NaN changes nothing.

        A pause is any gap above `longest_lull`, or the gap that follows the `end` of training. An
        event inside the last pause cuts it short, since the event that ended it was probably
        misdated.
        """
        last = self.pauses[self.n_pauses - 1]
        if time > self.end and last.start < time < last.stop:
            last.stop = time
            self.latest = time
        if time > self.latest:
            is_pause = time - self.latest > self.longest_lull or self.latest <= self.end
            if is_pause and self.latest > -math.inf:
                new = self.pauses[self.n_pauses]
                new.start = self.latest
                new.stop = time
                new.before = last.before + (last.stop - last.start)
                self.n_pauses += 1
            self.latest = time

    def paused_until(self, time: float) -> float:
        """Return the total paused time before this time, by a binary search."""
        low = 0
        high = self.n_pauses
        while high - low > 1:
            middle = (low + high) >> 1
            if self.pauses[middle].start <= time:
                low = middle
            else:
                high = middle
        pause = self.pauses[low]
        until = time if time < pause.stop else pause.stop
        return pause.before + (until - pause.start)


_DAYS_IN_A_LOG = 8
"""The number of days that a log is taken to last, where its times are plain numbers."""

_MAX_FEW = 5
"""The most events beyond a long gap that may be taken for misdated in a log of any size."""

_MAX_STRAY_RATIO = 0.25
"""The greatest ratio of misdated events beyond a gap to the events before it. Above both this and
`_MAX_FEW` events, the log is taken to have resumed."""

_MAX_SHARE_OF_GAP = 0.02
"""The most misdated events beyond a gap, as a share of what it would hold at the log's rate."""

_MIN_DAYS_FOR_FEW = 7
"""The gap, in days, beyond which up to `_MAX_FEW` events are misdated however slow the log is."""


@dataclass(frozen=True)
class Density:
    """How densely a log's events come, and so which times are *strays* (misdated).

    Attributes
    ----------
    day
        The length of a day, in the units of the time column.
    lull
        The longest ordinary gap between events. A gap is long if it exceeds both this and a day.
    rate
        Events per unit of time, if that is known apart from the events at hand.
    """

    day: float
    lull: float = 0.0
    rate: float = 0.0

    @classmethod
    def of(cls, timeline: Timeline, duration: float, lull: float) -> "Density":
        day = DAY if isinstance(timeline, Datetime) else duration / _DAYS_IN_A_LOG
        return cls(day or np.inf, lull)

    @property
    def long_gap(self) -> float:
        return max(self.day, self.lull)

    def strays(self, times: np.ndarray, start: float, end: float) -> np.ndarray:
        """Return which `times` look misdated, for a log known to run from `start` to `end`."""
        return self.ahead(times, end) | self.ahead(-times, -start)

    def ahead(self, times: np.ndarray, end: float) -> np.ndarray:
        """Return which `times` are so far after the log's `end` that they look misdated (strays).

        Long gaps are examined from the last backwards. The events beyond a gap are strays if they
        are too few for the log to have resumed there.
        """
        known = np.sort(times[~np.isnan(times)])
        before = np.maximum(np.append(end, known)[:-1], end)
        first_stray = np.inf
        stop = len(known)
        for index in np.flatnonzero(known - before > self.long_gap)[::-1]:
            if len(known) - index > max(_MAX_FEW, _MAX_STRAY_RATIO * index):
                break
            gap = known[index] - before[index]
            rate = max(index / (max(before[index] - known[0], 0) + self.day), self.rate)
            few = _MAX_FEW if gap > _MIN_DAYS_FOR_FEW * self.day else 0
            if stop - index <= max(_MAX_SHARE_OF_GAP * rate * gap, few):
                stop = index
                first_stray = known[index]
        return times >= first_stray


def describe_strays(timeline: Timeline, times: np.ndarray, start: float, end: float) -> str:
    """Return a warning's first sentence about misdated `times` outside `start` to `end`."""
    far = times[np.abs(times - times.clip(start, end)).argmax()]
    subject = "1 row has" if len(times) == 1 else f"{len(times):,} rows have"
    distance = show_duration(max(far - end, start - far), timeline)
    [time] = decode_times(np.array([far]), timeline)
    side = "after" if far > end else "before"
    return (
        f"{subject} a time that is taken for a mistake: {time}, in column {timeline.name!r}, is "
        f"{distance} {side} the rest of the log."
    )
