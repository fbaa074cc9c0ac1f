"""The calibration groups, which `context_thresholds_` lists."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyod_context.scoring.features import Features


@dataclass(frozen=True)
class Grouping:
    """A calibration group is a combination of the first few columns of `Rows.groups`."""

    sizes: Sequence[int]

    @property
    def strides(self) -> tuple[int, ...]:
        """What numbers the combinations. It is empty for one part, or for too many to number."""
        if len(self.sizes) < 2 or math.prod(self.sizes) >= 2**53:
            return ()
        return tuple(math.prod(self.sizes[:part]) for part in range(len(self.sizes)))

    def keys(self, groups: np.ndarray) -> np.ndarray:
        return groups[:, : len(self.strides)] @ np.array(self.strides, np.int64)

    def tally(
        self, groups: np.ndarray, known: np.ndarray, known_rows: np.ndarray | int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row for each calibration group in `groups` or `known`, and how many rows it has."""
        both, parts = np.vstack([groups, known]), list(range(len(self.sizes)))
        members = np.zeros(len(both), int)
        if parts:
            members = pd.DataFrame(both[:, parts]).groupby(parts).ngroup().to_numpy()
        weights = np.append(np.ones(len(groups)), np.broadcast_to(known_rows, len(known)))
        first = np.unique(members, return_index=True)[1]
        return both[first], np.bincount(members, weights).astype(np.int64)


def grouping_of(features: Features) -> Grouping:
    return Grouping(features.group_sizes[: features.n_calibrated])
