"""The mutable state of history: count events into their keys' entries, and report their past.

`History` passes batches to `Memory.observe`, and a stream passes single records to `Memory.count`.
Both have an `Engine` find the events' entries in a `Pool` and update them.
"""

import math
from copy import copy
from ctypes import addressof, pointer
from dataclasses import dataclass, replace

import numpy as np

from pyod_context.history.engine import KeyedTrack, Run, State, engine_for, step_inputs
from pyod_context.history.gaps import Clock, Pauses
from pyod_context.history.registers import Layout, Past, TailScale
from pyod_context.history.store import Pool, Snapshot, SortedKeys
from pyod_context.history.tracks import Events
from pyod_context.storage.codec import stored

_EVENTS_BETWEEN_TRIMS = 2**18
"""The number of events between trims of the entry tables to their size limits. A trim copies every
entry, which at this interval costs under a microsecond per event. The interval is a count of
events, so that the batch size does not affect which keys are dropped."""

_MIN_RESERVED_EVENTS = 2**8
"""The fewest events for which room is reserved at once, so that single records seldom need to."""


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


class Memory:
    """The entries of all keys: a snapshot, which is never changed, and the changes since.

    An event is *late* if it is dated before its key's latest event. It has no past, since the entry
    already holds later events. But late events are also counted in a *late lane*, a second entry
    under the key's bitwise inverse, and they see the counts there. So a burst still shows if it is
    delayed, or comes newest first.

    With `compiles` false, batches are counted without machine code.
    """

    def __init__(
        self, layout: Layout, fading: Fading, snapshot: Snapshot, *, compiles: bool = True
    ) -> None:
        self._layout = layout
        self._fading = fading
        self.compiles = compiles
        self._start_from(snapshot, n_late=0)

    @property
    def latest(self) -> float:
        """The time of the latest event counted."""
        return self._clock.latest

    @property
    def n_late(self) -> int:
        """The number of events that were late on the first track."""
        return self._state.n_late

    def fork(self) -> "Memory":
        """Return a scratch memory that starts from this one and never changes it.

        The fork reads this memory's entries, so it is valid only until this one counts an event.
        """
        fork = copy(self)
        fork._open(self._clock.closed(), self.n_late, parent=self._pool)
        fork._n_events = 0
        return fork

    @property
    def room(self) -> int:
        """The most events that the next `observe` may take, which is the number until a trim."""
        return _EVENTS_BETWEEN_TRIMS - self._n_events % _EVENTS_BETWEEN_TRIMS

    def observe(self, key_ids: np.ndarray, events: Events, scale: TailScale) -> Past:
        """Count events that are in order of time, and return their past."""
        layout = self._layout
        results = np.empty((len(key_ids), layout.past_width))
        ids = np.ascontiguousarray(key_ids, np.int64)
        inputs = step_inputs(layout, events, scale, self._fading.patience)
        run = engine_for(layout, self.compiles).bind(ids, inputs, results)
        self.count(run, len(ids))
        return Past(layout, scale, events, results)

    def count(self, run: Run, n_events: int) -> None:
        """Count the events that an engine is bound to, of which `n_events` have a time."""
        if n_events > self._n_reserved:
            self._reserve(max(n_events, _MIN_RESERVED_EVENTS))
        self._n_reserved -= n_events
        if run(self._address):
            raise ValueError("The model is damaged: its graph reads outside a table.")
        self._n_events += n_events
        if n_events and not self._n_events % _EVENTS_BETWEEN_TRIMS:
            self._start_from(self.snapshot().trimmed(), self.n_late)

    def latest_time_of(self, key: int) -> float:
        """Return the latest time of a key on the first track, or NaN if the key is unknown."""
        return self._pool.latest_time_of(self._tracks[0].table, key)

    def snapshot(self) -> Snapshot:
        tables = tuple(map(self._pool.applied_to, self._tables))
        return Snapshot(tables, self._clock.closed(), self._n_events)

    def settled(self) -> Snapshot:
        """Return a trimmed snapshot with its count of events reset, to be the end of training."""
        return replace(self.snapshot().trimmed(), n_events=0)

    def _start_from(self, snapshot: Snapshot, n_late: int) -> None:
        layout = self._layout
        tables = (SortedKeys(snapshot[width]) for width in layout.entry_widths)
        tracks = (KeyedTrack(*ids, table) for ids, table in zip(layout.places, tables, strict=True))
        self._tracks = (KeyedTrack * len(layout.tracks))(*tracks)
        self._tables = snapshot.tables
        self._n_events = snapshot.n_events
        self._open(snapshot.pauses, n_late)

    def _open(self, pauses: Pauses, n_late: int, parent: Pool | None = None) -> None:
        """Begin a new pool and a new clock."""
        fading = self._fading
        self._pool = Pool(max(self._layout.entry_widths), parent)
        self._clock = Clock(pauses, fading.end, fading.longest_lull)
        parts = self._tracks, pointer(self._pool), pointer(self._clock)
        self._state = State(len(self._tracks), *parts, fading.patience, n_late)
        self._address = addressof(self._state)
        self._reserve(1)

    def _reserve(self, n_events: int) -> None:
        """Make room for this many events, each of which may use two new entries on every track."""
        widths = self._layout.entry_widths
        self._pool.reserve(2 * n_events * len(widths), 2 * n_events * sum(widths))
        self._clock.reserve(n_events)
        self._n_reserved = n_events
