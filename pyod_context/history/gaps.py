"""Long gaps in the log as a whole: outages, and misdated events.

A *pause* is a stretch in which no event came at all, such as an outage. Nothing is known of it, so
`Memory` records it and `Silence` does not hold it against any actor.

A *stray* is one of a few events far from all the others, as from a mistyped year. `Pace` has the
one rule for strays, which fitting, updates and streams share.
"""

from bisect import bisect
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from pyod_context.history.baselines import DAY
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

    def after(self, times: np.ndarray, end: float, longest_lull: float) -> Self:
        """Return the pauses once events have come at these sorted times.

        A pause is any gap above `longest_lull`, or the gap that follows the `end` of training. An
        event inside the last pause cuts it short, since the event that ended it was probably
        misdated.
        """
        latest, bounds = self.latest, self.bounds
        if len(bounds):
            start, stop = bounds[-1]
            within = times[(max(start, end) < times) & (times < stop)]
            if len(within):
                latest = within[0]
                bounds = np.vstack([bounds[:-1], [start, latest]])
        before = np.maximum(np.append(latest, times[:-1]), latest)[: len(times)]
        is_pause = ((times - before > longest_lull) | (before <= end)) & (times > before)
        found = np.column_stack([before, times])[is_pause & np.isfinite(before)]
        return type(self)(float(times.max(initial=latest)), np.vstack([bounds, found]))

    def after_one(self, time: float, end: float, longest_lull: float) -> Self:
        """Return the pauses after one more event, as `after` does. It is usually faster."""
        latest = self.latest
        is_in_last_pause = time < self._last_stop and self.bounds[-1, 0] < time
        if latest <= end or time - latest > longest_lull or is_in_last_pause:
            return self.after(np.array([time]), end, longest_lull)
        if time <= latest:
            return self
        # Unlike `replace`, this keeps the cached properties.
        moved = object.__new__(type(self))
        vars(moved).update(vars(self), latest=time)
        return moved

    def since(self, starts: list[float], time: float) -> list[float]:
        """Return the paused time from each of `starts` to `time`."""
        stop = self._last_stop
        if not [start for start in starts if start < stop]:
            return [0.0] * len(starts)
        now = self._until_one(time)
        return [now - self._until_one(start) if start < time else 0.0 for start in starts]

    def between(self, starts: np.ndarray, ends: np.ndarray | float) -> np.ndarray:
        """Return how much of each interval was paused, or 0 if it is reversed or unknown."""
        if not len(self.bounds):
            return np.zeros(starts.shape)
        return np.fmax(self._until(ends) - self._until(starts), 0)

    def followed_by(self, later: "Pauses") -> Self:
        """Return these pauses, followed by the parts of `later`'s that are after `self.latest`."""
        bounds = later.bounds[later.bounds[:, 1] > self.latest].clip(self.latest)
        return type(self)(max(self.latest, later.latest), np.vstack([self.bounds, bounds]))

    def trimmed(self) -> Self:
        return replace(self, bounds=self.bounds[-_MAX_PAUSES:])

    def _until(self, times: Any) -> np.ndarray:
        """Return the total paused time before each time."""
        return np.interp(times, self.bounds.ravel(), self._totals)

    def _until_one(self, time: float) -> float:
        """Return `_until` for one time, without the overhead of NumPy."""
        bounds, totals = self._as_lists
        index = bisect(bounds, time) - 1
        if index < 0:
            return 0.0
        return totals[index] if index % 2 else totals[index] + time - bounds[index]

    @cached_property
    def _as_lists(self) -> tuple[list[float], list[float]]:
        return self.bounds.ravel().tolist(), self._totals.tolist()

    @cached_property
    def _last_stop(self) -> float:
        return float(self.bounds.max(initial=-np.inf))

    @cached_property
    def _totals(self) -> np.ndarray:
        """The paused time until each bound."""
        return np.append(0, np.diff(self.bounds).cumsum().repeat(2)[:-1])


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
class Pace:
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
    def of(cls, timeline: Timeline, duration: float, lull: float) -> "Pace":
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
