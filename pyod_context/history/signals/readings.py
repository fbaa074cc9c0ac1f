"""Signals that forecast a level of each number from its actor and the clock.

Shift: a regular reading has stayed off its forecast, if only by a little.

Departure: a regular reading that wanders has left its course, the line through its past.

Jump: a number that keeps near its last value, or counts upwards, has left its course.

Stuck: a regular reading that nearly always moves has stopped.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.history.baselines import DAY, Moments, Season
from pyod_context.history.log import Log
from pyod_context.history.registers import Lag, OfCells, Past, Register, Repeats, Step
from pyod_context.history.signal import Phrases, Signal, Wording, show_figure
from pyod_context.model.clocks import WINSORIZED_AT, counts_upwards
from pyod_context.model.counts import add_padded
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name

_MOST_SLOTS, _MOST_CELLS = 288, 2**18
"""Five minutes; and for all actors, slots and columns, 6 MiB of sums."""

_LEAST_GAIN = 0.05
"""A finer season must take so much off the log of the later half's squared errors."""

_RESOLUTION = 0.01
"""Of a level's spread over all actors. No actor's counts as less, nor as less than rounding."""

_KNEE = 4.0
"""In spreads. Beyond it a miss grows as a logarithm, so one wild column does not drown forty."""

_MEDIAN_MISS = 0.62
"""For normal errors."""


class Band(NamedTuple):
    """Each event's `levels`, and the `low` and `high` that were expected: (n, columns)."""

    levels: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Reading(Signal):
    """Each miss is a level's distance from its forecast, in the actor's spreads.

    Attributes
    ----------
    signs, column_weights
        For each of `names`, from `direction=` and `column_weights=`.
    """

    slopes: ClassVar = 1.5, 3.0
    words: ClassVar[tuple[str, str]]
    """What comes before a level, and before its band."""

    caption: ClassVar[str]
    """What the level is, for a chart."""

    names: tuple[Name, ...]
    signs: np.ndarray
    column_weights: np.ndarray
    season: Season
    moments: Moments
    knee: float = _KNEE

    @classmethod
    def of(cls, log: Log, names: list[Name], levels: np.ndarray, **others: Any) -> Self:
        """With the season that best forecasts some `levels` of the log, (n, names)."""
        features, actors = log.features, log.actors[log.first.actor].fillna(0).to_numpy(int)
        levels = np.where(np.isfinite(levels), levels, np.nan)
        centre = np.array([np.median(x[~np.isnan(x)]) for x in levels.T])
        steps = [
            max(_step(x[~np.isnan(x)]), log.rounding(n))
            for n, x in zip(names, levels.T, strict=True)
        ]
        resolution = np.maximum(steps, _RESOLUTION * np.nanmean(np.abs(levels - centre), axis=0))

        def blank(season: Season) -> Moments:
            return Moments.of_nothing(season.shape, centre, resolution / 2)

        def loss(season: Season) -> float:
            slots, later = season(log.cells[log.time].to_numpy()), log.is_later
            moments = blank(season).with_levels(actors[~later], slots[~later], levels[~later])
            known = np.where(actors < moments.n_actors, actors, 0)
            errors = (levels[later] - moments.forecast(known[later], slots[later])[0]) / resolution
            return float(np.log1p(np.nan_to_num(errors) ** 2).mean())

        seasons = _seasons(log, (actors.max() + 1) * len(names))
        losses = [loss(one) + place * _LEAST_GAIN for place, one in enumerate(seasons)]
        season = seasons[int(np.argmin(losses))]
        return cls(
            track=log.first,
            names=tuple(names),
            signs=features.signs_of(names),
            column_weights=features.weights_of(names),
            season=season,
            moments=blank(season),
            **others,
        )

    def levels(self, past: Past) -> Array:
        """(n, names). NaN where there is none."""
        raise NotImplementedError

    def doubt(self, past: Past) -> Array:
        """From 0 to 1: the share of the season's swing that missed readings add to each spread."""
        raise NotImplementedError

    @property
    def columns(self) -> tuple[Name, ...]:
        return (*self.names, self.season.time)

    @property
    def weights(self) -> np.ndarray:
        return self.column_weights * self.track.weight

    def miss(self, past: Past) -> Array:
        means, spreads = self._forecast(past)
        z = (self.levels(past) - means) / spreads
        size = np.where(z * self.signs < 0, 0, np.abs(z)) if self.signs.any() else np.abs(z)
        return np.log1p(size / self.knee) * self.knee

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """A column that drifts misses by more out of sample, and will by yet more later."""
        drift = max(np.median(misses) / _MEDIAN_MISS, 1) if len(misses) else 1
        return self.slopes[0] / drift**2, self.slopes[1] / drift**2

    def learned(self, past: Past) -> Self:
        cells = past.codes(self.track.actor), self.slots(past), self.levels(past)
        return replace(self, moments=self.moments.with_levels(*cells))

    def faded(self, shares: np.ndarray) -> Self:
        return replace(self, moments=self.moments.faded(shares))

    def band(self, past: Past) -> Band:
        """It ends where a miss starts to add nats."""
        means, spreads = self._forecast(past)
        reach = np.expm1(self.tolerances / self.knee) * self.knee
        return Band(self.levels(past), means - spreads * reach, means + spreads * reach)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        worst, found, expected = self.worst(past), [], []
        bands = zip(worst[1], *(part[worst] for part in self.band(past)), strict=True)
        for place, *figures in bands:
            level, low, high = (show_figure(x, figures[2] - figures[1]) for x in figures)
            found.append(f"{show_name(self.names[place])} {self.words[0]} {level}")
            expected.append(f"{self.words[1]} {low} to {high}")
        return Phrases(found, expected)

    def slots(self, past: Past) -> Array:
        return self.season(past.cells(self.season.time)[:, 0])

    def _forecast(self, past: Past) -> tuple[Array, Array]:
        actors = past.codes(self.track.actor, self.moments.n_actors)
        if self.season.shape == (1, 1):
            return self.moments.forecast(actors, 0)
        means, spreads = self.moments.forecast(actors, self.slots(past))
        return means, spreads + self.doubt(past) * self.moments.swings(actors)


