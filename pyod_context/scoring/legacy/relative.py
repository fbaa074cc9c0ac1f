"""CADI and the wrapper of earlier releases, with a hinge on the row's greatest surprise."""

from dataclasses import dataclass

import numpy as np

from pyod_context.scoring.models.relative import RelativeModel
from pyod_context.scoring.rows import Rows, Scored
from pyod_context.state.codec import stored


@stored("relative_model")
@dataclass(frozen=True)
class HingedRelativeModel(RelativeModel):
    """The score rises by `slope` for each nat that the row's greatest cell exceeds `reach`."""

    reach: float = 0.0
    slope: float = 0.0

    def __call__(self, rows: Rows) -> Scored:
        scores, cells = super().__call__(rows)
        greatest = self.features.greatest(self.features.surprises(self.features(rows)))
        return Scored(scores + np.maximum(greatest[:, 0] - self.reach, 0) * self.slope, cells)
