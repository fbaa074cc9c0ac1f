"""What a detector keeps beside its fitted state, in order to learn more."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.fitting.history.incidents import Judged
from pyod_context.fitting.history.learning import Stretch
from pyod_context.fitting.updating.kept import (
    LEARNED,
    DismissedEvents,
    Sample,
    Verdicts,
    Waiting,
    sample_size,
)
from pyod_context.fitting.updating.waiting import n_actors
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.legacy.history import Habit
from pyod_context.state.codec import stored
from pyod_context.table.sampling import lowest

_SAMPLES_TO_RENEW = 8
"""A row is e times as likely to be in the sample as one that came so many samples' worth of rows
before it. So however many rows went before, the model trains on the present in the end."""


@stored(
    "experience",
    score_resolution="trifle",
    n_trained="n_taught",
    trained_at="taught_at",
    n_updates="n_turns",
)
@dataclass(frozen=True)
class Experience:
    """The kept rows and verdicts. Their size is bounded.

    Attributes
    ----------
    is_whole
        Whether the sample has had room for every row so far.
    n_updates, n_added
        The updates since the fit, and their rows.
    n_learned
        The rows that those updates have learned.
    n_trained, trained_at
        How many rows the model was last trained on, and what `n_learned` was then.
    score_resolution
        The smallest meaningful difference between two scores.
    habits
        Only as state version 2 stored them. They move into the history's signals on loading.
    """

    sample: Sample
    waiting: Waiting
    verdicts: Verdicts
    dismissed: DismissedEvents
    is_whole: bool
    seed: int
    score_resolution: float
    n_trained: int
    trained_at: int = 0
    n_learned: int = 0
    n_updates: int = 0
    n_added: int = 0
    habits: tuple[Habit, ...] = ()

    @classmethod
    def of_fit(
        cls,
        state: FittedState,
        own: Stretch,
        judged: Judged,
        score_resolution: float,
        rng: np.random.Generator,
    ) -> Self:
        priority = -rng.standard_exponential(n_rows := len(own.times))
        kept = lowest(priority, sample_size(state.schema))
        rows, zeros = (*own.rows.take(kept), own.times[kept]), np.zeros(len(kept), np.int32)
        scores = own.alone[kept], judged.nats[kept], ~judged.in_incident[kept]
        sample = Sample(*rows, priority[kept], zeros, (zeros + LEARNED).astype(np.int8), *scores)
        none, no_flags = (rows[0][:0], rows[1][:0], rows[2][:0]), np.zeros(0, bool)
        no_past = np.zeros((0, state.history.layout.past_width if state.history else 0))
        no_actors = np.zeros((0, n_actors(state.scorer.features)), np.int64)
        return cls(
            sample,
            Waiting(*none, priority[:0], zeros[:0], no_past, no_actors, *[no_flags] * 3),
            Verdicts(*none, no_flags),
            DismissedEvents(*none, no_past),
            is_whole=len(kept) == n_rows,
            seed=int(rng.integers(2**63)),
            score_resolution=score_resolution,
            n_trained=n_rows,
        )

    def of_more_rows(self, n_rows: int) -> Self:
        """As if the rows of the fit were drawn from so many, which the statistics hold."""
        priority = self.sample.priority + np.log(self.sample.size / n_rows)
        return replace(self, sample=replace(self.sample, priority=priority), is_whole=False)

    def generator(self) -> np.random.Generator:
        """The same until the next update, so that a run can be repeated."""
        return np.random.default_rng([self.seed, self.n_updates])

    def draw_priorities(self, n_rows: int, most: int, rng: np.random.Generator) -> np.ndarray:
        """Logs of uniform draws, lower for each later update."""
        return -rng.standard_exponential(n_rows) - self.n_added / (_SAMPLES_TO_RENEW * most)