def _step(levels: np.ndarray) -> float:
    """How finely some levels are written. Where all are equal, a thousandth of that one."""
    steps = np.diff(np.unique(levels))
    return float(np.median(steps)) if len(steps) else abs(levels[0]) / 1_000 or 1.0


def _seasons(log: Log, n_series: int) -> list[Season]:
    """None, a day's and a week's, as far as the log is long enough and there is room."""
    if not (log.is_dated and log.period):
        return [Season(log.time)]
    n_slots = int(np.clip(min(round(DAY / log.period), _MOST_CELLS / 8 / n_series), 1, _MOST_SLOTS))
    options = {
        0: Season(log.time),
        2: Season(log.time, n_slots),
        14: Season(log.time, n_slots, True),
    }
    return [season for days, season in options.items() if log.duration >= days * DAY]


RECENT_READINGS = 8
"""The mean fades over so many, which takes its noise down to a quarter."""

_FULL_WEIGHT = RECENT_READINGS + 0.5
"""Of a mean that has missed no reading."""

_LEAST_WEIGHT = 0.7 * _FULL_WEIGHT
"""A mean that lacks more, as after a gap, is not judged."""


@dataclass(frozen=True)
class Smoothed(OfCells):
    """Fading sums of each column's readings, and then of their number.

    A reading counts as the median of the last three, so that one wild one shifts nothing.
    """

    span: float
    bounds: tuple[tuple[float, float], ...]

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,) * (2 * len(self.names))

    def step(self, past: Past) -> Step:
        medians, counts = self.medians(past)
        return Step(1.0, np.hstack([medians * counts, counts]))

    def medians(self, past: Past) -> tuple[Array, Array]:
        """The median of the last three readings, within the bounds; and 1 if none is missing."""
        a, b, c = self.held(past), *(past[Lag(self.track, self.names, lag)] for lag in (1, 2))
        median = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        counts = ((a != 0) & (b != 0) & (c != 0)).astype(np.float64)
        low, high = np.transpose(self.bounds)
        return np.minimum(np.maximum(median, low), high), counts


