"""How rare a row's context is. That counts where the context was chosen, and so is data too."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.arrays import Array, reshape_rows
from pyod_context.scoring.densities import student
from pyod_context.scoring.features import ColumnSums, Features
from pyod_context.scoring.rows import Rows, Scored
from pyod_context.scoring.scorer import Adjustment
from pyod_context.scoring.statistics.counts import Counts
from pyod_context.scoring.statistics.totals import Statistics
from pyod_context.scoring.tail import Tail
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN


def context_miss(counts: Counts, rows: Rows, n_categorical: int) -> Array:
    """-log P(c): by its count for a category or a gap, and under Student's t for a number."""
    counted = counts.surprise(rows.groups)
    gaps = counted[:, n_categorical : len(counts.tables)]
    numbers = np.where(np.isnan(rows.covariates), gaps, student(rows.covariates))
    return np.hstack([counted[:, :n_categorical], numbers]).sum(axis=1)


@stored("context_rarity")
@dataclass(frozen=True)
class ContextRarity(Adjustment):
    """Adds the context's nats, less a `typical` row's, to the raw score as one more cell.

    A nat is worth `weight` in the units of the raw score. A new category adds `if_new` instead.
    """

    counts: Counts
    n_categorical: int
    tail: Tail
    typical: float
    weight: float
    if_new: float
    columns: ColumnSums

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        added = self.contribution(rows)
        return Scored(scored.scores + added, self.columns(reshape_rows(added, 1), scored.cells))

    def contribution(self, rows: Rows) -> Array:
        nats = self.tail.of_one(context_miss(self.counts, rows, self.n_categorical))
        known = (nats - self.typical) * self.weight
        if not self.n_categorical:
            return known
        return np.where(rows.groups[:, 0] == UNSEEN, self.if_new, known)

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        return scores - self.contribution(rows)

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {"context: rarity": change}

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        return replace(self, counts=statistics.group_counts)
