"""What a report shows, gathered one batch at a time."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pyod_context.runtime.detector import OnnxDetector
from pyod_context.table.values import as_text


@dataclass
class Summary:
    """Every score, but only the `top` worst rows and a tally for each context.

    Attributes
    ----------
    worst
        Rows of selected frames, the worst first, indexed by their number in the file from 0.
    tallies
        For each categorical context column: `rows` and `flagged` by value.
    """

    detector: OnnxDetector
    threshold: float
    top: int
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    worst: pd.DataFrame | None = None
    tallies: dict[object, pd.DataFrame] = field(default_factory=dict)

    def add(self, frame: pd.DataFrame) -> None:
        scores, start = self.detector.decision_function(frame), len(self.scores)
        self.scores = np.append(self.scores, scores)
        highest = np.argsort(-scores, kind="stable")[: self.top]
        candidates = pd.concat(
            [self.worst, frame.iloc[highest].astype(object).set_axis(start + highest)]
        )
        self.worst = candidates.iloc[
            np.argsort(-self.scores[candidates.index], kind="stable")[: self.top]
        ]
        for name in self.detector.context_:
            if self.detector.columns_[name] == "category":
                values = [as_text(value) or "missing" for value in frame[name]]
                tally = pd.DataFrame({"rows": 1, "flagged": scores > self.threshold}, index=values)
                self.tallies[name] = (
                    pd.concat([self.tallies.get(name), tally.astype(int)]).groupby(level=0).sum()
                )
