"""Signals for numeric columns that are read over time: `Shift`, `Departure`, `Jump` and `Stuck`.

A *reading* is one event's value of such a column. These signals follow the first actor, and have a
test statistic (a *miss*) for each column. All but `Jump` need a regular log, in which events come
once a *period*. `Reading` has the formula that the first three share, and `Signal` says how misses
become nats.

A column *wanders* if it counts upwards, or if its last quarter in training lies 1.3 times as far
from the earlier rows' median as those rows do. Its old values then say little about new ones. The
row model leaves it out of `Features.scored`, and only history judges it.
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
from pyod_context.model.clocks import WINSORIZED_AT, is_counter
from pyod_context.model.counts import add_padded
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name

_MAX_SLOTS = 288
"""The most slots in a day, which makes them five minutes long."""

_MAX_CELLS = 2**18
"""The most combinations of actor, slot and column. Their sums take 6 MiB."""

_MIN_SEASON_GAIN = 0.05
"""The least drop in the later half's mean log(1 + squared error) that justifies a finer
`Season`."""

_RELATIVE_RESOLUTION = 0.01
"""The least resolution of a level, as a share of its mean deviation over all actors. The resolution
is also at least the rounding step, and no actor's spread counts as less than half of it."""

_KNEE = 4.0
"""The z-score beyond which a `Reading`'s test statistic grows as a logarithm, so that one wild
column cannot drown forty."""

_MEDIAN_MISS = 0.62
"""The median of a `Reading`'s test statistic when errors are normally distributed."""


class Band(NamedTuple):
    """Each event's `levels`, and the range from `low` to `high` that was expected: (n, columns)."""

    levels: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Reading(Signal):
    """Base class for signals that compare a level of each column with a seasonal forecast.

        z = (level - the actor's mean at this time of the day or week) / the actor's spread
        miss = 4 log(1 + |z| / 4)

    The logarithm keeps one wild column from drowning the rest. Missed readings widen the spread by
    their share of the season's swing. A level on the side that `direction=` ignores has no miss.

    Attributes
    ----------
    names
        The columns.
    signs, column_weights
        For each of `names`, from `direction=` and `column_weights=`.
    season, moments
        The division of time, and each actor's means and spreads under it.
    knee
        The 4 in the formula.
    """

    slopes: ClassVar = 1.5, 3.0
    words: ClassVar[tuple[str, str]]
    """The words of a reason that come before the level, and before the expected range."""

    caption: ClassVar[str]
    """The name of the level in a chart."""

    names: tuple[Name, ...]
    signs: np.ndarray
    column_weights: np.ndarray
    season: Season
    moments: Moments
    knee: float = _KNEE

    @classmethod
    def of(cls, log: Log, names: list[Name], levels: np.ndarray, **others: Any) -> Self:
        """Build a blank signal, with the season that best forecasts these `levels`, (n, names).

        Each season is learned on the earlier half of the log, and tested on the later.
        """
        features = log.features
        actors = log.actors[log.first.actor].fillna(0).to_numpy(int)
        levels = np.where(np.isfinite(levels), levels, np.nan)
        centre = np.array([np.median(x[~np.isnan(x)]) for x in levels.T])
        steps = [
            max(_step(x[~np.isnan(x)]), log.rounding(n))
            for n, x in zip(names, levels.T, strict=True)
        ]
        resolution = np.maximum(
            steps, _RELATIVE_RESOLUTION * np.nanmean(np.abs(levels - centre), axis=0)
        )

        def blank(season: Season) -> Moments:
            return Moments.of_nothing(season.shape, centre, resolution / 2)

        def loss(season: Season) -> float:
            slots = season(log.cells[log.time].to_numpy())
            later = log.is_later
            moments = blank(season).with_levels(actors[~later], slots[~later], levels[~later])
            known = np.where(actors < moments.n_actors, actors, 0)
            errors = (levels[later] - moments.forecast(known[later], slots[later])[0]) / resolution
            return float(np.log1p(np.nan_to_num(errors) ** 2).mean())

        seasons = _seasons(log, (actors.max() + 1) * len(names))
        losses = [loss(option) + rank * _MIN_SEASON_GAIN for rank, option in enumerate(seasons)]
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
        """Return each event's level in each column, as (n, names), with NaN where it has none."""
        raise NotImplementedError

    def doubt(self, past: Past) -> Array:
        """Return the share, 0 to 1, of the season's swing that missed readings add to a spread."""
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
        """Return the slope bounds, over d² if out-of-sample errors are d times the normal ones.

        Such a column drifts, and its errors will be even larger after training.
        """
        drift = max(np.median(misses) / _MEDIAN_MISS, 1) if len(misses) else 1
        return self.slopes[0] / drift**2, self.slopes[1] / drift**2

    def learned(self, past: Past) -> Self:
        cells = past.codes(self.track.actor), self.slots(past), self.levels(past)
        return replace(self, moments=self.moments.with_levels(*cells))

    def decayed(self, shares: np.ndarray) -> Self:
        return replace(self, moments=self.moments.decayed(shares))

    def band(self, past: Past) -> Band:
        """Return the levels, and the range within which they add no nats."""
        means, spreads = self._forecast(past)
        reach = np.expm1(self.tolerances / self.knee) * self.knee
        return Band(self.levels(past), means - spreads * reach, means + spreads * reach)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        worst = self.worst(past)
        found, expected = [], []
        bands = zip(worst[1], *(part[worst] for part in self.band(past)), strict=True)
        for column, *figures in bands:
            width = figures[2] - figures[1]
            level, low, high = (show_figure(x, width) for x in figures)
            found.append(f"{show_name(self.names[column])} {self.words[0]} {level}")
            expected.append(f"{self.words[1]} {low} to {high}")
        return Phrases(found, expected)

    def slots(self, past: Past) -> Array:
        """Return each event's slot in the season."""
        return self.season(past.cells(self.season.time)[:, 0])

    def _forecast(self, past: Past) -> tuple[Array, Array]:
        """Return the mean and the spread that are expected of each level."""
        actors = past.codes(self.track.actor, self.moments.n_actors)
        if self.season.shape == (1, 1):
            return self.moments.forecast(actors, 0)
        means, spreads = self.moments.forecast(actors, self.slots(past))
        return means, spreads + self.doubt(past) * self.moments.swings(actors)


