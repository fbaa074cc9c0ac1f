"""The events that a stream holds back, since they are far ahead of the rest.

If more follow them, the log has resumed there. If it goes on where it was, they are *passed over*:
they were misdated, or their sender is ahead of the others. They are counted when their time comes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyod_context.scoring.history.strays import Pace
from pyod_context.scoring.history.tracks import Events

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
