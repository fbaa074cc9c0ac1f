"""How a model's own scores compare with the nats that history adds to them.

What is remembered under a key, and what an event finds there.

Each register's step has the form s = keep * s + add, where both may depend on the event and on
earlier registers. Two such steps make one of the same form, so a batch needs no loop over events.

How time and an event change an entry. Batches and the exported graph both follow this.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, reshape_rows
from pyod_context.history.tracks import NOBODY, Events, Track
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name

_MOST_ODDNESS = 5.0
"""In nats. One wild row is not a streak."""


@stored("score_scale")
@dataclass(frozen=True)
class TailScale:
    """A score `unit` higher is about e times rarer among the training rows'.

    Attributes
    ----------
    centre
        The median score.
    odd_from, mean_oddness
        The score from which a row adds to its actors' oddness, and what a normal row adds.
    """

    centre: float
    unit: float
    odd_from: float
    mean_oddness: float

    def nats(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centre) / self.unit

    def oddness(self, alone: Array) -> Array:
        return ((alone - self.odd_from) / self.unit).clip(0, _MOST_ODDNESS)


_TINY, _HUGE = 1e-200, 1e150
"""A `Lag` holds a cell of 0 as the first, since 0 is no cell. The second's square is finite."""


class Step(NamedTuple):
    """Each is a float, or an array of (n, the register's numbers). Neither may hold NaN."""

    keep: Array | float
    add: Array | float


@dataclass(frozen=True)
class Register:
    """Some numbers under each key of a `track`. They start at 0. Equal registers are kept once."""

    in_order: ClassVar[bool] = True
    """Whether the step needs the past. A late event, which has none, then changes nothing."""

    track: Track

    @property
    def spans(self) -> tuple[float, ...]:
        """One for each number, which fades by exp(-time / span) between events."""
        return (math.inf,)

    def step(self, past: "Past") -> Step:
        raise NotImplementedError


@dataclass(frozen=True)
class Ever(Register):
    """How many events the key has had. Every track has it. Its past is NaN where there is none."""

    in_order: ClassVar[bool] = False

    def step(self, past: "Past") -> Step:
        return Step(1.0, 1.0)


@dataclass(frozen=True)
class Count(Register):
    """A fading count of events for each span. A late event finds that of the late events."""

    in_order: ClassVar[bool] = False

    over: tuple[float, ...]

    @property
    def spans(self) -> tuple[float, ...]:
        return self.over

    def step(self, past: "Past") -> Step:
        return Step(1.0, 1.0)


@dataclass(frozen=True)
class OfCells(Register):
    """A number for each of some columns."""

    names: tuple[Name, ...]

    @property
    def spans(self) -> tuple[float, ...]:
        return (math.inf,) * len(self.names)

    def held(self, past: "Past") -> Array:
        """The event's own cells, as a `Lag` holds them."""
        cells = past.cells(*self.names)
        return np.where(np.isnan(cells), 0, np.where(cells == 0, _TINY, cells.clip(-_HUGE, _HUGE)))


@dataclass(frozen=True)
class Lag(OfCells):
    """The cells of so many events ago, or 0 for none. It needs any shorter lag before it."""

    lag: int = 1

    def step(self, past: "Past") -> Step:
        return Step(0.0, past[replace(self, lag=self.lag - 1)] if self.lag > 1 else self.held(past))


@dataclass(frozen=True)
class Repeats(OfCells):
    """How many events in a row have repeated the cell before them. It needs the `Lag`."""

    def step(self, past: "Past") -> Step:
        cells = self.held(past)
        is_same = (cells == past[Lag(self.track, self.names)]) & (cells != 0)
        return Step(*[is_same.astype(np.float64)] * 2)


