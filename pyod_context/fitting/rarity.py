"""Calibrate the rarity of a context that "auto" chose."""

from dataclasses import replace

import numpy as np

from pyod_context.fitting.selection import are_actors
from pyod_context.fitting.tails import COUNTED, fit_tail, nats_of_share
from pyod_context.fitting.training import Training
from pyod_context.scoring.adjustments.rarity import ContextRarity, context_miss
from pyod_context.table.columns import UNSEEN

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
