"""Score one row at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from pyod_context.scoring.history.history import Trace
from pyod_context.scoring.history.memory import Memory
from pyod_context.scoring.review import Review, not_finite

if TYPE_CHECKING:
    from pyod_context.runtime.detector import OnnxDetector


@dataclass(slots=True)
class ScoredRecord:
    """The `score` and `label` of one record."""

    score: float
    label: int
    _record: dict[Any, object] = field(repr=False, compare=False)
    _detector: "OnnxDetector" = field(repr=False, compare=False)
    _trace: Trace | None = field(repr=False, compare=False)

    def reasons(self, top: int = 3) -> pd.DataFrame:
        """What is most surprising about the record, worked out only now."""
        reviewer = self._detector.reviewer
        return Review(reviewer, reviewer.schema.select([self._record]), self._trace).reasons(top)


def score_record(
    detector: "OnnxDetector", record: Mapping[Any, object], memory: Memory | None
) -> ScoredRecord:
    """As `Reviewer.scores` would, without the cost of a DataFrame."""
    reviewer = detector.reviewer
    row, trace = reviewer.schema.encode_record(record := reviewer.schema.named(record)), None
    if not (history := reviewer.history):
        scores = reviewer.score_block(row)
    elif detector.metadata.moves_entries:
        graph = partial(detector._event_scorer, *row)
        scores, trace = history.score_record(reviewer.schema, record, memory, graph)
    else:
        events = reviewer.events(reviewer.schema.select([record]), warns=False)
        trace = replace(history.trace(events, memory), memory=None)
        scores = trace.scores
    score = scores.item()
    if score != score:
        raise not_finite("The record")
    return ScoredRecord(score, int(score > detector.threshold_), record, detector, trace)
