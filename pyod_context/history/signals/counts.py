"""Signals that hold some levels against the highest that are usual for the actor.

Rate: an actor or a pair has far more events of late than it usually does.

Schedule: a burst that is usual for its actor, but not at this time of day.

Breadth: an actor has met far more distinct partners of late than it usually does.

Run: a value changes after far more repeats than its actor has, as when a guess succeeds.

Volume: a short-lived actor has had more events or partners than nearly all others do.

Where actors come and go, few have a usual peak of their own. So each is held against all.

Streak: an actor's recent rows are odd by their own cells, one after another.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import filterfalse
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.history.baselines import DAY, HOUR, Peaks, slot_of
from pyod_context.history.log import Log
from pyod_context.history.registers import Count, Ever, Lag, Past, Register, Repeats, Step
from pyod_context.history.signal import OfColumn, Phrases, Signal, Wording
from pyod_context.history.tracks import Track
from pyod_context.model.counts import add_padded, padded
from pyod_context.model.rows import fill_missing
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name

_SPANS_IN_A_WINDOW = 4
"""A count has faded to 2% by then, so the peaks of two windows are nearly independent."""

_LEAST_WINDOWS = 16
"""In all of training, so that there are peaks to take a quantile of."""

_EVENTS_TO_ACCEPT = 3
"""A level is accepted once so many events have reached it. One or two may be chance."""


@dataclass(frozen=True, kw_only=True)
class Capped(Signal):
    """The miss is how far the worst of some levels is above its usual. Levels are logarithms.

    Attributes
    ----------
    usual : (groups, levels)
        A group is an actor's code. Code 0 serves unseen actors.
    accepted
        As `usual`: levels that are usual whatever else is learned.
    """

    usual: np.ndarray = field(default_factory=partial(np.zeros, (1, 1)))
    accepted: np.ndarray = field(default_factory=partial(np.zeros, (1, 1)))

    def levels(self, past: Past) -> Array:
        """(n, levels). They are 0 where nothing is known."""
        raise NotImplementedError

    def baseline(self) -> np.ndarray:
        """As `usual`, from the learned events alone."""
        raise NotImplementedError

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        """With these events in what the baseline is drawn from, for so many groups."""
        raise NotImplementedError

    def groups(self, past: Past, size: float = np.inf) -> Array:
        return past.codes(self.track.actor, size)

    def caps(self, past: Past) -> Array:
        return look_up(self.usual, self.groups(past, len(self.usual))).astype(np.float64)

    def miss(self, past: Past) -> Array:
        return self.excess(past)

    def excess(self, past: Past) -> Array:
        return np.maximum((self.levels(past) - self.caps(past)).max(axis=1, keepdims=True), 0)

    def learned(self, past: Past) -> Self:
        groups = self.groups(past)
        grown = self.counted(past, groups, max(len(self.usual), groups.max(initial=0) + 1))
        usual = np.maximum(usual := grown.baseline(), padded(self.accepted, len(usual)))
        return replace(grown, usual=usual.astype(np.float32))

    def accepting(self, past: Past) -> Self:
        return replace(self.excusing(past), accepted=self._raised(self.accepted, past))

    def excusing(self, past: Past) -> Self:
        return replace(self, usual=self._raised(self.usual, past))

    def _raised(self, table: np.ndarray, past: Past) -> np.ndarray:
        groups, levels = self.groups(past), self.levels(past)
        ranks = pd.DataFrame(levels).groupby(groups).rank("first", ascending=False)
        size = max(len(table), len(self.usual), groups.max(initial=0) + 1)
        table = padded(table, size) + np.zeros(levels.shape[1], np.float32)
        np.maximum.at(table, groups, np.where(ranks == _EVENTS_TO_ACCEPT, levels, 0))
        return table


@dataclass(frozen=True, kw_only=True)
class Peaked(Capped):
    """What is usual is the actor's own peak in windows of time, less any incidents."""

    peaks: tuple[Peaks, ...]

    def baseline(self) -> np.ndarray:
        return np.column_stack([peaks.usual() for peaks in self.peaks])

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        both, times = zip(self.peaks, self.levels(past).T, strict=True), past.events.times
        grown = (peaks.with_events(groups, times, x.astype(np.float32), size) for peaks, x in both)
        return replace(self, peaks=tuple(grown))

    def served(self) -> Self:
        return replace(self, peaks=(), accepted=self.accepted[:1])

    def highest(self, past: Past) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each event: the place of its worst level, that level, and its cap."""
        levels, caps = self.levels(past), self.caps(past)
        worst = np.arange(len(levels)), (levels - caps).argmax(axis=1)
        return worst[1], levels[worst], caps[worst]


@dataclass(frozen=True, kw_only=True)
class Bursting(Peaked):
    """For counts. The miss is the squared excess, since many normal windows pass their usual peak
    by a little. Three times that peak is then about to be flagged at 1%."""

    slopes: ClassVar = 3.0, 6.0

    def miss(self, past: Past) -> Array:
        return self.excess(past) ** 2


def no_peaks(log: Log, spans: tuple[float, ...]) -> tuple[Peaks, ...]:
    """For levels that fade over these spans."""
    longest = log.duration / _LEAST_WINDOWS
    return tuple(Peaks(float(min(_SPANS_IN_A_WINDOW * span, longest))) for span in spans)


_INCIDENT = 2.5
"""A log: twelve times an actor's usual peak, which few normal rows reach."""


