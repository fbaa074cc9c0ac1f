"""What is remembered under a key, and what an event finds there.

Each register's step has the form s = keep * s + add, where both may depend on the event and on
earlier registers. Two such steps make one of the same form, so a batch needs no loop over events.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, starmap
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pyod_context.arrays import Array, reshape_rows
from pyod_context.scoring.history.scale import TailScale
from pyod_context.scoring.history.tracks import NOBODY, Events, Track
from pyod_context.table.columns import UNSEEN
from pyod_context.table.frames import Name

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
