"""What a detector keeps beside its fitted state, in order to learn more."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.fitting.history.incidents import Judged, judge
from pyod_context.fitting.history.walking import Stretch
from pyod_context.fitting.updating.deliveries import Deliveries
from pyod_context.fitting.updating.kept import DismissedEvents, Verdicts, sample_size
from pyod_context.fitting.updating.reservoir import HELD_OUT, LEARNED, WAITING, Reservoir
from pyod_context.scoring.fitted import FittedState
from pyod_context.state.codec import stored
from pyod_context.table.frames import Table
from pyod_context.table.sampling import lowest
from pyod_context.table.schema import Encoded, Schema
from pyod_context.table.time import times_of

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
