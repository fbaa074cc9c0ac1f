"""Signals of too much activity: `Rate`, `Schedule` and `Volume`.

The first two compute a *level*, the logarithm of a fading count, and compare it with a *cap*, the
highest level that is usual for the actor. A count that fades over span s is Σ exp(-age / s) over
earlier events. `Capped` compares levels with caps, and `Peaked` learns the caps from the actor's
past peaks. `Signal` says how the resulting test statistic (the *miss*) becomes nats.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from pyod_context.export.arrays import Array, look_up, reshape_rows
from pyod_context.history.baselines import HOUR, Peaks
from pyod_context.history.log import Log
from pyod_context.history.registers import Count, Ever, Past, Register, Step
from pyod_context.history.seasons import Cycles, Season, seasons_of_bursts
from pyod_context.history.signal import Phrases, Signal, Wording
from pyod_context.history.tracks import Track
from pyod_context.model.counts import add_padded, padded
from pyod_context.model.rows import fill_missing
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import show_name

_SPANS_IN_A_WINDOW = 4
"""The length of a `Peaks` window, in spans. A count fades to 2% over it, so the peaks of two
windows are nearly independent."""

_MIN_WINDOWS = 16
"""The fewest windows that training is cut into, so there are peaks to take a quantile of."""

_EVENTS_TO_ACCEPT = 3
"""The number of accepted events that must reach a level to raise a cap to it. One or two may be
chance."""


@dataclass(frozen=True, kw_only=True)
class Capped(Signal):
    """Base class for signals that compare some logarithmic levels with a cap for each.

        excess = max(0, the largest of level - cap)

    The test statistic (the miss) is that excess, unless a subclass transforms it.

    Attributes
    ----------
    usual : (groups, levels)
        The caps. A group is normally an actor's code, and code 0 serves unseen actors.
    accepted : (groups, levels)
        Floors under the caps, set by `with_accepted`, which hold whatever else is learned.
    """

    usual: np.ndarray = field(default_factory=partial(np.zeros, (1, 1)))
    accepted: np.ndarray = field(default_factory=partial(np.zeros, (1, 1)))

    def levels(self, past: Past) -> Array:
        """Return each event's levels, as (n, levels), with 0 where nothing is known."""
        raise NotImplementedError

    def baseline(self) -> np.ndarray:
        """Return the caps that the learned events imply, (groups, levels), before any floors."""
        raise NotImplementedError

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        """Return a copy with these events in the statistics behind `baseline`.

        `groups` has each event's group, and `size` is the number of groups to make room for.
        """
        raise NotImplementedError

    def groups(self, past: Past, size: float = np.inf) -> Array:
        """Return each event's row in `usual`. An actor whose code is `size` or more gets row 0."""
        return past.codes(self.track.actor, size)

    def caps(self, past: Past) -> Array:
        """Return the cap on each of each event's levels."""
        return look_up(self.usual, self.groups(past, len(self.usual))).astype(np.float64)

    def miss(self, past: Past) -> Array:
        return self.excess(past)

    def excess(self, past: Past) -> Array:
        """Return how far each event's worst level is above its cap, or 0, as (n, 1)."""
        return np.maximum((self.levels(past) - self.caps(past)).max(axis=1, keepdims=True), 0)

    def learned(self, past: Past) -> Self:
        groups = self.groups(past)
        grown = self.counted(past, groups, max(len(self.usual), groups.max(initial=0) + 1))
        baseline = grown.baseline()
        usual = np.maximum(baseline, padded(self.accepted, len(baseline)))
        return replace(grown, usual=usual.astype(np.float32))

    def with_accepted(self, past: Past) -> Self:
        return replace(self.with_excused(past), accepted=self._raised(self.accepted, past))

    def with_excused(self, past: Past) -> Self:
        """Raise the caps to these events, until the signal next learns."""
        return replace(self, usual=self._raised(self.usual, past))

    def _raised(self, table: np.ndarray, past: Past) -> np.ndarray:
        """Return a table of caps, raised to each group's third highest level in these events."""
        groups = self.groups(past)
        levels = self.levels(past)
        ranks = pd.DataFrame(levels).groupby(groups).rank("first", ascending=False)
        size = max(len(table), len(self.usual), groups.max(initial=0) + 1)
        table = padded(table, size) + np.zeros(levels.shape[1], np.float32)
        np.maximum.at(table, groups, np.where(ranks == _EVENTS_TO_ACCEPT, levels, 0))
        return table


