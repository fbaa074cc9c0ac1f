"""`Pace`, the signal for the gaps between an actor's events.

It notices a rate that falls, a dormant actor that returns, and a periodic event that is missed or
comes too soon. `review.absences` also asks it how long each actor's gaps usually get.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.history.baselines import HOUR, Moments
from pyod_context.history.log import Log
from pyod_context.history.registers import Past, Register, Step
from pyod_context.history.seasons import Calendar, Season
from pyod_context.history.signal import ADDING_SHARE, Phrases, Wording
from pyod_context.history.signals.readings import Seasonal, best_season
from pyod_context.model.counts import add_padded, padded
from pyod_context.model.rows import fill_missing
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored

_N_AVERAGED = 12
"""The number of recent gaps over which the running mean is taken."""

_MAX_RISE = 3.0
"""The most by which one log gap may exceed the running mean, so that an outage hardly moves it."""

_RANDOM_SPREAD = 0.25
"""The standard deviation of the running mean of log gaps, for events that arrive at random (a
Poisson process). It is the lower bound on any actor's standard deviation, and the unit of an
overdue gap."""

_MIN_PERIODIC_SPREAD = 0.02
"""The least standard deviation of a periodic actor's log gaps. A clock that was more exact in
training may not stay so."""

_JITTER = 0.15
"""The tolerance for an early periodic event, as a difference of log gaps. A gap that is up to 14%
too short counts as on time."""

_MEAN_GAPS = 2.0
"""A gap of up to this many times its actor's mean gap is never overdue, since a few events cannot
show how long gaps get. At random times, one gap in seven is longer."""

_MIN_SEASONAL_EVENTS = 100
"""The fit looks for a daily or weekly pattern only if the typical event's actor has this many."""

_IRREGULAR_ADDING_SHARE = 0.002
"""The share of normal events whose score `Pace` may raise, in a log without a period. Other signals
may raise 10%, but quiet spells are common in such a log and seldom matter."""

_PERIODIC_WEIGHT = 2.0
"""The multiplier of `Pace`'s score in a periodic log. An event there is rarely early or late by
chance, so a deviation is stronger evidence."""


class GapState(NamedTuple):
    """An actor's number of gaps, the running mean of their logarithms, and its last gap: (n, 1)."""

    n_gaps: Array
    mean_log: Array
    last: Array

    @classmethod
    def of(cls, numbers: Array) -> Self:
        return cls(*(numbers[:, index : index + 1] for index in range(len(cls._fields))))


@dataclass(frozen=True)
class Gaps(Register):
    """Keeps a `GapState`. `unit` is added to a gap before its logarithm, since it may be 0."""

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
        moved = np.hstack(GapState(n_gaps, mean_log, gap))
        return Step(0.0, np.where(np.isnan(past.gap(self.track)), past[self], moved))


