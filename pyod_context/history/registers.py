"""Registers, which are the numbers remembered under a key, and the rule that updates them.

A key's *entry* holds the time of its latest event and its registers. When an event arrives, the
registers fade over the elapsed time, which gives the event's `Past` for the signals to read. Each
register then takes a step of the form s = keep * s + add, where both terms may depend on the event
and on its past.

`Lapse` holds the rule for elapsed time and for *late* events, which are dated before their key's
latest one. `advance` is the whole rule for one event, which `engine.py` and the exported graph run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array, reshape_rows
from pyod_context.history.tracks import NOBODY, Events, Track
from pyod_context.model.rows import fill_missing
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN
from pyod_context.tables.frames import Name

_MAX_ODDNESS = 5.0
"""The most nats that one row adds to its actor's oddness, so that one wild row makes no streak."""


@stored("score_scale")
@dataclass(frozen=True)
class TailScale:
    """The conversion between row scores and the nats that signals add to them.

    Attributes
    ----------
    centre
        The median row score in training.
    unit
        The size of one nat: a score that is higher by this much is about e times rarer.
    odd_from
        The score above which a row has any `oddness`.
    mean_oddness
        The mean oddness of a training row.
    """

    centre: float
    unit: float
    odd_from: float
    mean_oddness: float

    def nats(self, scores: np.ndarray) -> np.ndarray:
        """Return how many nats each score is above the median."""
        return (scores - self.centre) / self.unit

    def oddness(self, row_scores: Array) -> Array:
        """Return each row score's nats above `odd_from`, from 0 to 5. `Streak` sums these."""
        return ((row_scores - self.odd_from) / self.unit).clip(0, _MAX_ODDNESS)


_TINY = 1e-200
"""The stand-in for a cell of 0 in a register, where 0 itself means that there is no cell."""

_MAX_CELL = 1e150
"""The magnitude to which cells in a register are clipped. Its square is still finite."""


class Step(NamedTuple):
    """One event's update of a register: s = keep * s + add.

    Each term is a float, or an array of shape (n, the register's width). Neither may hold NaN.
    """

    keep: Array | float
    add: Array | float


@dataclass(frozen=True)
class Register:
    """Base class for a few numbers that are kept under each key of a `track`, starting at 0.

    An instance only describes the numbers, whose values are in the entries. Equal registers are
    stored once, so signals can share them.
    """

    in_order: ClassVar[bool] = True
    """Whether updates need events in time order. If so, a late event changes nothing."""

    track: Track

    @property
    def spans(self) -> tuple[float, ...]:
        """The span of each number, which fades by exp(-time / span) between events."""
        return (math.inf,)

    def step(self, past: "Past") -> Step:
        """Return how each event updates the register."""
        raise NotImplementedError


@dataclass(frozen=True)
class Ever(Register):
    """The number of events that the key has had, without fading. Every track has one.

    An event finds NaN here if it has no past: it is late, or lacks a key or a time.
    """

    in_order: ClassVar[bool] = False

    def step(self, past: "Past") -> Step:
        return Step(1.0, 1.0)


@dataclass(frozen=True)
class Count(Register):
    """A fading count of events for each span in `over`.

    A late event finds the count of its key's other late events.
    """

    in_order: ClassVar[bool] = False

    over: tuple[float, ...]

    @property
    def spans(self) -> tuple[float, ...]:
        return self.over

    def step(self, past: "Past") -> Step:
        return Step(1.0, 1.0)


@dataclass(frozen=True)
class OfCells(Register):
    """Base class for registers with one number for each column in `names`."""

    names: tuple[Name, ...]

    @property
    def spans(self) -> tuple[float, ...]:
        return (math.inf,) * len(self.names)

    def held(self, past: "Past") -> Array:
        """Return the event's own cells as registers store them: 0 if missing, and `_TINY` for 0."""
        cells = past.cells(*self.names)
        is_missing = np.isnan(cells)
        stored_cells = np.where(cells == 0, _TINY, cells.clip(-_MAX_CELL, _MAX_CELL))
        return np.where(is_missing, 0, stored_cells)