@stored("rate")
@dataclass(frozen=True, kw_only=True)
class Rate(Bursting):
    """A level is log(1 + the fading count), for each span but the longest.

    The longest gives the actor's steady rate, which is usual too. So an actor who has grown busy
    since training is not in a burst for ever.
    """

    kind: ClassVar = "rate"

    spans: tuple[float, ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        spans = log.fading.spans
        return (cls(track=t, spans=spans, peaks=no_peaks(log, spans[:-1])) for t in log.tracks)

    @property
    def registers(self) -> tuple[Register, ...]:
        return (Count(self.track, self.spans),)

    @property
    def overlaps(self) -> str | None:
        return None if self.track.value is None else f"{self.track.actor_name}: rate"

    def levels(self, past: Past) -> Array:
        return np.log1p(past[Count(self.track, self.spans)][:, : len(self.spans) - 1])

    def caps(self, past: Past) -> Array:
        *spans, longest = self.spans
        steady = past[Count(self.track, self.spans)][:, len(spans) : len(spans) + 1]
        return np.maximum(super().caps(past), np.log1p(steady * (np.array(spans) / longest)))

    def is_incident(self, past: Past) -> np.ndarray:
        """Whether each event is in a burst that no threshold should be set by."""
        return self.excess(past)[:, 0] * bool(self.track.weight) > _INCIDENT

    def describe(self, past: Past, wording: Wording) -> Phrases:
        places, levels, caps = self.highest(past)
        counts, times, stretches = wording.lately(
            self.track, np.exp(levels), np.take(self.spans, places)
        )
        return Phrases(
            [f"{count} events {time}" for count, time in zip(counts, times, strict=True)],
            [f"usually under {peak + 1:,.0f}" for peak in np.exp(caps) * stretches],
        )


_HOURS = 24

_BUSY, _LEAST_DAYS = 8, 4
"""An actor has a schedule if one hour has so many events, and so many times those of its quietest
twelve hours, on so many days."""

_MOST_ACTORS = 2**14
"""Each needs a row for every hour."""


@stored("schedule_of_events")
@dataclass(frozen=True, kw_only=True)
class Schedule(Rate):
    """A rate whose groups are each actor's hours. A job may run an hour early or late."""

    kind: ClassVar = "schedule"

    time: Name
    n_actors: int

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        actors, spans = log.actors[log.first.actor], log.fading.spans
        if not log.is_dated or spans[0] > HOUR or not actors.max() < _MOST_ACTORS:
            return
        hours = log.cells[log.time] // HOUR
        counts = hours.groupby([actors, hours % _HOURS, hours]).size()
        means = counts.groupby(level=[0, 1]).sum().unstack(fill_value=0) * DAY / log.duration
        quiet = means.reindex(columns=pd.Index(range(_HOURS), float), fill_value=0).median(axis=1)
        is_busy = counts >= _BUSY * quiet.clip(lower=1).reindex(counts.index, level=0)
        if is_busy.groupby(level=[0, 1]).sum().max() >= _LEAST_DAYS:
            peaks, size = no_peaks(log, spans[:-1]), int(actors.max()) + 1
            yield cls(track=log.first, spans=spans, peaks=peaks, time=log.time, n_actors=size)

    @property
    def columns(self) -> tuple[Name, ...]:
        return (self.time,)

    @property
    def overlaps(self) -> str:
        return f"{self.track.name}: rate"

    def groups(self, past: Past, size: float = np.inf) -> Array:
        hours = slot_of(past.cells(self.time)[:, 0], HOUR, _HOURS)
        return past.codes(self.track.actor, self.n_actors) * _HOURS + hours

    def caps(self, past: Past) -> Array:
        """Only an actor of training has a schedule, and a long span spills over the hours."""
        codes, is_long = past.cells(self.track.actor), np.array(self.spans[:-1]) > HOUR
        caps = super().caps(past) + np.where(is_long, np.inf, 0)
        return np.where((codes > 0) & (codes < self.n_actors), caps, np.inf)

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        return super().counted(past, groups, self.n_actors * _HOURS)

    def baseline(self) -> np.ndarray:
        usual = super().baseline().reshape(self.n_actors, _HOURS, -1)
        nearby = np.max([np.roll(usual, shift, axis=1) for shift in (-1, 0, 1)], axis=0)
        return nearby.reshape(self.n_actors * _HOURS, -1)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        found, expected = super().describe(past, wording)
        return Phrases(found, [f"{words} at this time of day" for words in expected])


@dataclass(frozen=True)
class Partners(Register):
    """A fading count in which each `pair` counts once, from its latest event."""

    pair: Track
    over: tuple[float, ...]

    @property
    def spans(self) -> tuple[float, ...]:
        return self.over

    def step(self, past: Past) -> Step:
        gap = past.gap(self.pair)
        faded = 1 - np.exp(fill_missing(gap) * (-1 / np.array(self.over)))
        return Step(1.0, np.where(past[Ever(self.pair)] == 0, 1.0, faded))

    def others(self, past: Past) -> Array:
        """The count with this event's partner, less one."""
        return np.maximum(past[self] + self.step(past).add - 1, 0)


@stored("breadth")
@dataclass(frozen=True, kw_only=True)
class Breadth(Bursting):
    """A level is the log of the fading count of partners in the `other` column."""

    kind: ClassVar = "breadth"

    pair: Track
    other: Name
    spans: tuple[float, ...]

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        spans = log.fading.spans[:-1]
        for track in filterfalse(log.is_short_lived, log.of_actors):
            for pair, other in log.partners_of(track):
                peaks = no_peaks(log, spans)
                yield cls(track=track, pair=pair, other=other, spans=spans, peaks=peaks)

    @property
    def registers(self) -> tuple[Partners]:
        return (Partners(self.track, self.pair, self.spans),)

    @property
    def name(self) -> str:
        return f"{super().name} of {self.other}"

    @property
    def weights(self) -> float:
        return self.pair.weight

    @property
    def overlaps(self) -> str:
        return f"{self.track.name}: rate"

    def levels(self, past: Past) -> Array:
        return np.log1p(self.registers[0].others(past))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        places, levels, caps = self.highest(past)
        spans, other = np.take(self.spans, places), show_name(self.other)
        counts, times, stretches = wording.lately(self.track, np.exp(levels), spans, self.pair)
        return Phrases(
            [f"{n} values of {other} {time}" for n, time in zip(counts, times, strict=True)],
            [f"usually under {peak + 1:,.0f}" for peak in np.exp(caps) * stretches],
        )


_MOST_VALUES, _MOST_COLUMNS = 12, 2
"""An outcome or a state has few values. The columns with the fewest are followed."""

_MOSTLY_REPEATS = 0.5
"""Of events. A column that changes more often has no runs to speak of."""


@dataclass(frozen=True)
class RecentRepeats(Repeats):
    """They fade, or a habit that never changes would make an ever longer run."""

    span: float

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,)


