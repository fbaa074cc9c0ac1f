"""All that is counted of a large table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyod_context.fitting.statistics import add_rows
from pyod_context.fitting.updating.restating import statistics_of
from pyod_context.scoring.features import Features
from pyod_context.scoring.fitted import FittedState
from pyod_context.scoring.grouping import Grouping, grouping_of
from pyod_context.scoring.statistics.totals import Statistics
from pyod_context.table.schema import Encoded


@dataclass(frozen=True)
class Census:
    """The `statistics` of some rows, and their calibration groups as in `Calibration`."""

    statistics: Statistics
    grouping: Grouping
    groups: np.ndarray
    group_rows: np.ndarray

    @classmethod
    def of_no_rows(cls, state: FittedState) -> Self:
        none = state.calibration.groups[:0], state.calibration.group_rows[:0]
        return cls(statistics_of(state).emptied(), grouping_of(state.scorer.features), *none)

    def with_rows(self, features: Features, encoded: Encoded) -> Self:
        rows = features.compute(encoded)
        tally = self.grouping.tally(rows.groups, self.groups, self.group_rows)
        return type(self)(add_rows(self.statistics, features, rows), self.grouping, *tally)

    def __add__(self, other: Self) -> Self:
        both = np.vstack([self.groups, other.groups]), np.append(self.group_rows, other.group_rows)
        tally = self.grouping.tally(self.groups[:0], *both)
        return type(self)(self.statistics + other.statistics, self.grouping, *tally)