@dataclass(frozen=True)
class Lag(OfCells):
    """The cells of `lag` events ago, or 0 for none. Every shorter lag must be listed before it."""

    lag: int = 1

    def step(self, past: "Past") -> Step:
        return Step(0.0, past[replace(self, lag=self.lag - 1)] if self.lag > 1 else self.held(past))


@dataclass(frozen=True)
class Repeats(OfCells):
    """The number of consecutive events that repeated the previous cell. It needs the `Lag`."""

    def step(self, past: "Past") -> Step:
        cells = self.held(past)
        is_same = (cells == past[Lag(self.track, self.names)]) & (cells != 0)
        repeated = is_same.astype(np.float64)
        return Step(repeated, repeated)


@dataclass(frozen=True)
class Layout:
    """The columns that each register takes up in an entry and in a past.

    An entry is the key's latest time, followed by its track's registers. A past is each track's gap
    (the time since the key's last event), then the paused part of each gap, then all registers.

    Attributes
    ----------
    followed, read
        The names of the columns of `Events.ids` and of `Events.cells`. None names the actor that
        all events share.
    late_by_arrival
        See `Fading`.
    """

    tracks: tuple[Track, ...]
    registers: tuple[Register, ...]
    followed: tuple[Name | None, ...]
    read: tuple[Name | None, ...]
    late_by_arrival: bool

    @cached_property
    def in_past(self) -> dict[Register, slice]:
        """Each register's columns in a past."""
        return _end_to_end(self.registers, 2 * len(self.tracks))

    @cached_property
    def in_entry(self) -> dict[Register, slice]:
        """Each register's columns in its track's entry."""
        columns = dict[Register, slice]()
        for track in self.tracks:
            columns |= _end_to_end(tuple(r for r in self.registers if r.track == track), 1)
        return columns

    @cached_property
    def entry_widths(self) -> list[int]:
        return [1 + sum(len(r.spans) for r in self.registers if r.track == t) for t in self.tracks]

    @cached_property
    def places(self) -> list[tuple[int, int]]:
        """For each track, the columns of `Events.ids` that have its actor and its value."""
        index = self.followed.index
        return [(index(track.actor), index(track.value)) for track in self.tracks]

    @cached_property
    def past_width(self) -> int:
        return sum(self.entry_widths) + len(self.tracks)


@dataclass(frozen=True)
class Past:
    """Some events, and what each found in its entries. This is all that a signal reads.

    `array` has a row for each event, arranged by `layout`. During export, the arrays are tensors of
    a graph.
    """

    layout: Layout
    scale: TailScale
    events: Events
    array: Array

    def __getitem__(self, register: Register) -> Array:
        """Return a register's values, (n, width), as each event finds them, after fading."""
        return self.array[:, self.layout.in_past[register]]

    def gap(self, track: Track) -> Array:
        """Return the time since the key's last event, (n, 1). It is NaN for a first or late one."""
        return self.array[:, track.number : track.number + 1]

    def paused(self, track: Track) -> Array:
        """Return how much of each gap was a pause in the whole log, as (n, 1)."""
        column = len(self.layout.tracks) + track.number
        return self.array[:, column : column + 1]

    def cells(self, *names: Name | None) -> Array:
        """Return the events' encoded cells in these columns, as (n, names)."""
        return self.events.cells[:, [self.layout.read.index(name) for name in names]]

    def codes(self, name: Name | None, size: float = math.inf) -> Array:
        """Return a category's codes, (n,), with UNSEEN for any beyond a table of this `size`."""
        codes = self.events.cells[:, self.layout.read.index(name)]
        return np.where(codes < size, codes, UNSEEN).astype(np.int64)

    @property
    def oddness(self) -> Array:
        """The `TailScale.oddness` of each row score, less what `Streak` ignores, as (n, 1)."""
        return reshape_rows(self.scale.oddness(self.events.row_scores - self.events.lift), 1)

    def on(self, track: Track) -> Self:
        """Return only the events that have a time, and a key on this track."""
        ids = self.events.ids[:, self.layout.places[track.number]]
        has_key = (ids != NOBODY).all(axis=1) & ~np.isnan(self.events.times)
        return self if has_key.all() else self.take(has_key)

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(self, events=self.events.take(rows), array=self.array[rows])


