"""A category's record: how many of its rows were found anomalies, and how many normal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyod_context.scoring.history.memory import running_sums


@dataclass(frozen=True)
class Record:
    """The verdicts on one column's codes, which have a `size`.

    Every result is (rows, spans, 2): anomalies and then normal rows, faded by each span.
    """

    codes: np.ndarray
    is_anomaly: np.ndarray
    size: int

    def now(self) -> np.ndarray:
        """For each code."""
        return np.stack([np.bincount(self.codes, own, self.size) for own in self._own], 1)[:, None]

    def then(self, codes: np.ndarray, times: np.ndarray, places: np.ndarray) -> np.ndarray:
        """As some rows would have met it. Those with a verdict, at `places`, do not meet that."""
        return self.now()[codes] - np.where(places >= 0, self._own[:, places], 0).T[:, None]

    @property
    def _own(self) -> np.ndarray:
        return np.array([self.is_anomaly, ~self.is_anomaly], float)


@dataclass(frozen=True)
class RecentRecord(Record):
    """Where rows are events. A verdict comes a `delay` after its row, and fades over `spans`."""

    times: np.ndarray
    spans: np.ndarray
    delay: float

    def now(self) -> np.ndarray:
        return self._at(np.arange(self.size), np.full(self.size, self.times.max()))

    def then(self, codes: np.ndarray, times: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self._at(codes, np.nan_to_num(times - self.delay, nan=self.times.min() - self.delay))

    def _at(self, codes: np.ndarray, times: np.ndarray) -> np.ndarray:
        ours, sums = self._running
        # Complex numbers sort by their real part, and then by the other.
        last = np.searchsorted(ours, codes + 1j * times, "right") - 1
        ages = np.where((last >= 0) & (ours.real[last] == codes), times - ours.imag[last], np.inf)
        return sums[last] * np.exp(-ages[:, None] / self.spans)[..., None]

    @cached_property
    def _running(self) -> tuple[np.ndarray, np.ndarray]:
        """The verdicts by code and time, and the sums that each leaves."""
        order = np.lexsort([self.times, self.codes])
        codes, times = self.codes[order], self.times[order]
        gaps = np.where(np.diff(codes, prepend=-1) == 0, np.diff(times, prepend=0), np.inf)
        kept = np.exp(-gaps / self.spans.repeat(2)[:, None])
        sums = running_sums(kept, np.tile(self._own[:, order], (len(self.spans), 1)))
        return codes + 1j * times, sums.T.reshape(len(order), len(self.spans), 2)


def measures(tallies: np.ndarray, base_rate: float) -> np.ndarray:
    """A network's inputs: for each span, the log of each tally and the share of anomalies."""
    share = (tallies[..., 0] + base_rate * K) / (tallies.sum(axis=2) + K)
    logs = np.log1p(tallies)
    return np.hstack([logs[..., 0] * A, logs[..., 1] * A, B * share])


K, A, B = 0.3, 0.5, 3
