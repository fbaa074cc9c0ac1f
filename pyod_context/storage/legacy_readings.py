"""The signals of numbers that stored models may have, but that no fit proposes any more.

They score, explain and learn as they always did. `Forecast` and `Roughness` have replaced them.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.history.registers import Lag, OfCells, Past, Register, Repeats, Step
from pyod_context.history.signal import Phrases, Signal, Wording
from pyod_context.history.signals.readings import Band, Reading, Shift, Smoothed
from pyod_context.model.counts import add_padded
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name

_MIN_TREND_READINGS = 96
"""The fewest readings for a trend line. A line through fewer follows the daily rhythm."""


@dataclass(frozen=True)
class Line(Smoothed):
    """The fading sums of 1, t, t², x and tx, which give each column's least-squares line.

    x is a smoothed reading, and t is its time in spans from the `origin`, which keeps t² small.
    With `reaches`, it skips readings that are further than that from the `plain` line, so that a
    fault does not bend the line long after it ends.
    """

    origin: float
    reaches: tuple[float, ...] = ()

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,) * (5 * len(self.names))

    @property
    def plain(self) -> Self:
        """A copy of this register that fits its line to all readings, outliers included."""
        return replace(self, reaches=())

    def step(self, past: Past) -> Step:
        x, weights = self.medians(past)
        t = self._clock(past)
        if self.reaches:
            weights = np.where(np.abs(x - self.plain.at(past)) > np.array(self.reaches), 0, weights)
        return Step(1.0, np.hstack([weights, *(weights * term for term in (t, t * t, x, t * x))]))

    def at(self, past: Past, ago: float = 0.0) -> Array:
        """Return the line's value a time `ago` before each event, or NaN with too few readings."""
        sums = past[self]
        k = len(self.names)
        weights = np.where(sums[:, :k] < _MIN_TREND_READINGS, np.nan, sums[:, :k])
        t, tt, x, tx = (sums[:, i * k : (i + 1) * k] / weights for i in range(1, 5))
        slopes = (tx - t * x) / np.maximum(tt - t * t, 1e-6)
        return x + slopes * (self._clock(past) - ago / self.span - t)

    def _clock(self, past: Past) -> Array:
        return (reshape_rows(past.events.times, 1) - self.origin) / self.span


@stored("departure")
@dataclass(frozen=True, kw_only=True)
class Departure(Shift):
    """A regular reading that wanders (drifts over time) has left its own trend.

        level = the recent mean of `Shift` - the trend line

    The miss is that of `Reading`. The line is fitted by least squares to the actor's readings,
    fading over 256 periods (`course_span`). It skips those more than four mean deviations off
    (`reaches`), so that it does not follow a fault. It is evaluated eight periods back, since the
    recent mean lags by that much.

    It covers wandering columns other than counters, if the median actor has 512 events or more.
    """

    kind: ClassVar = "departure"
    slopes: ClassVar = 0.0, 3.0

    origin: float
    course_span: float
    reaches: tuple[float, ...]

    @property
    def registers(self) -> tuple[Register, ...]:
        return *super().registers, self._line.plain, self._line

    def levels(self, past: Past) -> Array:
        return super().levels(past) - self._trend(past)

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """Return the slope bounds unchanged: the trend follows a drift, so errors do not grow."""
        return self.slopes

    def band(self, past: Past) -> Band:
        return Band(*(part + self._trend(past) for part in super().band(past)))

    @property
    def _line(self) -> Line:
        return Line(
            self.track, self.names, self.course_span, self.bounds, self.origin, self.reaches
        )

    def _trend(self, past: Past) -> Array:
        return self._line.at(past, ago=self.span)


@dataclass(frozen=True)
class LastKnown(OfCells):
    """The last cell that was not missing, in the form of `OfCells.held`."""

    def step(self, past: Past) -> Step:
        cells = self.held(past)
        return Step((cells == 0).astype(np.float64), cells)


@dataclass(frozen=True)
class MissingFor(OfCells):
    """How long each column had been missing at the key's latest event."""

    def step(self, past: Past) -> Step:
        is_missing = (self.held(past) == 0).astype(np.float64)
        return Step(is_missing, is_missing * fill_missing(past.gap(self.track)))