@dataclass(frozen=True, kw_only=True)
class Peaked(Capped):
    """Base class for signals whose cap is the actor's usual peak, with `Peaks` for each level.

    Training is cut into windows of four spans, and into 16 windows at least. The actor's ten
    highest windows, but from 1% to 10% of them, are set aside as possible incidents. The cap is the
    highest peak of the others. It is shrunk towards the 90th percentile of all actors' peaks,
    though never downwards once the actor has four windows. The `habitual` groups have bursts that
    recur, such as a weekly batch, so only their highest window is set aside.
    """

    peaks: tuple[Peaks, ...]
    habitual: tuple[int, ...] = ()

    def baseline(self) -> np.ndarray:
        return np.column_stack([peaks.usual(self.habitual) for peaks in self.peaks])

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        times = past.events.times
        grown = (
            peaks.with_events(groups, times, levels.astype(np.float32), size)
            for peaks, levels in zip(self.peaks, self.levels(past).T, strict=True)
        )
        return replace(self, peaks=tuple(grown))

    def served(self) -> Self:
        """Drop what only learning needs, for export."""
        return replace(self, peaks=(), habitual=(), accepted=self.accepted[:1])

    def highest(self, past: Past) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the index of each event's level that most exceeds its cap, that level, and cap."""
        levels, caps = self.levels(past), self.caps(past)
        worst = np.arange(len(levels)), (levels - caps).argmax(axis=1)
        return worst[1], levels[worst], caps[worst]


def no_peaks(log: Log, spans: tuple[float, ...]) -> tuple[Peaks, ...]:
    """Return an empty `Peaks` for each span, with windows of a length that suits it."""
    longest = log.duration / _MIN_WINDOWS
    return tuple(Peaks(float(min(_SPANS_IN_A_WINDOW * span, longest))) for span in spans)


_MIN_INCIDENT_EXCESS = 2.5
"""The excess of a log count over its cap above which the threshold ignores a burst. It is twelve
times an actor's usual peak, which few normal rows reach."""


_REACH = 4.0
"""A count over a span s is limited to this many times s / gap. In a burst at random times, only one
gap in fifty is long enough for that to matter."""


