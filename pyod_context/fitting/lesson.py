"""What a model is fitted on, and what fitting it gives."""

from typing import NamedTuple

import numpy as np

from pyod_context.fitting.effects import spread_of_others
from pyod_context.fitting.statistics import Statistics, group_rows
from pyod_context.scoring.features import Features
from pyod_context.scoring.rows import Rows
from pyod_context.scoring.scorer import Model
from pyod_context.scoring.statistics.counts import Counts
from pyod_context.scoring.statistics.effects import Spread


class Lesson(NamedTuple):
    """Training rows. Those marked `held_out` may count in statistics, but not be learned.

    Rows that have times also have `periods`, which `leaving_out.py` explains. Where they are a
    sample, `totals` are the statistics of all rows, these among them.
    """

    features: Features
    rows: Rows
    held_out: np.ndarray
    rng: np.random.Generator
    periods: np.ndarray | None = None
    totals: Statistics | None = None

    def statistics(self, n_parts: int) -> tuple[Statistics, Spread]:
        """By the first few columns of the groups; and each row's spread without the row itself."""
        if self.totals is None:
            return Statistics.of(self.features, self.rows, n_parts)
        left_out = spread_of_others(self.totals.effects, self.rows.groups, self.rows.values)
        return self.totals, left_out

    @property
    def group_rows(self) -> tuple[np.ndarray, ...]:
        return self.totals.group_rows if self.totals else group_rows(self.features, self.rows)

    @property
    def group_counts(self) -> Counts:
        if self.totals:
            return self.totals.group_counts
        return Counts.of(self.rows.groups, self.features.group_sizes)


class FittedModel(NamedTuple):
    """A model with its training rows' raw scores, each row left out of any statistic.

    Attributes
    ----------
    resolution
        Raw scores closer than this mean the same, so no calibration scale may be smaller.
    synthetic
        The raw scores of made-up anomalies, for the histogram rule.
    context_worth
        How many of the content's nats one of a chosen context weighs. More than one, since no
        other view can blame it.
    """

    model: Model
    raw: np.ndarray
    resolution: float
    synthetic: np.ndarray = np.zeros(0)
    context_worth: float = 1.5
