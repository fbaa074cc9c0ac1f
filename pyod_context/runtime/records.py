"""Score one row at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.history.memory import Memory
from pyod_context.scoring.review import Review, Reviewer, not_finite


@dataclass(slots=True)
class ScoredRecord:
    """The `score` and `label` of one record."""

    score: float
    label: int
    _record: dict[Any, object] = field(repr=False, compare=False)
    _reviewer: Reviewer = field(repr=False, compare=False)
    _trace: Trace | None = field(repr=False, compare=False)

    def reasons(self, top: int = 3) -> pd.DataFrame:
        """What is most surprising about the record, worked out only now."""
        frame = self._reviewer.schema.select([self._record])
        return Review(self._reviewer, frame, self._trace).reasons(top)


def score_record(
    reviewer: Reviewer, threshold: float, record: Mapping[Any, object], memory: Memory | None
) -> ScoredRecord:
    """As `Reviewer.scores` would, without the cost of a DataFrame."""
    scores, trace = reviewer.score_block(reviewer.schema.encode_record(record)), None
    if history := reviewer.history:
        trace = history.trace(history.event(reviewer.schema, record, scores), memory)
        scores = trace.scores
    score = scores.item()
    if score != score:
        raise not_finite("The record")
    return ScoredRecord(score, int(score > threshold), dict(record), reviewer, trace)
