"""Signals that compare a level with its seasonal mean: the base classes, and `Shift`.

`Seasonal` has the formula. `Reading` applies it to numeric columns, whose value at one event is a
*reading*. These signals follow the first actor. A log is *regular* if each actor's events come once
a *period*.

A column *wanders* if it counts upwards, or if its last quarter in training lies 1.3 times as far
from the earlier rows' median as those rows do. Its old values then say little about new ones. The
row model leaves it out of `Features.scored`, and only the signals in `forecasts` judge it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.history.baselines import Moments
from pyod_context.history.log import Log
from pyod_context.history.registers import Lag, OfCells, Past, Register, Step
from pyod_context.history.seasons import Season, seasons_of_levels
from pyod_context.history.signal import Phrases, Signal, Wording, show_figure
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name

MIN_SEASON_GAIN = 0.05
"""The least drop in the later half's mean log(1 + squared error) that justifies a season over a
simpler one."""

_RELATIVE_RESOLUTION = 0.01
"""The least resolution of a level, as a share of its mean deviation over all actors. The resolution
is also at least the rounding step, and no actor's spread counts as less than half of it."""

_KNEE = 4.0
"""The z-score beyond which a `Seasonal`'s test statistic grows as a logarithm, so that one wild
column cannot drown forty."""

_MEDIAN_MISS = 0.62
"""The median of a `Seasonal`'s test statistic when errors are normally distributed."""


class Band(NamedTuple):
    """Each event's `levels`, and the range from `low` to `high` that was expected: (n, columns)."""

    levels: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Seasonal(Signal):
    """Base class for signals that compare k levels with the actor's seasonal means.

        z = (level - the actor's mean in this slot of the season) / the actor's spread
        miss = 4 log(1 + |z| / 4)

    The logarithm keeps one wild level from drowning the rest. A subclass declares its `registers`,
    and the `levels` that it reads from them.

    Attributes
    ----------
    signs
        For each level: 1 if only a high one is odd, -1 if only a low one, and otherwise 0.
    season, moments
        The division of time, and each actor's means and spreads under it.
    knee
        The 4 in the formula.
    """

    slopes: ClassVar = 1.5, 3.0

    signs: np.ndarray
    season: Season
    moments: Moments
    knee: float = _KNEE

    def levels(self, past: Past) -> Array:
        """Return each event's levels, as (n, k), with NaN where it has none."""
        raise NotImplementedError

    def doubt(self, past: Past) -> Array | None:
        """Return the share, 0 to 1, of the season's swing that missed readings add to a spread."""
        return None

    @property
    def columns(self) -> tuple[Name, ...]:
        return (self.season.time,)

    def z_scores(self, past: Past) -> Array:
        means, spreads = self.expected(past)
        return (self.levels(past) - means) / spreads

    def miss(self, past: Past) -> Array:
        z = self.z_scores(past)
        size = np.where(z * self.signs < 0, 0, np.abs(z)) if self.signs.any() else np.abs(z)
        return np.log1p(size / self.knee) * self.knee

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """Return the slope bounds, over d² if out-of-sample errors are d times the normal ones.

        Such a level drifts, and its errors will be even larger after training.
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
        means, spreads = self.expected(past)
        reach = np.expm1(self.tolerances / self.knee) * self.knee
        return Band(self.levels(past), means - spreads * reach, means + spreads * reach)

    def slots(self, past: Past) -> Array:
        """Return each event's slot in the season."""
        seconds = past.cells(self.season.time)[:, 0]
        return self.season.slots(past.codes(self.track.actor), seconds, past.events.times)

    def expected(self, past: Past) -> tuple[Array, Array]:
        """Return the mean and the spread that are expected of each level."""
        actors = past.codes(self.track.actor, self.moments.n_actors)
        if self.season.shape == (1, 1):
            return self.moments.forecast(actors, 0)
        means, spreads = self.moments.forecast(actors, self.slots(past))
        doubt = self.doubt(past)
        return means, spreads if doubt is None else spreads + doubt * self.moments.swings(actors)


def seasonal_loss(errors: np.ndarray) -> float:
    """Return the mean log(1 + squared error), by which seasons are compared."""
    return float(np.log1p(fill_missing(errors) ** 2).mean())


def best_season(log: Log, levels: np.ndarray, resolutions: np.ndarray, step: float) -> Season:
    """Return the season that best forecasts these `levels`, (n, k), with slots about a `step` long.

    Each is learned on the earlier half of the log, and tested on the later.
    """
    actors, later = log.first_codes, log.is_later
    centre = np.nanmedian(levels, axis=0)

    def loss(season: Season) -> float:
        slots = log.slots(season)
        moments = Moments.of_nothing(season.shape, centre, resolutions)
        moments = moments.with_levels(actors[~later], slots[~later], levels[~later])
        known = np.where(actors < moments.n_actors, actors, 0)
        errors = (levels[later] - moments.forecast(known[later], slots[later])[0]) / resolutions
        return seasonal_loss(errors)

    best, *others = seasons_of_levels(log, levels, step)
    least = loss(best) if others else 0.0
    for season in others:
        if (found := loss(season)) < least - MIN_SEASON_GAIN:
            best, least = season, found
    return best


