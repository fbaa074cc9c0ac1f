"""Signals that forecast a level of each number from its actor and the clock."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.log import Log
from pyod_context.scoring.history.moments import Moments
from pyod_context.scoring.history.registers import Past
from pyod_context.scoring.history.seasons import DAY, Season
from pyod_context.scoring.history.signal import Signal
from pyod_context.scoring.history.wording import Phrases, Wording, show_figure
from pyod_context.table.frames import Name
from pyod_context.table.phrases import show_name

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
