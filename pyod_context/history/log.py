"""The training events, with the summaries from which signals decide whether they apply.

`fitting.blank_history` builds a `Log`, and hands it to each signal's `propose` and to
`fit_sessions`. It is not kept after the fit.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyod_context.history.memory import Fading
from pyod_context.history.tracks import Track
from pyod_context.history.transitions import Transitions
from pyod_context.model.features import Features
from pyod_context.tables.columns import UNSEEN, Category, Datetime, Number
from pyod_context.tables.frames import Name
from pyod_context.tables.values import coarser_step

_SHORT_LIVED_SHARE = 0.2
"""The share of the second half's events from new actors above which actors are short-lived."""

_MAX_JITTER = 0.25
"""The relative difference from its actor's median gap below which a gap is on time."""

_MIN_ON_TIME_SHARE = 0.7
"""The least share of gaps that must be on time for a log to count as regular."""

_MAX_STEPS = 2**16
"""The most events, taken from the end, that are used to test whether the order of values
matters."""


@dataclass(frozen=True)
class Log:
    """Training events in time order, and the tracks and spans that were chosen for them.

    Attributes
    ----------
    time, times
        The name of the time column, and each event's time.
    cells
        Every column in use, encoded. A category's missing value has a code here.
    actors
        The codes of each actor column, with NaN where missing. None names the actor that all events
        share if there is no such column.
    tracks
        The actors' tracks, beginning with the first actor's, and then the pairs' tracks.
    of_identifiers
        The tracks that pair the first actor with each column of IDs that seldom repeat.
    shared
        What one signal has found out about the log, for others that need the same.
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
    shared: dict[object, Any] = field(default_factory=dict)

    @property
    def first(self) -> Track:
        """The first actor's track."""
        return self.tracks[0]

    @property
    def of_actors(self) -> tuple[Track, ...]:
        """The tracks of single actors."""
        return self.tracks[: len(self.actors)]

    @property
    def pairs(self) -> tuple[Track, ...]:
        return self.tracks[len(self.actors) :]

    @property
    def is_dated(self) -> bool:
        """Whether times are calendar dates, and not plain numbers."""
        return isinstance(self.features.schema[self.time], Datetime)

    @cached_property
    def is_later(self) -> np.ndarray:
        """Whether each event is in the second half."""
        return np.arange(len(self.times)) >= len(self.times) // 2

    @cached_property
    def first_codes(self) -> np.ndarray:
        """Each event's code of the first actor, or UNSEEN if it has none."""
        return self.actors[self.first.actor].fillna(UNSEEN).to_numpy(int)

    def numbers(self, names: list[Name]) -> np.ndarray:
        """Return the cells of some numeric columns, (n, names), with NaN for any that are wild."""
        cells = np.column_stack([self.cells[name] for name in names])
        return np.where(np.abs(cells) < 1e100, cells, np.nan)

    def slots(self, season: Any) -> np.ndarray:
        """Return each event's slot in a `Season` of the first actor."""
        seconds = self.cells[self.time].to_numpy()
        return season.slots(self.first_codes, seconds, self.times.to_numpy())

    def track_of(self, actor: Name | None) -> Track:
        return next(track for track in self.tracks if track.actor == actor)

    def partners_of(self, track: Track) -> list[tuple[Track, Name]]:
        """Return the tracks that pair this actor with another, each with the other's column."""
        partners = []
        for pair in self.pairs:
            other = {pair.actor: pair.value, pair.value: pair.actor}.get(track.actor)
            if pair.value in self.actors and other is not None:
                partners.append((pair, other))
        return partners

    def newcomers(self, track: Track) -> tuple[int, int]:
        """Count the second half's events whose actor is new, and all that have an actor."""
        codes = self.actors[track.actor]
        later = codes[self.is_later].dropna()
        return int((~later.isin(codes[~self.is_later])).sum()), len(later)

    def is_short_lived(self, track: Track) -> bool:
        """Return whether this track's actors come and go, as sessions do."""
        n_new, n_events = self.newcomers(track)
        return n_new > _SHORT_LIVED_SHARE * n_events

    def by_actor(self, values: pd.Series | pd.DataFrame) -> Any:
        """Group values by the first actor."""
        return values.groupby(self.actors[self.first.actor])

    def changes(self, name: Name) -> pd.Series:
        """Return how far a number has moved since the first actor's last reading of it."""
        return self.by_actor(self.cells[name].dropna()).diff()

    @cached_property
    def period(self) -> float | None:
        """The typical gap between one actor's events, or None if the log is not regular."""
        gaps = self.by_actor(self.times).diff()
        usual = self.by_actor(gaps).transform("median")
        is_regular = ((gaps - usual).abs() < _MAX_JITTER * usual).mean() >= _MIN_ON_TIME_SHARE
        return float(usual.median()) if is_regular else None

    @property
    def has_beat(self) -> bool:
        """Whether events are regular on a real clock. Row numbers, always regular, don't count."""
        return bool(self.period and (self.is_dated or self.period != 1 or (self.times % 1).any()))

    @cached_property
    def readings(self) -> list[Name]:
        """The numeric columns that vary, are not in the context, and have a weight above 0."""
        features = self.features
        names = [column.name for column in features.schema.columns if type(column) is Number]
        judged = [n for n in names if n not in features.context and features.weights_of([n]).all()]
        return [n for n in judged if self.cells[n][np.isfinite(self.cells[n])].nunique() > 1]

    def rounding(self, name: Name) -> float:
        """Return the coarser step to which a later export might round this column."""
        numbers = self.cells[name][np.isfinite(self.cells[name])].to_numpy()
        return coarser_step(numbers, float(np.median(numbers)))

    def values(self, max_codes: int) -> list[Category]:
        """Return the non-actor categories with a weight above 0 and at most `max_codes` codes."""
        features = self.features
        others = [c for c in features.schema.categories if c.name not in self.actors]
        return [c for c in others if c.size <= max_codes and features.weights_of([c.name]).all()]

    def order_gain(self, column: Category, *, by_actor: bool) -> float:
        """Return the mean nats saved in predicting a value by knowing the actor's last two.

        Transitions are learned on the earlier half and tested on the later. With `by_actor`, each
        actor has its own.
        """
        actors = self.actors[self.first.actor]
        codes = self.cells[column.name]
        lags = (self.by_actor(codes).shift(lag).fillna(column.size) for lag in (2, 1))
        steps = np.column_stack([actors * by_actor, *lags, codes])[actors.notna()][-_MAX_STEPS:]
        earlier, later = np.array_split(steps.astype(np.int64), 2)
        chances = Transitions(column.size).with_steps(earlier).chances(later)
        return float(np.log(chances[-1] / chances[0]).sum() / max(len(later), 1))