@dataclass(frozen=True)
class Layout:
    """Where each register lies.

    A key's entry is its latest time, and then its track's registers. An event's past is each
    track's gap, then how much of each gap was a pause, and then all registers.

    Attributes
    ----------
    followed, read
        The columns behind `Events.ids` and `Events.cells`. None is all events as one actor.
    """

    tracks: tuple[Track, ...]
    registers: tuple[Register, ...]
    followed: tuple[Name | None, ...]
    read: tuple[Name | None, ...]

    @cached_property
    def in_past(self) -> dict[Register, slice]:
        return _end_to_end(self.registers, 2 * len(self.tracks))

    @cached_property
    def in_entry(self) -> dict[Register, slice]:
        places = dict[Register, slice]()
        for track in self.tracks:
            places |= _end_to_end(tuple(r for r in self.registers if r.track == track), 1)
        return places

    @cached_property
    def in_graph(self) -> list[tuple[int, slice, slice]]:
        """For each track: its width, and the columns of its entry and of its late lane."""
        ends, n = np.cumsum([0, *self.entry_widths, *self.entry_widths]).tolist(), len(self.tracks)
        columns = [*starmap(slice, pairwise(ends))]
        return [*zip(self.entry_widths, columns[:n], columns[n:], strict=True)]

    @cached_property
    def entry_widths(self) -> list[int]:
        return [1 + sum(len(r.spans) for r in self.registers if r.track == t) for t in self.tracks]

    @property
    def past_width(self) -> int:
        return sum(self.entry_widths) + len(self.tracks)


@dataclass(frozen=True)
class Past:
    """Events, and what each found under its keys. All of it may be tensors of a graph."""

    layout: Layout
    scale: TailScale
    events: Events
    array: Array

    def __getitem__(self, register: Register) -> Array:
        """(n, its numbers), faded to the time of the event, which it does not count yet."""
        return self.array[:, self.layout.in_past[register]]

    def gap(self, track: Track) -> Array:
        """(n, 1): the time since the key's last event. NaN for its first, or for a late one."""
        return self.array[:, track.number : track.number + 1]

    def paused(self, track: Track) -> Array:
        """(n, 1): how much of the gap was a pause in all events."""
        place = len(self.layout.tracks) + track.number
        return self.array[:, place : place + 1]

    def cells(self, *names: Name | None) -> Array:
        return self.events.cells[:, [self.layout.read.index(name) for name in names]]

    def codes(self, name: Name | None, size: float = math.inf) -> Array:
        """(n,): a category's codes. Those that a table of this `size` lacks are unseen."""
        codes = self.events.cells[:, self.layout.read.index(name)]
        return np.where(codes < size, codes, UNSEEN).astype(np.int64)

    @property
    def oddness(self) -> Array:
        """(n, 1)."""
        return reshape_rows(self.scale.oddness(self.events.alone - self.events.lift), 1)

    def on(self, track: Track) -> Self:
        """Only the events that have a time, and the track's actor and value."""
        ids = self.events.ids[
            :, [self.layout.followed.index(n) for n in (track.actor, track.value)]
        ]
        has_key = (ids != NOBODY).all(axis=1) & ~np.isnan(self.events.times)
        return self if has_key.all() else self.take(has_key)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, events=self.events.take(rows), array=self.array[rows])


def _end_to_end(registers: tuple[Register, ...], start: int) -> dict[Register, slice]:
    places = {}
    for register in registers:
        places[register] = slice(start, start := start + len(register.spans))
    return places


class Lapse(NamedTuple):
    """The time from a key's latest event to this one, with a column for each key or register.

    Attributes
    ----------
    length
        Its size, whichever came first. It is 0 for a key's first event.
    is_late
        Whether the event is the earlier one.
    is_mistaken
        Whether it is earlier by so much that the key's time was a mistake, such as the year 9999.
        All but the key's count of events then starts afresh.
    """

    length: Array
    is_late: Array
    is_mistaken: Array

    @classmethod
    def of(cls, elapsed: Array, patience: float) -> Self:
        elapsed = fill_missing(elapsed)
        is_mistaken = elapsed < -patience
        return cls(np.abs(elapsed), (elapsed < 0) & ~is_mistaken, is_mistaken)

    def gaps(self, elapsed: Array) -> Array:
        return np.where(self.is_late | self.is_mistaken, np.nan, elapsed)

    def left(self, registers: Sequence[Register]) -> Array:
        """The share of each of the registers' numbers that outlasts it."""
        spans = np.concatenate([register.spans for register in registers])
        lasts = _for_each_number(registers, [isinstance(r, Ever) for r in registers])
        return np.where(self.is_mistaken, lasts, np.exp(self.length * (-1 / spans)))

    def step(self, registers: Sequence[Register], left: Array, own: Step) -> Step:
        """What time and the event do together. A late event adds what is left of it by now."""
        counts_late = _for_each_number(registers, [not r.in_order for r in registers])
        return Step(
            np.where(self.is_late, 1.0, left * own.keep),
            np.where(self.is_late, left * counts_late, 1.0) * own.add,
        )


