"""What a report shows, gathered one batch at a time."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pyod_context.report.cases import render_cases
from pyod_context.runtime.detector import OnnxDetector
from pyod_context.scoring.review import Review, highest
from pyod_context.table.frames import Names
from pyod_context.table.values import as_text
from pyod_context.table.windows import Window

_REASONS = 3
"""For a row, at most. More do not help to decide whether to look into it."""


@dataclass
class Summary:
    """Every score, but only the `top` worst rows and a tally for each context.

    Attributes
    ----------
    worst
        The worst rows first, by their number from 0, with columns under "why" and "identifiers".
    tallies
        For each categorical context column: `rows` and `flagged` by value.
    cases
        As HTML. Events come in one batch.
    """

    detector: OnnxDetector
    threshold: float
    top: int
    window: Window | None = None
    by: Names = None
    cases: str = ""
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    worst: pd.DataFrame | None = None
    tallies: dict[object, pd.DataFrame] = field(default_factory=dict)

    def add(self, review: Review, identifiers: pd.DataFrame) -> None:
        """Take some rows, and some other columns of theirs to know them by."""
        frame, scores, start = review.frame, review.scores, len(self.scores)
        self.scores = np.append(self.scores, scores)
        self.cases = render_cases(review, self.window, self.by, self.threshold)
        rows = highest(scores, self.top)
        why = pd.DataFrame({"phrases": review.take(rows).phrases(_REASONS)})
        known_by = identifiers.iloc[rows].astype(object).reset_index(drop=True)
        new = pd.concat({"why": why, "identifiers": known_by}, axis=1)
        known = pd.concat([self.worst, new.set_axis(start + rows)])
        self.worst = known.iloc[highest(self.scores[known.index], self.top)]
        for name in self.detector.context_:
            if self.detector.columns_[name] == "category":
                values = [as_text(value) or "missing" for value in frame[name]]
                tally = pd.DataFrame({"rows": 1, "flagged": scores > self.threshold}, index=values)
                self.tallies[name] = (
                    pd.concat([self.tallies.get(name), tally.astype(int)]).groupby(level=0).sum()
                )
