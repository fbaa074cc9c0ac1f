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
        The worst rows first, by their number from 0, with columns under "cells" and "identifiers".
    tallies
        For each categorical context column: `rows` and `flagged` by value.
    """

    detector: OnnxDetector
    threshold: float
    top: int
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    worst: pd.DataFrame | None = None
    tallies: dict[object, pd.DataFrame] = field(default_factory=dict)

    def add(self, frame: pd.DataFrame, identifiers: pd.DataFrame) -> None:
        """Take a selected frame, and some other columns of its rows to know them by."""
        scores, start = self.detector.decision_function(frame), len(self.scores)
        self.scores = np.append(self.scores, scores)
        highest = np.argsort(-scores, kind="stable")[: self.top]
        both = {"cells": frame, "identifiers": identifiers}
        new = pd.concat({k: rows.iloc[highest].astype(object) for k, rows in both.items()}, axis=1)
        known = pd.concat([self.worst, new.set_axis(start + highest)])
        self.worst = known.iloc[np.argsort(-self.scores[known.index], kind="stable")[: self.top]]
        for name in self.detector.context_:
            if self.detector.columns_[name] == "category":
                values = [as_text(value) or "missing" for value in frame[name]]
                tally = pd.DataFrame({"rows": 1, "flagged": scores > self.threshold}, index=values)
                self.tallies[name] = (
                    pd.concat([self.tallies.get(name), tally.astype(int)]).groupby(level=0).sum()
                )