@dataclass(frozen=True, kw_only=True)
class Reading(Seasonal):
    """Base class for signals with a level for each of some numeric columns.

    Attributes
    ----------
    names, column_weights
        The columns, and the weight of each.
    """

    words: ClassVar[tuple[str, str]]
    """The words of a reason that come before the level, and before the expected range."""

    caption: ClassVar[str]
    """The name of the level in a chart, or "" if it is not charted."""

    names: tuple[Name, ...]
    column_weights: np.ndarray

    @classmethod
    def of(
        cls, log: Log, names: list[Name], season: Season, moments: Moments, **others: Any
    ) -> Self:
        """Build a signal for these columns, which follows their `direction=` and their weights."""
        return cls(
            track=log.first,
            names=tuple(names),
            signs=log.features.signs_of(names),
            column_weights=log.features.weights_of(names),
            season=season,
            moments=moments,
            **others,
        )

    @property
    def columns(self) -> tuple[Name, ...]:
        return (*self.names, self.season.time)

    @property
    def weights(self) -> np.ndarray:
        return self.column_weights * self.track.weight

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


def resolutions_of(log: Log, names: list[Name]) -> np.ndarray:
    """Return the smallest difference that means something in each of these columns."""
    resolutions = []
    for name, cells in zip(names, log.numbers(names).T, strict=True):
        known = cells[~np.isnan(cells)]
        changes = log.changes(name).abs()
        # A column that wanders, such as a counter, spreads far wider than its noise.
        spread = np.abs(known - np.median(known)).mean()
        if name not in log.features.scored:
            spread = np.fmin(spread, changes[np.isfinite(changes)].median())
        step = np.median(np.diff(np.unique(known))) if name in log.features.scored else 0
        resolutions.append(max(step, log.rounding(name), _RELATIVE_RESOLUTION * spread, 1e-100))
    return np.array(resolutions)


RECENT_READINGS = 8
"""The number of periods over which `Shift`'s mean fades, which takes its noise down to a
quarter."""

_MAX_Z_RATIO = 3.0
"""The most by which `Shift` multiplies the z-score of the last readings. After a large incident,
about one normal reading in ten is then still flagged, until the mean has faded."""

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
    `Seasonal`. Averaging brings out a shift that is too small to show in one row. Each reading
    enters as the median of the last three, within `bounds`, so that one outlier shifts nothing. The
    bounds are training's range from 0.1% to 99.9%, widened by its own width on each side.

    The mean lags, and would keep flagging normal rows after an incident. So its z-score is limited
    to 3 times that of the last three readings' median, under the moments `of_readings`. Earlier
    releases did not keep those.

    It covers the columns that do not wander.
    """

    kind: ClassVar = "shift"
    caption: ClassVar = "recent mean"
    words: ClassVar = "has lately averaged", "expected"

    span: float
    bounds: tuple[tuple[float, float], ...]
    of_readings: Moments | None = None

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        if not log.period:
            return
        names = [name for name in log.readings if name in log.features.scored]
        if names:
            cells = log.numbers(names)
            low, high = np.nanquantile(cells, [0.001, 0.999], 0)
            bounds = tuple(zip((2 * low - high).tolist(), (2 * high - low).tolist(), strict=True))
            resolutions = resolutions_of(log, names)
            season = best_season(log, cells, resolutions, log.period)
            blank = Moments.of_nothing(season.shape, np.nanmedian(cells, axis=0), resolutions / 2)
            span = RECENT_READINGS * log.period
            yield cls.of(log, names, season, blank, span=span, bounds=bounds, of_readings=blank)

    @property
    def registers(self) -> tuple[Register, ...]:
        return *(Lag(self.track, self.names, lag) for lag in (1, 2)), self._smoothed

    def levels(self, past: Past) -> Array:
        sums, weights = self._sums(past)
        return sums / np.where(weights < _MIN_WEIGHT, np.nan, weights)

    def z_scores(self, past: Past) -> Array:
        z = super().z_scores(past)
        if self.of_readings is None:
            return z
        actors = past.codes(self.track.actor, self.of_readings.n_actors)
        means, spreads = self.of_readings.forecast(actors, self.slots(past))
        limit = (self._latest(past) - means) / spreads * _MAX_Z_RATIO
        return np.where(np.abs(z) > limit * np.sign(z), np.where(limit * z > 0, limit, 0), z)

    def learned(self, past: Past) -> Self:
        if self.of_readings is None:
            return super().learned(past)
        readings = self._latest(past)
        moments = self.of_readings.with_levels(
            past.codes(self.track.actor), self.slots(past), readings
        )
        return replace(super().learned(past), of_readings=moments)

    def decayed(self, shares: np.ndarray) -> Self:
        of_readings = self.of_readings and self.of_readings.decayed(shares)
        return replace(super().decayed(shares), of_readings=of_readings)

    def doubt(self, past: Past) -> Array:
        """Return the share of weight that the mean lacks, since the forecast is of a full mean."""
        return np.maximum(1 - self._sums(past)[1] / _FULL_WEIGHT, 0)

    @property
    def _smoothed(self) -> Smoothed:
        return Smoothed(self.track, self.names, self.span, self.bounds)

    def _latest(self, past: Past) -> Array:
        """Return the median of the last three readings, or NaN if one is missing."""
        medians, counts = self._smoothed.medians(past)
        return np.where(counts > 0, medians, np.nan)

    def _sums(self, past: Past) -> tuple[Array, Array]:
        """Return the fading sums of the readings and of their weights, with this event."""
        smoothed = self._smoothed
        k = len(self.names)
        sums = past[smoothed] + smoothed.step(past).add
        return sums[:, :k], sums[:, k : 2 * k]
