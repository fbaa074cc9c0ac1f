"""The rows and verdicts that a detector keeps beside its fitted state, in order to learn more.

A fit creates an `Experience`, and `partial_fit` and `feedback` each return a new one. It is saved
with the detector, but never exported to ONNX. Its main part is the `Reservoir`.

The reservoir is sampled by priority. Each row draws the log of a uniform number, less an offset
that grows with the rows added so far, and the rows with the lowest priorities form the sample. So
the sample is bounded and favours recent rows. A row enters with the score that it had before it was
learned, and gets an out-of-fold score at each training. The threshold is therefore never set on
in-sample scores.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from pyod_context.history.fitting import Judged, judge, tail_scale
from pyod_context.history.history import History
from pyod_context.history.ledger import Ledger
from pyod_context.history.registers import TailScale
from pyod_context.history.walking import Stretch
from pyod_context.model.clocks import clock_column
from pyod_context.model.fitted import FittedState
from pyod_context.storage.codec import stored
from pyod_context.tables.frames import Table
from pyod_context.tables.sampling import lowest_indices
from pyod_context.tables.schema import Encoded, Schema, fingerprints
from pyod_context.tables.timeline import times_of

LEARNED, WAITING, REFUSED, HELD_OUT = range(4)
"""The values of `Reservoir.status`. A refused row is an incident or a confirmed anomaly. A held-out
row was given only to calibrate on. The model trains on neither."""

_MAX_ROWS = 2**17
"""The most rows in the reservoir's sample: about as many as a network's training gets through."""

_MAX_CELLS = 2**21
"""The most cells in the reservoir's sample, which limits that of a wide table to 16 MiB."""

_MIN_ROWS = 2**12
"""The sample has room for this many rows to train on, however wide the table."""

_SAMPLES_TO_RENEW = 8
"""A row is e times as likely to be sampled as one that came this many sample sizes earlier. So
however many rows went before, the model ends up training on the present."""

_MAX_WAITING_SAMPLES = 8
"""The most waiting rows that are kept, as a multiple of the sample size: a week of days as large as
the sample. Beyond it, a random subset waits."""


