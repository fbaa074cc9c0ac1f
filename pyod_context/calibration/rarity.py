"""How rare a row's context is. That counts where the context was chosen, and so is no given."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyod_context.features.frequencies import Frequencies
from pyod_context.features.layout import Layout, Rows

COVARIATE_SHARE = 0.3
"""A far number in the context counts for less, since it also shifts what the model expects."""


@dataclass(frozen=True)
class Rarity:
    """-log P(c), in calibrated units: the context weighs as much as a content column or two.

    A continuous context is taken for Student's t, and its bins only say how often it is missing.
    """

    frequencies: Frequencies
    n_categorical: int
    weight: float
    usual: float = 0.0

    @classmethod
    def fit(cls, layout: Layout, rows: Rows) -> Self:
        sample = rows.take(slice(None, None, max(1, rows.size // 20_000)))
        content = Frequencies.of_columns(sample.codes, layout.code_sizes)
        frequencies = Frequencies.of_columns(rows.groups, layout.group_sizes)
        nats = cls(frequencies, layout.n_categorical, 1.0)(sample)
        total = (
            nats
            + _student(sample.values).sum(axis=1)
            - np.log(content.overall(sample.codes)).sum(axis=1)
        )
        deviation = float(np.abs(total - total.mean()).mean())
        return cls(frequencies, layout.n_categorical, 1.5 / max(deviation, 0.5), float(nats.mean()))

    def __call__(self, rows: Rows, *, own: bool = False) -> np.ndarray:
        counted = np.hstack(
            [np.ones((rows.size, self.n_categorical), bool), np.isnan(rows.covariates)]
        )
        surprise = -np.log(self.frequencies.overall(rows.groups, own=own)) * counted
        nats = surprise.sum(axis=1) + COVARIATE_SHARE * _student(rows.covariates).sum(axis=1)
        return self.weight * (nats - self.usual)


def _student(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(2 * np.log1p(values**2 / 3))
