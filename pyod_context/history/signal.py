"""What a signal needs to put some events into words, with numbers that are true.

What every signal is: some registers, a baseline, a miss, and words.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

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

_MOST_TO_TELL_APART = 5_000
"""Events in one count of distinct partners. With more, a scan's reasons take quadratic time."""


class Phrases(NamedTuple):
    """For each event: what it did, and what was expected. Its actor is named after the first."""

    found: Sequence[str]
    expected: Sequence[str]


@dataclass(frozen=True)
class Wording:
    """Some `rows` of a call, as a selected `frame`.

    `keys`, (tracks, n), and the `whole` past are those of all its events.
    """

    schema: Schema
    timeline: Timeline
    frame: pd.DataFrame
    rows: np.ndarray
    keys: np.ndarray
    whole: Past

    def duration(self, length: float) -> str:
        return show_duration(length, self.timeline)

    def cells(self, name: Name) -> list[str]:
        return [as_text(value) or "missing" for value in self.frame[name].to_numpy(object)]

    def value(self, name: Name, code: float) -> str:
        column = self.schema[name]
        assert isinstance(column, Category)
        return column.spell(int(code))

    def naming(self, preposition: str, name: Name | None) -> list[str]:
        if name is None:
            return [""] * len(self.frame)
        return [f" {preposition} {show_name(name)} {text}" for text in self.cells(name)]

    def lately(
        self, track: Track, faded: np.ndarray, spans: np.ndarray, distinct: Track | None = None
    ) -> tuple[list[str], list[str], np.ndarray]:
        """Put counts that have faded over some spans as a number, a time, and that time in spans.

        The time is the shortest in which the call has most of that many. Without one, the events
        came before the call, and only the faded count is known. With `distinct`, events that share
        a key on that track count once.
        """
        numbers, times = [f"about {n:,.0f}" for n in faded], ["lately"] * len(faded)
        stretches, is_open = np.ones(len(faded)), np.ones(len(faded), bool)
        for stretch in (1, 2, 4, 8):
            counts, is_partial = self._count(track, spans * stretch, distinct)
            for place in np.flatnonzero(is_open & (counts >= 0.75 * faded)):
                numbers[place] = "at least " * bool(is_partial[place]) + f"{counts[place]:,}"
                times[place] = f"in {self.duration(spans[place] * stretch)}"
                stretches[place], is_open[place] = stretch, False
            if not is_open.any():
                break
        return numbers, times, stretches

    def _count(
        self, track: Track, lengths: np.ndarray, distinct: Track | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The call's events of each one's key in the time up to it; and whether it had others."""
        keys, times = self.keys[track.number], self.whole.events.times
        order, sinces = np.lexsort([times, keys]), times[self.rows] - lengths
        sorted_times, stops = times[order], np.argsort(order)[self.rows] + 1
        starts = np.searchsorted(keys[order], keys[self.rows])
        is_partial = (times - self.whole.gap(track)[:, 0])[order[starts]] >= sinces
        for place, since in enumerate(sinces):
            starts[place] += np.searchsorted(sorted_times[starts[place] : stops[place]], since)
        if distinct is None:
            return stops - starts, is_partial
        others, cut = pd.Series(self.keys[distinct.number][order]), stops - _MOST_TO_TELL_APART
        earlier = pd.Series(others.index).groupby(others).shift(fill_value=-1).to_numpy()
        earlier, windows = (
            np.where(others, earlier, len(earlier)),
            zip(np.maximum(starts, cut), stops, strict=True),
        )
        return np.array([np.sum(earlier[a:b] < a) for a, b in windows], int), is_partial | (
            starts < cut
        )


def show_figure(number: float, unit: float) -> str:
    """To a tenth of a `unit`, or finer."""
    if abs(number) >= TOO_LONG_TO_WRITE:
        return f"{number:.3g}"
    return f"{number:,.{int(np.clip(1 - np.floor(np.log10(unit or 1)), 0, 12))}f}"


ADDING_SHARE = 0.1
"""A signal adds nats to at most this share of normal events, so a dozen hide no odd cell."""


@dataclass(frozen=True, kw_only=True)
class Signal:
    """One forecast of an actor's next event. The fit calibrates its miss, as it does a cell's.

    Registers depend on events alone, and never on the baseline. So one pass through a log serves
    every fold, and an update leaves what is remembered as it is.

    Attributes
    ----------
    track
        Whose events it follows.
    tail, free
        Each of its misses adds what its nats exceed `free` by, so an ordinary event adds nothing.
    """

    kind: ClassVar[str]

    slopes: ClassVar[tuple[float, float]]
    """The least and the most nats for a unit of miss. The least holds even with attacks in
    training, and the most keeps a trivial miss trivial."""

    is_lasting: ClassVar[bool] = True
    """Whether one event's miss is much like the next one's, as that of a fading count is."""

    walks_back: ClassVar[bool] = True
    """Whether a baseline of later events suits earlier ones."""

    track: Track
    tail: Tail | None = None
    free: float = 0.0

    @classmethod
    def propose(cls, log: Log) -> Iterator[Self]:
        """Those that the log supports, with nothing learned yet."""
        raise NotImplementedError

    @property
    def registers(self) -> tuple[Register, ...]:
        """Each comes after those that its step reads."""
        return ()

    def miss(self, past: Past) -> Array:
        """(n, k): how far off each of its k forecasts is. NaN where it has none."""
        raise NotImplementedError

    def describe(self, past: Past, wording: Wording) -> Phrases:
        raise NotImplementedError

    def learned(self, past: Past) -> Self:
        """With these events in its baseline. They all have a key on its track."""
        return self

    def faded(self, shares: np.ndarray) -> Self:
        """With only these shares of what it has learned of each actor, by code."""
        return self

    def accepting(self, past: Past) -> Self:
        """With what these events did as usual for their actors, however seldom they do it."""
        return self

    def excusing(self, past: Past) -> Self:
        """The same, but only until it next learns."""
        return self

    def watched(self, past: Past, duration: float) -> Self:
        """Once these events have come, learned or not, and the log has lasted so long."""
        return self

    def served(self) -> Self:
        """Without what only learning needs."""
        return self

    @property
    def name(self) -> str:
        return f"{self.track.name}: {self.kind}"

    @property
    def columns(self) -> tuple[Name, ...]:
        """The cells that it reads, besides its actor."""
        return ()

    @property
    def weights(self) -> np.ndarray | float:
        """For each miss, from `column_weights`."""
        return self.track.weight

    @property
    def overlaps(self) -> str | None:
        """The name of a signal that sees the same thing. This adds only what that one does not."""
        return None

    def nats(self, past: Past) -> Array:
        """(n, k): what each miss adds."""
        assert self.tail
        misses = self.miss(past)
        beyond = np.maximum(self.tail(fill_missing(misses)) - self.free, 0)
        return np.where(np.isnan(misses), 0, beyond) * self.weights

    @property
    def tolerances(self) -> np.ndarray:
        """(k,): the size from which each miss adds nats."""
        assert self.tail
        tails = map(self.tail.component, range(len(self.tail.knots)))
        return np.concatenate([tail.undo(np.array([self.free])) for tail in tails])

    def worst(self, past: Past) -> tuple[np.ndarray, np.ndarray]:
        """An index of (n, k) arrays that picks the miss that adds most in each row."""
        return np.arange(len(past.array)), self.nats(past).argmax(axis=1)

    def limits(self, misses: np.ndarray) -> tuple[float, float]:
        """The `slopes` for one of its forecasts, given that one's misses out of sample."""
        return self.slopes

    def calibrated(self, tail: Tail) -> Self:
        return replace(self, tail=tail, free=float(np.log(len(tail.knots) / ADDING_SHARE)))


@dataclass(frozen=True, kw_only=True)
class OfColumn(Signal):
    """A signal that follows the values of one category. `weight` is from `column_weights`."""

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
