"""The training events, as a signal sees them when it decides whether they support it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.history.memory import Fading
from pyod_context.history.tracks import Track
from pyod_context.history.transitions import Transitions
from pyod_context.model.features import Features
from pyod_context.tables.columns import Category, Datetime, Number
from pyod_context.tables.frames import Name
from pyod_context.tables.values import coarser_step

_NEWCOMERS = 0.2
"""Where newcomers have this share of the later events, actors are short-lived."""

_ON_TIME, _MOSTLY = 0.25, 0.7
"""A log is regular if this second share of its gaps is within the first of the actor's median."""

_MOST_STEPS = 2**16
"""The latest so many are enough to tell whether order matters."""


@dataclass(frozen=True)
class Log:
    """Events in order of time.

    Attributes
    ----------
    cells
        Every column in use, encoded. A category's gap is NaN in `actors` alone.
    actors
        The codes of each actor column. All events as one actor have the name None.
    tracks
        Those of the actors, the first actor's first, and then those of the pairs.
    of_identifiers
        The tracks of the first actor with each ID that never repeats.
    """

    features: Features
    time: Name
    times: pd.Series
    cells: dict[Name, pd.Series]
    actors: dict[Name | None, pd.Series]
    tracks: tuple[Track, ...]
    fading: Fading
    duration: float
    of_identifiers: tuple[Track, ...]

    @property
    def first(self) -> Track:
        return self.tracks[0]

    @property
    def of_actors(self) -> tuple[Track, ...]:
        return self.tracks[: len(self.actors)]

    @property
    def pairs(self) -> tuple[Track, ...]:
        return self.tracks[len(self.actors) :]

    @property
    def is_dated(self) -> bool:
        return isinstance(self.features.schema[self.time], Datetime)

    @cached_property
    def is_later(self) -> np.ndarray:
        """Whether each event is in the second half."""
        return np.arange(len(self.times)) >= len(self.times) // 2

    def track_of(self, actor: Name | None) -> Track:
        return next(track for track in self.tracks if track.actor == actor)

    def partners_of(self, track: Track) -> list[tuple[Track, Name]]:
        """An actor's pairs with other actors, and the other's column in each."""
        pairs = [pair for pair in self.pairs if pair.value in self.actors]
        ends = [(p, {p.actor: p.value, p.value: p.actor}.get(track.actor)) for p in pairs]
        return [(pair, other) for pair, other in ends if other is not None]

    def newcomers(self, track: Track) -> tuple[int, int]:
        """The second half's events whose actor the first half lacks, and all of its events."""
        codes = self.actors[track.actor]
        later = codes[self.is_later].dropna()
        return int((~later.isin(codes[~self.is_later])).sum()), len(later)

    def is_short_lived(self, track: Track) -> bool:
        n_new, n_events = self.newcomers(track)
        return n_new > _NEWCOMERS * n_events

    def by_actor(self, values: pd.Series | pd.DataFrame) -> Any:
        """Grouped by the first actor."""
        return values.groupby(self.actors[self.first.actor])

    def changes(self, name: Name) -> pd.Series:
        """How far a number has moved since the actor's last reading of it."""
        return self.by_actor(self.cells[name].dropna()).diff()

    @cached_property
    def period(self) -> float | None:
        """The typical time between one actor's events, if they keep to it."""
        gaps = self.by_actor(self.times).diff()
        usual = self.by_actor(gaps).transform("median")
        is_regular = ((gaps - usual).abs() < _ON_TIME * usual).mean() >= _MOSTLY
        return float(usual.median()) if is_regular else None

    @property
    def has_beat(self) -> bool:
        """Whether events keep to a period on a real clock. A row number always does."""
        return bool(self.period and (self.is_dated or self.period != 1 or (self.times % 1).any()))

    @cached_property
    def readings(self) -> list[Name]:
        """The numbers that are judged, and that vary."""
        features = self.features
        names = [column.name for column in features.schema.columns if type(column) is Number]
        judged = [n for n in names if n not in features.context and features.weights_of([n]).all()]
        return [
            name
            for name in judged
            if self.cells[name].replace([np.inf, -np.inf], np.nan).nunique() > 1
        ]

    def rounding(self, name: Name) -> float:
        """The step to which a later export might round a reading, if it is finer now."""
        numbers = self.cells[name][np.isfinite(self.cells[name])].to_numpy()
        return coarser_step(numbers, float(np.median(numbers)))

    def values(self, most: int) -> list[Category]:
        """The categories that are judged and are no actors, of at `most` so many codes."""
        features = self.features
        others = [c for c in features.schema.categories if c.name not in self.actors]
        return [c for c in others if c.size <= most and features.weights_of([c.name]).all()]

    def order_gain(self, column: Category, *, by_actor: bool) -> float:
        """The nats that knowing its last two values saves on a later event's value."""
        actors, codes = self.actors[self.first.actor], self.cells[column.name]
        lags = (self.by_actor(codes).shift(lag).fillna(column.size) for lag in (2, 1))
        steps = np.column_stack([actors * by_actor, *lags, codes])[actors.notna()][-_MOST_STEPS:]
        earlier, later = np.array_split(steps.astype(np.int64), 2)
        chances = Transitions(column.size).with_steps(earlier).chances(later)
        return float(np.log(chances[-1] / chances[0]).sum() / max(len(later), 1))
