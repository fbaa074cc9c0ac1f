"""Score how rare a row's context is, if that context was chosen automatically.

A named context is a given, but a chosen one is part of the data, and may itself be the anomaly. So
-log P(c) is calibrated and added to the raw score like one more cell. `calibration.py` fits this
adjustment with `fit_rarity`.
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
from pyod_context.model.tails import CATEGORY_LIMITS, Tail, fit_tail, nats_of_share
from pyod_context.model.training import Training
from pyod_context.storage.codec import stored
from pyod_context.tables.columns import UNSEEN

_ACTOR_RARITY_WEIGHT = 0.05
"""The weight of the context's rarity, -log P(context), if the context is an ID. At full weight, the
rows of IDs that seldom occur would crowd out real anomalies."""


@stored("context_rarity")
@dataclass(frozen=True)
class ContextRarity(Adjustment):
    """Adds the rarity of a row's context, in nats above a `typical` row's, to the raw score.

    `counts` has the size of each group, and `tail` turns -log P(c) into nats. One nat is worth
    `weight` in units of the raw score. A new category adds `if_new` instead.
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
        """Return what each row's context adds to its raw score."""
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


def fit_rarity(training: Training, width: float) -> tuple[ContextRarity, np.ndarray]:
    """Fit a `ContextRarity`, and return it with what it adds to each training row out of fold.

    `width` is the `tail_width` of the raw scores. A sum of k cells is about √k times as wide as one
    cell, so one nat is worth width / √k.
    """
    features = training.features
    n_categorical = features.n_categorical
    misses = training.out_of_fold(
        lambda rows, others: context_miss(others.group_counts, rows, n_categorical)
    )
    were_new = (training.out_of_fold_rows.groups[:, 0] == UNSEEN) & bool(n_categorical)
    tail = fit_tail(misses[:, None], [CATEGORY_LIMITS])
    weight = width / np.sqrt(len(features.content))
    is_of_actors = bool(n_categorical) and are_actors(training.rows.groups[:, :1])
    rarity = ContextRarity(
        training.statistics.group_counts,
        n_categorical,
        tail,
        typical=float(np.median(tail.of_one(misses))),
        weight=float(weight * (_ACTOR_RARITY_WEIGHT if is_of_actors else 1)),
        if_new=float(width * nats_of_share(were_new.sum(), len(were_new))),
        columns=features.column_sums(features.groups[:1]),
    )
    added = training.out_of_fold(
        lambda rows, others: replace(rarity, counts=others.group_counts).contribution(rows)
    )
    return rarity, added


def context_miss(counts: Counts, rows: Rows, n_categorical: int) -> Array:
    """Return -log P(context): by counts for a category or missing number, else by Student's t."""
    counted = counts.surprise(rows.groups)
    if_missing = counted[:, n_categorical : len(counts.tables)]
    numbers = np.where(np.isnan(rows.covariates), if_missing, student(rows.covariates))
    return np.hstack([counted[:, :n_categorical], numbers]).sum(axis=1)
