"""The times when no event came at all. Nothing is known of them, so no actor was silent then.

The one rule for stray times, such as a mistyped year: a few events far from all the others.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from pyod_context.history.baselines import DAY
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import Datetime
from pyod_context.tables.phrases import show_duration
from pyod_context.tables.timeline import Timeline, as_given

_MOST_PAUSES = 4_096
"""Ten years of daily updates, each of which may start with one."""


@stored("pauses")
@dataclass(frozen=True)
class Pauses:
    """The `bounds`, (pauses, 2), of those before the `latest` event."""

    latest: float = -np.inf
    bounds: np.ndarray = field(default_factory=partial(np.zeros, (0, 2)))

    def after(self, times: np.ndarray, end: float, longest_lull: float) -> Self:
        """With the pauses before some sorted times: any long gap, and that after training's `end`.

        An event within the last pause shows that it ended sooner, as if a time had been misdated.
        """
        latest, bounds = self.latest, self.bounds
        if len(bounds) and len(
            within := times[(max(bounds[-1, 0], end) < times) & (times < bounds[-1, 1])]
        ):
            latest, bounds = within[0], np.vstack([bounds[:-1], [bounds[-1, 0], within[0]]])
        before = np.maximum(np.append(latest, times[:-1]), latest)[: len(times)]
        is_pause = ((times - before > longest_lull) | (before <= end)) & (times > before)
        found = np.column_stack([before, times])[is_pause & np.isfinite(before)]
        return type(self)(float(times.max(initial=latest)), np.vstack([bounds, found]))

    def after_one(self, time: float, end: float, longest_lull: float) -> Self:
        """Nearly every event only moves `latest`."""
        latest = self.latest
        if latest <= end or time - latest > longest_lull or time < self._last_stop:
            return self.after(np.array([time]), end, longest_lull)
        if time <= latest:
            return self
        vars(moved := object.__new__(type(self))).update(
            vars(self), latest=time
        )  # With its caches.
        return moved

    def since(self, starts: list[float], time: float) -> list[float]:
        """As `between`, for a few intervals of which most began after the last pause."""
        stop = self._last_stop
        if not [start for start in starts if start < stop]:
            return [0.0] * len(starts)
        now, *thens = self._until([time, *starts]).tolist()
        return [now - then if then < now else 0.0 for then in thens]

    def between(self, starts: np.ndarray, ends: np.ndarray | float) -> np.ndarray:
        """How much of each interval was a pause. It is 0 for one that is reversed or unknown."""
        if not len(self.bounds):
            return np.zeros(len(starts))
        return np.fmax(self._until(ends) - self._until(starts), 0)

    def then(self, later: "Pauses") -> Self:
        """With the `later` ones, as far as they lie after the latest event of these."""
        bounds = later.bounds[later.bounds[:, 1] > self.latest].clip(self.latest)
        return type(self)(max(self.latest, later.latest), np.vstack([self.bounds, bounds]))

    def trimmed(self) -> Self:
        return replace(self, bounds=self.bounds[-_MOST_PAUSES:])

    def _until(self, times: Any) -> np.ndarray:
        """How long the pauses before each were."""
        return np.interp(times, self.bounds.ravel(), self._totals)

    @cached_property
    def _last_stop(self) -> float:
        return float(self.bounds.max(initial=-np.inf))

    @cached_property
    def _totals(self) -> np.ndarray:
        """The paused time until each bound."""
        return np.append(0, np.diff(self.bounds).cumsum().repeat(2)[:-1])


_DAYS_IN_A_LOG = 8
"""Where times are plain numbers, this part of the log's length stands for a day."""

_FEW, _MINORITY = 5, 0.25
"""More events than the first, and than this share of those before them, are a log that resumes."""

_SHARE_OF_A_GAP, _DAYS_FOR_A_FEW = 0.02, 7
"""Strays are at most this share of the events that their gap would hold; or a few, after a week."""


@dataclass(frozen=True)
class Pace:
    """What a log is known to do.

    Attributes
    ----------
    day, lull
        A gap is long if it exceeds both.
    rate
        Events in a unit of time, if that is known apart from the events at hand.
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
        """Which `times` stray from a log that is known to run from `start` to `end`."""
        return self.ahead(times, end) | self.ahead(-times, -start)

    def ahead(self, times: np.ndarray, end: float) -> np.ndarray:
        known, first_stray = np.sort(times[~np.isnan(times)]), np.inf
        before, stop = np.maximum(np.append(end, known)[:-1], end), len(known)
        for place in np.flatnonzero(known - before > self.long_gap)[::-1]:
            if len(known) - place > max(_FEW, _MINORITY * place):
                break
            gap = known[place] - before[place]
            rate = max(place / (max(before[place] - known[0], 0) + self.day), self.rate)
            if stop - place <= max(
                _SHARE_OF_A_GAP * rate * gap, _FEW * (gap > _DAYS_FOR_A_FEW * self.day)
            ):
                stop, first_stray = place, known[place]
        return times >= first_stray


def describe_strays(timeline: Timeline, times: np.ndarray, start: float, end: float) -> str:
    """The first sentence of a warning, for a log that runs from `start` to `end`."""
    far = times[np.abs(times - times.clip(start, end)).argmax()]
    subject = "1 row has" if len(times) == 1 else f"{len(times):,} rows have"
    distance = show_duration(max(far - end, start - far), timeline)
    [time], side = as_given(np.array([far]), timeline), "after" if far > end else "before"
    return (
        f"{subject} a time that is taken for a mistake: {time}, in column {timeline.name!r}, is "
        f"{distance} {side} the rest of the log."
    )