@stored("rate")
@dataclass(frozen=True, kw_only=True)
class Rate(Peaked):
    """An actor, or a pair, has had far more events lately than it usually does.

    For each span s but the longest, S:

        level = log(1 + count over s)
        cap = max(the actor's usual peak, log(1 + count over S × s / S))
        miss = max(0, level - cap)², at the worst span

    Many normal windows pass their usual peak by a little, and squaring makes that cheap. Three
    times the usual peak is then about enough to be flagged at a contamination of 1%.

    The second term of the cap is the key's steady rate. It counts as usual, so that an actor who
    has grown busy since training is not in a burst for ever. Every actor and pair has this signal,
    except the pairs with unique IDs. A pair's burst is also its actor's, so a pair adds only the
    nats that its actor's rate does not.

    A fading count outlasts its burst. So it is limited to `reach` × s / the event's own gap, and an
    event that comes at the usual pace again is not flagged for the burst before it. The limit does
    not apply to a row that is odd itself, or while the shorter spans still show an incident.
    """

    kind: ClassVar = "rate"
    slopes: ClassVar = 3.0, 6.0

    spans: tuple[float, ...]
    reach: float = math.inf

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        spans = log.fading.spans
        peaks = no_peaks(log, spans[:-1])
        for track in log.tracks:
            habitual = _habitual(log, track)
            yield cls(track=track, spans=spans, peaks=peaks, habitual=habitual, reach=_REACH)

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

    def miss(self, past: Past) -> Array:
        if math.isinf(self.reach):
            return self.excess(past) ** 2
        levels, caps = self.levels(past), self.caps(past)
        short_excess = (levels - caps)[:, : len(self.spans) // 2].max(axis=1, keepdims=True)
        goes_on = (past.oddness > 0) | (short_excess > _MIN_INCIDENT_EXCESS)
        gaps = np.where(goes_on, 0, fill_missing(past.gap(self.track))) + 1e-100
        levels = np.minimum(levels, np.log1p(self.reach * np.array(self.spans[:-1]) / gaps))
        return np.maximum((levels - caps).max(axis=1, keepdims=True), 0) ** 2

    def is_incident(self, past: Past) -> np.ndarray:
        """Return whether each event is in a burst so large that the threshold should ignore it."""
        return (self.excess(past)[:, 0] > _MIN_INCIDENT_EXCESS) & (self.track.weight != 0)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        indices, levels, caps = self.highest(past)
        counts, windows, multiples = wording.lately(
            self.track, np.exp(levels), np.take(self.spans, indices)
        )
        return Phrases(
            [f"{count} events {window}" for count, window in zip(counts, windows, strict=True)],
            [f"usually under {peak + 1:,.0f}" for peak in np.exp(caps) * multiples],
        )


def _burst_seasons(log: Log, actor: Name | None) -> dict[str, tuple[Season, list[int]]]:
    """Return the `seasons_of_bursts` of an actor column, which are found once for all signals."""
    if (seasons_of_bursts, actor) not in log.shared:
        log.shared[seasons_of_bursts, actor] = seasons_of_bursts(log, actor)
    return log.shared[seasons_of_bursts, actor]


def _habitual(log: Log, track: Track) -> tuple[int, ...]:
    """Return the codes of a track's actors whose bursts recur, but more seldom than daily."""
    seasons = _burst_seasons(log, track.actor).items()
    return tuple(code for name, (_, codes) in seasons if name != "day" for code in codes)


_WHEN = {"day": "time of day", "month": "time of the month", "cycle": "point of its cycle"}
"""What a reason calls a slot in each kind of season."""


@stored("seasonal_rate")
@dataclass(frozen=True, kw_only=True)
class Schedule(Rate):
    """A burst is usual for its actor, but not at this point of the day, the month or its cycle.

    The formula is that of `Rate`, with a usual peak for each actor and slot of the `season`. A slot
    takes the highest of its own peak and its two neighbours', since a job may run early or late. It
    adds only the nats that the actor's rate does not.

    Attributes
    ----------
    cycle
        The kind of season: "day", "month" or "cycle".
    members : (actor codes,)
        Each actor's number in the table of caps, or 0 for one that is not judged.
    longest_span
        The longest span that is judged. A count over a longer one spills over the slots.
    """

    kind: ClassVar = "schedule"

    cycle: str
    season: Season
    members: np.ndarray
    longest_span: float

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        spans = log.fading.spans
        for cycle, (season, codes) in _burst_seasons(log, log.first.actor).items():
            members = np.zeros(max(codes) + 1, np.int64)
            members[codes] = np.arange(1, len(codes) + 1)
            n_groups = (len(codes) + 1) * int(np.prod(season.shape))
            yield cls(
                track=log.first,
                spans=spans,
                peaks=no_peaks(log, spans[:-1]),
                habitual=() if cycle == "day" else tuple(range(n_groups)),
                cycle=cycle,
                season=season,
                members=members,
                longest_span=max(HOUR if log.is_dated else 0, spans[0]),
            )

    @property
    def name(self) -> str:
        return super().name + ("" if self.cycle == "day" else f" by {self.cycle}")

    @property
    def columns(self) -> tuple[Name, ...]:
        return (self.season.time,)

    @property
    def overlaps(self) -> str:
        return f"{self.track.name}: rate"

    def groups(self, past: Past, size: float = np.inf) -> Array:
        actors = past.codes(self.track.actor, len(self.members))
        slots = self.season.slots(actors, past.cells(self.season.time)[:, 0], past.events.times)
        return look_up(self.members, actors) * int(np.prod(self.season.shape)) + slots

    def caps(self, past: Past) -> Array:
        """Return the caps, which are infinite for long spans and for actors that are not judged."""
        members = look_up(self.members, past.codes(self.track.actor, len(self.members)))
        is_long = np.array(self.spans[:-1]) > self.longest_span
        caps = super().caps(past) + np.where(is_long, np.inf, 0)
        return np.where(reshape_rows(members, 1) > 0, caps, np.inf)

    def counted(self, past: Past, groups: np.ndarray, size: int) -> Self:
        n_groups = (self.members.max() + 1) * int(np.prod(self.season.shape))
        return super().counted(past, groups, n_groups)

    def baseline(self) -> np.ndarray:
        usual = super().baseline()
        n_slots = np.full((self.members.max() + 1, 1), np.prod(self.season.shape))
        if isinstance(self.season, Cycles):
            n_slots[self.members, 0] = self.season.n_slots[: len(self.members)]
        groups = np.arange(len(usual)).reshape(len(n_slots), -1)
        firsts = groups[:, :1]
        nearby = (firsts + (groups - firsts + shift) % n_slots for shift in (-1, 0, 1))
        return np.max([usual[neighbours.ravel()] for neighbours in nearby], axis=0)

    def describe(self, past: Past, wording: Wording) -> Phrases:
        found, expected = super().describe(past, wording)
        return Phrases(found, [f"{words} at this {_WHEN[self.cycle]}" for words in expected])


@dataclass(frozen=True)
class Partners(Register):
    """A fading count of an actor's distinct partners, for each span in `over`.

    Each key of the `pair` track counts once, fading from its latest event. So a new partner adds 1,
    and one that returns adds back what it had lost.
    """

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
        """Return the count of partners other than this event's."""
        return np.maximum(past[self] + self.step(past).add - 1, 0)


_VOLUME_ADDING_SHARE = 0.25
"""The share of normal events to which `Volume` may add nats. It is above that of other signals
because, where most actors come once, a second visit is already evidence."""


@stored("volume")
@dataclass(frozen=True, kw_only=True)
class Volume(Signal):
    """A short-lived actor has had more events, or more partners, than nearly all others do.

    Where actors come and go, few have a usual peak of their own, so each is compared with all the
    others by way of the tail. There are k counts over the longest span, which include this event:
    one of events, and one of distinct partners for each other actor column. For each:

        miss = max(0, log(count / usual))

    The first actor is the context, so its own activity in training is usual for it: usual = 1 + its
    mean number of events in a span. For any other actor, usual = 1. A miss adds its nats above log
    4, where other signals use log(10 × k). The counts mostly rise together, so each is weighted by
    1 / √k.

    Attributes
    ----------
    partners
        Each of the actor's pair tracks, with the other actor's column in it.
    duration, n_events
        The length of the log, and each actor's number of learned events in that time.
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

    def with_arrivals(self, past: Past, duration: float) -> Self:
        return replace(self, duration=duration)

    def calibrated(self, tail: Tail) -> Self:
        return replace(self, tail=tail, free=float(-np.log(_VOLUME_ADDING_SHARE)))

    def describe(self, past: Past, wording: Wording) -> Phrases:
        faded = self._counts(past)
        usual = self._usual(past) * np.exp(self.tolerances)
        spans = np.full(len(faded), self.spans[-1])
        rows, worst = self.worst(past)
        options = []
        for index, (pair, other) in enumerate([(None, None), *self.partners]):
            what = "events" if other is None else f"values of {show_name(other)}"
            counts, windows, multiples = wording.lately(self.track, faded[:, index], spans, pair)
            found = [f"{n} {what} {window}" for n, window in zip(counts, windows, strict=True)]
            bounds = np.floor(usual[:, index] * multiples) + 1
            options.append([found, [f"usually under {n:,.0f}" for n in bounds]])
        found, expected = np.array(options, object)[worst, :, rows].T.tolist()
        return Phrases(found, expected)

    @property
    def _partners(self) -> list[Partners]:
        return [Partners(self.track, pair, self.spans[-1:]) for pair, _ in self.partners]

    def _counts(self, past: Past) -> Array:
        """Return the counts of events and of each kind of partner, with this event, as (n, k)."""
        events = past[Count(self.track, self.spans)][:, [len(self.spans) - 1]]
        return np.hstack([events, *(register.others(past) for register in self._partners)]) + 1

    def _usual(self, past: Past) -> Array:
        means = self.n_events * self.spans[-1] / self.duration + 1
        return reshape_rows(look_up(means, past.codes(self.track.actor, len(means))), 1)
