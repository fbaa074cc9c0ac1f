"""How time and an event change an entry. Batches and the exported graph both follow this."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from pyod_context.arrays import Array
from pyod_context.scoring.history.registers import Count, Ever, Layout, Past, Register, Step
from pyod_context.scoring.history.scale import TailScale
from pyod_context.scoring.history.tracks import Events
from pyod_context.scoring.rows import fill_missing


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