@stored("shift")
@dataclass(frozen=True, kw_only=True)
class Shift(Reading):
    """The level is a fading mean of the readings, each held within some `bounds`."""

    kind: ClassVar = "shift"
    caption: ClassVar = "recent mean"
    words: ClassVar = "has lately averaged", "expected"

    span: float
    bounds: tuple[tuple[float, float], ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        if log.period and (names := [n for n in log.readings if n in log.features.scored]):
            cells = np.column_stack([log.cells[name] for name in names])
            low, high = np.nanquantile(np.where(np.isinf(cells), np.nan, cells), [0.001, 0.999], 0)
            bounds = tuple(zip((2 * low - high).tolist(), (2 * high - low).tolist(), strict=True))
            yield cls.of(log, names, cells, span=RECENT_READINGS * log.period, bounds=bounds)

    @property
    def registers(self) -> tuple[Register, ...]:
        return *(Lag(self.track, self.names, lag) for lag in (1, 2)), self._smoothed

    def levels(self, past: Past) -> Array:
        sums, weights = self._sums(past)
        return sums / np.where(weights < _LEAST_WEIGHT, np.nan, weights)

    def doubt(self, past: Past) -> Array:
        """The forecast is of a mean that has missed no reading."""
        return np.maximum(1 - self._sums(past)[1] / _FULL_WEIGHT, 0)

    @property
    def _smoothed(self) -> Smoothed:
        return Smoothed(self.track, self.names, self.span, self.bounds)

    def _sums(self, past: Past) -> tuple[Array, Array]:
        smoothed, k = self._smoothed, len(self.names)
        sums = past[smoothed] + smoothed.step(past).add
        return sums[:, :k], sums[:, k : 2 * k]


_COURSE_READINGS = 256
"""A course fades over so many readings. A shorter one takes in a fault, and flags its end."""

_LEAST_READINGS = 96
"""A line through fewer follows the daily rhythm, and not the course."""

_REACH = 4
"""The course skips a reading that is so many mean deviations off it, as normal ones seldom are."""

_ROOM = 1_000
"""A reading counts up to so many times the largest in training, so an infinite one soon fades."""


@dataclass(frozen=True)
class Line(Smoothed):
    """The fading sums of 1, t, t², x and tx, which give each column's least-squares line.

    With `reaches` it skips readings so far off the `plain` line, and a fault leaves no long wake.
    x is a reading, and t its time in spans from the `origin`, which keeps t² small.
    """

    origin: float
    reaches: tuple[float, ...] = ()

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,) * (5 * len(self.names))

    @property
    def plain(self) -> Self:
        return replace(self, reaches=())

    def step(self, past: Past) -> Step:
        (x, weights), t = self.medians(past), self._clock(past)
        if self.reaches:
            weights = np.where(np.abs(x - self.plain.at(past)) > np.array(self.reaches), 0, weights)
        return Step(1.0, np.hstack([weights, *(weights * term for term in (t, t * t, x, t * x))]))

    def at(self, past: Past, ago: float = 0.0) -> Array:
        """Its height so long before each event. NaN where it rests on too few readings."""
        sums, k = past[self], len(self.names)
        weights = np.where(sums[:, :k] < _LEAST_READINGS, np.nan, sums[:, :k])
        t, tt, x, tx = (sums[:, place * k : (place + 1) * k] / weights for place in range(1, 5))
        slopes = (tx - t * x) / np.maximum(tt - t * t, 1e-6)
        return x + slopes * (self._clock(past) - ago / self.span - t)

    def _clock(self, past: Past) -> Array:
        return (reshape_rows(past.events.times, 1) - self.origin) / self.span


