"""The one test of an actor: are far more of its rows flagged than is usual for it?

All rows together are the first actor. Then comes each category of the context.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import binom

from pyod_context.scoring.fitted import FittedState
from pyod_context.table.schema import Encoded

_FAR_MORE = 3
"""Times the expected number. Among many rows, a far smaller excess would be significant."""


@dataclass(frozen=True)
class Actors:
    """Those of some rows. Each array is (n, actors).

    Attributes
    ----------
    n_learned
        How many of that actor's rows are learned.
    rates
        What share of its rows is flagged as a rule.
    """

    codes: np.ndarray
    n_learned: np.ndarray
    rates: np.ndarray

    @classmethod
    def of(
        cls,
        state: FittedState,
        rows: Encoded,
        n_in_all: int,
        usual: Encoded,
        is_over: np.ndarray,
        rate: float,
    ) -> Self:
        """An actor's rate is `rate`, or more if its `usual` rows were over the threshold more.

        By the rule of succession, it is at least 1 / (n + 2) for an actor with n learned rows.
        """
        codes = actor_codes(state, rows)
        both = zip(codes.T, actor_codes(state, usual).T, strict=True)
        shares = [
            pd.Series(is_over).groupby(all_).mean().reindex(own, fill_value=0) for own, all_ in both
        ]
        n_learned = rows_learned(state, codes, n_in_all)
        return cls(
            codes, n_learned, np.maximum(np.column_stack(shares), 1 / (n_learned + 2)).clip(rate)
        )

    def have_too_many(self, n_flagged: np.ndarray, n_rows: np.ndarray, level: float) -> np.ndarray:
        """A binomial test at a `level`, which also asks for a large effect."""
        is_many = (n_flagged >= _FAR_MORE * self.rates * n_rows) & (n_flagged > 0)
        k, n, p = (array[is_many] for array in (n_flagged, n_rows, self.rates))
        is_many[is_many] = binom.sf(k - 1, n, p) < level
        return is_many

    def count(self, is_counted: np.ndarray) -> np.ndarray:
        """For each row and actor, how many counted rows that actor has."""
        return np.column_stack([np.bincount(own, is_counted)[own] for own in self.codes.T])

    def least(self, values: np.ndarray) -> np.ndarray:
        """For each row and actor, the least of that actor's `values`."""
        both = zip(self.codes.T, values.T, strict=True)
        return np.column_stack([pd.Series(x).groupby(own).transform("min") for own, x in both])


def actor_codes(state: FittedState, rows: Encoded) -> np.ndarray:
    features = state.scorer.features
    groups = features.compute(rows).groups[:, : features.n_categorical]
    return np.column_stack([np.zeros(len(groups), int), groups])


def rows_learned(state: FittedState, codes: np.ndarray, n_in_all: int) -> np.ndarray:
    sizes = [np.array([n_in_all]), *state.calibration.training_rows]
    return np.column_stack([n[own] for own, n in zip(codes.T, sizes, strict=False)])