def _step(levels: np.ndarray) -> float:
    """Return the median spacing of distinct levels, or a thousandth of the only one, or 1."""
    steps = np.diff(np.unique(levels))
    return float(np.median(steps)) if len(steps) else abs(levels[0]) / 1_000 or 1.0


def _seasons(log: Log, n_series: int) -> list[Season]:
    """Return the seasons to try: none, daily given 2 days of log, and weekly given 14.

    A day has a slot for each period, as far as `n_series` (actors times columns) leaves room.
    """
    if not (log.is_dated and log.period):
        return [Season(log.time)]
    n_slots = int(np.clip(min(round(DAY / log.period), _MAX_CELLS / 8 / n_series), 1, _MAX_SLOTS))
    options = {
        0: Season(log.time),
        2: Season(log.time, n_slots),
        14: Season(log.time, n_slots, True),
    }
    return [season for days, season in options.items() if log.duration >= days * DAY]


RECENT_READINGS = 8
"""The number of periods over which `Shift`'s mean fades, which takes its noise down to a
quarter."""

_FULL_WEIGHT = RECENT_READINGS + 0.5
"""The total weight in a recent mean that has missed no reading."""

_MIN_WEIGHT = 0.7 * _FULL_WEIGHT
"""The least total weight at which a recent mean is judged. It may have less after a gap."""


