"""Tables of rows that a detector keeps. None of them goes into an exported file.

The rows that a detector keeps in order to learn more: a sample of all, and those that wait.

What a detector keeps beside its fitted state, in order to learn more.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.history.fitting import Judged, judge
from pyod_context.history.history import History
from pyod_context.history.walking import Stretch
from pyod_context.model.fitted import FittedState
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Table
from pyod_context.tables.sampling import lowest
from pyod_context.tables.schema import Encoded, Schema, fingerprints
from pyod_context.tables.timeline import times_of
from pyod_context.updating.deliveries import Deliveries

_MOST_ROWS, _MOST_CELLS, _LEAST_ROWS = 2**17, 2**21, 2**12
"""A sample holds about all that a network's training gets through, in at most 16 MiB of cells."""


def sample_size(schema: Schema) -> int:
    return min(max(_MOST_CELLS // len(schema.columns), _LEAST_ROWS), _MOST_ROWS)


@dataclass(frozen=True)
class Kept:
    """A table of arrays, each with an entry for every row. Without `time=`, `times` are NaN."""

    codes: np.ndarray
    numbers: np.ndarray
    times: np.ndarray

    @property
    def rows(self) -> Encoded:
        return Encoded(self.codes, self.numbers)

    @property
    def size(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    def join(self, other: Self) -> Self:
        both = {name: (array, getattr(other, name)) for name, array in vars(self).items()}
        return type(self)(**{name: np.concatenate(arrays) for name, arrays in both.items()})

    def places_in(self, other: "Kept", schema: Schema) -> np.ndarray:
        """For each row, the place of the last like it in `other`, or -1."""
        places = pd.Series(np.arange(other.size), fingerprints(schema, other.rows))
        places = places[~places.index.duplicated("last")]
        return places.reindex(fingerprints(schema, self.rows), fill_value=-1).to_numpy()

    def is_among(self, other: "Kept", schema: Schema) -> np.ndarray:
        return self.places_in(other, schema) >= 0


@stored("verdicts")
@dataclass(frozen=True)
class Verdicts(Kept):
    """Reviewed rows, the latest verdict last."""

    is_anomaly: np.ndarray


@stored("dismissed_events")
@dataclass(frozen=True)
class DismissedEvents(Kept):
    """Events that their `past` got flagged, and that were found normal."""

    past: np.ndarray


def verdicts_on(kept: Kept, verdicts: Verdicts, schema: Schema) -> np.ndarray:
    """The latest on each row: 1, 0 or NaN."""
    return np.append(verdicts.is_anomaly, np.nan)[kept.places_in(verdicts, schema)]


LEARNED, WAITING, REFUSED, HELD_OUT = range(4)
"""A held-out row was given to calibrate on, and is never learned."""


@stored("reservoir")
@dataclass(frozen=True)
class Reservoir(Kept):
    """Rows in the order that they came.

    Attributes
    ----------
    priority
        A random draw for each row. Those with the lowest are the sample.
    update_index
        The update that brought each row; 0 for the fit.
    row_score, nats
        Each row's score as a new row, before any verdicts; and what its history added.
    is_flagged, is_change
        Whether it was flagged when it came, and whether it was then learned as a new habit.
    sets_threshold
        Whether it may. A row of a flood may not, nor one from before the last calibration.
    n_known, is_suspect : (n, actors)
        How many rows of each of its actors had been learned when it came, and whether that actor
        has had too many flagged rows while it waited.
    past
        As in `Trace`, but for the waiting rows alone.
    """

    priority: np.ndarray
    update_index: np.ndarray
    status: np.ndarray
    row_score: np.ndarray
    nats: np.ndarray
    is_flagged: np.ndarray
    is_change: np.ndarray
    sets_threshold: np.ndarray
    n_known: np.ndarray
    is_suspect: np.ndarray
    past: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        is_waiting = self.status == WAITING
        pasts = (np.cumsum(is_waiting) - 1)[rows][is_waiting[rows]]
        arrays = {name: array[rows] for name, array in vars(self).items() if name != "past"}
        return type(self)(**arrays, past=self.past[pasts])

    def having(self, status: int) -> Self:
        return self.take(self.status == status)

    def with_waiting(self, **columns: np.ndarray) -> Self:
        """With new cells for the waiting rows. One that is learned is suspect no more."""
        is_waiting, changed = self.status == WAITING, {}
        for name, cells in columns.items():
            changed[name] = getattr(self, name).copy()
            changed[name][is_waiting] = cells
        rows = replace(self, **changed)
        is_suspect = rows.is_suspect & (rows.status != LEARNED)[:, None]
        return replace(
            rows, is_suspect=is_suspect, past=self.past[rows.status[is_waiting] == WAITING]
        )

    def with_verdicts(self, verdicts: np.ndarray) -> Self:
        """From 1, 0 or NaN for each row. A waiting one keeps its place until the next update."""
        cases = [
            (verdicts == 1) & (self.status != WAITING),
            (verdicts == 0) & (self.status == REFUSED),
        ]
        status = np.select(cases, [REFUSED, LEARNED], self.status).astype(np.int8)
        return replace(self, status=status, is_suspect=self.is_suspect & ~cases[1][:, None])

    def scores(self, history: History | None) -> np.ndarray:
        return self.row_score + self.nats * (history.scale.unit if history else 0)

    @property
    def is_doubted(self) -> np.ndarray:
        """Suspect and refused rows. Doubting all that wait would make every tail too thin."""
        return (self.status == REFUSED) | self.is_suspect.any(axis=1) & self.is_flagged

    @property
    def is_usual(self) -> np.ndarray:
        """Which rows may say what a normal score is. If none may, all must."""
        is_usual = self.sets_threshold & ~self.is_doubted
        return is_usual | ~is_usual.any()


_SAMPLES_TO_RENEW = 8
"""A row is e times as likely to be in the sample as one that came so many samples' worth of rows
before it. So however many rows went before, the model trains on the present in the end."""

_SAMPLES_WAITING = 8
"""A week of days as large as the sample. Beyond that, a random few of the flagged rows wait."""


@stored("experience_with_a_reservoir")
@dataclass(frozen=True)
class Experience:
    """The kept rows and verdicts. Their size is bounded.

    Attributes
    ----------
    score_resolution
        The smallest meaningful difference between two scores.
    cutoff
        The highest priority in the sample. It is infinite while that has room for every row.
    n_learned, trained_at
        The rows that are learned, and how many were when the model was last trained.
    n_updates, n_added, n_latest
        The updates since the fit, their new rows, and those of the last.
    before_leap, leapt_to
        If an update has lately leapt far ahead: all that was known until then, and its time.
    """

    reservoir: Reservoir
    deliveries: Deliveries
    verdicts: Verdicts
    dismissed: DismissedEvents
    seed: int
    score_resolution: float
    n_learned: int
    trained_at: int
    cutoff: float = np.inf
    n_updates: int = 0
    n_added: int = 0
    n_latest: int = 0
    before_leap: "Checkpoint | None" = None
    leapt_to: float = np.inf

    @classmethod
    def of_fit(
        cls,
        state: FittedState,
        own: Stretch,
        judged: Judged,
        score_resolution: float,
        rng: np.random.Generator,
    ) -> Self:
        schema, n_rows = state.schema, len(own.times)
        priority = -rng.standard_exponential(n_rows)
        rows = as_reservoir(state, own.rows, own.times, own.alone, judged, LEARNED)
        none = rows.take(slice(0))
        return cls(
            replace(rows, priority=priority),
            Deliveries.of_fit(schema, own.rows, own.times, own.identifiers),
            Verdicts(*none.rows, none.times, none.is_flagged),
            DismissedEvents(*none.rows, none.times, none.past),
            int(rng.integers(2**63)),
            score_resolution,
            n_learned=n_rows,
            trained_at=n_rows,
        ).trimmed(sample_size(schema))

    @property
    def is_whole(self) -> bool:
        return self.cutoff == np.inf

    @property
    def sample(self) -> Reservoir:
        return self.reservoir.take(self.reservoir.priority <= self.cutoff)

    def of_more_rows(self, state: FittedState, n_rows: int) -> Self:
        """As if the rows of the fit were drawn from so many, which the statistics hold."""
        rows, history = self.reservoir, state.history
        deliveries = self.deliveries.up_to(history.fading.end) if history else self.deliveries
        n_drawn = np.count_nonzero(rows.status != HELD_OUT)
        rows = replace(rows, priority=rows.priority + np.log(n_drawn / n_rows))
        return replace(
            self,
            reservoir=rows,
            deliveries=deliveries,
            n_learned=n_rows,
            trained_at=n_rows,
            cutoff=float(rows.priority.max()),
        )

    def calibrated_on(self, state: FittedState, table: Table) -> Self:
        """These rows take the place of all earlier ones in setting the threshold."""
        old = self.reservoir.take(self.reservoir.status != HELD_OUT)
        frame, history = state.schema.select(table), state.history
        times = times_of(history.timeline if history else None, frame)
        alone = state.scorer.compute(rows := state.schema.encode(frame)).scores
        judged = judge(history, state.schema, table, alone) if history else Judged.alone(alone)
        new = as_reservoir(state, rows, times, alone, judged, HELD_OUT)
        new = new.take(lowest(self.generator().random(new.size), sample_size(state.schema)))
        new = replace(new, update_index=new.update_index + self.n_updates)
        return replace(
            self, reservoir=replace(old, sets_threshold=old.sets_threshold & False).join(new)
        )

    def with_rows(self, new: Reservoir, schema: Schema) -> Self:
        """One that was held out is in the model's own sight from now on."""
        old = self.reservoir
        is_dropped = old.status == HELD_OUT
        is_dropped[is_dropped] = old.take(is_dropped).is_among(new, schema)
        return replace(
            self,
            reservoir=old.take(~is_dropped).join(new),
            n_added=self.n_added + new.size,
            n_latest=new.size,
        )

    def trimmed(self, most: int) -> Self:
        """With a sample of at `most` so many rows, besides those that are held out."""
        rows, cutoff = self.reservoir, self.cutoff
        drawn = rows.priority[(rows.status != HELD_OUT) & (rows.priority <= cutoff)]
        if len(drawn) > most:
            cutoff = float(drawn[lowest(drawn, most)].max())
        is_kept, waiting = rows.priority <= cutoff, np.flatnonzero(rows.status == WAITING)
        is_kept[waiting[lowest(rows.priority[waiting], _SAMPLES_WAITING * most)]] = True
        return replace(self, reservoir=rows.take(is_kept), cutoff=cutoff)

    def generator(self) -> np.random.Generator:
        """The same until the next update, so that a run can be repeated."""
        return np.random.default_rng([self.seed, self.n_updates])

    def draw_priorities(self, n_rows: int, most: int, rng: np.random.Generator) -> np.ndarray:
        """Logs of uniform draws, lower for each later update."""
        return -rng.standard_exponential(n_rows) - self.n_added / (_SAMPLES_TO_RENEW * most)


@stored("checkpoint")
@dataclass(frozen=True)
class Checkpoint:
    """All that an update starts from."""

    state: FittedState
    experience: Experience
    threshold: float


def as_reservoir(
    state: FittedState,
    rows: Encoded,
    times: np.ndarray,
    alone: np.ndarray,
    judged: Judged,
    status: int,
) -> Reservoir:
    """Rows that are sure of a place, and of which none is flagged or waits."""
    n, history = len(times), state.history
    by_actor = np.zeros((n, 1 + state.scorer.features.n_categorical), np.int64)
    return Reservoir(
        *rows,
        times,
        priority=np.full(n, -np.inf),
        update_index=np.zeros(n, np.int32),
        status=np.full(n, status, np.int8),
        row_score=alone,
        nats=judged.nats,
        is_flagged=np.zeros(n, bool),
        is_change=np.zeros(n, bool),
        sets_threshold=~judged.in_incident,
        n_known=by_actor,
        is_suspect=by_actor > 0,
        past=np.zeros((0, history.layout.past_width if history else 0)),
    )