def sample_size(schema: Schema) -> int:
    """Return the largest number of rows that the sample of such a table may hold."""
    return min(max(_MAX_CELLS // len(schema.columns), _MIN_ROWS), _MAX_ROWS)


@dataclass(frozen=True)
class KeptRows:
    """Encoded rows as parallel arrays, to which subclasses add more.

    `codes` and `numbers` are those of `Encoded`. Without `time=`, `times` are NaN.
    """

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
        pairs = {name: (array, getattr(other, name)) for name, array in vars(self).items()}
        return type(self)(**{name: np.concatenate(arrays) for name, arrays in pairs.items()})

    def indices_in(self, other: "KeptRows", schema: Schema) -> np.ndarray:
        """Return the index of each row's last duplicate in `other`, or -1."""
        indices = pd.Series(np.arange(other.size), fingerprints(schema, other.rows))
        indices = indices[~indices.index.duplicated("last")]
        return indices.reindex(fingerprints(schema, self.rows), fill_value=-1).to_numpy()

    def is_in(self, other: "KeptRows", schema: Schema) -> np.ndarray:
        return self.indices_in(other, schema) >= 0


@stored("verdicts")
@dataclass(frozen=True)
class Verdicts(KeptRows):
    """Rows that analysts have reviewed, with the latest verdict last."""

    is_anomaly: np.ndarray


@stored("dismissed_events")
@dataclass(frozen=True)
class DismissedEvents(KeptRows):
    """Dismissed events that history had got flagged. `past` is laid out as in `Trace`."""

    past: np.ndarray


def verdicts_on(kept: KeptRows, verdicts: Verdicts, schema: Schema) -> np.ndarray:
    """Return the latest verdict on each kept row: 1, 0, or NaN if it has none."""
    return np.append(verdicts.is_anomaly, np.nan)[kept.indices_in(verdicts, schema)]


@stored("reservoir")
@dataclass(frozen=True)
class Reservoir(KeptRows):
    """The sampled, waiting and held-out rows, in the order that they came.

    Attributes
    ----------
    priority
        Each row's random draw. The rows up to `Experience.cutoff` are the sample.
    update_index
        The update that brought the row, or 0 for the fit.
    status
        LEARNED, WAITING, REFUSED or HELD_OUT.
    row_score, nats
        The row's out-of-sample score without the effect of verdicts, and what history added.
    is_flagged
        Whether the row was flagged when it came.
    is_change
        Whether it was learned as a change of behaviour.
    sets_threshold
        Whether it may count towards the threshold. A row in a burst of events may not, nor one from
        before the last calibration.
    n_known : (n, actor columns)
        How many rows of each of its actors had been learned when it came. The columns are those of
        `quarantine.actor_codes`.
    is_suspect : (n, actor columns)
        Whether that actor had too many flagged rows while this row waited.
    past : (waiting rows, width)
        As in `Trace`. Unlike the other arrays, it covers only the waiting rows.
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
        """Select rows, and the pasts of those among them that are waiting."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        is_waiting = self.status == WAITING
        past_rows = (np.cumsum(is_waiting) - 1)[rows][is_waiting[rows]]
        arrays = {name: array[rows] for name, array in vars(self).items() if name != "past"}
        return type(self)(**arrays, past=self.past[past_rows])

    def with_status(self, status: int) -> Self:
        return self.take(self.status == status)

    def with_waiting(self, **columns: np.ndarray) -> Self:
        """Return a copy with new values of some fields for the waiting rows.

        A row that becomes learned is no longer suspect, and one that stops waiting loses its
        `past`.
        """
        is_waiting = self.status == WAITING
        changed = {}
        for name, cells in columns.items():
            changed[name] = getattr(self, name).copy()
            changed[name][is_waiting] = cells
        rows = replace(self, **changed)
        is_suspect = rows.is_suspect & (rows.status != LEARNED)[:, None]
        return replace(
            rows, is_suspect=is_suspect, past=self.past[rows.status[is_waiting] == WAITING]
        )

    def with_verdicts(self, verdicts: np.ndarray) -> Self:
        """Mark confirmed rows as refused, and refused rows that were dismissed as learned.

        `verdicts` has 1, 0 or NaN for each row. A waiting row stays so until the next update.
        """
        is_confirmed = (verdicts == 1) & (self.status != WAITING)
        is_cleared = (verdicts == 0) & (self.status == REFUSED)
        status = np.select([is_confirmed, is_cleared], [REFUSED, LEARNED], self.status)
        is_suspect = self.is_suspect & ~is_cleared[:, None]
        return replace(self, status=status.astype(np.int8), is_suspect=is_suspect)

    def scores(self, history: History | None) -> np.ndarray:
        """Return each row's full score: its row score plus what history added."""
        return self.row_score + self.nats * (history.scale.unit if history else 0)

    @property
    def is_doubted(self) -> np.ndarray:
        """A mask of the refused rows, and of the flagged rows of suspect actors.

        Other waiting rows are not doubted, or the upper tail of the scores would be too thin.
        """
        return (self.status == REFUSED) | self.is_suspect.any(axis=1) & self.is_flagged

    @property
    def is_usual(self) -> np.ndarray:
        """A mask of the rows that show what normal scores are. If none qualifies, all are used."""
        is_usual = self.sets_threshold & ~self.is_doubted
        return is_usual | ~is_usual.any()


@stored("experience_with_a_reservoir", ledger="deliveries")
@dataclass(frozen=True)
class Experience:
    """All that a detector keeps in order to learn more. Its size is bounded.

    Attributes
    ----------
    ledger
        Recognises rows that are passed a second time.
    seed
        Seeds the random draws of updates and feedback.
    score_resolution
        The smallest meaningful difference between two scores.
    n_learned, trained_at
        How many rows are learned, and how many were when the model was last trained.
    cutoff
        The highest priority in the sample. It is infinite while the sample has room for every row.
    n_updates, n_added, n_latest
        The numbers of updates since the fit, of new rows in all of them, and of those in the last.
    before_leap, leapt_to
        If a recent update leapt far ahead in time: the checkpoint to roll back to, and the time at
        which the log resumed. See `arrivals`.
    anchors_verdicts
        Whether verdicts work alike at any `contamination`. A detector of an earlier release
        measures them from its threshold, and so keeps its scores.
    """

    reservoir: Reservoir
    ledger: Ledger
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
    anchors_verdicts: bool = False

    @classmethod
    def of_fit(
        cls,
        state: FittedState,
        training: Stretch,
        judged: Judged,
        score_resolution: float,
        rng: np.random.Generator,
    ) -> Self:
        """Start from the rows of a fit, which all count as learned."""
        schema, n_rows = state.schema, len(training.times)
        priority = -rng.standard_exponential(n_rows)
        rows = as_reservoir(
            state, training.rows, training.times, training.row_scores, judged, LEARNED
        )
        empty = rows.take(slice(0))
        return cls(
            replace(rows, priority=priority),
            first_ledger(schema, training.rows, training.times, training.identifiers),
            Verdicts(*empty.rows, empty.times, empty.is_flagged),
            DismissedEvents(*empty.rows, empty.times, empty.past),
            int(rng.integers(2**63)),
            score_resolution,
            n_learned=n_rows,
            trained_at=n_rows,
            anchors_verdicts=True,
        ).trimmed(sample_size(schema))

    @property
    def is_whole(self) -> bool:
        """Whether the sample still has room for every row."""
        return self.cutoff == np.inf

    @property
    def sample(self) -> Reservoir:
        return self.reservoir.take(self.reservoir.priority <= self.cutoff)

    def tail_scale(self) -> TailScale:
        """Return the scale between row scores and nats, measured on the sample's usual rows."""
        sample = self.sample
        return tail_scale(sample.row_score[sample.is_usual], self.score_resolution)

    def as_sample_of(self, state: FittedState, n_rows: int) -> Self:
        """Return a copy whose kept rows are a sample of the `n_rows` of an out-of-core fit."""
        rows, history = self.reservoir, state.history
        ledger = replace(self.ledger, horizon=history.fading.end) if history else self.ledger
        n_drawn = np.count_nonzero(rows.status != HELD_OUT)
        rows = replace(rows, priority=rows.priority + np.log(n_drawn / n_rows))
        return replace(
            self,
            reservoir=rows,
            ledger=ledger,
            n_learned=n_rows,
            trained_at=n_rows,
            cutoff=float(rows.priority.max()),
        )

    def calibrated_on(self, state: FittedState, table: Table) -> Self:
        """Add the table as held-out rows, which replace earlier rows in setting the threshold."""
        old = self.reservoir.take(self.reservoir.status != HELD_OUT)
        frame = state.schema.select(table)
        history = state.history
        times = event_times(state, frame)
        rows = state.schema.encode(frame)
        row_scores = state.scorer.compute(rows).scores
        judged = (
            judge(history, state.schema, table, row_scores)
            if history
            else Judged.without_history(row_scores)
        )
        new = as_reservoir(state, rows, times, row_scores, judged, HELD_OUT)
        new = new.take(lowest_indices(self.generator().random(new.size), sample_size(state.schema)))
        new = replace(new, update_index=new.update_index + self.n_updates)
        old = replace(old, sets_threshold=np.zeros(old.size, bool))
        return replace(self, reservoir=old.join(new))

    def with_rows(self, new: Reservoir, schema: Schema) -> Self:
        """Append an update's rows. Drop any held-out duplicates, since the model will see those."""
        old = self.reservoir
        is_dropped = old.status == HELD_OUT
        is_dropped[is_dropped] = old.take(is_dropped).is_in(new, schema)
        return replace(
            self,
            reservoir=old.take(~is_dropped).join(new),
            n_added=self.n_added + new.size,
            n_latest=new.size,
        )

    def trimmed(self, max_rows: int) -> Self:
        """Cut the sample to `max_rows`. Held-out rows stay, and waiting rows up to a limit."""
        rows, cutoff = self.reservoir, self.cutoff
        drawn = rows.priority[(rows.status != HELD_OUT) & (rows.priority <= cutoff)]
        if len(drawn) > max_rows:
            cutoff = float(drawn[lowest_indices(drawn, max_rows)].max())
        is_kept = rows.priority <= cutoff
        waiting = np.flatnonzero(rows.status == WAITING)
        is_kept[
            waiting[lowest_indices(rows.priority[waiting], _MAX_WAITING_SAMPLES * max_rows)]
        ] = True
        return replace(self, reservoir=rows.take(is_kept), cutoff=cutoff)

    def generator(self) -> np.random.Generator:
        """Return a generator whose seed changes only with each update, so runs can be repeated."""
        return np.random.default_rng([self.seed, self.n_updates])

    def draw_priorities(self, n_rows: int, max_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw priorities for new rows: logs of uniform numbers, lower for each later update."""
        return -rng.standard_exponential(n_rows) - self.n_added / (_SAMPLES_TO_RENEW * max_rows)


@stored("checkpoint")
@dataclass(frozen=True)
class Checkpoint:
    """Everything that an update starts from, and so everything that a rollback restores."""

    state: FittedState
    experience: Experience
    threshold: float


def event_times(state: FittedState, frame: pd.DataFrame) -> np.ndarray:
    """Return the times of a selected frame's rows, which are NaN without `time=`."""
    return times_of(state.history.timeline if state.history else None, frame)


def first_ledger(schema: Schema, rows: Encoded, times: np.ndarray, ids: np.ndarray) -> Ledger:
    """Return a ledger of the rows of a fit. `ids` are the cells of its identifier columns."""
    clock = clock_column(schema, rows) if np.isnan(times).all() else None
    return Ledger(clock=clock).with_table(schema, rows, times, ids)[0]


def as_reservoir(
    state: FittedState,
    rows: Encoded,
    times: np.ndarray,
    row_scores: np.ndarray,
    judged: Judged,
    status: int,
) -> Reservoir:
    """Wrap scored rows as a reservoir, with no row flagged or suspect and no pasts.

    Their priority is -inf, which keeps them in the sample unless the caller draws another.
    """
    n, history = len(times), state.history
    by_actor = np.zeros((n, 1 + state.scorer.features.n_categorical), np.int64)
    return Reservoir(
        *rows,
        times,
        priority=np.full(n, -np.inf),
        update_index=np.zeros(n, np.int32),
        status=np.full(n, status, np.int8),
        row_score=row_scores,
        nats=judged.nats,
        is_flagged=np.zeros(n, bool),
        is_change=np.zeros(n, bool),
        sets_threshold=~judged.in_incident,
        n_known=by_actor,
        is_suspect=by_actor > 0,
        past=np.zeros((0, history.layout.past_width if history else 0)),
    )
