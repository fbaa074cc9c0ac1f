"""What a signal needs to put some events into words, with numbers that are true."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyod_context.scoring.history.registers import Past
from pyod_context.scoring.history.tracks import Track
from pyod_context.table.columns import Category
from pyod_context.table.frames import Name
from pyod_context.table.phrases import TOO_LONG_TO_WRITE, show_duration, show_name
from pyod_context.table.schema import Schema
from pyod_context.table.time import Timeline
from pyod_context.table.values import as_text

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
