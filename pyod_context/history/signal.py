"""The base class of all signals, and the helpers with which they word their reasons.

A signal tests an event against the past of its actor. It names the registers that it needs, learns
a baseline, computes a test statistic (the *miss*), and describes what it found. `History` calls it
for each of these. The kinds of signal are in `signals/`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.history.log import Log
from pyod_context.history.registers import Past, Register
from pyod_context.history.tracks import Track
from pyod_context.model.rows import fill_missing
from pyod_context.model.tails import Tail
from pyod_context.tables.columns import Category
from pyod_context.tables.frames import Name
from pyod_context.tables.phrases import TOO_LONG_TO_WRITE, show_duration, show_name
from pyod_context.tables.schema import Schema
from pyod_context.tables.timeline import Timeline
from pyod_context.tables.values import as_text

_MAX_DISTINCT_WINDOW = 5_000
"""The most events searched to count distinct partners, or a scan's reasons take quadratic time."""


class Phrases(NamedTuple):
    """The two halves of each event's reason: what it did, and what was expected.

    `Trace.describe` appends the actor's name to `found`.
    """

    found: Sequence[str]
    expected: Sequence[str]


@dataclass(frozen=True)
class Wording:
    """The data from which a signal words its reasons for some events of a call.

    Attributes
    ----------
    values_of
        Takes a column's name, and returns the values in it of the events to describe.
    rows
        Those events' indices among all events of the call.
    keys, whole
        The keys, (tracks, n), and the past of all events of the call.
    """

    schema: Schema
    timeline: Timeline
    values_of: Callable[[Name], np.ndarray]
    rows: np.ndarray
    keys: np.ndarray
    whole: Past

    def duration(self, length: float) -> str:
        return show_duration(length, self.timeline)

    def cells(self, name: Name) -> list[str]:
        """Return the events' cells in a column, as text."""
        return [as_text(value) or "missing" for value in self.values_of(name)]

    def value(self, name: Name, code: float) -> str:
        """Return the text of the value that has this code in a category."""
        column = self.schema[name]
        assert isinstance(column, Category)
        return column.label_of(int(code))

    def naming(self, preposition: str, name: Name | None) -> list[str]:
        """Return a suffix such as " for card 7" for each event, or "" if `name` is None."""
        if name is None:
            return [""] * len(self.rows)
        return [f" {preposition} {show_name(name)} {text}" for text in self.cells(name)]

    def lately(
        self, track: Track, faded: np.ndarray, spans: np.ndarray, distinct: Track | None = None
    ) -> tuple[list[str], list[str], np.ndarray]:
        """Restate fading counts as plain counts that a reader can check, such as "12" "in 5 min".

        Return each event's count and window as text, and the window's length in spans. The window
        is the shortest of 1, 2, 4 or 8 spans in which this call has three quarters of the fading
        count. If there is none, the events came before the call, and the text is "about N" and
        "lately". With `distinct`, events that share a key on that track count once.
        """
        numbers = [f"about {n:,.0f}" for n in faded]
        windows = ["lately"] * len(faded)
        multiples = np.ones(len(faded))
        is_unresolved = np.ones(len(faded), bool)
        for multiple in (1, 2, 4, 8):
            counts, is_partial = self._count(track, spans * multiple, distinct)
            for row in np.flatnonzero(is_unresolved & (counts >= 0.75 * faded)):
                prefix = "at least " if is_partial[row] else ""
                numbers[row] = f"{prefix}{counts[row]:,}"
                windows[row] = f"in {self.duration(spans[row] * multiple)}"
                multiples[row] = multiple
                is_unresolved[row] = False
            if not is_unresolved.any():
                break
        return numbers, windows, multiples

    def _count(
        self, track: Track, lengths: np.ndarray, distinct: Track | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Count the call's events of each event's key, in a window of `lengths` that ends with it.

        Also return whether each count is only a lower bound, as when the window holds events from
        before the call.
        """
        keys = self.keys[track.number]
        times = self.whole.events.times
        order = np.lexsort([times, keys])
        sorted_times = times[order]
        window_starts = times[self.rows] - lengths
        starts = np.searchsorted(keys[order], keys[self.rows])
        stops = np.argsort(order)[self.rows] + 1
        previous_times = times - self.whole.gap(track)[:, 0]
        is_partial = previous_times[order[starts]] >= window_starts
        for row, since in enumerate(window_starts):
            starts[row] += np.searchsorted(sorted_times[starts[row] : stops[row]], since)
        if distinct is None:
            return stops - starts, is_partial
        # A partner counts at the event whose previous one with that partner is before the window.
        partners = self.keys[distinct.number][order]
        by_partner = np.argsort(partners, kind="stable")
        is_return = partners[by_partner[1:]] == partners[by_partner[:-1]]
        previous = np.full(len(partners), -1)
        previous[by_partner[1:][is_return]] = by_partner[:-1][is_return]
        previous = np.where(partners, previous, len(previous))
        min_starts = stops - _MAX_DISTINCT_WINDOW
        windows = zip(np.maximum(starts, min_starts), stops, strict=True)
        counts = np.array([np.sum(previous[a:b] < a) for a, b in windows], int)
        return counts, is_partial | (starts < min_starts)


def show_figure(number: float, unit: float) -> str:
    """Format a number with enough decimals to show a tenth of `unit`."""
    if abs(number) >= TOO_LONG_TO_WRITE:
        return f"{number:.3g}"
    decimals = int(np.clip(1 - np.floor(np.log10(unit or 1)), 0, 12))
    return f"{number:,.{decimals}f}"


ADDING_SHARE = 0.1
"""The share of normal events to which a signal may add nats. It is small, so that the noise of a
dozen signals does not hide an odd cell."""


@dataclass(frozen=True, kw_only=True)
class Signal:
    """Base class for one test of an event against the past of its actor.

    A signal forecasts k things about an event (one, or one for each of some columns), and `miss`
    measures how far off each forecast is. The fit gives each miss a tail T, which estimates -log
    P(so large a miss) as it does for a cell. The signal then adds

        Σ weight × max(T(miss) - log 10k, 0)

    nats, which is nothing for nine normal events in ten.

    Registers depend only on events, and never on the baseline. So one pass through a log serves
    every fold, and an update can change baselines without touching the entries. Signals are
    immutable: the methods that learn return a changed copy.

    Attributes
    ----------
    track
        The grouping of events that it follows.
    tail
        T, or None before calibration.
    free
        The allowance that is subtracted from T: log 10k.
    """

    kind: ClassVar[str]

    slopes: ClassVar[tuple[float, float]]
    """The bounds on the tail's slope, in nats per unit of the test statistic (the miss). The lower
    keeps a large miss costly even if training holds attacks, and the upper keeps a trivial miss
    trivial."""

    is_lasting: ClassVar[bool] = True
    """Whether successive events have much the same test statistic, as with a fading count."""

    judges_earlier_events: ClassVar[bool] = True
    """Whether a baseline learned from later events can judge earlier ones. If not, calibration
    judges both halves of training by the first half's baseline."""

    track: Track
    tail: Tail | None = None
    free: float = 0.0

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        """Yield the signals of this kind that the log supports, with nothing learned yet."""
        raise NotImplementedError

    @property
    def registers(self) -> tuple[Register, ...]:
        """The registers that it reads. Each must come after those that its update reads."""
        return ()

    def miss(self, past: Past) -> Array:
        """Return the k test statistics, (n, k): how far off each forecast is, or NaN if none."""
        raise NotImplementedError

    def describe(self, past: Past, wording: Wording) -> Phrases:
        """Return, in words, what each event did and what was expected."""
        raise NotImplementedError

    def learned(self, past: Past) -> Self:
        """Return a copy with these events in its baseline. All have a key on its track."""
        return self

    def decayed(self, shares: np.ndarray) -> Self:
        """Return a copy that keeps only these shares, by actor code, of what it has learned."""
        return self

    def with_accepted(self, past: Past) -> Self:
        """Return a copy that takes what these events did as usual for their actors, for good."""
        return self

    def with_excused(self, past: Past) -> Self:
        """Return a copy that takes these events as usual, but only until the signal next learns."""
        return self

    def with_arrivals(self, past: Past, duration: float) -> Self:
        """Return a copy that has noted these events' arrival, and the log's new `duration`.

        Unlike `learned`, this is also called for events that are kept out of the baseline.
        """
        return self

    def served(self) -> Self:
        """Return a copy for export, without the state that only learning needs."""
        return self

    @property
    def name(self) -> str:
        return f"{self.track.name}: {self.kind}"

    @property
    def columns(self) -> tuple[Name, ...]:
        """The columns whose cells it reads, besides its actor's."""
        return ()

    @property
    def weights(self) -> np.ndarray | float:
        """The weight of each test statistic, which comes from `column_weights`."""
        return self.track.weight

    @property
    def overlaps(self) -> str | None:
        """The name of a signal that detects the same thing. This one adds only its excess."""
        return None

    def beyond(self, own: Array, overlapped: Array) -> Array:
        """Return what its `own` nats add to those of the signal that it `overlaps`."""
        return np.maximum(own - overlapped, 0)

    def nats(self, past: Past) -> Array:
        """Return the weighted nats that each test statistic adds, as (n, k)."""
        assert self.tail
        misses = self.miss(past)
        beyond = np.maximum(self.tail(fill_missing(misses)) - self.free, 0)
        return np.where(np.isnan(misses), 0, beyond) * self.weights

    @property
    def tolerances(self) -> np.ndarray:
        """The value above which each test statistic adds nats, as (k,)."""
        assert self.tail
        tails = map(self.tail.component, range(len(self.tail.knots)))
        return np.concatenate([tail.undo(np.array([self.free])) for tail in tails])

    def worst(self, past: Past) -> tuple[np.ndarray, np.ndarray]:
        """Return an index into (n, k) arrays: each event's test statistic with the most nats."""
        return np.arange(len(past.array)), self.nats(past).argmax(axis=1)

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """Return bounds on the slope of a test statistic's tail, given its out-of-sample values."""
        return self.slopes

    def calibrated(self, tail: Tail) -> Self:
        """Return a copy with this tail, and the allowance (`free`) for its k test statistics."""
        return replace(self, tail=tail, free=float(np.log(len(tail.knots) / ADDING_SHARE)))


@dataclass(frozen=True, kw_only=True)
class OfColumn(Signal):
    """Base class for signals that follow one categorical `column`, of this column `weight`."""

    column: Name
    weight: float

    @property
    def name(self) -> str:
        return f"{super().name} of {self.column}"

    @property
    def columns(self) -> tuple[Name, ...]:
        return (self.column,)

    @property
    def weights(self) -> float:
        return self.weight * self.track.weight