@stored("run")
@dataclass(frozen=True, kw_only=True)
class Run(OfColumn, Bursting):
    """The level is log(1 + the recent repeats in `column`). It is judged when the run ends."""

    kind: ClassVar = "run"
    is_lasting: ClassVar = False

    span: float

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        columns, span = sorted(log.values(_MOST_VALUES), key=lambda c: c.size), log.fading.spans[-2]
        changes = {c.name: log.by_actor(log.cells[c.name]).diff().dropna() != 0 for c in columns}
        names = [
            name
            for name in changes
            if changes[name].mean() < _MOSTLY_REPEATS and log.cells[name].nunique() > 1
        ]
        for name in names[:_MOST_COLUMNS]:
            weight, peaks = log.features.column_weights.get(name, 1.0), no_peaks(log, (span,))
            yield cls(track=log.first, column=name, weight=weight, span=span, peaks=peaks)

    @property
    def registers(self) -> tuple[Register, Register, Register]:
        own = self.track, self.columns
        return Lag(*own), Repeats(*own), RecentRepeats(*own, self.span)

    def levels(self, past: Past) -> Array:
        return np.log1p(past[self.registers[2]])

    def miss(self, past: Past) -> Array:
        return super().miss(past) * (1 - self.registers[1].step(past).keep)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        lasts, repeats = (past[register][:, 0] for register in self.registers[:2])
        name = show_name(self.column)
        found = [
            f"{name} {cell} after {wording.value(self.column, last)} {n + 1:,.0f} times in a row"
            for cell, last, n in zip(wording.cells(self.column), lasts, repeats, strict=True)
        ]
        usual, within = np.exp(self.caps(past)[:, 0]), wording.duration(self.span)
        return Phrases(found, [f"usually under {n + 1:,.0f} in {within}" for n in usual])