def advance(
    layout: Layout, scale: TailScale, patience: float, events: Events, times: Array, entries: Array
) -> tuple[Past, Array]:
    """Return the past and the new entries of events that share no key.

    Parameters
    ----------
    times : (n, 1 + tracks)
        The event's time, and how much of each track's gap was a pause.
    entries
        Every track's entry, end to end, and then those of the late lanes. A track for which the
        event has no key has all NaN.
    """
    width, now = sum(layout.entry_widths), times[:, :1]
    counts = [register for register in layout.registers if isinstance(register, Count)]
    main = _Entries(layout, layout.registers, entries[:, :width], now, patience)
    lane = _Entries(layout, counts, entries[:, width : 2 * width], now, patience)
    paused = times[:, 1 : 1 + len(layout.tracks)]

    def past_with(registers: Array) -> Past:
        return Past(layout, scale, events, np.hstack([main.gaps, paused, registers]))

    is_ever = _for_each_number(main.registers, [isinstance(r, Ever) for r in main.registers])
    found = np.where(main.has_no_past, np.where(is_ever, np.nan, 0), main.faded)
    past, is_late = past_with(found), main.of_tracks.is_late
    among_late = np.where(is_late[:, lane.tracks] & ~lane.has_no_past, lane.faded, 0)
    places = np.flatnonzero(_for_each_number(main.registers, [r in counts for r in main.registers]))
    found = _with_columns(found, len(is_ever), places, found[:, places] + among_late)
    moved = [main.moved(past), np.where(is_late[:, lane.owners], lane.moved(past), lane.entries)]
    return past_with(found), np.hstack(moved)


class _Entries:
    """One entry of each track, end to end, and some of their registers."""

    def __init__(
        self,
        layout: Layout,
        registers: Sequence[Register],
        entries: Array,
        now: Array,
        patience: float,
    ) -> None:
        self.registers, self.entries, self._now = registers, entries, now
        self.owners = np.arange(len(layout.tracks)).repeat(layout.entry_widths)
        self._starts = np.cumsum([0, *layout.entry_widths[:-1]])
        self._places = np.concatenate(
            [self._starts[r.track.number] + np.r_[layout.in_entry[r]] for r in registers]
        )
        self.tracks, self._lasts = self.owners[self._places], entries[:, self._starts]
        self.of_tracks = Lapse.of(now - self._lasts, patience)
        self.gaps = self.of_tracks.gaps(now - self._lasts)
        self._lapse = Lapse(*(part[:, self.tracks] for part in self.of_tracks))
        self._left, held = self._lapse.left(registers), entries[:, self._places]
        self._held, self.has_no_past = fill_missing(held), np.isnan(held) | self._lapse.is_late
        self.faded = self._held * self._left

    def moved(self, past: Past) -> Array:
        """The entries once they have counted the events."""
        steps = zip(*(register.step(past) for register in self.registers), strict=True)
        own = Step(*(self._side_by_side(parts) for parts in steps))
        keep, add = self._lapse.step(self.registers, self._left, own)
        lasts = np.where(self.of_tracks.is_late, self._lasts, self._now)
        places, values = np.append(self._starts, self._places), [lasts, keep * self._held + add]
        return _with_columns(self.entries, len(self.owners), places, np.hstack(values))

    def _side_by_side(self, parts: Sequence[Array | float]) -> Array:
        """One of each register's `Step`, with a column for each number."""
        is_plain = [isinstance(part, float) for part in parts]
        plain = _for_each_number(self.registers, [p if isinstance(p, float) else 0 for p in parts])
        if all(is_plain):
            return plain
        places = np.flatnonzero(_for_each_number(self.registers, is_plain) == 0)
        others = np.hstack([part for part in parts if not isinstance(part, float)])
        return _with_columns(self._held * 0 + plain, len(plain), places, others)


def _for_each_number(registers: Sequence[Register], values: Sequence[float]) -> np.ndarray:
    return np.repeat(values, [len(register.spans) for register in registers]).astype(float)


def _with_columns(table: Array, width: int, places: np.ndarray, columns: Array) -> Array:
    order = np.arange(width)
    order[places] = width + np.arange(len(places))
    return np.hstack([table, columns])[:, order]
