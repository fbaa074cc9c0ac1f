"""Judge each event's past against what is usual for its actor. This records a graph too."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal, NamedTuple

import numpy as np

from pyod_context.arrays import Array, look_up
from pyod_context.scoring.history.memory import COUNTS, EVER, GAP, ODDNESS, Fading
from pyod_context.scoring.history.tracks import Track
from pyod_context.scoring.rows import fill_missing
from pyod_context.scoring.statistics.counts import offsets_of
from pyod_context.state.codec import stored

_MOST_ODDNESS = 5.0
"""In nats. One wild row is not a streak."""

_MARGIN = 0.5
"""A log. Some normal windows pass the usual peak of a count or a gap, but few by 65%."""

_BURST_WEIGHT = 3.0
"""The nats for a count's first e-fold beyond the margin, before its `TailScale.growth`."""

_STREAK_WEIGHT = 1.5
"""After one wild row, an ordinary one stays below the threshold. After a dozen, it does not."""

_SILENCE_WEIGHT, _MOST_SILENCE = 2.0, 6.0
"""Twelve times the actor's longest gap is about to be flagged at 1%. Longer ones are capped, in
nats, since an outage silences every actor and must not bury the rest."""

_ROUTINE_NOVELTY = 2.0
"""In nats. A first time is no signal for an actor who has one in every seven events."""


@stored("tail_scale")
@dataclass(frozen=True)
class TailScale:
    """Scores as nats: a score `unit` higher is about e times rarer among the training rows'.

    Attributes
    ----------
    centre
        The median score.
    odd_from, mean_oddness
        The score from which a row adds to its actors' oddness, and what a normal row adds.
    growth
        A count that is x e-folds beyond the margin gets x (3 + growth * x) nats.
    """

    centre: float
    unit: float
    odd_from: float
    mean_oddness: float
    growth: float = 1.0

    def nats(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centre) / self.unit

    def of_burst(self, beyond: Array) -> Array:
        return beyond * (beyond * self.growth + _BURST_WEIGHT)

    def oddness(self, alone: Array) -> Array:
        return ((alone - self.odd_from) / self.unit).clip(0, _MOST_ODDNESS)


class Signal(NamedTuple):
    kind: Literal["rate", "silence", "streak", "first"]
    track: int


@dataclass(frozen=True)
class Signals:
    """The tracks of actors come first, and those of pairs after them.

    A `past` is (n, columns of an entry * tracks): every track's gap, then every track's count of
    all events, and so on.
    """

    tracks: tuple[Track, ...]
    fading: Fading
    scale: TailScale

    def __call__(self, codes: Array, past: Array) -> Array:
        """The nats of each of `listed`. `codes` are (n, tracks): those of each track's actor."""
        excess = list(map(np.subtract, self.levels(past), self.usual(codes, past)))
        n, width = self.n_actors, len(self.tracks)
        beyond = np.maximum(reduce(np.maximum, excess[COUNTS:]) - _MARGIN, 0)
        bursts = self.scale.of_burst(beyond)
        parts = [
            bursts[:, :n],
            # A pair is blamed only for what its actor's own rate does not show.
            np.maximum(bursts[:, n:width] - bursts[:, self.owners[n:]], 0),
            ((excess[GAP][:, :n] - _MARGIN) * _SILENCE_WEIGHT).clip(0, _MOST_SILENCE),
            np.maximum(excess[ODDNESS][:, :n], 0) * _STREAK_WEIGHT,
            np.maximum(excess[EVER][:, n:width] - _ROUTINE_NOVELTY, 0),
        ]
        return np.hstack(parts) * self._weights

    def scores(self, alone: Array, nats: Array) -> Array:
        return alone + nats.sum(axis=1).astype(np.float64) * self.scale.unit

    def usual(self, codes: Array, past: Array) -> list[Array]:
        """How high each of the `levels` usually gets for the actor.

        The longest span is not judged. It gives the actor's steady rate of late, which is usual
        too: an actor who has grown busy since training is not in a burst for ever.
        """
        places, (*spans, longest) = codes + self._offsets, self.fading.spans
        usual = [look_up(table, places) for table in self._usual]
        steady = fill_missing(self._split(past)[-1])
        floors = (np.log1p(steady * (span / longest)) for span in spans)
        return [*usual[:COUNTS], *map(np.maximum, usual[COUNTS:], floors)]

    def levels(self, past: Array) -> list[Array]:
        """For each column of an entry but the last, a log (n, tracks): 0 where nothing is known.

        They are of: the gap, in shortest spans; the actor's events so far, if this is a pair's
        first; the oddness over what as many normal rows would have; and each count with this event.
        """
        gap, ever, oddness, *counts = self._split(fill_missing(past))
        in_streak = counts[self.fading.spans.index(self.fading.streak_span)]
        is_first = self._split(past)[EVER] == 0
        return [
            np.log1p(gap / self.fading.spans[0]),
            np.where(is_first, np.log1p(ever[:, self.owners]), 0),
            np.log((oddness + 1) / (in_streak * self.scale.mean_oddness + 1)),
            *map(np.log1p, counts[:-1]),
        ]

    @cached_property
    def listed(self) -> list[Signal]:
        actors, pairs = range(self.n_actors), range(self.n_actors, len(self.tracks))
        return [
            *(Signal("rate", track) for track in (*actors, *pairs)),
            *(Signal("silence", track) for track in actors),
            *(Signal("streak", track) for track in actors),
            *(Signal("first", track) for track in pairs),
        ]

    @property
    def names(self) -> list[str]:
        return [f"{self.tracks[track].name}: {kind}" for kind, track in self.listed]

    @cached_property
    def n_actors(self) -> int:
        return sum(track.value is None for track in self.tracks)

    @cached_property
    def owners(self) -> list[int]:
        """For each track, that of its actor."""
        actors = [track.actor for track in self.tracks]
        return [actors.index(actor) for actor in actors]

    def _split(self, past: Array) -> list[Array]:
        n = len(self.tracks)
        return [past[:, n * part : n * (part + 1)] for part in range(self.fading.width)]

    @cached_property
    def _usual(self) -> np.ndarray:
        """(levels, every track's codes end to end)."""
        return np.vstack([track.usual for track in self.tracks]).T.copy()

    @cached_property
    def _offsets(self) -> np.ndarray:
        return offsets_of([len(track.usual) for track in self.tracks])

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.array([self.tracks[track].weight for _, track in self.listed], np.float32)