_ADDING_SHARE = 0.25
"""Of events. Where most actors come once, a second visit is evidence already."""


@stored("volume")
@dataclass(frozen=True, kw_only=True)
class Volume(Signal):
    """The misses are the logs of counts over the longest span: of events, and of each kind of
    partner. They mostly rise together, so k of them count as √k.

    The first actor is the context, so its own mean count in training is usual for it. An entity
    has no such excuse.

    Attributes
    ----------
    partners
        Each of the actor's pairs, and the other actor's column in it.
    n_events, duration
        Each actor's learned events, and the time that they took.
    """

    kind: ClassVar = "volume"
    slopes: ClassVar = 1.0, 4.0

    spans: tuple[float, ...]
    partners: tuple[tuple[Track, Name], ...]
    duration: float
    n_events: np.ndarray = field(default_factory=partial(np.zeros, 1, np.int64))

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        for track in filter(log.is_short_lived, log.of_actors):
            if partners := tuple(log.partners_of(track)):
                yield cls(
                    track=track, spans=log.fading.spans, partners=partners, duration=log.duration
                )

    @property
    def registers(self) -> tuple[Register, ...]:
        return Count(self.track, self.spans), *self._partners

    @property
    def weights(self) -> np.ndarray:
        weights = np.array([self.track.weight, *(pair.weight for pair, _ in self.partners)])
        return weights / np.sqrt(len(weights))

    def miss(self, past: Past) -> Array:
        return np.maximum(np.log(self._counts(past) / self._usual(past)), 0)

    def learned(self, past: Past) -> Self:
        if self.track.number:
            return self
        return replace(
            self, n_events=add_padded(self.n_events, np.bincount(past.codes(self.track.actor)))
        )

    def watched(self, past: Past, duration: float) -> Self:
        return replace(self, duration=duration)

    def calibrated(self, tail: Tail) -> Self:
        return replace(self, tail=tail, free=float(-np.log(_ADDING_SHARE)))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        faded, usual, options = self._counts(past), self._usual(past) * np.exp(self.tolerances), []
        spans, (rows, worst) = np.full(len(faded), self.spans[-1]), self.worst(past)
        for place, (pair, other) in enumerate([(None, None), *self.partners]):
            what = "events" if other is None else f"values of {show_name(other)}"
            counts, times, stretches = wording.lately(self.track, faded[:, place], spans, pair)
            found = [f"{n} {what} {time}" for n, time in zip(counts, times, strict=True)]
            bounds = np.floor(usual[:, place] * stretches) + 1
            options.append([found, [f"usually under {n:,.0f}" for n in bounds]])
        found, expected = np.array(options, object)[worst, :, rows].T.tolist()
        return Phrases(found, expected)

    @property
    def _partners(self) -> list[Partners]:
        return [Partners(self.track, pair, self.spans[-1:]) for pair, _ in self.partners]

    def _counts(self, past: Past) -> Array:
        """With this event."""
        events = past[Count(self.track, self.spans)][:, [len(self.spans) - 1]]
        return np.hstack([events, *(register.others(past) for register in self._partners)]) + 1

    def _usual(self, past: Past) -> Array:
        means = self.n_events * self.spans[-1] / self.duration + 1
        return reshape_rows(look_up(means, past.codes(self.track.actor, len(means))), 1)


