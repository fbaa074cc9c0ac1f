"""`Pace`, the signal for the gaps between an actor's events.

One formula notices a rate that falls, a dormant actor that returns, and a periodic event that is
missed or comes too soon. Its register also tells `review.absences` how long an actor's gaps get.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array
from pyod_context.history.baselines import HOUR, Moments
from pyod_context.history.log import Log
from pyod_context.history.registers import Past, Register, Step
from pyod_context.history.seasons import Calendar, Season
from pyod_context.history.signal import ADDING_SHARE, Phrases, Wording
from pyod_context.history.signals.readings import Seasonal, best_season
from pyod_context.model.rows import fill_missing
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored

_N_AVERAGED = 12
"""The number of gaps that are averaged in a log whose events keep to no period."""

_MAX_RISE = 3.0
"""The most by which one log gap may exceed the running mean, so that an outage hardly moves it."""

_MIN_SPREAD = 0.25
"""The least spread of the level. It is about that of events at random times."""

_MIN_PERIODIC_SPREAD = 0.02
"""The least spread in a periodic log. A clock that kept better time in training may not always."""

_JITTER = 0.15
"""The share of a period by which an event may be early, however exact training was."""

_MIN_SEASONAL_EVENTS = 100
"""A season is sought if most events are of actors that have this many, enough to fill its slots."""

_IRREGULAR_ADDING_SHARE = 0.002
"""The share of normal events to which `Pace` may add nats, in a log without a period. It is far
below that of other signals, since quiet spells are common there and seldom matter."""

_PERIODIC_WEIGHT = 2.0
"""The factor on the nats in a periodic log, whose events are seldom off their time by chance."""


class GapState(NamedTuple):
    """What `Gaps` keeps. Each field is (n, 1).

    Attributes
    ----------
    n_gaps, mean_log
        The number of gaps so far, and a running mean of log(gap + `Gaps.unit`) over about twelve.
    last, longest
        The latest gap, and the longest one, less any pause in the whole log.
    """

    n_gaps: Array
    mean_log: Array
    last: Array
    longest: Array

    @classmethod
    def of(cls, numbers: Array) -> Self:
        return cls(*(numbers[:, index : index + 1] for index in range(len(cls._fields))))


@dataclass(frozen=True)
class Gaps(Register):
    """The `GapState` of a key. `unit` is added to gaps before a logarithm, since they may be 0."""

    unit: float

    @property
    def spans(self) -> tuple[float, ...]:
        return super().spans * len(GapState._fields)

    def step(self, past: Past) -> Step:
        state = GapState.of(past[self])
        gap = fill_missing(past.gap(self.track))
        n_gaps = state.n_gaps + 1
        rise = np.log(gap + self.unit) - state.mean_log
        rise = np.where(n_gaps > 1, np.minimum(rise, _MAX_RISE), rise)
        mean_log = state.mean_log + rise / np.minimum(n_gaps, _N_AVERAGED)
        longest = np.maximum(state.longest, gap - past.paused(self.track))
        moved = np.hstack(GapState(n_gaps, mean_log, gap, longest))
        return Step(0.0, np.where(np.isnan(past.gap(self.track)), past[self], moved))


@stored("pace")
@dataclass(frozen=True, kw_only=True)
class Pace(Seasonal):
    """The first actor's events have lately come further apart than usual, or closer together.

        level = log(w × this gap + (1 - w) × the running geometric mean of the gaps before it)

    The miss is that of `Seasonal`. In a periodic log, w is 1, since each gap says enough. In any
    other, w is 1 / 12, and only a high level counts, since `Rate` already judges bursts.

    A gap is given the benefit of the doubt. It is judged by the most ordinary length in a range:

    - At the least, its length less any pause in the whole log and the actor's longest gap so far.
      So a periodic event may be missed once, and a daily batch may follow a day's silence.
    - At the most, 15% more than its length plus any offset of the event before it. So a punctual
      event is not blamed for following a delayed one, or an intruder that split its gap in two.

    Attributes
    ----------
    unit
        See `Gaps`.
    is_periodic
        Whether each actor keeps to a period.
    are_expected
        Whether actors are expected to return, which short-lived ones are not.
    """

    kind: ClassVar = "pace"

    unit: float
    is_periodic: bool
    are_expected: bool

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        are_expected = not log.is_short_lived(log.first)
        period = log.period if log.has_beat else None
        if not (period or are_expected):
            return
        unit = period / 100 if period else log.fading.spans[0] / 10
        spread = np.array([_MIN_PERIODIC_SPREAD if period else _MIN_SPREAD])
        log_gaps = np.log(log.by_actor(log.times).diff() + unit)
        season = Calendar(log.time) if log.period else _season_of(log, log_gaps, spread)
        centre = np.array([np.nan_to_num(log_gaps.median())])
        yield cls(
            track=log.first,
            signs=np.zeros(1) if period else np.ones(1),
            season=season,
            moments=Moments.of_nothing(season.shape, centre, spread),
            unit=unit,
            is_periodic=bool(period),
            are_expected=are_expected,
        )

    @property
    def registers(self) -> tuple[Gaps]:
        return (Gaps(self.track, self.unit),)

    @property
    def is_lasting(self) -> bool:  # type: ignore[override]
        return not self.is_periodic

    @property
    def weights(self) -> float:
        return self.track.weight * (_PERIODIC_WEIGHT if self.is_periodic else 1.0)

    def levels(self, past: Past) -> Array:
        """Return the levels to learn. If only a high one counts, gaps are taken as when judged."""
        gap = past.gap(self.track)
        return self._level_with(gap if self.is_periodic else self._shortest(past) + 0 * gap, past)

    def z_scores(self, past: Past) -> Array:
        means, spreads = self.expected(past)
        gap = past.gap(self.track)
        usual, last = np.exp(means), self._state(past).last
        offset = np.where(last < usual * (1 - _JITTER), last, np.maximum(last - usual, 0))
        longest = (fill_missing(gap) + offset) * (1 + _JITTER)
        above = np.maximum(self._level_with(self._shortest(past), past) - means, 0)
        below = np.minimum(self._level_with(longest, past) - means, 0)
        return np.where(np.isnan(gap), np.nan, (above + below) / spreads)

    def calibrated(self, tail: Tail) -> Self:
        share = ADDING_SHARE if self.is_periodic else _IRREGULAR_ADDING_SHARE
        return replace(self, tail=tail, free=float(-np.log(share)))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        usual = np.maximum(np.exp(self.expected(past)[0]) - self.unit, 0)
        recent = np.exp(self._state(past).mean_log)
        found, expected = [], []
        for gap, recent_gap, usual_gap in np.hstack([past.gap(self.track), recent, usual]):
            if gap < usual_gap and self.is_periodic:
                when = f"only {wording.duration(gap)} after" if gap else "at the same time as"
                found.append(f"{when} the last event")
            elif gap >= recent_gap * (self._n_averaged - 1):
                found.append(f"first event in {wording.duration(gap)}")
            else:
                found.append(f"lately about {wording.duration(recent_gap)} between events")
            expected.append(f"usually about {wording.duration(usual_gap)} between events")
        return Phrases(found, expected)

    @property
    def _n_averaged(self) -> int:
        """The number of gaps that the level averages, which is 1 / w."""
        return 1 if self.is_periodic else _N_AVERAGED

    def _state(self, past: Past) -> GapState:
        return GapState.of(past[self.registers[0]])

    def _shortest(self, past: Past) -> Array:
        """Return the least length that each gap is taken to have."""
        unpaused = fill_missing(past.gap(self.track)) - past.paused(self.track)
        return np.maximum(unpaused - self._state(past).longest, 0)

    def _level_with(self, gap: Array, past: Past) -> Array:
        """Return the level that each event would have after this gap, or NaN after too few."""
        state, weight = self._state(past), 1 / self._n_averaged
        level = np.log(weight * (gap + self.unit) + (1 - weight) * np.exp(state.mean_log))
        return np.where(state.n_gaps + 1 >= self._n_averaged, level, np.nan)


def _season_of(log: Log, log_gaps: pd.Series, spread: np.ndarray) -> Season:
    """Return the season that best forecasts the running mean of the first actor's log gaps."""
    if log.by_actor(log.times).transform("size").median() < _MIN_SEASONAL_EVENTS:
        return Calendar(log.time)
    means = log.by_actor(log_gaps).ewm(alpha=1 / _N_AVERAGED).mean().droplevel(0)
    return best_season(log, means.reindex(log.times.index).to_numpy()[:, None], spread, HOUR)
