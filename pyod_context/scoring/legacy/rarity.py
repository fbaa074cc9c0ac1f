"""The rarity of a chosen context, as earlier releases added it after calibration."""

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
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN


@stored("rarity")
@dataclass(frozen=True)
class Rarity(Adjustment):
    """Adds -log P(c), less its `typical` value, in calibrated units.

    A continuous context is taken for Student's t, and its bins only say how often it is missing.
    The nats of an unseen category count `novelty` times.
    """

    counts: Counts
    n_categorical: int
    weight: float
    typical: float
    columns: ColumnSums
    covariate_share: float = 0.3
    novelty: float = 1.0

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        nats = self.nats(rows)
        cells = self.columns(reshape_rows(nats, 1), scored.cells)
        return Scored(scored.scores + nats * self.weight, cells)

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        return scores - self.nats(rows) * self.weight

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {"context: rarity": change}

    def with_statistics(self, features: Features, statistics: Statistics) -> Self:
        return replace(self, counts=statistics.group_counts)

    def nats(self, rows: Rows) -> Array:
        counted, n = self.counts.surprise(rows.groups), self.n_categorical
        bins, far = counted[:, n : len(self.counts.tables)], student(rows.covariates)
        continuous = np.where(np.isnan(rows.covariates), bins, far * self.covariate_share)
        nats = np.hstack([counted[:, :n], continuous]).sum(axis=1) - self.typical
        if self.novelty == 1:
            return nats
        return np.where(rows.groups[:, 0] == UNSEEN, nats * self.novelty, nats)