@stored("jump")
@dataclass(frozen=True, kw_only=True)
class Jump(Reading):
    """A number that stays near its last value, or counts upwards, has changed by an unusual amount.

        level = (reading - the actor's last reading) / max(1, the periods since then)

    The miss is that of `Reading`. In an irregular log `period` is infinite, and the level is the
    plain change. It covers the columns that wander, and those whose changes vary by less than half
    of what their values do.
    """

    kind: ClassVar = "jump"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.0, 3.0
    caption: ClassVar = "change"
    words: ClassVar = "changed by", "usually by"

    period: float

    @property
    def registers(self) -> tuple[LastKnown, MissingFor]:
        return LastKnown(self.track, self.names), MissingFor(self.track, self.names)

    def levels(self, past: Past) -> Array:
        last_known, _ = self.registers
        now = last_known.held(past)
        last = past[last_known]
        return np.where((now != 0) & (last != 0), (now - last) / self._periods(past), np.nan)

    def doubt(self, past: Past) -> Array:
        """Return the number of missed periods, up to 1, since the forecast is for one period."""
        return np.minimum(self._periods(past) - 1, 1)

    def learned(self, past: Past) -> Self:
        """Learn each change for its actor, and again for the unseen actor.

        All changes together so serve a new actor, whose wandering numbers nothing else judges.
        """
        learned = super().learned(past)
        levels = self.levels(past)
        unseen = np.full(len(levels), UNSEEN)
        return replace(
            learned, moments=learned.moments.with_levels(unseen, self.slots(past), levels)
        )

    def band(self, past: Past) -> Band:
        return Band(*(part * self._periods(past) for part in super().band(past)))

    def _periods(self, past: Past) -> Array:
        """Return the number of periods since each column's last reading, and at least 1."""
        elapsed = past[self.registers[1]] + fill_missing(past.gap(self.track))
        return np.maximum(elapsed / self.period, 1)


@stored("stuck")
@dataclass(frozen=True, kw_only=True)
class Stuck(Signal):
    """A regular reading that nearly always changes has stopped changing, as a frozen sensor's does.

    A two-state Markov chain for each actor and column gives p, the chance of a repeat after a
    change, and q, the chance of a repeat after a repeat. After r repeats in a row:

        miss = -log p - (r - 1) log q

    Both chances have a prior worth one reading. That of q is √p, so a further repeat is taken to be
    likelier than a first until the data say otherwise.

    Attributes
    ----------
    names, column_weights
        The columns, which repeat in under a quarter of their readings, and the weight of each.
    counts : (actors, 2, 2, names)
        The learned readings, by whether the previous one was a repeat, and whether this one was.
    """

    kind: ClassVar = "stuck"
    slopes: ClassVar = 0.0, 1.0

    names: tuple[Name, ...]
    column_weights: np.ndarray
    counts: np.ndarray

    @property
    def registers(self) -> tuple[Lag, Repeats]:
        return Lag(self.track, self.names), Repeats(self.track, self.names)

    @property
    def columns(self) -> tuple[Name, ...]:
        return self.names

    @property
    def weights(self) -> np.ndarray:
        return self.column_weights * self.track.weight

    def miss(self, past: Past) -> Array:
        actors = past.codes(self.track.actor, len(self.counts))
        runs = self._runs(past)
        first, further = (look_up(table, actors) for table in self._surprises())
        return np.where(runs > 0, first + (runs - 1) * further, 0)

    def learned(self, past: Past) -> Self:
        actors = past.codes(self.track.actor)
        columns = np.arange(len(self.names))
        was_repeat, is_repeat = (
            1 * (runs > 0) for runs in (past[self.registers[1]], self._runs(past))
        )
        counts = np.zeros((actors.max(initial=0) + 1, *self.counts.shape[1:]), int)
        np.add.at(counts, (actors[:, None], was_repeat, is_repeat, columns), 1)
        return replace(self, counts=add_padded(self.counts, counts))

    def decayed(self, shares: np.ndarray) -> Self:
        kept = self.counts * shares[: len(self.counts), None, None, None]
        return replace(self, counts=np.rint(kept).astype(int))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        worst = self.worst(past)
        counts = self.counts[past.codes(self.track.actor, len(self.counts)), :, :, worst[1]]
        shares = counts[:, :, 0].sum(axis=1) / counts.sum(axis=(1, 2)).clip(1)
        both = zip(worst[1], self._runs(past)[worst], strict=True)
        return Phrases(
            [f"{show_name(self.names[k])} the same {n + 1:,.0f} times in a row" for k, n in both],
            [f"it usually changes in {np.floor(100 * share):.0f}% of readings" for share in shares],
        )

    def _runs(self, past: Past) -> Array:
        """Return each column's count of consecutive repeated readings, including this one."""
        repeats = self.registers[1]
        return (past[repeats] + 1) * repeats.step(past).add

    def _surprises(self) -> tuple[np.ndarray, np.ndarray]:
        """Return -log p and -log q for each actor and column."""
        repeats = self.counts[:, :, 1]
        totals = self.counts.sum(axis=2)
        first = (repeats[:, 0] + 1) / (totals[:, 0] + 1)
        return -np.log(first), -np.log((repeats[:, 1] + np.sqrt(first)) / (totals[:, 1] + 1))
