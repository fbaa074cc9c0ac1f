"""The mutable state of history: count events into their keys' entries, and report their past.

`History` passes batches to `Memory.observe`, and a stream passes single records to
`Memory.count_one`. Both find the events' entries in a `Pool`, and have an `Engine` update them.

A *track* groups events by an actor, or by an actor and a value. Each group has a key, and its
*entry* is the few running numbers that are remembered of it.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from pyod_context.history.engine import engine_for, step_input
from pyod_context.history.gaps import Pauses
from pyod_context.history.registers import Layout, Past
from pyod_context.history.store import LAST_TIME, NO_ENTRY, Pool, Snapshot
from pyod_context.history.tracks import ALL_BITS
from pyod_context.storage.codec import stored

_EVENTS_BETWEEN_TRIMS = 2**18
"""The number of events between trims of the entry tables to their size limits. A trim copies every
entry, which at this interval costs under a microsecond per event. The interval is a count of
events, so that the batch size does not affect which keys are dropped."""


@stored("fading")
@dataclass(frozen=True)
class Fading:
    """The time constants of a log, in the units of its time column.

    Attributes
    ----------
    spans
        The spans over which counts fade, in rising order.
    streak_span
        The span in which a typical actor has about sixteen events.
    end
        The time at which training ended.
    patience
        How late an event can be. One that is dated further before its key's latest time shows that
        the latest time was a mistake.
    longest_lull
        The longest gap in the log that is not a pause. It is infinite without an actor column.
    usual_lull
        The longest ordinary gap in the log, or 0 if unknown. An event that follows a shorter gap is
        never taken for misdated.
    late_by_arrival
        Whether late events are counted among themselves in their order of arrival, whichever way
        their times run. Earlier releases counted them by their times.
    """

    spans: tuple[float, ...]
    streak_span: float
    end: float
    patience: float
    longest_lull: float = math.inf
    usual_lull: float = 0.0
    late_by_arrival: bool = False


@dataclass(frozen=True)
class BoundEvent:
    """An `Engine` that is bound to the arrays of one event.

    `Memory.count_one` fills in `times`, as `registers.advance` takes them, and the `offsets` of the
    event's entries. It then calls `run`, which fills in `results`.
    """

    times: np.ndarray
    offsets: np.ndarray
    results: np.ndarray
    run: Callable[[Pool], None]


class Memory:
    """The entries of all keys: a snapshot, which is never changed, and the changes since.

    An event is *late* if it is dated before its key's latest event. It has no past, since the entry
    already holds later events. But late events are also counted in a *late lane*, a second entry
    under the key's bitwise inverse, and they see the counts there. So a burst still shows if it is
    delayed, or comes newest first. `n_late` counts the late events on the first track.

    With `compiles` false, batches are counted without machine code.
    """

    _pauses: Pauses

    def __init__(
        self, layout: Layout, fading: Fading, snapshot: Snapshot, *, compiles: bool = True
    ) -> None:
        self._layout = layout
        self._fading = fading
        self.compiles = compiles
        self.n_late = 0
        self._start_from(snapshot)

    @property
    def latest(self) -> float:
        """The time of the latest event counted."""
        return self._pauses.latest

    def fork(self) -> "Memory":
        """Return a scratch memory that starts from this one and never changes it.

        The fork reads this memory's entries, so it is valid only until this one counts an event.
        """
        fork = copy(self)
        fork._pool = Pool(self._pool, self._layout.entry_widths)
        fork._n_events = 0
        return fork

    @property
    def room(self) -> int:
        """The most events that the next `observe` may take, which is the number until a trim."""
        return _EVENTS_BETWEEN_TRIMS - self._n_events % _EVENTS_BETWEEN_TRIMS

    def observe(self, keys: np.ndarray, past: Past) -> Past:
        """Count the events of a blank `past`, which are in order of time, and return their past.

        `keys` is (tracks, n).
        """
        layout, fading, pool = self._layout, self._fading, self._pool
        times = past.events.times
        n_tracks = len(layout.tracks)
        offsets = np.full((len(times), 2 * n_tracks), NO_ENTRY, np.int64)
        for track, width in enumerate(layout.entry_widths):
            offsets[:, track] = found = pool.offsets_of(width, keys[track])
            lead = pool.numbers[found + LAST_TIME] - times
            is_late = (lead > 0) & (lead <= fading.patience)
            if is_late.any():
                offsets[is_late, n_tracks + track] = pool.offsets_of(width, ~keys[track, is_late])
        self.n_late += int(np.count_nonzero(offsets[:, n_tracks]))

        results = np.empty((len(times), layout.past_width))
        engine = engine_for(layout, self.compiles)
        engine.bind([step_input(past, fading.patience)], offsets, results)(pool)
        results = np.asfortranarray(results)  # Signals read whole columns.
        self._pauses = self._pauses.after(times, fading.end, fading.longest_lull)
        previous_times = times[:, None] - results[:, :n_tracks]
        results[:, n_tracks : 2 * n_tracks] = self._pauses.between(previous_times, times[:, None])
        self._tally_and_trim(len(times))
        return replace(past, array=results)

    def latest_time_of(self, key: int) -> float:
        """Return the latest time of a key on the first track, or NaN if the key is unknown."""
        return self._pool.recall_one(self._layout.entry_widths[0], key).item(LAST_TIME)

    def count_one(self, keys: list[int], time: float, event: BoundEvent) -> np.ndarray:
        """Count one event, with a key for each track, and return the engine's results.

        This is `observe` on Python numbers. An event whose time is NaN is not counted.
        """
        fading, pool = self._fading, self._pool
        widths = self._layout.entry_widths
        late_offsets = [NO_ENTRY] * len(keys)
        has_time = not math.isnan(time)
        offsets = [*map(pool.offset_of, widths, keys)] if has_time else [NO_ENTRY] * len(keys)
        last_times = [*map(pool.numbers.item, offsets)]
        if has_time:
            self._pauses = self._pauses.after_one(time, fading.end, fading.longest_lull)
        for track, last in enumerate(last_times):
            if 0 < last - time <= fading.patience:
                late_offsets[track] = pool.offset_of(widths[track], keys[track] ^ ALL_BITS)
                self.n_late += track == 0
        event.offsets[:] = offsets + late_offsets
        event.times[:] = time, *self._pauses.since(last_times, time)
        event.run(pool)
        if has_time:
            self._tally_and_trim(1)
        return event.results.copy()

    def snapshot(self) -> Snapshot:
        return Snapshot(self._pool.tables(), self._pauses, self._n_events)

    def settled(self) -> Snapshot:
        """Return a trimmed snapshot with its count of events reset, to be the end of training."""
        return replace(self.snapshot().trimmed(), n_events=0)

    def _start_from(self, snapshot: Snapshot) -> None:
        self._pool = Pool(snapshot, self._layout.entry_widths)
        self._pauses = snapshot.pauses
        self._n_events = snapshot.n_events

    def _tally_and_trim(self, n_events: int) -> None:
        """Add to the count of events, and trim the tables when that is due."""
        self._n_events += n_events
        if not self._n_events % _EVENTS_BETWEEN_TRIMS:
            self._start_from(self.snapshot().trimmed())
