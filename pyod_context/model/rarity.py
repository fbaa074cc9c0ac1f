"""How rare a row's context is. That counts where the context was chosen, and so is data too.

Calibrate the rarity of a context that "auto" chose.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.export.arrays import Array, reshape_rows
from pyod_context.model.context_selection import are_actors
from pyod_context.model.counts import Counts
from pyod_context.model.features import ColumnSums, Features
from pyod_context.model.network import student
from pyod_context.model.rows import Rows, Scored
from pyod_context.model.scorer import Adjustment
from pyod_context.model.statistics import Statistics
from pyod_context.model.tails import COUNTED, Tail, fit_tail, nats_of_share
from pyod_context.model.training import Training
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN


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


_ENTITY_RARITY_WEIGHT = 0.05
"""The weight of -log P(c) where the context is an ID. In full, quiet ones would fill the queue."""


def fit_rarity(training: Training, width: float) -> tuple[ContextRarity, np.ndarray]:
    """Return also what it adds to each training row, out of fold.

    `width` is that of the raw scores. A sum of k cells is about √k times as wide as one.
    """
    features, n = training.features, training.features.n_categorical
    misses = training.out_of_fold(lambda rows, others: context_miss(others.group_counts, rows, n))
    were_new = (training.new_rows.groups[:, 0] == UNSEEN) & bool(n)
    tail = fit_tail(misses[:, None], [COUNTED])
    weight = width / np.sqrt(len(features.content))
    is_of_actors = bool(n) and are_actors(training.rows.groups[:, :1])
    rarity = ContextRarity(
        training.statistics.group_counts,
        n,
        tail,
        typical=float(np.median(tail.of_one(misses))),
        weight=float(weight * (_ENTITY_RARITY_WEIGHT if is_of_actors else 1)),
        if_new=float(width * nats_of_share(were_new.sum(), len(were_new))),
        columns=features.column_sums(features.groups[:1]),
    )
    added = training.out_of_fold(
        lambda rows, others: replace(rarity, counts=others.group_counts).contribution(rows)
    )
    return rarity, added