@stored("departure")
@dataclass(frozen=True, kw_only=True)
class Departure(Shift):
    """The level is the recent mean less the course, at the time that the mean stands for."""

    kind: ClassVar = "departure"
    slopes: ClassVar = 0.0, 3.0

    origin: float
    course_span: float
    reaches: tuple[float, ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        unjudged = [name for name in log.readings if name not in log.features.scored]
        names = [name for name in unjudged if not counts_upwards(log.changes(name))]
        is_long = log.by_actor(log.times).size().median() >= 2 * _COURSE_READINGS
        if not (log.period and names and is_long):
            return
        cells = pd.DataFrame(np.column_stack([log.cells[name] for name in names]), log.times.index)
        cells = cells.where(np.isfinite(cells))
        around = log.by_actor(cells).rolling(_LEAST_READINGS, 1, center=True).median()
        misses = cells - around.droplevel(0).reindex(cells.index)
        deviations = misses.abs().clip(upper=misses.abs().quantile(WINSORIZED_AT), axis=1).mean()
        yield cls.of(
            log,
            names,
            misses.to_numpy(),
            span=RECENT_READINGS * log.period,
            bounds=tuple((-most, most) for most in (_ROOM * cells.abs().max()).tolist()),
            origin=float(log.times.median()),
            course_span=_COURSE_READINGS * log.period,
            reaches=tuple((_REACH * deviations).tolist()),
        )

    @property
    def registers(self) -> tuple[Register, ...]:
        return *super().registers, self._line.plain, self._line

    def levels(self, past: Past) -> Array:
        return super().levels(past) - self._course(past)

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """The course moves with the reading, so its misses do not grow as a level's do."""
        return self.slopes

    def band(self, past: Past) -> Band:
        return Band(*(part + self._course(past) for part in super().band(past)))

    @property
    def _line(self) -> Line:
        return Line(
            self.track, self.names, self.course_span, self.bounds, self.origin, self.reaches
        )

    def _course(self, past: Past) -> Array:
        return self._line.at(past, ago=self.span)


_PERSISTS = 0.5
"""A number persists if its changes vary by less than this share of what it does itself."""


@dataclass(frozen=True)
class LastKnown(OfCells):
    """The last cell that was not missing, as a `Lag` holds it."""

    def step(self, past: Past) -> Step:
        cells = self.held(past)
        return Step((cells == 0).astype(np.float64), cells)


@dataclass(frozen=True)
class MissingFor(OfCells):
    """The time from that cell to the last event."""

    def step(self, past: Past) -> Step:
        is_missing = (self.held(past) == 0).astype(np.float64)
        return Step(is_missing, is_missing * fill_missing(past.gap(self.track)))


@stored("jump")
@dataclass(frozen=True, kw_only=True)
class Jump(Reading):
    """The level is the change from the actor's last reading, for each `period` since then."""

    kind: ClassVar = "jump"
    is_lasting: ClassVar = False
    slopes: ClassVar = 0.0, 3.0
    caption: ClassVar = "change"
    words: ClassVar = "changed by", "usually by"

    period: float

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        changes = {name: log.changes(name) for name in log.readings}

        def persists(name: Name) -> bool:
            both = changes[name], log.cells[name][changes[name].dropna().index]
            change, own = ((x - log.by_actor(x).transform("mean")).abs().mean() for x in both)
            return name not in log.features.scored or change < _PERSISTS * own

        if names := [*filter(persists, changes)]:
            levels = np.column_stack([changes[name].reindex(log.times.index) for name in names])
            yield cls.of(log, names, levels, period=log.period or np.inf)

    @property
    def registers(self) -> tuple[LastKnown, MissingFor]:
        return LastKnown(self.track, self.names), MissingFor(self.track, self.names)

    def levels(self, past: Past) -> Array:
        now, last = self.registers[0].held(past), past[self.registers[0]]
        return np.where((now != 0) & (last != 0), (now - last) / self._periods(past), np.nan)

    def doubt(self, past: Past) -> Array:
        """The forecast is of the last period alone."""
        return np.minimum(self._periods(past) - 1, 1)

    def learned(self, past: Past) -> Self:
        """All changes together serve a new actor, whose wandering numbers nothing else judges."""
        own, levels = super().learned(past), self.levels(past)
        unknown = np.full(len(levels), UNSEEN)
        return replace(own, moments=own.moments.with_levels(unknown, self.slots(past), levels))

    def band(self, past: Past) -> Band:
        return Band(*(part * self._periods(past) for part in super().band(past)))

    def _periods(self, past: Past) -> Array:
        elapsed = past[self.registers[1]] + fill_missing(past.gap(self.track))
        return np.maximum(elapsed / self.period, 1)


_MOSTLY_MOVES = 0.25
"""A column that repeats itself more often than this, or would if it were rounded, is a state."""


@stored("stuck")
@dataclass(frozen=True, kw_only=True)
class Stuck(Signal):
    """Each miss is -log of the chance of so many repeats in a row, as a Markov chain has it.

    Attributes
    ----------
    counts : (actors, 2, 2, names)
        The readings that followed a change or a repeat, and were a change or a repeat.
    """

    kind: ClassVar = "stuck"
    slopes: ClassVar = 0.0, 1.0

    names: tuple[Name, ...]
    column_weights: np.ndarray
    counts: np.ndarray

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        repeats = {
            name: log.by_actor(log.cells[name]).diff().abs() <= log.rounding(name)
            for name in log.readings
        }
        if log.period and (names := [n for n in repeats if repeats[n].mean() < _MOSTLY_MOVES]):
            weights, none = log.features.weights_of(names), np.zeros((1, 2, 2, len(names)), int)
            yield cls(track=log.first, names=tuple(names), column_weights=weights, counts=none)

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
        actors, runs = past.codes(self.track.actor, len(self.counts)), self._runs(past)
        first, further = (look_up(table, actors) for table in self._surprises())
        return np.where(runs > 0, first + (runs - 1) * further, 0)

    def learned(self, past: Past) -> Self:
        actors, places = past.codes(self.track.actor), np.arange(len(self.names))
        were, are = (1 * (runs > 0) for runs in (past[self.registers[1]], self._runs(past)))
        counts = np.zeros((actors.max(initial=0) + 1, *self.counts.shape[1:]), int)
        np.add.at(counts, (actors[:, None], were, are, places), 1)
        return replace(self, counts=add_padded(self.counts, counts))

    def faded(self, shares: np.ndarray) -> Self:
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
        repeats = self.registers[1]
        return (past[repeats] + 1) * repeats.step(past).add

    def _surprises(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a first repeat, and of a further one, which is taken for likelier until it is seen."""
        repeats, totals = self.counts[:, :, 1], self.counts.sum(axis=2)
        first = (repeats[:, 0] + 1) / (totals[:, 0] + 1)
        return -np.log(first), -np.log((repeats[:, 1] + np.sqrt(first)) / (totals[:, 1] + 1))
