"""A category's record: the verdicts that its rows have had, as a network's inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyod_context.scoring.history.scan import running_sums

_PRIOR_ROWS = 0.3
"""A share of anomalies starts from so many rows at the overall rate: one verdict outweighs it."""

_SHARE_GAIN, _LOG_GAIN = 3.0, 0.5
"""These give shares and the logs of counts a like range, so that neither trains slower."""

_BLAME = np.array([0.2, 0, 0.8])
"""For an anomaly, a normal row and a miss. An anomaly that its own cells gave away counts a fifth,
or a victim's ordinary payments would be flagged after a few confirmed wild ones."""

_OLDEST_RUN = 3.0
"""In longest spans. Older runs are too few to learn from."""


@dataclass(frozen=True)
class Record:
    """The verdicts on one column's codes, which have a `size`.

    `missed` is near 1 for an anomaly that its own cells did not give away. Such a one speaks
    against its categories, where a wild amount speaks for itself.
    """

    codes: np.ndarray
    size: int
    is_anomaly: np.ndarray
    missed: np.ndarray

    def tallies(self) -> np.ndarray:
        """Each code's anomalies and normal rows."""
        return self._sums[:, :2]

    def blame(self) -> np.ndarray:
        """Each code's anomalies, as far as they speak against it today."""
        return self._sums @ _BLAME

    def now(self) -> np.ndarray:
        """For each code."""
        return self._measures(self._sums)

    def then(self, codes: np.ndarray, times: np.ndarray, places: np.ndarray) -> np.ndarray:
        """As some rows would have met it. Those with a verdict, at `places`, do not meet that."""
        own = np.where(places >= 0, self._own[:, places], 0).T
        return self._measures((self._sums[codes] - own).clip(0))

    def _measures(self, sums: np.ndarray) -> np.ndarray:
        total, prior = sums[:, :1] + sums[:, 1:2], self.is_anomaly.mean() * _PRIOR_ROWS
        shares = (sums[:, ::2] + prior) / (total + _PRIOR_ROWS)
        return np.hstack([_LOG_GAIN * np.log1p(sums[:, :2]), _SHARE_GAIN * shares])

    @cached_property
    def _sums(self) -> np.ndarray:
        return np.column_stack([np.bincount(self.codes, own, self.size) for own in self._own])

    @cached_property
    def _own(self) -> np.ndarray:
        return np.array([self.is_anomaly, ~self.is_anomaly, self.missed], float)


@dataclass(frozen=True)
class RecentRecord(Record):
    """Where rows are events. A verdict comes a `delay` after its row, and fades over `spans`.

    It also tells of any *run*: the anomalies since the code's last normal row. A terminal that is
    compromised now differs from one that was by that, and by how long the run has lasted.
    """

    times: np.ndarray
    spans: np.ndarray
    delay: float

    def tallies(self) -> np.ndarray:
        return self._at(*self._every_code)[0][-1, :, :2]

    def blame(self) -> np.ndarray:
        return self._at(np.arange(self.size), self._every_code[1] + self.delay)[0][-1] @ _BLAME

    def now(self) -> np.ndarray:
        return self._measures_at(*self._every_code)

    def then(self, codes: np.ndarray, times: np.ndarray, places: np.ndarray) -> np.ndarray:
        return self._measures_at(codes, np.fmax(times, self.times.min()) - self.delay)

    def _measures_at(self, codes: np.ndarray, times: np.ndarray) -> np.ndarray:
        faded, (length, missed, age) = self._at(codes, times)
        run = [length > 0, np.log1p(length) / 2, np.log1p(missed), missed / length.clip(1)]
        run.append((age / self.spans[-1]).clip(0, _OLDEST_RUN))
        return np.hstack([*map(self._measures, faded), 2 * np.column_stack(run)])

    def _at(self, codes: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sums, (spans, rows, 3); and each run's length, missed anomalies and age."""
        ours, sums, runs = self._running
        # Complex numbers sort by their real part, and then by the other.
        last = np.searchsorted(ours, codes + 1j * times, "right") - 1
        is_found = (last >= 0) & (ours.real[last] == codes)
        ages = (times - ours.imag[last]) * is_found
        run = runs[:, last] * is_found
        run[2] += ages * (run[0] > 0)
        return sums[:, last] * (np.exp(-ages / self.spans[:, None]) * is_found)[..., None], run

    @property
    def _every_code(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.size), np.full(self.size, self.times.max())

    @cached_property
    def _running(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The verdicts by code and time, and the sums and the run that each leaves."""
        order = np.lexsort([self.times, self.codes])
        codes, times, own = self.codes[order], self.times[order], self._own[:, order]
        is_same = np.diff(codes, prepend=-1) == 0
        gaps = np.diff(times, prepend=0) * is_same
        kept = np.exp(-gaps / self.spans[:, None]) * is_same
        sums = [running_sums(np.tile(share, (3, 1)), own.copy()).T for share in kept]
        goes_on = is_same * own[0] * np.roll(own[0], 1)
        runs = running_sums(np.tile(goes_on, (3, 1)), np.array([own[0], own[2], gaps * goes_on]))
        return codes + 1j * times, np.array(sums), runs