def _end_to_end(registers: tuple[Register, ...], start: int) -> dict[Register, slice]:
    """Give the registers consecutive slices of columns, beginning at `start`."""
    columns = {}
    for register in registers:
        stop = start + len(register.spans)
        columns[register] = slice(start, stop)
        start = stop
    return columns


class Lapse(NamedTuple):
    """The time between a key's latest event and a new one, and its effect on registers.

    Each field has a column for each key, or for each number of a register.

    Attributes
    ----------
    length
        The absolute difference in time. It is 0 for a key's first event.
    is_late
        Whether the new event is the earlier of the two.
    is_mistaken
        Whether it is so much earlier that the key's latest time must have been a mistake, such as
        the year 9999. The event is then not late, and every register but `Ever` starts afresh.
    """

    length: Array
    is_late: Array
    is_mistaken: Array

    @classmethod
    def of(cls, elapsed: Array, patience: float) -> Self:
        """Classify signed differences in time. One below -`patience` shows a mistake."""
        elapsed = fill_missing(elapsed)
        is_mistaken = elapsed < -patience
        return cls(np.abs(elapsed), (elapsed < 0) & ~is_mistaken, is_mistaken)

    def gaps(self, elapsed: Array) -> Array:
        """Return `elapsed`, with NaN where the new event is the earlier one."""
        return np.where(self.is_late | self.is_mistaken, np.nan, elapsed)

    def left(self, registers: Sequence[Register]) -> Array:
        """Return the decay factor of each of the registers' numbers over this lapse."""
        spans = np.concatenate([register.spans for register in registers])
        is_ever = _for_each_number(registers, [isinstance(r, Ever) for r in registers])
        return np.where(self.is_mistaken, is_ever, np.exp(self.length * (-1 / spans)))

    def step(self, registers: Sequence[Register], decay: Array, event_step: Step) -> Step:
        """Combine the decay over the elapsed time and the event's own update into one `Step`.

        A late event does not fade the entry. It adds its own term, decayed to the entry's time, and
        only to registers that are not `in_order`.
        """
        counts_late = _for_each_number(registers, [not r.in_order for r in registers])
        return Step(
            np.where(self.is_late, 1.0, decay * event_step.keep),
            np.where(self.is_late, decay * counts_late, 1.0) * event_step.add,
        )


def advance(
    layout: Layout, scale: TailScale, patience: Any, events: Events, times: Array, entries: Array
) -> tuple[Past, Array]:
    """Return the past and the updated entries of events that share no key.

    Parameters
    ----------
    patience
        `Fading.patience`, as a number or as (n, 1).
    times : (n, 1 + tracks)
        The event's time, and how much of each track's gap was a pause.
    entries
        Every track's entry, side by side, and then those of the late lanes, in which late events
        are counted apart. A track on which the event has no key has all NaN.
    """
    width = sum(layout.entry_widths)
    now = times[:, :1]
    counts = [register for register in layout.registers if isinstance(register, Count)]
    main = _Entries(layout, layout.registers, entries[:, :width], now, patience)
    lane = _Entries(
        layout, counts, entries[:, width : 2 * width], now, patience, layout.late_by_arrival
    )
    paused = times[:, 1 : 1 + len(layout.tracks)]

    def past_with(registers: Array) -> Past:
        return Past(layout, scale, events, np.hstack([main.gaps, paused, registers]))

    is_ever = _for_each_number(main.registers, [isinstance(r, Ever) for r in main.registers])
    found = np.where(main.has_no_past, np.where(is_ever, np.nan, 0), main.decayed)
    past = past_with(found)
    is_late = main.of_tracks.is_late
    # A late event finds nothing in the main entry, so it gets the counts of its late lane.
    among_late = np.where(is_late[:, lane.tracks] & ~lane.has_no_past, lane.decayed, 0)
    is_count = _for_each_number(main.registers, [r in counts for r in main.registers])
    count_columns = np.flatnonzero(is_count)
    found = _with_columns(found, len(is_ever), count_columns, found[:, count_columns] + among_late)
    moved = [main.moved(past), np.where(is_late[:, lane.owners], lane.moved(past), lane.entries)]
    return past_with(found), np.hstack(moved)


