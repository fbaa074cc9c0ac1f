"""Cycles in time, and how they are found in a log.

A *season* divides time into slots that recur, so that a baseline can be kept for each slot. There
are two kinds: `Calendar` follows the wall clock (the day, the week, the month or the year), and
`Cycles` repeats after any fixed length, which may differ between actors.

`seasons_of_levels` lists the candidates for a level that is read at every event, and
`seasons_of_bursts` finds the actors whose bursts of events recur.
"""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up
from pyod_context.history.baselines import DAY, HOUR
from pyod_context.history.log import Log
from pyod_context.model.features import day_of_month, is_month_end
from pyod_context.model.fields import step_in_cycle
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name

_WEEKS_IN_A_YEAR = 52

_DAYS_IN_A_YEAR = 365.2425


@stored("season")
@dataclass(frozen=True)
class Calendar:
    """A division of each day into `n_slots`, by the wall clock of the `time` column.

    At most one of the flags is set, and gives each kind of day its own slots. `is_weekly` tells the
    weekdays apart, with the last day of a month as an eighth. `is_monthly` tells the days of the
    month apart, and `is_yearly` the weeks of the year.
    """

    time: Name
    n_slots: int = 1
    is_weekly: bool = False
    is_monthly: bool = False
    is_yearly: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """The number of kinds of day, and of slots in a day."""
        n_days = 8 * self.is_weekly + 31 * self.is_monthly + _WEEKS_IN_A_YEAR * self.is_yearly
        return n_days or 1, self.n_slots

    def slots(self, actors: Array, seconds: Array, times: Array) -> Array:
        """Return each event's flat index into an array of this `shape`, from its wall clock."""
        slots = _slot_of(seconds, DAY / self.n_slots, self.n_slots)
        if self.is_weekly:
            days = np.where(is_month_end(seconds), 7, _slot_of(seconds, DAY, 7))
        elif self.is_monthly:
            days = day_of_month(seconds)
        elif self.is_yearly:
            days = _slot_of(seconds, DAY * _DAYS_IN_A_YEAR / _WEEKS_IN_A_YEAR, _WEEKS_IN_A_YEAR)
        else:
            return slots
        return days * self.n_slots + slots


@stored("cycles")
@dataclass(frozen=True, eq=False)
class Cycles:
    """A cycle of a fixed length for each actor code, which starts at `origin`.

    It has `n_slots` slots of `slot_lengths`. An actor without a cycle has one slot.
    """

    time: Name
    origin: float
    slot_lengths: np.ndarray
    n_slots: np.ndarray

    @classmethod
    def of(cls, log: Log, lengths: dict[int, float], step: float, max_slots: int) -> Self:
        """Cut the cycles of some actors, with these `lengths`, into slots about a `step` long."""
        n_slots = np.ones(max(lengths) + 1)
        slot_lengths = np.ones(len(n_slots))
        for actor, length in lengths.items():
            # Events fall between the slots of a cycle that is no whole number of steps.
            n_steps = length / step
            is_whole = abs(n_steps - round(n_steps)) < 1e-6
            n_slots[actor] = np.clip(round(n_steps if is_whole else 2 * n_steps), 1, max_slots)
            slot_lengths[actor] = length / n_slots[actor]
        # Events that keep to the step then do not lie on the edges of their slots.
        return cls(log.time, float(log.times.iloc[0] - step / 4), slot_lengths, n_slots)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, int(self.n_slots.max())

    def slots(self, actors: Array, seconds: Array, times: Array) -> Array:
        """Return each event's slot in its actor's cycle."""
        known = np.where(actors < len(self.n_slots), actors, UNSEEN)
        lengths, n_slots = look_up(self.slot_lengths, known), look_up(self.n_slots, known)
        return _slot_of(times - self.origin, lengths, n_slots)


Season: TypeAlias = Calendar | Cycles


def _slot_of(times: Array, length: float | Array, n_slots: int | Array) -> Array:
    """Return each time's slot in a cycle of `n_slots` of this `length`. NaN counts as time 0."""
    return step_in_cycle(fill_missing(times), length, n_slots).astype(np.int64)


_MAX_SLOTS = 288
"""The most slots in a day or a cycle. Those of a day are then five minutes long."""