@dataclass(frozen=True)
class Smoothed(OfCells):
    """The parts of a fading mean: each column's sum of readings, and then each one's count.

    A reading counts as the median of the last three, clipped to its column's `bounds`, so that one
    outlier shifts nothing. It needs the `Lag`s of 1 and 2.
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
        """Return the clipped median of the last three readings, and 1 if all exist or else 0."""
        a, b, c = self.held(past), *(past[Lag(self.track, self.names, lag)] for lag in (1, 2))
        median = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        counts = ((a != 0) & (b != 0) & (c != 0)).astype(np.float64)
        low, high = np.transpose(self.bounds)
        return np.minimum(np.maximum(median, low), high), counts


@stored("shift")
@dataclass(frozen=True, kw_only=True)
class Shift(Reading):
    """A regular reading has stayed off its forecast for a while, if only by a little.

    The level is a mean that fades over eight periods (the `span`), and the miss is that of
    `Reading`. Averaging brings out a shift that is too small to show in one row. Each reading
    enters as the median of the last three, within `bounds`, so that one outlier shifts nothing. The
    bounds are training's range from 0.1% to 99.9%, widened by its own width on each side.

    It covers the columns that do not wander.
    """

    kind: ClassVar = "shift"
    caption: ClassVar = "recent mean"
    words: ClassVar = "has lately averaged", "expected"

    span: float
    bounds: tuple[tuple[float, float], ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        if not log.period:
            return
        names = [name for name in log.readings if name in log.features.scored]
        if names:
            cells = np.column_stack([log.cells[name] for name in names])
            low, high = np.nanquantile(np.where(np.isinf(cells), np.nan, cells), [0.001, 0.999], 0)
            bounds = tuple(zip((2 * low - high).tolist(), (2 * high - low).tolist(), strict=True))
            yield cls.of(log, names, cells, span=RECENT_READINGS * log.period, bounds=bounds)

    @property
    def registers(self) -> tuple[Register, ...]:
        return *(Lag(self.track, self.names, lag) for lag in (1, 2)), self._smoothed

    def levels(self, past: Past) -> Array:
        sums, weights = self._sums(past)
        return sums / np.where(weights < _MIN_WEIGHT, np.nan, weights)

    def doubt(self, past: Past) -> Array:
        """Return the share of weight that the mean lacks, since the forecast is of a full mean."""
        return np.maximum(1 - self._sums(past)[1] / _FULL_WEIGHT, 0)

    @property
    def _smoothed(self) -> Smoothed:
        return Smoothed(self.track, self.names, self.span, self.bounds)

    def _sums(self, past: Past) -> tuple[Array, Array]:
        """Return the fading sums of the readings and of their weights, with this event."""
        smoothed = self._smoothed
        k = len(self.names)
        sums = past[smoothed] + smoothed.step(past).add
        return sums[:, :k], sums[:, k : 2 * k]


_TREND_READINGS = 256
"""The number of periods over which `Departure`'s trend fades. A shorter trend absorbs a fault, and
flags its end."""

_MIN_TREND_READINGS = 96
"""The fewest readings for a trend line. A line through fewer follows the daily rhythm."""

_MAX_DEVIATIONS = 4
"""The distance from the trend, in mean deviations, beyond which it skips a reading. Normal readings
are seldom so far off."""

_BOUND_FACTOR = 1_000
"""The multiple of training's largest reading at which `Departure` clips, so infinity soon fades."""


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
        """The same register without `reaches`, which skips no reading."""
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

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        wandering = [name for name in log.readings if name not in log.features.scored]
        names = [name for name in wandering if not is_counter(log.changes(name))]
        is_long = log.by_actor(log.times).size().median() >= 2 * _TREND_READINGS
        if not (log.period and names and is_long):
            return
        cells = pd.DataFrame(np.column_stack([log.cells[name] for name in names]), log.times.index)
        cells = cells.where(np.isfinite(cells))
        local_medians = log.by_actor(cells).rolling(_MIN_TREND_READINGS, 1, center=True).median()
        residuals = cells - local_medians.droplevel(0).reindex(cells.index)
        deviations = (
            residuals.abs().clip(upper=residuals.abs().quantile(WINSORIZED_AT), axis=1).mean()
        )
        yield cls.of(
            log,
            names,
            residuals.to_numpy(),
            span=RECENT_READINGS * log.period,
            bounds=tuple((-bound, bound) for bound in (_BOUND_FACTOR * cells.abs().max()).tolist()),
            origin=float(log.times.median()),
            course_span=_TREND_READINGS * log.period,
            reaches=tuple((_MAX_DEVIATIONS * deviations).tolist()),
        )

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


_MAX_CHANGE_RATIO = 0.5
"""The ratio of the spread of a column's changes to that of its values, below which `Jump` takes it
to stay near its last value."""


@dataclass(frozen=True)
class LastKnown(OfCells):
    """The last cell that was not missing, in the form of `OfCells.held`."""

    def step(self, past: Past) -> Step:
        cells = self.held(past)
        return Step((cells == 0).astype(np.float64), cells)


@dataclass(frozen=True)
class MissingFor(OfCells):
    """The time from the `LastKnown` cell to the key's latest event."""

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

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        changes = {name: log.changes(name) for name in log.readings}

        def persists(name: Name) -> bool:
            both = changes[name], log.cells[name][changes[name].dropna().index]
            change_spread, spread = (
                (x - log.by_actor(x).transform("mean")).abs().mean() for x in both
            )
            return name not in log.features.scored or change_spread < _MAX_CHANGE_RATIO * spread

        if names := [*filter(persists, changes)]:
            levels = np.column_stack([changes[name].reindex(log.times.index) for name in names])
            yield cls.of(log, names, levels, period=log.period or np.inf)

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


_MAX_REPEAT_SHARE = 0.25
"""The share of repeated readings, allowing for rounding, from which a column is taken for a state
and is not judged by `Stuck`."""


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

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        repeats = {
            name: log.by_actor(log.cells[name]).diff().abs() <= log.rounding(name)
            for name in log.readings
        }
        names = [name for name in repeats if repeats[name].mean() < _MAX_REPEAT_SHARE]
        if log.period and names:
            weights = log.features.weights_of(names)
            counts = np.zeros((1, 2, 2, len(names)), int)
            yield cls(track=log.first, names=tuple(names), column_weights=weights, counts=counts)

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
        """Return each column's number of repeats in a row, with this event."""
        repeats = self.registers[1]
        return (past[repeats] + 1) * repeats.step(past).add

    def _surprises(self) -> tuple[np.ndarray, np.ndarray]:
        """Return -log p and -log q for each actor and column."""
        repeats = self.counts[:, :, 1]
        totals = self.counts.sum(axis=2)
        first = (repeats[:, 0] + 1) / (totals[:, 0] + 1)
        return -np.log(first), -np.log((repeats[:, 1] + np.sqrt(first)) / (totals[:, 1] + 1))