class _Entries:
    """One entry of each track, side by side, with some of their registers faded to `now`.

    With `by_arrival`, an event that is dated before its key's last is taken to be as long after it.

    Attributes
    ----------
    owners, tracks
        The track's number for each column of `entries`, and for each number of the `registers`.
    of_tracks, gaps
        The lapse and the gap on each track.
    decayed, has_no_past
        For each number of the registers: its value at `now`, and whether the event may not see it
        because it is late or has no key.
    """

    def __init__(
        self,
        layout: Layout,
        registers: Sequence[Register],
        entries: Array,
        now: Array,
        patience: float,
        by_arrival: bool = False,
    ) -> None:
        self.registers, self.entries, self._now = registers, entries, now
        self.owners = np.arange(len(layout.tracks)).repeat(layout.entry_widths)
        self._starts = np.cumsum([0, *layout.entry_widths[:-1]])
        self._columns = np.concatenate(
            [self._starts[r.track.number] + np.r_[layout.in_entry[r]] for r in registers]
        )
        self.tracks = self.owners[self._columns]
        self._last_times = entries[:, self._starts]
        elapsed = np.abs(now - self._last_times) if by_arrival else now - self._last_times
        self.of_tracks = Lapse.of(elapsed, patience)
        self.gaps = self.of_tracks.gaps(elapsed)
        self._lapse = Lapse(*(part[:, self.tracks] for part in self.of_tracks))
        self._decay = self._lapse.left(registers)
        values = entries[:, self._columns]
        self._values = fill_missing(values)
        self.has_no_past = np.isnan(values) | self._lapse.is_late
        self.decayed = self._values * self._decay

    def moved(self, past: Past) -> Array:
        """Return the entries after they have counted the events."""
        steps = zip(*(register.step(past) for register in self.registers), strict=True)
        event_step = Step(*(self._side_by_side(parts) for parts in steps))
        keep, add = self._lapse.step(self.registers, self._decay, event_step)
        last_times = np.where(self.of_tracks.is_late, self._last_times, self._now)
        columns = np.append(self._starts, self._columns)
        values = [last_times, keep * self._values + add]
        return _with_columns(self.entries, len(self.owners), columns, np.hstack(values))

    def _side_by_side(self, parts: Sequence[Array | float]) -> Array:
        """Join the registers' `keep` or `add` terms into an array with a column for each number."""
        is_scalar = [isinstance(part, float) for part in parts]
        constants = [part if isinstance(part, float) else 0 for part in parts]
        scalars = _for_each_number(self.registers, constants)
        if all(is_scalar):
            return scalars
        columns = np.flatnonzero(_for_each_number(self.registers, is_scalar) == 0)
        arrays = np.hstack([part for part in parts if not isinstance(part, float)])
        return _with_columns(self._values * 0 + scalars, len(scalars), columns, arrays)


def _for_each_number(registers: Sequence[Register], values: Sequence[float]) -> np.ndarray:
    """Repeat each register's value once for each of its numbers."""
    return np.repeat(values, [len(register.spans) for register in registers]).astype(float)


def _with_columns(table: Array, width: int, indices: np.ndarray, columns: Array) -> Array:
    """Return a copy of `table` with `columns` at `indices`, by operations that a graph has."""
    order = np.arange(width)
    order[indices] = width + np.arange(len(indices))
    return np.hstack([table, columns])[:, order]
