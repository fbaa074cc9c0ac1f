"""The history classes of earlier releases, which had four fixed signals instead of a list.

The codec decodes old files into these classes. `History.current` then converts such a history to
the current class, with the same scores. No fit creates them.
"""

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
from pyod_context.history.signals.counts import Rate
from pyod_context.history.signals.streak import Oddness
from pyod_context.history.tracks import Track as CurrentTrack
from pyod_context.model.tails import Tail
from pyod_context.storage.codec import stored
from pyod_context.storage.legacy_signals import GoodTuringFirst, LingeringStreak
from pyod_context.storage.legacy_timing import Silence
from pyod_context.tables.frames import Name
from pyod_context.tables.timeline import Timeline

# The columns of an old entry, of an old past, and of `Track.usual`.
_GAP, _EVER, _ODDNESS, _COUNTS = range(4)


@stored("squared_rate")
@dataclass(frozen=True, kw_only=True)
class SquaredRate(Rate):
    """The old event rate signal: an `excess` of 0.5 + x scores x (3 + growth * x) nats, for x > 0.

    It also keeps `Oddness`, a sum of how unusual a key's rows were that fades over `streak_span`,
    as old entries did even for (actor, value) pairs.
    """

    growth: float
    streak_span: float
    value_weight: float = 1.0

    @property
    def registers(self) -> tuple[Register, ...]:
        return Oddness(self.track, self.streak_span), *super().registers

    def beyond(self, own: Array, overlapped: Array) -> Array:
        """Weigh the actor's nats by the pair's `value_weight` too, before they are subtracted."""
        return super().beyond(own, overlapped * self.value_weight)

    def nats(self, past: Past) -> Array:
        beyond = np.maximum(self.excess(past) - 0.5, 0)
        return beyond * (beyond * self.growth + 3) * self.weights


@stored("tail_scale")
@dataclass(frozen=True)
class TailScale(scale.TailScale):
    """The old conversion between row scores and nats, which also holds `SquaredRate.growth`."""

    growth: float = 1.0


@stored("track")
@dataclass(frozen=True)
class Track(CurrentTrack):
    """The old grouping of events, which also holds its signals' usual levels and rows per value."""

    usual: np.ndarray
    value_rows: np.ndarray


@stored("snapshot")
@dataclass(frozen=True)
class Snapshot:
    """The old history state of all keys, and the time when events `resumed` after training."""

    keys: np.ndarray
    entries: np.ndarray
    n_events: int = 0
    resumed: float = np.inf

    def current(self, end: float) -> store.Snapshot:
        """Convert to the current class. The time from training's `end` to `resumed` is skipped.

        It is stored as a pause: a period in which the log has no events.
        """
        pauses = Pauses(end)
        if math.isfinite(self.resumed):
            pauses = Pauses(float(self.resumed), np.array([[end, self.resumed]]))
        return store.Snapshot(
            (store.EntryTable(self.keys, self.entries),), pauses, int(self.n_events)
        )


@stored("habit")
@dataclass(frozen=True)
class Habit:
    """The old per-actor statistics behind the usual levels of one `Track`'s signals."""

    n_events: np.ndarray
    n_once: np.ndarray
    longest_gap: np.ndarray
    peaks: dict[int, Peaks]
    accepted: np.ndarray


@stored("history")
@dataclass(frozen=True)
class History:
    """The old model of event history, in which each grouping of events had fixed signals."""

    timeline: Timeline
    followed: tuple[Name, ...]
    tracks: tuple[Track, ...]
    fading: Fading
    scale: TailScale
    duration: float
    remembered: Snapshot

    def current(self, habits: tuple[Habit, ...] = ()) -> history.History:
        """Convert to the current class. Without `habits`, the result can score but cannot learn."""
        tracks = tuple(CurrentTrack(t.number, t.actor, t.value, t.weight) for t in self.tracks)
        habits = habits or tuple(map(self._empty_habit, self.tracks))
        signals = [
            signal
            for old, track, habit in zip(self.tracks, tracks, habits, strict=True)
            for signal in self._signals(tracks, old, track, habit)
        ]
        scale_without_growth = list(vars(self.scale).values())[:4]
        kinds = ["rate", "silence", "streak", "first"]
        return history.History(
            self.timeline,
            tracks,
            tuple(sorted(signals, key=lambda signal: kinds.index(signal.kind))),
            self.fading,
            scale.TailScale(*scale_without_growth),
            self.duration,
            self.remembered.current(self.fading.end),
            tuple(track.value_rows for track in self.tracks),
        )

    def convert_past(self, past: np.ndarray, current: history.History) -> np.ndarray:
        """Rearrange events' stored `past` values into the layout of the `current` history.

        The old layout had every column of an entry for every track. Its gaps already excluded
        pauses.
        """
        layout = current.layout
        n_tracks = len(self.tracks)
        result = np.zeros((len(past), layout.past_width))
        result[:, :n_tracks] = past[:, :n_tracks]
        for register, columns in layout.in_past.items():
            values = past[:, np.r_[layout.in_entry[register]] * n_tracks + register.track.number]
            result[:, columns] = values if isinstance(register, Ever) else np.nan_to_num(values)
        return result

    def _signals(
        self, tracks: tuple[CurrentTrack, ...], old: Track, track: CurrentTrack, habit: Habit
    ) -> list[Signal]:
        """Return a track's signals: rate and first for a pair, or else rate, silence and streak."""
        spans, span = self.fading.spans, self.fading.streak_span

        def levels(*columns: int) -> dict[str, Any]:
            return {
                "track": track,
                "usual": old.usual[:, columns],
                "accepted": habit.accepted[:, columns],
            }

        counts = range(_COUNTS, _COUNTS + len(spans) - 1)
        peaks = tuple(habit.peaks[column] for column in counts)
        rate = SquaredRate(
            **levels(*counts), peaks=peaks, spans=spans, growth=self.scale.growth, streak_span=span
        )
        if track.value is not None:
            owner = next(other for other in tracks if other.actor == track.actor)
            first = GoodTuringFirst(
                **levels(_EVER), owner=owner, n_events=habit.n_events, tally=habit.n_once
            )
            rate = replace(rate, value_weight=track.weight / (owner.weight or 1))
            return [rate, replace(first, tail=_tail({0: 1}), free=2.0, routine=0.0)]
        silence = Silence(
            **levels(_GAP),
            unit=spans[0],
            duration=self.duration,
            n_events=habit.n_events,
            longest=habit.longest_gap,
        )
        streak = LingeringStreak(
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

    def _empty_habit(self, track: Track) -> Habit:
        """Return a placeholder for a track whose statistics were not kept."""
        no_events = np.zeros(1, np.int64)
        peaks = dict.fromkeys(range(track.usual.shape[1]), Peaks(1.0))
        return Habit(no_events, no_events, np.zeros(1), peaks, 0 * track.usual[:1])


def _tail(slopes: dict[float, float]) -> Tail:
    """Return a piecewise linear map to nats, given the slope that starts at each knot."""
    return Tail(np.array([[*slopes]], float), np.array([[*slopes.values()]], float))
