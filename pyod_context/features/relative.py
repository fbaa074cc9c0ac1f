"""Content made relative to its context, so that one ordinary detector can serve every context."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyod_context.features.effects import Effects, Spread
from pyod_context.features.frequencies import Frequencies
from pyod_context.features.layout import Layout, Rows

USUAL_DISTANCE = 0.4
"""About the mean surprise of a number, in nats."""

_NEGLIGIBLE = 0.1


@dataclass(frozen=True)
class Relative:
    """One feature for each content field, near 0 where the cell is usual for its context.

    A category becomes its surprise, -log P(y | c), less the column's mean surprise. A number
    becomes its distance from the context's location in the context's scale, 0 if it is missing.
    A last feature is the row's greatest surprise. Without it a forest would be blind to a column
    that was constant in training, and would lose one odd cell among many.
    """

    frequencies: Frequencies
    effects: Effects
    usual: np.ndarray

    @classmethod
    def fit(cls, layout: Layout, rows: Rows) -> tuple[Self, np.ndarray]:
        """Return also the training rows' features, with each row left out of its own statistics."""
        frequencies = Frequencies.of_columns(rows.codes, layout.code_sizes)
        frequencies = frequencies.by_groups(rows.groups, layout.group_sizes, rows.codes)
        effects, own = Effects.fit(rows.groups, layout.group_sizes, rows.values)
        surprise = cls(frequencies, effects, np.zeros(1))._surprise(rows, own=True)
        relative = cls(frequencies, effects, surprise.mean(axis=0))
        left_out, served = _join(surprise - relative.usual, own, rows), relative._fields(rows)
        # Where a row hardly matters to its statistics, it stays in. New rows then tie exactly with
        # equal training rows, without which LOF would take them all for outliers.
        return relative, relative._features(
            np.where(np.abs(served - left_out) < _NEGLIGIBLE, served, left_out)
        )

    @property
    def n_fields(self) -> int:
        return len(self.usual) + len(self.effects.overall.location)

    def __call__(self, rows: Rows) -> np.ndarray:
        return self._features(self._fields(rows))

    def cells(self, features: np.ndarray) -> np.ndarray:
        """Features as surprises in nats, which compare across kinds of column."""
        surprise, distance = np.split(features[:, : self.n_fields], [len(self.usual)], axis=1)
        return np.hstack([surprise, 2 * np.log1p(distance**2 / 6) - USUAL_DISTANCE])

    def _surprise(self, rows: Rows, *, own: bool) -> np.ndarray:
        overall = self.frequencies.overall(rows.codes, own=own)
        within = self.frequencies.evidence(rows.groups, rows.codes, own=own).probability(overall)
        return -np.log(within) - self.usual

    def _fields(self, rows: Rows) -> np.ndarray:
        return _join(self._surprise(rows, own=False), self.effects(rows.groups), rows)

    def _features(self, features: np.ndarray) -> np.ndarray:
        """Rounded to float32, so that the exported graph lands on the same side of any split."""
        if self.n_fields > 1:
            features = np.column_stack([features, self.cells(features).max(axis=1)])
        return features.astype(np.float32).astype(np.float64)


def _join(surprise: np.ndarray, spread: Spread, rows: Rows) -> np.ndarray:
    return np.hstack([surprise, np.nan_to_num(spread.standardise(rows.values))])