_LEAST_CAP, _CAP_SLOPE = 2.2, 4.0
"""A streak adds at most the first to an ordinary row, which then stays below the usual threshold.
From the top tenth of rows on, each nat of the row's own lets it add the second."""

_EPISODE_WEIGHT = 3.0
"""Among regular readings a fault is an episode. There a streak says more than a row does."""

_TOP_TENTH = math.log(5)
"""In nats above the median."""


@dataclass(frozen=True)
class Oddness(Register):
    """The fading sum of `TailScale.oddness`."""

    in_order: ClassVar[bool] = False

    span: float

    @property
    def spans(self) -> tuple[float, ...]:
        return (self.span,)

    def step(self, past: Past) -> Step:
        return Step(1.0, past.oddness)


@stored("streak")
@dataclass(frozen=True, kw_only=True)
class Streak(Peaked):
    """The level is log (1 + oddness) / (1 + what as many normal rows would have)."""

    kind: ClassVar = "streak"
    slopes: ClassVar = 2.0, 4.0

    spans: tuple[float, ...]
    span: float
    least_cap: float = _LEAST_CAP
    cap_slope: float = _CAP_SLOPE
    gain: float = 1.0

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        spans, span, is_episodic = (
            log.fading.spans,
            log.fading.streak_span,
            log.period and log.readings,
        )
        for track in log.of_actors:
            own = cls(track=track, spans=spans, span=span, peaks=no_peaks(log, (span,)))
            yield replace(own, least_cap=math.inf, gain=_EPISODE_WEIGHT) if is_episodic else own

    @property
    def registers(self) -> tuple[Register, ...]:
        return Oddness(self.track, self.span), Count(self.track, self.spans)

    def levels(self, past: Past) -> Array:
        oddness, counts = (past[register] for register in self.registers)
        rows = counts[:, [self.spans.index(self.span)]]
        return np.log((oddness + 1) / (rows * past.scale.mean_oddness + 1))

    def nats(self, past: Past) -> Array:
        own = reshape_rows(past.scale.nats(past.events.alone), 1)
        return np.minimum(
            super().nats(past) * self.gain,
            np.maximum(own - _TOP_TENTH, 0) * self.cap_slope + self.least_cap,
        )

    def accepting(self, past: Past) -> Self:
        """A streak ends by itself, once the rows behind it are not odd."""
        return self

    excusing = accepting

    def describe(self, past: Past, wording: Wording) -> Phrases:
        _, levels, caps = self.highest(past)
        return Phrases(
            [f"lately {times:,.1f} times as odd as normal" for times in np.exp(levels)],
            [f"usually at most {times:,.1f} times" for times in np.exp(caps)],
        )
