"""How rare a row's context is. That counts where the context was chosen, and so is not trusted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyod_context.arrays import Array, reshape_rows
from pyod_context.scoring.densities import student
from pyod_context.scoring.features import ColumnSums, Features
from pyod_context.scoring.rows import Rows, Scored, fill_missing
from pyod_context.scoring.statistics.counts import Counts
from pyod_context.state.codec import stored
from pyod_context.table.columns import UNSEEN

_COVARIATE_SHARE = 0.15
"""A far number in the context counts for little: it also shifts what the model expects, and lies
far from its neighbours."""

_LEAST_DEVIATION = 0.5
"""In nats. Where all rows are about equally likely, trifles would otherwise get a vast weight."""

_ROWS_TO_WEIGH = 20_000
"""Enough to know a mean deviation to 1%."""


@stored("rarity")
@dataclass(frozen=True)
class Rarity:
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

    @classmethod
    def fit(cls, features: Features, counts: Counts, rows: Rows, worth: float) -> Self:
        """A calibrated unit is taken for the mean deviation of -log P(row), columns independent.

        A nat of the context is `worth` so many of the content's.
        """
        columns = features.column_sums(features.groups[:1])
        rarity = cls(counts, features.n_categorical, 1.0, 0.0, columns, _COVARIATE_SHARE)
        sample = rows.take(slice(None, None, max(1, rows.size // _ROWS_TO_WEIGH)))
        nats = rarity.nats(sample)
        categories = Counts.of(sample.codes, features.code_sizes).surprise(sample.codes)
        total = nats + categories.sum(axis=1) + student(fill_missing(sample.values)).sum(axis=1)
        deviation = max(float(np.abs(total - total.mean()).mean()), _LEAST_DEVIATION)
        return replace(rarity, weight=worth / deviation, typical=float(nats.mean()))

    def __call__(self, scored: Scored, rows: Rows) -> Scored:
        nats = self.nats(rows)
        cells = self.columns(reshape_rows(nats, 1), scored.cells)
        return Scored(scored.scores + nats * self.weight, cells)

    def undo(self, scores: np.ndarray, rows: Rows) -> np.ndarray:
        return scores - self.nats(rows) * self.weight

    def itemise(self, change: Array, rows: Rows) -> dict[str, Array]:
        return {"context: rarity": change}

    def nats(self, rows: Rows) -> Array:
        counted, n = self.counts.surprise(rows.groups), self.n_categorical
        bins, far = counted[:, n : len(self.counts.tables)], student(rows.covariates)
        continuous = np.where(np.isnan(rows.covariates), bins, far * self.covariate_share)
        nats = np.hstack([counted[:, :n], continuous]).sum(axis=1) - self.typical
        if self.novelty == 1:
            return nats
        return np.where(rows.groups[:, 0] == UNSEEN, nats * self.novelty, nats)
