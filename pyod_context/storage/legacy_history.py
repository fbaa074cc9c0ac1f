"""Histories from before signals were a list. Each becomes today's, with the same scores."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyod_context.export.arrays import Array
from pyod_context.history import history, store
from pyod_context.history import registers as scale
from pyod_context.history.baselines import Peaks
from pyod_context.history.gaps import Pauses
from pyod_context.history.memory import Fading
from pyod_context.history.registers import Ever, Past, Register
from pyod_context.history.signal import Signal
from pyod_context.history.signals.counts import Oddness, Rate, Streak
from pyod_context.history.signals.timing import Silence
from pyod_context.history.signals.values import First
from pyod_context.history.tracks import Track as CurrentTrack
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Name
from pyod_context.tables.timeline import Timeline

_GAP, _EVER, _ODDNESS, _COUNTS = range(4)
"""The columns of an entry, of a past, and of the usual levels."""


@stored("squared_rate")
@dataclass(frozen=True, kw_only=True)
class SquaredRate(Rate):
    """An excess that is x beyond 0.5 gets x (3 + growth * x) nats. Pairs kept their oddness too."""

    growth: float
    streak_span: float

    @property
    def registers(self) -> tuple[Register, ...]:
        return Oddness(self.track, self.streak_span), *super().registers

    def nats(self, past: Past) -> Array:
        beyond = np.maximum(self.excess(past) - 0.5, 0)
        return beyond * (beyond * self.growth + 3) * self.weights


@stored("tail_scale")
@dataclass(frozen=True)
class TailScale(scale.TailScale):
    growth: float = 1.0


@stored("track")
@dataclass(frozen=True)
class Track(CurrentTrack):
    usual: np.ndarray
    value_rows: np.ndarray


@stored("snapshot")
@dataclass(frozen=True)
class Snapshot:
    keys: np.ndarray
    entries: np.ndarray
    n_events: int = 0
    resumed: float = np.inf

    def current(self, end: float) -> store.Snapshot:
        pauses = Pauses(end)
        if math.isfinite(self.resumed):
            pauses = Pauses(float(self.resumed), np.array([[end, self.resumed]]))
        return store.Snapshot(
            (store.EntryTable(self.keys, self.entries),), pauses, int(self.n_events)
        )


@stored("habit")
@dataclass(frozen=True)
class Habit:
    """What the usual levels of one track were drawn from."""

    n_events: np.ndarray
    n_once: np.ndarray
    longest_gap: np.ndarray
    peaks: dict[int, Peaks]
    accepted: np.ndarray


@stored("history")
@dataclass(frozen=True)
class History:
    timeline: Timeline
    followed: tuple[Name, ...]
    tracks: tuple[Track, ...]
    fading: Fading
    scale: TailScale
    duration: float
    remembered: Snapshot

    def current(self, habits: tuple[Habit, ...] = ()) -> history.History:
        """Without its `habits` it scores, but cannot learn."""
        own = tuple(CurrentTrack(t.number, t.actor, t.value, t.weight) for t in self.tracks)
        habits = habits or tuple(map(self._no_habit, self.tracks))
        found = [
            s
            for parts in zip(self.tracks, own, habits, strict=True)
            for s in self._signals(own, *parts)
        ]
        kinds = ["rate", "silence", "streak", "first"]
        return history.History(
            self.timeline,
            own,
            tuple(sorted(found, key=lambda signal: kinds.index(signal.kind))),
            self.fading,
            scale.TailScale(*[*vars(self.scale).values()][:4]),
            self.duration,
            self.remembered.current(self.fading.end),
            tuple(track.value_rows for track in self.tracks),
        )

    def relaid(self, past: np.ndarray, current: history.History) -> np.ndarray:
        """Each column of an entry was there for every track. Gaps left out their pauses."""
        layout, n = current.layout, len(self.tracks)
        result = np.zeros((len(past), layout.past_width))
        result[:, :n] = past[:, :n]
        for register, columns in layout.in_past.items():
            own = past[:, np.r_[layout.in_entry[register]] * n + register.track.number]
            result[:, columns] = own if isinstance(register, Ever) else np.nan_to_num(own)
        return result

    def _signals(
        self, every: tuple[CurrentTrack, ...], old: Track, track: CurrentTrack, habit: Habit
    ) -> list[Signal]:
        spans, span = self.fading.spans, self.fading.streak_span

        def levels(*places: int) -> dict[str, Any]:
            return {
                "track": track,
                "usual": old.usual[:, places],
                "accepted": habit.accepted[:, places],
            }

        counts = range(_COUNTS, _COUNTS + len(spans) - 1)
        peaks = tuple(habit.peaks[place] for place in counts)
        rate = SquaredRate(
            **levels(*counts), peaks=peaks, spans=spans, growth=self.scale.growth, streak_span=span
        )
        if track.value is not None:
            owner = next(other for other in every if other.actor == track.actor)
            first = First(
                **levels(_EVER), owner=owner, n_events=habit.n_events, n_once=habit.n_once
            )
            return [rate, replace(first, tail=_tail({0: 1}), free=2.0, routine=0.0)]
        silence = Silence(
            **levels(_GAP),
            unit=spans[0],
            duration=self.duration,
            n_events=habit.n_events,
            longest=habit.longest_gap,
        )
        streak = Streak(
            **levels(_ODDNESS),
            peaks=(habit.peaks[_ODDNESS],),
            spans=spans,
            span=span,
            least_cap=math.inf,
        )
        return [
            rate,
            replace(silence, tail=_tail({0: 2, 3.5: 0}), free=1.0),
            replace(streak, tail=_tail({0: 1.5}), free=0.0),
        ]

    def _no_habit(self, track: Track) -> Habit:
        none, peaks = np.zeros(1, np.int64), dict.fromkeys(range(track.usual.shape[1]), Peaks(1.0))
        return Habit(none, none, np.zeros(1), peaks, 0 * track.usual[:1])


def _tail(slopes: dict[float, float]) -> Tail:
    return Tail(np.array([[*slopes]], float), np.array([[*slopes.values()]], float))