_MAX_CELLS = 2**18
"""The most combinations of actor, slot and level. Their sums take 6 MiB."""

_MIN_REPEATS = 3
"""The fewest times that a cycle must fit into the log. A calendar's need only two."""

_MIN_AUTOCORRELATION = 0.2
"""The least autocorrelation at which a lag is tried as an actor's cycle."""

_MAX_ACTORS_SEARCHED = 256
"""The most actors, the busiest, in whose readings a cycle is sought."""


def seasons_of_levels(log: Log, levels: np.ndarray, step: float) -> list[Season]:
    """Return the seasons worth trying for the first actor's `levels`, (n, k), the simplest first.

    A slot is about a `step` long, as far as the actors and levels leave room.
    """
    room = _MAX_CELLS // ((log.first_codes.max() + 1) * levels.shape[1])

    def n_slots(n_days: int, most: int = _MAX_SLOTS) -> int:
        return int(np.clip(min(round(DAY / step), room // n_days), 1, most))

    seasons: list[Season] = [Calendar(log.time)]
    # Each calendar needs this many days of log, so that each half of training has seen all of it.
    calendars = {
        Calendar(log.time, n_slots(8)): 2,
        Calendar(log.time, n_slots(8), is_weekly=True): 14,
        Calendar(log.time, n_slots(31, 24), is_monthly=True): 61,
        Calendar(log.time, n_slots(_WEEKS_IN_A_YEAR, 24), is_yearly=True): 700,
    }
    if log.is_dated:
        fitting = (c for c, days in calendars.items() if log.duration >= days * DAY)
        seasons += [c for c in fitting if 1 < np.prod(c.shape) <= room]
    if log.period and room > 1 and (lengths := _cycles_of_readings(log, levels)):
        seasons.append(Cycles.of(log, lengths, log.period, min(room, _MAX_SLOTS)))
    return seasons


def _cycles_of_readings(log: Log, levels: np.ndarray) -> dict[int, float]:
    """Return the length of the cycle in each actor's regular readings, for those that have one."""
    assert log.period
    lengths = {}
    rows_of = pd.Series(log.first_codes).groupby(log.first_codes).indices
    for actor in sorted(rows_of, key=lambda code: -len(rows_of[code]))[:_MAX_ACTORS_SEARCHED]:
        rows = rows_of[actor]
        times = log.times.to_numpy()[rows]
        steps = np.rint((times - times[0]) / log.period).astype(int)
        if actor != UNSEEN and steps[-1] < 4 * len(rows):
            ranks = pd.DataFrame(levels[rows]).rank(pct=True)
            on_grid = np.zeros((steps[-1] + 1, levels.shape[1]))
            on_grid[steps] = (ranks - ranks.mean()).fillna(0)
            if lag := _dominant_lag(on_grid):
                lengths[int(actor)] = lag * log.period
    return lengths


def _dominant_lag(series: np.ndarray) -> float | None:
    """Return the period of some centred series, (steps, k), in steps, or None if they have none.

    It is the first peak of the autocorrelation that is nearly the highest. The peaks at ever larger
    multiples of it then fix its fraction, which decides whether it stays in phase.
    """
    n = len(series)
    power = (np.abs(np.fft.rfft(series, 2 * n, axis=0)) ** 2).sum(axis=1)
    covariances = np.fft.irfft(power)[:n] / np.arange(n, 0, -1)
    correlations = covariances / (covariances[0] or 1)
    searched = correlations[: n // _MIN_REPEATS + 1]
    # Only what rises again after a dip is a peak, or any smooth series would have one at lag 1.
    rises = searched - np.minimum.accumulate(searched).clip(0)
    rises[searched < np.minimum.accumulate(searched) + _MIN_AUTOCORRELATION] = 0
    if rises.max() < _MIN_AUTOCORRELATION:
        return None
    first = int(np.argmax(rises > 0.8 * rises.max()))
    lag = float(first + rises[first : first + first // 2 + 1].argmax())
    multiple = 1
    while 2 * multiple * lag < 0.7 * n:
        multiple *= 2
        start, stop = (round(multiple * lag + side * lag / 4) for side in (-1, 1))
        lag = (start + int(correlations[start : stop + 1].argmax())) / multiple
    # A whole number of steps is likeliest, if the last peak was within its noise of that.
    return round(lag) if abs(lag - round(lag)) * multiple <= max(lag / 20, 1) else lag


_MIN_BUSY_RATIO = 8
"""The least ratio of a busy step's events to those of the actor's median step, or to 1 if more."""

_MIN_BUSY_DAYS = 4
"""The fewest days on which an actor's same hour must be busy for the log to have daily bursts."""

_MAX_JITTER = 0.12
"""The share by which the time between two bursts may differ from the usual one. Months do."""

_MIN_PUNCTUAL_SHARE = 0.65
"""The least share of an actor's bursts that must come on time for it to have a cycle."""

_MAX_DAILY_ACTORS = 2**14
"""The most actors that are given a slot for each hour of the day."""

_MAX_BURST_SLOTS = 168
"""The most slots in a cycle of bursts. Those of a week are then an hour long."""


def seasons_of_bursts(log: Log, actor: Name | None) -> dict[str, tuple[Season, list[int]]]:
    """Find the actors in one column whose bursts of events recur.

    Return up to three seasons by name ("day", "month" and "cycle"), each with its actors' codes. If
    any actor is busy at the same hour on several days, all the remaining actors get the day.
    """
    actors = log.actors[actor]
    has_hours = log.is_dated and log.fading.spans[0] <= HOUR
    step = HOUR if has_hours else log.fading.spans[0]
    times = log.cells[log.time] if log.is_dated else log.times
    counts = actors.groupby([actors, times // step]).size()
    codes, steps = (counts.index.get_level_values(level).to_numpy() for level in (0, 1))
    if has_hours:
        by_hour = counts.groupby([codes, steps % 24]).sum().unstack(fill_value=0)
        by_hour = by_hour.reindex(columns=np.arange(24.0), fill_value=0)
        quiet = by_hour.median(axis=1) * DAY / log.duration
    else:
        # The median step of an actor that is mostly absent is one without events.
        by_actor = counts.groupby(codes)
        quiet = by_actor.median() * (by_actor.size() > log.duration / step / 2)
    is_busy = counts.to_numpy() >= _MIN_BUSY_RATIO * quiet.clip(lower=1)[codes].to_numpy()

    monthly, lengths = [], {}
    for code, busy in pd.Series(steps[is_busy]).groupby(codes[is_busy].astype(int)):
        length = _time_between_bursts(busy.to_numpy()) * step
        if log.is_dated and abs(length / (30 * DAY) - 1) < _MAX_JITTER and length != 28 * DAY:
            monthly.append(code)
        elif length and not (has_hours and abs(length / DAY - 1) < _MAX_JITTER / 4):
            lengths[code] = length
    found: dict[str, tuple[Season, list[int]]] = {}
    if monthly:
        found["month"] = Calendar(log.time, is_monthly=True), monthly
    if lengths:
        found["cycle"] = Cycles.of(log, lengths, step, _MAX_BURST_SLOTS), [*lengths]
    is_daily = is_busy & ~np.isin(codes, [*monthly, *lengths])
    n_days = pd.Series(is_daily).groupby([codes, steps % 24]).sum()
    if has_hours and n_days.max() >= _MIN_BUSY_DAYS and actors.max() < _MAX_DAILY_ACTORS:
        others = np.setdiff1d(np.arange(1, int(actors.max()) + 1), [*monthly, *lengths])
        found["day"] = Calendar(log.time, 24), others.tolist()
    return found


def _time_between_bursts(busy: np.ndarray) -> float:
    """Return the regular interval between the runs in some sorted busy steps, or 0 if none."""
    starts = busy[np.diff(busy, prepend=-np.inf) > 1]
    if len(starts) < _MIN_REPEATS:
        return 0.0
    intervals = np.diff(starts)
    usual = np.quantile(intervals, 0.5, method="higher")
    is_punctual = np.abs(intervals - usual) <= _MAX_JITTER * usual
    if is_punctual.mean() < _MIN_PUNCTUAL_SHARE or usual < 4:
        return 0.0
    mean = intervals[is_punctual].mean()
    # Each start is known to a step, so the mean is known to about a step over all the intervals.
    return float(round(mean) if abs(mean - round(mean)) * is_punctual.sum() <= 1.5 else mean)
