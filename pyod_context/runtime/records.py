"""Score one row at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from pyod_context.scoring.history.memory import Memory
from pyod_context.scoring.review import Replay, Review, Reviewer, not_finite


@dataclass(slots=True)
class ScoredRecord:
    """The `score` and `label` of one record."""

    score: float
    label: int
    _record: dict[Any, object] = field(repr=False, compare=False)
    _reviewer: Reviewer = field(repr=False, compare=False)
    _replay: Replay | None = field(repr=False, compare=False)

    def reasons(self, top: int = 3) -> pd.DataFrame:
        """What is most surprising about the record, worked out only now."""
        frame = self._reviewer.schema.select([self._record])
        return Review(self._reviewer, frame, self._replay).reasons(top)


def score_record(
    reviewer: Reviewer, threshold: float, record: Mapping[Any, object], memory: Memory | None
) -> ScoredRecord:
    """As `Reviewer.scores` would, without the cost of a DataFrame."""
    scores, replay = reviewer.score_block(reviewer.schema.encode_record(record)), None
    if history := reviewer.history:
        event = history.event(reviewer.schema, record, scores)
        replay = Replay(event, history.past(event, memory or history.memory()))
        scores = history.signals.scores(scores, history.nats(*replay))
    score = scores.item()
    if score != score:
        raise not_finite("The record")
    return ScoredRecord(score, int(score > threshold), dict(record), reviewer, replay)