@stored("pace")
@dataclass(frozen=True, kw_only=True)
class Pace(Seasonal):
    """The first actor's events come further apart than usual, or closer together.

    The test statistic is a z-score, which `Seasonal` turns into nats. It has two terms:

        z = |level - the actor's mean level| / its spread + 4 log(gap / its longest usual gap)

    The second counts only where it is positive, and leaves out any pause of the whole log. The
    first is one-sided too, and depends on the log:

    - Without a period, the level is the running mean log gap. Only a high one counts, since `Rate`
      already judges bursts.
    - With a period, the level is the event's own log gap, and only a low one counts. A punctual
      event is not blamed for the one before it: if that one was late, its delay is added to this
      gap, and if it was an intruder that split a gap in two, the two parts are added up.

    Attributes
    ----------
    unit
        See `Gaps`.
    is_periodic
        Whether each actor keeps to a period.
    are_expected
        Whether actors are expected to return, which short-lived ones are not.
    duration
        The length of the log so far.
    n_events, longest
        By actor code: the number of learned events, and the longest gap before any of them.
    """

    kind: ClassVar = "pace"

    unit: float
    is_periodic: bool
    are_expected: bool
    duration: float
    n_events: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))
    longest: np.ndarray = field(default_factory=partial(np.zeros, 1))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        are_expected = not log.is_short_lived(log.first)
        period = log.period if log.has_beat else None
        if not (period or are_expected):
            return
        unit = period / 100 if period else log.fading.spans[0] / 10
        spread = np.array([_MIN_PERIODIC_SPREAD if period else _RANDOM_SPREAD])
        log_gaps = np.log(log.by_actor(log.times).diff() + unit)
        season = Calendar(log.time) if log.period else _season_of(log, log_gaps, spread)
        centre = np.array([np.nan_to_num(log_gaps.median())])
        yield cls(
            track=log.first,
            signs=np.zeros(1),
            season=season,
            moments=Moments.of_nothing(season.shape, centre, spread),
            unit=unit,
            is_periodic=bool(period),
            are_expected=are_expected,
            duration=log.duration,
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
        """Return the levels to learn, with NaN until the actor has had enough gaps.

        For a period, the shorter of the last two gaps is learned, so that nights do not count.
        """
        gap, before = past.gap(self.track), GapState.of(past[self.registers[0]])
        if self.is_periodic:
            level = np.log(np.minimum(fill_missing(gap), before.last) + self.unit)
        else:
            moved: Any = self.registers[0].step(past).add
            level = GapState.of(moved).mean_log
        is_too_soon = before.n_gaps < (1 if self.is_periodic else 2 * _N_AVERAGED - 1)
        return np.where(is_too_soon | np.isnan(gap), np.nan, level)

    def z_scores(self, past: Past) -> Array:
        z = self._off_pace(past) + self._overdue(past)
        return np.where(np.isnan(past.gap(self.track)), np.nan, z)

    def learned(self, past: Past) -> Self:
        actors = past.codes(self.track.actor)
        n_events = add_padded(self.n_events, np.bincount(actors))
        longest = padded(self.longest, len(n_events))
        np.maximum.at(longest, actors, self._unpaused_gap(past)[:, 0])
        return replace(super().learned(past), n_events=n_events, longest=longest)

    def with_arrivals(self, past: Past, duration: float) -> Self:
        return replace(self, duration=duration)

    def calibrated(self, tail: Tail) -> Self:
        share = ADDING_SHARE if self.is_periodic else _IRREGULAR_ADDING_SHARE
        return replace(self, tail=tail, free=float(-np.log(share)))

    def longest_gaps(self, codes: np.ndarray) -> np.ndarray:
        """Return the longest usual gap of each of these actors, in units of time."""
        return self._longest_usual[codes]

    def describe(self, past: Past, wording: Wording) -> Phrases:
        longest = self.longest_gaps(past.codes(self.track.actor, len(self.longest)))
        is_overdue = self._overdue(past) >= self._off_pace(past)
        recent, usual = (np.exp(x) - self.unit for x in (self.levels(past), self.expected(past)[0]))
        show = wording.duration
        found, expected = [], []
        for row, gap in enumerate(past.gap(self.track)[:, 0]):
            if is_overdue[row, 0]:
                found.append(f"first event in {show(gap)}")
                expected.append(f"usually one within {show(longest[row])}")
            elif self.is_periodic:
                when = f"only {show(gap)} after" if gap else "at the same time as"
                found.append(f"{when} the last event")
                expected.append(f"usually {show(max(usual[row, 0], 0))} after it")
            else:
                found.append(f"lately about {show(max(recent[row, 0], 0))} between events")
                expected.append(f"usually about {show(max(usual[row, 0], 0))}")
        return Phrases(found, expected)

    @cached_property
    def _longest_usual(self) -> np.ndarray:
        # An actor may have been busier than usual by chance, by about one standard deviation.
        fewest_events = np.maximum(self.n_events - np.sqrt(self.n_events), 1)
        return np.maximum(self.longest, _MEAN_GAPS * self.duration / fewest_events)

    def _unpaused_gap(self, past: Past) -> Array:
        """Return each event's gap, less any pause of the whole log, or 0 if it has no gap."""
        return np.maximum(fill_missing(past.gap(self.track)) - past.paused(self.track), 0)

    def _overdue(self, past: Past) -> Array:
        """Return the z-score for a gap that is longer than its actor's longest usual one, or 0."""
        longest = look_up(self._longest_usual, past.codes(self.track.actor, len(self.longest)))
        ratio = np.maximum(self._unpaused_gap(past) / reshape_rows(longest, 1), 1)
        return np.log(ratio) / _RANDOM_SPREAD

    def _off_pace(self, past: Past) -> Array:
        """Return the z-score for a rate that has fallen, or for a periodic event that is early.

        It is 0 for an actor with too few events for a baseline.
        """
        means, spreads = self.expected(past)
        if not self.is_periodic:
            return np.maximum(fill_missing((self.levels(past) - means) / spreads), 0)
        last = GapState.of(past[self.registers[0]]).last
        follows_intruder = np.log(last + self.unit) < means - fill_missing(spreads)
        added = np.where(follows_intruder, last, np.maximum(last - np.exp(means), 0))
        level = np.log(fill_missing(past.gap(self.track)) + added + self.unit)
        return np.maximum(fill_missing((means - _JITTER - level) / spreads), 0)


def _season_of(log: Log, log_gaps: pd.Series, spread: np.ndarray) -> Season:
    """Return the season that best forecasts the running mean of the first actor's log gaps."""
    if log.by_actor(log.times).transform("size").median() < _MIN_SEASONAL_EVENTS:
        return Calendar(log.time)
    means = log.by_actor(log_gaps).ewm(alpha=1 / _N_AVERAGED).mean().droplevel(0)
    return best_season(log, means.reindex(log.times.index).to_numpy()[:, None], spread, HOUR)
