"""The times when no event came at all. Nothing is known of them, so no actor was silent then."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from pyod_context.state.codec import stored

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
