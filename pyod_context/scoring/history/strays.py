"""The one rule for stray times, such as a mistyped year: a few events far from all the others."""

from dataclasses import dataclass

import numpy as np

from pyod_context.scoring.history.seasons import DAY
from pyod_context.table.columns import Datetime
from pyod_context.table.phrases import show_duration
from pyod_context.table.time import Timeline
from pyod_context.table.windows import as_given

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
